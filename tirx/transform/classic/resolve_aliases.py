from typing import Any

from tirx import ir
from tirx.analysis import Access, rewrite_with_facts
from tirx.arith import Facts
from tirx.ir import Expr, SeqStmt, Tensor
from tirx.ir.classic import MatchRegion
from tirx.ir.layout import add, is_broadcast, storage_size
from tirx.ir.node import inherit_location
from tirx.ir.operators import select
from tirx.ir.traversal import with_children
from tirx.transform.check_bounds import is_inside
from tirx.transform.classic.common import classic_pass


@classic_pass
def resolve_aliases(function: ir.Function) -> ir.Function:
    """Index a matched region's buffer directly, and declare each alias of an argument once."""
    return _broadcast(_hoisted(_without_regions(function)))


def _without_regions(function: ir.Function) -> ir.Function:
    """An alias of the same type is a region too: all of its buffer."""
    regions: dict[ir.Var, tuple[Tensor, tuple[Expr, ...]]] = {}
    calls = ir.find(function, ir.Call)
    passed = {arg for call in calls for arg in call.args}  # a callee needs the alias itself
    for stmt in ir.statements(function):
        match stmt:
            case MatchRegion():
                regions[stmt.tensor] = stmt.source, stmt.starts
            case ir.DeclTensor(tensor=view, data=ir.TensorData(tensor=base)):
                if ir.structural_equal(view.ty, base.ty) and view not in passed:
                    regions[view] = base, (ir.as_expr(0),) * len(base.shape)

    def rule(node: Any) -> Any:
        if getattr(node, "tensor", None) not in regions:
            return node
        if isinstance(node, MatchRegion | ir.DeclTensor):
            return SeqStmt()
        source, starts = regions[node.tensor]
        starts = tuple(ir.rewrite(start, rule) for start in starts)
        if isinstance(node, ir.TensorData):
            return rule(ir.AddressOf(source, starts))
        kept = len(starts) - len(node.indices)
        indices = (*starts[:kept], *map(add, starts[kept:], node.indices))
        return rule(node.replace(tensor=source, indices=indices))

    return ir.rewrite(function, rule) if regions else function


def _hoisted(function: ir.Function) -> ir.Function:
    known = {*function.params, *function.dynamic_vars}
    hoisted: list[ir.DeclTensor] = []
    chosen: dict[ir.Node, Tensor] = {}
    for stmt in ir.statements(function):
        if isinstance(stmt, ir.DeclTensor) and isinstance(stmt.data, ir.TensorData):
            view, base = stmt.tensor, stmt.data.tensor
            if base in known and known.issuperset(ir.free_vars(view.ty)):
                # As it is usually printed, a flat alias is too short for a transposed array.
                if base.layout is not None and len(view.shape) == 1 and view.dtype is base.dtype:
                    shape = (storage_size(base.ty, view.shape[0].dtype),)
                    view = view.replace(ty=view.ty.replace(shape=shape))
                new = stmt.replace(tensor=view)
                same = (old for old in hoisted if ir.structural_equal(old, new))
                if (old := next(same, None)) is None:
                    hoisted.append(old := new)
                chosen[stmt.tensor] = old.tensor

    def rule(node: ir.Node) -> ir.Node:
        is_moved = isinstance(node, ir.DeclTensor) and node.tensor in chosen
        return SeqStmt() if is_moved else chosen.get(node, node)

    if not hoisted:
        return function
    body = function.body.replace(seq=(*hoisted, ir.rewrite(function.body, rule)))
    return function if ir.structural_equal(body, function.body) else with_children(function, [body])


def _broadcast(function: ir.Function) -> ir.Function:
    """An axis of length 1 of an "auto" buffer gives its element for any index."""
    tensors = (param for param in function.params if isinstance(param, Tensor))
    if not (auto := {tensor for tensor in tensors if is_broadcast(tensor.ty)}):
        return function

    def index(given: Expr, extent: Expr, facts: Facts) -> Expr:
        if is_inside(given, extent, facts) or facts.non_negative(facts.value(extent) - 2):
            return given
        return inherit_location(select(extent == 1, 0, given), given.loc)

    def access(node: Any, facts: Facts) -> Any:
        if not isinstance(node, Access) or node.tensor not in auto:
            return node
        parts = ir.children(node)
        for at, extent in enumerate(node.tensor.shape, 1):
            parts[at] = index(parts[at], extent, facts)
        return with_children(node, parts)

    function = rewrite_with_facts(
        function, expr=lambda e, facts: ir.rewrite(e, lambda n: access(n, facts)), stmt=access
    )
    plain: dict[Any, Any] = {
        t: t.replace(ty=t.ty.replace(layout=t.layout and t.layout.replace(broadcasts=False)))
        for t in auto
    }
    params = tuple(plain.get(param, param) for param in function.params)
    return function.replace(params=params, body=ir.substitute(function.body, plain))
