"""The parts of `T.cuda` that are written in the rest of the language."""

import operator
from collections.abc import Callable
from enum import Enum
from functools import wraps
from typing import Any

from tirx import ir
from tirx.backend.cuda import iket
from tirx.backend.cuda import script as cuda
from tirx.backend.cuda.ops import AXES, WARP_SIZE
from tirx.backend.cuda.ptx.script import Namespace
from tirx.diagnostics import error
from tirx.ir import FLOAT32, INT32, UINT32, UINT64, Effect, Expr
from tirx.ir.operators import as_condition
from tirx.script import registry
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import named
from tirx.script.ir_builder.calls import defined_op
from tirx.script.ir_builder.frames import current_launch
from tirx.script.ir_builder.storage import as_pointer

NAMES: dict[str, Any] = {}

_ALL_LANES, _WARPGROUP = 0xFFFFFFFF, 4 * WARP_SIZE
_COMBINE: dict[str, Callable[[Any, Any], Expr]] = {"sum": operator.add, "max": T.max, "min": T.min}
_ptx = Namespace()


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """One that is written out where it is called."""
    NAMES[function.__name__] = function
    return function


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    """One that keeps its name until `expand_operators`. Definitions call each other directly."""
    NAMES[function.__name__] = defined_op(f"cuda.{function.__name__}", effects=Effect.DEVICE)(
        function
    )
    return function


def _result(opcode: str, dtype: ir.DType, *sources: Any) -> Expr:
    _ptx[opcode](result := T.local_scalar(dtype), *sources)
    return result


# Reductions


def _combiner(op: str) -> Callable[[Any, Any], Expr]:
    if op not in _COMBINE:
        raise error("bad-call", 'a reduction is "sum", "max" or "min"')
    return _COMBINE[op]


@_operator
def warp_reduce(value: Expr, op: str, width: Any = WARP_SIZE) -> Expr:
    """Every lane gets the result of its group of `width` lanes."""
    if int(width) not in (1, 2, 4, 8, 16, 32):
        raise error("bad-call", f"a reduction's width is a power of two up to 32, not {width}")
    for step in reversed(range(int(width).bit_length() - 1)):
        other = T.gpu_warp_shuffle_xor(_ALL_LANES, value, 1 << step, WARP_SIZE, WARP_SIZE)
        value = named(f"warp_{op}", _combiner(op)(value, other))
    return value


@_operator
def cta_reduce(value: Expr, op: str, num_warps: Expr, scratch: Expr) -> Expr:
    """Every thread gets the block's result. `scratch` has a shared element for each warp."""
    pointer = cuda.shared_pointer(f"T.cuda.cta_{op}", scratch)
    if pointer.dtype is not value.dtype:
        raise error("type-mismatch", f"the value is {value.dtype}, but its scratch {pointer.dtype}")
    if not 1 <= (warps := int(num_warps)) <= WARP_SIZE:
        raise error("bad-call", f"a block has 1 to 32 warps, not {warps}")
    partial = T.decl_tensor(pointer, ty_args=[T.Tensor((warps,), value.dtype, "shared")])
    lane, warp = cuda.lane_id(), cuda.warp_id()
    ours = warp_reduce(value, op)
    with T.if_(lane == 0), T.then_():
        T.assign(partial[warp], ours)
    cuda.cta_sync()
    with T.if_(warp == 0), T.then_():
        # A maximum may take a value twice; a sum may not.
        spare = ir.const(0, value.dtype) if op == "sum" else ours
        if warps.bit_count() == 1:  # the lanes past them form groups of their own, and need no test
            each = named("partial", partial[lane % warps])
        else:
            each = named("partial", T.select(lane < warps, partial[lane], spare))
        total = warp_reduce(each, op, 1 << (warps - 1).bit_length())
        cuda.warp_sync()
        with T.if_(lane == 0), T.then_():
            T.assign(partial[0], total)
    cuda.cta_sync()
    return partial[0]


def _shorthands(op: str) -> None:
    def warp(value: Expr, width: Any = WARP_SIZE) -> Any:
        return warp_reduce(value, op, width)

    def cta(value: Expr, num_warps: Expr, scratch: Expr) -> Any:
        return cta_reduce(value, op, num_warps, scratch)

    for function in (warp, cta):
        function.__doc__ = f'`{function.__name__}_reduce` with "{op}".'
        function.__name__ += f"_{op}"
        _operator(function)


for _op in _COMBINE:
    _shorthands(_op)


