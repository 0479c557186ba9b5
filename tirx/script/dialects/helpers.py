"""Finds and runs the user's own modules that a file imports, and keeps track of them.

One that is found in the file's project is run again for each build. One that Python finds by
itself, as in an editable install, stays imported: it may be large, or able to run only once.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from tirx.diagnostics.collection import collection
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import remember
from tirx.script.dialects.projects import NOT_HELPERS, Home, is_installed, version_of

runners: dict[str, Callable[[ModuleType, str], None]] = {}  # for a path, in place of `exec`
staying: dict[str, object] = {}  # the version of each file whose module stays imported
_passing: set[str] = set()  # the names of the other modules


class HelperFinder:
    def __init__(self, home: Home, its_builtins: dict[str, Any]) -> None:
        self.home, self.builtins = home, its_builtins
        self._wanted: list[str] = []  # what the user's code is importing, and no library

    @contextmanager
    def looking_for(self, name: str) -> Iterator[None]:
        if not self._wanted:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        self._wanted.append(name.partition(".")[0])
        try:
            yield
        finally:
            self._wanted.pop()
            if not self._wanted:
                sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if path is not None:
            spec, stays = self._usual_spec(name, path), top not in _passing
        else:
            spec, stays = self._top_spec(name)
        if spec and not stays:
            _passing.add(name)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            if not (stays and (top in NOT_HELPERS or is_installed(Path(spec.origin)))):
                spec.loader = _HelperLoader(name, spec.origin, self.builtins, stays)
        return spec

    def _top_spec(self, name: str) -> tuple[ModuleSpec | None, bool]:
        """With whether its module stays. A bare folder gives way to what is installed."""
        near = PathFinder.find_spec(name, list(map(str, self.home.first)))
        if near and (near.origin or name == self.home.package.partition(".")[0]):
            return near, False
        if usual := self._usual_spec(name, None):
            return usual, True
        if near or name != self._wanted[-1]:
            return near, False
        return PathFinder.find_spec(name, list(map(str, self.home.last))), False

    def _usual_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(PathFinder) :]
        return next(filter(None, (each.find_spec(name, path) for each in others)), None)


class _HelperLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, its_builtins: dict[str, Any], stays: bool) -> None:
        super().__init__(name, path)
        self.builtins, self.stays = its_builtins, stays

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self.builtins
        if self.stays:
            staying[self.path] = version_of(self.path)
        remember(self.path, text := read_source(self.path))
        token = collection.set(None)  # its own kernels' mistakes are raised, as in any import
        try:
            if self.path in runners:
                _passing.add(self.name)
                runners[self.path](module, text)
            else:  # never from bytecode, which misses an edit in the second that it was written
                exec(self.source_to_code(text, self.path), vars(module))
        finally:
            collection.reset(token)


def forget_helpers() -> None:
    """So that the next build reads them again."""
    for name in _passing:
        parent, _, last = name.rpartition(".")
        if sys.modules.pop(name, None) and parent in sys.modules:
            with suppress(AttributeError):
                delattr(sys.modules[parent], last)
    _passing.clear()
    runners.clear()
    PathFinder.invalidate_caches()
