"""Barriers in shared memory, which count arrivals and the bytes of asynchronous work.

Each has a slot in a few arrays, so that an instruction handles all blocks' barriers at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access
from tirx.sim.core.addresses import RANK_SHIFT, SHARED_BASE
from tirx.sim.core.deadlock import report_deadlock
from tirx.sim.core.findings import Related
from tirx.sim.core.machine import Component, Group, Machine, Wait, spans
from tirx.sim.core.values import Values, distinct, extremes, run_numbers, run_starts, uniform
from tirx.sim.sync.clocks import Clock, Clocks
from tirx.sim.sync.clusters import Peers
from tirx.sim.sync.fences import Fences

_WORD = np.dtype(np.uint64)
_PLACES = 1 << RANK_SHIFT - 3
_LARGEST_COUNT = (1 << 20) - 1
_MOST_FRUITLESS_POLLS = 2000

_STATE = np.dtype(
    [(name, np.int64) for name in ("expected", "pending", "due", "phase", "made_at", "maker")]
)


@dataclass(frozen=True)
class Users:
    """The threads of a group, put together by the barrier that each uses."""

    order: Values | slice  # of their positions in the group
    ids: Values  # in that order
    starts: Values
    slots: Values  # one for each run

    def total(self, values: Values) -> Values:
        """The sum for each barrier."""
        if not values.ndim:
            return np.diff(self.starts, append=len(self.ids)) * int(values)
        return np.add.reduceat(values[self.order].astype(np.int64), self.starts)


@dataclass(frozen=True)
class _Poll:
    """Threads that found a phase unfinished. `finish` tells them whether it is over."""

    pc: int
    ids: Values
    slots: Values
    finish: Callable[[Group, Values], None]

    def where(self, mask: Values) -> "_Poll":
        return _Poll(self.pc, self.ids[mask], self.slots[mask], self.finish)


class MBarriers(Component):
    """A thread that polls in vain is parked, and told so only when nothing else can happen."""

    order = 9

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks, self.blocks = Clocks.of(machine), len(machine.blocks)
        # A barrier's slot is its number times the number of blocks, plus its block. 0 is for none.
        self.numbers, self.offsets = np.zeros(_PLACES, np.int32), [0]
        self.state = np.zeros(self.blocks, _STATE)
        self.gathered, self.released = Clock.empty(self.blocks), Clock.empty(self.blocks)
        warps = int(machine.places["warps"][machine.geometry.cluster_threads - 1]) + 1
        self.came = np.zeros((self.blocks, warps), np.int32)  # the last phase of each warp, plus 1
        self.sites: dict[int, dict[int, None]] = {}  # the instructions that signal each number
        self.made_by: dict[int, Location | None] = {}  # by time
        self.polls: list[_Poll] = []
        self.failed: dict[tuple[int, int], _Poll] = {}  # since anything last changed
        self._passed: set[int] = set()  # the polls that have ever succeeded
        self._checked: set[tuple[int, int, int]] = set()
        self._changes, self._fruitless = -1, 0

    def _find(self, group: Group, addresses: Values, loc: Location | None) -> tuple[Values, Values]:
        """The index of each address among its block's words, and that block."""
        offsets, size = addresses - SHARED_BASE, self.machine.geometry.cluster_size
        lowest, highest = extremes(offsets)
        if lowest < 0 or highest >= size << RANK_SHIFT or (offsets & 7).any():
            self._refuse(group, addresses, (offsets < 0) | (offsets >= size << RANK_SHIFT), loc)
        owners = group.blocks
        if size > 1:
            owners = owners + (offsets >> RANK_SHIFT) - group.cluster_ranks
            if (owners != group.blocks).any():
                name = group.run.memory.describe(int(addresses.flat[0]))
                Peers.of(group).visit(group.ids, owners, loc, name, is_signal=True)
        return offsets >> 3 & _PLACES - 1, owners

    def _refuse(
        self, group: Group, addresses: Values, bad: Values, loc: Location | None
    ) -> NoReturn:
        before = len(group.run.findings)
        memory.check(group, addresses, Access("uses", _WORD, loc))
        for found in list(group.run.findings.values())[before:]:
            group.run.halt(found.code, loc, found.message)
        who, (address,) = group.first(bad, addresses)
        name = group.run.memory.describe(address)
        if group.run.memory.split(address)[0].owner != "block":
            group.run.halt(
                "out-of-bounds", loc, f"{who} uses `{name}`, which is not shared, as an mbarrier"
            )
        hint = "call `T.ptx.mbarrier.init` in one thread, and then `T.cuda.cta_sync()`"
        message = f"{who} uses the mbarrier `{name}` before it is set up"
        group.run.halt("uninitialized-read", loc, message, hint)

    def initialize(
        self, group: Group, addresses: Values, counts: Values | None, loc: Location | None
    ) -> None:
        """With no counts, they are invalidated."""
        if counts is not None and (bad := (counts == 0) | (counts > _LARGEST_COUNT)).any():
            who, (count,) = group.first(bad, counts)
            message = f"{who} makes an mbarrier that waits for {count} arrivals"
            group.run.halt("bad-barrier", loc, message, f"it takes 1 to {_LARGEST_COUNT:,}")
        counts = np.zeros((), _WORD) if counts is None else counts.astype(_WORD)
        words, owners = self._find(group, addresses, loc)
        memory.store(group, addresses, counts, Access("initializes", _WORD, loc, kind=WRITE))
        if new := [each for each in distinct(words.ravel()) if not self.numbers[each]]:
            self.numbers[new] = len(self.offsets) + np.arange(len(new))
            self.offsets += [8 * each for each in new]
            self._make_room(len(self.offsets) * self.blocks - len(self.state))
        slots, now = self.numbers[words] * self.blocks + owners, self.machine.launch.now
        self.state[slots], self.came[slots], self.made_by[now] = 0, 0, loc
        self.state["expected"][slots] = self.state["pending"][slots] = counts
        self.state["made_at"][slots], self.state["maker"][slots] = now, group.in_cluster
        self.gathered.clear(slots)
        self.released.clear(slots)
        self._checked.clear()

    def _make_room(self, count: int) -> None:
        if count > 0:
            count = max(count, len(self.state))
            self.state = np.append(self.state, np.zeros(count, _STATE))
            self.came = np.pad(self.came, ((0, count), (0, 0)))
            self.gathered.extend(count)
            self.released.extend(count)

    def slots(self, group: Group, addresses: Values, loc: Location | None) -> Values:
        words, owners = self._find(group, addresses, loc)
        slots: Values = self.numbers.take(words) * self.blocks + owners
        starts = run_starts(slots)
        if not self.state["expected"][slots[starts]].all():
            self._refuse(group, addresses, self.state["expected"][slots] == 0, loc)
        if (key := (group.pc, int(slots[0]), len(slots))) not in self._checked:
            self._checked.add(key)
            self._check_made(group, slots, loc)
        return slots

    def _check_made(self, group: Group, slots: Values, loc: Location | None) -> None:
        makers, times = self.state["maker"][slots], self.state["made_at"][slots]
        known = self.clocks.knows(group.ids, makers, times)
        if group.run.sanitizer and not known.all():
            who, (slot, maker, time, thread) = group.first(~known, slots, makers, times, group.ids)
            other = self.machine.describe(thread - thread % self.clocks.threads + maker)
            name, is_near = (
                self.name(slot),
                slot % self.blocks == self.machine.places["blocks"][thread],
            )
            message = (
                f"{who} uses `{name}`, which {other} initializes with nothing to order the two"
            )
            hint = f"put a {'block' if is_near else 'cluster'} barrier after the initialization"
            related = [(self.made_by[time], f"{other} initializes `{name}` here")]
            group.run.report("data-race", loc, message, hint, related)

    def name(self, slot: int) -> str:
        return self.machine.run.memory.describe(SHARED_BASE + self.offsets[slot // self.blocks])

    def users(self, group: Group, addresses: Values, loc: Location | None) -> Users:
        """For an instruction that signals barriers."""
        slots, order = self.slots(group, addresses, loc), slice(None)
        starts = run_starts(slots)
        if len(set(slots[starts].tolist())) < len(starts):
            by_slot = np.argsort(slots, kind="stable")
            starts = run_starts(slots := slots[by_slot])
            users = Users(by_slot, group.ids[by_slot], starts, slots[starts])
        else:
            users = Users(order, group.ids, starts, slots[starts])
        for number in distinct(users.slots // self.blocks):
            self.sites.setdefault(number, {})[group.pc] = None
        return users

    def arrive(
        self,
        group: Group,
        users: Users,
        counts: Values,
        sizes: Values | None = None,
        is_relaxed: bool = False,
        drops: bool = False,
    ) -> Values:
        """Each thread first expects `sizes` more bytes. It gets a state: a count above a phase."""
        states = np.zeros(len(group.ids), np.uint64)
        at = np.arange(len(group.ids))[users.order]
        counts = group.spread(counts).astype(np.int64)
        source = Fences.of(group) if is_relaxed else self.clocks
        while at.size:  # more than once only if a phase ends before all have arrived
            sets, state = run_numbers(users.starts, len(at)), self.state[users.slots]
            earlier = counts[at].cumsum() - counts[at]
            left = state["pending"][sets] - (earlier - earlier[users.starts][sets])
            states[at] = np.maximum(left, 0) << 32 | state["phase"][sets]
            fits = (left > 0) | (state["pending"] <= 0)[sets]
            now, users, at = self._part(users, at, fits), self._part(users, at, ~fits), at[~fits]
            if drops:
                self.state["expected"][now.slots] -= now.total(counts)
            expected = None if sizes is None else -now.total(sizes)
            self.note_arrival(now)
            self.signal(now.slots, source.clock(now.ids, now.starts), now.total(counts), expected)
        return states

    def _part(self, users: Users, at: Values, chosen: Values) -> Users:
        if chosen.all():
            return users
        slots = users.slots[run_numbers(users.starts, len(at))[chosen]]
        starts = run_starts(slots)
        return Users(at[chosen], users.ids[chosen], starts, slots[starts])

    def note_arrival(self, users: Users) -> None:
        places = self.machine.places
        slots = users.slots[run_numbers(users.starts, len(users.ids))]
        firsts = run_starts(slots, places["warps"][users.ids])
        warps = places["warps"][places["in_cluster"][users.ids[firsts]]]
        self.came[slots[firsts], warps] = self.state["phase"][slots[firsts]] + 1

    def signal(
        self, slots: Values, clock: Clock | None, arrivals: Values | None, done: Values | None
    ) -> None:
        """Count arrivals, and bytes that are `done`, at some different barriers."""
        state = self.state
        if clock:
            self.clocks.merge(self.gathered, slots, clock)
        if arrivals is not None:
            state["pending"][slots] -= arrivals
        if done is not None:
            state["due"][slots] -= done
        self.machine.run.changes += 1
        if (over := slots[(state["pending"][slots] == 0) & (state["due"][slots] == 0)]).size:
            state["phase"][over] += 1
            state["pending"][over] = state["expected"][over]
            self.released.assign(over, self.gathered[over])
            self._wake(over)

    def _wake(self, over: Values) -> None:
        is_over = np.zeros(len(self.state), bool)
        is_over[over] = True
        polls, self.polls = self.polls, []
        for poll in polls:
            if not (done := is_over.take(poll.slots)).all():
                self.polls.append(poll.where(~done) if done.any() else poll)
            if done.any():
                poll = poll if done.all() else poll.where(done)
                self.clocks.learn(poll.ids, self.released, poll.slots)
                self._resume(poll, np.True_)

    def _resume(self, poll: _Poll, is_over: np.bool_) -> None:
        if is_over:
            self._passed.add(poll.pc)
        poll.finish(self.machine.group(poll.ids, poll.pc), uniform(is_over))
        self.machine.schedule(poll.pc + 1, poll.ids)

    def poll(
        self,
        group: Group,
        addresses: Values,
        parities: Values,
        loc: Location | None,
        finish: Callable[[Group, Values], None],
    ) -> bool:
        """Tell each thread whether the phase of that parity is over. False if any is parked."""
        slots = self.slots(group, addresses, loc)
        done = (self.state["phase"].take(slots) ^ parities.astype(np.int64)) & 1 == 1
        if done.all():
            self.clocks.learn(group.ids, self.released, slots)
            self._passed.add(group.pc)
            finish(group, uniform(np.True_))
            return True
        poll = _Poll(group.pc, group.ids, slots, finish)
        self.polls.append(poll.where(~done) if done.any() else poll)
        if done.any():
            self.clocks.learn(group.ids[done], self.released, slots[done])
            self._resume(poll.where(done), np.True_)
        return False

    def awaited(self) -> Values:
        """For each slot, whether a thread is parked there."""
        found = np.zeros(len(self.state), bool)
        for poll in self.polls:
            found[poll.slots] = True
        return found

    def release(self) -> bool:
        machine, polls, self.polls = self.machine, self.polls, []
        if self._changes != machine.run.changes:
            self._changes, self._fruitless, self.failed = machine.run.changes, 0, {}
        self.failed.update({(poll.pc, int(poll.ids[0])): poll for poll in polls})
        self._fruitless += machine.is_stalled
        if polls and self._fruitless > _MOST_FRUITLESS_POLLS:  # a loop that counts its tries
            report_deadlock(machine, {poll.pc: poll.ids for poll in polls})
        for poll in polls:
            self._resume(poll, np.False_)
        return bool(polls)

    def waits(self, cluster: int) -> Iterator[Wait]:
        clusters = self.machine.places["clusters"]
        polls = [poll.where(clusters[poll.ids] == cluster) for poll in self.failed.values()]
        for pc in sorted({poll.pc for poll in polls if poll.ids.size}):
            here = [poll for poll in polls if poll.pc == pc and poll.ids.size]
            ids, slots = (
                np.concatenate(x) for x in zip(*((p.ids, p.slots) for p in here), strict=True)
            )
            slot = int(slots[np.argmin(ids)])
            state = self.state[slot]
            # Bytes that never come are a cause. So, most often, is a wait that has never ended.
            rank = -2 if state["pending"] <= 0 else 0 if pc in self._passed else -1
            yield Wait(rank, self.machine.code[pc].loc, np.unique(ids), *self._explain(slot))

    def _explain(self, slot: int) -> tuple[str, Related]:
        """What a phase lacks, and who should have brought it."""
        expected, pending, due, phase, _, _ = self.state[slot].item()
        name, code = self.name(slot), self.machine.code
        had = f"{expected - pending} of its {expected} arrival{'s' * (expected != 1)}"
        reason = f"phase {phase} of `{name}` has had {had}"
        if due:
            reason += f", and {due} bytes are due" if due > 0 else f", and {-due} bytes too many"
        if pending > 0 and phase and (self.came[slot] == phase).any():
            absent = self._warps(slot, self.came[slot] == phase)
            reason += f"; it lacks {absent}, which came in the phase before"
        elif pending > 0 and (self.came[slot] > phase).any():
            reason += f", all from {self._warps(slot, self.came[slot] > phase)}"
        if sites := self.sites.get(slot // self.blocks):
            return reason, [
                (at, f"this signals `{name}`") for at in {code[pc].loc: 0 for pc in sites}
            ]
        used = {pc for sites in self.sites.values() for pc in sites}
        unused = {each.loc: 0 for pc, each in enumerate(code) if each.arrives and pc not in used}
        return reason, [(at, "no thread has got to this arrival") for at in list(unused)[:4]]

    def _warps(self, slot: int, chosen: Values) -> str:
        geometry = self.machine.geometry
        ranks, warps = np.divmod(np.flatnonzero(chosen), -(-geometry.threads // WARP_SIZE))
        first = slot % self.blocks // geometry.cluster_size * geometry.cluster_size
        words = []
        for rank in distinct(ranks):
            own = warps[ranks == rank]
            words.append(f"warp{'s' * (len(own) > 1)} {spans(own)}")
            if geometry.cluster_size > 1:
                words[-1] += f" of {self.machine.describe_block(first + rank)}"
        return ", and ".join(words)
