"""Tensor maps that host code makes, with the driver's `cuTensorMapEncodeTiled`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.backend.cuda.tiling import MOST_AXES, tiling_from_driver
from tirx.diagnostics import error
from tirx.ir import Effect, Expr
from tirx.ir.dtype import TENSOR_MAP
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import constant_integer, current_builder, folded, perform
from tirx.script.ir_builder.frames import RegionFrame

# The driver's numbers. Any other type is moved as the unsigned integer of its size.
_DATA_TYPES = {"uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "uint64": 4, "int64": 5}
_DATA_TYPES |= {"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9, "tf32": 11}
_DATA_TYPES |= {"float4_e2m1fn": 14, "float6_e2m3fn": 15, "float6_e3m2fn": 15}
_CHOICES = {"interleave": 3, "swizzle": 7, "l2_promotion": 4, "oob_fill": 2, "force_cu_dtype": 16}

TensorMap = storage.TensorMap


@dataclass(frozen=True)
class TensorMapEncodeTiledAttr:
    """All of a tensor map but its tensor and its sizes. The modes are the driver's numbers."""

    descriptor_dtype: str
    rank: int
    interleave: int = 0
    swizzle: int = 0
    l2_promotion: int = 0
    oob_fill: int = 0
    force_cu_dtype: int = -1

    def __post_init__(self) -> None:
        object.__setattr__(self, "descriptor_dtype", str(self.descriptor_dtype))
        for name in ("rank", *_CHOICES):
            value = constant_integer(getattr(self, name), f"`{name}`")
            object.__setattr__(self, name, value)
        if not 1 <= self.rank <= MOST_AXES:
            raise error("bad-call", f"a tensor map has 1 to {MOST_AXES} axes, not {self.rank}")
        for name, count in _CHOICES.items():
            if not -(name == "force_cu_dtype") <= (value := getattr(self, name)) < count:
                raise error("bad-call", f"`{name}` is 0 to {count - 1}, not {value}")

    @property
    def data_type(self) -> int:
        if self.force_cu_dtype >= 0:
            return self.force_cu_dtype
        if (name := self.descriptor_dtype) not in _DATA_TYPES:
            dtype = ir.as_dtype(name)
            if dtype.lanes > 1 or (name := f"uint{dtype.bits}") not in _DATA_TYPES:
                raise error("bad-call", f"a tensor map cannot hold {dtype}")
        return _DATA_TYPES[name]


@dataclass(frozen=True, eq=False, repr=False)
class EncodeTiled(ir.Op):
    """(map, tensor, *dims, *strides, *box, *element strides). The first two are pointers."""

    options: TensorMapEncodeTiledAttr = field(kw_only=True)
    modes: tuple[int, ...] = field(kw_only=True)  # the type, interleave, swizzle and fill


@cache
def encoder(options: TensorMapEncodeTiledAttr, only_loads: bool = False) -> EncodeTiled:
    """`only_loads` is for a map whose kernel cannot be looked into."""
    written = [f'descriptor_dtype="{options.descriptor_dtype}"']
    for each in fields(options)[1:]:
        if (value := getattr(options, each.name)) != each.default:
            written.append(f"{each.name}={value}")
    return EncodeTiled(
        "cuda.tensormap_encode_tiled",
        Effect.WRITE,
        read_only=(1,) if only_loads else (),
        keeps_pointer=True,
        fixed=("", ", ".join(written)),
        options=options,
        modes=(options.data_type, options.interleave, options.swizzle, options.oob_fill),
    )


def stack_alloca(dtype_str: str, num: Any = 1) -> ir.Tensor:
    """`T.stack_alloca("tensormap", 1)` is room for a tensor map, on the host."""
    if dtype_str != TENSOR_MAP or constant_integer(num, "the count") != 1:
        message = '`T.stack_alloca` is not supported, except for ("tensormap", 1)'
        raise error("not-supported", message)
    _require_host()
    return storage.alloc_tensor(ty_args=[ir.TensorType((), TENSOR_MAP)])


def tensormap_encode_tiled(
    tensor_map: Any, data: Any, *sizes: Any, attrs: Any = None, **options: Any
) -> ir.Stmt:
    """Fill in a map. `sizes` are the extents, strides in bytes, box and steps, fastest first."""
    _require_host()
    try:
        attrs = attrs or TensorMapEncodeTiledAttr(**options)
    except TypeError as problem:
        message = f"in this tensor map: {str(problem).partition('() ')[2]}"
        raise error("bad-call", message) from None
    place, start = (storage.as_pointer(each) for each in (tensor_map, data))
    if not isinstance(place, ir.AddressOf) or place.dtype is not TENSOR_MAP:
        hint = 'make one with `T.stack_alloca("tensormap", 1)`'
        raise error("type-mismatch", f"`{tensor_map}` is not a tensor map", help=hint)
    if start.ty != ir.PointerType(start.dtype):
        raise error("type-mismatch", f"a tensor map is of global memory, and `{data}` is not")
    if len(sizes) != (count := 4 * attrs.rank - 1):
        message = f"a map of rank {attrs.rank} takes {count} sizes, not {len(sizes)}"
        hint = "give its extents, the strides of all axes but the first, its box and its steps"
        raise error("bad-call", message, help=hint)
    return perform(encoding(attrs, place, start, [*map(_size, sizes)]))


def encoding(
    options: TensorMapEncodeTiledAttr, place: Expr, start: Expr, sizes: Sequence[Expr]
) -> ir.Call:
    """The call, unless the driver is sure to refuse it."""
    op, rank = encoder(options), options.rank
    # A size that only a run has is given one that is always legal.
    legal = [128] * rank + [0] * (rank - 1)
    known = [evaluate(folded(size), {}) for size in sizes]
    if None not in known[len(legal) :]:
        tried = tuple(legal[at] if size is None else size for at, size in enumerate(known))
        try:
            tiling_from_driver(op.modes, tried, 0)
        except ValueError as problem:
            raise error("bad-call", f"illegal tensor map: {problem}") from None
    return ir.Call(op, (place, start, *sizes), ir.VOID)


def call_packed(name: Any, *args: Any) -> ir.Stmt:
    """Only "runtime.cuTensorMapEncodeTiled", which is `T.cuda.tensormap_encode_tiled`."""
    if not isinstance(name, str) or name != "runtime.cuTensorMapEncodeTiled":
        raise error("not-supported", f"calling the packed function `{name}` is not supported")
    rank = constant_integer(args[2], "the rank") if len(args) > 2 else 1
    end = 3 + 4 * rank
    if len(args) - end not in (4, 5):
        message = f"for rank {rank}, this takes {end + 4} arguments after its name, not {len(args)}"
        raise error("bad-call", message)
    attrs = TensorMapEncodeTiledAttr(args[1], rank, *args[end:])
    return tensormap_encode_tiled(args[0], *args[3:end], attrs=attrs)


def _size(value: Any) -> Expr:
    size = ir.as_expr(value)
    if not isinstance(size.ty, ir.DType) or not size.ty.is_int:
        raise error("type-mismatch", f"a tensor map's sizes are integers, and `{size}` is not")
    return size


def _require_host() -> None:
    if any(isinstance(frame, RegionFrame) for frame in current_builder().frames):
        hint = "move this before `T.device_entry`"
        raise error("wrong-side", "a tensor map is made on the host", help=hint)
