"""Runs a program's host code, and through it its launches."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.arith import evaluate
from tirx.arith.arrays import numpy_type
from tirx.diagnostics import Diagnostic
from tirx.ir.traversal import deep_recursion
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.findings import Halt
from tirx.sim.core.machine import Observer, Run
from tirx.sim.core.program import constant
from tirx.sim.core.scheduler import run_host
from tirx.sim.ir.launches import Launcher
from tirx.sim.ir.loader import Loader, variables_of
from tirx.sim.sanitizers import Sanitizer
from tirx.sim.sanitizers.updates import with_lost_updates

OnEnd = Callable[[list[Diagnostic], Diagnostic | None], None]  # the findings, and what halted it


def simulate(
    module: ir.IRModule,
    values: Mapping[ir.Var, Any],
    *,
    launcher: Launcher | None = None,
    max_steps: int | None = None,
    sanitize: bool = True,
    observers: Sequence[Observer] = (),
    show_progress: Callable[[float | None], None] | None = None,
    on_end: OnEnd | None = None,
    batch_bytes: int | None = None,
) -> list[Diagnostic]:
    """Run the module's entry on flat storage for its tensors and numbers for the rest."""
    run = Run(
        None,
        max_steps,
        Sanitizer(follows_values=True) if sanitize else None,
        observers,
        show_progress,
    )
    run.batch_bytes = batch_bytes
    findings = with_lost_updates(carry_out(module, values, run, launcher or Launcher()), module)
    if on_end:
        on_end(findings, run.halted_by)
    return findings


def carry_out(
    module: ir.IRModule, values: Mapping[ir.Var, Any], run: Run, launcher: Launcher
) -> list[Diagnostic]:
    function = module.entry
    loader = Loader(module, {}, variables_of(module, run.sanitizer is not None), launcher)
    written, registers = written_tensors(function, module), {}
    sizes = {var: value for var, value in values.items() if isinstance(value, int)}
    with deep_recursion(), np.errstate(all="ignore"):
        for var, value in values.items():
            if isinstance(var, ir.Tensor):
                made = Allocation(var.name, value.view(np.uint8), value.nbytes, "", var.dtype.bytes)
                made.is_constant, made.tensor = var not in written, var
                if var.ty.layout is None:
                    made.shape = tuple(evaluate(extent, sizes) or 0 for extent in var.shape)
                loader.define(var, constant(run.memory.place(var, made)))
            else:
                registers[loader.register(var)] = numpy_type(var.dtype).type(value)
        with suppress(Halt):
            loader.body(function.body)
            run_host(run, loader, registers)
    return run.causes()
