"""Who makes accesses: threads, and the engines that work for them.

Each agent of a cluster has a number, which is its column in a clock. Threads come first, and the
rest get theirs on first use. All clusters of a launch number them alike.
"""

import numpy as np

from tirx.sim.core.machine import Launch
from tirx.sim.core.values import Values

NOBODY = -1


class Agents:
    def __init__(self, launch: Launch) -> None:
        self.threads = launch.geometry.cluster_threads
        self.holders = np.arange(self.threads)  # the thread that each works for, or NOBODY
        self.unfenced = np.arange(self.threads)  # those that use the generic proxy
        self._of_kind: dict[str, Values] = {}
        self._named: dict[object, int] = {}
        self._views: dict[tuple[str, str], Values] = {}
        self._twins: dict[str, Values] = {}

    def __len__(self) -> int:
        return len(self.holders)

    def _add(self, holders: Values) -> Values:
        self.holders = np.append(self.holders, holders)
        self._views.clear()
        return np.arange(len(self) - len(holders), len(self))

    def working_for(self, kind: str, holders: Values, is_generic: bool = False) -> Values:
        """The agent of one kind that each of these threads has."""
        table = self._of_kind.setdefault(kind, np.full(self.threads, NOBODY))
        if (found := table[holders]).min(initial=0) == NOBODY:
            new = np.unique(holders[found == NOBODY])
            table[new] = self._add(new)
            if is_generic:
                self.unfenced = np.append(self.unfenced, table[new])
            return table[holders]
        return found

    def of_kind(self, kind: str) -> Values:
        table = self._of_kind.get(kind, self.holders[:0])
        agents: Values = table[table != NOBODY]
        return agents

    def named(self, key: object) -> int:
        """An agent that is no thread's, such as the copies that complete on one mbarrier."""
        if key not in self._named:
            self._named[key] = int(self._add(np.array([NOBODY]))[0])
        return self._named[key]

    def twins(self, space: str) -> Values:
        """For each of `unfenced`, a column for those of its writes that a proxy fence follows."""
        known = self._twins.get(space, self.unfenced[:0])
        if len(known) < len(self.unfenced):
            new = self._add(self.holders[self.unfenced[len(known) :]])
            known = self._twins[space] = np.append(known, new)
        return known

    def view(self, space: str, queue: str) -> Values:
        """For each agent, the column that decides whether an access comes after its work.

        One in the async proxy needs a fence after generic writes to `space`. One that is in order
        with `queue` needs only to come after the thread that started the earlier work.
        """
        if (space, queue) not in self._views:
            twins = self.twins(space) if space else None
            columns = np.arange(len(self))
            if twins is not None:
                columns[self.unfenced] = twins
            ordered = self.of_kind(queue)
            columns[ordered] = self.holders[ordered]
            self._views[space, queue] = columns
        return self._views[space, queue]
