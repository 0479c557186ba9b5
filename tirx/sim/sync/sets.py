"""Threads in sets, such as those that meet at each block's barrier."""

import numpy as np

from tirx.sim.core.lazy import lazy
from tirx.sim.core.machine import Group, Machine
from tirx.sim.core.values import Values, run_lengths, run_starts


class Sets:
    """Each set is a run of `ids`, within one cluster. A loop uses the same sets again and again."""

    def __init__(self, machine: Machine, ids: Values, starts: Values) -> None:
        self.machine, self.ids, self.starts = machine, ids, starts
        self.lengths = run_lengths(starts, len(ids))

    @staticmethod
    def of(group: Group, unit: str) -> "Sets":
        """A set for each of its "warps", "blocks" or "clusters"."""
        if (Sets, unit) not in group.cache:
            group.cache[Sets, unit] = Sets(
                group.machine, group.ids, run_starts(getattr(group, unit))
            )
        found: Sets = group.cache[Sets, unit]
        return found

    def __len__(self) -> int:
        return len(self.starts)

    @lazy
    def numbers(self) -> Values:
        """Each thread's set."""
        return np.arange(len(self)).repeat(self.lengths)

    @lazy
    def clusters(self) -> Values:
        return self.machine.places["clusters"].take(self.ids[self.starts])

    @lazy
    def members(self) -> Values:
        """For each set, which threads of its cluster it has. One more column has none."""
        width = self.machine.geometry.cluster_threads + 1
        members = np.zeros((len(self), width), bool)
        members.put(self.numbers * width + self.machine.places["in_cluster"][self.ids], True)
        return members

    @lazy
    def warps(self) -> tuple[Values, Values]:
        """The set and the number in its cluster of each warp that has a member."""
        places = self.machine.places
        firsts = run_starts(self.numbers, places["warps"][self.ids])
        return self.numbers[firsts], places["warps"][places["in_cluster"][self.ids[firsts]]]
