"""CUDA's operators, and how the ones that it lacks are lowered."""

from collections.abc import Callable

from tirx import ir
from tirx.analysis.guards import MAX_BLOCK
from tirx.ir import INT32, Call, Effect, Expr, LaunchConfig, Op
from tirx.transform.lower_intrinsics import lowering

WARP_SIZE = 32
MAX_THREADS = MAX_BLOCK[0]
AXES = ("x", "y", "z")
MERGED_BYTE = "tirx_merged"  # in PTX: a register for a byte of which half is about to be stored

_Span = tuple[Expr | int, Expr | int]


def axis_of(call: Call) -> int:
    name = call.args[0]
    assert isinstance(name, ir.StringImm)
    return AXES.index(name.value)


def _geometry(name: str, span: Callable[[Call, LaunchConfig], _Span]) -> Op:
    return Op(
        f"cuda.{name}",
        Effect.DEVICE,
        bounds=lambda call, launch: span(call, launch) if launch else None,
    )


def _exactly(extent: Expr) -> _Span:
    return extent, ir.convert(extent, ir.INT64) + 1


def _threads(launch: LaunchConfig) -> int:
    """The size of a block, or the largest that it can be."""
    x, y, z = (e.value if isinstance(e, ir.IntImm) else MAX_THREADS for e in launch.block)
    return min(x * y * z, MAX_THREADS)


THREAD_IDX = _geometry("thread_idx", lambda call, launch: (0, launch.block[axis_of(call)]))
BLOCK_IDX = _geometry("block_idx", lambda call, launch: (0, launch.grid[axis_of(call)]))
BLOCK_DIM = _geometry("block_dim", lambda call, launch: _exactly(launch.block[axis_of(call)]))
GRID_DIM = _geometry("grid_dim", lambda call, launch: _exactly(launch.grid[axis_of(call)]))
LINEAR_THREAD_ID = _geometry("linear_thread_id", lambda _, launch: (0, _threads(launch)))
LANE_ID = _geometry("lane_id", lambda _, launch: (0, min(_threads(launch), WARP_SIZE)))
WARP_ID = _geometry("warp_id", lambda _, launch: (0, -(-_threads(launch) // WARP_SIZE)))

_COLLECTIVE = Effect.DEVICE | Effect.SYNC
CTA_SYNC = Op("cuda.cta_sync", _COLLECTIVE)
GRID_SYNC = Op("cuda.grid_sync", _COLLECTIVE)
WARP_SYNC = Op("cuda.warp_sync", _COLLECTIVE)
THREAD_FENCE = Op("cuda.thread_fence", _COLLECTIVE)
SYNCTHREADS_AND = Op("cuda.syncthreads_and", _COLLECTIVE)
SYNCTHREADS_OR = Op("cuda.syncthreads_or", _COLLECTIVE)
BALLOT_SYNC = Op("cuda.ballot_sync", _COLLECTIVE)
ANY_SYNC = Op("cuda.any_sync", _COLLECTIVE)
# (mask, value, lane or distance, width, warp size), by PTX's name for the mode.
SHUFFLES = {
    mode: Op(f"gpu_warp_shuffle{suffix}", _COLLECTIVE)
    for mode, suffix in {"idx": "", "up": "_up", "down": "_down", "bfly": "_xor"}.items()
}

_ATOMIC = Effect.DEVICE | Effect.READ | Effect.WRITE
ATOMIC_ADD = Op("cuda.atomic_add", _ATOMIC)
ATOMIC_CAS = Op("cuda.atomic_cas", _ATOMIC)

# (name, *arguments, source): a function that the user wrote in CUDA C++.
FUNC_CALL = Op("cuda.func_call", _ATOMIC | Effect.SYNC, spells_type=True)
MBARRIER_WAIT = Op("cuda.mbarrier_wait", _COLLECTIVE | Effect.READ)  # (address, parity)
TO_SHARED = Op("cuda.cvta_generic_to_shared", Effect.DEVICE)
SPECIAL_REGISTER = Op("cuda.mov_sreg", Effect.DEVICE | Effect.WRITE)  # (bits, name); clocks move
PRINTF = Op("cuda.printf", Effect.DEVICE | Effect.WRITE)  # (format, *arguments)
# (pointer, bytes): what an access of a whole vector requires. Only the simulator sees it.
ALIGNED = Op("cuda.aligned", Effect.DEVICE | Effect.WRITE, read_only=(0,))


def has_raw_cuda(module: ir.IRModule) -> bool:
    return any(call.op is FUNC_CALL for call in ir.find(module, Call))


def along(op: Op, axis: str) -> Call:
    return Call(op, (ir.StringImm(axis),), INT32)


@lowering(LINEAR_THREAD_ID)
def _linear_thread_id(call: Call, launch: LaunchConfig | None) -> Expr:
    assert launch
    position: Expr | None = None
    for axis, extent in reversed(list(zip(AXES, launch.block, strict=True))):
        known = extent.value if isinstance(extent, ir.IntImm) else None
        if known != 1:
            index = along(THREAD_IDX, axis)
            size = known or along(BLOCK_DIM, axis)
            position = index if position is None else position * size + index
    return ir.as_expr(0) if position is None else position


@lowering(LANE_ID)
def _lane_id(call: Call, launch: LaunchConfig | None) -> Expr:
    return _linear_thread_id(call, launch) & (WARP_SIZE - 1)


@lowering(WARP_ID)
def _warp_id(call: Call, launch: LaunchConfig | None) -> Expr:
    """A shuffle tells the assembler that a warp's lanes agree, so they share one register."""
    assert launch
    warp = _linear_thread_id(call, launch) >> (WARP_SIZE.bit_length() - 1)
    is_known = all(isinstance(extent, ir.IntImm) for extent in launch.block)
    if not is_known or _threads(launch) % WARP_SIZE:
        return warp
    every_lane, width = ir.const(0xFFFFFFFF, ir.UINT32), ir.as_expr(WARP_SIZE)
    return Call(SHUFFLES["idx"], (every_lane, warp, ir.as_expr(0), width, width), INT32)
