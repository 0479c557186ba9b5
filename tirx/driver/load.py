"""Runs a user's file."""

import __future__

import ast
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

from tirx import ir
from tirx.diagnostics import TirxError
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.files import read_source
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.diagnostics.source import remember
from tirx.script.imports import module_builtins
from tirx.script.parser.source import compile_statements, parse_file

_serial = itertools.count()


def execute(
    path: str,
    text: str,
    module: ModuleType,
    on_statement: Callable[[int], None] = lambda line: None,
) -> Iterator[tuple[ast.stmt | None, TirxError]]:
    """Run `text` in `module`, a top-level statement at a time, and give those that fail."""
    remember(path, text)
    try:
        body, flags = parse_file(path, text).tree.body, 0
    except SyntaxError as problem:
        yield None, TirxError(*diagnose(problem, None))
        return
    for position, stmt in enumerate(body):
        on_statement(stmt.lineno)
        try:
            if position and isinstance(stmt, ast.Expr) and isinstance(stmt.value, ast.Constant):
                continue  # on its own it would be taken for the docstring
            code = compile_statements([stmt], path, flags)
            flags |= code.co_flags & __future__.annotations.compiler_flag
            exec(code, vars(module))
        except (Exception, SystemExit) as problem:
            yield stmt, TirxError(*diagnose(problem, whole_line(path, stmt.lineno)))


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
    for _, problem in execute(absolute, text, module):
        raise problem
    return module


def programs(module: ModuleType) -> dict[str, ir.Function | ir.IRModule]:
    """The functions and modules that a file has at its top level."""
    return {k: v for k, v in vars(module).items() if isinstance(v, ir.Function | ir.IRModule)}