@_operator
def reduce_add_sync_u32(mask: Expr, value: Expr) -> Expr:
    return _result("redux.sync.add.u32", UINT32, UINT32(value), UINT32(mask))


@_operator
def reduce_min_sync_u32(mask: Expr, value: Expr) -> Expr:
    return _result("redux.sync.min.u32", UINT32, UINT32(value), UINT32(mask))


# Where a thread is


@_plain
def warpgroup_id() -> Expr:
    return cuda.linear_thread_id() // _WARPGROUP


@_plain
def warp_in_warpgroup() -> Expr:
    return cuda.warp_id() % 4


@_plain
def thread_in_warpgroup() -> Expr:
    return cuda.linear_thread_id() % _WARPGROUP


@_plain
def cluster_dim(axis: str) -> Expr:
    if (read := _if_chosen_by_gpu("cluster_nctaid", axis)) is not None:
        return read
    return ir.as_expr((current_launch().cluster or (1, 1, 1))[AXES.index(axis)])


def _if_chosen_by_gpu(register: str, axis: str) -> Expr | None:
    """With a preferred cluster, only the special registers know which size a cluster has."""
    cuda.block_idx(axis)  # which checks the axis
    return None if current_launch().has_fixed_cluster else cuda.mov_sreg(32, f"{register}.{axis}")


@_plain
def cluster_id(axis: str) -> Any:
    """This block's cluster, among those of the grid."""
    read = _if_chosen_by_gpu("clusterid", axis)
    return cuda.block_idx(axis) // cluster_dim(axis) if read is None else read


@_plain
def cluster_cta_id(axis: str) -> Any:
    """This block's position in its cluster."""
    read = _if_chosen_by_gpu("cluster_ctaid", axis)
    return cuda.block_idx(axis) % cluster_dim(axis) if read is None else read


@_plain
def cta_pair_id() -> Any:
    """0 or 1: the lowest bit of this block's rank in its cluster."""
    x, y, z = map(cluster_cta_id, AXES)
    return ((z * cluster_dim("y") + y) * cluster_dim("x") + x) % 2


@_plain
def clock64() -> Expr:
    return UINT64(cuda.mov_sreg(64, "clock64"))


# Waiting


@_operator
def elect_sync() -> Expr:
    """1 in one lane of the warp, and 0 in the others."""
    return _result("elect.sync", UINT32, _ALL_LANES)


@_operator
def __activemask() -> Expr:
    return _result("activemask.b32", UINT32)


@_operator
def warpgroup_sync(barrier: Expr) -> None:
    """Wait for the four warps of this warpgroup, at a named barrier."""
    _ptx["bar.sync"](UINT32(barrier), _WARPGROUP)


@_operator
def cluster_sync() -> None:
    _ptx["barrier.cluster.arrive.aligned"]()
    _ptx["barrier.cluster.wait.aligned"]()


@_operator
def mbarrier_wait_acquire_cluster(mbarrier: Expr, parity: Expr) -> None:
    T.assign(done := T.local_scalar(UINT32), 0)
    with T.while_(done == 0):
        _ptx["mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64"](
            done, mbarrier, UINT32(parity)
        )


@_plain
def wait_until(
    dst: Any,
    ptr: Any,
    predicate: Any,
    scope: str = "gpu",
    space: str = "global",
    ptx_type: str | None = None,
    backoff_ns: Any = None,
) -> None:
    """Read the word at `ptr` into `dst` until `predicate` holds, and acquire what it publishes.

    `predicate` is a function of the value, or a condition on `dst`.
    """
    if not isinstance(dst, ir.TensorLoad) or dst.tensor.scope != "local":
        raise error("type-mismatch", "`wait_until` reads into a mutable scalar or a local element")
    if space != "global" or (pointer := as_pointer(ptr)).ty != ir.PointerType(pointer.dtype):
        hint = "within a block or a cluster, wait at an mbarrier"
        raise error("type-mismatch", "`wait_until` waits on global memory", help=hint)
    if scope not in ("cta", "cluster", "gpu", "sys"):
        raise error("bad-call", '`scope` is "cta", "cluster", "gpu" or "sys"')
    if not dst.ty.is_int or dst.ty.bits != pointer.dtype.bits:
        raise error("type-mismatch", f"a word of {pointer.dtype} cannot be waited on as {dst.ty}")
    word = f"{scope}.global.{ptx_type or 'su'[dst.ty.is_unsigned] + str(dst.ty.bits)}"
    pointer = named("flag", pointer) if pointer.effects else pointer

    def holds() -> Expr:
        if callable(predicate):
            return as_condition(predicate(dst.tensor[dst.indices]))
        # Python has made the condition once, so its loads are made anew for each round.
        return ir.rewrite(
            as_condition(predicate),
            lambda node: node.replace() if node.under else node,
            ir.TensorLoad,
        )

    _ptx[f"ld.relaxed.{word}"](dst, pointer)
    with T.while_(lambda: ir.Not(holds())):
        if backoff_ns is not None:
            nano_sleep(backoff_ns)
        _ptx[f"ld.relaxed.{word}"](dst, pointer)
    _result(f"ld.acquire.{word}", dst.ty, pointer)  # once, which costs less than in every round


