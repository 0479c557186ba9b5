"""The kernels that nothing builds: those of an idle factory, or a `@T.jit` with no values."""

import ast
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace

from tirx import ir
from tirx.diagnostics import Diagnostic, Location, Severity
from tirx.engines import Compilation
from tirx.ide.evaluation import Evaluation
from tirx.ide.syntax import (
    defines_program,
    first_line,
    is_bare_stencil,
    is_script,
    local_names,
    name_location,
    stencil_decorator,
    stored_names,
)
from tirx.script.ir_builder.classic.variant import UNCHECKED, VARIANT
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.entry import Options, build
from tirx.script.parser.source import ParsedFile
from tirx.script.parser.transpile import is_constexpr


def built_lines(
    evaluation: Evaluation,
    programs: Iterable[tuple[object, Compilation]],
    problems: Iterable[Diagnostic],
) -> set[int]:
    """A line of each definition that gave one of `programs`, or that one calls, or that failed."""
    places: list[Location | None] = []
    for program, compilation in programs:
        if isinstance(program, ir.Node):
            functions = getattr(program, "functions", [program])
            places += [each.loc for whole in functions for each in (whole, *whole.helpers)]
        else:
            places.append(compilation.loc)
    failed = [at for each in problems if each.loc for at in each.loc.chain()]
    if not evaluation.engine.dialect.is_native:  # ours gives a program even then, unless a stencil
        places += failed
    lines = {loc.line for loc in places if loc and loc.path == evaluation.path}
    wrong = {loc.line for loc in failed if loc.path == evaluation.path}
    for node, _ in _kernels(evaluation.tree, set()) if wrong else ():
        own = range(first_line(node), (node.end_lineno or 0) + 1)
        if not wrong.isdisjoint(own) and (
            is_bare_stencil(node) or stencil_decorator(node, evaluation.tree)
        ):
            lines.add(node.lineno)
    return lines


def unbuilt(
    evaluation: Evaluation, parsed: ParsedFile, built: Set[int]
) -> Iterator[tuple[int, Diagnostic]]:
    """A note for each, and any errors that can be found, with the line of its `def`."""
    if evaluation.engine.dialect.is_native:
        return _tried(evaluation, parsed, built)
    return _untried(evaluation.path, parsed.tree, built)


def _tried(
    evaluation: Evaluation, parsed: ParsedFile, built: Set[int]
) -> Iterator[tuple[int, Diagnostic]]:
    """Build each as far as that can be done without its values."""
    path, names, found = evaluation.path, evaluation.names, evaluation.found
    for node, outer in _kernels(parsed.tree, set()):
        constants = _constants(node)
        if is_bare_stencil(node) and node.lineno not in built:
            hint = f"build it at the top level, as `stencil(backend, {node.name})`"
            yield node.lineno, replace(_note(path, node, "it is not checked", False), help=hint)
            continue
        if node.lineno in built or not (outer or constants):
            continue
        if kind := stencil_decorator(node, parsed.tree):
            if kind == "stencil":
                yield node.lineno, _note(path, node, "it is not checked", False)
            continue
        decorators = " ".join(map(ast.unparse, node.decorator_list))
        classic = UNCHECKED if "check_well_formed=False" in decorators else VARIANT
        options = Options(private=True, variant=classic if "prim_func" in decorators else None)
        definition = next(each for each in parsed.definitions.values() if each.node is node)
        unknown = outer | set(constants)
        before, found.lost = found.lost, found.lost | unknown
        visible = {name: value for name, value in names.items() if name not in unknown}
        known = len(found.problems)
        try:
            build(definition, visible, options, dict.fromkeys(constants, LOST))
        finally:
            found.lost = before
        found.problems += evaluation.missed()
        note = _note(path, node, "only what needs no values is checked", bool(constants))
        yield from ((node.lineno, each) for each in (*found.problems[known:], note))


def _untried(path: str, tree: ast.Module, built: Set[int]) -> Iterator[tuple[int, Diagnostic]]:
    """For an engine that needs all of a kernel's values."""
    for node, outer in _kernels(tree, set()):
        is_jit = any(".jit" in ast.unparse(each) for each in node.decorator_list)
        lines = range(first_line(node), (node.end_lineno or 0) + 1)
        if (outer or is_jit) and not any(line in lines for line in built):
            yield node.lineno, _note(path, node, "only the names in it are checked", is_jit)


def _note(path: str, node: ast.FunctionDef, outcome: str, is_jit: bool) -> Diagnostic:
    message = f"nothing here builds `{node.name}`, so {outcome}"
    hint = "define it, or call its factory, at the top level"
    if is_jit:
        values = ", ".join(f"{name}=..." for name in _constants(node))
        hint = f"specialize it at the top level, as `{node.name}.specialize({values})`"
    return Diagnostic("not-built", message, name_location(path, node), Severity.INFO, hint)


def _constants(node: ast.FunctionDef) -> list[str]:
    return [p.arg for p in ast.walk(node.args) if isinstance(p, ast.arg) and is_constexpr(p)]


def _kernels(node: ast.AST, outer: set[str]) -> Iterator[tuple[ast.FunctionDef, set[str]]]:
    """Each with the variables of the functions around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef) and is_script(child):
            if defines_program(child) or is_bare_stencil(child):
                yield child, outer
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _kernels(child, outer | local_names(child) | {child.name})
        elif isinstance(child, ast.If | ast.For | ast.While | ast.Try):  # which may not reach it
            yield from _kernels(child, outer | stored_names(child))
        elif not isinstance(child, ast.expr):
            yield from _kernels(child, outer)
