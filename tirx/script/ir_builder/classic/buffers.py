"""Buffers: their types, and matching, allocating and aliasing them."""

from dataclasses import dataclass
from typing import Any

from tirx import ir
from tirx.arith import evaluate, simplify
from tirx.diagnostics import error, nearest
from tirx.ir import classic
from tirx.ir.expr import SCOPES, Region, access_type
from tirx.ir.layout import strided
from tirx.ir.node import set_field
from tirx.ir.operators import as_indices
from tirx.script.ir_builder import frames, storage
from tirx.script.ir_builder.builder import (
    emit,
)


def memory(scope: Any) -> str:
    """A tag after the dot, as in "global.texture", is for other hardware and changes no value."""
    kind = str(scope or "global")
    is_tagged = kind not in SCOPES and kind.partition(".")[0] in SCOPES
    if not (is_tagged or nearest(kind, SCOPES)):  # TVM takes any name, and so may a backend
        raise error("not-supported", f"`{scope}` memory is not supported")
    return storage.Tensor((), scope=kind.partition(".")[0] if is_tagged else kind).scope


def _type(
    shape: Any,
    dtype: Any = "float32",
    *,
    data: Any = None,
    strides: Any = None,
    scope: str = "global",
    align: int = 0,
    buffer_type: str = "",
    elem_offset: Any = None,
    offset_factor: int = 0,
    axis_separators: Any = None,
) -> ir.TensorType:
    if data is not None:
        raise error("not-supported", "`data` is not supported here", help="use `T.decl_buffer`")
    if elem_offset is not None and evaluate(ir.as_expr(elem_offset), {}) != 0:
        raise error("not-supported", "`elem_offset` is not supported")
    if buffer_type not in ("", "default", "auto", "auto_broadcast"):
        raise error("bad-call", f'`buffer_type` is "default" or "auto", not `{buffer_type}`')
    ty = storage.with_known_sizes(storage.Tensor(shape, dtype, memory(scope), align))
    is_auto = buffer_type.startswith("auto")
    if not (strides := list(strides or ["stride"] * len(ty.shape) * is_auto)):
        return ty
    if len(strides) != len(ty.shape):
        raise error("rank-mismatch", f"there are {len(strides)} strides for {len(ty.shape)} axes")
    steps = as_indices([ir.Var(s, ir.INT32) if isinstance(s, str) else s for s in strides])
    for step in (each for each in steps if isinstance(each, ir.Var) and not each.name):
        set_field(step, "name", "stride")
    return ty.replace(layout=strided(ty.shape, steps, broadcasts=is_auto))


class _Buffer:
    """The type of a buffer: `T.Buffer(shape, dtype)` or `T.Buffer[shape, dtype]`.

    With `data=`, it declares another name for that storage.
    """

    def __call__(self, shape: Any, dtype: Any = "float32", data: Any = None, **options: Any) -> Any:
        if data is None:
            return _type(shape, dtype, **options)
        return decl_buffer(shape, dtype, data, **options)

    def __getitem__(self, key: Any) -> ir.TensorType:
        parts = key if isinstance(key, tuple) else (key,)
        if isinstance(parts[0], tuple | list) or (len(parts) == 2 and isinstance(parts[1], str)):
            return _type(*parts)
        return _type(parts)


Buffer = _Buffer()


def handle(dtype: Any = None, storage_scope: str = "global") -> Any:
    """A parameter that `T.match_buffer` gives a shape and a type."""
    return handle


class _Ptr:
    """The older spelling of `T.handle(dtype)`: `T.Ptr[dtype]` or `T.Ptr(dtype)`."""

    def __call__(self, *args: Any) -> Any:
        return handle

    __getitem__ = __call__


Ptr = _Ptr()


@dataclass(eq=False)
class Handle:
    position: int  # among the parameters