@_operator
def nano_sleep(nanoseconds: Expr) -> None:
    _ptx["nanosleep.u32"](UINT32(nanoseconds))


@_plain
def trap_when_assert_failed(condition: Any) -> None:
    T.assert_(condition)


def _shuffle(suffix: str) -> None:
    def shuffle(mask: Any, value: Any, offset: Any, width: Any = WARP_SIZE) -> Any:
        return getattr(T, f"gpu_warp_shuffle{suffix}")(mask, value, offset, width, WARP_SIZE)

    shuffle.__name__ = shuffle.__qualname__ = f"__shfl{suffix}_sync"
    _plain(shuffle)


for _suffix in ("", "_up", "_down", "_xor"):
    _shuffle(_suffix)


# Timing. A record is 32 bits of nanoseconds over a tag: the group, the event and its kind.

_START, _END, _FINAL = 0, 1, 3


def _first(pointer: Expr, dtype: ir.DType, offset: Any = 0) -> ir.TensorLoad:
    if (start := as_pointer(pointer)).dtype is not dtype:
        raise error("type-mismatch", f"a timer needs a pointer to {dtype} here, not {start.dtype}")
    place = T.ptr_byte_offset(start, offset * dtype.bytes) if isinstance(offset, Expr) else start
    return T.decl_tensor(place, ty_args=[T.Tensor((1,), dtype, getattr(start.ty, "scope", ""))])[0]


@_operator
def timer_init(
    buffer: Expr, tag: Expr, write_offset: Expr, num_groups: Expr, group_id: Expr
) -> None:
    """Begin a group's records. Word 0 of `buffer` gets the counts of groups and of blocks."""
    x, y, z = map(cuda.grid_dim, AXES)
    block = (cuda.block_idx("z") * y + cuda.block_idx("y")) * x + cuda.block_idx("x")
    with T.if_(T.logical_and(block == 0, cuda.linear_thread_id() == 0)), T.then_():
        T.assign(_first(buffer, UINT64), UINT64(num_groups) << 32 | UINT64(x * y * z))
    group = named("group", block * num_groups + group_id)
    T.assign(_first(write_offset, UINT32), group + 1)
    T.assign(_first(tag, UINT64), UINT64(group) << 12)


def _record(event: Any, buffer: Expr, tag: Expr, offset: Expr, stride: Expr, leads: Expr) -> None:
    with T.if_(leads), T.then_():
        now = named("now", UINT32(cuda.mov_sreg(32, "globaltimer_lo")))
        at = named("at", _first(offset, UINT32))
        record = UINT64(now) << 32 | _first(tag, UINT64) | UINT64(event)
        T.assign(_first(buffer, UINT64, ir.INT64(at)), record)
        T.assign(_first(offset, UINT32), at + UINT32(stride))


def _taking_an_event(function: Callable[..., None]) -> None:
    """An event is a number, or a member of an `Enum` of numbers."""
    construct = NAMES[_operator(function).__name__]

    @wraps(function)
    def of_event(event_type: Any, *args: Any, **keywords: Any) -> Any:
        number = event_type.value if isinstance(event_type, Enum) else event_type
        return construct(number, *args, **keywords)

    NAMES[function.__name__] = of_event


@_taking_an_event
def timer_start(
    event_type: Expr, buffer: Expr, tag: Expr, write_offset: Expr, stride: Expr, leader_cond: Expr
) -> None:
    """The thread in which `leader_cond` holds records that an event begins."""
    _record(event_type << 2 | _START, buffer, tag, write_offset, stride, leader_cond)
    _ptx["fence.acq_rel.cta"]()


@_taking_an_event
def timer_end(
    event_type: Expr, buffer: Expr, tag: Expr, write_offset: Expr, stride: Expr, leader_cond: Expr
) -> None:
    """The thread in which `leader_cond` holds records that an event ends."""
    _ptx["fence.acq_rel.cta"]()
    _record(event_type << 2 | _END, buffer, tag, write_offset, stride, leader_cond)


