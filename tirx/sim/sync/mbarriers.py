"""Barriers in shared memory, which count arrivals and the bytes of asynchronous work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.deadlock import report_deadlock
from tirx.sim.core.findings import Related
from tirx.sim.core.machine import Event, Group, Machine, Wait, spans
from tirx.sim.core.values import Values, distinct, uniform
from tirx.sim.sync.clocks import Clock
from tirx.sim.sync.fences import Fences
from tirx.sim.sync.mbarrier_table import MBarrierTable, Users

_MOST_FRUITLESS_POLLS = 2000


@dataclass(frozen=True)
class Polled(Event):
    """Threads have asked whether a phase is over, or have been told after waiting."""

    users: Users
    pc: int
    is_over: bool


@dataclass(frozen=True)
class Arrived(Event):
    users: Users
    sizes: Values  # for each barrier, the bytes that it is to expect


@dataclass(frozen=True)
class PhaseEnded(Event):
    slots: Values


@dataclass(frozen=True)
class _Poll:
    """Threads that found a phase unfinished. `finish` tells them whether it is over."""

    pc: int
    users: Users
    finish: Callable[[Group, Values], None]

    def where(self, mask: Values) -> "_Poll":
        return replace(self, users=self.users.where(mask))


class MBarriers(MBarrierTable):
    """A thread that polls in vain is parked, and told so only when nothing else can happen.

    But each instruction fails at once the first time, which shows if its answer is ignored.
    """

    order = 9

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.sites: dict[int, dict[int, None]] = {}  # the instructions that signal each number
        self.polls: list[_Poll] = []
        self.failed: dict[tuple[int, int], _Poll] = {}  # since anything last changed
        self._passed: set[int] = set()  # the polls that have ever succeeded
        self._refused: set[int] = set()  # those that have failed at once
        self._changes, self._fruitless = -1, 0

    def signallers(self, group: Group, addresses: Values, loc: Location | None) -> Users:
        users = self.users(group, addresses, loc)
        for number in distinct(users.slots // self.blocks):
            self.sites.setdefault(number, {})[group.pc] = None
        return users

    def arrive(
        self,
        users: Users,
        counts: Values,
        sizes: Values,
        is_relaxed: bool,
        drops: bool,
        states: Values | None,
    ) -> None:
        """Each thread first expects `sizes` more bytes. Its state is a count above a phase."""
        pending = self.state["pending"][users.slots]
        at = np.arange(len(users.ids))  # the positions of those that have yet to arrive
        while states is not None or (users.total(counts) > pending).any():
            left = pending[users.which] - _earlier(users, counts)
            if states is not None:
                states[at] = np.maximum(left, 0) << 32 | self.state["phase"][users.used]
            if not (late := (left <= 0) & (pending[users.which] > 0)).any():
                break
            # A phase ends before all have arrived, so the rest arrive in the next.
            counts, sizes = users.group.spread(counts), users.group.spread(sizes)
            self._arrive(users.where(~late), counts[~late], sizes[~late], is_relaxed, drops)
            users, counts, sizes, at = users.where(late), counts[late], sizes[late], at[late]
            pending = self.state["pending"][users.slots]
        self._arrive(users, counts, sizes, is_relaxed, drops)

    def _arrive(
        self, users: Users, counts: Values, sizes: Values, is_relaxed: bool, drops: bool
    ) -> None:
        if drops:
            self.state["expected"][users.slots] -= users.total(counts)
        self.note_arrival(users)
        clock = (Fences.of(self.machine) if is_relaxed else self.clocks).clock(users)
        expected = users.total(sizes)
        self.machine.run.tell(Arrived(self.machine, users, expected))
        self.signal(users.slots, clock, users.total(counts), -expected)

    def note_arrival(self, users: Users) -> None:
        sets, warps = users.warps
        self.came[users.slots[sets], warps] = self.state["phase"][users.slots[sets]] + 1

    def signal(
        self, slots: Values, clock: Clock | None, arrivals: Values | None, done: Values | None
    ) -> None:
        """Count arrivals, and bytes that are `done`, at some different barriers."""
        pending, due = self.state["pending"], self.state["due"]
        if clock:
            self.clocks.merge(self.gathered, slots, clock)
        if arrivals is not None:
            pending[slots] -= arrivals
        if done is not None:
            due[slots] -= done
        self.machine.run.changes += 1
        if (over := slots[pending[slots] | due[slots] == 0]).size:
            self.state["phase"][over] += 1
            pending[over] = self.state["expected"][over]
            self.released.assign(over, self.gathered[over])
            self.machine.run.tell(PhaseEnded(self.machine, over))
            self._wake(over)

    def _wake(self, over: Values) -> None:
        is_over = np.zeros(len(self.state), bool)
        is_over[over] = True
        polls, self.polls = self.polls, []
        for poll in polls:
            if (done := is_over[poll.users.slots]).all():
                self._resume(poll, is_over=True)
            else:
                self._park(poll, done[poll.users.which] if done.any() else done)

    def _park(self, poll: _Poll, done: Values) -> None:
        """All but the threads that are `done`."""
        if done.any():
            self._resume(poll.where(done), is_over=True)
            poll = poll.where(~done)
        self.machine.run.tell(Polled(self.machine, poll.users, poll.pc, False))
        self.polls.append(poll)

    def _tell(self, poll: _Poll, is_over: bool) -> None:
        self.machine.run.tell(Polled(self.machine, poll.users, poll.pc, is_over))
        if is_over:
            self.clocks.learn(poll.users.group, self.released, poll.users.used)
            self._passed.add(poll.pc)
        poll.finish(poll.users.group, uniform(np.bool_(is_over)))

    def _resume(self, poll: _Poll, is_over: bool) -> None:
        self._tell(poll, is_over)
        self.machine.schedule(poll.pc + 1, poll.users.group.ids)

    def poll(
        self,
        group: Group,
        addresses: Values,
        parities: Values,
        loc: Location | None,
        finish: Callable[[Group, Values], None],
    ) -> bool:
        """Tell each thread whether the phase of that parity is over. False if any is parked."""
        poll = _Poll(group.pc, users := self.users(group, addresses, loc), finish)
        phases = self.state["phase"][users.slots]
        phases = phases[users.which] if parities.ndim else phases
        if (done := (phases ^ parities.astype(np.int64)) & 1 == 1).all():
            self._tell(poll, is_over=True)
            return True
        if group.pc not in self._refused and not done.any():
            self._refused.add(group.pc)
            self._tell(poll, is_over=False)
            return True
        self._park(poll, done if parities.ndim or not done.any() else done[users.which])
        return False

    def awaited(self) -> Values:
        """For each slot, whether a thread is parked there."""
        found = np.zeros(len(self.state), bool)
        for poll in self.polls:
            found[poll.users.slots] = True
        return found

    def release(self) -> bool:
        machine, polls, self.polls = self.machine, self.polls, []
        if self._changes != machine.run.changes:
            self._changes, self._fruitless, self.failed = machine.run.changes, 0, {}
        self.failed.update({(poll.pc, int(poll.users.ids[0])): poll for poll in polls})
        self._fruitless += machine.is_stalled
        if polls and self._fruitless > _MOST_FRUITLESS_POLLS:  # a loop that counts its tries
            report_deadlock(machine, {poll.pc: poll.users.group.ids for poll in polls})
        for poll in polls:
            self._resume(poll, is_over=False)
        return bool(polls)

    def waits(self, among: Values) -> Iterator[Wait]:
        waiting: dict[int, dict[int, int]] = {}  # by instruction, each thread's slot
        failed = self.failed.values() if self._changes == self.machine.run.changes else ()
        for poll in (*failed, *self.polls):
            users, here = poll.users, among[poll.users.group.ids]
            for thread, slot in zip(users.group.ids[here], users.used[here], strict=True):
                waiting.setdefault(poll.pc, {})[int(thread)] = int(slot)
        for pc, slots in sorted(waiting.items()):
            slot = slots[min(slots)]
            # Bytes that never come are a cause. So, most often, is a wait that has never ended.
            rank = -2 if self.state["pending"][slot] <= 0 else 0 if pc in self._passed else -1
            yield Wait(rank, pc, np.sort([*slots]), *self._explain(slot))

    def _explain(self, slot: int) -> tuple[str, Related]:
        """What a phase lacks, and who should have brought it."""
        expected, pending, due, phase, _, _ = self.state[slot].item()
        name, code = self.name(slot), self.machine.code
        had = f"{expected - pending} of its {expected} arrival{'s' * (expected != 1)}"
        if pending < 0:
            had = f"{expected - pending} arrivals, and takes only {expected}"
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


def _earlier(users: Users, counts: Values) -> Values:
    """For each thread, the sum of the counts of those before it at its barrier."""
    counts = users.group.spread(counts)[users.order].astype(np.int64)
    sums, earlier = counts.cumsum() - counts, np.empty_like(counts)
    earlier[users.order] = sums - sums[users.starts][users.numbers]
    return earlier
