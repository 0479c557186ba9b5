"""Makes `tvm_tirx` and `tvm` mean `tirx` in the files that we run, and nowhere else.

Those files get their own `__import__`. Nothing is put in `sys.modules` under the other names, so
the real packages can be used in the same process.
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

from tirx.diagnostics import error

_FOREIGN = re.compile(r"(tvm_tirx\.tirx|tvm_tirx|tvm)(?=\.|$)")
_loaded: dict[str, str] = {}  # the path of each neighbour, by its module's name


def module_builtins(folder: Path | None) -> dict[str, Any]:
    """Builtins for a file in `folder`. What it imports from that folder gets them too."""
    finder = _NeighbourFinder(folder) if folder else None

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if not level and _FOREIGN.match(name):
            return _import_ours(name, fromlist or ())
        if finder is None or finder in sys.meta_path:
            return builtins.__import__(name, globals, locals, fromlist, level)
        sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
        try:
            return builtins.__import__(name, globals, locals, fromlist, level)
        finally:
            sys.meta_path.remove(finder)

    return {**vars(builtins), "__import__": import_}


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
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        home = self.folder.joinpath(*name.split(".")[:-1])
        if path is not None and str(home) not in path:
            return None
        spec = PathFinder.find_spec(name, [str(home)])
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _NeighbourLoader(name, spec.origin, self.folder)
            return spec
        # A bare folder is a package only if nothing installed has its name.
        return spec if spec and not PathFinder.find_spec(name, path) else None


class _NeighbourLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, folder: Path) -> None:
        super().__init__(name, path)
        self.folder = folder

    def exec_module(self, module: ModuleType) -> None:
        _loaded[self.name] = self.path
        vars(module)["__builtins__"] = module_builtins(self.folder)
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))


def forget_neighbours() -> list[str]:
    """Drop the modules imported from beside a file, so that the next run reads them again."""
    paths = list(_loaded.values())
    for name in _loaded:
        sys.modules.pop(name, None)
    _loaded.clear()
    PathFinder.invalidate_caches()
    return paths
