"""What CUDA's operators do."""

from collections.abc import Callable

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, numpy_type, unsigned
from tirx.backend.cuda import ops
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.sim.expressions import ExprLoader, Value, semantics
from tirx.sim.machine import HANDED_OVER, Group, coordinates
from tirx.sim.memory import Access
from tirx.sim.rendezvous import WHOLE_BLOCK, Meeting

_FULL_WARP = (1 << WARP_SIZE) - 1


@semantics(ops.THREAD_IDX, ops.BLOCK_IDX, ops.BLOCK_DIM, ops.GRID_DIM)
def _geometry(loader: ExprLoader, call: ir.Call) -> Value:
    axis, of_block = ops.axis_of(call), call.op in (ops.THREAD_IDX, ops.BLOCK_DIM)

    def read(group: Group) -> Values:
        machine = group.machine
        extents = machine.geometry.block if of_block else machine.geometry.grid
        if call.op in (ops.BLOCK_DIM, ops.GRID_DIM):
            return np.int32(extents[axis])
        linear = group.ranks if of_block else group.blocks + machine.blocks.start
        return coordinates(linear, extents)[axis].astype(np.int32)

    return read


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
    return lambda group: None  # every write is visible at once here


def _collective(
    loader: ExprLoader,
    call: ir.Call,
    mask: Value | int,
    offer: Value | None = None,
    result: Callable[[Group, Meeting], Values] | None = None,
) -> Value:
    """Threads wait for all in `mask`, each bringing `offer`, and leave with `result`."""
    register = loader.register()

    def finish(group: Group, meeting: Meeting) -> None:
        if result:
            group.write(register, result(group, meeting))

    def arrive(group: Group) -> int:
        members = mask if isinstance(mask, int) else mask(group)
        group.machine.rendezvous.wait(
            group, members, unsigned(offer(group)) if offer else 0, finish
        )
        return HANDED_OVER

    loader.emit(arrive, call.loc)
    return (lambda group: group.read(register)) if result else (lambda group: None)


@semantics(ops.CTA_SYNC, ops.WARP_SYNC)
def _barrier(loader: ExprLoader, call: ir.Call) -> Value:
    return _collective(loader, call, WHOLE_BLOCK if call.op is ops.CTA_SYNC else _FULL_WARP)


@semantics(ops.SYNCTHREADS_AND, ops.SYNCTHREADS_OR)
def _block_vote(loader: ExprLoader, call: ir.Call) -> Value:
    needs_all = call.op is ops.SYNCTHREADS_AND

    def result(group: Group, meeting: Meeting) -> Values:
        deciding = meeting.present & (meeting.offers != needs_all)
        decided = deciding.reshape(len(group.machine.blocks), -1).any(axis=1)
        return (decided != needs_all)[group.blocks].astype(np.int32)

    return _collective(loader, call, WHOLE_BLOCK, loader.value(call.args[0]), result)


@semantics(ops.BALLOT_SYNC, ops.ANY_SYNC)
def _warp_vote(loader: ExprLoader, call: ir.Call) -> Value:
    def result(group: Group, meeting: Meeting) -> Values:
        ballot = group.machine.rendezvous.lane_bits(meeting.present & (meeting.offers != 0))[
            group.ids
        ]
        return ballot if call.op is ops.BALLOT_SYNC else (ballot != 0).astype(np.int32)

    mask, predicate = (loader.value(arg) for arg in call.args)
    return _collective(loader, call, mask, predicate, result)


def _source_lane(mode: str, lane: Values, offset: Values, width: Values) -> Values:
    """The lane that each reads, as `shfl.sync` picks it: its own, if the pick is out of range."""
    offset, first = offset & (WARP_SIZE - 1), lane & -width
    if mode == "idx":
        return first | (offset & (width - 1))
    picked = {"up": lane - offset, "down": lane + offset, "bfly": lane ^ offset}[mode]
    return np.where(picked >= first if mode == "up" else picked < first + width, picked, lane)


@semantics(*ops.SHUFFLES.values())
def _shuffle(loader: ExprLoader, call: ir.Call) -> Value:
    mode = next(mode for mode, op in ops.SHUFFLES.items() if op is call.op)
    # The operands are read on arrival: memory may change while the thread waits.
    mask, value, offset, width = (
        loader.assign(loader.register(), loader.value(arg), call.loc) for arg in call.args[:4]
    )
    dtype = numpy_type(call.ty)

    def result(group: Group, meeting: Meeting) -> Values:
        lane = group.ranks % WARP_SIZE
        distance = _source_lane(mode, lane, offset(group), width(group)) - lane
        source = np.where(
            group.ranks + distance < group.machine.geometry.threads, group.ids + distance, group.ids
        )
        source = np.where(
            meeting.present[source], source, group.ids
        )  # hardware gives no defined value
        return meeting.offers[source].astype(f"u{dtype.itemsize}").view(dtype)

    return _collective(loader, call, mask, value, result)


_UPDATES: dict[ir.Op, Callable[..., Values]] = {
    ops.ATOMIC_ADD: np.add,
    ops.ATOMIC_CAS: lambda old, expected, new: np.where(old == expected, new, old),
}


@semantics(*_UPDATES)
def _atomic(loader: ExprLoader, call: ir.Call) -> Value:
    pointer, update = call.args[0], _UPDATES[call.op]
    if isinstance(pointer, ir.AddressOf):
        element = loader.element(pointer, "updates")
    else:
        address = loader.value(pointer)
        element = lambda group: (address(group), None)  # noqa: E731
    operands = [loader.value(arg) for arg in call.args[1:]]
    access = Access("updates", numpy_type(call.ty), call.loc)

    def run(group: Group) -> Values:
        addresses, active = element(group)
        values = [group.spread(operand(group)) for operand in operands]
        old = np.zeros(len(group.ids), access.dtype)
        memory = group.machine.run.memory
        for elements, indices, mask in memory.locate(
            group, group.spread(addresses), access, active
        ):
            who = slice(None) if mask is None else mask
            old[who] = _in_turn(elements, indices, update, [each[who] for each in values])
        return old

    return run


def _in_turn(
    elements: Values, indices: Values, update: Callable[..., Values], values: list[Values]
) -> Values:
    """Apply `update` as if one thread at a time, and give what each saw.

    The first thread at every element goes in one step, then the second, and so on.
    """
    order = np.argsort(indices, kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    queue, old = order[np.argsort(turns, kind="stable")], np.empty(len(order), elements.dtype)
    for threads in np.split(queue, np.cumsum(np.bincount(turns))[:-1]):
        old[threads] = seen = elements[indices[threads]]
        elements[indices[threads]] = update(seen, *(each[threads] for each in values))
    return old
