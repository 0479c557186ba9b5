"""TVM's ways to make a tensor map, as host code of ours."""

from collections.abc import Callable

from tirx import ir
from tirx.engines.tvm import nodes
from tirx.engines.tvm.model.gaps import Untranslatable
from tirx.engines.tvm.nodes import Node
from tirx.ir.dtype import TYPE_NAME
from tirx.script.ir_builder.builder import emit
from tirx.sim.ir.tensor_maps import DRIVER_ELEMENTS, ENCODE_TILED
from tirx.sim.ptx.tensor_maps import MAP_BYTES, element_for


def allocates(call: Node) -> bool:
    return nodes.op_name(call) == "stack_alloca" and call.args[0].value == "tensormap"


def allocate(name: str = "a tensor map") -> ir.Expr:
    """A pointer to room for a map."""
    ty = ir.TensorType((ir.as_expr(MAP_BYTES // 8),), ir.INT64)
    return emit(ir.AllocTensor(ir.Tensor(name, ty))).tensor.data


def encoding(call: Node, value: Callable[[Node], ir.Expr]) -> ir.Call | None:
    """Our call for `call`, if that encodes a map. `value` translates an argument."""
    op = nodes.op_name(call)
    if op.endswith("tensormap_encode_tiled"):
        attrs, (place, *args) = call.attrs, call.args
        dtype, forced = str(attrs.descriptor_dtype), [attrs.force_cu_dtype]
        modes = [ir.as_expr(int(n)) for n in (attrs.interleave, attrs.swizzle, attrs.oob_fill)]
    elif op == "call_packed" and call.args[0].value == "runtime.cuTensorMapEncodeTiled":
        _, place, name, rank, *args = call.args
        count = 4 * int(rank)  # the tensor, its extents and strides, the box and its strides
        interleave, swizzle, _, fill, *forced = args[count:]
        dtype, args = str(name.value), args[:count]
        modes = [value(each) for each in (interleave, swizzle, fill)]
    else:
        return None
    element = nodes.constant(forced[0]) if forced else -1
    if element is None:
        raise Untranslatable("a tensor map whose type is not a constant")
    data, *sizes = map(value, args)
    number = ir.as_expr(_driver_type(dtype) if element < 0 else element)
    return ir.Call(ENCODE_TILED, (value(place), data, number, *modes, *sizes), ir.VOID)


def _driver_type(dtype: str) -> int:
    if dtype == "float4_e2m1fn":
        return DRIVER_ELEMENTS.index("b4x16_p64")
    if not TYPE_NAME.fullmatch(dtype) or ir.as_dtype(dtype).lanes > 1:
        raise Untranslatable(f"a tensor map of `{dtype}`")
    return DRIVER_ELEMENTS.index(element_for(dtype, ir.as_dtype(dtype).bytes))