@_operator
def timer_finalize(
    buffer: Expr, tag: Expr, write_offset: Expr, stride: Expr, leader_cond: Expr
) -> None:
    """The thread in which `leader_cond` holds writes its group's last record."""
    _ptx["fence.acq_rel.cta"]()
    _record(_FINAL, buffer, tag, write_offset, stride, leader_cond)


NAMES |= {f"iket_{name}": marker for name, marker in iket.MARKERS.items()}
NAMES["iket"] = registry.Namespace("T.cuda.iket", **iket.MARKERS)


# Bits and packed numbers. Two float32 travel as a uint64, and two 16-bit floats as a uint32.


@_plain
def half2float(x: Any) -> Expr:
    return FLOAT32(x)


NAMES["bfloat162float"] = half2float


@_plain
def float_as_uint(x: Any) -> Expr:
    return T.reinterpret(FLOAT32(x), ty=UINT32)


@_plain
def uint_as_float(x: Any) -> Expr:
    return T.reinterpret(UINT32(x), ty=FLOAT32)


@_plain
def smem_addr_from_uint64(address: Any) -> Expr:
    return UINT32(address)


@_operator
def ffs_u32(x: Expr) -> Expr:
    """The position, from 1, of the lowest bit that is set; 0 if none is."""
    return 32 - T.clz(UINT32(x) & -UINT32(x))


@_operator
def fdividef(a: Expr, b: Expr) -> Expr:
    return _result("div.approx.f32", FLOAT32, FLOAT32(a), FLOAT32(b))


@_operator
def make_float2(x: Expr, y: Expr) -> Any:
    return UINT64(float_as_uint(x)) | UINT64(float_as_uint(y)) << 32


@_plain
def float2_x(pair: Any) -> Any:
    return uint_as_float(UINT64(pair))


@_plain
def float2_y(pair: Any) -> Any:
    return uint_as_float(UINT64(pair) >> 32)


def _on_pairs(opcode: str, a: Expr, b: Expr) -> Any:
    return make_float2(
        *(_result(opcode, FLOAT32, part(a), part(b)) for part in (float2_x, float2_y))
    )


@_operator
def fadd2_rn(a: Expr, b: Expr) -> Any:
    return _on_pairs("add.rn.f32", a, b)


@_operator
def fmul2_rn(a: Expr, b: Expr) -> Any:
    return _on_pairs("mul.rn.f32", a, b)


@_operator
def hmax2(a: Expr, b: Expr) -> Expr:
    return _result("max.bf16x2", UINT32, UINT32(a), UINT32(b))


@_operator
def hmin2(a: Expr, b: Expr) -> Expr:
    return _result("min.bf16x2", UINT32, UINT32(a), UINT32(b))


@_operator
def float22bfloat162_rn(x: Expr, y: Expr) -> Expr:
    return _result("cvt.rn.bf16x2.f32", UINT32, FLOAT32(y), FLOAT32(x))


@_operator
def float22bfloat162_rn_from_float2(pair: Expr) -> Any:
    return float22bfloat162_rn(float2_x(pair), float2_y(pair))


@_operator
def bfloat1622float2(pair: Expr) -> Expr:
    return UINT64(UINT32(pair) << 16) | UINT64(UINT32(pair) >> 16) << 48


@_operator
def fp8x4_e4m3_from_float4(x: Expr, y: Expr, z: Expr, w: Expr) -> Expr:
    low, high = (
        UINT32(_result("cvt.rn.satfinite.e4m3x2.f32", T.uint16, FLOAT32(b), FLOAT32(a)))
        for a, b in ((x, y), (z, w))
    )
    return low | high << 16


def _convert(count: int, source: tuple[Expr, str], target: tuple[Expr, str]) -> None:
    def view(pointer: Expr, dtype: str) -> ir.Tensor:
        start = pointer.data if isinstance(pointer, ir.Tensor) else pointer
        scope = getattr(start.ty, "scope", "global")
        return T.decl_tensor(start, ty_args=[T.Tensor((count,), dtype, scope)])

    every = T.Ramp(INT32(0), 1, count)
    T.assign(view(*target)[every], view(*source)[every])


@_operator
def float22half2(dst: Expr, src: Expr) -> None:
    _convert(2, (src, "float32"), (dst, "float16"))


@_operator
def half8tofloat8(src: Expr, dst: Expr) -> None:
    _convert(8, (src, "float16"), (dst, "float32"))


@_operator
def float8tohalf8(src: Expr, dst: Expr) -> None:
    _convert(8, (src, "float32"), (dst, "float16"))
