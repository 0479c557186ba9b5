"""Questions about a file's syntax tree."""

import ast
import re
from collections.abc import Iterator
from functools import lru_cache
from types import ModuleType
from typing import Any

from tirx.diagnostics import Location
from tirx.diagnostics.source import source_line
from tirx.engines import Engine, engine_for
from tirx.script.dialects import NATIVE
from tirx.script.parser.source import locate
from tirx.script.parser.syntax import assigned_names

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
Languages = dict[str, Any]  # a module of ours, or a `Namespace` for one of another engine

BODIES = ("body", "orelse", "finalbody", "handlers", "cases")  # the fields that hold statements

_LANGUAGE = re.compile(r"tirx\.(script\.tirx?|te)")
_STENCILS = re.compile(r"(tirx\.stencil|gt4py\.cartesian\.(__)?gtscript(__)?)\.(\w+)")
_PROGRAM = re.compile(
    r"(?!(tf|tensorflow|numba|nb|jax|torch|triton|cuda|R|relax)\.)([\w.]+\.)?"
    r"(function(\.builder)?|ir_module|jit|prim_func|(lazy_)?stencil)"
)
_LOWERS = re.compile(r"(tirx|tvm)\.(lower|build)|([\w.]+\.)?create_prim_func")
_PRIMITIVES = """
    split tile fuse reorder bind vectorize unroll parallel compute_inline compute_at compute_root
    cache_read cache_write rfactor set_scope set_store_predicate
"""


def statements_in(root: ast.AST) -> Iterator[ast.AST]:
    """`root` and the statements under it. Much faster than `ast.walk`: it skips expressions."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        for name in ("cases", "finalbody", "orelse", "handlers", "body"):
            if isinstance(inner := getattr(node, name, None), list):
                stack += reversed(inner)


def _decorators(node: ast.AST) -> list[str]:
    return [ast.unparse(each).partition("(")[0] for each in getattr(node, "decorator_list", ())]


def is_tracer(node: ast.AST) -> bool:
    """Whether it is `txl.kernel(warps=...)`, the decorator of `tirx_kernels`."""
    if not isinstance(node, ast.Call):
        return False
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    return name == "kernel" and any(each.arg in ("warps", None) for each in node.keywords)


def traces_function(stmt: ast.AST) -> bool:
    """Whether it applies that decorator by calling it."""
    value = getattr(stmt, "value", None)
    while isinstance(value, ast.Attribute):
        value = value.value
    return isinstance(value, ast.Call) and is_tracer(value.func)


def _is_traced(node: ast.AST) -> bool:
    return any(map(is_tracer, getattr(node, "decorator_list", ())))


def defines_program(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any("IRBuilder" in ast.unparse(item) for item in node.items)
    return _is_traced(node) or any(map(_PROGRAM.fullmatch, _decorators(node)))


def is_bare_stencil(node: ast.AST) -> bool:
    """Whether it has a stencil's body but not its decorator, so that a later call builds it."""
    if not isinstance(node, ast.FunctionDef) or defines_program(node):
        return False
    items = (item for stmt in node.body if isinstance(stmt, ast.With) for item in stmt.items)
    return any(ast.unparse(item).startswith("computation(") for item in items)


def first_line(node: Definition) -> int:
    return min(each.lineno for each in (node, *node.decorator_list))


def is_script(node: ast.AST) -> bool:
    """Whether this is a `def` whose body is TVMScript, or a stencil's."""
    names = _decorators(node) if isinstance(node, ast.FunctionDef) else []
    return (
        _is_traced(node)
        or is_bare_stencil(node)
        or any(
            name.endswith((".inline", ".macro"))
            or (_PROGRAM.fullmatch(name) and not name.endswith("builder"))
            for name in names
        )
    )


