"""Runs a program's host code, and through it its launches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.arith import evaluate
from tirx.arith.arrays import Values, numpy_type
from tirx.backend.cuda import limits
from tirx.backend.cuda.limits import bytes_of
from tirx.diagnostics import Diagnostic, Location
from tirx.ir.traversal import deep_recursion
from tirx.sim.core.machine import Geometry, Halt, Machine, Run
from tirx.sim.core.memory import Allocation, Memory, fresh_bytes
from tirx.sim.core.program import constant
from tirx.sim.ir.loader import Kernel, Loader, variables_of
from tirx.sim.profile import Profiler
from tirx.sim.sanitizers.updates import with_lost_updates

DEFAULT_STEPS = 50_000_000

_LARGEST_ALLOCATION = 4 << 30
# Blocks run in batches: large enough to hide NumPy's overhead, small enough to bound memory.
_BATCH_THREADS, _BATCH_BYTES = 1 << 15, 1 << 27
_SHADOWED = 14  # bytes of ours for each byte of shared memory, at most, in the usual case


class Launcher:
    """Carries out what host code asks of the device. A subclass runs compiled kernels instead."""

    interprets_kernels = True

    def allocate(self, run: Run, stmt: ir.AllocTensor, size: int) -> Values:
        if not 0 <= size <= _LARGEST_ALLOCATION:
            message = f"`{stmt.tensor}` needs {size:,} bytes; the simulator gives up to 4 GiB"
            run.halt("too-large", stmt.loc, message)
        return fresh_bytes(size)

    def launch(
        self,
        run: Run,
        kernel: Kernel,
        extents: list[int],
        registers: dict[int, Values],
        args: list[Values],
        loc: Location | None,
    ) -> None:
        x, y, z, *block = extents
        geometry = Geometry((x, y, z), (block[0], block[1], block[2]), sum(block[3:]))
        if 0 not in geometry.grid:  # as for an empty tensor, where there is nothing to do
            for problem in self.broken_limits(kernel, extents, loc):
                run.halt("launch-limit", *problem)
            self.execute(run, kernel, geometry, registers, args)

    def broken_limits(
        self, kernel: Kernel, extents: list[int], loc: Location | None
    ) -> Iterable[tuple[Location | None, str]]:
        return limits.broken(extents, kernel.cluster, kernel.allocations, loc, kernel.target)

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        run_blocks(run, kernel, geometry, registers)


def run_blocks(
    run: Run, kernel: Kernel, geometry: Geometry, registers: dict[int, Values], per_thread: int = 0
) -> None:
    """`per_thread` is the bytes of local memory that the kernel's allocations do not show."""
    tensors = [stmt.tensor for stmt in kernel.allocations]
    per_thread += 8 * kernel.registers + sum(2 * bytes_of(t) for t in tensors if t.scope == "local")
    shared = geometry.dynamic_bytes + sum(bytes_of(t) for t in tensors if t.scope != "local")
    per_block = per_thread * geometry.threads + _SHADOWED * shared
    batch = max(min(_BATCH_THREADS // geometry.threads, _BATCH_BYTES // max(per_block, 1)), 1)
    blocks, machine, cheapest = geometry.blocks, None, math.inf
    for first in blocks[::batch]:
        left, before = len(blocks) - first, run.steps
        # After a few batches, the cheapest says whether the rest is hopeless.
        to_come = cheapest * (left // batch) / 4 if first >= 8 * batch else 0
        if before + to_come > run.max_steps:
            loc = next((each.loc for each in kernel.code if each.loc), None)
            run.out_of_steps(loc, f"{left:,} blocks have yet to run")
        some, earlier = blocks[first : first + batch], machine
        machine = Machine(run, kernel.code, dict(registers), geometry, some, earlier)
        machine.execute()
        cheapest = min(cheapest, run.steps - before)
        if earlier:
            earlier.registers.clear()  # a machine is in cycles, so it is not freed at once
    run.memory.end_launch()


def simulate(
    module: ir.IRModule,
    values: Mapping[ir.Var, Any],
    *,
    launcher: Launcher | None = None,
    max_steps: int = DEFAULT_STEPS,
    sanitize: bool = True,
    profiler: Profiler | None = None,
) -> list[Diagnostic]:
    """Run the module's entry on flat storage for its tensors and numbers for the rest."""
    run = Run(Memory(), launcher or Launcher(), max_steps, sanitize, profiler)
    return with_lost_updates(carry_out(module, values, run), module)


def carry_out(module: ir.IRModule, values: Mapping[ir.Var, Any], run: Run) -> list[Diagnostic]:
    function, variables = module.entry, variables_of(module, run.sanitize)
    loader = Loader(module, {}, variables, run.launcher.interprets_kernels)
    written, registers = written_tensors(function, module), {}
    sizes = {var: value for var, value in values.items() if isinstance(value, int)}
    with deep_recursion(), np.errstate(all="ignore"):
        for var, value in values.items():
            if isinstance(var, ir.Tensor):
                made = Allocation(var.name, value.view(np.uint8), value.nbytes, "", var.dtype.bytes)
                made.is_constant = var not in written
                if var.ty.layout is None:
                    made.shape = tuple(evaluate(extent, sizes) or 0 for extent in var.shape)
                loader.define(var, constant(run.memory.place(var, made)))
            else:
                registers[loader.register(var)] = numpy_type(var.dtype).type(value)
        with suppress(Halt):
            Machine(run, loader.body(function.body), registers).execute()
    return _causes(list(run.findings.values()))


def _causes(findings: list[Diagnostic]) -> list[Diagnostic]:
    """A read that finds nothing written because it lost a race is only the race."""
    races = [each for each in findings if each.code == "data-race"]
    racing = {each.loc for each in races} | {label.loc for each in races for label in each.related}
    return [f for f in findings if f.code != "uninitialized-read" or f.loc not in racing]
