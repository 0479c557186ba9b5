"""Threads that wait for each other: warp collectives, and a block's sixteen barriers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tirx.arith.arrays import unsigned
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.machine import HANDED_OVER, Component, Event, Group, Machine, Wait, spans
from tirx.sim.core.program import NOTHING, Exits, Program, Value
from tirx.sim.core.values import Values, all_of, any_of, distinct, run_numbers, run_starts
from tirx.sim.sync.clocks import Clock, Clocks
from tirx.sim.sync.sets import Sets

FULL_WARP = np.uint32((1 << WARP_SIZE) - 1)
WARPGROUP = 4 * WARP_SIZE
_BARRIERS = 16
# What a thread waits for: the lanes of a mask, a barrier plus its number, or its warpgroup.
_BARRIER = 1 << WARP_SIZE
_WARPGROUP = _BARRIER + _BARRIERS
_RUNNING = -1
_EVERYONE = "every thread of the block must reach the same barrier; move it out of the branch"


@dataclass(frozen=True)
class Meeting:
    """Who took part, and the bits that each brought. Both are indexed by thread id."""

    present: Values
    offers: Values


@dataclass(frozen=True)
class MeetingPlace:
    """An instruction where threads meet. `finish` gives those that waited there their results."""

    loc: Location | None
    finish: Callable[[Group, Meeting], None] | None = None
    among: Literal["lanes", "barrier", "warpgroup"] = "lanes"
    name: str = ""  # lanes may meet from two instructions, if those do the same
    orders: bool = False  # memory, between the lanes; a barrier always does
    waits: bool = True  # or only arrives
    together: Literal["", "warp", "block"] = ""  # who must all be at this very instruction


@dataclass(frozen=True)
class AtBarrier(Event):
    """Threads come to wait at one of their block's barriers, or with no number at the cluster's."""

    group: Group
    numbers: Values | None


def meet(
    program: Program,
    place: MeetingPlace,
    whom: Value = NOTHING,
    offer: Value | None = None,
    count: Value | None = None,
) -> None:
    """Wait for a mask of lanes, or at a barrier's number, bringing `offer` for the others."""

    def arrive(group: Group) -> int | None:
        brought, needed = offer and offer(group), (count or NOTHING)(group)
        return Rendezvous.of(group).arrive(group, place, whom(group), brought, needed)

    program.emit(arrive, place.loc, cost=30)


