"""Layouts: how a tensor's indices become an offset into its storage."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tirx.ir.dtype import DType
from tirx.ir.equality import structural_equal
from tirx.ir.expr import Expr, IntImm, Layout, TensorType
from tirx.ir.node import node
from tirx.ir.operators import as_indices, const, convert

MEMORY = "m"  # the axis of a stride that names no other
LANE, COLUMN = "TLane", "TCol"  # those of tensor memory; a step along a lane is one element


class Iter(NamedTuple):
    """One digit of a flat index: it counts to `extent`, and each count is `stride` along `axis`."""

    extent: Expr
    stride: Expr
    axis: str = MEMORY


@dataclass(frozen=True)
class Swizzle:
    """Above the low `kept` bits of an offset, `bits` are XOR-ed with those `distance` higher."""

    kept: int
    bits: int
    distance: int
    inner: bool = True  # otherwise the higher ones are changed

    def apply(self, offset: Any) -> Any:
        """On an expression, a number or an array."""
        mask = (1 << self.bits) - 1 << self.kept
        return offset ^ (
            offset >> self.distance & mask if self.inner else (offset & mask) << self.distance
        )

    @property
    def period(self) -> int:
        """It moves an offset only within an aligned block of this size."""
        return 1 << self.kept + self.bits + (0 if self.inner else self.distance)


@node
class StridedLayout(Layout):
    """Flatten the index row-major, split it again by `extents`, and step by `strides` along `axes`.

    An axis other than memory picks the thread that holds an element. Along those, `shifts` are
    added, and `replicas` are (extent, stride, axis) of further copies.
    """

    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr
    axes: tuple[str, ...]
    shifts: tuple[Expr, ...] = ()
    shift_axes: tuple[str, ...] = ()
    replicas: tuple[tuple[int, int, str], ...] = ()
    swizzle: Swizzle | None = None
    broadcasts: bool = False  # an axis of length 1 takes any index

    # It needs the simplifier, so the builder supplies this.
    DIGITS_BY_AXIS: ClassVar[Callable[[StridedLayout, Any], list[list[Iter]]]]

    @property
    def iters(self) -> list[Iter]:
        return [Iter(*each) for each in zip(self.extents, self.strides, self.axes, strict=True)]

    shard = iters

    @property
    def is_spread(self) -> bool:
        return any(axis != MEMORY for axis in self.axes)

    @property
    def tile_layout(self) -> StridedLayout:
        """Without its swizzle."""
        return self.replace(swizzle=None)

    def with_iters(self, iters: Sequence[Iter]) -> StridedLayout:
        extents, strides, axes = (tuple(each[at] for each in iters) for at in range(3))
        return self.replace(extents=extents, strides=strides, axes=axes)

    def shifted(self, amount: Expr, axis: str) -> StridedLayout:
        if axis == MEMORY:
            return self.replace(offset=add(self.offset, amount))
        shifts = dict(zip(self.shift_axes, self.shifts, strict=True))
        shifts[axis] = add(shifts[axis], amount) if axis in shifts else amount
        return self.replace(shifts=tuple(shifts.values()), shift_axes=tuple(shifts))

    def in_memory(self) -> StridedLayout:
        """Where each element is in the thread that holds it."""
        zero = as_indices(0)[0]
        iters = [each if each.axis == MEMORY else Iter(each.extent, zero) for each in self.iters]
        return self.with_iters(iters).replace(shifts=(), shift_axes=(), replicas=())

    def size(self, axis_name: str | None = None) -> Expr:
        """How many elements it places, or how many places it has along one axis."""
        return product([each.extent for each in self.iters if axis_name in (None, each.axis)])

    def span(self, axis_name: str = MEMORY) -> Expr:
        """From its first place along an axis to just past its last."""
        total = as_indices(1)[0]
        for extent, stride, axis in self.iters:
            if axis == axis_name:
                total = add(total, mul(add(extent, as_indices(-1)[0]), stride))
        return total

    def canonicalize(self) -> StridedLayout:
        """The same layout, with as few digits as it can have."""
        (iters,) = StridedLayout.DIGITS_BY_AXIS(self, [self.size()])
        return self.with_iters(iters or self.iters[:1])

    def permute_dims(self, perm: Sequence[int]) -> StridedLayout:
        return self.with_iters([self.iters[at] for at in perm])

    def tile(self, outer: StridedLayout, outer_shape: Any, inner_shape: Any) -> StridedLayout:
        """Copies of this layout, placed as `outer` places its elements."""
        outside, inside = (
            StridedLayout.DIGITS_BY_AXIS(layout, shape)
            for layout, shape in ((outer, outer_shape), (self, inner_shape))
        )
        iters: list[Iter] = []
        for coarse, fine in zip(outside, inside, strict=True):
            iters += [e._replace(stride=mul(e.stride, self.span(e.axis))) for e in coarse] + fine
        return self.with_iters(iters)

    def tile_to(self, to_shape: Any, current_shape: Any) -> StridedLayout:
        """Copies of this layout, row by row, that fill `to_shape`."""
        pairs = zip(as_indices(to_shape), as_indices(current_shape), strict=True)
        counts = as_indices([int(whole) // int(part) for whole, part in pairs])
        return self.tile(strided(counts, row_major_strides(counts)), counts, current_shape)

    def apply(self, *indices: Any, shape: Any = None) -> dict[str, Expr]:
        """An element's position along each axis. One index on its own is a flat one."""
        at = as_indices(indices[0] if len(indices) == 1 else indices)
        extents = as_indices(shape) if shape else self.extents if len(at) > 1 else ()
        found = {MEMORY: self.offset, **dict(zip(self.shift_axes, self.shifts, strict=True))}
        for digit, each in zip(
            digits(_row_major_offset(extents, at), self.extents), self.iters, strict=True
        ):
            found[each.axis] = add(mul(digit, each.stride), found.get(each.axis, as_indices(0)[0]))
        return found | ({MEMORY: self.swizzle.apply(found[MEMORY])} if self.swizzle else {})


