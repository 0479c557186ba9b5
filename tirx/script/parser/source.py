"""Finds the syntax tree of a definition, in a file, a notebook cell or a string."""

import ast
import linecache
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

from tirx.diagnostics import Location, error
from tirx.diagnostics.location import from_offsets
from tirx.diagnostics.source import split_lines
from tirx.ir.traversal import deep_recursion, few_collections

_TYPE_PARAMS = re.compile(r"([ \t]*def[ \t]+\w+)\[([^][()]+)\]\(")
_SIZE = re.compile(r"(\w+)\s*(?::\s*(?:\w+\.)*(\w+))?")


@dataclass
class Definition:
    path: str
    node: ast.FunctionDef
    owner: ast.ClassDef | None
    sizes: list[tuple[str, str]]  # the names and types in `def f[n, m: T.int64]`
    programs: dict[object, CodeType] = field(default_factory=dict)  # transpiled, by how


@dataclass
class ParsedFile:
    tree: ast.Module
    definitions: dict[int, Definition]  # by first line, which is a decorator's if there is one


def locate(path: str, node: ast.stmt | ast.expr | ast.arg) -> Location:
    return from_offsets(path, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


def _functions(
    node: ast.AST, owner: ast.ClassDef | None = None
) -> Iterator[tuple[ast.FunctionDef, ast.ClassDef | None]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef):
            yield child, owner
        if not isinstance(child, ast.expr):
            yield from _functions(child, child if isinstance(child, ast.ClassDef) else None)


def _parse(path: str, lines: list[str]) -> ast.Module:
    try:
        # With a real path, Python would measure an error's column against the file on disk.
        return ast.parse("".join(lines), "<source>")
    except SyntaxError as problem:
        problem.filename = path
        raise
    except (MemoryError, RecursionError, ValueError) as problem:
        reason = str(problem) if isinstance(problem, ValueError) else "the source nests too deeply"
        raise SyntaxError(reason, (path, 1, 0, "")) from None


@lru_cache(maxsize=32)
def parse_file(path: str, text: str) -> ParsedFile:
    """Parse `text`. Python 3.11 has no `def f[n]`, so where it must, that list is blanked out."""
    lines = split_lines(text)
    sizes = {}
    with deep_recursion(), few_collections():
        try:
            tree = _parse(path, lines)
        except SyntaxError:
            for number, line in enumerate(lines, 1):
                if found := _TYPE_PARAMS.match(line):
                    blank = " " * (len(found[2].encode()) + 2)
                    lines[number - 1] = f"{found[1]}{blank}({line[found.end() :]}"
                    sizes[number] = [(n, ty or "int32") for n, ty in _SIZE.findall(found[2])]
            tree = _parse(path, lines)
        definitions = {}
        for node, owner in _functions(tree):
            declared = sizes.get(node.lineno) or [
                (param.name, ast.unparse(param.bound).split(".")[-1] if param.bound else "int32")
                for param in getattr(node, "type_params", ())
                if hasattr(param, "bound")
            ]
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            definitions[first] = Definition(path, node, owner, declared)
    return ParsedFile(tree, definitions)


def compile_statements(body: list[ast.stmt], path: str, flags: int = 0) -> CodeType:
    with deep_recursion():
        code: CodeType = compile(ast.Module(body, []), path, "exec", flags, dont_inherit=True)
    return code


def find_definition(code: CodeType, module_globals: dict[str, object]) -> Definition:
    path = code.co_filename
    linecache.checkcache(path)
    text = "".join(linecache.getlines(path, module_globals))
    if not text:
        raise error(
            "no-source",
            f"the source of `{code.co_name}` is not available, and a kernel is built from it",
            help="define it in a file or a notebook, or give its text to `tirx.script.from_source`",
        )
    try:
        definition = parse_file(path, text).definitions.get(code.co_firstlineno)
    except SyntaxError:
        definition = None
    if definition is None or definition.node.name != code.co_name:
        message = f"`{code.co_name}` is no longer where it was when its file was imported"
        raise error("no-source", message, help="import the file again")
    return definition


def definition_at(path: str, line: int) -> tuple[int, Definition] | None:
    """The definition whose `def` is at `line`, with its first line."""
    try:
        definitions = parse_file(path, "".join(linecache.getlines(path))).definitions
    except SyntaxError:
        return None
    return next((each for each in definitions.items() if each[1].node.lineno == line), None)
