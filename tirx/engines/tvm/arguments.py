"""The arguments that only TVM's programs take: bare pointers, tensor maps and narrow floats.

A pointer has no shape to check an array against, and several may lead into one array. So for each
call the function gets a tensor parameter for each stretch of memory, and starts by making its
pointers and maps from those.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tirx import ir
from tirx.backend.cuda.tensor_maps import encoder_of
from tirx.backend.cuda.tiling import Tiling
from tirx.driver.arguments import bad_argument, shared_as
from tirx.driver.arrays import is_array, is_on_gpu, strided
from tirx.engines.tvm.model import Model, pointers, tensor_maps
from tirx.script.ir_builder.builder import capture, emit
from tirx.sim.core.values import Values
from tirx.sim.ptx.tensor_maps import TensorMap

_BYTE = ir.as_dtype("uint8")


def adapted(
    module: ir.IRModule, model: Model, args: Sequence[Any]
) -> tuple[ir.IRModule, tuple[Any, ...]]:
    """A module that takes only tensors and numbers, and the arguments for it."""
    function = module.entry
    if len(args) != len(function.params):
        return module, tuple(args)
    given = {
        param: as_bytes(param, arg) if param.name in model.held_as_bytes else arg
        for param, arg in zip(function.params, args, strict=True)
    }
    raw = {var: given.pop(var) for var in function.params if isinstance(var.ty, ir.PointerType)}
    if not raw:
        return module, tuple(given.values())
    arrays = {var: _array(var, arg) for var, arg in raw.items() if arg is not None}
    for var, array in sorted(arrays.items(), key=lambda item: -item[1].nbytes):
        if _pointer_into(given, array) is None:
            start, end = byte_bounds(array)
            flat = strided(
                array, (array.size and (end - start) // array.itemsize,), (array.itemsize,)
            )
            data = flat.view(np.uint8)
            given[ir.Tensor(var.name, ir.TensorType((ir.INT64(len(data)),), _BYTE))] = data

    def make_pointers() -> None:
        for var, arg in raw.items():
            pointer = ir.const(0, ir.UINT64) if arg is None else _pointer_into(given, arrays[var])
            assert pointer is not None
            if isinstance(arg, TensorMap):
                is_written = var.name not in model.loaded_maps
                pointer = _encoded(var.name, arg.tiling, pointer, is_written)
            emit(ir.Bind(var, pointers.moved(pointer, element=var.dtype)))

    body = ir.SeqStmt((*capture(make_pointers, function.loc)[0].seq, *function.body.seq))
    entry = function.replace(params=tuple(given), body=body)
    functions = tuple(entry if each is function else each for each in module.functions)
    return module.replace(functions=functions), tuple(given.values())


def _encoded(name: str, tiling: Tiling, tensor: ir.Expr, is_written: bool) -> ir.Expr:
    """A pointer to a new map over the memory at `tensor`."""
    place, (op, sizes) = tensor_maps.allocate(name), encoder_of(tiling, not is_written)
    emit(ir.Evaluate(ir.Call(op, (place, tensor, *map(ir.INT64, sizes)), ir.VOID)))
    return place


def as_bytes(var: ir.Var, arg: Any) -> Any:
    """NumPy gives a 4-bit float a byte of its own, so those are packed in a read-only copy."""
    if not is_array(arg) or (arg := shared_as(var, arg)).itemsize != 1:
        return arg
    if is_on_gpu(arg):
        return replace(arg, dtype=np.dtype(np.uint8))
    codes = arg.view(np.uint8)
    if not arg.dtype.name.startswith("float4") or not arg.ndim or arg.shape[-1] % 2:
        return codes
    packed = codes[..., ::2] & 15 | codes[..., 1::2] << 4
    packed.flags.writeable = False
    return packed


def _array(var: ir.Var, arg: Any) -> Values:
    array = arg.array if isinstance(arg, TensorMap) else arg
    if is_array(array) and is_on_gpu(array := shared_as(var, array)):
        raise bad_argument(var, "is a pointer, so to be simulated its array has to be on the host")
    if not isinstance(array, np.ndarray):
        hint = "pass an array, a `tirx.TensorMap` or None"
        raise bad_argument(var, f"is a pointer, so it cannot be a `{type(arg).__name__}`", hint)
    if array.dtype.hasobject or min(array.strides, default=0) < 0:
        raise bad_argument(var, "needs an array of numbers, with no negative stride")
    return array


def _pointer_into(given: dict[ir.Var, Any], array: Values) -> ir.Expr | None:
    """To `array`, from the first tensor whose own array holds all of it."""
    start, end = byte_bounds(array)
    for tensor, whole in given.items():
        if isinstance(tensor, ir.Tensor) and isinstance(whole, np.ndarray):
            first, last = byte_bounds(whole)
            if first <= start and end <= last:
                return pointers.moved(tensor.data, ir.INT64(start - first))
    return None
