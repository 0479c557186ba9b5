"""What CUDA's operators do."""

from collections.abc import Callable

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda import ops
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.sim.core import memory, printf
from tirx.sim.core.access import UPDATE, Access, Scope
from tirx.sim.core.addresses import from_shared, to_shared
from tirx.sim.core.machine import HANDED_OVER, Group
from tirx.sim.core.program import NOTHING, Label, Value, constant, for_effect, reading
from tirx.sim.core.values import Values
from tirx.sim.ir.expressions import ExprLoader, semantics
from tirx.sim.ptx.accesses import compare_and_swap
from tirx.sim.ptx.clusters import position
from tirx.sim.ptx.mbarriers import poll
from tirx.sim.ptx.shuffles import shuffle
from tirx.sim.sync import collectives
from tirx.sim.sync.fences import Fences
from tirx.sim.sync.grid import GridBarrier, require_whole_grid
from tirx.sim.sync.rendezvous import FULL_WARP, Meeting, MeetingPlace, meet

_FIRST_BARRIER = constant(np.uint32(0))
_VECTORS = {
    ops.THREAD_IDX: "tid",
    ops.BLOCK_IDX: "ctaid",
    ops.BLOCK_DIM: "ntid",
    ops.GRID_DIM: "nctaid",
}


@semantics(*_VECTORS)
def _geometry(loader: ExprLoader, call: ir.Call) -> Value:
    vector, axis = _VECTORS[call.op], ops.axis_of(call)
    return lambda group: position(group, vector, axis)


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
    loader.emit(lambda group: Fences.of(group).fence(group, Scope.DEVICE), call.loc)
    return NOTHING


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

    place = MeetingPlace(
        call.loc, finish, "lanes" if mask else "barrier", "vote", together="" if mask else "block"
    )
    meet(loader, place, mask or _FIRST_BARRIER, offer)
    return reading(register)


@semantics(ops.CTA_SYNC)
def _block_barrier(loader: ExprLoader, call: ir.Call) -> Value:
    meet(loader, MeetingPlace(call.loc, among="barrier", together="block"), _FIRST_BARRIER)
    return NOTHING


@semantics(ops.GRID_SYNC)
def _grid_barrier(loader: ExprLoader, call: ir.Call) -> Value:
    def wait(group: Group) -> int:
        require_whole_grid(group.machine, call.loc)
        GridBarrier.of(group).wait(group)
        return HANDED_OVER

    loader.reads_flags = True
    _block_barrier(loader, call)
    loader.emit(wait, call.loc, 30)
    return NOTHING


@semantics(ops.WARP_SYNC)
def _warp_barrier(loader: ExprLoader, call: ir.Call) -> Value:
    meet(loader, MeetingPlace(call.loc, orders=True), constant(FULL_WARP))
    return NOTHING


@semantics(ops.SYNCTHREADS_AND, ops.SYNCTHREADS_OR)
def _block_vote(loader: ExprLoader, call: ir.Call) -> Value:
    needs_all = call.op is ops.SYNCTHREADS_AND

    def result(group: Group, meeting: Meeting) -> Values:
        decided = collectives.block_count(group, meeting, of=not needs_all) > 0
        return np.asarray(decided != needs_all, np.int32)

    return _collective(loader, call, None, loader.value(call.args[0]), result)


@semantics(ops.BALLOT_SYNC, ops.ANY_SYNC)
def _warp_vote(loader: ExprLoader, call: ir.Call) -> Value:
    def result(group: Group, meeting: Meeting) -> Values:
        ballot = collectives.ballot(group, meeting)
        return ballot if call.op is ops.BALLOT_SYNC else np.asarray(ballot != 0, np.int32)

    mask, predicate = (loader.value(arg) for arg in call.args)
    return _collective(loader, call, mask, predicate, result)


@semantics(*ops.SHUFFLES.values())
def _shuffle(loader: ExprLoader, call: ir.Call) -> Value:
    mode = next(mode for mode, op in ops.SHUFFLES.items() if op is call.op)
    # The operands are read on arrival: memory may change while the thread waits.
    mask, offset, width = (
        loader.assign(loader.register(), loader.value(call.args[at]), call.loc) for at in (0, 2, 3)
    )
    dtype, result = numpy_type(call.dtype), loader.register()

    def bounds(group: Group) -> Values:
        segment: Values = (WARP_SIZE - width(group)) << 8
        return segment if mode == "up" else segment | WARP_SIZE - 1

    def give(group: Group, bits: Values, in_range: Values) -> None:
        group.write(result, bits.astype(f"u{dtype.itemsize}").view(dtype))

    shuffle(loader, mode, (loader.passed(call.args[1]), offset, bounds, mask), give, call.loc)
    return reading(result)


@semantics(ops.ATOMIC_ADD, ops.ATOMIC_CAS)
def _atomic(loader: ExprLoader, call: ir.Call) -> Value:
    pointer, update = call.args[0], np.add if call.op is ops.ATOMIC_ADD else compare_and_swap
    if isinstance(pointer, ir.AddressOf):
        element = loader.element(pointer, "updates")
    else:
        address = loader.value(pointer)
        element = lambda group: (address(group), None)  # noqa: E731
    operands = [loader.value(arg) for arg in call.args[1:]]
    loader.reads_flags = True
    access = Access("updates", numpy_type(call.dtype), call.loc, kind=UPDATE, scope=Scope.DEVICE)

    def run(group: Group) -> Values:
        (addresses, active), values = element(group), [operand(group) for operand in operands]
        return memory.update(group, addresses, update, values, access, active)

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

    return for_effect(run)


@semantics(ops.MBARRIER_WAIT)
def _mbarrier_wait(loader: ExprLoader, call: ir.Call) -> Value:
    place, parity = (loader.assign(loader.register(), loader.value(a), call.loc) for a in call.args)
    is_over, again, done = loader.register(), loader.place(Label()), Label()

    def tell(group: Group, values: Values) -> None:
        group.write(is_over, values)

    poll(loader, lambda group: from_shared(place(group)), parity, tell, call.loc)
    loader.jump_unless(lambda group: ~group.read(is_over), done, call.loc)
    loader.jump(again, call.loc)
    loader.place(done)
    return NOTHING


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

    return for_effect(run)
