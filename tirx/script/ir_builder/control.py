"""Loops, function attributes and what is decided at build time."""

import math
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.diagnostics.collection import note_difference
from tirx.ir import INT32, INT64, ForKind
from tirx.ir.node import set_field
from tirx.ir.operators import as_condition, unify
from tirx.script.ir_builder.builder import as_scalar, emit, folded, is_building
from tirx.script.ir_builder.containers import CONTAINER
from tirx.script.ir_builder.frames import ForFrame, Range, function_frame
from tirx.script.ir_builder.mutables import adopt


def _range(start: Any, stop: Any, step: Any) -> Range:
    given = (*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    counts_down = any(isinstance(bound, int) and bound < 0 for bound in given)
    unsigned = any(isinstance(bound, ir.Expr) and bound.dtype.is_unsigned for bound in given)
    if counts_down and unsigned:
        given = tuple(ir.convert(b, INT64) if ir.as_expr(b).dtype.is_int else b for b in given)
    begin, end, stride = unify(*given, at_least=INT32)
    if not begin.dtype.is_int:
        raise error("type-mismatch", f"a loop's bounds are integers, not {begin.dtype}")
    return begin, end, stride


def _loop(kind: ForKind, doc: str) -> Callable[..., ForFrame]:
    def loop(
        start: Any,
        stop: Any = None,
        step: Any = None,
        *,
        dtype: Any = None,
        unroll: Any = None,
        annotations: Any = None,  # hints for the reference's passes
    ) -> ForFrame:
        begin, end, stride = _range(start, stop, step)
        if dtype is not None:
            begin, end, stride = (ir.convert(bound, dtype) for bound in (begin, end, stride))
        return ForFrame([(begin, end, stride)], ForKind.UNROLLED if unroll is True else kind)

    loop.__name__ = loop.__qualname__ = kind.value
    loop.__doc__ = doc
    return loop


serial = _loop(ForKind.SERIAL, "A loop over `range(start, stop, step)`.")
parallel = _loop(ForKind.PARALLEL, "A loop whose iterations may run on different CPU threads.")
vectorized = _loop(
    ForKind.VECTORIZED, "A loop to do as vector operations, if the result is the same."
)
unroll = _loop(ForKind.UNROLLED, "A loop to write out in full.")


def grid(*extents: Any) -> ForFrame:
    """A nest of loops, outermost first. Each extent is a number or a `(start, extent)` pair."""
    if not extents or any(isinstance(each, tuple) and len(each) != 2 for each in extents):
        raise error("bad-call", "`T.grid` needs at least one extent, or `(start, extent)` pair")
    spans = [(e[0], e[0] + e[1]) if isinstance(e, tuple) else (0, e) for e in extents]
    return ForFrame([_range(start, stop, None) for start, stop in spans], ForKind.SERIAL)


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Set attributes of the function, such as `{"tirx.noalias": True}`."""
    if not isinstance(attrs, Mapping):
        raise error("bad-call", "`T.func_attr` takes a dict")
    function_frame().attrs.update({str(key): _attribute(value) for key, value in attrs.items()})


def _attribute(value: object) -> object:
    if isinstance(value, tuple | list):
        return tuple(map(_attribute, value))
    if isinstance(value, ir.IntImm):
        return bool(value.value) if value.ty.is_bool else value.value
    if isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise error("type-mismatch", "an attribute is a string, a finite number or a tuple of them")


def evaluate(value: Any) -> ir.Stmt:
    """Evaluate an expression for its effects."""
    return value if isinstance(value, ir.Stmt) else emit(ir.Evaluate(ir.as_expr(value)))


def gpu_thread_return() -> ir.Return:
    """End this thread."""
    if function_frame().attrs.get("tirx.private"):
        raise error("not-supported", "ending a thread from a private function is not supported")
    return emit(ir.Return())


def _at_build_time(value: Any) -> Any:
    if isinstance(value, ir.Expr) and not isinstance(known := folded(value), ir.IntImm):
        hint = "a build-time number has to come from outside the function"
        raise error("type-mismatch", f"`{value}` is not known at build time", help=hint)
    return int(known) if isinstance(value, ir.Expr) else value


def constexpr(value: Any) -> Any:
    """As the whole condition of an `if`, this chooses a side while the function is built."""
    known = _at_build_time(value)
    if isinstance(value, ir.EQ) and known:
        hint = "give it its value outside the function"
        note_difference("a name that is bound in the function never equals a number here", hint)
    return known


def meta_var(value: Any) -> Any:
    """`value`, unchanged."""
    return value


def meta_class(cls: type[Any]) -> type[Any]:
    """A class whose instances hold tensors and scalars. Those take their attributes' names."""
    initialize = cls.__init__

    @wraps(initialize)
    def named(self: Any, *args: Any, **keywords: Any) -> None:
        initialize(self, *args, **keywords)
        for name, value in getattr(self, "__dict__", {}).items():
            if isinstance(tensor := getattr(value, "tensor", value), ir.Tensor):
                set_field(tensor, "name", tensor.name or name)
            if isinstance(value, ir.TensorLoad) and not value.indices:
                as_scalar(value)
            elif isinstance(value, CONTAINER) and is_building():
                adopt(name, value)

    cls.__init__ = named
    return cls


def static_assert(condition: Any, message: str = "") -> None:
    """Refuse to build the function unless `condition` holds."""
    if not _at_build_time(condition):
        raise error("assertion-failed", str(message) or "the static assertion is false")


def assume(cond: Any, *, dtype: Any = None) -> ir.AssertStmt:
    """Promise that `cond` holds here. The checker believes it, and a simulated run verifies it."""
    return emit(ir.AssertStmt(as_condition(cond), "", is_assumed=True))


def assume_always(predicate: Any) -> ir.AssertStmt:
    """Promise that `predicate` holds throughout this block. It is verified where it stands."""
    return assume(predicate)


def assume_aligned(tensor: Any, alignment_bytes: Any) -> ir.Stmt:
    """Promise that a tensor's address is a multiple of a power of two. It is not used."""
    if not isinstance(tensor, ir.Tensor):
        raise error("type-mismatch", "`T.assume_aligned` takes a tensor, and a number of bytes")
    size = _at_build_time(alignment_bytes)
    if not isinstance(size, Integral) or size < 1 or int(size).bit_count() > 1:
        raise error("bad-call", f"an alignment is a power of two, not {size}")
    return ir.SeqStmt()
