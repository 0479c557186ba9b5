"""What `tvm` and its modules are in a file for classic TVM: ours, under their names."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from tirx.diagnostics import Diagnostic, caller_location, error, misspelt
from tirx.diagnostics.collection import collection
from tirx.diagnostics.python_errors import MissingName
from tirx.script.dialects.real_names import is_in_module, names_in

# Each is named as it is under `tvm`, and then as it is under `tirx`.
_MODULES = {
    **{name: name for name in ("", "ir", "nd", "runtime", "script", "target", "testing", "tir")},
    **dict.fromkeys(("ir.base", "ir.module"), "ir"),
    **dict.fromkeys(("tir.expr", "tir.function", "tir.op"), "tir"),
    **dict.fromkeys(("te.operation", "te.schedule", "te.tensor"), "te"),
    **dict.fromkeys(("driver", "driver.build_module", "ir.transform", "transform"), "te.building"),
    "runtime.ndarray": "nd",
    "script.parser": "script",
    "target.target": "target",
    "testing.utils": "testing",
}
# These are given as they are, since they report their own missing names.
_LANGUAGES = {
    "te": "te",
    **dict.fromkeys(("script.ir", "script.parser.ir"), "script.ir"),
    **dict.fromkeys(("script.tir", "script.parser.tir"), "script.tir"),
}
_HOMONYMS = {"ir.Op", "ir.PointerType", "ir.TensorType"}  # ours are something else


def _under(path: str, name: str) -> str:
    return f"{path}.{name}".strip(".")


def _ours(path: str) -> ModuleType:
    return import_module(_under("tirx", path))


def _unsupported(path: str) -> MissingName:
    message = f"`tvm.{path}` is not supported"
    return MissingName(Diagnostic("not-supported", message, caller_location()))


class Lacking:
    """Something of TVM's or GT4Py's that we lack. A file that imports it runs until it uses it."""

    def __init__(self, path: str, refusal: Callable[[str], MissingName] = _unsupported) -> None:
        self._path, self._refusal = path, refusal

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name[0] == "_" else self._refusal(_under(self._path, name))

    def _refuse(self, *args: Any, **keywords: Any) -> NoReturn:
        raise self._refusal(self._path)

    __call__ = __getitem__ = __instancecheck__ = __mro_entries__ = __or__ = __ror__ = _refuse


class ClassicModule(ModuleType):
    def __init__(self, path: str) -> None:
        super().__init__(_under("tvm", path))
        self._path, self._ours = path, _ours(_MODULES[path])

    def __getattr__(self, name: str) -> Any:
        path = _under(self._path, name)
        if path in _LANGUAGES:
            return _ours(_LANGUAGES[path])
        if path in _MODULES:
            return ClassicModule(path)
        if name == "__all__":
            return [each for each in dir(self) if hasattr(self, each)]
        if name == "__version__" and not self._path:
            return "0.19.0"
        if name[0] == "_" and name != "_ffi":
            raise AttributeError(name)
        is_real = is_in_module(self._path, name) or not names_in(self._path) or name == "_ffi"
        found = getattr(self._ours, name, None)
        if is_real and (found is None or isinstance(found, ModuleType) or path in _HOMONYMS):
            raise _unsupported(path)
        if found is None:
            message = f"`tvm.{path}` does not exist"
            raise MissingName(misspelt(message, name, dir(self), prefix=f"{self.__name__}."))
        return found

    def __dir__(self) -> list[str]:
        own = (name for name in dir(self._ours) if name[0] != "_")
        return [*own, *(name for name in names_in(self._path) if name.isidentifier())]


def import_classic(module: str, names: tuple[str, ...]) -> Any:
    """What `__import__` gives for `tvm.<module>`, and the names that are wanted from it."""
    root = ClassicModule("")
    owner: Any = root
    path = ""
    for name in filter(None, module.split(".")):
        owner, path = _imported(owner, path, name), _under(path, name)
    if not names:
        return root
    if "*" in names:
        if isinstance(owner, Lacking):
            raise _unsupported(path)
        return owner
    found = ModuleType(_under("tvm", path))
    vars(found).update({name: _imported(owner, path, name) for name in names})
    return found


def _imported(owner: Any, path: str, name: str) -> Any:
    if (full := _under(path, name)) in _MODULES:
        found: Any = ClassicModule(full)
    else:
        try:
            found = getattr(owner, name)
        except MissingName as problem:
            # While a file is checked, one note on its import does for all the uses.
            if problem.diagnostics[0].code != "not-supported" or collection.get():
                raise
            found = Lacking(full)
        except AttributeError:
            raise error("not-supported", f"`tvm.{full}` is not supported") from None
    if isinstance(owner, ClassicModule | Lacking):
        setattr(owner, name, found)  # `import tvm.a.b as c` looks for it there
    return found
