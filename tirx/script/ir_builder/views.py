"""Views: other shapes, orders and parts of a tensor's storage. None of them moves data."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import TirxError, error
from tirx.ir import Expr, Tensor
from tirx.ir.expr import Region, number_type
from tirx.ir.layout import (
    COLUMN,
    MEMORY,
    Iter,
    StridedLayout,
    digits,
    keeps_axes,
    layout_of,
    mul,
    product,
)
from tirx.ir.operators import as_indices
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import current_builder, emit, folded, is_classic


def _constant(expr: Expr) -> int | None:
    return evaluate(folded(expr), {})


def _declare(base: Tensor, ty: ir.TensorType) -> Tensor:
    if isinstance(layout := ty.layout, StridedLayout):
        if ir.structural_equal(layout, layout_of(ty.replace(layout=None))):
            ty = ty.replace(layout=None)
    view = emit(ir.DeclTensor(Tensor("", ty), base.data)).tensor
    current_builder().views.append((view, base))
    return view


def _typed(like: ir.TensorType, shape: Sequence[Expr], layout: Any) -> ir.TensorType:
    return storage.Tensor(tuple(shape), like.element, like.scope, like.align, layout)


def _cannot(ty: ir.TensorType, what: str) -> TirxError:
    message = f"this layout cannot be {what} without moving data"
    return error("bad-call", message, help=f"it is {layout_of(ty)}, for the shape {ty.shape}")


def digits_by_axis(ty: ir.TensorType) -> list[list[Iter]]:
    """For each axis, the digits of the layout that it covers."""
    layout = layout_of(ty)
    if keeps_axes(ty):
        return [[each] for each in layout.iters]
    waiting: list[Iter] = []
    for each in (each for each in layout.iters if _constant(each.extent) != 1):
        last = waiting[-1] if waiting and waiting[-1].axis == each.axis else None
        if last and _constant(last.stride - mul(each.extent, each.stride)) == 0:
            each = each._replace(extent=mul(waiting.pop().extent, each.extent))
        waiting.append(each)
    groups: list[list[Iter]] = [[] for _ in ty.shape]
    for axis in reversed(range(len(ty.shape))):
        needed = _constant(ty.shape[axis])
        while waiting and (needed != 1 or not axis):
            inner = waiting.pop()
            if axis:  # the first axis takes all that is left, whatever its size
                size = _constant(inner.extent)
                if not needed or not size or (needed % size and size % needed):
                    raise _cannot(ty, "split along these axes")
                if size > needed:
                    step = ir.as_expr(needed)
                    waiting.append(
                        Iter(ir.as_expr(size // needed), mul(inner.stride, step), inner.axis)
                    )
                    inner = inner._replace(extent=step)
                needed = max(needed // size, 1)
            groups[axis].insert(0, inner)
    return groups


def _reshaped(ty: ir.TensorType, given: Any, layout: Any = None) -> ir.TensorType:
    shape = [folded(extent) for extent in as_indices(given)]
    whole = product(ty.shape)
    for at in [at for at, extent in enumerate(shape) if _constant(extent) == -1][:1]:
        shape[at] = folded(whole // product(shape[:at] + shape[at + 1 :]))
    if layout is None:
        before, after = _constant(whole), _constant(product(shape))
        if before != after and None not in (before, after):
            raise error("bad-call", f"the tensor has {before} elements, and this view {after}")
    return _typed(ty, shape, ty.layout if layout is None else layout)


def _permuted(ty: ir.TensorType, order: Sequence[int]) -> ir.TensorType:
    groups = digits_by_axis(ty)
    layout = layout_of(ty).with_iters([each for axis in order for each in groups[axis]])
    return _typed(ty, [ty.shape[axis] for axis in order], layout)


def _retyped(ty: ir.TensorType, dtype: ir.DType) -> ir.TensorType:
    """The last axis grows or shrinks."""
    old, new = (each.bits * each.lanes for each in (ty.element, dtype))
    if old == new:
        return ty.replace(element=dtype)

    def scaled(count: Expr) -> Expr:
        if old > new:
            return mul(count, ir.as_expr(old // new))
        if _constant(count % (new // old)):
            raise _cannot(ty, f"seen as {dtype}")
        return folded(count // (new // old))

    if not ty.shape:
        raise _cannot(ty, f"seen as {dtype}")
    shape, layout = (*ty.shape[:-1], scaled(ty.shape[-1])), None
    if ty.layout is not None:
        layout, (*outer, inner) = layout_of(ty), layout_of(ty).iters
        kept = layout.swizzle.kept + old.bit_length() - new.bit_length() if layout.swizzle else 0
        along = COLUMN if ty.scope == "tmem" else MEMORY
        if inner.axis != along or _constant(inner.stride) != 1 or kept < 0:
            raise _cannot(ty, f"seen as {dtype}")
        outer = [e._replace(stride=scaled(e.stride)) if e.axis == along else e for e in outer]
        layout = layout.with_iters([*outer, inner._replace(extent=scaled(inner.extent))])
        swizzle = layout.swizzle and replace(layout.swizzle, kept=kept)
        moved = zip(layout.shifts, layout.shift_axes, strict=True)
        shifts = tuple(scaled(shift) if axis == along else shift for shift, axis in moved)
        layout = layout.replace(offset=scaled(layout.offset), shifts=shifts, swizzle=swizzle)
    return storage.Tensor(shape, dtype, ty.scope, ty.align, layout)


def view(tensor: Tensor, *shape: Any, layout: Any = None) -> Tensor:
    match shape:
        case (str() | type() as dtype,):
            return _declare(tensor, _retyped(tensor.ty, ir.as_dtype(dtype)))
        case (tuple() | list() as whole,):
            shape = tuple(whole)
    return _declare(tensor, _reshaped(tensor.ty, shape, layout))


def permute(tensor: Tensor, *axes: Any) -> Tensor:
    given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list) else axes
    rank = len(tensor.shape)
    order = [int(axis) + rank * (int(axis) < 0) for axis in given]
    if sorted(order) != list(range(rank)):
        raise error("bad-call", f"`permute` takes each of the {rank} axes of `{tensor}` once")
    return _declare(tensor, _permuted(tensor.ty, order))


def rearrange(tensor: Tensor, pattern: str, /, **sizes: Any) -> Tensor:
    sides = [
        [re.findall(r"\w+", item) for item in re.findall(r"\([^)]*\)|\w+", side)]
        for side in str(pattern).split("->")
    ]
    names = [[name for item in side for name in item if name != "1"] for side in sides]
    if (
        len(sides) != 2
        or sorted(names[0]) != sorted(set(names[1]))
        or len(names[0]) != len(names[1])
    ):
        raise error(
            "bad-call", 'a pattern names each axis once on each side, as "(a b) c -> b (a c)"'
        )
    if len(sides[0]) != len(tensor.shape):
        message = f"`{tensor}` has {len(tensor.shape)} axes, and the pattern {len(sides[0])}"
        raise error("rank-mismatch", message)
    extents = {name: ir.as_expr(size) for name, size in (sizes | {"1": 1}).items()}
    for item, extent in zip(sides[0], tensor.shape, strict=True):
        if len(unknown := [name for name in item if name not in extents]) > 1:
            raise error("bad-call", f"give the size of `{unknown[0]}` or of `{unknown[1]}`")
        for name in unknown:
            others = [extents[other] for other in item if other != name]
            extents[name] = folded(extent // product(others)) if others else extent
        if _constant(extent - product([extents[name] for name in item])):
            raise error(
                "bad-call", f"an axis of size {extent} cannot be split as ({' '.join(item)})"
            )
    split = _reshaped(tensor.ty, [extents[name] for name in names[0]])
    ordered = _permuted(split, [names[0].index(name) for name in names[1]])
    merged = [product([extents[name] for name in item]) for item in sides[1]]
    return _declare(tensor, _reshaped(ordered, merged))


def _held(value: Any) -> Expr:
    """An index as it is now: a view must not move when the memory that placed it changes."""
    if not number_type(expr := ir.as_expr(value), None).is_int or expr.dtype.lanes > 1:
        raise error("type-mismatch", f"an index is an integer, not {expr.dtype}")
    if not expr.effects & ir.Effect.PINNED:
        return folded(expr)
    return emit(ir.Bind(ir.Var("start", expr.ty), expr)).var


def span(part: Any, extent: Expr) -> tuple[Expr, Expr, int]:
    """The start, length and step that an index or a slice picks."""
    if not isinstance(part, slice):
        return _held(part), ir.as_expr(1), 1
    first = ir.as_expr(0 if part.start is None else part.start)
    stop, step = extent if part.stop is None else ir.as_expr(part.stop), int(part.step or 1)
    if step < 1:
        raise error("bad-call", "a slice's step is positive")
    start = _held(first)
    gap = folded(
        ir.rewrite(stop, lambda node: start if ir.structural_equal(node, first) else node) - start
    )
    return start, _held(gap if step == 1 else (gap + (step - 1)) // step), step


def _sliced(
    ty: ir.TensorType, group: list[Iter], start: Expr, length: Expr, step: int
) -> list[Iter]:
    """The digits that are left of an axis."""
    if len(group) <= 1:
        return [Iter(length, mul(stride, ir.as_expr(step)), axis) for _, stride, axis in group]
    count, sizes = _constant(length), [_constant(each.extent) or 0 for each in group]
    for at in reversed(range(len(group))) if count and step == 1 else ():
        below = prod(sizes[at + 1 :])
        if count and count % below == 0 and (count <= below * sizes[at] or not at):
            # No digit may carry into the next as the slice goes along.
            first, whole = _constant(start), below * sizes[at]
            is_inside = first is not None and first % whole + count <= whole
            is_tiled = whole % count == 0 and _constant(start % count) == 0
            if _constant(start % below) == 0 and (is_inside or is_tiled or not at):
                return [group[at]._replace(extent=ir.as_expr(count // below)), *group[at + 1 :]]
    raise _cannot(ty, "sliced here")


def sub(tensor: Tensor, key: tuple[Any, ...], keeps_rank: bool = False) -> Tensor:
    ty, rank = tensor.ty, len(tensor.shape)
    if len(key) > rank:
        raise error("rank-mismatch", f"`{tensor}` has {rank} axes but is given {len(key)} indices")
    layout, shape, iters = layout_of(ty), [], []
    parts = (*key, *[slice(None)] * (rank - len(key)))
    for part, extent, group in zip(parts, ty.shape, digits_by_axis(ty), strict=True):
        start, length, step = span(part, extent)
        first, count, size = map(_constant, (start, length, extent))
        last = None if first is None or count is None else first + (count - 1) * step
        if min(first or 0, count or 0) < 0 or (
            last is not None and size is not None and last >= size
        ):
            raise error(
                "out-of-bounds", f"this part is outside an axis of `{tensor}` of size {extent}"
            )
        for digit, each in zip(digits(start, [e.extent for e in group]), group, strict=True):
            if _constant(digit) != 0:
                layout = layout.shifted(mul(digit, each.stride), each.axis)
        if keeps_rank or isinstance(part, slice):
            shape.append(length)
            iters += _sliced(ty, group, start, length, step)
    return _declare(tensor, _typed(ty, shape, layout.with_iters(iters)))


def as_tensor(operand: Any) -> Any:
    """A region as a view, and anything else as it is."""
    return sub(operand.tensor, operand.key, True) if isinstance(operand, Region) else operand


def sliced(tensor: Tensor, key: tuple[Any, ...]) -> Any:
    """`A[i, j:j + 4]`. In classic TVMScript that is a vector, wherever it can be one."""
    *outer, last = key
    is_last = len(key) == len(tensor.shape) and not any(isinstance(k, slice) for k in outer)
    if is_classic() and is_last and tensor.dtype.lanes == 1:
        start = ir.as_expr(0 if last.start is None else last.start)
        stop = tensor.shape[-1] if last.stop is None else ir.as_expr(last.stop)
        length, step = _constant(stop - start), _constant(ir.as_expr(last.step or 1))
        if length and step and step > 0 and 1 <= (lanes := -(-length // step)) <= 64:
            index = ir.Ramp(start, ir.const(step, start.dtype), lanes) if lanes > 1 else start
            return ir.TensorLoad(tensor, (*as_indices(tuple(outer)), index))
    return Region(tensor, key)


def as_vector(region: Region) -> ir.TensorLoad:
    """The elements that `A[i, j:j + 4] = ...` stores to."""
    *outer, last = region.key
    if len(region.key) == len(region.tensor.shape) and isinstance(last, slice):
        start, length, step = span(last, region.tensor.shape[-1])
        if (lanes := _constant(length)) and 1 <= lanes <= 64:
            ramp = ir.Ramp(start, ir.const(step, start.dtype), lanes) if lanes > 1 else start
            return ir.TensorLoad(region.tensor, (*as_indices(tuple(outer)), ramp))
    raise error("type-mismatch", "a slice that is stored to is the last index, and 1 to 64 long")


def _digits_of(layout: StridedLayout, shape: Any) -> list[list[Iter]]:
    return digits_by_axis(ir.TensorType(as_indices(shape), ir.INT32, layout=layout))


StridedLayout.DIGITS_BY_AXIS = _digits_of
Tensor.VIEWS.update(view=view, permute=permute, rearrange=rearrange, sub=sub, slice=sliced)