def layout_of(ty: TensorType) -> StridedLayout:
    """The layout, spelt out if it is the default."""
    if isinstance(ty.layout, StridedLayout):
        return ty.layout
    return strided(ty.shape, row_major_strides(ty.shape))


def strided(
    shape: tuple[Expr, ...], strides: tuple[Expr, ...], broadcasts: bool = False
) -> StridedLayout:
    axes = (MEMORY,) * len(shape)
    return StridedLayout(shape, strides, as_indices(0)[0], axes, broadcasts=broadcasts)


def is_broadcast(ty: TensorType) -> bool:
    return isinstance(ty.layout, StridedLayout) and ty.layout.broadcasts


def digits(flat: Expr, extents: Sequence[Expr]) -> list[Expr]:
    """A row-major index, split again."""
    found = []
    for at, (step, extent) in enumerate(zip(row_major_strides(extents), extents, strict=True)):
        if isinstance(flat, IntImm) and isinstance(step, IntImm) and isinstance(extent, IntImm):
            digit = flat.value // max(step.value, 1)
            found.append(const(digit % max(extent.value, 1) if at else digit, flat.ty))
        else:
            above = flat if isinstance(step, IntImm) and step.value == 1 else flat // step
            found.append(above % extent if at else above)
    return found


def add(a: Expr, b: Expr) -> Expr:
    match a, b:
        case IntImm(), IntImm():
            return _exact(a.value + b.value, a, b)
        case (IntImm(value=0), other) | (other, IntImm(value=0)):
            return other
    return a + b


def mul(a: Expr, b: Expr) -> Expr:
    match a, b:
        case IntImm(), IntImm():
            return _exact(a.value * b.value, a, b)
        case (IntImm(value=1), other) | (other, IntImm(value=1)):
            return other
        case (IntImm(value=0) as zero, other) | (other, IntImm(value=0) as zero) if (
            not other.effects
        ):
            return const(0, (zero * other).dtype)
    return a * b


def _exact(value: int, a: IntImm, b: IntImm) -> Expr:
    """A constant of the operands' type, or a wider one if it needs it."""
    ty = a.ty if a.ty is b.ty and a.ty.is_int else (a + b).dtype
    return const(value, ty) if ty.holds(value) else as_indices(value)[0]


def product(factors: Sequence[Expr]) -> Expr:
    result = as_indices(1)[0]
    for factor in factors:
        result = mul(result, factor)
    return result


def row_major_strides(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def storage_size(ty: TensorType, dtype: DType) -> Expr:
    """How many elements the storage spans, computed in `dtype`."""
    if not isinstance(ty.layout, StridedLayout):
        if ty.shape and all(isinstance(extent, IntImm) and extent.value > 0 for extent in ty.shape):
            if dtype.holds(count := math.prod(map(int, ty.shape))):
                return const(count, dtype)
        return product([convert(extent, dtype) for extent in ty.shape])
    layout = ty.layout
    size = add(convert(layout.offset, dtype), const(1, dtype))
    for extent, stride, _ in (each for each in layout.iters if each.axis == MEMORY):
        last = const(extent.value - 1, dtype) if isinstance(extent, IntImm) else extent - 1
        size = add(size, mul(convert(last, dtype), convert(stride, dtype)))
    if not layout.swizzle:
        return size
    period = layout.swizzle.period
    if isinstance(size, IntImm):
        return const(size.value + -size.value % period, size.ty)
    return (size + (period - 1)) // period * period


def storage_offset(ty: TensorType, indices: Sequence[Expr]) -> Expr:
    """The element offset of `indices` in the storage of a tensor of type `ty`."""
    layout = ty.layout
    if not isinstance(layout, StridedLayout):
        return _row_major_offset(ty.shape, indices)
    if not keeps_axes(ty):
        indices = digits(_row_major_offset(ty.shape, indices), layout.extents)
    offset = as_indices(0)[0]
    for index, stride in zip(indices, layout.strides, strict=True):
        offset = add(offset, mul(index, stride))
    offset = add(offset, layout.offset)
    swizzled: Expr = layout.swizzle.apply(offset) if layout.swizzle else offset
    return swizzled


def keeps_axes(ty: TensorType) -> bool:
    """Whether the layout gives one stride for each axis, with no splitting again."""
    return not isinstance(ty.layout, StridedLayout) or structural_equal(ty.layout.extents, ty.shape)


def _row_major_offset(shape: Sequence[Expr], indices: Sequence[Expr]) -> Expr:
    offset = indices[0] if indices else as_indices(0)[0]
    for extent, index in zip(shape[1:], indices[1:], strict=True):
        offset = add(mul(offset, extent), index)
    return offset
