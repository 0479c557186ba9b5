"""A stencil once it has been read: its fields, and plain assignments in blocks of levels.

An access is a `TensorLoad` of a field's tensor: an offset along each axis that the field has, and
then an index for each data dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import prod
from typing import NamedTuple

from tirx import ir
from tirx.diagnostics import Location
from tirx.stencil.language import Order

Offset = tuple[int, int]  # along I and J
Condition = tuple[ir.Expr, bool]  # a test, and the result that is wanted


class Extent(NamedTuple):
    """How far beyond the domain something reaches, below and above, along I and J."""

    i_low: int = 0
    i_high: int = 0
    j_low: int = 0
    j_high: int = 0

    def shifted(self, i: int, j: int) -> "Extent":
        return Extent(self.i_low - i, self.i_high + i, self.j_low - j, self.j_high + j)

    def joined(self, other: "Extent") -> "Extent":
        return Extent(*map(max, self, other))


@dataclass(eq=False)
class Storage:
    """An argument or a temporary."""

    tensor: ir.Tensor
    axes: str
    data: tuple[int, ...]
    is_argument: bool = False
    is_declared: bool = True
    is_mask: bool = False  # the result of an `if`'s test
    extent: Extent = field(default_factory=Extent)
    k_halo: tuple[int, int] = (0, 0)

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def components(self) -> int:
        return prod(self.data)

    def halo(self, axis: str) -> tuple[int, int]:
        low, high = {"I": self.extent[:2], "J": self.extent[2:], "K": self.k_halo}[axis]
        return low, high

    def offsets(self, access: ir.TensorLoad) -> tuple[int, int, int]:
        along = dict(zip(self.axes, map(int, access.indices[: len(self.axes)]), strict=True))
        return along.get("I", 0), along.get("J", 0), along.get("K", 0)


@dataclass(eq=False)
class Assign:
    """Where `conditions` hold, all of the values are worked out, and then stored in one field."""

    target: Storage
    places: list[ir.TensorLoad]
    values: list[ir.Expr]
    conditions: tuple[Condition, ...]
    loc: Location
    branch: object = None  # the outermost `if` on a field that it is under
    is_speculative: bool = False  # it runs everywhere, but all or some of it may go unused
    extent: Extent = field(default_factory=Extent)
    checks: list[ir.AssertStmt] = field(default_factory=list)  # made first, whatever `conditions`

    @cached_property
    def mask(self) -> ir.Expr | None:
        sides = [test if wanted else ir.Not(test) for test, wanted in self.conditions]
        return reduce(ir.And, sides) if sides else None

    @property
    def replaces_all(self) -> bool:
        return not self.conditions and len(self.places) == self.target.components

    @property
    def operands(self) -> list[ir.Expr]:
        return [*self.values, *(index for place in self.places for index in place.indices)]

    @property
    def reads(self) -> list[ir.TensorLoad]:
        roots = [*self.operands, *(test for test, _ in self.conditions), *self.checks]
        return [part for root in roots for part in ir.find(root, ir.TensorLoad)]

    def guarded_reads(self) -> Iterator[tuple[ir.TensorLoad, tuple[Condition, ...]]]:
        """Those of `operands`, each with what its expression asks before it makes the read."""
        stack: list[tuple[ir.Node, tuple[Condition, ...]]] = [(e, ()) for e in self.operands[::-1]]
        while stack:
            node, outer = stack.pop()
            parts = [(part, outer) for part in node.under if ir.contains(part, ir.TensorLoad)]
            match node:
                case ir.TensorLoad():
                    yield node, outer
                case ir.Select(condition=test, true_value=yes, false_value=no):
                    parts = [
                        (test, outer),
                        (yes, (*outer, (test, True))),
                        (no, (*outer, (test, False))),
                    ]
                case ir.And(a=test, b=rest) | ir.Or(a=test, b=rest):
                    parts = [(test, outer), (rest, (*outer, (test, isinstance(node, ir.And))))]
            stack += parts[::-1]


class Level(NamedTuple):
    """Levels compare as they lie in a tall domain."""

    from_top: bool
    offset: int

    def shifted(self, k: int) -> "Level":
        return Level(self.from_top, self.offset + k)

    def at(self, height: int) -> int:
        return height + self.offset if self.from_top else self.offset


@dataclass(eq=False)
class Interval:
    start: Level
    end: Level
    loc: Location
    body: list[Assign] = field(default_factory=list)

    def levels(self, height: int) -> range:
        return range(self.start.at(height), self.end.at(height))


@dataclass(eq=False)
class Computation:
    order: Order
    intervals: list[Interval] = field(default_factory=list)

    @property
    def statements(self) -> Iterator[Assign]:
        return (stmt for interval in self.intervals for stmt in interval.body)


@dataclass(eq=False)
class Program:
    name: str
    loc: Location
    params: list[ir.Var] = field(default_factory=list)
    fields: dict[ir.Var, Storage] = field(default_factory=dict)  # by tensor
    computations: list[Computation] = field(default_factory=list)
    fewest_levels: int = 1

    @property
    def statements(self) -> Iterator[Assign]:
        return (stmt for computation in self.computations for stmt in computation.statements)
