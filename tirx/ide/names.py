"""The names in a file's kernels: where each is defined and used. This needs only the syntax."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from tirx.diagnostics import Location, error
from tirx.diagnostics.source import remember, split_lines
from tirx.ide.repair import repaired
from tirx.ide.scopes import evaluated_outside
from tirx.ide.syntax import (
    Languages,
    defines_program,
    is_script,
    language_names,
    local_names,
    lowers_schedule,
    name_location,
    statements_in,
    stencil_decorator,
)
from tirx.script import tirx
from tirx.script.parser.source import locate, parse_file
from tirx.script.parser.syntax import assigned_names

_TENSOR = re.compile(
    r"Tensor|[Bb]uffer|Field|alloc|decl_tensor|\.(view|permute|rearrange)\(|\.sub\[|^[\w.]*\d\["
)
_SCALAR = re.compile(r"_scalar\(|^[\w.]*(u?int\d+|b?float\w+|bool(ean)?|[iuf]\d+|bf16)$")


@dataclass(frozen=True, eq=False)
class Occurrence:
    name: str
    loc: Location
    owner: ast.AST  # the function, lambda or comprehension that the name belongs to
    statement: ast.stmt | ast.arg
    is_store: bool
    blocks: tuple[int, ...]  # those that it is in, outermost first

    @property
    def kind(self) -> str:
        """As a definition: "tensor", "mutable", "parameter" or "binding"."""
        annotation, value = (
            getattr(self.statement, part, None) for part in ("annotation", "value")
        )
        is_made = isinstance(value, ast.Call) or ".sub[" in (ast.unparse(value) if value else "")
        text = (
            ast.unparse(annotation)
            if annotation
            else f"{ast.unparse(getattr(value, 'func', value))}("
            if value and is_made
            else ""
        )
        if _TENSOR.search(text) and "_scalar" not in text:
            return "tensor"
        if isinstance(self.statement, ast.arg):
            return "parameter"
        return "mutable" if _SCALAR.search(text) else "binding"


@dataclass
class Outline:
    """`text` is the file with any broken lines stubbed out; nothing is found on those."""

    path: str
    text: str
    tree: ast.Module
    language: Languages
    stubbed: set[int]
    scripts: list[ast.FunctionDef]

    @cached_property
    def occurrences(self) -> list[Occurrence]:
        nested = {
            inner
            for script in self.scripts
            for stmt in script.body
            for inner in statements_in(stmt)
        }
        outermost = (script for script in self.scripts if script not in nested)
        found = (each for script in outermost for each in _occurrences(self.path, script))
        kept = (each for each in found if each.loc.line not in self.stubbed)
        return sorted(kept, key=lambda each: (each.loc.line, each.loc.column))

    @property
    def has_schedules(self) -> bool:
        return any(getattr(each, "__name__", "") == "tirx.te" for each in self.language.values())

    def at(self, line: int, column: int) -> Occurrence | None:
        here = Location(self.path, line, column, line, column)
        return next((each for each in self.occurrences if each.loc.contains(here)), None)

    def script_at(self, line: int) -> ast.FunctionDef | None:
        around = (each for each in self.scripts if each.lineno <= line <= (each.end_lineno or 0))
        return max(around, key=lambda each: each.lineno, default=None)

    def references(self, of: Occurrence) -> list[Occurrence]:
        return [
            each for each in self.occurrences if each.name == of.name and each.owner is of.owner
        ]

    def definition(self, of: Occurrence) -> Occurrence | None:
        """The binding that a use reads, or the declaration of the scalar that it is."""
        found = None
        stores = [each for each in self.references(of) if each.is_store]
        for store in stores:
            is_visible = store.blocks == of.blocks[: len(store.blocks)]
            is_earlier = store.loc.line < of.loc.line or (
                store.loc.line == of.loc.line
                and (store is of or store.statement is not of.statement)
            )
            if (
                is_visible
                and is_earlier
                and (found is None or found.kind != "mutable" or store.kind == "mutable")
            ):
                found = store
        return found or next(iter(stores), None)

    def renamed(self, of: Occurrence, name: str) -> list[Location]:
        """The places to put `name` at; a `TirxError` if that would change the program."""
        if not name.isidentifier() or keyword.iskeyword(name):
            raise error("bad-name", f"`{name}` cannot be a name")
        if name != of.name and any(
            name in (getattr(n, "id", ""), getattr(n, "arg", "")) and not isinstance(n, ast.keyword)
            for n in ast.walk(of.owner)
        ):
            raise error("bad-name", f"`{name}` is already used in this function")
        if any(
            getattr(of.owner, "lineno", 0) <= line <= getattr(of.owner, "end_lineno", 0)
            for line in self.stubbed
        ):
            raise error("bad-name", "this function has a syntax error, which may hide a use")
        return [each.loc for each in self.references(of)]

    def programs(self) -> Iterator[tuple[int, Location]]:
        """What can be lowered: its first line, and the place of its name or of `tvm.lower`."""
        for script in filter(defines_program, self.scripts):
            decorators = " ".join(map(ast.unparse, script.decorator_list))
            is_helper = "private" in decorators and "prim_func" not in decorators
            if not is_helper and stencil_decorator(script, self.tree) != "function":
                yield min(d.lineno for d in script.decorator_list), name_location(self.path, script)
        if self.has_schedules:
            for call in filter(lowers_schedule, ast.walk(self.tree)):
                assert isinstance(call, ast.Call)
                yield call.lineno, locate(self.path, call)


def outline_of(path: str, text: str) -> Outline:
    found = _outline(path, text)
    remember(path, text)
    return found


@lru_cache(maxsize=8)
def _outline(path: str, text: str) -> Outline:
    whole = repaired(path, text)[0] or ""
    tree = parse_file(path, whole).tree
    lines = zip(split_lines(text), split_lines(whole), strict=False)
    stubbed = {number for number, (a, b) in enumerate(lines, 1) if a != b}
    functions = (stmt for stmt in statements_in(tree) if isinstance(stmt, ast.FunctionDef))
    scripts = list(filter(is_script, functions))
    return Outline(path, whole, tree, language_names(tree) or {"T": tirx}, stubbed, scripts)


def _occurrences(path: str, script: ast.FunctionDef) -> Iterator[Occurrence]:
    Scopes = dict[str, ast.AST]
    stack: list[tuple[ast.AST, Scopes, ast.stmt | ast.arg, tuple[int, ...]]] = [
        (script, {}, script, ())
    ]
    outside: dict[ast.AST, Scopes] = {}
    while stack:
        node, owners, statement, blocks = stack.pop()
        owners = outside.get(node, owners)
        outside |= dict.fromkeys(evaluated_outside(node), owners)  # as the second in `N=N` is
        statement = node if isinstance(node, ast.stmt | ast.arg) else statement
        if isinstance(node, ast.Name) and node.id in owners:
            is_store = isinstance(node.ctx, ast.Store)
            inside = (id(statement.body),) if is_store and isinstance(statement, ast.For) else ()
            yield Occurrence(
                node.id, locate(path, node), owners[node.id], statement, is_store, blocks + inside
            )
        elif isinstance(node, ast.arg):
            loc = locate(path, node)
            written = len(unicodedata.normalize("NFC", node.arg))
            yield Occurrence(
                node.arg,
                replace(loc, end_line=loc.line, end_column=loc.column + written),
                owners[node.arg],
                node,
                True,
                blocks,
            )
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            if isinstance(node, ast.FunctionDef) and node.name in owners:
                yield Occurrence(
                    node.name, name_location(path, node), owners[node.name], node, True, blocks
                )
            shared = {
                name for s in statements_in(node) if isinstance(s, ast.Nonlocal) for name in s.names
            }
            owners = owners | dict.fromkeys(local_names(node) - (shared & owners.keys()), node)
        elif generators := getattr(node, "generators", None):
            owners = owners | dict.fromkeys(
                assigned_names(each.target for each in generators), node
            )
        for part, value in ast.iter_fields(node):
            inner = (
                (*blocks, id(value))
                if part in ("body", "orelse") and isinstance(value, list)
                else blocks
            )
            children = value if isinstance(value, list) else [value]
            stack += [
                (child, owners, statement, inner)
                for child in children
                if isinstance(child, ast.AST)
            ]
