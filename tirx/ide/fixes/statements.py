"""Fixes for one statement: a guard, a mutable scalar, a value to return."""

import ast
import re
from collections.abc import Iterator

from tirx.diagnostics import Fix
from tirx.diagnostics.facts import NeedsMutable, OutOfBounds
from tirx.diagnostics.source import source_line
from tirx.ide.fixes.site import Site
from tirx.ide.syntax import path_to
from tirx.script.parser.source import locate


def guard(site: Site) -> Iterator[Fix]:
    stmt, witness = site.statements[-1], site.found.facts
    target = getattr(stmt, "target", None) or next(iter(getattr(stmt, "targets", ())), None)
    access = site.nodes[-1] if site.nodes[-1] is not stmt else target
    if not (isinstance(witness, OutOfBounds) and isinstance(access, ast.Subscript)):
        return
    if len(site.statements) < 2 or (pad := site.indent(stmt)) is None:
        return
    indices = access.slice.elts if isinstance(access.slice, ast.Tuple) else [access.slice]
    at, shape = witness.indices, witness.shape
    if len(indices) != len(at) or any(
        "Ramp" in ast.unparse(i) or isinstance(i, ast.Slice | ast.Starred) for i in indices
    ):
        return
    tests = []
    for axis, (index, value, extent) in enumerate(zip(indices, at, shape, strict=True)):
        text = f"({site.text(index)})" if isinstance(index, ast.IfExp) else site.text(index)
        if isinstance(index, ast.Constant) and not 0 <= value < extent:
            return  # no guard helps
        if value < 0 or (value < extent and "-" in text):
            tests.append(f"{text} >= 0")
        if value >= extent or (len(at) > 1 and not isinstance(index, ast.Constant)):
            tests.append(f"{text} < {site.text(access.value)}.shape[{axis}]")
    # A binding ends with its block, so the guard takes what follows too, unless that waits.
    block = next(
        b for name in ("body", "orelse") if stmt in (b := getattr(site.statements[-2], name, ()))
    )
    binds = isinstance(stmt, ast.AnnAssign) or (
        isinstance(stmt, ast.Assign) and not isinstance(target, ast.Subscript)
    )
    covered = block[block.index(stmt) :] if binds else [stmt]
    if not isinstance(stmt, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr) or any(
        re.search(r"sync|shuffle|warp_|cta_|\bbar", ast.unparse(each)) for each in covered
    ):
        return
    test, step = " and ".join(tests), "\t" if "\t" in pad else "    "
    rest = [
        n
        for n in range(stmt.lineno + 1, (covered[-1].end_lineno or 0) + 1)
        if source_line(site.path, n).strip()
    ]
    edits = (
        site.inserted(stmt.lineno, f"{pad}if {test}:\n{step}"),
        *(site.inserted(n, step) for n in rest),
    )
    yield Fix(f"Guard it with `if {test}:`", edits)


def mutable_scalar(site: Site) -> Iterator[Fix]:
    if not isinstance(declared := site.found.facts, NeedsMutable):
        return
    name, annotation = declared.name, f"{site.language}.{declared.dtype}"
    title, first = f"Make `{name}` a mutable scalar", site.found.related[-1].loc
    chain = [node for node in path_to(site.tree, site.path, first) if isinstance(node, ast.stmt)]
    if first.path != site.path or not chain:
        return
    if site.found.code == "out-of-scope":
        around = next((stmt for stmt in chain if stmt not in site.statements), None)
        if isinstance(around, ast.If | ast.While) or (
            isinstance(around, ast.For) and around is not chain[-1]
        ):
            yield from site.line_before(around, f"{name}: {annotation} = 0", title)
        return
    match chain[-1]:
        case ast.Assign(targets=[ast.Name() as target]):
            yield Fix(title, ((locate(site.path, target), f"{name}: {annotation}"),))
        case ast.AnnAssign(annotation=old):
            yield Fix(title, ((locate(site.path, old), annotation),))


def return_zero(site: Site) -> Iterator[Fix]:
    if isinstance(stmt := site.statements[-1], ast.Return) and stmt.value is None:
        yield Fix("Return 0", ((locate(site.path, stmt), "return 0"),))
