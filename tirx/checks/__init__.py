"""Checks of a built program, one a file. No witness, no error."""

from tirx import ir
from tirx.checks.forwarding import forwarded
from tirx.checks.hardware import broken_limits, missing_instructions
from tirx.checks.speed import slow_accesses
from tirx.checks.witnesses import Witnesses
from tirx.diagnostics import Diagnostic, TirxError
from tirx.diagnostics.sifting import distinct, is_ignored
from tirx.ir.classic import BlockAxis, Init, MatchRegion, Where
from tirx.ir.function import BROKEN
from tirx.ir.traversal import deep_recursion, few_collections
from tirx.sim import Profiler
from tirx.transform.pipeline import in_core_language


def check_module(
    module: ir.IRModule, target: ir.Target, *, hints: bool = False, round_sizes: bool = False
) -> list[Diagnostic]:
    """With `round_sizes`, a fault that multiples of a tile would avoid does not count."""
    found = [each for f in module.functions for each in missing_instructions(f, target)]
    whole = [f for f in module.functions if f.attrs.get(BROKEN) != "signature"]
    with deep_recursion(), few_collections():
        try:
            functions = (
                in_core_language(module.replace(functions=tuple(whole))).functions if whole else ()
            )
        except TirxError as problem:
            return found + list(problem.diagnostics)
        for function in filter(_can_be_run, functions):
            found += [*missing_instructions(function, target), *broken_limits(function, target)]
            found += _check_function(function, hints, round_sizes)
    return [each for each in distinct(found) if not is_ignored(each)]


def _check_function(function: ir.Function, hints: bool, round_sizes: bool) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    unknown: set[ir.Tensor] = set()
    function = forwarded(function)
    while True:
        profiler = Profiler(kernels_only=True) if hints else None
        witnesses = Witnesses(function, unknown, profiler)
        witnesses.search(round_sizes)
        if hints:
            witnesses.close_gaps()
        found += witnesses.errors.values()
        # A run that relied on an unwritten scalar is repeated without that, for what it hid.
        if not (
            rubbish := {root for trial in witnesses.trials for root in trial.rubbish} - unknown
        ):
            break
        found += witnesses.suspicions.values() if hints else ()
        unknown = unknown | rubbish
    if profiler:
        found += slow_accesses(function, profiler)
        found += () if BROKEN in function.attrs else witnesses.hints()
    return found


def _can_be_run(function: ir.Function) -> bool:
    if function.is_kernel or function.is_private:
        return False
    if BROKEN in function.attrs and not _is_self_contained(function):
        return False
    try:
        if BROKEN in function.attrs:
            ir.verify(function)
    except TirxError as problem:  # a misplaced operator is merely unknown; anything else is not IR
        return all("only inside a kernel" in each.message for each in problem.diagnostics)
    return True


def _is_self_contained(function: ir.Function) -> bool:
    """The passes for classic TVMScript cannot finish a function that has lost a block or a view."""
    if ir.contains(function, BlockAxis | Init | MatchRegion | Where):
        return False
    return not any(isinstance(var, ir.Tensor) for var in ir.free_vars(function))
