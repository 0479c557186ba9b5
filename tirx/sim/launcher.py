"""Runs a program's host code, and through it its launches."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.arith import evaluate
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.tiling import Tiling
from tirx.diagnostics import Diagnostic, error
from tirx.ir.traversal import deep_recursion
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.findings import Halt
from tirx.sim.core.machine import Observer, Run
from tirx.sim.core.program import constant
from tirx.sim.core.scheduler import run_host
from tirx.sim.core.values import Values, uniform
from tirx.sim.ir.launches import Launcher
from tirx.sim.ir.loader import Loader, variables_of
from tirx.sim.ptx.tensor_maps import encode
from tirx.sim.sanitizers import Sanitizer
from tirx.sim.sanitizers.updates import with_lost_updates

OnEnd = Callable[[list[Diagnostic], Diagnostic | None], None]  # the findings, and what halted it


class Pointer(NamedTuple):
    """The value of a pointer or of a tensor map: a place in a tensor that has a value too."""

    owner: ir.Tensor | None  # None for a null pointer, or for a handle, which `offset` then is
    offset: int = 0  # in bytes
    writes: bool = False
    tiling: Tiling | None = None  # for a map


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
    pointers = {var: value for var, value in values.items() if isinstance(value, Pointer)}
    written |= {each.owner for each in pointers.values() if each.owner is not None and each.writes}
    sizes = {var: value for var, value in values.items() if isinstance(value, int)}
    with deep_recursion(), np.errstate(all="ignore"):
        for var, value in values.items():
            if var in pointers:
                assert isinstance(var, ir.Tensor)
                loader.define(var, constant(_address(run, var, value)))
            elif isinstance(var, ir.Tensor):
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


def _address(run: Run, var: ir.Tensor, pointer: Pointer) -> Values:
    if pointer.owner is None:
        return uniform(np.int64(pointer.offset))
    address = run.memory.address(pointer.owner) + pointer.offset
    if pointer.tiling is None:
        return address
    if problem := pointer.tiling.problem(int(address)):
        raise error("bad-argument", f"`{var.name}` is an illegal tensor map: {problem}")
    data = encode(pointer.tiling, int(address))
    made = Allocation(var.name, data, len(data), itemsize=var.dtype.bytes, tensor=var)
    return run.memory.place(var, made)
