"""TVM's types and layouts as ours."""

from collections.abc import Callable

from tirx import ir
from tirx.arith import simplify
from tirx.engines.tvm import nodes
from tirx.engines.tvm.model.gaps import Untranslatable
from tirx.engines.tvm.nodes import Node
from tirx.ir.dtype import TYPE_NAME
from tirx.ir.layout import MEMORY, Iter, Swizzle, product, strided

_SCOPES = {"global", "shared", "shared.dyn", "local"}


def is_exact(ty: Node) -> bool:
    """Whether we have this type of number, and not just its bits."""
    # TVM's store of one 4-bit float overwrites its neighbour, so ours does not stand for it.
    return bool(TYPE_NAME.fullmatch(name := nodes.dtype_name(ty))) and "float4" not in name


def is_packed(ty: Node) -> bool:
    return nodes.dtype_name(ty) in ("float4_e2m1fn", "int4", "uint4")


def two_to_a_byte(ty: ir.TensorType) -> ir.TensorType:
    """The bytes of a dense tensor of 4-bit numbers."""
    if not ty.shape or ty.layout is not None:
        raise Untranslatable("this tensor of 4-bit numbers")
    return ty.replace(shape=(*ty.shape[:-1], simplify((ty.shape[-1] + 1) // 2)))


def number_type(ty: Node) -> ir.DType:
    if not is_exact(ty):
        raise Untranslatable(f"the type `{nodes.dtype_name(ty)}`")
    return ir.as_dtype(nodes.dtype_name(ty))


def value_type(ty: Node) -> ir.DType | ir.PointerType:
    if nodes.kind(ty) in ("PointerType", "PtrType") or nodes.dtype_name(ty) == "handle":
        element = getattr(ty, "element_type", None)
        is_known = nodes.kind(element) == "PrimType" and is_exact(element)
        return ir.PointerType(number_type(element) if is_known else ir.as_dtype("uint8"))
    if nodes.kind(ty) != "PrimType" or nodes.dtype_name(ty) in ("", "void"):
        return ir.VOID
    return number_type(ty)


def tensor_type(ty: Node, translate: Callable[[Node], ir.Expr]) -> ir.TensorType:
    """An element that `is_packed` has a byte in it."""
    if (scope := memory_scope(ty)) not in _SCOPES:
        raise Untranslatable("tensor memory" if scope == "tmem" else f"`{scope}` memory")
    shape = tuple(map(translate, ty.shape))
    layout = None
    if ty.layout is not None and not ty.layout.is_trivial():
        layout = _covering(_layout(ty.layout, translate), shape)
    elif strides := tuple(map(translate, getattr(ty, "strides", ()))):
        layout = strided(shape, strides)
    element = ir.as_dtype("uint8") if is_packed(ty) else number_type(ty)
    return ir.TensorType(shape, element, scope, layout=layout)


def memory_scope(ty: Node) -> str:
    """Of a tensor or a pointer. A tensor map among a kernel's parameters is global memory to us."""
    return "global" if (scope := nodes.scope_of(ty)) == "param" else scope


def _covering(layout: ir.StridedLayout, shape: tuple[ir.Expr, ...]) -> ir.StridedLayout:
    """A layout may be of one tile: its outermost extent counts on to the tensor's end."""
    total, inner = product(shape), product(layout.extents[1:])
    if not layout.extents or not (isinstance(total, ir.IntImm) and isinstance(inner, ir.IntImm)):
        return layout
    needed, first = -(-total.value // max(inner.value, 1)), layout.extents[0]
    if not isinstance(first, ir.IntImm) or first.value >= needed:
        return layout
    return layout.replace(extents=(ir.as_expr(needed), *layout.extents[1:]))


def _layout(layout: Node, translate: Callable[[Node], ir.Expr]) -> ir.StridedLayout:
    """Where each element is in the memory of the thread that holds it."""
    return whole_layout(layout, translate).in_memory()


def whole_layout(layout: Node, translate: Callable[[Node], ir.Expr]) -> ir.StridedLayout:
    if nodes.kind(layout) == "ComposeLayout":
        swizzle = Swizzle(
            int(layout.per_element),
            int(layout.swizzle_len),
            int(layout.atom_len),
            bool(layout.swizzle_inner),
        )
        return whole_layout(layout.tile_layout, translate).replace(swizzle=swizzle)
    iters = [Iter(translate(e.extent), translate(e.stride), str(e.axis.name)) for e in layout.shard]
    shifts = {str(axis.name): translate(by) for axis, by in layout.offset.items()}
    offset = shifts.pop(MEMORY, ir.as_expr(0))
    made = strided((), ()).with_iters(iters)
    return made.replace(offset=offset, shifts=tuple(shifts.values()), shift_axes=tuple(shifts))


def c_cast(value: ir.Expr, dtype: ir.DType) -> ir.Expr:
    """In TVM's code a float becomes a narrow integer by way of 32 bits, and so it wraps."""
    if value.dtype.is_float and dtype.is_int and dtype.bits < 32:
        wide = ir.UINT32 if dtype.is_unsigned else ir.INT32
        value = ir.convert(value, wide.with_lanes(value.dtype.lanes))
    return ir.convert(value, dtype)
