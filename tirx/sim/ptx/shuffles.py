"""A shuffle, whether it is written as a CUDA operator or as PTX."""

from collections.abc import Callable
from dataclasses import dataclass

from tirx.diagnostics import Location
from tirx.sim.core.machine import Event, Group
from tirx.sim.core.program import Program, Value
from tirx.sim.core.values import Values
from tirx.sim.sanitizers.undefined import Undefined
from tirx.sim.sync import collectives
from tirx.sim.sync.rendezvous import Meeting, MeetingPlace, meet


@dataclass(frozen=True)
class Shuffled(Event):
    group: Group
    sources: Values  # the thread whose value each one gets


def shuffle(
    program: Program,
    mode: str,
    operands: tuple[Value, Value, Value, Value],
    give: Callable[[Group, Values, Values], None],
    loc: Location | None,
) -> None:
    """`operands` are PTX's `a`, `b`, `c` and mask. `give` gets its `d`, as bits, and `p`."""
    value, offset, bounds, mask = operands
    program.assign(register := program.register(), value, loc)

    def finish(group: Group, meeting: Meeting) -> None:
        picks = offset(group), bounds(group)
        sources, in_range, there = collectives.shuffle(group, meeting, mode, *picks, loc)
        if group.run.sanitizer and (group.machine.tracker or not there.all()):
            Undefined.of(group).shuffled(group, register, sources, there, loc)
        group.run.tell(Shuffled(group.machine, group, sources))
        give(group, meeting.offers.take(sources), in_range)
        if group.machine.tracker:
            group.machine.tracker.discard()

    def offer(group: Group) -> Values:
        held = group.machine.registers[register]  # a tracker is told by `finish`
        return group.pick(held) if held.ndim else held

    meet(program, MeetingPlace(loc, finish, name=f"shfl.{mode}"), mask, offer)
