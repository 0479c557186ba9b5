"""Watches local arrays and scalars for a use while a `wgmma` has them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tirx import ir
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.sim.core.allocation import WORD
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Label, Store, Value
from tirx.sim.core.values import Values
from tirx.sim.ir.expressions import ExprLoader, Variables
from tirx.sim.ir.register_lists import are_consecutive
from tirx.sim.ptx.in_flight import InFlight, Marks, is_product

Place = ir.TensorLoad | ir.TensorStore | ir.AddressOf


@dataclass(frozen=True)
class _Registers:
    marks: Marks
    rows: Values  # [register, thread], or one column for all threads
    name: Callable[[int], str]


class AccumulatorLoader(ExprLoader):
    """It adds nothing to a kernel that has no `wgmma`."""

    def __init__(self, registers: dict[Hashable, int], variables: Variables) -> None:
        super().__init__(registers, variables)
        self._watched: set[ir.Tensor] = set()
        self._own: set[Hashable] = set()  # the accumulator of the `wgmma` that is being loaded

    def find_accumulators(self, body: ir.Stmt) -> None:
        for call in filter(_is_product, ir.find(body, ir.Call)):
            self._watched.update(place.tensor for name in "da" for place in _places(call, name))
        if self._watched:  # a view is another name for the same registers
            for stmt in ir.find(body, ir.DeclTensor):
                if stmt.tensor.scope == "local":
                    bases = ir.find(stmt.data, ir.TensorData | ir.AddressOf)
                    self._watched.update((stmt.tensor, *(each.tensor for each in bases)))

    def value(self, expr: ir.Expr) -> Value:
        if not (self._watched and isinstance(expr, ir.Call) and _is_product(expr)):
            return super().value(expr)
        self._own = {(each.tensor, id(each.indices)) for each in _places(expr, "d")}
        nothing, skipped = super().value(expr), Label()
        self._own = set()
        if expr.op.keywords:  # `pred=`
            self.jump_unless(self.value(expr.args[-1]), skipped, expr.loc)
        for name in "da":
            places = _places(expr, name)
            for tensor in dict.fromkeys(each.tensor for each in places):
                self._issue([each for each in places if each.tensor is tensor], name == "d", expr)
        self.place(skipped)
        return nothing

    def load(self, load: ir.TensorLoad, may_be_unwritten: bool = False) -> Value:
        value = super().load(load, may_be_unwritten)
        if (check := self._check(load, is_write=False)) is None:
            return value

        def checked(group: Group) -> Values:
            check(group)
            return value(group)

        return checked

    def store(self, place: ir.TensorStore | ir.AddressOf) -> Store:
        store = super().store(place)
        if (check := self._check(place, is_write=True)) is None:
            return store

        def checked(group: Group, values: Values) -> None:
            check(group)
            store(group, values)

        return checked

    def _issue(self, places: list[Place], is_written: bool, call: ir.Call) -> None:
        find = self._registers(places)

        def issue(group: Group) -> None:
            if group.run.sanitizer:
                found = find(group)
                InFlight.of(group).issue(group, found.marks, found.rows[:, ::WARP_SIZE], is_written)

        self.emit(issue, call.loc)

    def is_watched(self, place: Place) -> bool:
        return super().is_watched(place) or self._may_be_in_flight(place)

    def _may_be_in_flight(self, place: Place) -> bool:
        is_own = (place.tensor, id(place.indices)) in self._own
        return place.tensor in self._watched and _is_register(place) and not is_own

    def _check(self, place: Place, is_write: bool) -> Callable[[Group], None] | None:
        if not self._may_be_in_flight(place):
            return None
        find = self._registers([place])

        def check(group: Group) -> None:
            if not (flying := InFlight.of(group)).is_idle:
                found = find(group)
                flying.check(group, found.marks, found.rows, is_write, place.loc, found.name)

        return check

    def _registers(self, places: list[Place]) -> Callable[[Group], _Registers]:
        """Where some elements of one tensor are."""
        tensor = places[0].tensor
        if tensor in self.variables.in_registers:
            only, name = np.zeros((1, 1), np.intp), f"`{tensor.name}`"
            return lambda group: _Registers(
                InFlight.of(group).marks(tensor, 1), only, lambda _: name
            )
        count = -(-tensor.dtype.bytes // WORD)
        if are_consecutive(places):
            places, count = places[:1], len(places)
        elements = [self.element(place, None) for place in places]
        words = np.arange(count)[:, None, None]

        def find(group: Group) -> _Registers:
            addresses = np.vstack(np.broadcast_arrays(*(each(group)[0] for each in elements)))
            allocation, base = group.run.memory.nearest(int(addresses.flat[0]))
            size = allocation.size // WORD + 1  # the last stands for whatever is out of bounds
            rows = ((addresses - base) // WORD + words).reshape(-1, addresses.shape[-1])
            return _Registers(
                InFlight.of(group).marks(allocation, size),
                rows.clip(-1, size - 1),
                lambda row: f"`{allocation.describe(row * WORD)}`",
            )

        return find


def _is_product(call: ir.Call) -> bool:
    return isinstance(call.op, PtxOp) and is_product(call.op.form)


def _is_register(place: Place) -> bool:
    """Its indices are evaluated a second time, so they must do nothing else."""
    has_effects = any(index.effects & ir.Effect.VISIBLE for index in place.indices)
    return place.tensor.scope == "local" and not has_effects


def _places(call: ir.Call, name: str) -> list[Place]:
    """The registers that are given for one operand."""
    assert isinstance(call.op, PtxOp)
    given = zip(call.op.form.arguments, call.args, strict=False)
    args = (arg for (_, operand), arg in given if operand.slot.name == name)
    return [
        arg for arg in args if isinstance(arg, ir.TensorLoad | ir.AddressOf) and _is_register(arg)
    ]
