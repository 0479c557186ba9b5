"""Loops, launches and function attributes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tirx import ir
from tirx.arith import evaluate as constant_value
from tirx.diagnostics import error
from tirx.ir import INT32, INT64, ForKind
from tirx.ir.expr import number_type
from tirx.ir.operators import as_indices, unify
from tirx.script.ir_builder.builder import emit
from tirx.script.ir_builder.frames import ForFrame, Range, RegionFrame, function_frame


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


def serial(start: Any, stop: Any = None, step: Any = None) -> ForFrame:
    """A loop over `range(start, stop, step)`."""
    return ForFrame([_range(start, stop, step)], ForKind.SERIAL)


def parallel(start: Any, stop: Any = None, step: Any = None) -> ForFrame:
    """A loop whose iterations may run on different CPU threads."""
    return ForFrame([_range(start, stop, step)], ForKind.PARALLEL)


def vectorized(start: Any, stop: Any = None, step: Any = None) -> ForFrame:
    """A loop to turn into vector operations, where that gives the same result."""
    return ForFrame([_range(start, stop, step)], ForKind.VECTORIZED)


def unroll(start: Any, stop: Any = None, step: Any = None) -> ForFrame:
    """A loop to write out in full."""
    return ForFrame([_range(start, stop, step)], ForKind.UNROLLED)


def grid(*extents: Any) -> ForFrame:
    """A nest of loops, outermost first. Each extent is a number or a `(start, extent)` pair."""
    if not extents:
        raise error("bad-call", "`T.grid` needs at least one extent")
    spans = [(e[0], e[0] + e[1]) if isinstance(e, tuple) else (0, e) for e in extents]
    return ForFrame([_range(start, stop, None) for start, stop in spans], ForKind.SERIAL)


def _launch_extents(what: str, given: Any) -> tuple[ir.Expr, ...]:
    extents = as_indices(given)
    if not 1 <= len(extents) <= 3 or not all(number_type(e, None).is_int for e in extents):
        raise error("type-mismatch", f"`{what}` is one to three integers")
    return (*extents, *(ir.as_expr(1) for _ in range(3 - len(extents))))


def LaunchConfig(*, grid: Any, block: Any) -> ir.LaunchConfig:
    """`grid` counts blocks and `block` counts threads; each is one to three extents."""
    return ir.LaunchConfig(_launch_extents("grid", grid), _launch_extents("block", block))


def _checked(launch: object) -> ir.LaunchConfig:
    if not isinstance(launch, ir.LaunchConfig):
        raise error("bad-call", "`launch` is a `T.cuda.LaunchConfig(grid=..., block=...)`")
    return launch


def device_entry(*, launch: ir.LaunchConfig) -> RegionFrame:
    """Begin a kernel: a `with` block, or as a statement the rest of the enclosing block."""
    config = _checked(launch)
    return RegionFrame(lambda body: ir.DeviceEntry(config, body))


@dataclass(frozen=True)
class FunctionRef:
    """What `Module.name` evaluates to inside that module."""

    name: str

    def __call__(self, *args: Any) -> None:
        raise error("not-supported", "calls between functions are not supported")


def launch(kernel: FunctionRef, *args: Any, launch: ir.LaunchConfig) -> ir.Launch:
    """Launch another function of this module. The host/device split writes these."""
    if not isinstance(kernel, FunctionRef):
        raise error("bad-call", "`T.launch` takes a kernel of this module, such as `Module.name`")
    return emit(ir.Launch(kernel.name, _checked(launch), as_indices(args)))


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
    return emit(ir.Return())


def constexpr(value: Any) -> Any:
    """As the whole condition of an `if`, this chooses a side while the function is built."""
    if not isinstance(value, ir.Expr):
        return value
    if (known := constant_value(value, {})) is None:
        hint = "a build-time number has to come from outside the function"
        raise error("type-mismatch", f"`{value}` is not known at build time", help=hint)
    return known


def meta_var(value: Any) -> Any:
    """`value`, unchanged."""
    return value
