from tirx import ir
from tirx.analysis import Access, rewrite_with_facts, storage_roots
from tirx.analysis.loops import trip_count
from tirx.arith import Facts, simplify
from tirx.ir import Broadcast, Effect, Expr, IntImm, Ramp
from tirx.ir.node import inherit_location
from tirx.ir.traversal import with_children
from tirx.transform.base import function_pass, remark

_MOST_LANES = 64


class _Declined(Exception):
    """Why a loop stays scalar."""


@function_pass
def vectorize(function: ir.Function) -> ir.Function:
    """Turn each `T.vectorized` loop into vector operations, where the result is the same."""
    if not any(map(_is_vectorized, ir.statements(function))):
        return function
    roots = storage_roots(function)

    def rule(loop: ir.Stmt, facts: Facts) -> ir.Stmt:
        if not isinstance(loop, ir.For) or not _is_vectorized(loop):
            return loop
        try:
            lanes = trip_count(loop, facts)
            if lanes is None or not 2 <= lanes <= _MOST_LANES:
                raise _Declined(f"its length is not a constant from 2 to {_MOST_LANES}")
            with facts.scope():
                body = _Lanes(loop, lanes, facts).block(loop.body)
            distinct = facts.launch is not None or function.attrs.get("tirx.noalias")
            _check_independent(body, roots, set() if distinct else set(function.params))
        except _Declined as reason:
            remark(loop.loc, f"this loop stays scalar: {reason}")
            return loop.replace(kind=ir.ForKind.SERIAL)
        return body

    return rewrite_with_facts(function, stmt=rule)


def _is_vectorized(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind is ir.ForKind.VECTORIZED


def _check_independent(
    body: ir.SeqStmt, roots: dict[ir.Var, ir.Tensor], may_overlap: set[ir.Var]
) -> None:
    """Each lane must own the elements that it writes."""
    accesses = list(ir.find(body, Access))
    for store in (access for access in accesses if isinstance(access, ir.TensorStore)):
        for other in accesses:
            ours, theirs = roots[store.tensor], roots[other.tensor]
            if ours is not theirs:
                if ours in may_overlap and theirs in may_overlap:
                    promise = '`T.func_attr({"tirx.noalias": True})`'
                    raise _Declined(
                        f"`{ours}` and `{theirs}` may overlap; {promise} says they do not"
                    )
            elif other.tensor is not store.tensor or not ir.structural_equal(
                other.indices, store.indices
            ):
                raise _Declined(f"one iteration may use what another writes to `{ours}`")


class _Lanes:
    """Rewrites a loop's body to do all iterations at once."""

    def __init__(self, loop: ir.For, lanes: int, facts: Facts) -> None:
        self.lanes, self.facts = lanes, facts
        self.values: dict[ir.Node, Expr] = {
            loop.var: Ramp(loop.begin, loop.step, lanes, loc=loop.loc)
        }

    def block(self, block: ir.SeqStmt) -> ir.SeqStmt:
        return with_children(block, [inherit_location(self.statement(s), s.loc) for s in block.seq])

    def statement(self, stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Bind(var=var):
                value = self.expr(stmt.value)
                if isinstance(value, Ramp) and isinstance(value.stride, IntImm):
                    first = var.replace()  # naming the first lane keeps the index a ramp
                    self.values[var] = value.replace(base=first)
                    self.facts.bind(first, value.base)
                    return stmt.replace(var=first, value=value.base)
                self.values[var] = var = var.replace(ty=value.ty)
                return stmt.replace(var=var, value=value)
            case ir.TensorStore():
                indices = self.indices(stmt, [self.expr(index) for index in stmt.indices])
                match indices:
                    case (*_, Ramp(stride=IntImm(value=stride))) if 0 < abs(stride) < 2**24:
                        return stmt.replace(
                            indices=indices, value=self.spread(self.expr(stmt.value))
                        )
                raise _Declined(f"its iterations may write the same element of `{stmt.tensor}`")
            case ir.If():
                if (condition := self.expr(stmt.condition)).dtype.lanes > 1:
                    raise _Declined("a branch depends on the loop variable")
                return ir.If(condition, self.block(stmt.then_case), self.block(stmt.else_case))
        raise _Declined("its body has more than bindings, stores and branches")

    def expr(self, expr: Expr) -> Expr:
        if expr.effects & Effect.VISIBLE:
            raise _Declined("it has an atomic or collective operation")
        return simplify(ir.fold(expr, self.combine), self.facts)

    def spread(self, value: Expr) -> Expr:
        return value if value.dtype.lanes > 1 else Broadcast(value, self.lanes)

    def indices(self, access: Access, indices: list[Expr]) -> tuple[Expr, ...]:
        if any(index.dtype.lanes > 1 for index in indices[:-1]):
            raise _Declined(f"it does not run along the last axis of `{access.tensor}`")
        return tuple(indices)

    def combine(self, expr: Expr, parts: list[Expr]) -> Expr:
        if expr.dtype.lanes > 1:
            raise _Declined("it uses vectors already")
        if all(part.dtype.lanes == 1 for part in parts):
            return self.values.get(expr, with_children(expr, parts))
        match expr:
            case ir.TensorLoad():
                return expr.replace(indices=self.indices(expr, parts[1:]))
            case ir.Cast():
                return expr.replace(ty=expr.ty.with_lanes(self.lanes), value=parts[0])
            case ir.Select() | ir.And() | ir.Or():
                if any(part.effects & Effect.PINNED for part in parts[1:]):
                    raise _Declined("a condition guards a load or a division")
            case ir.Call(op=op) if op.elementwise:
                return expr.replace(
                    args=tuple(map(self.spread, parts)), ty=expr.dtype.with_lanes(self.lanes)
                )
            case ir.Call() | ir.AddressOf():
                raise _Declined(f"`{expr}` has no vector form")
        return with_children(expr, [self.spread(part) for part in parts])
