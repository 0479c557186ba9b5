"""A point at which a run has stopped, and how one is made of the event that a runner is at."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from tirx.debugger.inspection import number_text
from tirx.debugger.movements import HOST
from tirx.debugger.runner import Runner
from tirx.debugger.symbols import Stop, calls_of
from tirx.debugger.watches import Write
from tirx.diagnostics import Diagnostic, Label, error
from tirx.sim.core.machine import Reported
from tirx.sim.sanitizers.updates import with_lost_updates

Reason = Literal[
    "entry", "step", "breakpoint", "data breakpoint", "exception", "pause", "goto", "end"
]

BEFORE_STOPS = -1  # the index of a pause for a finding or a write


@dataclass(frozen=True)
class Pause:
    reason: Reason
    time: int
    index: int  # among the stops of the instruction that is about to run
    statements: int  # how many have started
    launch: int
    batch: range  # the threads that are on the machine
    thread: int  # the chosen one
    stop: Stop | None = None
    pc: int | None = None  # of the stop, the write or the finding
    culprit: int | None = None  # the thread of those last two, which may have gone on since
    text: str = ""
    finding: Diagnostic | None = None
    named: tuple[int, ...] = ()  # the threads of the finding

    @property
    def order(self) -> tuple[int, int]:
        return self.time, self.index

    @property
    def other_access(self) -> Label | None:
        """At a race."""
        is_race = self.finding and self.finding.code == "data-race"
        return next(iter(self.finding.related), None) if self.finding and is_race else None

    def require_race(self) -> Label:
        if self.other_access is None:
            raise error("bad-call", "the run is not stopped at a race between two accesses")
        return self.other_access


def here(runner: Runner, reason: Reason, thread: int, index: int = BEFORE_STOPS) -> Pause:
    first = runner.machine.first_thread
    place = runner.time, index, runner.statements, runner.launch_number
    pause = Pause(reason, *place, range(first, first + runner.machine.size), thread)
    if index == BEFORE_STOPS or runner.group is None:
        return pause
    return replace(pause, stop=runner.stops[index], pc=runner.group.pc)


def at_end(runner: Runner) -> Pause:
    return Pause("end", runner.time, 0, runner.statements, HOST, range(1), 0)


def at_stops(runner: Runner, chosen: Pause | None) -> Iterator[Pause]:
    """Those that the thread of a pause is at, or else that any thread is."""
    if runner.stops and (chosen is None or runner.is_running(chosen.launch, chosen.thread)):
        thread = chosen.thread if chosen else int(runner.running[0])
        for index in range(len(runner.stops)):
            yield here(runner, "step", thread, index)


def at_finding(runner: Runner, event: Reported) -> Pause:
    machine, symbols = event.machine, runner.symbols
    (finding,) = with_lost_updates([event.finding], symbols.replay.module)
    present = (each for each in event.threads if 0 <= each - machine.first_thread < machine.size)
    thread = next(present, int(runner.running[0]) if runner.group else machine.first_thread)
    # The thread is nearly always at it, but a leak is found at the end.
    lines, code = symbols.lines_of(calls_of(finding.loc)), machine.code
    pcs = [*([runner.group.pc] if runner.group else ()), *range(len(code))] if lines else []
    pc = next((at for at in pcs if symbols.lines_of(calls_of(code[at].loc)) == lines), None)
    return replace(
        here(runner, "exception", thread),
        statements=max(runner.statements - 1, 0),  # the last one has done nothing yet
        pc=pc,
        culprit=None if pc is None else thread,
        text=finding.message,
        finding=finding,
        named=tuple(event.threads),
    )


def at_write(runner: Runner, write: Write) -> Pause:
    launch = runner.machine.launch
    who = "the host" if launch.is_host else launch.geometry.describe_thread(write.thread)
    value = number_text(write.value_in(runner.live()))
    text = f"{who} has set `{write.watch.name_at(write.place)}` to {value}"
    pause = here(runner, "data breakpoint", write.thread)
    return replace(pause, pc=write.pc, culprit=write.thread, text=text)
