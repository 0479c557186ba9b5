from tirx import ir
from tirx.analysis import Access
from tirx.ir import INT32, INT64
from tirx.ir.layout import storage_size
from tirx.transform.base import function_pass, targets_cpu


def offset_type(tensor: ir.Tensor, function: ir.Function) -> ir.DType:
    """The type that any offset into `tensor` fits.

    On a GPU, where 64-bit arithmetic costs registers, int32 extents mean int32 offsets; a launch
    refuses a tensor that is too large for them.
    """
    size = storage_size(tensor.ty, INT64)
    if isinstance(size, ir.IntImm):
        return INT32 if INT32.holds(size.value) else INT64
    wide = any(var.ty is not INT32 for var in ir.free_vars(size))
    several_axes = len(tensor.shape) > 1 or tensor.ty.layout is not None
    return INT64 if wide or (several_axes and targets_cpu(function)) else INT32


@function_pass
def widen_indices(function: ir.Function) -> ir.Function:
    """Widen the indices whose offset into their tensor could overflow."""
    types: dict[ir.Tensor, ir.DType] = {}

    def rule(node: ir.Node) -> ir.Node:
        if not isinstance(node, Access) or (len(node.indices) < 2 and not node.tensor.ty.layout):
            return node
        if node.tensor not in types:
            types[node.tensor] = offset_type(node.tensor, function)
        ty = types[node.tensor]
        if all(index.dtype.bits >= ty.bits for index in node.indices):
            return node
        return node.replace(indices=tuple(_at_least(index, ty) for index in node.indices))

    return ir.rewrite(function, rule, Access)


def _at_least(index: ir.Expr, ty: ir.DType) -> ir.Expr:
    wanted = ty.with_lanes(index.dtype.lanes)
    return index if index.dtype.bits >= ty.bits else ir.convert(index, wanted)