def _imports(tree: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that is imported, with the full name of what it is."""
    for node in statements_in(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((a.asname or a.name, prefix + a.name) for a in node.names)


def language_names(tree: ast.AST, engine: Engine | None = None) -> Languages:
    """What the file calls `T`, `Tx` and `te`."""
    engine = engine or engine_for(NATIVE)
    found = ((name, engine.language(full)) for name, full in _imports(tree))
    return {name: language for name, language in found if language is not None}


def language_name(tree: ast.AST) -> str:
    """What the file calls `T`, in any dialect."""
    names = (name for name, full in _imports(tree) if re.search(r"\.script\.tirx?$", full))
    return min(names, default="T")


def postpones_annotations(tree: ast.Module) -> bool:
    return any(isinstance(s, ast.ImportFrom) and s.module == "__future__" for s in tree.body)


def is_language(value: object) -> bool:
    return isinstance(value, ModuleType) and bool(_LANGUAGE.fullmatch(value.__name__))


def _stencil_name(written: str, imports: dict[str, str]) -> str:
    """What a dotted name is in `tirx.stencil` or in GT4Py's `gtscript`, if it is from there."""
    first, dot, rest = written.partition(".")
    starred = (full[:-1] + written for full in imports.values() if full.endswith(".*"))
    names = (imports.get(first, first) + dot + rest, *(() if first in imports else starred))
    return next((found[4] for found in map(_STENCILS.fullmatch, names) if found), "")


def stencil_decorator(node: ast.AST, tree: ast.AST) -> str:
    """Which of a stencil's this definition has, if any: "stencil" or "function"."""
    imports = imported_names(tree)
    for name in _decorators(node):
        if name.rpartition(".")[2] in ("stencil", "lazy_stencil"):
            return "stencil"
        if _stencil_name(name, imports) == "function":
            return "function"
    return ""


def imported_names(tree: ast.AST) -> dict[str, str]:
    """The full name of each. An import of `*` is filed under that."""
    return {full if name == "*" else name: full for name, full in _imports(tree)}


def imports_gt4py(tree: ast.AST) -> bool:
    return any(full.partition(".")[0] == "gt4py" for _, full in _imports(tree))


def builds_stencil(node: ast.AST, imports: dict[str, str]) -> bool:
    """Whether it applies a stencil's decorator by calling it, as GT4Py's `definition=` does."""
    if not isinstance(node, ast.Call):
        return False
    called = node.func.func if isinstance(node.func, ast.Call) else node.func
    if not isinstance(called, ast.Name | ast.Attribute):
        return False
    return _stencil_name(ast.unparse(called), imports) in ("stencil", "lazy_stencil")


def lowers_schedule(node: ast.AST) -> bool:
    is_dotted = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute | ast.Name)
    return is_dotted and bool(_LOWERS.fullmatch(ast.unparse(node.func)))  # type: ignore[attr-defined]


def is_primitive(call: ast.Call) -> bool:
    """Whether it looks like a schedule's. A string's `split` is given a constant, or nothing."""
    name, first = getattr(call.func, "attr", ""), next(iter(call.args), ast.Constant(None))
    return name in _PRIMITIVES.split() and not (name == "split" and isinstance(first, ast.Constant))


def root_name(node: ast.AST) -> str:
    """`a` in `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _own_parts(root: ast.AST) -> Iterator[ast.AST]:
    """Those that are no expression, and are not inside another definition."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, Definition):
            stack += [each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr)]


def stored_names(node: ast.AST) -> set[str]:
    """The names that `node` binds in the scope that it is in."""
    names = assigned_names([node])
    for part in _own_parts(node) if not isinstance(node, ast.Expr | ast.Assign) else ():
        if isinstance(part, ast.alias):
            names.add((part.asname or part.name).partition(".")[0])
        elif isinstance(part, ast.AsyncFunctionDef | ast.ExceptHandler) and part.name:
            names.add(part.name)
    return names


def local_names(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> set[str]:
    body = function.body if isinstance(function.body, list) else []
    declared = {
        name for s in body for g in _own_parts(s) if isinstance(g, ast.Global) for name in g.names
    }
    params = {part.arg for part in ast.walk(function.args) if isinstance(part, ast.arg)}
    return params.union(*map(stored_names, body)) - declared


@lru_cache(maxsize=2)
def mentioned_names(tree: ast.Module) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def free_names(root: ast.AST) -> set[str]:
    """The names that `root` reads from the scope that it is in, at once or when it is called."""
    names: set[str] = set()
    stack: list[tuple[ast.AST, frozenset[str]]] = [(root, frozenset())]
    while stack:
        node, hidden = stack.pop()
        if isinstance(node, ast.Name):
            if node.id not in hidden and isinstance(node.ctx, ast.Load):
                names.add(node.id)
            continue
        inner, body = hidden, list[Any]()
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            names |= {node.target.id} - hidden
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            inner = hidden | local_names(node)
            body = node.body if isinstance(node.body, list) else [node.body]
        elif generators := getattr(node, "generators", None):
            stack.append((generators[0].iter, hidden))
            hidden = hidden | assigned_names(each.target for each in generators)
        inside = set(map(id, body))
        stack += [
            (child, inner if id(child) in inside else hidden)
            for child in ast.iter_child_nodes(node)
        ]
    return names


def path_to(tree: ast.AST, path: str, loc: Location) -> list[ast.AST]:
    """The nodes that contain `loc`, outermost first."""
    chain: list[ast.AST] = []
    stack = list(ast.iter_child_nodes(tree))
    while stack:
        node = stack.pop()
        if not isinstance(node, ast.stmt | ast.expr | ast.arg):
            stack += ast.iter_child_nodes(node)
        elif any(
            _contains(path, each, loc) for each in (node, *getattr(node, "decorator_list", ()))
        ):
            chain.append(node)
            stack = list(ast.iter_child_nodes(node))
    return chain


def _contains(path: str, node: ast.stmt | ast.expr | ast.arg, loc: Location) -> bool:
    return node.lineno <= loc.line <= (node.end_lineno or 0) and locate(path, node).contains(loc)


def name_location(path: str, node: Definition) -> Location:
    start = source_line(path, node.lineno).find(node.name, node.col_offset + 3) + 1
    return Location(path, node.lineno, start, node.lineno, start + len(node.name))
