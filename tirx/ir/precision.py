"""Floats whose precision nothing has asked for, such as `i * 0.1` or `1.0 / n`.

They are float32 on their own. Where one meets a float64 it is computed again in float64, as a
reader of Python expects, and not widened with its rounding errors.
"""

from collections.abc import Callable
from contextvars import ContextVar

from tirx.ir import ops
from tirx.ir.dtype import FLOAT64, DType
from tirx.ir.expr import Binary, Broadcast, Call, Expr, Neg, Select
from tirx.ir.ops import Effect

# In a script: the literal, the integer or the bound value that each such float32 was made from.
sources: ContextVar[dict[Expr, Expr | float] | None] = ContextVar("sources", default=None)


def note_source(made: Expr, source: Expr | float) -> Expr:
    if made.dtype.name == "float32" and (known := sources.get()) is not None:
        known[made] = source
    return made


def _is_float(value: object) -> bool:
    return isinstance(value, Expr) and value.dtype.is_float


def _operands(expr: Expr, known: dict[Expr, Expr | float]) -> list[Expr] | None:
    """The floats that it is computed from, or None if it has a precision of its own."""
    if expr in known:
        return [source] if isinstance(source := known[expr], Expr) and _is_float(source) else []
    floats = [*filter(_is_float, expr.under)]
    match expr:
        case Binary() | Neg() | Broadcast():
            return floats
        case Select() if not any(side.effects & Effect.PINNED for side in floats):
            return floats
        case Call(op=op) if op in ops.FLOAT_FUNCTIONS or op in (ops.ABS, ops.FMA):
            return floats
    return None


def untyped_parts(root: Expr) -> list[Expr]:
    """The floats of `root`, operands first, if nothing has asked for their precision."""
    if root.dtype.name != "float32" or not (known := sources.get()):
        return []
    done: dict[Expr, None] = {}
    stack = [root]
    while stack:
        if (operands := _operands(stack[-1], known)) is None:
            return []
        if waiting := [each for each in operands if each not in done]:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


def in_float64(parts: list[Expr], convert: Callable[[object, DType], Expr]) -> Expr:
    """The last of some `untyped_parts`, computed in float64."""
    known, wide = sources.get() or {}, dict[object, Expr]()
    for part in parts:
        ty, under = FLOAT64.with_lanes(part.dtype.lanes), [wide.get(e, e) for e in part.under]
        if part in known:
            wide[part] = wide[source] if _is_float(source := known[part]) else convert(source, ty)
        elif isinstance(part, Call):
            wide[part] = Call(part.op, tuple(under), ty)
        elif isinstance(part, Broadcast):
            wide[part] = Broadcast(under[0], part.lanes)
        else:
            wide[part] = type(part)(*under)
    return wide[parts[-1]]
