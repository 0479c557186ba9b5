"""An element as it was read, with what had written it."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tirx.debugger.origins.recording import Span, Step, Store, Use
from tirx.debugger.tiles import Index, Tile
from tirx.sim.core.geometry import Geometry


class Writing(NamedTuple):
    """Some bytes that a thread wrote, in a recording that has its statement."""

    span: Span
    key: Hashable
    write: Use | Step
    piece: int  # of a use
    thread: int
    wanted: range


@dataclass(frozen=True, eq=False)
class Element:
    tile: Tile
    index: Index
    text: str
    key: Hashable
    owner: int
    wanted: range  # those of its bytes that are being followed
    store: Store | None = None  # in global memory, its writer, whose recording may not be made yet
    writings: tuple[Writing, ...] = ()  # elsewhere
    is_given: bool = False  # if nothing wrote it, it is an input
    geometry: Geometry | None = None  # None on the host

    @property
    def writer(self) -> tuple[int, int] | None:
        """A time and a thread."""
        if self.store:
            return self.store.time, self.store.thread
        return next(((each.write.time, each.thread) for each in self.writings), None)

    def joined(self, other: "Element") -> "Element":
        """With other bytes of the same element."""
        ends = (self.wanted.start, self.wanted.stop, other.wanted.start, other.wanted.stop)
        writings = tuple(dict.fromkeys(self.writings + other.writings))
        return replace(self, wanted=range(min(ends), max(ends)), writings=writings)


def runs_of(elements: Iterable[Element]) -> Iterator[list[Element]]:
    """Neighbours along one axis that have one writer."""
    run: list[Element] = []
    for each in elements:
        if run and not _follows(each, run):
            yield run
            run = []
        run.append(each)
    if run:
        yield run


def _follows(element: Element, run: list[Element]) -> bool:
    last = run[-1]
    if last.key is not element.key or (last.tile, last.writer) != (element.tile, element.writer):
        return False
    step = np.subtract(element.index, last.index)
    is_alike = len(run) == 1 or np.array_equal(step, np.subtract(run[1].index, run[0].index))
    return bool(is_alike and last.owner == element.owner and step.sum() == np.abs(step).sum() == 1)
