"""Tensor types, allocations, mutable scalars and stores."""

from collections.abc import Sequence
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.arith.constants import folded_type, known_values, may_fold
from tirx.diagnostics import caller_location, error, nearest
from tirx.ir import ops
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.expr import SCOPES, number_type
from tirx.ir.layout import COLUMN, LANE, digits, product, strided
from tirx.ir.node import inherit_location
from tirx.ir.operators import as_indices, integer, note_rounding
from tirx.script.ir_builder.arithmetic import reinterpret
from tirx.script.ir_builder.builder import as_place, as_scalar, current_builder, emit, named


def dynamic(name: str, dtype: Any = "int32") -> ir.Var:
    """A size that each call supplies through the shapes of its arguments."""
    return ir.Var(name, ir.as_dtype(dtype), loc=caller_location())


def Tensor(
    shape: Any, dtype: Any = "float32", scope: str = "global", align: int = 0, layout: Any = None
) -> ir.TensorType:
    """The type of a tensor. `align` is in bytes, and `layout` is a `T.TileLayout`."""
    extents, element = as_indices(shape), ir.as_dtype(dtype)
    for extent in extents:
        ty = number_type(extent, None)
        if not ty.is_int or ty.lanes > 1 or (evaluate(extent, {}) or 0) < 0:
            raise error("type-mismatch", f"an extent is an integer from 0, not `{extent}`")
    if scope not in SCOPES:
        raise error(
            "bad-call", f"`{scope}` is not a memory scope", help=nearest(str(scope), SCOPES)
        )
    if (align := max(integer(align, "an alignment"), 0)) & (align - 1):
        raise error("bad-call", f"an alignment is a power of two, not {align}")
    if isinstance(layout, ir.StridedLayout):
        sizes = [evaluate(product(parts), {}) for parts in (extents, layout.extents)]
        if None not in sizes and sizes[0] != sizes[1]:
            raise error("bad-call", f"the tensor has {sizes[0]} elements, its layout {sizes[1]}")
        _check_axes(layout, scope)
    elif layout not in (None, "default"):
        raise error("type-mismatch", 'a layout is a `T.TileLayout` or "default"')
    elif scope == "tmem" and extents:  # a row to a lane
        rows, ones = product(extents[:-1]), as_indices((1, 1))
        layout = strided((rows, extents[-1]), ones).replace(axes=(LANE, COLUMN))
    made = ir.TensorType(extents, element, scope, align, None if layout == "default" else layout)
    return inherit_location(made, made.loc)  # a layout is often made outside the function


def _check_axes(layout: ir.StridedLayout, scope: str) -> None:
    moving = {each.axis for each in layout.iters if evaluate(each.stride, {}) != 0}
    if scope == "tmem" and moving - {LANE, COLUMN}:
        hint = "write `T.TileLayout(T.S[(128, n) : (1 @ TLane, 1 @ TCol)])`, or leave it out"
        message = "the layout of a tensor in tensor memory steps along `TLane` and `TCol` alone"
        raise error("type-mismatch", message, help=hint)
    if layout.is_spread and scope not in ("local", "tmem"):
        message = f"only a local tensor is spread over threads, not a {scope} one"
        raise error("type-mismatch", message)


def Ptr(element_type: Any, scope: str = "global") -> ir.PointerType:
    """The type of a pointer, for a parameter or for `T.reinterpret`."""
    ty = Tensor((), as_type(element_type), scope)
    return ir.PointerType(ty.element.element, ty.scope)


def handle(dtype: Any = None, storage_scope: str = "global") -> ir.PointerType:
    """The type of a pointer, to bytes by default. `T.handle("tensormap")` is a tensor map's."""
    element = "uint8" if dtype in (None, "", "void") else dtype
    return Ptr(TENSOR_MAP if element == TENSOR_MAP else element, storage_scope)


def TensorMap() -> ir.DType:
    """The type of a tensor map."""
    return TENSOR_MAP


def as_type(annotation: Any) -> Any:
    """`T.handle` and `T.TensorMap` are types without a call, too."""
    return annotation() if annotation is handle or annotation is TensorMap else annotation


def isnullptr(x: Any) -> ir.Expr:
    """Whether a pointer is null, as a parameter is that a call gives None."""
    return ir.Call(ops.IS_NULL, (as_pointer(x),), ir.BOOL)


def Optional(annotation: Any) -> Any:
    """A parameter that `specialize(name=None)` can do without."""
    return annotation


def NoneType() -> ir.DType:
    """The type of a parameter that has to be None."""
    return ir.VOID


def _only_type(ty_args: Sequence[ir.TensorType]) -> ir.TensorType:
    match ty_args:
        case [ir.TensorType() as ty]:
            return ty
    raise error("bad-call", "`ty_args` is a list of one `T.Tensor(...)`")


def with_known_sizes(ty: ir.TensorType) -> ir.TensorType:
    """After `k = 4`, `k` is a variable, but it is still good as the size of an allocation."""
    if not may_fold(ty):
        return ty
    folded = folded_type(ty, known_values(current_builder().bindings))
    return Tensor(folded.shape, ty.element, ty.scope, ty.align, folded.layout)


def alloc_tensor(*, ty_args: Sequence[ir.TensorType]) -> ir.Tensor:
    """New storage of the type `ty_args[0]`."""
    if (ty := with_known_sizes(_only_type(ty_args))).scope == "tmem":
        hint = "use a `TMEMPool`, or `tcgen05.alloc` and then `T.cuda.decl_tmem`"
        raise error("bad-call", "tensor memory is allocated while the kernel runs", help=hint)
    return emit(ir.AllocTensor(ir.Tensor("", ty))).tensor


