"""Runs a launch: its clusters in batches, and each batch's groups in turn."""

from collections.abc import Mapping
from typing import Any

from tirx.sim.core.addresses import shared_layout
from tirx.sim.core.deadlock import SpinWatch, report_deadlock
from tirx.sim.core.findings import HOPELESS_THREADS
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import HANDED_OVER, Finished, Group, Launch, Machine, Run, Started
from tirx.sim.core.program import Program
from tirx.sim.core.progress import Progress
from tirx.sim.core.values import Values, all_of

_PATIENCE = 64  # backward jumps before other groups get a turn, so that a spin loop is released
_THREADS_PER_STEP = 512  # an instruction on this many threads takes about twice as long as on one
# A batch is large enough to hide NumPy's overhead, and small enough to bound memory.
_BATCH_THREADS, _BATCH_BYTES = 1 << 15, 1 << 29
_SMS, _SM_BLOCKS, _SM_THREADS, _SM_BYTES = 148, 32, 2048, 228 * 1024  # a large GPU
_SHADOWED = 14  # bytes of ours for each byte of shared memory, at most, in the usual case


def run_host(run: Run, program: Program, registers: dict[int, Values]) -> None:
    geometry = Geometry((1, 1, 1), (1, 1, 1))
    launch = Launch(program.code, geometry, is_host=True, registers=program.registers)
    _Scheduler(Machine(run, launch, registers, launch.take(1))).execute()


def _batch(
    run: Run, program: Program, geometry: Geometry, private_bytes: int, shared_bytes: int
) -> int:
    """How many clusters run together."""
    size = max(private_bytes * geometry.threads + _SHADOWED * shared_bytes, 1)
    blocks = min(_BATCH_THREADS // geometry.threads, (run.batch_bytes or _BATCH_BYTES) // size)
    each = min(_SM_THREADS // geometry.threads, _SM_BYTES // max(shared_bytes, 1), _SM_BLOCKS)
    whole = geometry.clusters * geometry.cluster_size
    if program.reads_flags and whole <= min(_SMS * each, 4 * _BATCH_BYTES // size):
        blocks = whole
    most = geometry.clusters // 2 if program.cancels_clusters else geometry.clusters
    return max(min(blocks // geometry.cluster_size, most), 1)


def run_blocks(
    run: Run,
    program: Program,
    geometry: Geometry,
    registers: Mapping[int, Values],
    private_bytes: int,
    shared_sizes: Mapping[Any, int],
) -> None:
    """`private_bytes` are a thread's. `shared_sizes` has a key for each allocation of a block's."""
    launch = Launch(program.code, geometry, shared_layout(shared_sizes), False, program.registers)
    batch = _batch(run, program, geometry, private_bytes, sum(shared_sizes.values()))
    while left := geometry.clusters - launch.started:
        # After a few batches, the cheapest says whether the rest is hopeless.
        to_come = launch.batch_steps * (left // batch) / 4 if launch.started >= 8 * batch else 0
        is_hopeless = left * geometry.cluster_threads >= HOPELESS_THREADS
        if (before := run.steps) + to_come > run.max_steps or is_hopeless:
            loc = next((each.loc for each in launch.code if each.loc), None)
            run.out_of_steps(loc, f"{left * geometry.cluster_size:,} blocks have yet to run")
        machine = Machine(run, launch, dict(registers), launch.take(batch))
        _Scheduler(machine).execute()
        launch.batch_steps = min(launch.batch_steps, run.steps - before)
        run.show_progress(launch.started / geometry.clusters)
        run.memory.end_blocks()
        machine.registers.clear()  # a machine is in cycles, so it is not freed at once
        machine.components.clear()


class _Scheduler:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.run = machine, machine.run
        self.spin_watch, self.progress = SpinWatch(machine), Progress(machine)
        self.floor = -1  # groups at or before this counter wait until no other can run
        self.groups: dict[tuple[int, int, int], Group] = {}  # so that their caches are kept

    def execute(self) -> None:
        machine, ready, run = self.machine, self.machine.ready, self.run
        outer, run.machine = run.machine, machine
        run.tell(Started(machine))
        while ready or self._release(is_stalled=True):
            # The earliest group goes first, so that the sides of a branch meet again after it.
            later = [pc for pc in ready if pc > self.floor]
            if not later:
                self.floor = -1
            pc = min(later or ready)
            self._advance(self._group(ready.pop(pc), pc))
        if not machine.ended.all():
            report_deadlock(machine, {})
        for component in list(machine.components.values()):
            component.finish()
        run.tell(Finished(machine))
        run.machine = outer

    def _group(self, ids: Values, pc: int) -> Group:
        group = self.groups.get(key := (len(ids), int(ids[0]), int(ids[-1])))
        if group is None or not (group.is_everyone or group.ids is ids or all_of(group.ids == ids)):
            if len(self.groups) > 64:
                self.groups.clear()
            group = self.groups[key] = Group(self.machine, ids, pc)
        group.pc = pc
        return group

    def _release(self, is_stalled: bool) -> bool:
        """A stalled machine does the least that lets it go on, so that work completes late."""
        self.machine.is_stalled = is_stalled
        for component in sorted(self.machine.components.values(), key=lambda each: each.order):
            if component.release() and is_stalled:
                break
        return bool(self.machine.ready)

    def _advance(self, group: Group) -> None:
        """Run a group until it meets another, splits, waits or ends."""
        machine, run, code, ready = self.machine, self.run, self.machine.code, self.machine.ready
        observers, weight = run.observers, 1 + len(group.ids) / _THREADS_PER_STEP
        meets_at = min([pc for pc in ready if pc > group.pc], default=len(code))
        while True:
            instruction = code[here := group.pc]
            for observer in observers:
                observer.executed(group, instruction)
            target = instruction.run(group)
            run.steps += weight * instruction.cost
            if machine.tracker:
                machine.tracker.executed(instruction.loc)
            if target == HANDED_OVER:
                return
            group.pc = here + 1 if target is None else target
            if group.pc <= here:
                machine.iterated[group.pc, here] = machine.launch.now
                if self._must_yield(group, here):
                    break
            if group.pc >= meets_at or group.pc in ready:
                break
        machine.schedule(group.pc, group.ids)

    def _must_yield(self, group: Group, here: int) -> bool:
        machine = self.machine
        if self.run.steps > self.progress.next_look:
            self.progress.look(group, here)
        self.progress.jumps += 1
        is_stuck = self.spin_watch.is_stuck(group, here)
        is_due = machine.wants_to_yield or self.progress.jumps % _PATIENCE == 0
        if not is_stuck and (group.is_everyone or not is_due):
            return False
        machine.wants_to_yield, self.floor = False, here
        others = self._release(is_stalled=False)
        if is_stuck:
            self.spin_watch.check_someone_moves()
        return others
