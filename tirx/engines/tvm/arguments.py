"""The arguments that a model takes as bytes, where TVM's program takes 4-bit numbers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tirx import ir
from tirx.driver.arguments import shared_as
from tirx.driver.arrays import is_array, is_on_gpu
from tirx.driver.packing import packed
from tirx.engines.tvm.model import Model


def adapted(model: Model, args: Sequence[Any]) -> tuple[Any, ...]:
    if len(args) != len(params := model.module.entry.params):
        return tuple(args)
    return tuple(
        _as_bytes(param, arg) if param.name in model.held_as_bytes else arg
        for param, arg in zip(params, args, strict=True)
    )


def _as_bytes(var: ir.Var, arg: Any) -> Any:
    """NumPy gives a 4-bit float a byte of its own, so those are packed in a read-only copy."""
    if not is_array(arg) or (arg := shared_as(var, arg)).itemsize != 1:
        return arg
    if is_on_gpu(arg):
        return replace(arg, dtype=np.dtype(np.uint8))
    if not arg.dtype.name.startswith("float4") or not arg.ndim or arg.shape[-1] % 2:
        return arg.view(np.uint8)
    pairs = packed(arg.ravel()).reshape(*arg.shape[:-1], arg.shape[-1] // 2)
    pairs.flags.writeable = False
    return pairs
