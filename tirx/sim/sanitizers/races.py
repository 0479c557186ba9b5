"""Finds data races: two accesses to one place, not both reads or both atomic, in no order."""

from collections.abc import Iterator

import numpy as np

from tirx.sim.core.access import READ, WRITE, Scope
from tirx.sim.core.lazy import lazy
from tirx.sim.core.machine import Touch
from tirx.sim.core.values import Values, any_of
from tirx.sim.sanitizers.history import TIME_SHIFT, History
from tirx.sim.sanitizers.reports import report_race
from tirx.sim.sanitizers.shadow import Shadow
from tirx.sim.sanitizers.tables import Accesses, Log, Table
from tirx.sim.sync.clocks import ACQUIRED, SEEN, Clocks


def check(shadow: Shadow, touch: Touch) -> None:
    access, made = touch.access, _Check(shadow, touch)
    is_read, is_strong = access.kind is READ, access.scope != Scope.WEAK
    if is_strong and not shadow.allocation.owner:
        shadow.has_narrow_scopes |= access.scope < Scope.DEVICE
    made.against(shadow.writes)
    if not is_read:
        made.against(shadow.reads)
    if not is_strong or shadow.has_narrow_scopes:
        made.against(shadow.strong_writes)
        if not is_read:
            made.against(shadow.strong_reads)
    if is_read:
        made.record(shadow.strong_reads if is_strong else shadow.reads)
    else:
        made.record(shadow.strong_writes if is_strong else shadow.writes)
    if not is_read and (not is_strong or shadow.has_narrow_scopes):
        made.against_itself()


