"""Finds the syntax tree of a definition, in a file, a notebook cell or a string."""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from traceback import walk_stack
from types import CodeType

from tirx.diagnostics import Location, TirxError, error
from tirx.diagnostics.location import from_offsets
from tirx.diagnostics.python_errors import SourceTooLarge, diagnose
from tirx.diagnostics.source import split_lines
from tirx.ir.traversal import deep_recursion, few_collections

_LONGEST, _DEEPEST = 4_000_000, 5000
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")  # the fields that hold statements
_SIMPLE = ast.Assign | ast.Expr | ast.AugAssign | ast.AnnAssign | ast.Return
_TYPE_PARAMS = re.compile(r"([ \t]*def[ \t]+\w+)\[([^][()]+)\]\(")
_TOP_LEVEL = re.compile(r"@|def |class |if ")
_SHORT = 200  # lines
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


def parameters_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[ast.arg]:
    args = function.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [each for each in every if each]


def locate(path: str, node: ast.stmt | ast.expr | ast.arg | ast.keyword | ast.alias) -> Location:
    return from_offsets(path, node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)


def _functions(
    node: ast.AST, owner: ast.ClassDef | None = None
) -> Iterator[tuple[ast.FunctionDef, ast.ClassDef | None]]:
    for name in _BLOCKS:
        for child in getattr(node, name, ()):
            if isinstance(child, ast.FunctionDef):
                yield child, owner
            if not isinstance(child, _SIMPLE):
                yield from _functions(child, child if isinstance(child, ast.ClassDef) else None)


def _parse(path: str, lines: list[str]) -> ast.Module:
    # Python's parser recurses in C, three levels for each of the limit's: too many would crash it.
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(sum(1 for _ in walk_stack(sys._getframe())) + _DEEPEST // 3 + 100)
    try:
        # With a real path, Python would measure an error's column against the file on disk.
        return ast.parse("".join(lines), "<source>")
    except SyntaxError as problem:
        problem.filename = path
        raise
    except ValueError as problem:
        raise SyntaxError(str(problem), (path, 1, 0, "")) from None
    except (MemoryError, RecursionError):
        message = "this nests too deeply for Python; split it into several statements"
        raise SourceTooLarge(message, (path, _deepest_line(lines), 0, "")) from None
    finally:
        sys.setrecursionlimit(before)


def _deepest_line(lines: list[str]) -> int:
    """Python does not say. It is a very long one, or else in a chain of `elif`."""
    longest = max(range(len(lines)), key=lambda at: len(lines[at]))
    chain = (at for at, line in enumerate(lines) if line.lstrip().startswith("elif"))
    return 1 + (longest if len(lines[longest]) > 1000 else next(chain, longest))


@lru_cache(maxsize=32)
def parse_file(path: str, text: str) -> ParsedFile:
    """Parse `text`. Python 3.11 has no `def f[n]`, so where it must, that list is blanked out."""
    if len(text) > _LONGEST:
        message = f"this file has {len(text):,} characters; the limit is {_LONGEST:,}"
        raise SourceTooLarge(message, (path, 1, 0, ""))
    lines = split_lines(text)
    for number, line in enumerate(lines, 1):
        if "\0" in line:  # from an editor or a cell; Python does not say where
            raise SyntaxError(
                "Python cannot read a NUL byte", (path, number, line.index("\0") + 1, "")
            )
    sizes = {}
    with deep_recursion(), few_collections():
        try:
            tree = _parse(path, lines)
        except SourceTooLarge:
            raise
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


def _parsed_alone(path: str, lines: list[str], first: int) -> ParsedFile | None:
    """A short definition at the top level. The rest of its file would take longer than it does."""
    own = lines[first - 1 : first + _SHORT]
    starts = (at for at, line in enumerate(own) if _TOP_LEVEL.match(line))
    if not own or not own[0].startswith(("@", "def ")):
        return None
    if not any(own[at].startswith("def ") for at in starts):
        return None
    if (end := next(starts, len(own))) > _SHORT:
        return None
    with suppress(SyntaxError):  # such a line can also be in a string
        return parse_file.__wrapped__(path, "\n" * (first - 1) + "".join(own[:end]))
    return None


def find_definition(code: CodeType, module_globals: dict[str, object]) -> Definition:
    path = code.co_filename
    linecache.checkcache(path)
    lines = linecache.getlines(path, module_globals)
    if not (text := "".join(lines)):
        raise error(
            "no-source",
            f"the source of `{code.co_name}` is not available, and a kernel is built from it",
            help="define it in a file or a notebook, or give its text to `tirx.script.from_source`",
        )
    try:
        parsed = _parsed_alone(path, lines, code.co_firstlineno) or parse_file(path, text)
        definition = parsed.definitions.get(code.co_firstlineno)
    except SourceTooLarge as problem:
        raise TirxError(*diagnose(problem, None)) from None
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
