"""Sizes and offsets in bytes, which for packed elements are no multiple of `dtype.bytes`."""

from tirx.ir.dtype import DType
from tirx.ir.expr import Expr, IntImm, TensorType
from tirx.ir.layout import add, mul, storage_size
from tirx.ir.operators import const


def byte_offset(elements: Expr, element: DType) -> Expr:
    """That of the byte which the element at this offset starts in."""
    if not element.is_packed:
        return mul(elements, const(element.bytes, elements.dtype))
    if isinstance(elements, IntImm):
        return const(elements.value // 2, elements.ty)
    return elements // 2


def storage_bytes(ty: TensorType, dtype: DType) -> Expr:
    """How many bytes the storage spans, computed in `dtype`."""
    count = storage_size(ty, dtype)
    return byte_offset(add(count, const(ty.element.is_packed, dtype)), ty.element)
