"""What threads compute together, whether that is written as a CUDA operator or as PTX."""

from collections.abc import Callable

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program, constant
from tirx.sim.core.values import Values
from tirx.sim.sync.rendezvous import FULL_WARP, WARPGROUP, Meeting, MeetingPlace, Rendezvous, meet

Action = Callable[[Group], None]


def members(group: Group, meeting: Meeting) -> tuple[Values, Values]:
    """For each thread a row of 32: whether that lane took part, and what it brought."""
    by_warp = Rendezvous.of(group).by_warp
    return by_warp(meeting.present)[group.warps], by_warp(meeting.offers)[group.warps]


def ballot(group: Group, meeting: Meeting, of: bool = True) -> Values:
    """A bit for each lane whose predicate was `of`."""
    chosen = meeting.present & ((meeting.offers != 0) == of)
    return Rendezvous.of(group).lane_bits(chosen).take(group.ids)


def block_count(group: Group, meeting: Meeting, of: bool = True) -> Values:
    """How many threads of the block met with a predicate that was `of`."""
    chosen = meeting.present & ((meeting.offers != 0) == of)
    return np.take(chosen.reshape(len(group.machine.blocks), -1).sum(axis=1), group.blocks)


def shuffle(
    group: Group, meeting: Meeting, mode: str, offset: Values, bounds: Values, loc: Location | None
) -> tuple[Values, Values, Values]:
    """The thread whose bits each lane gets, if its pick was in range, and if that took part.

    `bounds` is PTX's `c`.
    """
    lane, offset, bounds = group.lanes, offset.astype(np.int64) & 31, bounds.astype(np.int64)
    segment = bounds >> 8 & 31
    limit = lane & segment | bounds & 31 & ~segment
    if mode == "idx":
        picked = lane & segment | offset & ~segment
    else:
        picked = (
            lane - offset if mode == "up" else lane + offset if mode == "down" else lane ^ offset
        )
    in_range = picked >= limit if mode == "up" else picked <= limit
    distance, machine = (picked - lane) * in_range, group.machine
    source = group.ids + distance * (group.ranks + distance < machine.geometry.threads)
    if not (there := meeting.present[source]).all():
        named = Rendezvous.of(group).masks[group.ids] >> lane + distance & 1 == 1
        if (missing := ~there & named).any():
            who, (absent,) = group.first(missing, picked)
            message = f"{who} reads lane {absent}, which is in its mask but has ended"
            hint = "keep the whole warp together here, and guard the loads and stores instead"
            machine.run.report("divergent-barrier", loc, message, hint)
        source, there = np.where(there, source, group.ids), there | named
    return source, in_range, there


def _require_whole(group: Group, size: int, loc: Location | None) -> None:
    if not group.has_whole(size):
        units = group.blocks * group.machine.geometry.threads + group.ranks // size
        counts = np.bincount(units)[units]
        who, (count,) = group.first(counts < size, counts)
        what, parts = ("warp", "lanes") if size == WARP_SIZE else ("warpgroup", "threads")
        message = f"this needs a whole {what}, but {who} comes with only {count} {parts}"
        group.run.halt("divergent-barrier", loc, message)


def by_warps(program: Program, loc: Location | None, action: Action, orders: bool = False) -> None:
    """An instruction that whole warps run together. If it `orders`, it is their barrier too."""

    def finish(group: Group, meeting: Meeting) -> None:
        _require_whole(group, WARP_SIZE, loc)
        action(group)

    meet(program, MeetingPlace(loc, finish, orders=orders, together="warp"), constant(FULL_WARP))


def by_warpgroups(
    program: Program, loc: Location | None, action: Action, orders: bool = False
) -> None:
    """The same for four warps. `orders` is still only for the lanes of each."""

    def finish(group: Group, meeting: Meeting) -> None:
        _require_whole(group, WARPGROUP, loc)
        if orders:
            Rendezvous.of(group).clocks.warps_meet(group)
        action(group)

    meet(program, MeetingPlace(loc, finish, "warpgroup"))