def match_buffer(source: Any, shape: Any = None, dtype: Any = None, **options: Any) -> ir.Tensor:
    """The buffer behind a `T.handle` parameter, or a name for a region of another buffer."""
    if isinstance(source, Region | ir.TensorLoad | ir.Tensor):
        return _match_region(source, shape, dtype)
    params = frames.function_frame().params
    if not isinstance(source, Handle) or shape is None:
        raise error("bad-call", "`T.match_buffer` takes a `T.handle` parameter and a shape")
    if isinstance(earlier := params[source.position], ir.Tensor):
        related = [(earlier.loc, "it is matched here")]
        raise error("bad-call", "a handle is matched only once", related=related)
    params[source.position] = tensor = ir.Tensor("", _type(shape, dtype or "float32", **options))
    return tensor


def region_bounds(part: Any) -> tuple[ir.Tensor, list[tuple[ir.Expr, ir.Expr]]]:
    """A region's buffer, and its start and extent along each axis."""
    tensor = getattr(part, "tensor", part)
    if not isinstance(tensor, ir.Tensor):
        raise error("type-mismatch", "a region of a buffer is needed here, such as `A[i, 0:4]`")
    whole = (slice(None),) * len(tensor.shape)
    key = part.key if isinstance(part, Region) else getattr(part, "indices", whole)
    key = [_as_slice(index) if isinstance(index, ir.Ramp) else index for index in key]
    starts = as_indices(
        [(0 if k.start is None else k.start) if isinstance(k, slice) else k for k in key]
    )
    access_type(tensor, starts, None)
    stops = (
        (size if k.stop is None else k.stop) if isinstance(k, slice) else start + 1
        for k, start, size in zip(key, starts, tensor.shape, strict=True)
    )
    return tensor, [(a, simplify(b - a)) for a, b in zip(starts, stops, strict=True)]


def _as_slice(ramp: ir.Ramp) -> slice:
    return slice(ramp.base, ramp.base + ramp.stride * (ramp.lanes - 1) + 1)


def _match_region(part: Any, shape: Any, dtype: Any) -> ir.Tensor:
    source, bounds = region_bounds(part)
    starts, extents = zip(*bounds, strict=True) if bounds else ((), ())
    ty = storage.Tensor(extents if shape is None else shape, dtype or source.dtype, source.scope)
    if ty.element is not source.dtype:
        raise error("type-mismatch", f"`{source}` holds {source.dtype}, not {ty.element}")
    padded = [*[ir.as_expr(1)] * (len(extents) - len(ty.shape)), *ty.shape]
    gaps = (evaluate(simplify(a - b), {}) for a, b in zip(padded, extents, strict=False))
    if len(padded) != len(extents) or any(gaps):
        message = f"the region's shape is {list(extents)}, not {list(ty.shape)}"
        raise error("rank-mismatch", message)
    return emit(classic.MatchRegion(ir.Tensor("", ty), source, starts)).tensor


def alloc_buffer(shape: Any, dtype: Any = "float32", **options: Any) -> ir.Tensor:
    """New storage, of the full shape. Only the part that is in use at one time is kept."""
    return storage.alloc_tensor(ty_args=[_type(shape, dtype, **options)])


def decl_buffer(shape: Any, dtype: Any = "float32", data: Any = None, **options: Any) -> ir.Tensor:
    """Another name for the storage at `data`; without it, new storage."""
    if data is None:
        return alloc_buffer(shape, dtype, **options)
    if isinstance(data, Handle):
        if not isinstance(matched := frames.function_frame().params[data.position], ir.Tensor):
            return match_buffer(data, shape, dtype, **options)
        data = matched.data
    if data is handle:
        raise error("not-supported", "a buffer over a handle that has no value is not supported")
    if options.get("buffer_type") and all(isinstance(s, str) for s in options.get("strides") or ()):
        options["strides"] = None  # TVM prints a flat alias with a name for its stride of 1
    pointer = ir.as_expr(data.tensor.data if isinstance(data, Allocation) else data)
    options |= {"buffer_type": "", "scope": getattr(pointer.ty, "scope", "global")}
    return storage.decl_tensor(pointer, ty_args=[_type(shape, dtype, **options)])


@dataclass(eq=False)
class Allocation:
    tensor: ir.Tensor

    def __enter__(self) -> "Allocation":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def allocate(
    extents: Any, dtype: Any, scope: str = "global", condition: Any = None, annotations: Any = None
) -> Allocation:
    """Storage for `T.Buffer(..., data=)`."""
    return Allocation(alloc_buffer(extents, dtype, scope=scope))
