"""Pointers in a model. They keep their tensor, so that the checker knows what they point at."""

from tirx import ir
from tirx.analysis.accesses import UNKNOWN, pointer_base
from tirx.ir.ops import POINTER_CAST, PTR_BYTE_OFFSET
from tirx.script.ir_builder.builder import emit


def is_pointer(value: ir.Expr) -> bool:
    return isinstance(value.ty, ir.PointerType)


def before_cast(value: ir.Expr) -> ir.Expr:
    """The pointer that `value` is the number of, if it plainly is one; otherwise `value`."""
    is_cast = isinstance(value, ir.Call) and value.op is POINTER_CAST and not is_pointer(value)
    return value.args[0] if isinstance(value, ir.Call) and is_cast else value


def moved(
    pointer: ir.Expr, by: ir.Expr | int = 0, element: ir.DType | None = None, scope: str = ""
) -> ir.Expr:
    """`pointer`, some bytes on and to another type. `scope` is for one of unknown origin."""
    pointer = before_cast(pointer)
    if not isinstance(pointer.ty, ir.PointerType):
        made = ir.PointerType(element or ir.as_dtype("uint8"), scope or "global")
        pointer = ir.Call(POINTER_CAST, (ir.convert(pointer, ir.UINT64),), made)
    assert isinstance(pointer.ty, ir.PointerType)
    scope = scope if scope and pointer_base(pointer) is UNKNOWN else pointer.ty.scope
    ty, distance = ir.PointerType(element or pointer.ty.element, scope), ir.as_expr(by)
    if ty == pointer.ty and isinstance(distance, ir.IntImm) and not distance.value:
        return pointer
    return ir.Call(PTR_BYTE_OFFSET, (pointer, distance), ty)


def advanced(pointer: ir.Expr, elements: ir.Expr, element: ir.DType) -> ir.Expr:
    if isinstance(elements, ir.IntImm):
        return moved(pointer, elements.value * element.bytes, element)
    return moved(pointer, ir.convert(elements, ir.INT64) * element.bytes, element)


def pointee(pointer: ir.Expr) -> ir.TensorLoad:
    """`*pointer`. A register seen as another type of its size stays itself, with its own type."""
    wanted, start = pointer.dtype, pointer
    while isinstance(start, ir.Call) and start.op is PTR_BYTE_OFFSET:
        if not isinstance(start.args[1], ir.IntImm) or start.args[1].value:
            break
        start = start.args[0]
    if isinstance(start, ir.AddressOf) and start.tensor.dtype.lanes == wanted.lanes == 1:
        if start.dtype.bits == wanted.bits and not (start.dtype.is_bool or wanted.is_bool):
            return start.tensor[start.indices]
    assert isinstance(pointer.ty, ir.PointerType)
    ty = ir.TensorType((ir.as_expr(wanted.lanes),), wanted.element, pointer.ty.scope)
    view = ir.Tensor(pointer_base(pointer).name, ty)
    emit(ir.DeclTensor(view, pointer))
    zero, one = ir.as_expr(0), ir.as_expr(1)
    return view[zero if wanted.lanes == 1 else ir.Ramp(zero, one, wanted.lanes)]
