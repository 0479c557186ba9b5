"""Moves a list of registers in one go, where it is consecutive words of one local array.

An accumulator has up to 128 of them. Whenever there could be something to report, or somebody is
watching, they are moved one by one instead.
"""

from collections.abc import Sequence

from tirx import ir
from tirx.arith import evaluate, simplify
from tirx.arith.arrays import numpy_type
from tirx.sim.core import memory
from tirx.sim.core.allocation import WORD
from tirx.sim.core.machine import Group
from tirx.sim.core.values import Values
from tirx.sim.ir.expressions import Element, ExprLoader
from tirx.sim.ptx.site import RegisterList

_SHORTEST = 4


def register_list(loader: ExprLoader, args: Sequence[ir.Expr]) -> RegisterList | None:
    places = [each for each in args if isinstance(each, ir.TensorLoad | ir.AddressOf)]
    if not (len(places) == len(args) >= _SHORTEST and are_consecutive(places)):
        return None
    if any(map(loader.is_watched, places)):
        return None
    count, dtype = len(places), numpy_type(places[0].tensor.dtype)
    subscript = loader.subscript(places[0])

    def view(group: Group, is_read: bool) -> Values | None:
        base, indices, shape = subscript(group)
        if any(each.ndim for each in (base, *indices, *shape)):
            return None
        offset = 0
        for index, extent in zip(indices, shape, strict=True):
            if not 0 <= index < extent:
                return None
            offset = offset * int(extent) + int(index)
        if indices[-1] + count > shape[-1]:
            return None
        words = memory.local_words(group, int(base) + offset * WORD, count, is_read)
        return None if words is None else words.view(dtype)

    return view


def are_consecutive(places: Sequence[Element]) -> bool:
    tensor, first = places[0].tensor, places[0].indices
    if tensor.scope != "local" or tensor.dtype.bytes != WORD or tensor.dtype.lanes > 1:
        return False
    if tensor.ty.layout or not first or any(each.effects & ir.Effect.VISIBLE for each in first):
        return False
    return all(
        place.tensor is tensor
        and ir.structural_equal(place.indices[:-1], first[:-1])
        and _distance(first[-1], place.indices[-1]) == step
        for step, place in enumerate(places)
    )


def _distance(first: ir.Expr, other: ir.Expr) -> int | None:
    if isinstance(first, ir.IntImm) and isinstance(other, ir.IntImm):
        return other.value - first.value
    return evaluate(simplify(other - first), {})
