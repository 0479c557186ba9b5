"""TVM's ways to make a tensor map, as host code of ours."""

from collections.abc import Callable
from typing import Any

from tirx import ir
from tirx.backend.cuda.tensor_maps import TensorMapEncodeTiledAttr, encoder
from tirx.diagnostics import TirxError
from tirx.engines.tvm import nodes
from tirx.engines.tvm.model.gaps import Untranslatable
from tirx.engines.tvm.nodes import Node
from tirx.script.ir_builder.builder import emit
from tirx.sim.ptx.tensor_maps import MAP_BYTES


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
        dtype, rank = attrs.descriptor_dtype, attrs.rank
        modes = attrs.interleave, attrs.swizzle, attrs.l2_promotion, attrs.oob_fill
        numbers: list[Any] = [int(each) for each in (*modes, attrs.force_cu_dtype)]
    elif op == "call_packed" and call.args[0].value == "runtime.cuTensorMapEncodeTiled":
        _, place, name, rank, *args = call.args
        count = 4 * int(rank)  # the tensor, its extents and strides, the box and its strides
        dtype, args, numbers = name.value, args[:count], [*map(value, args[count:])]
    else:
        return None
    try:
        ours = encoder(TensorMapEncodeTiledAttr(str(dtype), int(rank), *numbers))
    except TirxError:
        raise Untranslatable(f"this tensor map of `{dtype}`") from None
    return ir.Call(ours, (value(place), *map(value, args)), ir.VOID)
