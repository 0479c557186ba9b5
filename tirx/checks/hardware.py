"""What the GPU does not have: instructions of other architectures, and room beyond its limits."""

from collections.abc import Iterator
from itertools import chain

from tirx import ir
from tirx.analysis import rewrite_with_facts
from tirx.analysis.accesses import full_launch
from tirx.arith import Facts
from tirx.backend.cuda import limits
from tirx.diagnostics import Diagnostic, TirxError


def missing_instructions(function: ir.Function, target: ir.Target) -> Iterator[Diagnostic]:
    for call in ir.find(function.body, ir.Call):
        try:
            call.op.check_target(call, target)
        except TirxError as problem:
            yield from problem.diagnostics


def _constant(value: ir.Expr, facts: Facts) -> float | None:
    if isinstance(value, ir.IntImm | ir.FloatImm):
        return value.value
    return facts.value(value).constant if value.ty in (ir.INT32, ir.INT64) else None


def broken_limits(function: ir.Function, target: ir.Target) -> list[Diagnostic]:
    found: list[Diagnostic] = []

    def check(region: ir.Stmt, facts: Facts) -> ir.Stmt:
        if isinstance(region, ir.DeviceEntry):
            extents = [facts.value(extent).constant for extent in full_launch(region).extents]
            allocations = list(ir.find(region, ir.AllocTensor))
            if 0 not in extents[:3]:  # an empty grid launches nothing
                cluster = region.launch.cluster
                options = {
                    name: _constant(value, facts) for name, value in region.launch.options.items()
                }
                barrier = limits.grid_barrier_in(region.body)
                broken = chain(
                    limits.broken(extents, cluster, allocations, region.loc, target),
                    limits.broken_options(options, extents, cluster, barrier, region.loc, target),
                )
                found.extend(Diagnostic("launch-limit", text, loc) for loc, text in broken)
        return region

    rewrite_with_facts(function, stmt=check, only=ir.DeviceEntry)
    return found
