"""Makes a stencil fail as it runs, if an unset value would reach an argument.

A temporary that can hold such a value gets a *shadow*. At each point that says whether the value
is sound, has never been written, or comes from a doubtful read, and then from which.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, Location, not_checked
from tirx.ir import Expr
from tirx.ir.node import inherit_location
from tirx.ir.operators import select
from tirx.stencil.language import Order
from tirx.stencil.model import BOTTOM, TOP, Assign, Computation, Interval, Program, Storage
from tirx.stencil.values import whole

_SOUND, _NEVER_WRITTEN = ir.as_expr(0), ir.as_expr(-1)


def _worst(origins: Sequence[Expr]) -> Expr:
    found = [each for each in origins if each is not _SOUND]
    return reduce(ir.Max, found) if found else _SOUND


def _only_if(test: Expr, origin: Expr, otherwise: Expr = _SOUND) -> Expr:
    return origin if origin is otherwise else select(test, origin, otherwise)


class Tracking:
    def __init__(self, program: Program, doubts: Sequence[ir.TensorLoad]) -> None:
        self.program = program
        self.sites: dict[tuple[str, Location | None], int] = {}
        self.doubts = {
            load: self.sites.setdefault((load.tensor.name, load.loc), len(self.sites) + 1)
            for load in doubts
        }
        # What is unset must not reach an argument, nor decide how long a loop runs.
        self.vital = {each for each in program.fields.values() if each.is_argument}
        self.vital |= {loop.mask for stmt in program.statements for loop in stmt.loops}
        self.tainted: dict[ir.Var, None] = {}  # an ordered set, so that the code is repeatable
        while more := [
            stmt.target.tensor
            for stmt in program.statements
            if stmt.target not in self.vital and stmt.target.tensor not in self.tainted
            if any(load in self.doubts or load.tensor in self.tainted for load in stmt.reads)
        ]:
            self.tainted |= dict.fromkeys(more)
        tracked = dict.fromkeys([*(load.tensor for load in doubts), *self.tainted])
        self.shadows = {tensor: self._shadow(program.fields[tensor]) for tensor in tracked}

    def _shadow(self, storage: Storage) -> Storage:
        tensor = ir.Tensor(f"{storage.name}_unset", ir.TensorType(storage.tensor.shape, ir.INT32))
        made = Storage(inherit_location(tensor, storage.tensor.loc), storage.axes, storage.data)
        made.shadow_of, self.program.fields[made.tensor] = storage, made
        return made

    def hints(self) -> Iterator[Diagnostic]:
        for name, loc in self.sites:
            message = f"whether `{name}` is set here depends on the arguments, so a run checks it"
            hint = f"`{name}: Field[...] = 0` sets it everywhere, which also saves the check"
            yield not_checked(message, loc, hint)

    def instrument(self) -> None:
        for computation in self.program.computations:
            for interval in computation.intervals:
                interval.body = [each for stmt in interval.body for each in self._tracked(stmt)]
        first = Interval(BOTTOM, TOP, self.program.loc)
        for tensor, shadow in self.shadows.items():
            # The value is zeroed too: it may be copied and computed with, as long as that is lost.
            zero = ir.convert(_SOUND, tensor.dtype)
            for storage, value in ((self.program.fields[tensor], zero), (shadow, _NEVER_WRITTEN)):
                places: Any = whole(storage).parts
                first.body.append(Assign(storage, places, [value] * len(places), (), first.loc))
        self.program.computations.insert(0, Computation(Order.PARALLEL, [first]))

    def _tracked(self, stmt: Assign) -> Iterator[Assign]:
        values = list(map(self._origin, stmt.values))
        vital = [self._origin(index) for place in stmt.places for index in place.indices]
        choice = _SOUND if stmt.mask is None else self._origin(stmt.mask)
        if stmt.target in self.vital:
            vital += values
        origin = _worst(vital) if stmt.mask is None else _only_if(stmt.mask, _worst(vital))
        origin = _worst([origin, choice]) if stmt.target in self.vital else origin
        if shadow := self.shadows.get(stmt.target.tensor):
            places = [ir.TensorLoad(shadow.tensor, place.indices) for place in stmt.places]
            yield replace(stmt, target=shadow, places=places, values=values)
            if choice is not _SOUND:  # then neither side of the `if` can be trusted
                tests = ((choice > 0, True),)
                yield replace(
                    stmt,
                    target=shadow,
                    places=places,
                    values=[choice] * len(places),
                    conditions=(*(stmt.loops[-1].conditions if stmt.loops else ()), *tests),
                    checks=[],
                )
        for (name, loc), site in self.sites.items() if origin is not _SOUND else ():
            message = f"`{name}` is read at a point where nothing has written it"
            stmt.checks.append(inherit_location(ir.AssertStmt(origin != site, message), loc))
        yield stmt

    def _origin(self, value: Expr) -> Expr:
        """The number of a doubtful read that `value` takes something unset from, or zero."""

        def combine(node: Any, parts: list[Expr]) -> Expr:
            match node:
                case ir.TensorLoad() if node in self.doubts or node.tensor in self.tainted:
                    own: Expr = ir.TensorLoad(self.shadows[node.tensor].tensor, node.indices)
                    if node in self.doubts:
                        own = select(own < 0, self.doubts[node], own)
                    return _worst([own, *parts])
                case ir.Select():
                    return _worst([parts[0], _only_if(node.condition, *parts[1:])])
                case ir.And():
                    return _worst([parts[0], _only_if(node.a, parts[1])])
                case ir.Or():
                    return _worst([parts[0], _only_if(node.a, _SOUND, parts[1])])
            return _worst(parts)

        return ir.fold(value, combine)
