"""Chooses values for a function's dynamic sizes and integer arguments."""

from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import chain
from math import lcm

import numpy as np

from tirx import ir
from tirx.arith import evaluate
from tirx.arith.arrays import Values
from tirx.checks.integers import combine
from tirx.ir import Effect, Expr, Tensor, Var

Sizes = dict[Var, int]

ENLARGED = 41
_SEARCHED = 4096  # values on each side of the wanted one
_LARGEST_TILE = 1 << 16


class Residue(Enum):
    EIGHTS = "a multiple of 8, as vectors need, but not of a tile"
    ODD = "one more than that"
    ROUND = "a multiple of the tile"


def _written_out(function: ir.Function) -> dict[Var, Expr]:
    """What each name stands for, where that is arithmetic alone."""
    values: dict[Var, Expr] = {}
    for stmt in ir.find(function, ir.Bind):
        if not stmt.value.effects & ~Effect.TRAP and isinstance(stmt.var.ty, ir.DType):
            if stmt.var.ty.is_int and stmt.var.ty.lanes == 1:
                value = _in_terms_of(stmt.value, values)
                if not ir.contains(value, ir.Call):
                    values[stmt.var] = value
    return values


def _in_terms_of(expr: Expr, values: dict[Var, Expr]) -> Expr:
    return ir.rewrite(expr, lambda node: values.get(node, node), Var)


def preconditions(function: ir.Function) -> list[Expr]:
    """What it always asserts or assumes about its sizes and scalar arguments."""

    def unconditional(block: ir.SeqStmt) -> Iterator[ir.Stmt]:
        for stmt in block.seq:
            if isinstance(stmt, ir.DeviceEntry):
                yield from unconditional(stmt.body)
            elif isinstance(stmt, ir.AssertStmt):
                yield stmt
            elif ir.contains(stmt, ir.Return):
                return

    if not ir.contains(function, ir.AssertStmt):
        return []
    values, given = _written_out(function), set(chain(*variables_of(function)))
    pending = [
        _in_terms_of(stmt.condition, values)
        for stmt in unconditional(function.body)
        if isinstance(stmt, ir.AssertStmt)
    ]
    found = []
    while pending:
        if isinstance(condition := pending.pop(0), ir.And):
            pending[:0] = condition.a, condition.b
        elif (used := set(ir.free_vars(condition))) and used <= given:
            if not condition.effects & ~Effect.TRAP:
                found.append(condition)
    return found


def variables_of(function: ir.Function) -> tuple[list[Var], list[Var]]:
    """Its sizes, and its other integer arguments."""
    tensors = [param for param in function.params if isinstance(param, Tensor)]
    mentioned = dict.fromkeys(var for tensor in tensors for var in ir.free_vars(tensor.ty))
    strides = function.free_strides
    integers = (p for p in function.params if isinstance(p.ty, ir.DType) and p.ty.is_int)
    scalars = [param for param in integers if param not in mentioned and param.dtype.lanes == 1]
    return [var for var in mentioned if var not in strides], scalars