def alloc_shared(
    shape: Any, dtype: Any = "float32", *, scope: str = "shared", align: int = 0, layout: Any = None
) -> ir.Tensor:
    """Storage that the threads of a block share."""
    return alloc_tensor(ty_args=[Tensor(shape, dtype, scope, align, layout)])


def alloc_local(
    shape: Any, dtype: Any = "float32", *, align: int = 0, layout: Any = None
) -> ir.Tensor:
    """Storage of which each thread has its own."""
    return alloc_tensor(ty_args=[Tensor(shape, dtype, "local", align, layout)])


def decl_tensor(data: ir.Expr, *, ty_args: Sequence[ir.TensorType]) -> ir.Tensor:
    """A view, of the type `ty_args[0]`, of the storage that `data` points at."""
    ty, pointer = with_known_sizes(_only_type(ty_args)), ir.as_expr(data)
    if isinstance(pointer.ty, ir.PointerType) and pointer.ty.scope.startswith(ty.scope):
        ty = ty.replace(scope=pointer.ty.scope)  # "shared" will do for "shared.dyn"
    return emit(ir.DeclTensor(ir.Tensor("", ty), pointer)).tensor


def decl_tmem(address: Any, *, ty_args: Sequence[ir.TensorType]) -> ir.Tensor:
    """A tensor of the type `ty_args[0]` at an address that `tcgen05.alloc` gave."""
    ty, start = _only_type(ty_args), ir.as_expr(address)
    if ty.scope != "tmem":
        raise error("type-mismatch", 'a tensor in tensor memory has `scope="tmem"`')
    if not number_type(start, None).is_int:
        raise error("type-mismatch", f"an address in tensor memory is a uint32, not {start.dtype}")
    if (start := ir.convert(start, ir.UINT32)).effects:
        start = named("tmem_address", start)
    pointer = ir.Call(ops.POINTER_CAST, (start,), ir.PointerType(ty.element, ty.scope))
    return decl_tensor(pointer, ty_args=[ty])


def alloc_scalar(dtype: Any = "float32", scope: str = "global") -> ir.TensorLoad:
    return as_scalar(alloc_tensor(ty_args=[Tensor((), dtype, scope)])[()])


def decl_scalar(dtype: Any, data: ir.Expr, scope: str) -> ir.TensorLoad:
    """A mutable scalar that is stored where `data` points."""
    return as_scalar(decl_tensor(data, ty_args=[Tensor((), dtype, scope)])[()])


def tensor_store(dest: ir.Tensor, indices: Any, value: Any) -> ir.TensorStore:
    return assign(ir.TensorLoad(dest, as_indices(indices)), value)


def tensor_indices(tensor: ir.Tensor, index: Any) -> list[ir.Expr]:
    """The indices of an element, given its row-major number or those indices."""
    if not isinstance(tensor, ir.Tensor):
        raise error("type-mismatch", "`T.tensor_indices` takes a tensor, and an index")
    given = as_indices(index)
    return digits(given[0], tensor.shape) if len(given) == 1 else list(given)


def local_scalar(dtype: Any = "float32", init: Any = None) -> ir.TensorLoad:
    """A mutable scalar: assigning to its name stores to it."""
    cell = alloc_scalar(dtype, "local")
    if init is not None:
        assign(cell, init)
    return cell


def shared_scalar(dtype: Any = "float32") -> ir.TensorLoad:
    """A mutable scalar that the threads of a block share."""
    return alloc_scalar(dtype, "shared")


def assign(dst: ir.Expr, value: Any) -> ir.TensorStore:
    """Store `value`, converted, to a tensor element or a mutable scalar."""
    if not isinstance(dst, ir.TensorLoad):
        raise error("bad-assignment", f"`{dst}` is not a tensor element or a mutable scalar")
    note_rounding(value, dst.ty)
    as_place(dst)
    return emit(ir.TensorStore(dst.tensor, dst.indices, ir.convert(value, dst.ty)))


def ptr_byte_offset(pointer: Any, offset: Any, *, ty: Any = None) -> ir.Expr:
    """`pointer`, moved on by `offset` bytes, and seen as `ty` if that is given."""
    base, distance = ir.as_expr(pointer), ir.as_expr(offset)
    if not isinstance(base.ty, ir.PointerType) or not number_type(distance, None).is_int:
        raise error("type-mismatch", "a byte offset is an integer, and is added to a pointer")
    moved = ir.Call(ops.PTR_BYTE_OFFSET, (base, distance), base.ty)
    ty = as_type(ty)
    wanted = ty if ty is None or isinstance(ty, ir.PointerType) else Ptr(ty, base.ty.scope)
    return moved if wanted in (None, base.ty) else reinterpret(moved, ty=wanted)


def as_pointer(value: Any) -> ir.Expr:
    """A tensor stands for its start."""
    pointer = value.data if isinstance(value, ir.Tensor) else ir.as_expr(value)
    if not isinstance(pointer.ty, ir.PointerType):
        hint = "take one with `A.ptr_to([i])`"
        raise error("type-mismatch", f"`{value}` is not a pointer", help=hint)
    return pointer


def address_of(element: ir.Expr) -> ir.Expr:
    """A pointer to a tensor element, to a mutable scalar, or to the start of a tensor."""
    if isinstance(element, ir.Tensor):
        return element.data
    if not isinstance(element, ir.TensorLoad):
        raise error("type-mismatch", f"`{element}` is not in memory, so it has no address")
    return as_place(element).tensor.ptr_to(element.indices)
