"""What can be seen at a pause: each thread's calls, and where each warp is."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.debugger.frames import Frame, Surroundings
from tirx.debugger.moment import ENDED, MBarrier, Moment
from tirx.debugger.movements import HOST
from tirx.debugger.pauses import Pause
from tirx.debugger.symbols import Calls, Symbols, calls_of
from tirx.diagnostics import Location, error
from tirx.sim.core.geometry import Extents, Geometry
from tirx.sim.core.machine import spans


@dataclass(frozen=True)
class Warp:
    """Those of a warp's lanes that are at one place."""

    thread: int  # the chosen one if that is among them, or else the first
    name: str
    loc: Location | None  # None if they have ended
    wait: str  # what they wait for, if anything


@dataclass(frozen=True)
class Scene:
    symbols: Symbols
    surroundings: Surroundings
    pause: Pause
    moment_of: Callable[[int], Moment]  # a thread of the batch

    @property
    def moment(self) -> Moment:
        return self.moment_of(self.pause.thread)

    @property
    def geometry(self) -> Geometry:
        return self.moment.launch.geometry

    @property
    def position(self) -> tuple[int, int, int]:
        """The chosen block, counted through the grid with x the fastest; its warp; its lane."""
        geometry = self.geometry
        block, rank = divmod(self.pause.thread, geometry.threads)
        index = [int(geometry.block_index(np.asarray(block), axis)) for axis in range(3)]
        return int(np.ravel_multi_index(index, geometry.grid, order="F")), *divmod(rank, WARP_SIZE)

    def describe(self, thread: int) -> str:
        return "the host" if self.pause.launch == HOST else self.geometry.describe_thread(thread)

    def _position(self, thread: int) -> tuple[int, Calls]:
        pause, moment = self.pause, self.moment_of(thread)
        pc, code = moment.pc_of(thread), moment.launch.code
        if thread == pause.culprit and pause.pc is not None:
            return pause.pc, calls_of(pause.finding.loc if pause.finding else code[pause.pc].loc)
        if pause.stop and pc == pause.pc:
            return pc, pause.stop.calls
        return pc, () if pc == ENDED else calls_of(code[pc].loc)

    def frames(self, thread: int | None = None) -> list[Frame]:
        """The innermost first. A thread that has ended has none, but the host keeps its own."""
        thread = self.pause.thread if thread is None else thread
        if thread not in self.pause.batch:
            return []
        (pc, calls), moment = self._position(thread), self.moment_of(thread)
        if pc == ENDED and self.pause.launch != HOST:
            return []
        visible = self.symbols.visible_at(None if pc == ENDED else moment.launch.code[pc])
        calls, threads = calls or calls_of(self.symbols.replay.module.entry.loc), np.array([thread])
        return [
            Frame(self.symbols, self.surroundings, moment, threads, calls[:depth], visible)
            for depth in range(len(calls), 0, -1)
        ]

    def frame(self, depth: int = 0) -> Frame:
        """One of the chosen thread's."""
        if not (frames := self.frames()):
            raise error("bad-call", f"{self.describe(self.pause.thread)} has ended")
        return frames[min(max(depth, 0), len(frames) - 1)]

    def lanes(self, frame: Frame) -> list[Frame | None]:
        """The same call in each lane of its warp, if that lane is in it."""

        def call(frame: Frame) -> object:
            return self.symbols.lines_of(frame.calls[:-1]), frame.functions

        thread, size = int(frame.threads[0]), self.geometry.threads
        first, end = thread - thread % size % WARP_SIZE, thread - thread % size + size
        stacks = map(self.frames, range(first, min(first + WARP_SIZE, end)))
        return [
            next((each for each in stack if call(each) == call(frame)), None) for stack in stacks
        ]

    def warps(self) -> list[Warp]:
        """Those of the chosen thread's cluster."""
        threads, size = self.moment.threads, self.geometry.threads
        firsts = (block + at for block in threads[::size] for at in range(0, size, WARP_SIZE))
        return [part for first in firsts for part in self._parts(first)]

    def _parts(self, first: int) -> Iterator[Warp]:
        moment, size = self.moment, self.geometry.threads
        block, rank = divmod(first, size)
        lanes = range(first, first + min(WARP_SIZE, size - rank))
        parts: dict[tuple[Location | None, str], list[int]] = {}
        for thread in lanes:
            pc, calls = self._position(thread)
            loc = None if pc == ENDED else calls[-1] if calls else self.symbols.replay.module.loc
            parts.setdefault((loc, moment.waits.get(thread, "")), []).append(thread)
        for (loc, wait), own in parts.items():
            name = f"{self.geometry.describe_block(block)}, warp {rank // WARP_SIZE}"
            if len(own) < len(lanes):
                numbers = np.array(own) - first
                name += f", lane{'s' * (len(own) > 1)} {spans(numbers)}"
            thread = self.pause.thread if self.pause.thread in own else own[0]
            yield Warp(thread, "the host" if moment.launch.is_host else name, loc, wait)

    def mbarriers(self, thread: int) -> list[tuple[str, MBarrier]]:
        """Those of a thread's block."""
        moment, block = self.moment_of(thread), thread // self.geometry.threads
        own = sorted(address for owner, address in moment.mbarriers if owner == block)
        return [(moment.memory.describe(each), moment.mbarriers[block, each]) for each in own]

    def thread_at(
        self,
        block: int | tuple[int, ...] | None = None,
        warp: int | None = None,
        thread: int | tuple[int, ...] | None = None,
    ) -> int:
        """What is not given stays as it is. With a `warp`, `thread` is a lane."""
        if self.pause.launch == HOST:
            raise error("bad-call", "no kernel is running here; stop in one to choose a thread")
        geometry = self.geometry
        number, rank = divmod(self.pause.thread, geometry.threads)
        if block is not None:
            number = geometry.block_number(_number(block, geometry.grid, "grid", "block"))
        if warp is not None:
            warps = -(-geometry.threads // WARP_SIZE)
            first = WARP_SIZE * _number(warp, (warps, 1, 1), "block", "warp")
            lanes = min(WARP_SIZE, geometry.threads - first)
            lane = min(rank % WARP_SIZE, lanes - 1) if thread is None else thread
            rank = first + _number(lane, (lanes, 1, 1), "warp", "lane")
        elif thread is not None:
            rank = _number(thread, geometry.block, "block", "thread")
        return number * geometry.threads + rank


def _number(given: int | tuple[int, ...], extents: Extents, whole: str, part: str) -> int:
    """Counting through all axes, with x the fastest."""
    with suppress(ValueError, TypeError):
        if isinstance(given, tuple):
            return int(
                np.ravel_multi_index((*given, 0, 0)[: max(len(given), 3)], extents, order="F")
            )
        if 0 <= operator.index(given) < prod(extents):
            return given
    count = " by ".join(str(n) for at, n in enumerate(extents) if n > 1 or not at)
    raise error("bad-call", f"there is no {part} {given!r}: the {whole} has {count}")
