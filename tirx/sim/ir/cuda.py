"""What CUDA's operators do."""

from collections.abc import Callable

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, numpy_type
from tirx.backend.cuda import ops
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.sim.core import printf
from tirx.sim.core.machine import Group, coordinates
from tirx.sim.core.memory import Access, from_shared, to_shared
from tirx.sim.core.program import Value, constant, reading
from tirx.sim.ir.expressions import ExprLoader, semantics
from tirx.sim.sync import collectives
from tirx.sim.sync.rendezvous import FULL_WARP, Meeting, MeetingPlace

_NOTHING = constant(None)
_FIRST_BARRIER = constant(np.uint32(0))


def position(group: Group, op: ir.Op, axis: int) -> Values:
    """One of the four vectors that place a thread in its launch."""
    machine, of_block = group.machine, op in (ops.THREAD_IDX, ops.BLOCK_DIM)
    extents = machine.geometry.block if of_block else machine.geometry.grid
    if op in (ops.BLOCK_DIM, ops.GRID_DIM):
        return np.int32(extents[axis])
    if extents[axis] == 1:
        return np.int32(0)
    linear = (
        group.ranks if of_block else machine.geometry.in_grid(group.blocks + machine.blocks.start)
    )
    return coordinates(linear, extents)[axis].astype(np.int32)


@semantics(ops.THREAD_IDX, ops.BLOCK_IDX, ops.BLOCK_DIM, ops.GRID_DIM)
def _geometry(loader: ExprLoader, call: ir.Call) -> Value:
    axis = ops.axis_of(call)
    return lambda group: position(group, call.op, axis)


@semantics(ops.LINEAR_THREAD_ID, ops.LANE_ID, ops.WARP_ID)
def _rank(loader: ExprLoader, call: ir.Call) -> Value:
    def read(group: Group) -> Values:
        ranks = group.ranks.astype(np.int32)
        if call.op is ops.LINEAR_THREAD_ID:
            return ranks
        return ranks % WARP_SIZE if call.op is ops.LANE_ID else ranks // WARP_SIZE

    return read


@semantics(ops.THREAD_FENCE)
def _fence(loader: ExprLoader, call: ir.Call) -> Value:
    return lambda group: group.machine.ordering.publish(group)


def _collective(
    loader: ExprLoader,
    call: ir.Call,
    mask: Value | None,
    offer: Value,
    result: Callable[[Group, Meeting], Values],
) -> Value:
    """Threads wait for the lanes in `mask`, or for the block, and leave with `result`."""
    register = loader.register()

    def finish(group: Group, meeting: Meeting) -> None:
        group.write(register, result(group, meeting))

    place = MeetingPlace(call.loc, finish, is_barrier=not mask, together="" if mask else "block")
    loader.meet(place, mask or _FIRST_BARRIER, offer)
    return reading(register)


@semantics(ops.CTA_SYNC)
def _block_barrier(loader: ExprLoader, call: ir.Call) -> Value:
    loader.meet(MeetingPlace(call.loc, is_barrier=True, together="block"), _FIRST_BARRIER)
    return _NOTHING


@semantics(ops.WARP_SYNC)
def _warp_barrier(loader: ExprLoader, call: ir.Call) -> Value:
    loader.meet(MeetingPlace(call.loc), constant(FULL_WARP))
    return _NOTHING


@semantics(ops.SYNCTHREADS_AND, ops.SYNCTHREADS_OR)
def _block_vote(loader: ExprLoader, call: ir.Call) -> Value:
    needs_all = call.op is ops.SYNCTHREADS_AND

    def result(group: Group, meeting: Meeting) -> Values:
        decided = collectives.block_count(group, meeting, of=not needs_all) > 0
        return (decided != needs_all).astype(np.int32)

    return _collective(loader, call, None, loader.value(call.args[0]), result)


