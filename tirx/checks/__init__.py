"""Checks of a built program. No witness, no error; no proof and no run, no clean answer."""

from collections.abc import Iterator

from tirx import ir
from tirx.checks.forwarding import forwarded
from tirx.checks.hardware import broken_limits, missing_instructions
from tirx.checks.pointers import unknown_arrays, with_ample_arrays
from tirx.checks.salvage import is_runnable, salvaged
from tirx.checks.speed import slow_accesses
from tirx.checks.witnesses import Witnesses
from tirx.diagnostics import Diagnostic, not_checked
from tirx.diagnostics.sifting import distinct, is_ignored
from tirx.ir.function import BROKEN
from tirx.ir.traversal import deep_recursion, few_collections
from tirx.sim import Profiler
from tirx.sim.sanitizers.updates import with_lost_updates

_MOST_ROUNDS = 4


def check_module(
    module: ir.IRModule,
    target: ir.Target,
    *,
    hints: bool = False,
    round_sizes: bool = False,
    core: ir.IRModule | None = None,
) -> list[Diagnostic]:
    """With `round_sizes`, a fault that multiples of a tile would avoid does not count.

    `core` is the module in the core language, from a lowering for `target` that succeeded.
    """
    found = [] if core else [d for f in module.functions for d in missing_instructions(f, target)]
    with deep_recursion(), few_collections():
        functions, problems = (core.functions, []) if core else salvaged(module)
        found += problems
        for function in functions:
            if is_runnable(function):
                found += [*missing_instructions(function, target), *broken_limits(function, target)]
                found += _check_function(function, hints, round_sizes)
            elif hints and BROKEN not in function.attrs:
                said = f"`{function.name}` is not checked, as no public function calls it"
                found.append(not_checked(said, function.loc))
    return [each for each in distinct(found) if not is_ignored(each)]


def _check_function(function: ir.Function, hints: bool, round_sizes: bool) -> Iterator[Diagnostic]:
    function, unknown = forwarded(with_ample_arrays(function)), set[ir.Tensor]()
    for _ in range(_MOST_ROUNDS):
        profiler = Profiler(kernels_only=True) if hints else None
        witnesses = Witnesses(function, unknown, profiler)
        witnesses.search(round_sizes)
        if hints:
            witnesses.close_gaps()
        yield from with_lost_updates(witnesses.errors.values(), function)
        # A run that relied on an unwritten scalar is repeated without it, for what that hid.
        rubbish = {root for trial in witnesses.trials for root in trial.rubbish}
        if rubbish <= unknown:
            break
        unknown = unknown | rubbish
    if profiler:
        yield from slow_accesses(function, profiler)
        yield from () if BROKEN in function.attrs else witnesses.hints()
        yield from unknown_arrays(function)
