"""A stencil once it has been read: its fields, and plain assignments in blocks of levels.

An access is a `TensorLoad` of a field's tensor: an offset along each axis that the field has, and
then an index for each data dimension. Only the offset along K can be other than a constant.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import groupby
from math import prod
from typing import NamedTuple

from tirx import ir
from tirx.diagnostics import Diagnostic, Location
from tirx.stencil.language import Order

Offset = tuple[int, int]  # along I and J
Condition = tuple[ir.Expr, bool]  # a test, and the result that is wanted

# In a statement's expressions, these stand for the point that it runs at and the domain's size.
POSITION = {axis: ir.Var(axis.lower(), ir.INT32) for axis in "IJK"}
SIZE = {axis: ir.Var(f"n{axis.lower()}", ir.INT32) for axis in "IJK"}


def axes_of_position(*roots: ir.Expr) -> set[str]:
    used = {var for root in roots for var in ir.free_vars(root)}
    return {axis for axis, var in POSITION.items() if var in used}


def conjunction(conditions: Sequence[Condition]) -> ir.Expr | None:
    sides = [test if wanted else ir.Not(test) for test, wanted in conditions]
    return reduce(ir.And, sides) if sides else None


class Level(NamedTuple):
    """A bound along any axis. Levels compare as they lie in a large domain."""

    from_top: bool
    offset: int

    def shifted(self, k: int) -> "Level":
        return Level(self.from_top, self.offset + k)

    def at(self, height: int) -> int:
        return height + self.offset if self.from_top else self.offset


BOTTOM, TOP = Level(False, 0), Level(True, 0)
Region = dict[str, tuple[Level | None, Level | None]]  # a start and an end, along I and J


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
    is_mask: bool = False  # the result of the test of an `if` or a `while`
    shadow_of: "Storage | None" = None  # see `tracking.py`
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

    def offsets(self, access: ir.TensorLoad) -> tuple[int, int, int | None]:
        """None is an offset that is known only as the stencil runs."""
        along = dict(zip(self.axes, access.indices, strict=False))
        k = along.get("K", 0)
        is_fixed = isinstance(k, int | ir.IntImm)
        return int(along.get("I", 0)), int(along.get("J", 0)), int(k) if is_fixed else None

    def is_shifted(self, access: ir.TensorLoad) -> bool:
        return self.offsets(access) != (0, 0, 0)


@dataclass(eq=False)
class Loop:
    """A `while`. Each point repeats its statements by itself, as long as `conditions` hold."""

    mask: Storage  # it is set before the loop, and again by the loop's last statement
    conditions: tuple[Condition, ...]  # those of its statements begin with these
    loc: Location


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
    loops: tuple[Loop, ...] = ()  # that it is in, the outermost first
    regions: tuple[Region, ...] = ()  # that it is in; each is one of its `conditions` too
    block: object = None  # the outermost `if`, `while` or region that it is part of

    @cached_property
    def mask(self) -> ir.Expr | None:
        return conjunction(self.conditions)

    def limits(self, axis: str) -> list[tuple[Level, Level]]:
        """Along I or J, it runs where all of these spans overlap."""
        low, high = self.extent[:2] if axis == "I" else self.extent[2:]
        first, last = BOTTOM.shifted(-low), TOP.shifted(high)
        spans = (region[axis] for region in self.regions)
        return [(first, last), *((start or first, end or last) for start, end in spans)]

    def reach(self, i: int, j: int) -> Extent:
        """Of an access at these offsets. One in a region at one edge stays clear of the other."""
        if not self.regions:
            return self.extent.shifted(i, j)
        sides = []
        for axis, offset in (("I", i), ("J", j)):
            starts, ends = zip(*self.limits(axis), strict=True)
            start, end = max(starts).shifted(offset), min(ends).shifted(offset)
            sides += [0 if start.from_top else -start.offset, end.offset if end.from_top else 0]
        return Extent(*sides)

    @property
    def is_unreachable(self) -> bool:
        """Whether its region is outside its extent, whatever the size of the domain."""
        for axis in "IJ" if self.regions else ():
            starts, ends = zip(*self.limits(axis), strict=True)
            if any(a.from_top == b.from_top and a >= b for a in starts for b in ends):
                return True
        return False

    @property
    def is_displaced(self) -> bool:
        """Whether it writes at an offset along K."""
        return self.target.is_shifted(self.places[0])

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


def units(body: Sequence[Assign], depth: int = 0) -> list[list[Assign]]:
    """Each statement alone, but those of a loop together. `body` is inside `depth` loops."""
    runs = groupby(body, lambda stmt: stmt.loops[depth] if len(stmt.loops) > depth else stmt)
    return [list(run) for _, run in runs]


@dataclass(eq=False)
class Interval:
    start: Level
    end: Level
    loc: Location
    body: list[Assign] = field(default_factory=list)
    is_varying: bool = False  # a condition of each statement narrows it, as the stencil runs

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
    fewest_levels: int = 1  # that its intervals need
    fewest_points: dict[str, int] = field(default_factory=dict)  # that its halos need, by axis
    follows_gt4py: bool = False  # where GT4Py's rules are not ours
    has_twins: bool = False  # an argument has two names, so it may be written and read anywhere
    warnings: list[Diagnostic] = field(default_factory=list)

    @property
    def statements(self) -> Iterator[Assign]:
        return (stmt for computation in self.computations for stmt in computation.statements)
