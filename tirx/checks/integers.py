"""Integer expressions over NumPy arrays, so that many values are tried at once."""

from math import prod

import numpy as np

from tirx import ir
from tirx.arith.arrays import OPERATORS, Values

MOST_ELEMENTS = 1 << 22


def combine(node: ir.Node, parts: list[Values]) -> Values:
    """For `ir.fold`. Nothing wraps, and None stands for what we cannot tell."""
    if isinstance(node, ir.IntImm) and ir.INT64.holds(node.value):
        return np.bool_(node.value) if node.ty is ir.BOOL else np.int64(node.value)
    if not parts or any(part is None for part in parts) or is_too_large(*parts):
        return None
    match node:
        case ir.Cast(ty=ty):
            return parts[0].astype(np.int64) if ty.is_int and ty.bits >= 32 else None
        case ir.Select():
            return np.where(*parts)
        case ir.Call(op=ir.ops.LIKELY):
            return parts[0]
    return OPERATORS[type(node)](*parts) if type(node) in OPERATORS else None


def is_too_large(*arrays: Values) -> bool:
    return (
        prod([each.size for each in arrays]) > MOST_ELEMENTS
        and prod(np.broadcast_shapes(*(each.shape for each in arrays))) > MOST_ELEMENTS
    )
