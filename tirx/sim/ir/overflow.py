"""Finds signed arithmetic that overflows on its way into an index.

An overflow is remembered with the variable that holds its result, and is reported only if an
access uses that. Unsigned and masked arithmetic is taken to wrap on purpose.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tirx import ir
from tirx.analysis import Access
from tirx.arith.constants import INTEGER_OPERATORS
from tirx.diagnostics import Location
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.program import Value
from tirx.sim.core.values import Values, any_of

GROWS = ir.Add | ir.Sub | ir.Mul | ir.LShift


@dataclass(frozen=True)
class Overflow:
    ids: Values
    loc: Location | None
    message: str


class _Overflows(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.fresh: list[Overflow] = []  # in the expression that is being evaluated
        self.held: dict[int, Overflow] = {}  # by the register that holds the result


def passes_on(expr: ir.Expr) -> bool:
    """Whether a wrong operand makes this a wrong index."""
    if not isinstance(expr, ir.Binary | ir.Cast | ir.Ramp) or expr.dtype.is_unsigned:
        return False
    match expr:
        case ir.FloorMod(b=ir.IntImm(value=modulus)):
            return modulus.bit_count() != 1
        case ir.Bitwise():
            return isinstance(expr, ir.LShift | ir.RShift)
    return expr.dtype.is_int and ir.children(expr)[0].dtype.is_int


def carriers(module: ir.IRModule) -> set[ir.Var]:
    """The variables and mutable scalars whose values reach an index."""
    given: dict[ir.Var, list[ir.Expr]] = defaultdict(list)
    stack: list[ir.Expr] = []
    for node in ir.find(module, ir.Bind | Access):
        if isinstance(node, ir.Bind):
            given[node.var].append(node.value)
        elif isinstance(node, ir.TensorStore) and not node.indices:
            given[node.tensor].append(node.value)
        elif isinstance(node, Access):
            stack += node.indices
    seen: set[ir.Node] = set()
    while stack:
        expr = stack.pop()
        expr = expr.tensor if isinstance(expr, ir.TensorLoad) else expr
        if expr not in seen:
            seen.add(expr)
            stack += (
                given[expr] if isinstance(expr, ir.Var) else ir.children(expr) * passes_on(expr)
            )
    return {var for var in given if var in seen and given[var]}


def watched(expr: ir.Expr, function: Callable[..., Values], parts: list[Value]) -> Value | None:
    """`function` of `parts`, noting where the result does not fit; None if it always does."""
    ty = expr.dtype
    narrows = isinstance(expr, ir.Cast) and expr.value.dtype.bits > ty.bits
    if ty.bits != 32 or not (narrows or isinstance(expr, GROWS)):
        return None

    def check(group: Group, *operands: Values) -> Values:
        exact = operands[0] if narrows else function(operands[0].astype(np.int64), operands[1])
        result = exact.astype(np.int32)
        if any_of(wrong := result != exact):
            who, (value, *values) = group.first(wrong, exact, *operands)
            sum_ = (
                f"{values[0]} {expr.SYMBOL} {values[1]} = " if isinstance(expr, ir.Binary) else ""
            )
            message = f"{who} computes {sum_}{value} for an index, which does not fit {ty.element}"
            ids = group.ids[np.atleast_2d(group.spread(wrong)).any(axis=0)]
            _Overflows.of(group).fresh.append(Overflow(ids, expr.loc, message))
        return result

    if type(expr) not in INTEGER_OPERATORS:
        return lambda group: check(group, *[part(group) for part in parts])
    first, second = parts
    lowest, highest = ir.INT32.lowest, ir.INT32.highest

    def compute(group: Group) -> Values:
        a, b = first(group), second(group)
        if not (a.ndim or b.ndim) and lowest <= function(int(a), int(b)) <= highest:
            return function(a, b)
        return check(group, a, b)

    return compute


def recalled(register: int, value: Value) -> Value:
    """A carrier's value, which brings its overflow with it."""

    def read(group: Group) -> Values:
        if (held := (overflows := _Overflows.of(group)).held.get(register)) is not None:
            if (ids := np.intersect1d(held.ids, group.ids)).size:
                overflows.fresh.append(replace(held, ids=ids))
        return value(group)

    return read


def remembered(register: int, value: Value) -> Value:
    """A value that is about to be given to a carrier."""

    def compute(group: Group) -> Values:
        overflows = _Overflows.of(group)
        before, result = len(overflows.fresh), value(group)
        if overflows.fresh or register in overflows.held:
            found, overflows.fresh[before:] = overflows.fresh[before:], []
            if held := overflows.held.pop(register, None):
                found.append(replace(held, ids=np.setdiff1d(held.ids, group.ids)))
            if (ids := np.concatenate([group.ids[:0], *(each.ids for each in found)])).size:
                overflows.held[register] = replace(found[0], ids=np.unique(ids))
        return result

    return compute


def reported(value: Value, use: Location | None) -> Value:
    """A value that is about to be used as an index."""

    def compute(group: Group) -> Values:
        overflows = _Overflows.of(group)
        before, result = len(overflows.fresh), value(group)
        if len(overflows.fresh) > before:
            first, overflows.fresh[before:] = overflows.fresh[before], []
            is_apart = use and first.loc and use.line != first.loc.line
            hint = "convert an operand first, as in `T.int64(i) * n`"
            related = [(use, "it is used here")] if is_apart else []
            group.run.named[:] = [group.machine.first_thread + int(first.ids[0])]
            group.run.report("index-overflow", first.loc, first.message, hint, related)
        return result

    return compute
