"""A stencil once it has been read: its fields, and plain assignments in blocks of levels.

An access is a `TensorLoad` of a field's tensor: an offset along each axis that the field has, and
then an index for each data dimension.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from tirx import ir
from tirx.diagnostics import Location
from tirx.stencil.language import Order

Offset = tuple[int, int]  # along I and J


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
    """Where `mask` holds, all of the values are worked out, and then stored in one field."""

    target: Storage
    places: list[ir.TensorLoad]
    values: list[ir.Expr]
    mask: ir.Expr | None
    loc: Location
    branch: object = None  # the outermost `if` on a field that it is under
    extent: Extent = field(default_factory=Extent)

    @property
    def reads(self) -> list[ir.TensorLoad]:
        indices = [index for place in self.places for index in place.indices]
        roots = [*self.values, *indices, *([] if self.mask is None else [self.mask])]
        return [part for root in roots for part in ir.find(root, ir.TensorLoad)]


class Level(NamedTuple):
    """Levels compare as they lie in a tall domain."""

    from_top: bool
    offset: int


@dataclass(eq=False)
class Interval:
    start: Level
    end: Level
    loc: Location
    body: list[Assign] = field(default_factory=list)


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
