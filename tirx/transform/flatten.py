"""Two passes that replace a tensor by the one-dimensional storage under it."""

from collections.abc import Callable

from tirx import ir
from tirx.analysis import Access
from tirx.ir.layout import storage_offset, storage_size
from tirx.ir.node import inherit_location
from tirx.transform.base import function_pass
from tirx.transform.widen_indices import offset_type

_USERS = Access | ir.TensorData | ir.AllocTensor | ir.DeclTensor


@function_pass
def lower_layouts(function: ir.Function) -> ir.Function:
    """Turn indices into storage offsets, for tensors that have a layout."""
    return _to_storage(function, lambda tensor: tensor.ty.layout is not None)


@function_pass
def flatten(function: ir.Function) -> ir.Function:
    """Give every tensor one axis, and every access one row-major index."""
    return _to_storage(function, lambda tensor: len(tensor.shape) > 1)


def _to_storage(function: ir.Function, chosen: Callable[[ir.Tensor], bool]) -> ir.Function:
    owners = [n.tensor for n in ir.find(function, ir.AllocTensor | ir.DeclTensor)]
    if not any(isinstance(var, ir.Tensor) and chosen(var) for var in (*function.params, *owners)):
        return function
    # The caller and a launched kernel go on seeing these with their own shapes.
    kept = {*function.params, *(arg for n in ir.find(function, ir.Launch) for arg in n.args)}
    used = [n.tensor for n in ir.find(function, Access)] + [t for t in owners if t not in kept]
    flat = {
        t: _storage(t, function) for t in dict.fromkeys(used) if chosen(t) and t.scope != "tmem"
    }

    def view(tensor: ir.Tensor) -> ir.Stmt:
        return inherit_location(ir.DeclTensor(flat[tensor], tensor.data), tensor.loc)

    def rule(node: ir.Node) -> ir.Node:
        tensor = getattr(node, "tensor", None)
        if tensor is None or tensor not in flat:
            return node
        if isinstance(node, Access):
            return node.replace(
                tensor=flat[tensor], indices=(storage_offset(tensor.ty, node.indices),)
            )
        if tensor not in kept:
            return node.replace(tensor=flat[tensor])
        return ir.SeqStmt((node, view(tensor))) if isinstance(node, ir.Stmt) else node

    if not flat:
        return function
    views = [
        view(param) for param in function.params if isinstance(param, ir.Tensor) and param in flat
    ]
    body = ir.rewrite(function.body, rule, _USERS)
    return function.with_body(body.replace(seq=(*views, body)))


def _storage(tensor: ir.Tensor, function: ir.Function) -> ir.Tensor:
    size = storage_size(tensor.ty, offset_type(tensor, function))
    return tensor.replace(ty=tensor.ty.replace(shape=(size,), layout=None))
