from typing import Any

from tirx import ir
from tirx.analysis import Access, rewrite_with_facts
from tirx.arith import Facts
from tirx.ir import Expr, ops
from tirx.transform.base import function_pass


@function_pass
def check_bounds(function: ir.Function) -> ir.Function:
    """Check, at run time, each index that cannot be proved to be inside its tensor."""

    def rule(node: Any, facts: Facts) -> Any:
        # A pointer may point just past the end; a view made from it has its own shape.
        if not isinstance(node, Access) or isinstance(node, ir.AddressOf):
            return node
        axes = zip(node.indices, node.tensor.shape, strict=True)
        indices = tuple(_checked(index, extent, node.tensor, facts) for index, extent in axes)
        same = all(new is old for new, old in zip(indices, node.indices, strict=True))
        return node if same else node.replace(indices=indices)

    if function.attrs.get("tirx.in_bounds"):
        return function
    return rewrite_with_facts(
        function, expr=lambda expr, facts: ir.rewrite(expr, lambda n: rule(n, facts)), stmt=rule
    )


def _checked(index: Expr, extent: Expr, tensor: ir.Tensor, facts: Facts) -> Expr:
    if isinstance(index, ir.Call) and index.op is ops.CHECKED_INDEX:
        return index
    ends = [index]
    if isinstance(index, ir.Ramp):
        ends = [index.base, index.base + index.stride * (index.lanes - 1)]
    if all(is_inside(end, extent, facts) for end in ends):
        return index
    return ir.Call(ops.CHECKED_INDEX, (index, extent, ir.StringImm(tensor.name)), index.dtype)


def is_inside(index: Expr, extent: Expr, facts: Facts) -> bool:
    if index.dtype.lanes > 1:
        return False
    value = facts.value(index)
    return facts.non_negative(value) and facts.non_negative(facts.value(extent) - value - 1)
