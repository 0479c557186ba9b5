from dataclasses import replace

from tirx import ir
from tirx.analysis import Access
from tirx.ir.layout import MEMORY, Iter, mul
from tirx.ir.node import inherit_location
from tirx.transform.base import function_pass
from tirx.transform.lower_vectors import WIDEST_ACCESS


@function_pass
def split_elements(function: ir.Function) -> ir.Function:
    """Give each tensor of vectors one more axis, for the lanes."""
    owners = ir.find(function, ir.AllocTensor | ir.DeclTensor)
    tensors = (*function.params, *(s.tensor for s in owners))
    split: dict[ir.Expr, ir.Tensor] = {
        t: of_lanes(t) for t in tensors if isinstance(t, ir.Tensor) and t.dtype.lanes > 1
    }
    if not split:
        return function

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Call | ir.Launch) and any(arg in split for arg in node.args):
            return node.replace(args=tuple(split.get(arg, arg) for arg in node.args))
        if (tensor := getattr(node, "tensor", None)) is None or tensor not in split:
            return node
        if not isinstance(node, Access):
            return node.replace(tensor=split[tensor])
        zero, one = ir.as_expr(0), ir.as_expr(1)
        last = zero if isinstance(node, ir.AddressOf) else ir.Ramp(zero, one, tensor.dtype.lanes)
        return node.replace(tensor=split[tensor], indices=(*node.indices, last))

    params = tuple(split.get(param, param) for param in function.params)
    return function.replace(params=params, body=ir.rewrite(function.body, rule))


def of_lanes(tensor: ir.Tensor) -> ir.Tensor:
    """The tensor of scalars that a tensor of vectors becomes."""
    ty, lanes = tensor.ty, ir.as_expr(tensor.dtype.lanes)
    if isinstance(layout := ty.layout, ir.StridedLayout):
        iters = [
            e._replace(stride=mul(e.stride, lanes)) if e.axis == MEMORY else e for e in layout.iters
        ]
        more_bits = tensor.dtype.lanes.bit_length() - 1
        layout = layout.with_iters([*iters, Iter(lanes, ir.as_expr(1))]).replace(
            offset=mul(layout.offset, lanes),
            swizzle=layout.swizzle
            and replace(layout.swizzle, kept=layout.swizzle.kept + more_bits),
        )
    align = max(ty.align, min(ty.element.bytes & -ty.element.bytes, WIDEST_ACCESS))
    ty = ty.replace(
        shape=(*ty.shape, lanes), element=ty.element.element, align=align, layout=layout
    )
    return inherit_location(tensor.replace(ty=ty), tensor.loc)
