"""Proves that threads will spin for ever, and says who waits where."""

from typing import NoReturn

import numpy as np

from tirx.sim.core.allocation import WORD
from tirx.sim.core.machine import Group, Machine, Wait
from tirx.sim.core.values import Values

_IN_A_LOOP = 1  # the rank of such a wait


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
            state = _state(group)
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


def _state(group: Group) -> list[bytes]:
    machine, ids = group.machine, group.ids
    values = [each[..., ids] if each.ndim else each for each in machine.registers.values()]
    local = (each for each in machine.run.memory.allocations if each.owner == "thread")
    values += [each.data.reshape(-1, machine.size, WORD)[:, ids] for each in local if each.size]
    return [np.asarray(each).tobytes() for each in values]


def report_deadlock(machine: Machine, spinning: dict[int, Values]) -> NoReturn:
    """`spinning` has the threads that are in loops, by their backward jump. The rest are parked."""
    clusters = machine.places["clusters"]
    cluster = int(clusters[[*spinning.values(), np.flatnonzero(~machine.ended)][0][0]])
    waits = machine.waits(clusters == cluster)
    explained = np.concatenate([clusters[:0], *(wait.ids for wait in waits)])
    for jump, ids in spinning.items():
        if (ids := np.setdiff1d(ids[clusters[ids] == cluster], explained)).size:
            reason = "nothing that this loop reads will change"
            waits.append(Wait(_IN_A_LOOP, jump, ids, reason))
    first, *others = sorted(waits, key=lambda wait: wait.rank)
    loc = machine.code[first.pc].loc
    if first.is_for_lanes:
        message = f"not every lane in the mask of {machine.describe(int(first.ids[0]))} comes here"
        hint = "name only the lanes that take part"
        machine.run.report("divergent-barrier", loc, message, hint)
    machine.run.named.clear()  # the reasons name threads too, and the waiters come first
    message = f"{_who_waits(machine, first)} here for ever: {first.reason}"
    related = [
        (machine.code[each.pc].loc, f"{_who_waits(machine, each)} here: {each.reason}")
        for each in others
    ]
    machine.run.halt("deadlock", loc, message, related=[*related, *first.related])


def _who_waits(machine: Machine, wait: Wait) -> str:
    who, are_several = machine.describe_threads(wait.ids)
    return f"{who} wait" if are_several else f"{who} waits"
