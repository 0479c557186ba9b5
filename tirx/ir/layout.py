"""Layouts: how a tensor's indices become an offset into its storage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tirx.diagnostics import error
from tirx.ir.dtype import DType
from tirx.ir.equality import structural_equal
from tirx.ir.expr import Expr, IntImm, Layout, TensorType
from tirx.ir.node import node
from tirx.ir.operators import as_indices, const, convert


@node
class StridedLayout(Layout):
    """Flatten the index row-major, split it again by `extents`, and step by `strides`."""

    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Expr


@dataclass(frozen=True)
class LayoutSpec:
    """What `S[extents : strides] + offset` evaluates to."""

    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    offset: Any = 0

    def __add__(self, offset: Any) -> LayoutSpec:
        return replace(self, offset=self.offset + offset)


class _SpecSyntax:
    def __getitem__(self, key: Any) -> LayoutSpec:
        if not isinstance(key, slice):
            extents = as_indices(key)
            return LayoutSpec(extents, row_major_strides(extents))
        extents, strides = as_indices(key.start), as_indices(key.stop)
        if len(extents) != len(strides):
            message = f"the layout has {len(extents)} extents but {len(strides)} strides"
            raise error("rank-mismatch", message)
        return LayoutSpec(extents, strides)


S = _SpecSyntax()


def TileLayout(spec: LayoutSpec) -> StridedLayout:
    """The layout written `T.S[extents : strides] + offset`, in elements."""
    if not isinstance(spec, LayoutSpec):
        raise error("bad-call", "`TileLayout` takes `T.S[extents : strides]`")
    return StridedLayout(spec.extents, spec.strides, *as_indices(spec.offset))


def _add(a: Expr, b: Expr) -> Expr:
    match a, b:
        case IntImm(), IntImm():
            return _exact(a.value + b.value, a, b)
        case (IntImm(value=0), other) | (other, IntImm(value=0)):
            return other
    return a + b


def _mul(a: Expr, b: Expr) -> Expr:
    match a, b:
        case IntImm(), IntImm():
            return _exact(a.value * b.value, a, b)
        case (IntImm(value=1), other) | (other, IntImm(value=1)):
            return other
    return a * b


def _exact(value: int, a: IntImm, b: IntImm) -> Expr:
    """A constant of the operands' type, or a wider one if it needs it."""
    ty = (a + b).dtype
    return const(value, ty) if ty.holds(value) else as_indices(value)[0]


def product(factors: Sequence[Expr]) -> Expr:
    result = as_indices(1)[0]
    for factor in factors:
        result = _mul(result, factor)
    return result


def row_major_strides(shape: Sequence[Expr]) -> tuple[Expr, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def storage_size(ty: TensorType, dtype: DType) -> Expr:
    """How many elements the storage spans, computed in `dtype`."""
    if not isinstance(ty.layout, StridedLayout):
        return product([convert(extent, dtype) for extent in ty.shape])
    size = _add(convert(ty.layout.offset, dtype), const(1, dtype))
    for extent, stride in zip(ty.layout.extents, ty.layout.strides, strict=True):
        last = const(extent.value - 1, dtype) if isinstance(extent, IntImm) else extent - 1
        size = _add(size, _mul(convert(last, dtype), convert(stride, dtype)))
    return size


def storage_offset(ty: TensorType, indices: Sequence[Expr]) -> Expr:
    """The element offset of `indices` in the storage of a tensor of type `ty`."""
    layout = ty.layout
    if not isinstance(layout, StridedLayout):
        return _row_major_offset(ty.shape, indices)
    if not keeps_axes(ty):
        flat = _row_major_offset(ty.shape, indices)
        steps = row_major_strides(layout.extents)
        indices = [flat // step % n for step, n in zip(steps, layout.extents, strict=True)]
    offset = as_indices(0)[0]
    for index, stride in zip(indices, layout.strides, strict=True):
        offset = _add(offset, _mul(index, stride))
    return _add(offset, layout.offset)


def keeps_axes(ty: TensorType) -> bool:
    """Whether the layout gives one stride for each axis, with no splitting again."""
    return not isinstance(ty.layout, StridedLayout) or structural_equal(ty.layout.extents, ty.shape)


def _row_major_offset(shape: Sequence[Expr], indices: Sequence[Expr]) -> Expr:
    offset = indices[0] if indices else as_indices(0)[0]
    for extent, index in zip(shape[1:], indices[1:], strict=True):
        offset = _add(_mul(offset, extent), index)
    return offset
