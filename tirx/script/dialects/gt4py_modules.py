"""What `gt4py` and its modules are in a file that we run: `tirx.cartesian`, under their names."""

from importlib import import_module
from types import ModuleType
from typing import Any

from tirx.diagnostics import Diagnostic, caller_location, misspelt
from tirx.diagnostics.collection import collection
from tirx.diagnostics.python_errors import MissingName
from tirx.script.dialects.classic_modules import Lacking

VERSION = "1.1.12"
# Each is named as it is under `gt4py`, with the module of `tirx.cartesian` that has its names.
_MODULES = {
    "": "",
    "cartesian": "stencil_object",
    "cartesian.__externals__": "",
    "cartesian.__gtscript__": "gtscript",
    "cartesian.backend": "backends",
    "cartesian.definitions": "definitions",
    "cartesian.gtscript": "gtscript",
    "cartesian.stencil_object": "stencil_object",
    "cartesian.utils": "utils",
    "storage": "storage",
    "storage.cartesian": "",
    "storage.cartesian.interface": "storage",
    "storage.cartesian.utils": "utils",
}
# We know every name of these, so one that is not here or ours is a mistake.
_LACKED = {
    "": "_core eve next __author__ __copyright__ __license__ __version_info__",
    "cartesian": """
        caching config frontend gt_cache_manager gtc gtscript_imports lazy_stencil loader
        stencil_builder testing type_hints
    """,
    "cartesian.gtscript": """
        Axis AxisIndex AxisInterval IGNORE_WHEN_INLINING LazyStencil MATH_BUILTINS Sequence
        ShiftedAxis TYPE_HINT_AND_CAST_BUILTINS builtins externals mask_from_axes _FieldDescriptor
    """,
    "storage": "allocators from_name layout layout_registry register",
}


def _under(path: str, name: str) -> str:
    return f"{path}.{name}".strip(".")


def unsupported(path: str) -> MissingName:
    """The error for `gt4py.<path>`."""
    hint = ""
    if path.partition(".")[0] == "next":
        path, hint = "next", "of GT4Py's two front ends, only `gt4py.cartesian` is"
    message = f"`gt4py.{path}` is not supported"
    return MissingName(Diagnostic("not-supported", message, caller_location(), help=hint))


class Gt4pyModule(ModuleType):
    def __init__(self, path: str) -> None:
        super().__init__(_under("gt4py", path))
        self._path, self.__all__ = path, list[str]()
        if _MODULES[path]:
            ours = import_module(f"tirx.cartesian.{_MODULES[path]}")
            self.__all__ = ours.__all__
            vars(self).update({name: getattr(ours, name) for name in ours.__all__})
        if not path:
            self.__version__ = VERSION

    def __getattr__(self, name: str) -> Any:
        path, lacked = _under(self._path, name), _LACKED.get(self._path, "").split()
        if path in _MODULES:
            return vars(self).setdefault(name, Gt4pyModule(path))
        if name[0] == "_" and name not in lacked:
            raise AttributeError(name)
        if name in lacked or self._path not in _LACKED:
            raise unsupported(path)
        inner = (
            each.rpartition(".")[2] for each in _MODULES if each.rpartition(".")[0] == self._path
        )
        known = [*self.__all__, *inner, *lacked]
        raise MissingName(misspelt(f"`gt4py.{path}` does not exist", name, known))


def import_gt4py(module: str, names: tuple[str, ...]) -> Any:
    """What `__import__` gives for `gt4py.<module>`, and the names that are wanted from it."""
    root = Gt4pyModule("")
    owner: Any = root
    path = ""
    for name in filter(None, module.split(".")):
        owner, path = _imported(owner, path, name), _under(path, name)
    for name in names:
        if name != "*":
            _imported(owner, path, name)
        elif isinstance(owner, Lacking):
            raise unsupported(path)
    return owner if names else root


def _imported(owner: Any, path: str, name: str) -> Any:
    """What we lack can be imported, and fails where it is used."""
    try:
        found = getattr(owner, name)
    except MissingName as problem:
        # While a file is checked, one note on its import does for all the uses.
        if problem.diagnostics[0].code != "not-supported" or collection.get():
            raise
        found = Lacking(_under(path, name), unsupported)
    except AttributeError:
        raise unsupported(_under(path, name)) from None
    setattr(owner, name, found)
    return found
