"""The notation for layouts: `T.TileLayout(T.S[extents : strides] + T.R[...] + offset)`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from tirx import ir
from tirx.diagnostics import TirxError, error, misspelt
from tirx.ir.expr import number_type
from tirx.ir.layout import MEMORY, Iter, StridedLayout, Swizzle, row_major_strides
from tirx.ir.operators import as_indices, integer

_axes: dict[str, NamedAxis] = {}


@dataclass(frozen=True)
class NamedAxis:
    """`4 @ laneid` is a stride, or an offset, of four lanes."""

    name: str

    def __rmatmul__(self, amount: Any) -> _Along:
        return _Along(amount, self.name)


@dataclass(frozen=True, eq=False)
class _Along:
    amount: Any
    axis: str


def register_axis(name: str) -> NamedAxis:
    return _axes.setdefault(name, NamedAxis(name))


class _Axes:
    """`T.Axis.laneid`."""

    def get(self, name: str) -> NamedAxis:
        if name not in _axes:
            raise TirxError(misspelt(f"`{name}` is not an axis", name, _axes))
        return _axes[name]

    def __getattr__(self, name: str) -> NamedAxis:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name)


Axis = _Axes()
register_axis(MEMORY)


def _integer(value: Any) -> ir.Expr:
    if not number_type(expr := ir.as_expr(value), None).is_int:
        raise error("type-mismatch", f"a layout is made of integers, not of {expr.dtype}")
    return expr


def _along(value: Any) -> tuple[ir.Expr, str]:
    if isinstance(value, NamedAxis):
        value = 1 @ value
    amount, axis = (value.amount, value.axis) if isinstance(value, _Along) else (value, MEMORY)
    return _integer(amount), axis


@dataclass(frozen=True, eq=False)
class LayoutSpec:
    shard: tuple[Iter, ...] = ()
    replicas: tuple[Iter, ...] = ()
    offsets: tuple[tuple[ir.Expr, str], ...] = ()

    def __add__(self, other: Any) -> LayoutSpec:
        if not isinstance(other, LayoutSpec):
            return replace(self, offsets=(*self.offsets, _along(other)))
        return LayoutSpec(
            self.shard + other.shard, self.replicas + other.replicas, self.offsets + other.offsets
        )


class _Iters:
    def __init__(self, role: str) -> None:
        self._role = role

    def __getitem__(self, key: Any) -> LayoutSpec:
        extents = tuple(map(_integer, as_indices(key.start if isinstance(key, slice) else key)))
        strides = key.stop if isinstance(key, slice) else row_major_strides(extents)
        strides = strides if isinstance(strides, tuple | list) else (strides,)
        if len(extents) != len(strides):
            message = f"the layout has {len(extents)} extents but {len(strides)} strides"
            raise error("rank-mismatch", message)
        iters = tuple(Iter(n, *_along(step)) for n, step in zip(extents, strides, strict=True))
        return LayoutSpec(shard=iters) if self._role == "shard" else LayoutSpec(replicas=iters)


S, R = _Iters("shard"), _Iters("replica")


def _tile_layout(spec: LayoutSpec) -> StridedLayout:
    if not isinstance(spec, LayoutSpec):
        raise error("bad-call", "`TileLayout` takes `T.S[extents : strides]`")
    replicas = tuple((int(each.extent), int(each.stride), each.axis) for each in spec.replicas)
    layout = StridedLayout((), (), ir.as_expr(0), (), replicas=replicas).with_iters(spec.shard)
    for amount, axis in spec.offsets:
        layout = layout.shifted(amount, axis)
    return layout


def Digit(extent: Any, stride: Any, axis: Any = MEMORY) -> Iter:
    """One digit of a layout, for `T.TileLayout.from_iters`."""
    return Iter(_integer(extent), _integer(stride), Axis.get(getattr(axis, "name", axis)).name)


class _TileLayout:
    """Strides and offsets count elements, unless they name a thread axis with `@`."""

    def __call__(self, spec: LayoutSpec) -> StridedLayout:
        return _tile_layout(spec)

    def from_iters(self, shard: Any = (), replica: Any = (), offset: Any = None) -> StridedLayout:
        """From lists of `T.Iter`, and a dict of offsets by axis."""
        offsets = [Digit(1, by, axis)[1:] for axis, by in (offset or {}).items()]
        return _tile_layout(LayoutSpec(tuple(shard), tuple(replica), tuple(offsets)))


TileLayout = _TileLayout()


def ComposeLayout(
    per_element: int,
    swizzle_len: int,
    atom_len: int,
    tile_layout: StridedLayout,
    swizzle_inner: bool = True,
) -> StridedLayout:
    """`tile_layout`, then `o ^ ((o >> atom_len) & (((1 << swizzle_len) - 1) << per_element))`."""
    if not isinstance(tile_layout, StridedLayout) or tile_layout.swizzle:
        raise error("bad-call", "`ComposeLayout` swizzles a plain `T.TileLayout`")
    kept, bits, distance = (
        integer(n, "a swizzle's size") for n in (per_element, swizzle_len, atom_len)
    )
    swizzle = Swizzle(kept, bits, distance, bool(swizzle_inner))
    if not (
        0 <= swizzle.bits <= swizzle.distance and 0 <= swizzle.kept < 30 - 2 * swizzle.distance
    ):
        message = "a swizzle needs `0 <= swizzle_len <= atom_len`, and must fit 30 bits"
        raise error("bad-call", message)
    return tile_layout.replace(swizzle=swizzle)
