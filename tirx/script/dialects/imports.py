"""The `__import__` of the files that we run. It finds their helper modules and their dialect.

Where our compiler builds a file, `tvm_tirx` and `tvm` mean `tirx` in it. Nothing is put in
`sys.modules` under those names, so the real packages can be used in the same process.
"""

import builtins
import importlib
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tirx.diagnostics import Location, error
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import remember
from tirx.script.dialects.classic_modules import import_classic
from tirx.script.dialects.detection import NATIVE, Dialect

_FOREIGN = re.compile(r"(tvm_tirx\.tirx|tvm_tirx|tvm)(?=\.|$)")
_EXCLUDES = {"tvm": "tvm_tirx", "tvm_tirx": "tvm"}
_loaded: dict[str, str] = {}  # the path of each neighbour, by its module's name


def refuse_second_compiler(package: str, loc: Location | None = None) -> None:
    """The two register the same names with their FFI, which then aborts the process."""
    if (other := _EXCLUDES.get(package)) and other in sys.modules:
        message = f"`{package}` cannot be imported in a process that has imported `{other}`"
        hint = "together they would abort it; use each from a process or a notebook of its own"
        raise error("import-error", message, loc, help=hint)


def module_builtins(folders: Sequence[Path], dialect: Dialect = NATIVE) -> dict[str, Any]:
    """Builtins for a file whose helper modules are in `folders`. Those get them too."""

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if not level and _FOREIGN.match(name):
            package, _, path = name.partition(".")
            if dialect.is_native and package == "tvm":
                return import_classic(path, tuple(fromlist or ()))  # type: ignore[no-any-return]
            if dialect.is_native:
                return _import_ours(name, fromlist or ())
            refuse_second_compiler(package)
            return builtins.__import__(name, globals, locals, fromlist, level)
        if finder in sys.meta_path:
            return builtins.__import__(name, globals, locals, fromlist, level)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
        try:
            return builtins.__import__(name, globals, locals, fromlist, level)
        finally:
            sys.meta_path.remove(finder)

    made = {**vars(builtins), "__import__": import_}
    finder = _NeighbourFinder(folders, made)
    return made


def _import_ours(name: str, fromlist: Sequence[str]) -> ModuleType:
    ours = _FOREIGN.sub("tirx", name, count=1)
    try:
        module = builtins.__import__(ours, fromlist=fromlist)
    except ModuleNotFoundError:
        raise error("not-supported", f"`{name}` is not supported") from None
    for wanted in fromlist:
        if wanted != "*" and not hasattr(importlib.import_module(ours), wanted):
            raise error("not-supported", f"`{name}.{wanted}` is not supported")
    return module


class _NeighbourFinder:
    def __init__(self, folders: Sequence[Path], its_builtins: dict[str, Any]) -> None:
        self.folders, self.builtins = folders, its_builtins

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        homes = (str(folder.joinpath(*name.split(".")[:-1])) for folder in self.folders)
        spec = PathFinder.find_spec(name, [home for home in homes if path is None or home in path])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _NeighbourLoader(name, spec.origin, self.builtins)
            return spec
        # A bare folder is a package only if nothing installed has its name.
        return spec if spec and not PathFinder.find_spec(name, path) else None


class _NeighbourLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, its_builtins: dict[str, Any]) -> None:
        super().__init__(name, path)
        self.builtins = its_builtins

    def exec_module(self, module: ModuleType) -> None:
        _loaded[self.name] = self.path
        vars(module)["__builtins__"] = self.builtins
        remember(self.path, text := read_source(self.path))
        exec(self.source_to_code(text, self.path), vars(module))


def forget_neighbours() -> list[str]:
    """Drop the modules imported from beside a file, so that the next run reads them again."""
    paths = list(_loaded.values())
    for name in _loaded:
        sys.modules.pop(name, None)
    _loaded.clear()
    PathFinder.invalidate_caches()
    return paths
