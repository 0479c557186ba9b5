"""Proves that threads will spin for ever, and says who waits where."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tirx.arith.arrays import Values
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.sync.rendezvous import BARRIER, distinct

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group, Machine


class SpinWatch:
    """A group is stuck if it comes round a loop to the same state, with nothing changed outside."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.changes = -1
        self.quiet, self.threshold = 0, 64  # backward jumps since a change, and before we look
        self.states: dict[tuple[int, bytes], list[bytes]] = {}
        self.stuck: dict[tuple[int, bytes], Values] = {}  # by the jump and the group

    def is_stuck(self, group: Group, jump: int) -> bool:
        if self.changes != self.machine.run.changes:
            self.changes, self.quiet, self.states, self.stuck = self.machine.run.changes, 0, {}, {}
        self.quiet += 1
        if self.quiet < self.threshold:
            return False
        key = jump, group.ids.tobytes()
        if key not in self.stuck:
            values = [group.read(register) for register in self.machine.registers]
            values += self.machine.run.memory.private_bytes(group)
            state = [np.asarray(each).tobytes() for each in values]
            if self.states.get(key) == state:
                self.stuck[key] = group.ids
            elif key in self.states or len(self.states) > 64:  # it is working; look less often
                self.threshold, self.states = 2 * self.quiet, {}
            else:
                self.states[key] = state
        return key in self.stuck

    def check_someone_moves(self) -> None:
        if self.changes == self.machine.run.changes:
            stuck = np.concatenate(list(self.stuck.values()))
            if all(np.isin(ids, stuck).all() for ids in self.machine.ready.values()):
                report_deadlock(self.machine, {jump: ids for (jump, _), ids in self.stuck.items()})


def report_deadlock(machine: Machine, spinning: dict[int, Values]) -> NoReturn:
    """`spinning` has the threads that are in loops, by their backward jump. The rest are parked."""
    rendezvous, threads = machine.rendezvous, machine.geometry.threads
    parked = np.flatnonzero(rendezvous.waiting)
    block = int([*spinning.values(), parked][0][0]) // threads
    # The likeliest cause comes first: a barrier for the whole block waits because of another wait.
    waits: list[tuple[int, Location | None, Values, str]] = []
    for jump, ids in spinning.items():
        if (ids := ids[ids // threads == block]).size:
            polled = machine.mbarriers.explain(int(ids[0]))
            in_loop = machine.code[jump].loc, "nothing that this loop reads will change"
            loc, reason = polled or in_loop
            waits.append((0 if polled else 1, loc, ids, reason))
    parked = parked[parked // threads == block]
    for pc in distinct(rendezvous.waits_at[parked]):
        ids = parked[rendezvous.waits_at[parked] == pc]
        rank = 2 if rendezvous.counts[ids[0]] else 3 if rendezvous.masks[ids[0]] < BARRIER else 4
        waits.append((rank, machine.code[pc].loc, ids, _why_parked(machine, int(ids[0]))))
    (rank, loc, ids, reason), *others = sorted(waits, key=lambda wait: wait[0])
    if rank == 3:
        message = f"not every lane in the mask of {machine.describe(int(ids[0]))} comes here"
        machine.run.report("divergent-barrier", loc, message, "name only the lanes that take part")
    related = [(place, f"{_who_waits(machine, who)} here: {why}") for _, place, who, why in others]
    message = f"{_who_waits(machine, ids)} here for ever: {reason}"
    machine.run.halt("deadlock", loc, message, related=related)


def _who_waits(machine: Machine, ids: Values) -> str:
    first = machine.describe(int(ids[0]))
    return f"{first} and {len(ids) - 1} more wait" if len(ids) > 1 else f"{first} waits"


def _why_parked(machine: Machine, thread: int) -> str:
    rendezvous, threads = machine.rendezvous, machine.geometry.threads
    mask, block = int(rendezvous.masks[thread]), thread // threads
    with_it = rendezvous.waiting & (rendezvous.masks == mask)
    if mask < BARRIER:
        absent = int(rendezvous.lane_bits(~(with_it | rendezvous.ended))[thread]) & mask
        return f"lane {(absent & -absent).bit_length() - 1} of its mask does not come"
    if queue := (rendezvous.queues or {}).get((block, mask - BARRIER)):
        have, need = len(queue) * WARP_SIZE, rendezvous.needed(block, queue) * WARP_SIZE
    else:
        have = with_it[block * threads :][:threads].sum()
        need = rendezvous.counts[thread] or threads
    return f"barrier {mask - BARRIER} has {have} of its {need} threads"
