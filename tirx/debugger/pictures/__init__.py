"""Pictures of what one block does, as plain data for a view to draw."""

from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from io import StringIO

from tirx import ir
from tirx.debugger.movements import Movements
from tirx.debugger.naming import Naming
from tirx.debugger.pictures.accesses import AccessLog
from tirx.debugger.pictures.grids import Picture
from tirx.debugger.pictures.layouts import layouts_of
from tirx.debugger.pictures.timeline import Timeline, TimelineLog
from tirx.debugger.symbols import Symbols
from tirx.driver.vector_profile import with_wide_accesses
from tirx.sim.core.findings import Halt
from tirx.sim.core.machine import (
    Event,
    Finished,
    Group,
    Instruction,
    Machine,
    Started,
    Touch,
)

_MOST_LAUNCHES = 4


@dataclass(frozen=True)
class Pictures:
    block: int
    blocks: int  # in the largest launch
    timelines: list[Timeline]
    layouts: list[Picture]
    accesses: list[Picture]


class _Chosen(Movements):
    """Passes on what one block of each of the first launches does."""

    def __init__(self, naming: Naming, block: int, launches: int) -> None:
        super().__init__()
        self.block, self.blocks, self._last = block, 0, launches
        self.accesses, self.logs = AccessLog(naming), dict[int, TimelineLog]()  # by launch
        self._log: TimelineLog | None = None

    def executed(self, group: Group, instruction: Instruction) -> None:
        if self._log:
            self._log.executed(group, instruction)

    def accessed(self, touch: Touch) -> None:
        if self._log:
            self._log.accessed(touch)
            self.accesses.note(touch, self._log.block)

    def happened(self, event: Event) -> None:
        if isinstance(event, Finished) and self._log and self.launch_number == self._last:
            raise Halt
        super().happened(event)
        if isinstance(event, Started) and not event.machine.is_host:
            self._start(event.machine)
        elif isinstance(event, Finished):
            self._log = None
        elif self._log:
            self._log.happened(event)

    def _start(self, machine: Machine) -> None:
        if self.launch_number > self._last:
            raise Halt
        geometry = machine.geometry
        self.blocks = max(self.blocks, count := geometry.clusters * geometry.cluster_size)
        if self.block < count and (block := geometry.block_number(self.block)) in machine.blocks:
            self._log = self.logs[self.launch_number] = TimelineLog(machine, block)


def pictures_of(
    symbols: Symbols, block: int, max_steps: int | None, sanitize: bool = False
) -> Pictures:
    """`block` counts through the grid, with x the fastest. With `sanitize`, races are marked."""
    naming, replay = Naming(symbols), symbols.replay
    launches = list(ir.find(replay.module.entry, ir.DeviceEntry | ir.Launch))
    loops = ir.find(replay.module.entry, ir.For | ir.While)
    repeats = any(ir.contains(each, ir.DeviceEntry | ir.Launch) for each in loops)
    chosen = _Chosen(
        naming, block, _MOST_LAUNCHES if repeats else min(len(launches), _MOST_LAUNCHES)
    )
    if launches:
        replay = replace(replay, module=with_wide_accesses(replay.module) or replay.module)
        with redirect_stdout(StringIO()):
            replay.run(chosen, sanitize=sanitize, max_steps=max_steps)
    timelines = [log.timeline(launch) for launch, log in chosen.logs.items() if log.has_events]
    return Pictures(
        block, chosen.blocks, timelines, layouts_of(symbols, naming), chosen.accesses.pictures()
    )
