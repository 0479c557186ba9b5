"""Edits that remove a diagnostic."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from tirx.diagnostics import Diagnostic, Fix, Location
from tirx.diagnostics.facts import NearestForm, NeedsMutable, OutOfBounds, Race, Suggestion
from tirx.diagnostics.source import source_line, source_lines, split_lines
from tirx.ide.syntax import language_names, path_to
from tirx.script.parser.source import locate, parse_file

Edit = tuple[Location, str]


def apply(text: str, edits: Iterable[Edit]) -> str:
    lines = split_lines(text)
    for loc, new in sorted(edits, key=lambda edit: (edit[0].line, edit[0].column), reverse=True):
        whole = (
            "".join(lines[loc.line - 1 : loc.line])[: loc.column - 1]
            + new
            + "".join(lines[loc.end_line - 1 : loc.end_line])[loc.end_column - 1 :]
        )
        lines[loc.line - 1 : loc.end_line] = [whole]
    return "".join(lines)


class _Site:
    """A diagnostic, with the syntax around it."""

    def __init__(self, found: Diagnostic, loc: Location, tree: ast.Module) -> None:
        self.found = found
        self.loc = replace(loc, inlined_from=None)
        self.tree = tree
        self.path = loc.path
        self.nodes = path_to(tree, loc.path, loc)
        self.statements = [node for node in self.nodes if isinstance(node, ast.stmt)]
        self.language = min(language_names(tree).keys() - {"te"}, default="T")

    def text(self, node: ast.expr) -> str:
        loc = locate(self.path, node)
        is_short = loc.line == loc.end_line
        return (
            source_line(self.path, loc.line)[loc.column - 1 : loc.end_column - 1]
            if is_short
            else ast.unparse(node)
        )

    def indent(self, stmt: ast.stmt) -> str | None:
        """None unless it starts its line."""
        before = source_line(self.path, stmt.lineno)[: locate(self.path, stmt).column - 1]
        return None if before.strip() else before

    def inserted(self, line: int, text: str) -> Edit:
        return Location(self.path, line, 1, line, 1), text

    def line_before(self, stmt: ast.stmt, text: str, title: str) -> Iterator[Fix]:
        if (pad := self.indent(stmt)) is not None:
            yield Fix(title, (self.inserted(stmt.lineno, f"{pad}{text}\n"),))


def _nearest_name(site: _Site) -> Iterator[Fix]:
    if isinstance(meant := site.found.facts, Suggestion):
        last = site.nodes[-1]
        if isinstance(last, ast.Name | ast.Attribute):
            loc, old = locate(site.path, last), last.id if isinstance(last, ast.Name) else last.attr
            word = replace(loc, line=loc.end_line, column=loc.end_column - len(old))
            yield Fix(f"Change to `{meant.name}`", ((word, meant.name),))


def _legal_form(site: _Site) -> Iterator[Fix]:
    from tirx.backend.cuda.ptx.lookup import resolve

    call = site.nodes[-1]
    if not isinstance(call, ast.Call) or any(
        isinstance(getattr(arg, "value", None), str) for arg in call.args
    ):
        return
    written = site.text(call.func)
    match site.found.facts:
        case NearestForm(opcode=meant):
            spelling = f'["{meant}"]' if written.endswith("]") else resolve(meant).spelling
            new = f"{site.language}.ptx{spelling}"
        case Suggestion(name=meant):
            new = re.sub(r"""(?<=ptx)(\.|\[["'])\w+""", rf"\g<1>{meant}", written, count=1)
        case _:
            return
    yield Fix(f"Change to `{meant}`", ((locate(site.path, call.func), new),))


def _guard(site: _Site) -> Iterator[Fix]:
    stmt, witness = site.statements[-1], site.found.facts
    target = getattr(stmt, "target", None) or next(iter(getattr(stmt, "targets", ())), None)
    access = site.nodes[-1] if site.nodes[-1] is not stmt else target
    if not (isinstance(witness, OutOfBounds) and isinstance(access, ast.Subscript)):
        return
    if (pad := site.indent(stmt)) is None:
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


def _barrier(site: _Site) -> Iterator[Fix]:
    race = site.found.facts
    if not (isinstance(race, Race) and race.needs_barrier and site.found.related):
        return
    # It goes before the later access, outside any branch and any loop that the other is not in.
    other = [at for at in site.found.related[0].loc.chain() if at.path == site.path]
    later = list(site.found.loc.chain()) if site.found.loc else []
    for here in (at for at in later if at.path == site.path):
        chain = [node for node in path_to(site.tree, site.path, here) if isinstance(node, ast.stmt)]
        shared = [any(locate(site.path, stmt).contains(at) for at in other) for stmt in chain]
        if any(
            has and isinstance(stmt, ast.FunctionDef)
            for stmt, has in zip(chain, shared, strict=True)
        ):
            start = (
                max(at for at, stmt in enumerate(chain) if isinstance(stmt, ast.FunctionDef)) + 1
            )
            apart = (
                s
                for s, has in zip(chain[start:], shared[start:], strict=True)
                if not has or isinstance(s, ast.If)
            )
            if (stmt := next(apart, None)) and not shared[chain.index(stmt)]:
                yield from site.line_before(
                    stmt, f"{site.language}.cuda.cta_sync()", "Add a barrier before it"
                )
            return


def _mutable_scalar(site: _Site) -> Iterator[Fix]:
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


def _return_zero(site: _Site) -> Iterator[Fix]:
    if isinstance(stmt := site.statements[-1], ast.Return) and stmt.value is None:
        yield Fix("Return 0", ((locate(site.path, stmt), "return 0"),))


_FIXERS: dict[str, Callable[[_Site], Iterator[Fix]]] = {
    "undefined-name": _nearest_name,
    "ptx-form": _legal_form,
    "out-of-bounds": _guard,
    "data-race": _barrier,
    "bad-assignment": _mutable_scalar,
    "out-of-scope": _mutable_scalar,
    "unsupported-syntax": _return_zero,
}


def with_fixes(found: Diagnostic) -> Diagnostic:
    if found.fixes or found.loc is None or found.code not in _FIXERS:
        return found
    try:
        tree = parse_file(found.loc.path, "".join(source_lines(found.loc.path))).tree
    except SyntaxError:
        return found
    site = _Site(found, found.loc, tree)
    return (
        replace(found, fixes=tuple(_FIXERS[found.code](site)))
        if len(site.statements) > 1
        else found
    )
