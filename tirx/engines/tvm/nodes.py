"""Reads TVM's nodes, whose names and fields differ between 0.26, 0.27 and the reference."""

import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from tirx.diagnostics import Location
from tirx.diagnostics.location import from_offsets, link, whole_line
from tirx.diagnostics.source import source_line, source_lines
from tirx.script.parser.source import parse_file

Node = Any  # one of TVM's, which has no types that mypy could use

_KINDS = {
    "BufferLoad": "TensorLoad",
    "BufferStore": "TensorStore",
    "IfThenElse": "If",
    "PrimFunc": "Function",
}
_OP_PREFIX = re.compile(r"^(tirx|prim|ir)\.(tvm_|gpu_)?")
_MACHINERY = ("tvm", "tvm_tirx", "tvm_ffi", "tirx_kernels.tirx_lite")


def kind(node: Node) -> str:
    name = type(node).__name__
    return _KINDS.get(name, name)


def field(node: Node, *names: str) -> Any:
    """The first of these that it has."""
    return next((getattr(node, name) for name in names if hasattr(node, name)), None)


def op_name(node: Node) -> str:
    """Such as "cuda.cta_sync" or "warp_shuffle"; empty unless `node` is a call of an operator."""
    if kind(node) not in ("Call", "RegionStmt", "TilePrimitiveCall") or kind(node.op) != "Op":
        return ""
    return _OP_PREFIX.sub("", node.op.name)


def is_tensor(node: Node) -> bool:
    return kind(getattr(node, "ty", None)) in ("BufferType", "TensorType")


def dtype_name(ty: Node) -> str:
    """Of a number's type, or of a tensor's elements."""
    while kind(ty) in ("PrimType", "BufferType", "TensorType"):
        ty = ty.dtype
    return str(ty)


def scope_of(ty: Node) -> str:
    return str(field(ty, "storage_scope", "scope") or "global")


def name_of(var: Node) -> str:
    return str(field(var, "name", "name_hint"))


def constant(node: Node) -> int | None:
    if isinstance(node, int):
        return node
    return int(node.value) if kind(node) == "IntImm" else None


def find(root: Node, wanted: Any) -> list[Node]:
    """The nodes of a class, or of some classes, at and under `root`, in the order of the text."""
    found: list[Node] = []
    sys.modules["tvm_ffi"].structural_walk(root, (wanted, found.append), order="pre")
    return found


def spliced(stmt: Node) -> list[Node]:
    return list(stmt.seq) if kind(stmt) == "SeqStmt" else [stmt]


def cuda_generator(call: Node) -> Callable[[Node], Node] | None:
    """What TVM gives an intrinsic's arguments to, to generate its CUDA."""
    look_up = sys.modules["tvm_ffi"].get_global_func("tirx.intrinsics.cuda.get_codegen")
    found: Callable[[Node], Node] | None = look_up(call.op.name)
    return found


def functions_of(module: Node) -> dict[str, Node]:
    named = ((name_of(var), function) for var, function in module.functions.items())
    return {name: each for name, each in sorted(named) if hasattr(each, "body")}


def attribute(function: Node, key: str) -> Any:
    attrs = function.attrs
    return attrs[key] if attrs is not None and key in attrs else None


def declared_tensor(stmt: Node) -> Node | None:
    """The one that a statement allocates, or makes as a view."""
    if kind(stmt) in ("AllocBuffer", "DeclBuffer"):
        return stmt.buffer
    return stmt.var if kind(stmt) == "Bind" and is_tensor(stmt.var) else None


def span_of(node: Node) -> Node:
    return field(node, "span", "loc")


def location(node: Node) -> Location | None:
    """Where the user wrote it, with the calls that led there. TVM's own files are left out."""
    span = span_of(node)
    return None if span is None else link(list(filter(None, map(_step, _innermost_first(span)))))


def origin(stmt: Node) -> Location | None:
    """A statement's location. A pass that rebuilds one may leave that only on its parts."""
    if loc := location(stmt):
        return loc
    part = field(stmt, "condition", "loop_var", "buffer", "var", "value")
    if hasattr(part, "ty") and (loc := location(part)):
        return loc
    if kind(stmt) == "For":  # one that a tile call made has all its body from that call
        if len(origins := set(filter(None, map(origin, spliced(stmt.body))))) == 1:
            return origins.pop()
    return None


def definition(statement_class: Any, function: Node) -> Location | None:
    """The line of a function's `def`, which TVM does not always record."""
    inside = location(function) or next(
        filter(None, map(origin, find(function, statement_class))), None
    )
    if inside is None:
        return None
    *_, outermost = inside.chain()
    path, line = outermost.path, outermost.line
    with suppress(SyntaxError):
        definitions = parse_file(path, "".join(source_lines(path))).definitions.items()
        around = [
            d.node.lineno for first, d in definitions if first <= line <= (d.node.end_lineno or 0)
        ]
        if around:
            return whole_line(path, max(around))
    return outermost


def _innermost_first(span: Node) -> Iterator[Node]:
    match kind(span):
        case "SequentialSpan":
            for each in reversed(span.spans):
                yield from _innermost_first(each)
        case "CallSiteLoc":
            yield from _innermost_first(span.callee)
            yield from _innermost_first(span.caller)
        case "Span" | "SourceLoc" if span.source_name is not None:
            yield span


def innermost_text(node: Node) -> str:
    """Its line from where it starts, though that be in one of TVM's own files."""
    span = span_of(node)
    for each in () if span is None else _innermost_first(span):
        line, column = _start(each)
        return source_line(str(each.source_name.name), line)[column - 1 :]
    return ""


def _start(span: Node) -> tuple[int, int]:
    is_span = kind(span) == "Span"
    return (span.line, span.column) if is_span else (span.start_line, span.start_column)


def _step(span: Node) -> Location | None:
    return user_location(str(span.source_name.name), *_start(span), span.end_line, span.end_column)


def user_location(path: str, line: int, column: int, end_line: int, end: int) -> Location | None:
    """From TVM's columns, which count bytes from 1. None if that is not in a user's file."""
    if not is_users(path) or not (text := source_line(path, line)):
        return None
    if text[column - 1 : column].isspace():  # a tracer knows only the line
        return whole_line(path, line)
    return from_offsets(path, line, end_line, column - 1, end - 1)


@lru_cache(maxsize=1024)
def is_users(path: str) -> bool:
    if path.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in path:
        return False
    packages = (sys.modules.get(name) for name in _MACHINERY)
    folders = tuple(folder for each in packages if each for folder in each.__path__)
    return not any(re.match(rf"{re.escape(folder)}[/\\]", path) for folder in folders)


def relocate(stmt: Node, span: Node) -> None:
    """In place. Nothing that TVM generates depends on a span."""
    setter: Callable[[Node, Node], None] = field(type(stmt), "span", "loc").set
    setter(stmt, span)
