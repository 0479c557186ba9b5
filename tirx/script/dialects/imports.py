"""The `__import__` of the files that we run. It finds their helper modules and their dialect.

Where our compiler builds a file, `tvm_tirx` and `tvm` mean `tirx` in it, and `gt4py` means
`tirx.cartesian`. Nothing is put in `sys.modules` under those names, so the real packages can be
used in the same process.
"""

import builtins
import importlib
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

from tirx.diagnostics import Location, error
from tirx.script.dialects.classic_modules import import_classic
from tirx.script.dialects.detection import NATIVE, Dialect
from tirx.script.dialects.gt4py_modules import import_gt4py
from tirx.script.dialects.helpers import HelperFinder
from tirx.script.dialects.projects import Home

_FOREIGN = re.compile(r"(tvm_tirx\.tirx|tvm_tirx|tvm)(?=\.|$)")
_EXCLUDES = {"tvm": "tvm_tirx", "tvm_tirx": "tvm"}


def refuse_second_compiler(package: str, loc: Location | None = None) -> None:
    """The two register the same names with their FFI, which then aborts the process."""
    if (other := _EXCLUDES.get(package)) and other in sys.modules:
        message = f"`{package}` cannot be imported in a process that has imported `{other}`"
        hint = "together they would abort it; use each from a process or a notebook of its own"
        raise error("import-error", message, loc, help=hint)


class Builtins(dict[str, Any]):
    """Reading a name in `lost`, which a helper module failed to define, raises the reason."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        super().__init__(names)
        self.lost: dict[str, Callable[[], NoReturn]] = {}

    def __missing__(self, name: str) -> NoReturn:
        if name in self.lost:
            self.lost[name]()
        raise KeyError(name)


def module_builtins(home: Home, dialect: Dialect = NATIVE) -> Builtins:
    """Builtins for a file at `home`. Its helper modules get them too."""

    def import_(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        package, _, path = name.partition(".")
        if not level and package == "gt4py" and dialect.is_native:
            return import_gt4py(path, tuple(fromlist or ()))  # type: ignore[no-any-return]
        if not level and _FOREIGN.match(name):
            if dialect.is_native and package == "tvm":
                return import_classic(path, tuple(fromlist or ()))  # type: ignore[no-any-return]
            if dialect.is_native:
                return _import_ours(name, fromlist or ())
            refuse_second_compiler(package)
            return builtins.__import__(name, globals, locals, fromlist, level)
        with finder.looking_for(name):
            return builtins.__import__(name, globals, locals, fromlist, level)

    made = Builtins({**vars(builtins), "__import__": import_})
    finder = HelperFinder(home, made)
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