class Arguments:
    def __init__(self, function: ir.Function, conditions: list[Expr], steering: set[Var]) -> None:
        """A scalar that is not among `steering` decides nothing that is checked."""
        self.conditions = conditions
        self.sizes, scalars = variables_of(function)
        self.scalars = [var for var in scalars if var in steering]
        self.all = self.sizes + self.scalars
        values = _written_out(function) if self.all else {}
        launches = [stmt.launch for stmt in ir.find(function, ir.DeviceEntry)]
        blocks = (_in_terms_of(extent, values) for each in launches for extent in each.block)
        self.in_blocks = {var for extent in blocks for var in ir.free_vars(extent)}
        counts = [(extent, 1) for each in launches for extent in each.grid]
        for loop in ir.find(function, ir.For):
            counts.append((loop.end, abs(evaluate(_in_terms_of(loop.step, values), {}) or 1)))
        self._tiles = dict.fromkeys(self.all, 1)
        for count, step in counts:
            self._learn_tile(_in_terms_of(count, values), step)
        tensors = (param for param in function.params if isinstance(param, Tensor))
        self._is_flat = len(self.sizes) == 1 and all(len(each.shape) < 2 for each in tensors)
        usual = self.usual(Residue.EIGHTS)
        self.stated = {var for var in self.all if usual and self._has_range(var, usual)}

    def _learn_tile(self, count: Expr, step: int) -> None:
        """How much of each size goes to one block, or to one iteration."""
        far = 1 << 24
        for var in self._tiles.keys() & set(ir.free_vars(count)):
            others = dict.fromkeys(self.all, 1)
            low, high = (_value(count, others | {var: at}) for at in (far, 2 * far))
            if low is not None and high is not None and high > low:
                tile = min(round(far * step / (high - low)), _LARGEST_TILE)
                self._tiles[var] = max(self._tiles[var], tile)

    def _has_range(self, var: Var, usual: Sizes) -> bool:
        """Whether the program says how small or how large it may be."""
        extremes = self._small(var, Residue.EIGHTS), var.dtype.highest // 2
        return any(
            not _value(condition, usual | {var: extreme})
            for condition in self.conditions
            if not isinstance(condition, ir.EQ | ir.NE)
            for extreme in extremes
        )

    def _rank(self, var: Var) -> int:
        return next(at for at, each in enumerate(self.all) if each is var)

    def _usual(self, var: Var, residue: Residue) -> int:
        """More than two tiles, so that there is a first, a middle and a last."""
        at, tile = self._rank(var), self._tiles[var]
        if var in self.in_blocks:
            return 64
        if residue is Residue.ROUND:
            return lcm(1024, tile) * (2 if tile >= 1024 else 1)
        size = 1000 if self._is_flat and not at else 104 + 16 * at
        if size <= 2 * tile:
            size += -(-(2 * tile - size + 1) // 32) * 32
        return size + (residue is Residue.ODD)

    def _small(self, var: Var, residue: Residue) -> int:
        """The least that still has a middle tile: no loop is written to run only once or twice."""
        tile = self._tiles[var]
        if var in self.in_blocks:
            return 32
        if tile == 1 and var in set(self.scalars):
            return 3
        if residue is Residue.ROUND and tile > 1:
            return tile
        return 2 * tile // 8 * 8 + 8 + 16 * self._rank(var) + (residue is Residue.ODD)

    def usual(self, residue: Residue, base: Sizes | None = None) -> Sizes | None:
        """With `base`, those whose range is stated keep their values."""
        return self._varied({var: self._usual(var, residue) for var in self.all}, base)

    def small(self, residue: Residue, base: Sizes | None = None) -> Sizes | None:
        return self._varied({var: self._small(var, residue) for var in self.all}, base)

    def least(self) -> Sizes | None:
        return self.admissible({var: 32 if var in self.in_blocks else 1 for var in self.all})

    def _varied(self, wanted: Sizes, base: Sizes | None) -> Sizes | None:
        return self.admissible(wanted | {var: base[var] for var in self.stated} if base else wanted)

    def changed(self, base: Sizes, changes: Sizes) -> Sizes | None:
        changes = {var: value for var, value in changes.items() if var not in self.stated}
        return self.admissible(base | changes, keeping=changes)

    def admissible(self, wanted: Sizes, keeping: Iterable[Var] = ()) -> Sizes | None:
        """The nearest values that meet the preconditions, if we can find any."""
        sizes, kept = {var: min(n, var.dtype.highest) for var, n in wanted.items()}, set(keeping)
        for _ in range(2 * len(self.conditions)):
            broken = [each for each in self.conditions if not _value(each, sizes)]
            if not broken:
                break
            movable = sorted(ir.free_vars(broken[0]), key=lambda v: (v in kept, -self._rank(v)))
            met = [each for each in self.conditions if _value(each, sizes)]
            choices = ((var, [broken[0], *others]) for others in (met, []) for var in movable)
            for var, conditions in choices:
                if (value := _nearest(var, sizes, conditions)) is not None:
                    sizes[var] = value
                    break
        return sizes if all(_value(each, sizes) for each in self.conditions) else None


def _value(expr: Expr, sizes: dict[Var, Values]) -> Values:
    def step(node: ir.Node, parts: list[Values]) -> Values:
        if isinstance(node, Var):
            return np.asarray(sizes[node], np.int64) if node in sizes else None
        return combine(node, parts)

    with np.errstate(all="ignore"):
        return ir.fold(expr, step)


def _nearest(var: Var, sizes: Sizes, conditions: list[Expr]) -> int | None:
    """The least value from the present one up that meets `conditions`, or else the greatest."""
    wanted, near = sizes[var], np.arange(-_SEARCHED, _SEARCHED)
    parts = (part for condition in conditions for part in ir.find(condition, Expr))
    landmarks = {int(n) for part in parts if (n := _value(part, sizes)) is not None and n > 1}
    multiples = [n * (wanted // n + near[_SEARCHED - 64 : _SEARCHED + 64]) for n in landmarks]
    tried = np.unique(np.concatenate([near, *(n + near for n in (wanted, *landmarks)), *multiples]))
    tried = tried[(tried >= min(wanted, 1)) & (tried <= var.dtype.highest)]
    for condition in conditions:
        if (holds := _value(condition, sizes | {var: tried})) is None:
            return None
        tried = tried[np.broadcast_to(holds, tried.shape)]
    above = tried[tried >= wanted]
    return int(above[0] if above.size else tried[-1]) if tried.size else None
