"""A run under the debugger, and how it moves either way.

Going back is running again from the start. A copy of the chosen cluster is kept at each of the last
pauses, so going back to one of those needs no run.
"""

import weakref
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Literal

from tirx.debugger import pauses
from tirx.debugger.breakpoints import Breakpoint
from tirx.debugger.frames import Frame, Surroundings
from tirx.debugger.moment import Copier, Moment
from tirx.debugger.pauses import BEFORE_STOPS, Pause
from tirx.debugger.runner import Runner
from tirx.debugger.scene import Scene
from tirx.debugger.symbols import Line, Stop, Symbols
from tirx.debugger.watches import Watch
from tirx.diagnostics import Diagnostic
from tirx.diagnostics.source import display_path
from tirx.driver.replay import Replay
from tirx.sim.core.values import Values

Step = Literal["in", "over", "out"]
IsWanted = Callable[[Stop], bool]
Move = Callable[["Session"], object]

_LOOK_BACK, _MOST_MOMENTS, _MOST_BYTES = 24, 64, 1 << 29
_BATCH_BYTES = 1 << 26  # a step moves a whole batch, so large blocks go fewer at a time


class Session:
    """It starts before the program's first instruction."""

    def __init__(
        self,
        replay: Replay,
        write: Callable[[str], object],
        surroundings: Surroundings | None = None,
        max_steps: int | None = None,
    ) -> None:
        """`write` gets what the kernel and the log points print, and problems with conditions."""
        self.symbols = Symbols(replace(replay, batch_bytes=_BATCH_BYTES))
        self.surroundings = surroundings or Surroundings()
        self.breakpoints: dict[Line, Breakpoint] = {}
        self.watches: list[Watch] = []
        self.stops_at_findings = True
        self.max_steps, self._is_interrupted, self._write = max_steps, False, write
        self._moments: OrderedDict[tuple[int, int], Moment] = OrderedDict()
        self._copier, self._finding_times = Copier(), list[int]()
        self.close: Callable[[], object] = lambda: None
        self._start_over()
        self.pause = self._start = self._run(lambda: pauses.here(self._runner, "entry", 0))
        self._path: list[Pause] = []  # the chosen thread's stops, with none left out
        self._path_is_whole = True  # from the start of the run

    @property
    def scene(self) -> Scene:
        return Scene(self.symbols, self.surroundings, self.pause, self._moment_of)

    @property
    def is_over(self) -> bool:
        return self.pause.reason == "end"

    def outcome(self) -> tuple[list[Diagnostic], list[object]]:
        """The findings and the arguments of a run that is over."""
        self._seek(self.pause.time)
        return self._runner.findings or [], self._runner.args

    def interrupt(self) -> None:
        """Another thread may call this, to end a move early."""
        self._is_interrupted = True

    def resume(self) -> Pause:
        return self._arrive(self._forward(None))

    def step(self, kind: Step) -> Pause:
        """The chosen thread goes on, and all others as far as they get in that time."""
        now, depth = self.pause, len(self.scene.frames()) - 1

        def is_wanted(stop: Stop) -> bool:
            is_next = stop.depth == depth and not stop.is_return
            return kind == "in" or stop.depth < depth or (kind == "over" and is_next)

        found = self._seen_before(is_wanted) or self._forward(is_wanted)
        return self._arrive(found, (found.launch, found.thread) == (now.launch, now.thread))

    def step_back(self) -> Pause:
        """To the chosen thread's last line in this call, or else in the one around it."""
        now, depth = self.pause, max(len(self.scene.frames()) - 1, 0)
        if self.is_over:
            return self._back_to(lambda: pauses.at_stops(self._runner, None))

        def earlier() -> list[Pause]:
            lines = (each for each in self._path if each.stop and not each.stop.is_return)
            return [e for e in lines if e.order < now.order and e.stop and e.stop.depth <= depth]

        if not (earlier() or self._path_is_whole):
            if (path := self._search(lambda: pauses.at_stops(self._runner, now))) is None:
                return now
            self._path, self._path_is_whole = path, True
        if not (visits := earlier()):
            return now
        if all(time != visits[-1].time for time, _ in self._moments):
            for each in visits[-_LOOK_BACK:]:  # so that the next are quick
                self._seek(each.time)
                self._copy(now.thread)
        return self._arrive(visits[-1], keeps_path=True)

    def reverse(self) -> Pause:
        """To the last breakpoint, write or finding before now, or else to the first line."""
        return self._back_to(lambda: self._reasons(None, BEFORE_STOPS, is_quiet=True))

    def other_side(self) -> Pause:
        """From a race, back to its other access."""
        now, line = self.pause, self.symbols.line_of(self.pause.require_race().loc)
        wanted = now.named[1:2] or self.scene.moment.threads  # a bulk copy is nobody's

        def visits() -> Iterator[Pause]:
            runner = self._runner
            for index, stop in enumerate(runner.stops):
                if stop.line == line and not stop.is_return and runner.launch_number == now.launch:
                    threads = runner.running
                    for thread in threads[(wanted[0] <= threads) & (threads <= wanted[-1])][:1]:
                        yield pauses.here(runner, "goto", int(thread), index)

        return self._back_to(visits)

    def choose(self, thread: int) -> Pause:
        """If its block is not on the machine, the run moves to where that thread starts."""
        now = self.pause
        if thread in now.batch:
            return self._arrive(replace(now, thread=thread), keeps_path=thread == now.thread)
        self._seek(now.time if thread > now.thread else self._start.time)
        return self._to_stop_of(replace(now, thread=thread), "goto")

    def to_first_line(self) -> Pause:
        self._seek(self._start.time)
        return self._to_stop_of(None, "entry")

    def _to_stop_of(self, chosen: Pause | None, reason: pauses.Reason) -> Pause:
        def check() -> Pause | None:
            found = next(pauses.at_stops(self._runner, chosen), None)
            if self._runner.is_launching:  # one would sooner start in the kernel
                found = None
            return replace(found, reason=reason) if found else self._if_interrupted()

        self._is_interrupted = False
        return self._arrive(check() or self._run(check))

    def _arrive(self, pause: Pause, keeps_path: bool = False) -> Pause:
        self.pause = pause
        is_at_stop = self._moment_of(pause.thread).pc_of(pause.thread) == pause.pc and pause.stop
        if not keeps_path:
            self._path, self._path_is_whole = [pause] if is_at_stop else [], False
        return pause

    def _seen_before(self, is_wanted: IsWanted) -> Pause | None:
        """Where a step ends, if it has been there and nothing could stop it on the way."""
        now, times = self.pause, self._finding_times
        for visit in (each for each in self._path if each.order > now.order):
            assert visit.stop
            if self.watches or bisect_right(times, now.time) != bisect_right(times, visit.time):
                return None
            breakpoint_ = self.breakpoints.get(visit.stop.line)
            if is_wanted(visit.stop) and not (breakpoint_ and breakpoint_.message):
                return replace(visit, reason="step")
            if breakpoint_:
                return None
        return None

    def _forward(self, is_wanted: IsWanted | None) -> Pause:
        now, self._is_interrupted = self.pause, False
        self._seek(now.time)
        self._path, runner = [each for each in self._path if each.order <= now.order], self._runner
        runner.take_printed()

        def check(first: int = BEFORE_STOPS) -> Pause | None:
            if printed := runner.take_printed():
                self._write(printed)
            if runner.stops or runner.writes or runner.reported:
                return next(self._reasons(is_wanted, first), None) or self._if_interrupted()
            return self._if_interrupted()

        return check(now.index + 1) or self._run(check)

    def _back_to(self, candidates: Callable[[], Iterable[Pause]]) -> Pause:
        found = self._search(candidates, only_last=True)
        if found is None:
            return self.pause
        return self._arrive(found[0]) if found else self.to_first_line()

    def _search(
        self, candidates: Callable[[], Iterable[Pause]], only_last: bool = False
    ) -> list[Pause] | None:
        """The pauses before now, found by running again. None if that is interrupted."""
        now, found, self._is_interrupted = self.pause, list[Pause](), False
        self._start_over()

        def check() -> Pause | None:
            found.extend(each for each in candidates() if each.order < now.order)
            if only_last:
                del found[:-1]
            return now if self._runner.time >= now.time or self._is_interrupted else None

        self._run(check)
        return None if self._is_interrupted else found

    def _if_interrupted(self) -> Pause | None:
        runner, now = self._runner, self.pause
        if not (self._is_interrupted and runner.is_between):
            return None
        thread = now.thread if runner.is_running(now.launch, now.thread) else int(runner.running[0])
        return pauses.here(runner, "pause", thread, len(runner.stops) - 1)

    def _reasons(
        self, is_wanted: IsWanted | None, first: int, is_quiet: bool = False
    ) -> Iterator[Pause]:
        """To stop at this event. A step is not cut short by the breakpoints of other threads."""
        runner, now = self._runner, self.pause
        if first == BEFORE_STOPS and runner.reported and self.stops_at_findings:
            yield pauses.at_finding(runner, runner.reported)
        elif first == BEFORE_STOPS and runner.writes:
            yield pauses.at_write(runner, runner.writes[0])
        is_own = is_wanted is not None and runner.is_running(now.launch, now.thread)
        is_anyones = is_wanted is None or not runner.has(now.launch, now.thread)
        for index in range(max(first, 0), len(runner.stops)):
            stop = runner.stops[index]
            if is_own:
                self._path.append(pauses.here(runner, "step", now.thread, index))
            breakpoint_ = None if stop.is_return else self.breakpoints.get(stop.line)
            if breakpoint_ and (is_own or is_anyones or breakpoint_.message):
                threads = self._stopped_by(breakpoint_, stop, is_quiet)
                if now.thread in threads and runner.launch_number == now.launch:
                    yield pauses.here(runner, "breakpoint", now.thread, index)
                elif threads.size and is_anyones:
                    yield pauses.here(runner, "breakpoint", int(threads[0]), index)
            if is_wanted and is_own and is_wanted(stop):
                yield self._path[-1]
            elif is_wanted and is_anyones:
                yield pauses.here(runner, "step", int(runner.running[0]), index)

    def _stopped_by(self, breakpoint_: Breakpoint, stop: Stop, is_quiet: bool) -> Values:
        """A log point prints, and stops no thread."""
        runner, had_problem = self._runner, bool(breakpoint_.problem)
        assert runner.group
        visible = self.symbols.visible_at(runner.machine.code[runner.group.pc])
        where = runner.live(), runner.running, stop.calls, visible
        frame = Frame(self.symbols, self.surroundings, *where)
        threads = breakpoint_.chosen(frame)
        if breakpoint_.message and not is_quiet and threads.size:
            self._write(
                "".join(f"{e}\n" for e in breakpoint_.logged(replace(frame, threads=threads)))
            )
        if breakpoint_.problem and not had_problem:
            path, line = breakpoint_.line
            self._write(f"The breakpoint at {display_path(path)}:{line}: {breakpoint_.problem}\n")
        return threads[:0] if breakpoint_.message else threads

    def _start_over(self) -> None:
        self.close()
        self._runner = Runner(self.symbols, self.watches, self.max_steps)
        self.close = weakref.finalize(self, self._runner.close)

    def _run(self, check: Callable[[], Pause | None]) -> Pause:
        found = self._runner.advance(check, self.interrupt)
        self._finding_times = max(self._finding_times, self._runner.finding_times, key=len)
        return found or pauses.at_end(self._runner)

    def _seek(self, time: int) -> None:
        if self._runner.time > time:
            self._start_over()
        if (runner := self._runner).time < time:
            runner.advance(lambda: runner.time >= time, self.interrupt)

    @property
    def _is_crowded(self) -> bool:
        """Moments share a copy of a tensor for as long as the kernel does not write it."""
        every = (each for moment in self._moments.values() for each in moment.memory.allocations)
        size = sum({id(each): each.data.nbytes for each in every if not each.is_constant}.values())
        return len(self._moments) > (2 if size > _MOST_BYTES else _MOST_MOMENTS)

    def _moment_of(self, thread: int) -> Moment:
        for (time, _), moment in reversed(self._moments.items()):
            if time == self.pause.time and thread in moment.threads:
                return moment
        self._seek(self.pause.time)
        return self._copy(thread)

    def _copy(self, thread: int) -> Moment:
        runner = self._runner
        moment = self._copier.copy(runner.machine, runner.group, runner.is_between, thread)
        moment.swizzles = runner.live().swizzles
        self._moments[runner.time, moment.threads.start] = moment
        while self._is_crowded:
            self._moments.popitem(last=False)
        return moment
