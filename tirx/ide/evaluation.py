"""Runs what a file's kernels depend on, and goes on after a failure. Only a worker calls this."""

import __future__

import ast
import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.diagnostics.collection import Collection
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose, factory_calls
from tirx.ide.syntax import (
    Definition,
    defines_program,
    is_script,
    local_names,
    mentioned_names,
    name_location,
    statements_in,
    stencil_decorator,
    stored_names,
)
from tirx.script.ir_builder.classic.variant import VARIANT
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.entry import Options, build
from tirx.script.parser.source import ParsedFile, compile_statements
from tirx.script.parser.syntax import at, load, with_
from tirx.script.parser.transpile import is_constexpr

_GUARD = "_tirx_guard_"


def evaluate(
    path: str,
    statements: list[ast.stmt],
    parsed: ParsedFile,
    names: dict[str, Any],
    found: Collection,
    on_line: Callable[[int], None],
) -> None:
    @contextmanager
    def guard(lost: tuple[str, ...]) -> Iterator[None]:
        """Any other exception may be one that the factory's caller expects."""
        try:
            yield
        except Exception as problem:
            if not found.follows_on(problem):
                if not isinstance(problem, TirxError | NameError):
                    raise
                found.problems += [
                    replace(p, related=p.related + factory_calls()[1:])
                    for p in diagnose(problem, None)
                ]
            found.lost.update(lost)

    names[_GUARD] = guard
    used = mentioned_names(parsed.tree)
    for stmt in statements:
        on_line(stmt.lineno)
        try:
            # Annotations are left for the parser, which can go on after a wrong one.
            exec(
                compile_statements([_guarded(stmt)], path, __future__.annotations.compiler_flag),
                names,
            )
        except (Exception, SystemExit) as problem:
            is_idle = isinstance(stmt, ast.Import | ast.ImportFrom) and not stored_names(stmt) & (
                used | {"*"}
            )
            is_stub = isinstance(problem, ImportError) and problem.name in found.lost
            if not (is_idle or is_stub or found.follows_on(problem)):
                found.problems += diagnose(problem, whole_line(path, stmt.lineno))
            found.lost |= stored_names(stmt)
            for name in stored_names(stmt):
                names.pop(name, None)


def _guarded(node: Any) -> Any:
    """`node`, with a guard on the plain statements of each factory in it."""
    if (
        is_script(node)
        or not isinstance(node, Definition)
        or not any(map(defines_program, statements_in(node)))
    ):
        return node

    def guarded(stmt: ast.stmt) -> ast.stmt:
        if isinstance(node, ast.ClassDef) or not isinstance(
            stmt, ast.Assign | ast.AnnAssign | ast.Expr
        ):
            return _guarded(stmt)  # type: ignore[no-any-return]
        lost = at(stmt, ast.Constant(tuple(stored_names(stmt))))  # type: ignore[arg-type]
        return with_(at(stmt, ast.Call(load(stmt, _GUARD), [lost], [])), [stmt])

    made = copy.copy(node)
    made.body = node.body if defines_program(node) else list(map(guarded, node.body))
    return made


def try_unbuilt(
    path: str, parsed: ParsedFile, names: dict[str, Any], found: Collection
) -> Iterator[Diagnostic]:
    """Build each kernel that nothing has built, as far as that can be done without its values."""
    built = {
        function.loc.line
        for each in found.built
        if isinstance(each.program, ir.Node)
        for whole in getattr(each.program, "functions", [each.program])
        for function in (whole, *whole.helpers)
        if function.loc and function.loc.path == path
    }
    for node, outer in _kernels(parsed.tree, set()):
        constants = [
            p.arg for p in ast.walk(node.args) if isinstance(p, ast.arg) and is_constexpr(p)
        ]
        if node.lineno in built or not (outer or constants) or stencil_decorator(node, parsed.tree):
            continue
        is_classic = any("prim_func" in ast.unparse(each) for each in node.decorator_list)
        options = Options(private=True, variant=VARIANT if is_classic else None)
        definition = next(each for each in parsed.definitions.values() if each.node is node)
        unknown = outer | set(constants)
        before, found.lost = found.lost, found.lost | unknown
        visible = {name: value for name, value in names.items() if name not in unknown}
        try:
            build(definition, visible, options, dict.fromkeys(constants, LOST))
        finally:
            found.lost = before
        message = f"nothing here builds `{node.name}`, so only what needs no values is checked"
        hint = "specialize it" if constants else "call its factory"
        yield Diagnostic(
            "not-built",
            message,
            name_location(path, node),
            Severity.INFO,
            f"{hint} at the top level",
        )


def _kernels(node: ast.AST, outer: set[str]) -> Iterator[tuple[ast.FunctionDef, set[str]]]:
    """Each with the variables of the functions around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef) and is_script(child):
            if defines_program(child):
                yield child, outer
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _kernels(child, outer | local_names(child) | {child.name})
        elif not isinstance(child, ast.expr):
            yield from _kernels(child, outer)
