"""The order in which one block's warps wait, signal, and start asynchronous work.

A column is one event, however long that would take on a GPU.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location
from tirx.sim.core.access import READ
from tirx.sim.core.machine import (
    Event,
    Group,
    Instruction,
    Machine,
    Observer,
    Reported,
    Touch,
    spans,
)
from tirx.sim.core.values import Values
from tirx.sim.ptx.products import Multiplied
from tirx.sim.sync.asynchronous import Completing, Drained, Issued, Operation, Queue
from tirx.sim.sync.mbarrier_table import Users
from tirx.sim.sync.mbarriers import Arrived, MBarriers, PhaseEnded, Polled
from tirx.sim.sync.rendezvous import AtBarrier

MOST_COLUMNS = 1200
_VERBS = ("load", "multiply", "store")

Kind = Literal["wait", "pass", "barrier", "arrive", "copy", "mma", "commit", "phase", "finding"]


@dataclass(eq=False)
class Mark:
    """From one column up to another. One that has no `end` never ended."""

    kind: Kind
    label: str
    text: str
    loc: Location | None
    start: int
    end: int | None = None
    barrier: str = ""  # the mbarrier that it waits for or signals


@dataclass(frozen=True)
class Row:
    kind: Literal["warps", "work", "mbarrier"]
    label: str
    marks: list[Mark]


@dataclass(frozen=True)
class Timeline:
    title: str
    columns: int
    is_cut: bool  # there were more events than it has room for
    rows: list[Row]


@dataclass(eq=False)
class _Work:
    mark: Mark
    warps: tuple[int, ...]
    operations: list[Operation] = field(default_factory=list)  # those that are not complete
    count: int = 0


class TimelineLog(Observer):
    def __init__(self, machine: Machine, block: int) -> None:
        """`block` is its number in the launch."""
        self.machine, self.block, self._own = machine, block, block - machine.blocks.start
        self._size, self._now, self._is_cut = machine.geometry.threads, 0, False
        warps = range(-(-self._size // WARP_SIZE))
        self._marks: dict[int, list[Mark]] = {warp: [] for warp in warps}
        self._roles: dict[int, set[str]] = {warp: set() for warp in warps}
        self._waiting: dict[int, Mark] = {}  # by warp
        self._work: list[_Work] = []
        self._phases: dict[int, list[Mark]] = {}  # by slot
        self._names: dict[int, str] = {}

    @property
    def has_events(self) -> bool:
        return self._now > 0

    def _ids(self, ids: Values) -> slice:
        low, high = ids.searchsorted((self._own * self._size, (self._own + 1) * self._size))
        return slice(low, high)

    def _warps(self, ids: Values) -> tuple[int, ...]:
        return tuple(np.unique(ids[self._ids(ids)] % self._size // WARP_SIZE).tolist())

    def _mark(self, kind: Kind, label: str, text: str, pc: int, warps: tuple[int, ...]) -> Mark:
        mark = Mark(kind, label, text, self.machine.code[pc].loc, self._now, self._now + 1)
        self._now += 1
        for warp in warps:
            self._marks[warp].append(mark)
        return mark

    def _barrier(self, slot: int) -> str:
        """Its name, once it has a row."""
        if slot not in self._names:
            barriers = MBarriers.of(self.machine)
            name, owner = barriers.name(slot), slot % barriers.blocks
            if owner != self._own:
                name += f" of {self.machine.geometry.describe_block(self.machine.blocks[owner])}"
            self._names[slot] = name
            self._phases[slot] = [self._phase(slot, 0)]
        return self._names[slot]

    def _phase(self, slot: int, start: int) -> Mark:
        phase, name = int(MBarriers.of(self.machine).state["phase"][slot]), self._names[slot]
        return Mark("phase", str(phase), f"phase {phase} of `{name}`", None, start, barrier=name)

    def _users(self, users: Users) -> list[tuple[int, tuple[int, ...]]]:
        """Each barrier that the block's threads use, with their warps."""
        own = self._ids(users.group.ids)
        ids, slots = users.group.ids[own], users.used[own]
        return [(slot, self._warps(ids[slots == slot])) for slot in np.unique(slots).tolist()]

    def _end_waits(self, warps: tuple[int, ...], kind: Kind) -> None:
        ended = {
            self._waiting.pop(w)
            for w in warps
            if w in self._waiting and self._waiting[w].kind == kind
        }
        for mark in ended:
            mark.end = max(self._now, mark.start + 1)

    def executed(self, group: Group, instruction: Instruction) -> None:
        if not self._is_cut and any(each.kind == "barrier" for each in self._waiting.values()):
            self._end_waits(self._warps(group.ids), "barrier")

    def accessed(self, touch: Touch) -> None:
        access = touch.access
        if not touch.allocation.owner and access.moves_data:
            for warp in self._warps(touch.group.ids):
                self._roles[warp].add("load" if access.kind is READ else "store")

    def happened(self, event: Event) -> None:
        if isinstance(event, Multiplied):
            for warp in self._warps(event.group.ids):
                self._roles[warp].add("multiply")
        self._is_cut |= self._now >= MOST_COLUMNS
        match None if self._is_cut else event:
            case Polled() as polled:
                self._polled(polled)
            case Arrived() as arrived:
                self._arrived(arrived)
            case PhaseEnded(slots=slots):
                self._ended(slots)
            case AtBarrier(group=group, numbers=numbers):
                self._at_barrier(group, numbers)
            case Issued(operation=operation):
                self._issued(operation)
            case Completing(operation=operation, chosen=chosen):
                self._completed([operation] * bool(self._warps(operation.group.ids[chosen])))
            case Drained(queue=queue, limits=limits):
                own = (e for work in self._work for e in work.operations if e.queue is queue)
                self._completed(
                    [
                        e
                        for e in own
                        if (e.time <= limits[e.group.ids[self._ids(e.group.ids)]]).all()
                    ]
                )
            case Reported() as reported:
                self._reported(reported)

    def _polled(self, event: Polled) -> None:
        for slot, warps in self._users(event.users):
            name, phase = self._barrier(slot), int(MBarriers.of(self.machine).state["phase"][slot])
            fresh = tuple(each for each in warps if each not in self._waiting)
            if event.is_over:
                self._end_waits(warps, "wait")
            if not fresh:
                continue
            if not event.is_over:
                mark = self._mark(
                    "wait", name, f"waits for phase {phase} of `{name}`", event.pc, fresh
                )
                mark.end = None
                self._waiting.update(dict.fromkeys(fresh, mark))
            else:
                why = (
                    f"phase {phase - 1} is over"
                    if phase
                    else "it takes parity 1 for a phase before the first"
                )
                mark = self._mark(
                    "pass", name, f"does not wait at `{name}`: {why}", event.pc, fresh
                )
            mark.barrier = name

    def _arrived(self, event: Arrived) -> None:
        for slot, warps in self._users(event.users):
            name, size = self._barrier(slot), int(event.sizes[event.users.slots == slot][0])
            text = f"arrives at `{name}`" + f", which is to expect {size:,} bytes" * bool(size)
            self._mark("arrive", name, text, event.users.group.pc, warps).barrier = name

    def _ended(self, slots: Values) -> None:
        blocks = len(self.machine.blocks)
        for slot in (e for e in slots.tolist() if e % blocks == self._own or e in self._names):
            if slot not in self._names:  # another block has signalled it
                self._barrier(slot)
                self._phases[slot] = []
            for last in self._phases[slot][-1:]:
                self._now = last.end = max(self._now, last.start + 1)
            self._phases[slot].append(self._phase(slot, self._now))

    def _at_barrier(self, group: Group, numbers: Values | None) -> None:
        own = self._ids(group.ids)
        ids, numbers = (
            group.ids[own],
            group.spread(np.asarray(-1) if numbers is None else numbers)[own],
        )
        for number in np.unique(numbers).tolist():
            name = "the cluster's barrier" if number < 0 else f"barrier {number}"
            if warps := tuple(
                w for w in self._warps(ids[numbers == number]) if w not in self._waiting
            ):
                mark = self._mark(
                    "barrier", name.removeprefix("the "), f"waits at {name}", group.pc, warps
                )
                mark.end = None
                self._waiting.update(dict.fromkeys(warps, mark))

    def _issued(self, operation: Operation) -> None:
        if not (warps := self._warps(operation.group.ids)):
            return
        instruction, queue = self.machine.code[operation.group.pc], operation.queue or Queue.BULK
        last = next((each for each in reversed(self._work) if each.warps == warps), None)
        is_more = last and last.operations and last.mark.loc == instruction.loc
        if not (last and is_more and self._marks[warps[0]][-1] is last.mark):
            is_copy = queue in (Queue.BULK, Queue.COPY, Queue.TMEM_STORE)
            kind: Kind = "commit" if instruction.arrives else "copy" if is_copy else "mma"
            noun = (
                "an arrival, once its earlier work is complete"
                if instruction.arrives
                else queue.value.noun
            )
            label = {"commit": "commit", "copy": "copy", "mma": "MMA"}[kind]
            self._work.append(
                last := _Work(self._mark(kind, label, noun, operation.group.pc, warps), warps)
            )
            last.mark.end = None
        last.operations.append(operation)
        last.count += 1

    def _completed(self, operations: list[Operation]) -> None:
        done = []
        for work in (each for each in self._work if each.operations):
            for operation in (each for each in operations if each in work.operations):
                work.operations.remove(operation)
                if signal := operation.signal:
                    slots = signal.slots[signal.which[self._ids(operation.group.ids)]]
                    work.mark.barrier = self._barrier(int(slots[0]))
            done += [work.mark] * (not work.operations)
        self._now += bool(done)
        for mark in done:
            mark.end = self._now

    def _reported(self, event: Reported) -> None:
        ids = np.array(event.threads[:1], np.int64) - self.machine.first_thread
        if warps := self._warps(ids):
            finding = event.finding
            mark = self._mark("finding", "✗", f"{finding.code}: {finding.message}", 0, warps)
            mark.loc = finding.loc

    def timeline(self, launch: int) -> Timeline:
        roles: dict[tuple[tuple[Mark, ...], str], list[int]] = {}
        for warp, marks in self._marks.items():
            verbs = ", ".join(each for each in _VERBS if each in self._roles[warp])
            roles.setdefault((tuple(marks), verbs), []).append(warp)
        for work in self._work:
            work.mark.text = f"starts {work.mark.text}" + f", {work.count} times" * (work.count > 1)
        work_marks, rows = {each.mark for each in self._work}, []
        for (shared, verbs), warps in roles.items():
            label = f"warp{'s' * (len(warps) > 1)} {spans(np.array(warps))}" + f": {verbs}" * bool(
                verbs
            )
            rows.append(Row("warps", label, [each for each in shared if each not in work_marks]))
            rows += [
                Row("work", "", lane) for lane in _lanes([e for e in shared if e in work_marks])
            ]
        rows += [
            Row("mbarrier", self._names[slot], self._phases[slot])
            for slot in sorted(self._phases, key=self._names.__getitem__)
        ]
        title = f"Launch {launch}, {self.machine.geometry.describe_block(self.block)}"
        return Timeline(title, self._now + 1, self._is_cut, rows)


def _lanes(marks: list[Mark]) -> list[list[Mark]]:
    """As few rows as keep them from overlapping."""
    lanes: list[list[Mark]] = []
    for mark in marks:
        free = (each for each in lanes if each[-1].end is not None and each[-1].end <= mark.start)
        if (lane := next(free, None)) is None:
            lanes.append(lane := [])
        lane.append(mark)
    return lanes