class Rendezvous(Component):
    """As on hardware since Volta, a thread that has ended is not waited for."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.threads, self.clocks = machine.geometry.threads, Clocks.of(machine)
        self.waits_at = np.full(machine.size, _RUNNING)  # a program counter, if it is waiting
        self.masks = np.zeros(machine.size, np.int64)
        self.counts = np.zeros(machine.size, np.int64)  # 0 at a barrier for the whole block
        self.offers = np.zeros(machine.size, np.uint64)
        self.places: dict[int, MeetingPlace] = {}
        # By barrier and block: the warps that have come, the count that they gave, and their clock.
        self.arrived = np.zeros((_BARRIERS, len(machine.blocks)), np.int64)
        self.wanted = np.zeros_like(self.arrived)
        self.gathered: dict[int, Clock] = {}
        self.is_counted = np.zeros(machine.size, bool)

    def arrive(
        self, group: Group, place: MeetingPlace, whom: Values, offer: Values | None, count: Values
    ) -> int | None:
        whom, ids = unsigned(whom).astype(np.int64), slice(None) if group.is_everyone else group.ids
        if place.among == "lanes":
            is_full = all_of(whom == FULL_WARP)
            if not is_full and (out := whom >> group.lanes & 1 == 0).any():
                who, (mask,) = group.first(out, whom)
                message = f"{who} is not in its own mask, {mask:#010x}"
                group.run.halt("divergent-barrier", place.loc, message)
            is_complete = is_full and group.has_whole(WARP_SIZE)
        elif place.among == "barrier":
            if place.waits:
                group.run.tell(AtBarrier(self.machine, group, whom))
            is_complete, whom = self._has_all(group, place, whom, count), whom + _BARRIER
        else:
            is_complete, whom = group.has_whole(WARPGROUP), whom + _WARPGROUP
        if offer is not None:
            self.offers[ids], self.masks[ids] = unsigned(offer), whom
        if is_complete:  # the usual case, in which nobody has to be parked
            self._meet_at_once(group, place)
            return None
        self.waits_at[ids], self.masks[ids], self.counts[ids] = group.pc, whom, count
        self.places[group.pc] = place
        return HANDED_OVER

    def _has_all(self, group: Group, place: MeetingPlace, number: Values, count: Values) -> bool:
        if any_of(bad := (number >= _BARRIERS) | (count % WARP_SIZE != 0)):
            who, (asked, threads) = group.first(bad, number, count)
            message = f"{who} asks for barrier {asked}"
            if threads:
                message += f" with {threads} threads"
            hint = "barriers are numbered 0 to 15, and count whole warps"
            group.run.halt("bad-barrier", place.loc, message, hint)
        if number.ndim or count.ndim or not place.waits or self.arrived[number].any():
            return False
        return int(count) in (0, self.threads) and group.has_whole(self.threads)

    def _meet_at_once(self, group: Group, place: MeetingPlace) -> None:
        if place.among == "barrier":
            self.clocks.meet(Sets.of(group, "blocks"))
        elif place.orders:
            self.clocks.warps_meet(group)
        if place.finish:
            if "present" not in group.cache:
                group.cache["present"] = np.zeros(self.machine.size, bool)
                group.cache["present"][group.ids] = True
            place.finish(group, Meeting(group.cache["present"], self.offers))
            if place.orders:  # the instruction itself accesses memory
                self.clocks.warps_meet(group)

    def release(self) -> bool:
        waiting, released = self.waits_at != _RUNNING, False
        for mask in distinct(self.masks[waiting]):
            arrived = waiting & (self.masks == mask)
            if mask < _BARRIER:
                released |= self._release_lanes(arrived, mask)
            elif mask < _WARPGROUP:
                released |= self._release_barrier(arrived, mask - _BARRIER)
            else:
                released |= self._finish(arrived & ~self._by_warpgroup(~arrived))
        return released

    def _by_warpgroup(self, flags: Values) -> Values:
        """Whether any thread of each one's warpgroup has its flag set, and has not ended."""
        places = self.machine.places
        groups = places["blocks"] * self.threads + places["ranks"] // WARPGROUP
        return np.isin(groups, groups[flags & ~self.machine.ended])

    def _release_lanes(self, arrived: Values, mask: int) -> bool:
        machine = self.machine
        present = arrived & (self.lane_bits(~(arrived | machine.ended)) & mask == 0)
        if not present.any():
            return False
        self._check_masks(present, mask)
        # Ending counts as arriving, for the lanes that the mask names.
        is_named = mask >> machine.places["lanes"] & 1 == 1
        members = is_named & (self.lane_bits(present) != 0)
        ordering = [pc for pc in distinct(self.waits_at[present]) if self.places[pc].orders]
        members &= self.lane_bits(present & np.isin(self.waits_at, ordering)) != 0
        self._order_lanes(members, mask)
        self._finish(present)
        self._order_lanes(members, mask)
        return True

    def _order_lanes(self, members: Values, mask: int) -> None:
        if members.any():
            group = self.machine.group(np.flatnonzero(members), 0)
            if mask == FULL_WARP:
                self.clocks.warps_meet(group)
            else:
                self.clocks.meet(Sets.of(group, "warps"))

    def _release_barrier(self, arrived: Values, number: int) -> bool:
        """Warps come in turn, and a barrier opens for as many as it was told to wait for."""
        machine, released = self.machine, False
        blocks, warps = machine.places["blocks"], machine.places["warps"]
        fresh = arrived & ~self.is_counted
        coming = np.flatnonzero(fresh & (self.lane_bits(~(fresh | machine.ended)) == 0))
        have, wanted = self.arrived[number], self.wanted[number]
        gathered = self.gathered.setdefault(number, Clock.empty(len(have)))
        while True:
            if coming.size:
                starts = run_starts(blocks[coming])
                whose, firsts = blocks[coming[starts]], coming[starts]
                wanted[whose] = np.where(have[whose], wanted[whose], self.counts[firsts])
                turns = run_numbers(run_starts(warps[coming]), len(coming))
                turns -= turns[starts][run_numbers(starts, len(coming))]
                fits = turns < np.maximum(self._needed(number) - have, 1)[blocks[coming]]
                ids, coming = coming[fits], coming[~fits]
                have += np.bincount(blocks[ids[run_starts(warps[ids])]], minlength=len(have))
                self._gather(gathered, ids)
                self.is_counted[ids] = True
                passing = [pc for pc, place in self.places.items() if not place.waits]
                released |= self._finish(self.is_counted & np.isin(self.waits_at, passing))
            released |= self._open(number, arrived, (have > 0) & (have >= self._needed(number)))
            if not coming.size:
                return released

    def _gather(self, gathered: Clock, ids: Values) -> None:
        sets = Sets.of(group := self.machine.group(ids, 0), "blocks")
        self.clocks.merge(gathered, group.blocks[sets.starts], self.clocks.clock(sets))

    def _needed(self, number: int) -> Values:
        """How many warps the barrier waits for, in each block."""
        wanted: Values = self.wanted[number] // WARP_SIZE
        if wanted.all():
            return wanted
        alive = self.by_warp(~self.machine.ended).any(axis=1).reshape(len(wanted), -1).sum(axis=1)
        return np.where(wanted, wanted, alive)

    def _open(self, number: int, arrived: Values, is_open: Values) -> bool:
        if not is_open.any():
            return False
        machine, blocks, gathered = (
            self.machine,
            self.machine.places["blocks"],
            self.gathered[number],
        )
        present = arrived & self.is_counted & is_open[blocks]
        is_whole = (is_open & (self.wanted[number] == 0))[blocks]
        if (gone := np.flatnonzero(is_whole & machine.ended)).size:
            self._check_whole_blocks(present & is_whole)
            self._gather(gathered, gone)
        if (ids := np.flatnonzero(present)).size:
            self.clocks.learn(machine.group(ids, 0), gathered, blocks[ids])
        gathered.clear(is_open)
        self.arrived[number, is_open] = 0
        return self._finish(present)

    def _finish(self, present: Values) -> bool:
        counters = distinct(self.waits_at[present])
        groups = [(pc, np.flatnonzero(present & (self.waits_at == pc))) for pc in counters]
        for pc, ids in groups if len(groups) > 1 else ():
            self._check_together(present, pc, ids)
        for pc, ids in groups:
            if finish := self.places[pc].finish:
                finish(self.machine.group(ids, pc), Meeting(present, self.offers))
            self.waits_at[ids], self.is_counted[ids] = _RUNNING, False
            self.machine.run.changes += 1
            self.machine.schedule(pc + 1, ids)
        return bool(groups)

    def _check_whole_blocks(self, present: Values) -> None:
        """A thread may return before a barrier. It may not take a branch around one."""
        blocks, fell_through = (
            present.reshape(-1, self.threads),
            Exits.of(self.machine).fell_through,
        )
        missed = fell_through.reshape(blocks.shape) & blocks.any(axis=1, keepdims=True)
        if missed.any():
            block, absent = divmod(int(np.argmax(missed)), self.threads)
            here, gone = (block * self.threads + at for at in (np.argmax(blocks[block]), absent))
            who, other = self.machine.describe(int(here)), self.machine.describe(int(gone))
            message = f"{who} waits at this barrier, but {other} has ended without reaching it"
            loc = self.places[self.waits_at[here]].loc
            self.machine.run.report("divergent-barrier", loc, message, _EVERYONE)

    def _check_masks(self, present: Values, mask: int) -> None:
        """Lanes that are about to go on, though others at the same instruction count on them."""
        others = (self.masks < _BARRIER) & (self.masks != mask) & (self.waits_at != _RUNNING)
        for pc in distinct(self.waits_at[others]):
            leaving = self.lane_bits(present & (self.waits_at == pc))
            if (left := others & (self.waits_at == pc) & (self.masks & leaving != 0)).any():
                thread = int(np.argmax(left))
                message = (
                    f"{self.machine.describe(thread)} gives the mask {self.masks[thread]:#010x}, "
                    f"but some lanes that it names give {mask:#010x}"
                )
                hint = "every lane in a mask must give that same mask"
                self.machine.run.report("divergent-barrier", self.places[pc].loc, message, hint)

    def _check_together(self, present: Values, pc: int, ids: Values) -> None:
        place, places = self.places[pc], self.machine.places
        unit = places["blocks" if place.together == "block" else "warps"]
        if place.together == "block":  # a barrier written in PTX may stand in for it
            unlike = [at for at, other in self.places.items() if other.together == "block"]
        else:
            unlike = [
                at
                for at, other in self.places.items()
                if place.together or other.name != place.name
            ]
        elsewhere = present & (self.waits_at > pc) & np.isin(self.waits_at, unlike)
        if (apart := np.flatnonzero(elsewhere & np.isin(unit, unit[ids]))).size:
            who = self.machine.describe(int(ids[unit[ids] == unit[apart[0]]][0]))
            other, hint = self.machine.describe(int(apart[0])), "name only the lanes that take part"
            self.machine.run.report(
                "divergent-barrier",
                place.loc,
                f"{who} waits here, but {other} waits at another instruction",
                _EVERYONE.replace("block", place.together) if place.together else hint,
                [(self.places[self.waits_at[apart[0]]].loc, f"{other} is here")],
            )

    def waits(self, among: Values) -> Iterator[Wait]:
        parked = np.flatnonzero((self.waits_at >= 0) & among)
        for pc in distinct(self.waits_at[parked]):
            ids = parked[self.waits_at[parked] == pc]
            # A barrier for the whole block waits because of some other wait.
            is_for_lanes = bool(self.masks[ids[0]] < _BARRIER)
            rank = 2 if self.counts[ids[0]] else 3 if is_for_lanes else 4
            yield Wait(rank, pc, ids, self._why(int(ids[0])), (), is_for_lanes)

    def _why(self, thread: int) -> str:
        mask, block = int(self.masks[thread]), thread // self.threads
        absent = ((self.waits_at < 0) | (self.masks != mask)) & ~self.machine.ended
        if mask < _BARRIER:
            lanes = int(self.lane_bits(absent)[thread]) & mask
            return f"lane {(lanes & -lanes).bit_length() - 1} of its mask does not come"
        absent = absent[block * self.threads :][: self.threads]
        if mask == _WARPGROUP:
            first = thread % self.threads // WARPGROUP * WARPGROUP
            warps = np.unique((first + np.flatnonzero(absent[first:][:WARPGROUP])) // WARP_SIZE)
            return f"its warpgroup lacks warp{'s' * (len(warps) > 1)} {spans(warps)}"
        need = self.counts[thread] or self.threads
        here = (self.waits_at >= 0) & (self.masks == mask) & ~self.is_counted
        have = self.arrived[mask - _BARRIER, block] * WARP_SIZE
        have += here[block * self.threads :][: self.threads].sum()
        return f"barrier {mask - _BARRIER} has {have} of its {need} threads"

    def by_warp(self, values: Values) -> Values:
        """A row for each warp, padded with zeros where a block ends inside one."""
        by_block = values.reshape(-1, self.threads)
        if padding := -self.threads % WARP_SIZE:
            by_block = np.pad(by_block, ((0, 0), (0, padding)))
        return by_block.reshape(-1, WARP_SIZE)

    def lane_bits(self, flags: Values) -> Values:
        """For each thread, a bit for each lane of its warp whose flag is set."""
        words = np.packbits(self.by_warp(flags), axis=1, bitorder="little").view("<u4")
        return words[:, 0].take(self.machine.places["warps"])
