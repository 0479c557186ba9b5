"""Ordering through memory: a release pairs with an acquire that reads what it wrote.

This can order any two threads of a launch, which is too many for vector clocks. So what threads
have heard is a graph, in which a node stands for all the releases that it leads back to. The graph
is searched only when two accesses conflict and no barrier orders them.
"""

from heapq import heappop, heappush

import numpy as np

from tirx.sim.core.access import Scope
from tirx.sim.core.machine import Launch
from tirx.sim.core.values import Values, distinct

# A node has all that `before` has. What it takes from `source` depends on its kind.
JOIN = 0  # all, as far as `scope` lets it
ACQUIRE = 1  # the releases of that place which `thread` pairs with at `scope`
RELEASE = 2  # what `thread` had heard; its own accesses up to `time` come with it, and `clock`

_NODE = np.dtype(
    [
        *((name, np.int32) for name in ("before", "source", "time", "born", "clock")),
        ("thread", np.uint32),
        ("kind", np.int8),
        ("scope", np.int8),
    ]
)
_MOST_SEARCHES = 1024


class Flags:
    """Node 0 has nothing. A node's number is greater than those that it leads to."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.nodes, self.size = launch, np.zeros(64, _NODE), 1
        self.clocks: list[Values] = []
        self.has_narrow_scopes = False
        self._clock_numbers: dict[bytes, int] = {}
        self._searches: dict[int, _Search] = {}

    def add(self, count: int, **fields: Values | int) -> Values:
        if self.size + count > len(self.nodes):
            old, self.nodes = self.nodes, np.zeros(2 * (self.size + count), _NODE)
            self.nodes[: self.size] = old[: self.size]
        new, self.size = self.nodes[self.size : self.size + count], self.size + count
        for name, values in {"scope": Scope.DEVICE, "born": self.launch.now, **fields}.items():
            new[name] = values
        self.has_narrow_scopes |= bool((new["scope"] < Scope.DEVICE).any())
        return np.arange(self.size - count, self.size)

    def keep(self, clock: Values) -> int:
        """A number for a clock. Blocks that run in step have equal ones."""
        if (key := clock.tobytes()) not in self._clock_numbers:
            self._clock_numbers[key] = len(self.clocks)
            self.clocks.append(np.frombuffer(key, clock.dtype))
        return self._clock_numbers[key]

    def join(self, first: Values, second: Values, scope: Scope = Scope.DEVICE) -> Values:
        joined = np.maximum(first, second)
        needed = (second != 0) & (first != second)
        if scope == Scope.DEVICE:
            needed &= first != 0
        if needed.any():
            pairs = first[needed].astype(np.int64) << 32 | second[needed]
            pairs, which = np.unique(pairs, return_inverse=True)
            made = self.add(len(pairs), scope=scope, before=pairs >> 32, source=pairs & 0xFFFFFFFF)
            joined[needed] = made[which]
        return joined

    def join_all(self, nodes: Values, sets: Values, count: int) -> Values:
        """One node for each of `count` sets. `sets` says which each of `nodes` is in."""
        joined, used = np.zeros(count, np.int32), nodes != 0
        pairs = np.unique(sets[used].astype(np.int64) << 32 | nodes[used])
        sets, nodes = pairs >> 32, pairs & 0xFFFFFFFF
        follows = np.diff(sets, prepend=-1) == 0
        heads = nodes.copy()
        heads[follows] = np.arange(self.size, self.size + follows.sum())
        self.add(int(follows.sum()), before=np.roll(heads, 1)[follows], source=nodes[follows])
        joined[sets] = heads  # the last of each set stays
        return joined

    def covers(self, nodes: Values, clusters: Values, agents: Values, times: Values) -> Values:
        """Whether each of `nodes` comes after what an agent of a cluster did at some time."""
        known, order = np.zeros(len(nodes), bool), np.argsort(nodes, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(nodes[order])) + 1):
            if root := int(nodes[part[0]]):
                if len(self._searches) > _MOST_SEARCHES:
                    self._searches.clear()
                if root not in self._searches:
                    self._searches[root] = _Search(self, root)
                known[part] = self._searches[root].covers(clusters[part], agents[part], times[part])
        return known


class _Search:
    """Goes back from one node, the latest first, and only as far as the questions need."""

    def __init__(self, flags: Flags, root: int) -> None:
        self.flags, self.geometry = flags, flags.launch.geometry
        self.clocks: dict[int, Values] = {}  # by cluster
        self.frontier = [(-root, int(Scope.DEVICE), 0)]  # with a reader's scope and block
        self.seen = set(self.frontier)

    def covers(self, clusters: Values, agents: Values, times: Values) -> Values:
        known, steps = np.zeros(len(times), bool), 4
        while True:
            for cluster in distinct(clusters[~known]):
                if (clock := self.clocks.get(cluster)) is not None:
                    asked = (clusters == cluster) & (agents < len(clock))
                    known[asked] = times[asked] <= clock[agents[asked]]
            if known.all() or not self._goes_back_to(earliest := int(times[~known].min())):
                return known
            for _ in range(steps := 4 * steps):
                if not self._goes_back_to(earliest):
                    break
                self._step()

    def _goes_back_to(self, time: int) -> bool:
        return bool(self.frontier and self.flags.nodes["born"][-self.frontier[0][0]] >= time)

    def _visit(self, node: int, reach: int, reader: int) -> None:
        state = -node, reach, reader if self.flags.has_narrow_scopes else 0
        if node and state not in self.seen:
            self.seen.add(state)
            heappush(self.frontier, state)

    def _step(self) -> None:
        node, reach, reader = heappop(self.frontier)
        before, source, time, _, clock, thread, kind, scope = self.flags.nodes[-node].item()
        block, narrowed = thread // self.geometry.threads, min(reach, scope)
        self._visit(before, reach, reader)
        if kind != RELEASE:
            self._visit(source, narrowed, block if kind == ACQUIRE else reader)
        elif narrowed >= self._distance(reader, block):
            self._learn(thread, time, self.flags.clocks[clock])
            self._visit(source, Scope.DEVICE, 0)

    def _distance(self, first: int, second: int) -> Scope:
        if first == second:
            return Scope.BLOCK
        size = self.geometry.cluster_size
        return Scope.CLUSTER if first // size == second // size else Scope.DEVICE

    def _learn(self, thread: int, time: int, clock: Values) -> None:
        cluster, agent = divmod(thread, self.geometry.cluster_threads)
        shorter, longer = sorted((self.clocks.get(cluster, clock), clock), key=len)
        joined = self.clocks[cluster] = longer.copy()
        np.maximum(joined[: len(shorter)], shorter, out=joined[: len(shorter)])
        joined[agent] = max(joined[agent], time)
