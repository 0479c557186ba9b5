"""What threads compute together, whether that is written as a CUDA operator or as PTX."""

import numpy as np

from tirx.arith.arrays import Values
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Label, Program, Value
from tirx.sim.sync.rendezvous import Meeting


def lanes_of(group: Group) -> Values:
    return group.ranks % WARP_SIZE


def members(group: Group, meeting: Meeting) -> tuple[Values, Values]:
    """For each thread a row of 32: whether that lane took part, and what it brought."""
    rendezvous, warps = group.machine.rendezvous, group.machine.ordering.warp_of[group.ids]
    return rendezvous.by_warp(meeting.present)[warps], rendezvous.by_warp(meeting.offers)[warps]


def ballot(group: Group, meeting: Meeting, of: bool = True) -> Values:
    """A bit for each lane whose predicate was `of`."""
    chosen = meeting.present & ((meeting.offers != 0) == of)
    return group.machine.rendezvous.lane_bits(chosen)[group.ids]


def block_count(group: Group, meeting: Meeting, of: bool = True) -> Values:
    """How many threads of the block met with a predicate that was `of`."""
    chosen = meeting.present & ((meeting.offers != 0) == of)
    return chosen.reshape(len(group.machine.blocks), -1).sum(axis=1)[group.blocks]


def shuffle(
    group: Group, meeting: Meeting, mode: str, offset: Values, bounds: Values, loc: Location | None
) -> tuple[Values, Values]:
    """The bits that each lane gets, and whether its pick was in range. `bounds` is PTX's `c`."""
    lane, offset, bounds = lanes_of(group), offset.astype(np.int64) & 31, bounds.astype(np.int64)
    segment = bounds >> 8 & 31
    limit = lane & segment | bounds & 31 & ~segment
    if mode == "idx":
        picked = lane & segment | offset & ~segment
    else:
        picked = (
            lane - offset if mode == "up" else lane + offset if mode == "down" else lane ^ offset
        )
    in_range = picked >= limit if mode == "up" else picked <= limit
    distance, machine = np.where(in_range, picked - lane, 0), group.machine
    source = group.ids + distance * (group.ranks + distance < machine.geometry.threads)
    if not (there := meeting.present[source]).all():
        # The value is undefined. Programs discard it where the lane was never asked to come.
        named = machine.rendezvous.masks[group.ids] >> lane + distance & 1 == 1
        if (missing := ~there & named).any():
            who, (absent,) = group.first(missing, picked)
            message = f"{who} reads lane {absent}, which is in its mask but has ended"
            hint = "keep the whole warp together here, and guard the loads and stores instead"
            machine.run.report("divergent-barrier", loc, message, hint)
        source = np.where(there, source, group.ids)
    return meeting.offers[source], in_range


def whole_warps(group: Group, loc: Location | None) -> None:
    """Stop unless every warp of `group` has all its lanes, as a matrix instruction needs."""
    warps = group.machine.ordering.warp_of[group.ids]
    if (short := (lanes := np.bincount(warps)[warps]) < WARP_SIZE).any():
        who, (count,) = group.first(short, lanes)
        message = f"this needs a whole warp, but {who} comes with only {count} lanes"
        group.machine.run.halt("divergent-barrier", loc, message)


def wait_for_phase(program: Program, address: Value, parity: Value, loc: Location | None) -> None:
    def is_pending(group: Group) -> Values:
        return ~group.machine.mbarriers.poll(group, address(group), parity(group), loc)

    again, done = program.place(Label()), Label()
    program.jump_unless(is_pending, done, loc)
    program.jump(again, loc)
    program.place(done)
