"""Loops, launches and function attributes."""

import math
from collections.abc import Callable, Mapping
from functools import wraps
from numbers import Integral
from typing import Any

from tirx import ir
from tirx.diagnostics import error, nearest
from tirx.diagnostics.collection import note_difference
from tirx.ir import INT32, INT64, ForKind
from tirx.ir.expr import number_type
from tirx.ir.node import set_field
from tirx.ir.operators import as_condition, as_indices, unify
from tirx.script.ir_builder.builder import as_scalar, emit, folded, is_building
from tirx.script.ir_builder.calls import FunctionRef
from tirx.script.ir_builder.containers import CONTAINER
from tirx.script.ir_builder.frames import ForFrame, Range, RegionFrame, function_frame
from tirx.script.ir_builder.mutables import adopt

_LAUNCH_OPTIONS = """
    preferred_cluster stream cooperative programmatic_stream_serialization cluster_scheduling_policy
    priority mem_sync_domain mem_sync_domain_map access_policy_window portable_cluster_size_mode
    preferred_shared_memory_carveout nvlink_util_centric_scheduling shared_memory_mode
    programmatic_event launch_completion_event
"""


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


def _launch_extents(what: str, given: Any) -> tuple[ir.Expr, ...]:
    extents = as_indices(given)
    types = [number_type(extent, None) for extent in extents]
    if not 1 <= len(extents) <= 3 or not all(ty.is_int and ty.lanes == 1 for ty in types):
        raise error("type-mismatch", f"`{what}` is one to three integers")
    return (*extents, *(ir.as_expr(1) for _ in range(3 - len(extents))))


def LaunchConfig(
    *,
    grid: Any = None,
    block: Any = None,
    cluster: Any = None,
    dynamic_smem_bytes: Any = None,
    **others: Any,
) -> ir.LaunchConfig:
    """`grid` and `cluster` count blocks and `block` threads; each is one to three extents."""
    for name in others:
        if name in _LAUNCH_OPTIONS.split():
            raise error("not-supported", f"the launch option `{name}` is not supported")
        hint = nearest(name, ("grid", "block", "cluster")) or "it takes `grid` and `block`"
        raise error("bad-call", f"`LaunchConfig` has no option `{name}`", help=hint)
    if grid is None or block is None:
        raise error("bad-call", "`LaunchConfig` needs both `grid` and `block`")
    shape = () if cluster is None else tuple(map(int, _launch_extents("cluster", cluster)))
    if shape and not (min(shape) >= 1 and math.prod(shape) <= 8):
        raise error("launch-limit", f"a cluster has 1 to 8 blocks, not {shape}")
    extra = None if dynamic_smem_bytes is None else _launch_extents("a size", dynamic_smem_bytes)[0]
    return ir.LaunchConfig(
        _launch_extents("grid", grid), _launch_extents("block", block), shape, extra
    )


def KernelAttributes(
    *,
    min_blocks_per_sm: int | None = None,
    max_blocks_per_cluster: int | None = None,
    max_registers_per_thread: int | None = None,
    required_block_size: bool = False,  # a constant block is always given to the compiler
) -> dict[str, int]:
    """Limits for the CUDA compiler to work within."""
    given = {
        "min_blocks_per_sm": min_blocks_per_sm,
        "max_blocks_per_cluster": max_blocks_per_cluster,
        "max_registers_per_thread": max_registers_per_thread,
    }
    return {name: int(value) for name, value in given.items() if value is not None}


def _checked(launch: object, kernel_attrs: Mapping[str, int] | None) -> ir.LaunchConfig:
    if not isinstance(launch, ir.LaunchConfig):
        raise error("bad-call", "`launch` is a `T.cuda.LaunchConfig(grid=..., block=...)`")
    if not kernel_attrs:
        return launch
    return launch.replace(limits=tuple(KernelAttributes(**dict[str, Any](kernel_attrs)).items()))


def device_entry(
    *extents: Any,
    launch: ir.LaunchConfig | None = None,
    kernel_attrs: Mapping[str, int] | None = None,
    backend_config: Any = None,  # the reference's compiler flags; ours come from the target
) -> RegionFrame:
    """Begin a kernel: a `with` block, or as a statement the rest of the enclosing block."""
    if launch is None and len(extents) == 6:  # as the reference prints it
        launch, extents = LaunchConfig(grid=extents[:3], block=extents[3:]), ()
    return RegionFrame(_checked(None if extents else launch, kernel_attrs))


def launch(
    kernel: FunctionRef,
    *args: Any,
    launch: ir.LaunchConfig,
    kernel_attrs: Mapping[str, int] | None = None,
) -> ir.Launch:
    """Launch another function of this module. The host/device split writes these."""
    if not isinstance(kernel, FunctionRef):
        raise error("bad-call", "`T.launch` takes a kernel of this module, such as `Module.name`")
    return emit(ir.Launch(kernel.name, _checked(launch, kernel_attrs), as_indices(args)))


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
