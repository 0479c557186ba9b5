"""Runs a user's file, with the engine that its imports choose."""

import itertools
import os
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from tirx.diagnostics import TirxError, error, nearest
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.files import read_source
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.engines import engine_for, program_in
from tirx.script.dialects import Dialect, dialect_of
from tirx.script.dialects.detection import import_line, relative_levels
from tirx.script.dialects.helpers import forget_helpers
from tirx.script.dialects.imports import module_builtins
from tirx.script.dialects.projects import home_of
from tirx.script.parser.source import compile_statements, parse_file

_serial = itertools.count()


def new_module(path: str, text: str, dialect: Dialect) -> ModuleType:
    """An empty module for the file at `path`. Its name is not `__main__`, and is nobody else's."""
    module = ModuleType(f"_tirx_file_{next(_serial)}")
    home = home_of(Path(path), relative_levels(text))
    module.__package__ = home.package or None
    if not dialect.is_native and home.package and str(home.first[0]) in sys.path:
        home = replace(home, first=())  # a library may register things, which it can do only once
    vars(module).update(__file__=path, __builtins__=module_builtins(home, dialect))
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up
    return module


def fallback_of(dialect: Dialect) -> Dialect | None:
    """The one to try on a file that uses what its engine lacks, if that is installed."""
    return dialect.fallback if dialect.fallback and find_spec(dialect.fallback.engine) else None


@entry_point
def load(path: str | os.PathLike[str]) -> ModuleType:
    """Run a file and return it as a module. The compiler that it imports builds its kernels."""
    return load_as(os.fspath(path))


def load_as(path: str, dialect: Dialect | None = None) -> ModuleType:
    text, absolute = read_source(path), os.path.abspath(path)
    remember(absolute, text)
    dialect = dialect or dialect_of(absolute, text)
    engine = engine_for(dialect)
    engine.activate(whole_line(absolute, import_line(text)))
    module = new_module(absolute, text, dialect)
    try:
        exec(compile_statements(parse_file(absolute, text).tree.body, absolute), vars(module))
    except (Exception, SystemExit) as problem:
        found = engine.diagnose(problem, whole_line(absolute, 1))
    else:
        return module
    if any(each.code == "not-supported" for each in found) and (other := fallback_of(dialect)):
        forget_helpers()
        return load_as(path, other)
    raise TirxError(*found)


def programs(module: ModuleType) -> dict[str, Any]:
    """Those that a file has at its top level."""
    found = {name: program_in(value) for name, value in vars(module).items()}
    return {name: program for name, program in found.items() if program is not None}


def pick(path: str, name: str, found: dict[str, Any], how: str = "") -> Any:
    """With no name: a file's only program, or else `kernel`. `how` says how to name one."""
    default = next(iter(found)) if len(set(map(id, found.values()))) == 1 else "kernel"
    if (name or default) not in found:
        if not found:
            raise error("no-program", f"`{path}` has no TIRx function at its top level")
        what = f"no program `{name}`" if name else "several programs"
        how = how or f"write `{path}::NAME`"
        hint = nearest(name, found) or f"{how} with one of: {', '.join(found)}"
        raise error("no-program", f"`{path}` has {what}", help=hint)
    return found[name or default]
