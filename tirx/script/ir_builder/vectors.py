"""Taking vectors apart and putting them together."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.ir.expr import number_type
from tirx.ir.operators import unify
from tirx.script.ir_builder.arithmetic import Ramp, reinterpret
from tirx.script.ir_builder.calls import defined_op
from tirx.script.ir_builder.storage import alloc_local, assign


def _array(*vectors: ir.Expr) -> ir.Tensor:
    """The lanes of some vectors and scalars, end to end."""
    types = [number_type(each, None) for each in vectors]
    array, at = alloc_local((sum(ty.lanes for ty in types),), types[0].element), 0
    for vector, ty in zip(vectors, types, strict=True):
        assign(_part(array, at, ty.lanes), vector)
        at += ty.lanes
    return array


def _part(array: ir.Tensor, first: Any, lanes: int) -> ir.Expr:
    return array[Ramp(first, 1, lanes) if lanes > 1 else first]


@defined_op("vector_combine")
def vector_combine(first: ir.Expr, *rest: ir.Expr) -> ir.Expr:
    """One vector with the lanes of all these."""
    array = _array(first, *rest)
    return _part(array, 0, int(array.shape[0]))


@defined_op("vector_lane")
def vector_lane(vector: ir.Expr, lane: ir.Expr) -> ir.Expr:
    if isinstance(lane, ir.IntImm) and not 0 <= lane.value < vector.dtype.lanes:
        raise error("out-of-bounds", f"a {vector.dtype} has no lane {lane}")
    return _array(vector)[lane]


@defined_op("vector_low")
def vector_low(vector: ir.Expr) -> ir.Expr:
    return _part(_array(vector), 0, vector.dtype.lanes // 2)


@defined_op("vector_high")
def vector_high(vector: ir.Expr) -> ir.Expr:
    half = vector.dtype.lanes // 2
    return _part(_array(vector), half, half)


def Shuffle(vectors: Sequence[Any], indices: Sequence[Any]) -> Any:
    """The chosen lanes of `vectors`, counted end to end."""
    if not vectors or not indices:
        raise error("bad-call", "`T.Shuffle` takes a list of vectors and a list of lanes")
    whole = vectors[0] if len(vectors) == 1 else vector_combine(*vectors)
    lanes = [vector_lane(whole, index) for index in indices]
    return lanes[0] if len(lanes) == 1 else vector_combine(*lanes)


@defined_op("gpu_dp4a")
def gpu_dp4a(vec1: ir.Expr, vec2: ir.Expr, acc: Any = 0) -> ir.Expr:
    """`acc` plus the dot product of four bytes, given as vectors or packed into 32 bits."""

    def lanes(vector: ir.Expr) -> list[ir.Expr]:
        if vector.dtype.lanes == 4:
            array = _array(vector)
            return [ir.convert(array[at], ir.INT32) for at in range(4)]
        return [ir.convert(vector << 24 - 8 * at >> 24, ir.INT32) for at in range(4)]

    total = unify(acc, at_least=ir.INT32)[0]
    for a, b in zip(lanes(vec1), lanes(vec2), strict=True):
        total = total + a * b
    return total


@defined_op("repack")
def repack(value: ir.Expr, dtype: str) -> ir.Expr:
    """`T.reinterpret`, between types with different numbers of lanes."""
    wanted = ir.as_dtype(dtype)
    source = _array(value)
    step, size = sorted((value.dtype.bits, wanted.bits))
    small, wide = ir.as_dtype(f"uint{max(step, 8)}"), ir.as_dtype(f"uint{size}")
    parts = size // step
    lanes: list[ir.Expr] = []
    for lane in range(wanted.lanes):
        if wanted.bits < size:
            whole = reinterpret(source[lane // parts], ty=wide)
            bits = ir.convert(whole >> lane % parts * step, small)
        else:
            pieces = (reinterpret(source[lane * parts + at], ty=small) for at in range(parts))
            bits = reduce(or_, (ir.convert(p, wide) << at * step for at, p in enumerate(pieces)))
        lanes.append(reinterpret(bits, ty=wanted.element))
    return _part(_array(*lanes), 0, wanted.lanes)
