"""One run, on a thread of its own, that can be held between any two of its events."""

import threading
from collections.abc import Callable, Hashable
from contextlib import redirect_stdout
from io import StringIO
from typing import Any, TypeVar

from tirx import ir
from tirx.debugger.moment import Moment, Swizzled
from tirx.debugger.movements import HOST, OWNER_SHIFT, Movements, key_of, pieces_of
from tirx.debugger.symbols import Stop, Symbols, assigned_by
from tirx.debugger.watches import Watch, Write
from tirx.diagnostics import Diagnostic
from tirx.driver.arrays import copies
from tirx.ir.traversal import deep_recursion
from tirx.sim.core.access import READ
from tirx.sim.core.machine import Event, Finished, Group, Instruction, Reported, Started, Touch
from tirx.sim.core.values import Values
from tirx.sim.sync.asynchronous import Operation

Answer = TypeVar("Answer")


class _Abandoned(BaseException):
    pass


class Runner(Movements):
    """An event is an instruction that is about to run, a finding, or the end of a batch.

    `time` counts them, so it means the same in every run.
    """

    def __init__(self, symbols: Symbols, watches: list[Watch], max_steps: int | None) -> None:
        super().__init__()
        self.symbols, self.watches, self._max_steps = symbols, watches, max_steps
        self.time = self.statements = 0
        self.group: Group | None = None  # that is running, or has run last
        self.is_between = False  # two instructions, so that `group` is about to run one
        self.stops: tuple[Stop, ...] = ()  # of that instruction
        self.reported: Reported | None = None
        self.writes: list[Write] = []  # of what is watched, since the last event
        self.finding_times: list[int] = []
        self.findings: list[Diagnostic] | None = None  # once it is over
        self.args, self._printed = copies(symbols.replay.args), StringIO()
        self._swizzles: dict[tuple[Hashable, int, bool], Swizzled] = {}
        self._stops: dict[Instruction, tuple[Stop, ...]] = {}
        self._loaded: set[Instruction] = set()  # the first of each program
        self._until: Callable[[], Any] | None = None
        self._answer: Any = None
        self._failure: Exception | None = None
        self._go, self._held = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, name="tirx-debugger", daemon=True).start()

    def advance(
        self, until: Callable[[], Answer | None], interrupt: Callable[[], None]
    ) -> Answer | None:
        """Run to the next event at which `until` has an answer. Ctrl-C calls `interrupt`."""
        self._answer = None
        if self.findings is None:
            self._until = until
            with deep_recursion(), redirect_stdout(self._printed):
                self._go.release()
                while not _has_waited(self._held):
                    interrupt()
            self._until = None
        if self._failure:
            raise self._failure
        answer: Answer | None = self._answer
        return answer

    def close(self) -> None:
        self._until = None
        self._go.release()

    def take_printed(self) -> str:
        if text := self._printed.getvalue():
            self._printed.seek(self._printed.truncate(0))
        return text

    @property
    def running(self) -> Values:
        """The threads of `group`, by their numbers in the launch."""
        assert self.group
        return self.group.ids + self.machine.first_thread

    @property
    def is_launching(self) -> bool:
        stmt = self.group and self.machine.code[self.group.pc].statement
        return self.machine.is_host and isinstance(stmt, ir.DeviceEntry | ir.Launch)

    def is_running(self, launch: int, thread: int) -> bool:
        if launch != self.launch_number or not self.group:
            return False
        ids, wanted = self.group.ids, thread - self.machine.first_thread
        return bool(ids.take(ids.searchsorted(wanted), mode="clip") == wanted)

    def has(self, launch: int, thread: int) -> bool:
        """Whether it is on the machine, and has not ended. The host is off during a launch."""
        at = thread - self.machine.first_thread
        is_there = launch == self.launch_number and 0 <= at < self.machine.size
        return is_there and not self.machine.ended[at]

    def live(self) -> Moment:
        moment = Moment.of(self.machine)
        moment.swizzles = tuple(self._swizzles.values())
        return moment

    def _run(self) -> None:
        self._go.acquire()
        try:
            if self._until:
                replay, limit = self.symbols.replay, self._max_steps
                self.findings = replay.run(self, sanitize=True, max_steps=limit, args=self.args)
                self.time, self.machine, self.launch_number = self.time + 1, self.host, HOST
                self.group, self.stops, self.writes = None, (), []
        except _Abandoned:
            return
        except Exception as problem:
            self.findings, self._failure = [], problem
        self._held.release()

    def _event(self) -> None:
        self.time += 1
        if self._until and (answer := self._until()):
            self._answer = answer
            self._held.release()
            self._go.acquire()
        if not self._until:
            raise _Abandoned
        self.writes = []

    def executed(self, group: Group, instruction: Instruction) -> None:
        self.group, self.stops, self.is_between = group, self._stops.get(instruction, ()), True
        self._event()
        self.is_between = False
        self.statements += instruction.is_first
        group.run.named.clear()
        if self.watches:
            self._watch_variables(group, instruction)

    def happened(self, event: Event) -> None:
        if isinstance(event, Reported):
            self.stops, self.reported = (), event
            self.finding_times.append(self.time + 1)
            self._event()
            self.reported = None
        elif isinstance(event, Started | Finished):
            self.group, self.stops = None, ()
            if isinstance(event, Finished):
                self._event()
            elif (code := event.machine.code)[0] not in self._loaded:
                self._loaded.add(code[0])
                self._stops |= self.symbols.stops_in(code)
        super().happened(event)

    def moved(self, touch: Touch, operation: Operation | None, rows: Values | None) -> None:
        access = touch.access
        if access.swizzle:
            key, start, is_write = key_of(touch.allocation), touch.span[0], access.kind is not READ
            self._swizzles[key, start, is_write] = Swizzled(key, start, access.swizzle, is_write)
        for watch in self.watches:
            if access.kind is not READ and watch.key is key_of(touch.allocation):
                if hit := watch.hit_by(pieces_of(touch, rows=rows), access.size):
                    self.writes.append(Write(watch, *hit, (operation or touch).group.pc))

    def _watch_variables(self, group: Group, instruction: Instruction) -> None:
        machine, stmt = group.machine, instruction.statement
        machine.shows_locals = any(each.is_private for each in self.watches)
        if stmt is None or not machine.shows_locals:
            return
        if isinstance(stmt, ir.For):
            is_setting = instruction.starts_statement or instruction.ends_round
        else:
            is_setting = machine.code[group.pc + 1].statement is not stmt
        for var in assigned_by(stmt) if is_setting else ():
            for watch in (each for each in self.watches if each.key is var and each.is_register):
                place = int(watch.places[0])
                if self.is_running(self.launch_number, thread := place >> OWNER_SHIFT):
                    self.writes.append(Write(watch, place, thread, group.pc))


def _has_waited(semaphore: threading.Semaphore) -> bool:
    try:
        return semaphore.acquire()
    except KeyboardInterrupt:
        return False
