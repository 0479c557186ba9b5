"""Runs a program's host code, and through it its launches."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis.guards import MAX_BLOCK, MAX_GRID
from tirx.arith.arrays import Values, numpy_type
from tirx.backend.cuda.ops import AXES, MAX_THREADS
from tirx.diagnostics import Diagnostic, Location
from tirx.ir.traversal import deep_recursion
from tirx.sim.loader import Kernel, Loader, bytes_of, scalars_in_registers
from tirx.sim.machine import Geometry, Halt, Machine, Run
from tirx.sim.memory import Allocation, Memory, fresh_bytes

DEFAULT_STEPS = 50_000_000

_MOST_BYTES = {"shared": 48 * 1024, "local": 512 * 1024}  # for a block, and for a thread
_LARGEST_ALLOCATION = 4 << 30
# Blocks run in batches: large enough to hide NumPy's overhead, small enough to bound memory.
_BATCH_THREADS, _BATCH_BYTES = 1 << 15, 1 << 27


class Launcher:
    """Carries out what host code asks of the device. The GPU's launcher overrides two methods."""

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
        geometry = Geometry((x, y, z), (block[0], block[1], block[2]))
        if 0 not in geometry.grid:  # as for an empty tensor, where there is nothing to do
            _check_limits(run, kernel, geometry, loc)
            self.execute(run, kernel, geometry, registers, args)

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        tensors = [stmt.tensor for stmt in kernel.allocations]
        per_block = sum(
            bytes_of(t) * (geometry.threads if t.scope == "local" else 1) for t in tensors
        )
        batch = max(min(_BATCH_THREADS // geometry.threads, _BATCH_BYTES // max(per_block, 1)), 1)
        blocks = range(prod(geometry.grid))
        for first in blocks[::batch]:
            if run.steps > run.max_steps:
                run.out_of_steps(
                    kernel.code[-1].loc, f"{len(blocks) - first:,} blocks have yet to run"
                )
            Machine(
                run, kernel.code, dict(registers), geometry, blocks[first : first + batch]
            ).execute()


def _check_limits(run: Run, kernel: Kernel, geometry: Geometry, loc: Location | None) -> None:
    for what, extents, limits in (
        ("grid", geometry.grid, MAX_GRID),
        ("block", geometry.block, MAX_BLOCK),
    ):
        for axis, extent, limit in zip(AXES, extents, limits, strict=True):
            if not 1 <= extent <= limit:
                run.halt(
                    "launch-limit",
                    loc,
                    f"the {what} is {extent} along {axis}; it can be 1 to {limit}",
                )
    if geometry.threads > MAX_THREADS:
        run.halt(
            "launch-limit",
            loc,
            f"a block has {geometry.threads} threads; it can have {MAX_THREADS}",
        )
    used = dict.fromkeys(_MOST_BYTES, 0)
    for stmt in kernel.allocations:
        scope = stmt.tensor.scope
        used[scope] += bytes_of(stmt.tensor)
        if used[scope] > _MOST_BYTES[scope]:
            message = f"this brings {scope} memory to {used[scope]:,} bytes"
            run.halt("launch-limit", stmt.loc, f"{message}; the limit is {_MOST_BYTES[scope]:,}")


def simulate(
    module: ir.IRModule,
    values: Mapping[ir.Var, Any],
    *,
    launcher: Launcher | None = None,
    max_steps: int = DEFAULT_STEPS,
) -> list[Diagnostic]:
    """Run the module's entry on flat storage for its tensors and numbers for the rest."""
    function, numbering = module.entry, dict[Hashable, int]()
    run = Run(Memory(), launcher or Launcher(), max_steps)
    loader = Loader(module, numbering, scalars_in_registers(module))
    registers = {}
    with deep_recursion(), np.errstate(all="ignore"):
        for var, value in values.items():
            if isinstance(var, ir.Tensor):
                address = run.memory.place(
                    var, Allocation(var.name, value.view(np.uint8), value.nbytes)
                )
                loader.define(var, lambda group, address=address: address)  # type: ignore[misc]
            else:
                registers[loader.register(var)] = numpy_type(var.dtype).type(value)
        with suppress(Halt):
            Machine(run, loader.body(function.body), registers).execute()
    return list(run.findings.values())