class _Check:
    """One access, on its way through a shadow."""

    def __init__(self, shadow: Shadow, touch: Touch) -> None:
        self.shadow, self.touch, self.size = shadow, touch, touch.access.size
        self.machine, self.clocks = touch.group.machine, Clocks.of(touch.group)
        self.history = self.machine.launch.state(History)
        self.time = self.history.note(touch.access, touch.group.pc)
        self.span = touch.span[0], touch.span[1] + self.size

    @lazy
    def _shape(self) -> tuple[int, ...]:
        pieces, ids = self.touch.pieces.shape, self.touch.ids.shape
        return ids if pieces in (ids, ()) else np.broadcast_shapes(pieces, ids)

    def _flat(self, values: Values) -> Values:
        if values.shape != self._shape:
            values, given = np.empty(self._shape, values.dtype), values
            values[...] = given
        return values.ravel()

    @lazy
    def pieces(self) -> Values:
        return self._flat(self.touch.pieces)

    @lazy
    def ids(self) -> Values:
        return self._flat(self.touch.ids)

    @lazy
    def who(self) -> Values:
        """Records with no time."""
        touch, cache, places = self.touch, self.touch.group.cache, self.machine.places
        is_plain = touch.agents is None and touch.ids is touch.group.ids
        if is_plain and History in cache:
            return np.asarray(cache[History])
        agents = places["in_cluster"][touch.ids] if touch.agents is None else touch.agents
        who: Values = (
            self.history.clusters(self.machine, touch.ids) << self.history.agent_bits | agents
        )
        if is_plain:
            cache[History] = who
        return who

    def _columns(self) -> Values | slice:
        """The agents that make the access, in any cluster."""
        touch, cache = self.touch, self.touch.group.cache
        if touch.agents is None and "columns" in cache:
            columns: Values | slice = cache["columns"]
            return columns
        agents = touch.group.in_cluster if touch.agents is None else touch.agents
        columns = np.bincount(agents.ravel()).nonzero()[0]
        if columns[-1] - columns[0] == len(columns) - 1:
            columns = slice(columns[0], columns[-1] + 1)
        if touch.agents is None:
            cache["columns"] = columns
        return columns

    def _view(self, earlier: Accesses) -> Values | None:
        access, allocation = self.touch.access, self.touch.allocation
        needs_fence = access.is_async_proxy and access.kind is not WRITE and allocation.has_proxies
        space = ""
        if needs_fence and earlier in (self.shadow.writes, self.shadow.strong_writes):
            space = "shared" if allocation.owner else "global"
        return self.clocks.agents.view(space, access.follows) if space or access.follows else None

    def against(self, earlier: Accesses) -> None:
        if not earlier.tables:
            return
        tables = [each for each in earlier.tables.values() if each.overlaps(self.span)]
        if not tables or ("data-race", self.touch.access.loc) in self.machine.run.findings:
            return
        view = self._view(earlier)
        if earlier.summary:
            floor = self.clocks.floor(self.touch.group)
            if view is not None:
                floor = np.append(floor[view], floor[len(view) :])
            if earlier.summary.is_before(self.span, floor):
                return
        for table in tables:
            for at, records in table.matches(self.pieces, self.size, self.ids):
                self._judge(earlier, table, at, records, view)
            if isinstance(table, Log) and self._is_plain_write:
                table.erase(self.pieces, self.size)

    @property
    def _is_plain_write(self) -> bool:
        return self.touch.access.kind is not READ and self.touch.access.scope == Scope.WEAK

    def _follows(self, ids: Values, records: Values, view: Values | None = None) -> Values:
        """Whether each of `ids` comes after an access."""
        clocks, access = self.clocks, self.touch.access
        times, clusters, agents = self.history.parts(records)
        known: Values = clusters == self.history.clusters(self.machine, ids)
        known &= clocks.knows(ids, agents if view is None else view[agents], times)
        if clocks.flags.size > 1 and (rest := np.flatnonzero(~known)).size:
            # With no acquire, a plain read may still be served from a stale cache, or too soon.
            is_stale = access.kind is READ and not (access.scope or access.skips_cache)
            heard = clocks.heard[ids[rest], ACQUIRED if is_stale else SEEN]
            known[rest] = clocks.flags.covers(heard, clusters[rest], agents[rest], times[rest])
        return known

    def _judge(
        self, earlier: Accesses, table: Table, at: Values, records: Values, view: Values | None
    ) -> None:
        unknown = ~self._follows(self.ids[at], records, view)
        if not any_of(unknown):
            return
        at, records, shadow = at[unknown], records[unknown], self.shadow
        if earlier is shadow.writes:
            at, records = self._unless_harmless(table, at, records, view)
        elif earlier is not shadow.reads and self.touch.access.scope:
            apart = ~self._share_scope(at, records)
            at, records = at[apart], records[apart]
        elif earlier is shadow.strong_writes:
            unseen = ~self._has_seen(at, records)
            at, records = at[unseen], records[unseen]
        if at.size:
            self._report(int(at[0]), records[:1], view)

    def _unless_harmless(
        self, table: Table, at: Values, records: Values, view: Values | None
    ) -> tuple[Values, Values]:
        """Without writes that are gone, and those that stored the very value that this does."""
        touch = self.touch
        if touch.stored is None and view is None:
            return at, records
        # `matches` gave one piece of each run, and these depend on the piece.
        found = table.at(table.latest, self.pieces, self.size)
        at, parts = np.isin(found, records).nonzero()
        records = found[at, parts]
        harmful = ~self._follows(self.ids[at], records, view)
        if touch.stored is not None:
            same = _same(touch.data.take(self.pieces[at]), self._flat(touch.stored)[at])
            times, which = np.unique(records >> TIME_SHIFT, return_inverse=True)
            is_async = np.array([bool(self.history.site(time)[0].operation) for time in times])
            harmful &= ~same | is_async[which]
        places = self.pieces[at] * self.size + parts * table.unit
        for other in self.shadow.writes.tables.values():
            if other.unit > table.unit:
                harmful &= other.latest[places // other.unit] < records
        return at[harmful], records[harmful]

    def _share_scope(self, at: Values, records: Values) -> Values:
        """Whether two strong accesses are each in the other's scope."""
        threads, ids = self.machine.geometry.threads, self.ids[at]
        _, clusters, agents = self.history.parts(records)
        places, holders = self.machine.places, self.clocks.agents.holders[agents]
        is_near = clusters == self.history.clusters(self.machine, ids)
        is_own = is_near & (holders // threads == places["cluster_ranks"][ids])
        scopes = np.minimum(self.history.scopes(records), self.touch.access.scope)
        return np.asarray(scopes >= Scope.DEVICE - is_near.astype(int) - is_own)

    def _has_seen(self, at: Values, records: Values) -> Values:
        """Whether the thread comes after a strong access that found an atomic write done."""
        seen = np.zeros(len(at), bool)
        for strong in (self.shadow.strong_reads, self.shadow.strong_writes):
            for table in strong.tables.values():
                for witnesses, which in self._witnesses(
                    table, at, strong is self.shadow.strong_reads
                ):
                    is_later = witnesses >> TIME_SHIFT >= records[which] >> TIME_SHIFT
                    seen[which[is_later & self._follows(self.ids[at[which]], witnesses)]] = True
        return seen

    def _witnesses(
        self, table: Table, at: Values, is_read: bool
    ) -> Iterator[tuple[Values, Values]]:
        """Records of those pieces, with indices into `at`: all reads, or the last update."""
        pieces = self.pieces[at]
        assert isinstance(table, Log)
        table.file()
        last = table.at(table.latest, pieces, self.size)[:, 0]
        if not is_read:
            times, which = np.unique(last >> TIME_SHIFT, return_inverse=True)
            sites = [self.history.site(time)[0] for time in times]
            last = last * np.array([not (s.is_blind or s.kind is WRITE) for s in sites])[which]
        yield last, np.arange(len(at))
        if is_read and table.displaced:
            theirs, records = map(np.concatenate, zip(*table.displaced, strict=True))
            # A reader that the thread comes after is nearly always in its own cluster.
            mine = self.history.clusters(self.machine, self.ids[at])
            keys = theirs << 24 ^ self.history.parts(records)[1]
            order, wanted = np.argsort(keys), pieces * self.size // table.unit << 24 ^ mine
            low, high = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))
            for turn in range(int((high - low).max())):
                which = np.flatnonzero(low + turn < high)
                yield records[order[high[which] - 1 - turn]], which

    def record(self, accesses: Accesses) -> None:
        table = accesses.of_width(self.size)
        if isinstance(table, Log):
            table.defer(*self.touch.parted_pieces, self.who, self.span, self.time)
        else:
            table.add(self.pieces, self._records, self.span)
        if accesses.summary:
            accesses.summary.note(self.span, self._columns(), self.time, self.clocks.width)
        if isinstance(table, Log):
            self.shadow.make_room(table, accesses.summary, self.clocks)

    @lazy
    def _records(self) -> Values:
        return self._flat(self.who + (self.time << TIME_SHIFT))

    def against_itself(self) -> None:
        """Two threads of the group may write one piece."""
        touch, shadow = self.touch, self.shadow
        table = (shadow.strong_writes if touch.access.scope else shadow.writes).tables[self.size]
        if isinstance(table, Log):
            table.file()
        winners = table.latest.take(self.pieces)
        if any_of(lost := winners != self._records):
            if touch.access.scope:
                lost &= ~self._share_scope(np.arange(len(lost)), winners)
            elif touch.stored is not None:
                values, pieces = self._flat(touch.stored), self.pieces[::-1]
                _, last, which = np.unique(pieces, return_index=True, return_inverse=True)
                lost &= ~_same(values[::-1][last][which][::-1], values)
            if lost.any():
                self._report(at := int(np.argmax(lost)), winners[at : at + 1], None)

    def _report(self, at: int, record: Values, view: Values | None) -> None:
        thread, allocation = self.ids[at : at + 1], self.touch.allocation
        offset = int(self.pieces[at]) * self.size
        if allocation.pages:
            offset = allocation.pages.offset_of(offset)
        element = allocation.describe(offset % allocation.pitch if allocation.owner else offset)
        lacks_fence = view is not None and bool(self._follows(thread, record)[0])
        report_race(self.touch, int(thread[0]), element, record, lacks_fence)


def _same(a: Values, b: Values) -> Values:
    """For each element, whether it has the same bits."""
    first, second = (np.ascontiguousarray(x).view(f"u{min(x.itemsize, 8)}") for x in (a, b))
    return np.asarray((first == second).reshape(len(a), -1).all(axis=1))
