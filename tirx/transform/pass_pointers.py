from tirx import ir
from tirx.ir import INT64, ops
from tirx.ir.function import POINTERS
from tirx.ir.node import inherit_location
from tirx.transform.base import function_pass


@function_pass
def pass_pointers(function: ir.Function) -> ir.Function:
    """Take each pointer parameter as a flat tensor, as long as the array that a call gives."""
    tensors = {
        param: _tensor_behind(param)
        for param in function.params
        if isinstance(param.ty, ir.PointerType) and param.ty.scope == "global"
    }
    if not tensors or function.is_private or function.is_kernel:
        return function
    params = tuple(tensors.get(param, param) for param in function.params)
    body = ir.substitute(function.body, {var: start_of(each) for var, each in tensors.items()})
    positions = tuple(at for at, param in enumerate(function.params) if param in tensors)
    return function.replace(params=params, body=body).with_attr(POINTERS, positions)


def _tensor_behind(pointer: ir.Var) -> ir.Tensor:
    ty = ir.TensorType((ir.Var(f"{pointer.name}_size", INT64),), pointer.dtype)
    return inherit_location(ir.Tensor(pointer.name, ty, loc=pointer.loc), pointer.loc)


def start_of(tensor: ir.Tensor) -> ir.Expr:
    """Its address. Unlike `tensor.data`, no pass takes this to be aligned for vectors."""
    pointer = ir.PointerType(tensor.dtype)
    return inherit_location(ir.Call(ops.POINTER_CAST, (tensor.data,), pointer), tensor.loc)
