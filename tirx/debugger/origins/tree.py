"""The origin of a value, as a tree that grows as it is opened.

A compiler's own temporaries are passed through, and neighbours that one store wrote stand together.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.debugger.inspection import UNWRITTEN, number_text, text_of
from tirx.debugger.movements import HOST
from tirx.debugger.naming import Naming
from tirx.debugger.origins.elements import Element, Writing, runs_of
from tirx.debugger.origins.flows import Read, overlap
from tirx.debugger.origins.recording import Recording, Span, Step, Store
from tirx.debugger.origins.sources import hits, sources_of
from tirx.debugger.pauses import Pause
from tirx.debugger.storage import Region, Scalar
from tirx.debugger.symbols import Symbols
from tirx.debugger.tiles import Index, Tile
from tirx.diagnostics import Location, error
from tirx.sim.core.values import NumpyType

_KEPT_RECORDINGS, _MOST_INPUTS, _MOST_READS = 3, 96, 4096


@dataclass(eq=False)
class Origin:
    """Elements that were read together, and that one statement of one thread had written."""

    _origins: "Origins"
    _elements: list[Element]
    has_more: bool = field(default=False, init=False)  # inputs that there is no room for

    @property
    def name(self) -> str:
        first, last = self._elements[0], self._elements[-1]
        ends = zip(first.index, last.index, strict=True)
        return first.tile.describe([a if a == b else range(a, b + 1) for a, b in ends])

    @property
    def values(self) -> list[str]:
        return [each.text for each in self._elements]

    @property
    def loc(self) -> Location | None:
        first = self._elements[0]
        if first.store:
            return first.store.access.loc
        writes = (each.write for each in first.writings)
        return next((e.stmt.loc if isinstance(e, Step) else e.access.loc for e in writes), None)

    @property
    def who(self) -> str:
        """Empty if nothing wrote it."""
        first = self._elements[0]
        if first.writer is None:
            return ""
        thread, geometry = first.writer[1], first.geometry
        if first.store:
            geometry = None if first.store.launch == HOST else first.store.geometry
        return geometry.describe_thread(thread) if geometry else "the host"

    @property
    def _identity(self) -> object:
        return self.name, self.values, self.who, self.loc

    @property
    def is_one_of_many(self) -> bool:
        return any(each.store and each.store.is_one_of_many for each in self._elements)

    @property
    def story(self) -> str:
        first = self._elements[0]
        if not self.who:
            return "an input" if first.is_given else "nothing wrote it"
        write = first.store or first.writings[0].write
        operation = "" if isinstance(write, Step) else write.access.operation
        writer = f"{operation} that {self.who} started" if operation else self.who
        return f"{'last ' * self.is_one_of_many}written by {writer}"

    @property
    def has_inputs(self) -> bool:
        """It may have. To be sure can take a replay."""
        return bool(self.inputs if self.is_open else self.who)

    @property
    def is_open(self) -> bool:
        return "inputs" in vars(self)

    @property
    def is_given(self) -> bool:
        return self._elements[0].is_given

    @property
    def is_at_hand(self) -> bool:
        """Whether its inputs can be found with no replay."""
        store = self._elements[0].store
        return store is None or self._origins.has_recorded(store)

    @cached_property
    def inputs(self) -> list["Origin"]:
        found, is_cut = self._origins.inputs_of(self._elements)
        while len(found) == 1 and found[0]._identity == self._identity:  # a copy onto itself
            found, is_cut = self._origins.inputs_of(found[0]._elements)
        self.has_more = is_cut or len(found) > _MOST_INPUTS
        return found[:_MOST_INPUTS]


class Origins:
    def __init__(self, symbols: Symbols, max_steps: int | None = None) -> None:
        self._symbols, self._max_steps = symbols, max_steps
        self._naming, self._recordings = Naming(symbols), list[Recording]()
        self._ends: dict[Span, Recording] = {}  # the last one that gave a tree its root
        self.replays = 0

    def of_result(self, name: str, index: Index) -> Origin:
        """Of an element of a parameter, after the run."""
        params = self._symbols.replay.module.entry.params
        tensor = next((e for e in params if isinstance(e, ir.Tensor) and e.name == name), None)
        if tensor is None or (tile := self._naming.tile(tensor)) is None:
            raise error("bad-call", f"`{name}` is not one of the program's tensors")
        if len(index) != len(tile.shape) or not all(
            map(range.__contains__, map(range, tile.shape), index)
        ):
            message = f"`{name}` has shape {tile.shape}, so it has no element {list(index)}"
            raise error("out-of-bounds", message)
        recording = self._up_to(Span(HOST + 1, 0, is_whole_run=True))
        if recording.is_cut_short:
            raise error(
                "step-limit", "this run is too long to replay here", help="use `tirx.debug`"
            )
        offset, size = int(tile.places(index)[0]), tile.dtype.itemsize
        data = recording.globals[key := recording.key(tensor)].data[offset : offset + size]
        text, store = number_text(data.view(tile.dtype)[0]), recording.last_store(key, offset)
        is_given = recording.globals[key].is_constant
        wanted = range(offset, offset + size)
        return Origin(self, [Element(tile, index, text, key, 0, wanted, store, (), is_given)])

    def of_value(self, value: object, pause: Pause) -> Origin:
        """Of a variable or an element, as it is at a pause."""
        if not isinstance(value, Scalar | Region) or (isinstance(value, Region) and value.shape):
            hint = "name a variable, or one element such as `C[3, 5]`"
            raise error("bad-call", "only one stored value has an origin", help=hint)
        key, owner, offset, size = value.place
        is_global = isinstance(value, Region) and not value.allocation.owner
        thread = int(value.threads[0])
        span = Span(pause.launch, thread, statements=pause.statements, is_whole_run=is_global)
        recording, wanted = self._up_to(span), range(offset, offset + size)
        tile = Tile(value.name, np.dtype(np.uint8), ())
        if isinstance(value, Region) and is_global:
            key, is_given = recording.key(key), value.allocation.is_constant
            store = recording.last_store(key, offset) if key in recording.globals else None
            element = Element(tile, (), text_of(value), key, 0, wanted, store, (), is_given)
        else:
            element = self._private(
                recording, recording.time, tile, (), text_of(value), key, owner, wanted
            )
        return Origin(self, [element])

    def has_recorded(self, store: Store) -> bool:
        return self._find(store.launch, store.thread, store.time) is not None

    def _record(self, span: Span) -> Recording:
        self.replays += 1
        made = Recording(self._symbols, span, self._max_steps)
        self._recordings = [made, *self._recordings][:_KEPT_RECORDINGS]
        return made

    def _up_to(self, span: Span) -> Recording:
        if span not in self._ends:
            self._ends = {span: self._record(span)}
        return self._ends[span]

    def _find(self, launch: int, thread: int, time: int) -> Recording | None:
        known = (*self._recordings, *self._ends.values())
        own = (each for each in known if each.span.launch == launch and thread in each.threads)
        return next((each for each in own if each.start <= time < each.time), None)

    def _recording(self, launch: int, thread: int, time: int) -> Recording:
        """One that has what a thread's cluster did at a time."""
        if found := self._find(launch, thread, time):
            return found
        is_new = not any(e.span.launch == launch and thread in e.threads for e in self._recordings)
        if is_new and (whole := self._record(Span(launch, thread))).start <= time:
            return whole
        return self._record(Span(launch, thread, time))

    def _writings(
        self, recording: Recording, time: int, key: Hashable, owner: int, wanted: range
    ) -> Iterator[Writing]:
        """The last writes before a time of each of some bytes."""
        left, span = set(wanted), recording.span
        while True:
            for write in recording.writes_before(key, time):
                for piece, thread, written in hits(write, owner, wanted, recording.geometry):
                    if own := sorted(left.intersection(written)):
                        left.difference_update(own)
                        yield Writing(span, key, write, piece, thread, range(own[0], own[-1] + 1))
                if not left:
                    return
            if not recording.start or not recording.is_ever_written(key):
                return
            time = min(time, recording.start)
            recording = self._recording(span.launch, span.thread, time - 1)

    def _private(
        self,
        recording: Recording,
        time: int,
        tile: Tile,
        index: Index,
        text: str,
        key: Hashable,
        owner: int,
        wanted: range,
    ) -> Element:
        """One of a block's or a thread's. A variable that the kernel never sets is the host's."""
        writings = tuple(self._writings(recording, time, key, owner, wanted))
        is_given = isinstance(key, ir.Var) and not isinstance(key, ir.Tensor)
        geometry = None if recording.span.launch == HOST else recording.geometry
        text = text if writings or is_given else UNWRITTEN
        return Element(tile, index, text, key, owner, wanted, None, writings, is_given, geometry)

    def inputs_of(self, elements: list[Element]) -> tuple[list[Origin], bool]:
        """Also whether there may be more, which were too far to look for."""
        found: dict[Hashable, Element] = {}
        pending = [w for each in elements for w in self._all_writings(each)][::-1]
        seen, dtype = set[Writing](), elements[0].tile.dtype
        while pending and len(seen) < _MOST_READS:
            item = pending.pop()
            if isinstance(item, Element):
                key = item.key, item.owner, item.index, item.tile.name, item.writer
                found[key] = found[key].joined(item) if key in found else item
            elif item not in seen:
                seen.add(item)
                recording = self._recording(item.span.launch, item.thread, item.write.time)
                reads = sources_of(item, recording.geometry)
                more = [e for read in reads for e in self._resolved(recording, read, dtype)]
                pending += reversed(more)
        return [Origin(self, run) for run in runs_of(found.values())], bool(pending)

    def _all_writings(self, element: Element) -> Iterable["Writing | Element"]:
        if not (store := element.store):
            return element.writings
        recording = self._recording(store.launch, store.thread, store.time)
        return self._writings(recording, store.time + 1, element.key, 0, element.wanted)

    def _resolved(
        self, recording: Recording, read: Read, reader: NumpyType
    ) -> Iterator["Writing | Element"]:
        """The user's elements that a read has, or else the writes of a compiler's temporary."""
        key, use, threads = read.key, read.use, recording.geometry.threads
        if use is None:
            assert isinstance(key, ir.Var)
            is_users = self._symbols.is_users(key) or not recording.is_ever_written(key)
        else:
            is_users = self._naming.holder(use.allocation, read.wanted.start).is_users
        if not is_users:
            yield from self._writings(recording, read.time, key, read.owner, read.wanted)
            return
        at = read.wanted.start
        while at < read.wanted.stop:
            if use is None:
                assert isinstance(key, ir.Var)
                lanes = (key.dtype.lanes,) * (key.dtype.lanes > 1)
                tile = Tile(self._symbols.name_of(key), numpy_type(key.dtype), lanes)
                index: Index = tile.index_at(at) or ()
            else:
                (tile, _, _), index = self._naming.element(use.allocation, at, read.owner % threads)
            dtype = tile.dtype
            if use and use.allocation.naming:  # tensor memory has no type of its own
                dtype = read.dtype or (reader if reader.itemsize == len(read.wanted) else dtype)
            whole = range(start := at - at % dtype.itemsize, start + dtype.itemsize)
            data = read.data[max(whole.start - read.start, 0) : whole.stop - read.start]
            text = (
                number_text(data.view(dtype)[0])
                if len(data) == len(whole)
                else data.tobytes().hex()
            )
            wanted, at = overlap(whole, read.wanted), whole.stop
            if use is None or use.allocation.owner:
                yield self._private(
                    recording, read.time, tile, index, text, key, read.owner, wanted
                )
            else:
                item = max(whole.start - read.start, 0) // use.allocation.itemsize
                store = (
                    None
                    if use.stores is None
                    else recording.store_of(int(use.stores[read.piece, item]))
                )
                text = "a partial result" if store and store.time == use.time else text
                is_given = not use.allocation.is_fresh
                yield Element(tile, index, text, key, 0, wanted, store, (), is_given)