@semantics(ops.BALLOT_SYNC, ops.ANY_SYNC)
def _warp_vote(loader: ExprLoader, call: ir.Call) -> Value:
    def result(group: Group, meeting: Meeting) -> Values:
        ballot = collectives.ballot(group, meeting)
        return ballot if call.op is ops.BALLOT_SYNC else (ballot != 0).astype(np.int32)

    mask, predicate = (loader.value(arg) for arg in call.args)
    return _collective(loader, call, mask, predicate, result)


@semantics(*ops.SHUFFLES.values())
def _shuffle(loader: ExprLoader, call: ir.Call) -> Value:
    mode = next(mode for mode, op in ops.SHUFFLES.items() if op is call.op)
    # The operands are read on arrival: memory may change while the thread waits.
    mask, value, offset, width = (
        loader.assign(
            loader.register(), (loader.passed if at == 1 else loader.value)(arg), call.loc
        )
        for at, arg in enumerate(call.args[:4])
    )
    dtype = numpy_type(call.dtype)

    def result(group: Group, meeting: Meeting) -> Values:
        bounds = (WARP_SIZE - width(group)) << 8 | (0 if mode == "up" else WARP_SIZE - 1)
        bits, _ = collectives.shuffle(group, meeting, mode, offset(group), bounds, call.loc)
        return bits.astype(f"u{dtype.itemsize}").view(dtype)

    return _collective(loader, call, mask, value, result)


def compare_and_swap(old: Values, expected: Values, new: Values) -> Values:
    return np.where(old == expected, new, old)


@semantics(ops.ATOMIC_ADD, ops.ATOMIC_CAS)
def _atomic(loader: ExprLoader, call: ir.Call) -> Value:
    pointer, update = call.args[0], np.add if call.op is ops.ATOMIC_ADD else compare_and_swap
    if isinstance(pointer, ir.AddressOf):
        element = loader.element(pointer, "updates")
    else:
        address = loader.value(pointer)
        element = lambda group: (address(group), None)  # noqa: E731
    operands = [loader.value(arg) for arg in call.args[1:]]
    access = Access("updates", numpy_type(call.dtype), call.loc, is_atomic=True)

    def run(group: Group) -> Values:
        (addresses, active), values = element(group), [operand(group) for operand in operands]
        old = group.machine.run.memory.update(group, addresses, update, values, access, active)
        group.machine.ordering.acquire(group)
        return old

    return run


@semantics(ops.TO_SHARED)
def _to_shared(loader: ExprLoader, call: ir.Call) -> Value:
    pointer = loader.value(call.args[0])
    return lambda group: to_shared(pointer(group))


@semantics(ops.ALIGNED)
def _aligned(loader: ExprLoader, call: ir.Call) -> Value:
    pointer, size = loader.value(call.args[0]), int(call.args[1])

    def run(group: Group) -> None:
        if (misaligned := (addresses := pointer(group)) % size != 0).any():
            who, (address,) = group.first(misaligned, addresses)
            allocation, offset = group.machine.run.memory.split(address)
            place = f"`{allocation.describe(offset)}`, which is at byte {offset}"
            message = f"{who} accesses a vector at {place}, not at a multiple of {size}"
            group.machine.run.report("misaligned", call.loc, message)

    return run


@semantics(ops.MBARRIER_WAIT)
def _mbarrier_wait(loader: ExprLoader, call: ir.Call) -> Value:
    place, parity = (loader.assign(loader.register(), loader.value(a), call.loc) for a in call.args)
    collectives.wait_for_phase(loader, lambda group: from_shared(place(group)), parity, call.loc)
    return _NOTHING


@semantics(ops.PRINTF)
def _printf(loader: ExprLoader, call: ir.Call) -> Value:
    template, *args = (
        constant(np.array(arg.value, object))
        if isinstance(arg, ir.StringImm)
        else loader.value(arg)
        for arg in call.args
    )

    def run(group: Group) -> None:
        columns = [group.spread(arg(group)) for arg in args]
        printf.write(template(group).item(), columns, len(group.ids))

    return run
