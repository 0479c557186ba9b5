"""A machine's mbarriers. Each has a slot in a few arrays, so all blocks' are handled at once."""

from functools import cached_property
from typing import NoReturn

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core import memory
from tirx.sim.core.access import WRITE, Access
from tirx.sim.core.addresses import RANK_SHIFT, SHARED_BASE
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.values import Values, distinct, extremes, run_starts
from tirx.sim.sync.clocks import Clock, Clocks
from tirx.sim.sync.clusters import Peers
from tirx.sim.sync.sets import Sets

_WORD = np.dtype(np.uint64)
_PLACES = 1 << RANK_SHIFT - 3
_LARGEST_COUNT = (1 << 20) - 1
_FIELDS = "expected", "pending", "due", "phase", "made_at", "maker"


class Users(Sets):
    """The threads of a group, in a set for each barrier. `used` has each thread's slot."""

    def __init__(self, group: Group, used: Values) -> None:
        self.group, self.used = group, used
        self.order: Values | slice = slice(None)  # of the threads' positions in the group
        starts = run_starts(used)
        if len(set(used[starts].tolist())) < len(starts):
            self.order = np.argsort(used, kind="stable")
            starts = run_starts(used[self.order])
        super().__init__(group.machine, group.ids[self.order], starts)
        self.slots = used[self.order][starts]
        self.checked_at: set[int] = set()  # the instructions that have seen them made

    def where(self, mask: Values) -> "Users":
        return Users(self.group.where(mask), self.used[mask])

    @cached_property
    def which(self) -> Values:
        """For each thread of the group, an index into `slots`."""
        which = np.empty_like(self.numbers)
        which[self.order] = self.numbers
        return which

    @cached_property
    def are_remote(self) -> bool:
        return bool((self.used % len(self.machine.blocks) != self.group.blocks).any())

    def total(self, values: Values) -> Values:
        """The sum for each barrier."""
        if not values.ndim:
            return self.lengths * int(values)
        return np.add.reduceat(values[self.order].astype(np.int64), self.starts)


class MBarrierTable(Component):
    """A barrier's slot is its number times the number of blocks, plus its block. 0 is no number."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.clocks, self.blocks = Clocks.of(machine), len(machine.blocks)
        self.numbers, self.offsets = np.zeros(_PLACES, np.int32), [0]
        self.state = np.zeros(self.blocks, [(name, np.int64) for name in _FIELDS])
        self.gathered, self.released = Clock.empty(self.blocks), Clock.empty(self.blocks)
        warps = int(machine.places["warps"][machine.geometry.cluster_threads - 1]) + 1
        self.came = np.zeros((self.blocks, warps), np.int32)  # the last phase of each warp, plus 1
        self._made_by: dict[int, Location | None] = {}  # by time

    def name(self, slot: int) -> str:
        return self.machine.run.memory.describe(SHARED_BASE + self.offsets[slot // self.blocks])

    def _find(self, group: Group, addresses: Values, loc: Location | None) -> tuple[Values, Values]:
        """The index of each address among its block's words, and that block."""
        offsets, size = addresses - SHARED_BASE, self.machine.geometry.cluster_size
        lowest, highest = extremes(offsets)
        if lowest < 0 or highest >= size << RANK_SHIFT or (offsets & 7).any():
            self._refuse(group, addresses, (offsets < 0) | (offsets >= size << RANK_SHIFT), loc)
        owners = group.blocks + (offsets >> RANK_SHIFT) - group.cluster_ranks
        return offsets >> 3 & _PLACES - 1, owners

    def _refuse(
        self, group: Group, addresses: Values, bad: Values, loc: Location | None
    ) -> NoReturn:
        run, before = group.run, len(group.run.findings)
        memory.check(group, addresses, Access("uses", _WORD, loc))
        for found in list(run.findings.values())[before:]:
            run.halt(found.code, loc, found.message)
        who, (address,) = group.first(bad, addresses)
        name = run.memory.describe(address)
        if run.memory.split(address)[0].owner != "block":
            message = f"{who} uses `{name}` as an mbarrier, and it is not in shared memory"
            run.halt("out-of-bounds", loc, message)
        hint = "call `T.ptx.mbarrier.init` in one thread, and then `T.cuda.cta_sync()`"
        message = f"{who} uses the mbarrier `{name}` before it is set up"
        run.halt("uninitialized-read", loc, message, hint)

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
        self.state[slots], self.came[slots], self._made_by[now] = 0, 0, loc
        self.state["expected"][slots] = self.state["pending"][slots] = counts
        self.state["made_at"][slots], self.state["maker"][slots] = now, group.in_cluster
        self.gathered.clear(slots)
        self.released.clear(slots)

    def _make_room(self, count: int) -> None:
        if count > 0:
            count = max(count, len(self.state))
            self.state = np.append(self.state, np.zeros(count, self.state.dtype))
            self.came = np.pad(self.came, ((0, count), (0, 0)))
            self.gathered.extend(count)
            self.released.extend(count)

    def users(self, group: Group, addresses: Values, loc: Location | None) -> Users:
        """Stops the run unless each address has a barrier."""
        key = Users, len(self._made_by), int(addresses.flat[0]), int(addresses.flat[-1])
        known, users = group.cache.get(key, (None, None))
        if known is None or known.shape != addresses.shape or (known != addresses).any():
            words, owners = self._find(group, addresses, loc)
            users = Users(group, self.numbers.take(words) * self.blocks + owners)
            if not self.state["expected"][users.slots].all():
                self._refuse(group, addresses, self.state["expected"][users.used] == 0, loc)
            group.cache[key] = addresses, users
        assert isinstance(users, Users)
        if users.are_remote:
            name = self.name(int(users.slots[0]))
            Peers.of(group).visit(group.ids, users.used % self.blocks, loc, name, is_signal=True)
        if group.pc not in users.checked_at and group.run.sanitizer:
            users.checked_at.add(group.pc)
            self._check_made(group, users.used, loc)
        return users

    def _check_made(self, group: Group, slots: Values, loc: Location | None) -> None:
        makers, times = self.state["maker"][slots], self.state["made_at"][slots]
        if (known := self.clocks.knows(group.ids, makers, times)).all():
            return
        who, (slot, maker, time, thread) = group.first(~known, slots, makers, times, group.ids)
        other = self.machine.describe(thread - thread % self.clocks.threads + maker)
        name, is_own = (
            self.name(slot),
            slot % self.blocks == thread // self.machine.geometry.threads,
        )
        message = f"{who} uses `{name}`, which {other} initializes with nothing to order the two"
        hint = f"put a {'block' if is_own else 'cluster'} barrier after the initialization"
        related = [(self._made_by[time], f"{other} initializes `{name}` here")]
        group.run.report("data-race", loc, message, hint, related)
