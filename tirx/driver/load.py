"""Runs a user's file."""

import itertools
import os
import sys
from pathlib import Path
from types import ModuleType

from tirx.diagnostics import TirxError
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.files import read_source
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.diagnostics.source import remember
from tirx.driver.lowering import Program
from tirx.script.imports import module_builtins
from tirx.script.parser.source import compile_statements, parse_file

_serial = itertools.count()


def new_module(path: str) -> ModuleType:
    """An empty module for the file at `path`. Its name is not `__main__`, and is nobody else's."""
    module = ModuleType(f"_tirx_file_{next(_serial)}")
    vars(module).update(__file__=path, __builtins__=module_builtins(Path(path).parent))
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up
    return module


@entry_point
def load(path: str | os.PathLike[str]) -> ModuleType:
    """Run a file and return it as a module. Its imports of `tvm_tirx` and `tvm` mean `tirx`."""
    text = read_source(os.fspath(path))
    module = new_module(absolute := os.path.abspath(path))
    remember(absolute, text)
    try:
        exec(compile_statements(parse_file(absolute, text).tree.body, absolute), vars(module))
    except (Exception, SystemExit) as problem:
        raise TirxError(*diagnose(problem, whole_line(absolute, 1))) from None
    return module


def programs(module: ModuleType) -> dict[str, Program]:
    """Those that a file has at its top level."""
    return {name: value for name, value in vars(module).items() if isinstance(value, Program)}
