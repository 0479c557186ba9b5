"""How a reduction combines values, and whether a schedule may reorder or regroup them.

A reduction means a fold from its identity, in the order of its axes. A user's function can be any
formula, so it is tried on samples, and a schedule that changes a sample's result is refused.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, evaluate_all, numpy_type
from tirx.diagnostics import Location, error
from tirx.ir import Expr

_SAMPLES = 2048
_LENGTH = 4  # of each sample
_LARGEST_FLOAT = 2**20  # sums of larger ones would differ by rounding alone

State = list[Values]  # a value for each result, in every sample at once


@dataclass(frozen=True, eq=False)
class Reducer:
    """`formula` gives the next results from those so far, `left`, and the new values, `right`."""

    name: str
    left: tuple[ir.Var, ...]
    right: tuple[ir.Var, ...]
    formula: tuple[Expr, ...]
    identity: tuple[Expr, ...]
    sources: tuple[Expr, ...]  # what it reduces, before any schedule
    axes: tuple[ir.Var, ...]
    loc: Location | None

    def combine(self, a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
        values = dict(zip((*self.left, *self.right), (*a, *b), strict=True))
        return [ir.substitute(each, values) for each in self.formula]

    def rearranged(self, *, reorders: bool, regroups: bool, has_gaps: bool = False) -> Reducer:
        """One that gives the same result in such a schedule. With gaps, a group can be empty."""
        if self._is_plain() or not (reorders or regroups):
            return self
        trial = _Trial(self)
        if not (fault := next(trial.faults(self, reorders, regroups, has_gaps), None)):
            return self
        for other in self._in_axis_order():
            if not any(trial.faults(other, reorders, regroups, has_gaps)):
                return other
        hint = "the function has to be associative and commutative, and the identity neutral"
        message = f"this would change the result of `{self.name}`: {fault}"
        raise error("bad-schedule", message, help=hint, related=[(self.loc, "the reduction")])

    def _is_plain(self) -> bool:
        for step, a, b, start in zip(
            self.formula, self.left, self.right, self.identity, strict=True
        ):
            if not isinstance(step, ir.Add | ir.Min | ir.Max) or {step.a, step.b} != {a, b}:
                return False
            if isinstance(step, ir.Add) and not ir.structural_equal(start, ir.const(0, a.dtype)):
                return False
        return True

    def _in_axis_order(self) -> Iterator[Reducer]:
        """An argmax keeps the index, which tells which of two values came first."""
        for source, a, b in zip(self.sources, self.left, self.right, strict=True):
            index = source.value if isinstance(source, ir.Cast) else source
            if len(self.axes) == 1 and index is self.axes[0]:
                pairs = zip(self.formula, self.combine(self.right, self.left), strict=True)
                yield replace(self, formula=tuple(ir.Select(a <= b, *pair) for pair in pairs))


class _Trial:
    """Short runs of values for a reducer: small numbers, and those near its own constants."""

    def __init__(self, reducer: Reducer) -> None:
        self.reducer, self.rng = reducer, np.random.default_rng(0)
        parts = (part for e in (*reducer.formula, *reducer.identity) for part in ir.walk(e))
        self.constants = [p.value for p in parts if isinstance(p, ir.IntImm | ir.FloatImm)]
        self.fixed: dict[ir.Node, Values] = {}  # what the formula takes from around it
        self.items = [self.item(at) for at in range(_LENGTH)]
        self.identity = self.evaluated(reducer.identity, {})

    def draw(self, leaf: Expr) -> Values:
        ty = leaf.dtype
        near = [c + step for c in self.constants for step in (-1, 0, 1)]
        if ty.is_float:
            near = [x for x in near if abs(x) <= min(_LARGEST_FLOAT, ty.largest_float / _LENGTH)]
            pool = [*np.arange(-4, 4.5, 0.5), *near]
        else:
            pool = [*range(-4, 9), *near]
            pool = [int(x) for x in pool if ty.lowest <= x <= ty.highest]
        return self.rng.choice(np.array(pool, numpy_type(ty)), _SAMPLES)

    def item(self, at: int) -> State:
        drawn: dict[ir.Node, Values] = {
            axis: np.full(_SAMPLES, at, numpy_type(axis.dtype)) for axis in self.reducer.axes
        }
        found = [evaluate_all(source, self.draw, drawn) for source in self.reducer.sources]
        return self.whole(found)

    def evaluated(self, exprs: Sequence[Expr], known: dict[ir.Node, Values]) -> State:
        def leaf(node: Expr) -> Values:
            return self.fixed.setdefault(node, self.draw(node))

        return self.whole([evaluate_all(each, leaf, known) for each in exprs])

    def whole(self, values: State) -> State:
        if any(each is None for each in values):
            message = f"reordering `{self.reducer.name}` over vectors is not supported"
            raise error("not-supported", message)
        return [np.broadcast_to(each, _SAMPLES) for each in values]

    def step(self, reducer: Reducer, a: State, b: State) -> State:
        operands = zip((*reducer.left, *reducer.right), (*a, *b), strict=True)
        return self.evaluated(reducer.formula, dict(operands))

    def fold(self, reducer: Reducer, order: Sequence[int]) -> State:
        return reduce(lambda a, at: self.step(reducer, a, self.items[at]), order, self.identity)

    def faults(self, other: Reducer, reorders: bool, regroups: bool, gaps: bool) -> Iterator[str]:
        """Each way in which `other`, so scheduled, fails to give the reducer's own result."""
        ways: list[list[tuple[int, ...]]] = [[(0, 1, 2)]]
        if reorders:
            ways += [[(1, 0)], [(0, 2, 1)], [(3, 2, 1, 0)]]
        if regroups:
            ways += [[(0,), (1,)], [(0, 1), (2, 3)], [(0,), (1, 2), (3,)]]
        if regroups and reorders:
            ways += [[(0, 2), (1, 3)], [(1,), (2,), (0,)]]
        if regroups and gaps:
            ways += [[(0,), ()], [(), (), (0, 1)]]
        for groups in ways:
            order = sorted(at for group in groups for at in group)
            want, parts = self.fold(self.reducer, order), [self.fold(other, g) for g in groups]
            # Threads merge their parts with each other, and `rfactor` starts from the identity.
            for merged in (parts, [self.identity, *parts])[: 1 + (len(parts) > 1)]:
                got = reduce(lambda a, b: self.step(other, a, b), merged)
                if (wrong := self.differing(got, want)).size:
                    run = ", ".join(_shown(self.items[at], wrong[0]) for at in order)
                    right, changed = _shown(want, wrong[0]), _shown(got, wrong[0])
                    yield f"over {run} it is {right}, and could become {changed}"

    def differing(self, got: State, want: State) -> Values:
        """The samples in which they do, by more than rounding."""
        wrong = np.zeros(_SAMPLES, bool)
        for a, b, var in zip(got, want, self.reducer.left, strict=True):
            if var.dtype.is_float:
                a, b = a.astype(np.float64), b.astype(np.float64)
                slack = 1e-4 if var.dtype.bits > 16 else 0.1
                wrong |= np.isfinite(b) & ~np.isclose(a, b, slack, slack)
            else:
                wrong |= a != b
        return np.flatnonzero(wrong)


def _shown(state: State, sample: int) -> str:
    text = ", ".join(str(each[sample]) for each in state)
    return f"({text})" if len(state) > 1 else text
