"""Fixes that put a barrier between two accesses, in a place that every thread reaches."""

import ast
import re
from collections.abc import Iterator

from tirx.diagnostics import Fix, Location
from tirx.diagnostics.facts import Race
from tirx.diagnostics.source import source_line
from tirx.ide.fixes.site import Edit, Site
from tirx.ide.fixes.uniformity import Loop, is_reached_by_all
from tirx.ide.syntax import path_to, statements_in

_BARRIER = r"cta_sync|storage_sync|syncthreads|\bbar(rier)?\.(cta\.)?sync"
_WAIT = r"wait\w*[.(]"


def added_barrier(site: Site) -> Iterator[Fix]:
    found, race = site.found, site.found.facts
    if not (isinstance(race, Race) and race.needs_barrier and found.loc and found.related):
        return
    # The barrier goes in the kernel's own file, whichever helpers make the accesses.
    kernel = Site.at(found, list(found.loc.chain())[-1])
    if kernel is None:
        return
    later = _statements(kernel, found.loc)
    if race.is_loop_carried:
        line = found.related[1].loc.line
        loop = next((s for s in later if isinstance(s, Loop) and s.lineno == line), None)
        if loop and (edit := _at_end(kernel, loop)):
            yield Fix("Add a barrier at the end of the loop", (edit,))
        return
    pairs = zip(later, _statements(kernel, found.related[0].loc), strict=False)
    shared = next((at for at, (own, other) in enumerate(pairs) if own is not other), len(later))
    # It has to come after the wait for a copy, too.
    apart = (each for each in later[shared:] if not (race.is_after_copy and _has(each, _WAIT)))
    if (stmt := next(apart, None)) is None or (edit := _before(kernel, stmt)) is None:
        return
    if (loop := _racing_loop(stmt, later[:shared])) is None:
        yield Fix("Add a barrier before it", (edit,))
    elif second := _at_end(kernel, loop):
        yield Fix("Add a barrier before it, and one at the end of the loop", (edit, second))


def _racing_loop(stmt: ast.stmt, around: list[ast.stmt]) -> Loop | None:
    """One whose next iteration would still race, with a barrier before `stmt`."""
    if isinstance(stmt, Loop):
        last = max((at for at, each in enumerate(stmt.body) if _has(each, _BARRIER)), default=-1)
        stores = [a for each in stmt.body[last + 1 :] for a in _accesses(each, ast.Store)]
        tensors = {ast.unparse(each.value) for each in stores}
        # As in a tree reduction, it reads at one index what it writes at another.
        read = (each for each in _accesses(stmt, ast.Load) if ast.unparse(each.value) in tensors)
        if set(map(ast.unparse, read)) - set(map(ast.unparse, stores)):
            return stmt
    loop = next((each for each in reversed(around) if isinstance(each, Loop)), None)
    return None if loop is None or _has(loop, f"{_BARRIER}|device_entry") else loop


def _accesses(stmt: ast.stmt, kind: type[ast.expr_context]) -> list[ast.Subscript]:
    return [n for n in ast.walk(stmt) if isinstance(n, ast.Subscript) and isinstance(n.ctx, kind)]


def moved_barrier(site: Site) -> Iterator[Fix]:
    match site.statements:
        case [*_, ast.If(body=[_, *_, last], orelse=[]) as branch, ast.Expr() as barrier]:
            if barrier is not last or not ast.unparse(barrier).endswith("cta_sync()"):
                return
        case _:
            return
    outer, inner, line = _margin(site, branch), site.indent(barrier), barrier.lineno
    if outer and inner and is_reached_by_all(branch, site.tree):
        edit = Location(site.path, line, 1, line, len(inner) + 1), outer
        yield Fix("Move the barrier out of the `if`", (edit,))


def _statements(kernel: Site, loc: Location) -> list[ast.stmt]:
    """Those around a place, outermost first, through each call of a helper in this file."""
    found: list[ast.stmt] = []
    for step in reversed(list(loc.chain())):
        if step.path != kernel.path:
            break
        around = [n for n in path_to(kernel.tree, step.path, step) if isinstance(n, ast.stmt)]
        functions = [at for at, each in enumerate(around) if isinstance(each, ast.FunctionDef)]
        found += around[max(functions, default=len(around)) + 1 :]
    return found


def _has(stmt: ast.stmt, pattern: str) -> bool:
    return bool(re.search(pattern, ast.unparse(stmt)))


def _margin(site: Site, stmt: ast.stmt) -> str | None:
    """Its indent, if another statement can stand beside it."""
    is_elif = source_line(site.path, stmt.lineno).split()[0] == "elif"
    return None if is_elif else site.indent(stmt)


def _before(site: Site, stmt: ast.stmt) -> Edit | None:
    if (pad := _margin(site, stmt)) is None or not is_reached_by_all(stmt, site.tree):
        return None
    return site.inserted(stmt.lineno, f"{pad}{site.language}.cuda.cta_sync()\n")


def _at_end(site: Site, loop: Loop) -> Edit | None:
    pad, last = site.indent(loop.body[0]), loop.body[-1]
    skips_end = any(isinstance(each, ast.Continue) for each in statements_in(loop))
    if pad is None or skips_end or not is_reached_by_all(last, site.tree):
        return None
    return site.appended(last.end_lineno or 0, f"{pad}{site.language}.cuda.cta_sync()")
