"""How split and fused axes relate to those that they were made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tirx import ir
from tirx.arith import simplify
from tirx.ir import Expr
from tirx.ir.layout import add, mul
from tirx.te.tensors import Axis


@dataclass(frozen=True, eq=False)
class Split:
    """One of the two lengths is given."""

    parent: Axis
    outer: Axis
    inner: Axis
    factor: Expr | None
    nparts: Expr | None


@dataclass(frozen=True, eq=False)
class Fuse:
    outer: Axis
    inner: Axis
    fused: Axis


Relation = Split | Fuse


def _parts(length: Expr, size: Expr) -> Expr:
    return simplify((length + simplify(size - 1)) // size)


def extents(relations: Sequence[Relation], roots: Mapping[Axis, Expr]) -> dict[Axis, Expr]:
    """The length of every axis, from those of the first ones."""
    found = dict(roots)
    for step in relations:
        if isinstance(step, Fuse):
            found[step.fused] = mul(found[step.outer], found[step.inner])
        elif step.factor is not None:
            found[step.outer], found[step.inner] = (
                _parts(found[step.parent], step.factor),
                step.factor,
            )
        elif step.nparts is not None:
            found[step.outer], found[step.inner] = (
                step.nparts,
                _parts(found[step.parent], step.nparts),
            )
    return found


def positions(
    relations: Sequence[Relation], lengths: Mapping[Axis, Expr], leaves: Mapping[Axis, Expr]
) -> tuple[dict[Axis, Expr], list[tuple[Axis, Expr]]]:
    """Where each axis is, counted from 0, and the axes that could be carried past their end."""
    found, overruns = dict(leaves), []
    for step in reversed(relations):
        if isinstance(step, Fuse):
            at, size = found[step.fused], lengths[step.inner]
            is_known = isinstance(at, ir.IntImm) or (
                isinstance(size, ir.IntImm) and size.value == 1
            )
            parts = [simplify(part) if is_known else part for part in (at // size, at % size)]
            found[step.outer], found[step.inner] = parts
        else:
            found[step.parent] = add(mul(found[step.outer], lengths[step.inner]), found[step.inner])
            whole = mul(lengths[step.outer], lengths[step.inner])
            if not ir.structural_equal(whole, lengths[step.parent]):
                overruns.append((step.parent, found[step.parent]))
    return found, overruns[::-1]


def keeps_order(
    relations: Sequence[Relation], roots: Sequence[Axis], leaves: Sequence[Axis]
) -> bool:
    """Whether loops over `leaves` visit the points of `roots` in the order that those would."""
    order = list(roots)
    for step in relations:
        places = {axis: at for at, axis in enumerate(order)}
        if isinstance(step, Split) and (at := places.get(step.parent)) is not None:
            order[at : at + 1] = step.outer, step.inner
        elif isinstance(step, Fuse) and (at := places.get(step.outer)) is not None:
            if places[step.inner] != at + 1:
                return False
            order[at : at + 2] = (step.fused,)
    return all(a is b for a, b in zip(order, leaves, strict=True))
