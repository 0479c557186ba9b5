"""Builds and lowers the programs of a file. This runs the file, so only a worker calls it."""

import ast
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from tirx import ir
from tirx.backend.cuda.runtime import DEFAULT_ARCH
from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.driver.load import execute, new_module, programs
from tirx.driver.lowering import as_module, lower, target_for
from tirx.script.imports import forget_neighbours
from tirx.script.parser.syntax import assigned_names


def check_file(path: str, text: str, on_statement: Callable[[int], None]) -> Iterator[Diagnostic]:
    """The first problem in each top-level statement, then any that lowering finds."""
    module = new_module(path)
    lost: set[str] = set()  # names that a failed statement would have defined
    try:
        for stmt, problem in execute(path, text, module, on_statement):
            for found in problem.diagnostics:
                if found.code != "undefined-name" or not any(
                    f"`{n}`" in found.message for n in lost
                ):
                    yield _graded(found)
            lost |= _defines(stmt) if stmt else set()
        for program in programs(module).values():
            if program.loc and program.loc.path == path:
                on_statement(program.loc.line)
                yield from map(_graded, _lowering_problems(as_module(program)))
    finally:
        del sys.modules[module.__name__]
        forget_neighbours()


def _defines(stmt: ast.stmt) -> set[str]:
    aliases = (node for node in ast.walk(stmt) if isinstance(node, ast.alias))
    return assigned_names([stmt]) | {(each.asname or each.name).split(".")[0] for each in aliases}


def _lowering_problems(module: ir.IRModule) -> tuple[Diagnostic, ...]:
    try:
        list(lower(module, target_for(module, usual_arch=DEFAULT_ARCH)))
    except TirxError as problem:
        return problem.diagnostics
    return ()


def _graded(found: Diagnostic) -> Diagnostic:
    """Real TIRx that we lack is not the user's mistake."""
    if found.code != "not-supported":
        return found
    message = f"{found.message}, so what depends on it is not checked"
    return replace(found, code="not-analysed", severity=Severity.INFO, message=message)
