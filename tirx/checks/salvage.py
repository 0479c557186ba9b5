"""Gets as much as can be checked out of a program that has errors, so that they hide no others."""

from functools import partial

from tirx import ir
from tirx.diagnostics import Diagnostic, Location, TirxError
from tirx.diagnostics.facts import OutsideKernel
from tirx.ir.classic import BlockAxis, Init, MatchRegion, Where
from tirx.ir.function import BROKEN
from tirx.ir.ops import UNKNOWN
from tirx.transform.pipeline import in_core_language

_MOST_PROBLEMS = 20


def salvaged(module: ir.IRModule) -> tuple[tuple[ir.Function, ...], list[Diagnostic]]:
    """In the core language. A statement that cannot be put in that becomes a placeholder."""
    problems: list[Diagnostic] = []
    while len(problems) < _MOST_PROBLEMS:
        try:
            return in_core_language(module).functions, problems
        except TirxError as problem:
            problems += problem.diagnostics
            places = [each.loc for each in problem.diagnostics if each.loc]
            mended = tuple(_without(places, function) for function in module.functions)
            if all(new is old for new, old in zip(mended, module.functions, strict=True)):
                break
            module = module.replace(functions=mended)
    return (), problems


def _without(places: list[Location], function: ir.Function) -> ir.Function:
    body = ir.rewrite(function.body, partial(_placeholder, places), ir.Evaluate)
    return function if body is function.body else function.with_body(body).with_attr(BROKEN, True)


def _placeholder(places: list[Location], stmt: ir.Node) -> ir.Node:
    if isinstance(stmt, ir.Evaluate) and stmt.loc and any(map(stmt.loc.contains, places)):
        if not ir.stmt.is_unknown(stmt):
            touched = (var for var in ir.free_vars(stmt) if not isinstance(var.ty, ir.DType))
            return ir.Evaluate(ir.Call(UNKNOWN, (ir.StringImm("sync"), *touched), ir.VOID))
    return stmt


def is_runnable(function: ir.Function) -> bool:
    if function.is_kernel or function.is_private:
        return False
    if BROKEN not in function.attrs:
        return True
    # The passes for classic TVMScript cannot finish a function that has lost a block or a view.
    if ir.contains(function, BlockAxis | Init | MatchRegion | Where):
        return False
    if not set(function.dynamic_vars).issuperset(ir.free_vars(function)):
        return False
    try:
        ir.verify(function)
    except TirxError as problem:  # a misplaced operator is merely unknown; anything else is not IR
        return all(each.facts == OutsideKernel("operator") for each in problem.diagnostics)
    return True
