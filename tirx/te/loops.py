"""Writes a schedule's stages out as a function in classic TVMScript."""

from collections.abc import Mapping, Sequence
from typing import Any

from tirx import ir
from tirx.analysis.boxes import Boxes
from tirx.diagnostics import Location, error
from tirx.diagnostics.location import placed_at
from tirx.ir import Expr, ForKind, SeqStmt, Stmt, ops
from tirx.ir.classic import CLASSIC, FROM_SCHEDULE, ThreadLoop, is_launched, is_thread
from tirx.ir.layout import add, strided
from tirx.ir.node import inherit_location
from tirx.te.bounds import Nest, infer, is_single
from tirx.te.schedule import Plans
from tirx.te.tensors import Tensor
from tirx.transform.classic.all_reduce import all_reduce, extent_of, position_in, stores
from tirx.transform.classic.common import guarded, mentions, nested, one_block

_ATTRIBUTES = {FROM_SCHEDULE: True, "tir.noalias": True, CLASSIC: True}


def function_of(
    plans: Plans, args: Sequence[ir.Var], name: str, loc: Location | None
) -> ir.Function:
    given = {*args, *(part for plan in plans.values() for part in plan.op.homes)}
    for tensor in (t for plan in plans.values() if not plan.op.body for t in plan.op.outputs):
        if tensor not in given:
            message = f"`{tensor.name}` is an input, but is not among the arguments"
            raise error("bad-call", message, loc, related=[(tensor.loc, "it is made here")])
    params = {arg: _parameter(arg) for arg in args}
    writer = _Writer(plans, params)
    body = [*writer.allocations, *writer.stages(None)]
    function = ir.Function(name, tuple(params.values()), SeqStmt(tuple(body)), _ATTRIBUTES)
    return inherit_location(function, loc)


def _parameter(arg: ir.Var) -> ir.Var:
    """An array whose shape is not known may have any strides."""
    if not isinstance(arg, Tensor):
        return arg
    ty = arg.ty
    if any(isinstance(extent, ir.Var) for extent in ty.shape):
        strides = tuple(ir.Var("stride", ty.shape[0].dtype) for _ in ty.shape)
        ty = ty.replace(layout=strided(ty.shape, strides, broadcasts=True))
    return ir.Tensor(arg.name, ty, loc=arg.loc)


def _likely(tests: Sequence[Expr], *body: Stmt) -> Stmt:
    inner: Stmt = SeqStmt(body)
    for test in reversed(tests):
        inner = guarded([ir.Call(ops.LIKELY, (test,), ir.BOOL)], inner)
    return inner


class _Writer:
    def __init__(self, plans: Plans, params: Mapping[ir.Var, ir.Var]) -> None:
        self.boxes = Boxes()
        self.nests = list(infer(plans, set(params), self.boxes).values())
        self.owners = {tensor: nest for nest in self.nests for tensor in nest.plan.op.outputs}
        self.homes = {t: at for nest in self.nests for t, at in nest.plan.op.homes.items()}
        self.whole = {*params, *self.homes, *self.homes.values()}  # stored in their full shape
        self.buffers: dict[Any, Any] = dict(params)
        for tensor, nest in self.owners.items():
            if tensor not in params:
                shape = tensor.shape if tensor in self.whole else tuple(nest.shape)
                ty = ir.TensorType(shape, tensor.dtype, nest.plan.scope)
                self.buffers[tensor] = inherit_location(ir.Tensor(tensor.name, ty), tensor.loc)
        self.buffers |= {part: self.buffers[home] for part, home in self.homes.items()}
        scans = (home for home in dict.fromkeys(self.homes.values()) if home not in params)
        self.allocations = [ir.AllocTensor(self.buffers[home]) for home in scans]

    def value(self, expr: Expr) -> Expr:
        """`expr`, reading the buffers that hold its tensors."""

        def rule(node: Any) -> Any:
            if not isinstance(node, ir.TensorLoad):
                return node
            indices = node.indices
            if node.tensor in self.owners and node.tensor not in self.whole:
                owner = self.owners[node.tensor]  # type: ignore[index]
                indices = tuple(map(self.boxes.shifted, indices, owner.corner))
            return node.replace(tensor=self.buffers[node.tensor], indices=indices)

        return ir.rewrite(expr, rule)

    def stages(self, loop: ir.For | None) -> list[Stmt]:
        """Those that are computed first in `loop`, or at the top."""
        found: list[Stmt] = []
        for nest in self.nests:
            if (nest.context[-1] if nest.context else None) is loop:
                op = nest.plan.op
                own = [self.buffers[t] for t in op.outputs if t not in self.whole]
                with placed_at(op.loc):
                    found.append(SeqStmt((*map(ir.AllocTensor, own), self.stage(nest))))
        return found

    def needs_all_threads(self, loop: ir.For) -> bool:
        inside = (nest for nest in self.nests if any(each is loop for each in nest.context))
        return any(
            (nest.plan.scope != "local" and any(map(is_launched, nest.context)))
            or any(map(is_launched, nest.loops))
            for nest in inside
        )

    def nest(
        self,
        loops: Sequence[ir.For],
        tests: Sequence[Expr],
        innermost: Stmt,
        attaches: bool = True,
    ) -> Stmt:
        """Each test goes just inside the last loop that it needs, but never around a barrier."""
        busy = [at for at, loop in enumerate(loops, 1) if attaches and self.needs_all_threads(loop)]
        levels = [
            max([0, *busy, *(at for at, loop in enumerate(loops, 1) if mentions(t, {loop.var}))])
            for t in tests
        ]
        inner = innermost
        for level in range(len(loops), -1, -1):
            here = [test for test, at in zip(tests, levels, strict=True) if at == level]
            attached = self.stages(loops[level - 1]) if level and attaches else []
            if level in busy:
                inner = SeqStmt((*attached, _likely(here, inner)))
            else:
                inner = _likely(here, *attached, inner)
            if level and not is_single(loop := loops[level - 1]):
                if loop.kind is ForKind.VECTORIZED and any(mentions(t, {loop.var}) for t in tests):
                    loop = loop.replace(kind=ForKind.SERIAL)
                inner = nested([loop], inner)
        return inner

    def stage(self, nest: Nest) -> Stmt:
        op, predicate = nest.plan.op, nest.predicate
        if op.recurrence:
            return self.nest(nest.loops, (), SeqStmt())
        whole = tuple(add(at.expr(), i) for at, i in zip(nest.corner, nest.indices, strict=True))
        places = [
            self.buffers[tensor][whole if tensor in self.whole else tuple(nest.indices)]
            for tensor in op.outputs
        ]
        values, where = ([self.value(each) for each in part] for part in (nest.body, nest.where))
        if op.reducer is None:
            return self.nest(nest.loops, nest.guards, guarded(predicate, *_each(places, values)))
        kinds = [leaf.kind for leaf in nest.plan.leaves]
        first = (*kinds, "reduce").index("reduce")
        outer, inner = nest.loops[:first], nest.loops[first:]
        pairs = list(zip(inner, kinds[first:], strict=True))
        spatial = [loop for loop, kind in pairs if kind != "reduce"]
        across = [loop for loop, kind in pairs if kind == "reduce" and is_thread(loop)]
        is_busy = across or any(map(self.needs_all_threads, inner))
        own = {loop.var for loop in inner}
        late = [test for test in nest.guards if is_busy or mentions(test, own)]
        early = [test for test in nest.guards if not (is_busy or mentions(test, own))]

        def for_each_element(*body: Stmt, tests: Sequence[Expr] = late) -> Stmt:
            return ir.substitute(self.nest(spatial, tests, SeqStmt(body), False), {}, fresh=True)

        def reduced(to: Sequence[ir.TensorLoad], tests: Sequence[Expr]) -> Stmt:
            assert op.reducer
            update = guarded([*tests, *where], *stores(to, op.reducer.combine(to, values)))
            return self.nest(inner, late + nest.reduce_guards, update)

        if not across:
            start = for_each_element(guarded(predicate, *_each(places, op.reducer.identity)))
            return self.nest(outer, early, SeqStmt((start, reduced(places, predicate))))

        # Each thread reduces its own share, and then the shares are combined.
        serial = [loop for loop in spatial if not (is_launched(loop) or is_single(loop))]
        shape = tuple(ir.as_expr(extent_of(loop)) for loop in serial)
        shares = [
            ir.Tensor(f"{t.name}_partial", ir.TensorType(shape, t.dtype, "local"))[
                tuple(loop.var for loop in serial)
            ]
            for t in op.outputs
        ]
        threads = {
            loop.thread: loop for loop in nest.context + nest.loops if isinstance(loop, ThreadLoop)
        }
        apart = [loop for loop in threads.values() if is_thread(loop) and loop not in across]
        tree, totals = all_reduce(shares, op.reducer.combine, across, apart)
        is_private = places[0].tensor.scope == "local"
        writer = predicate or [position_in(across) == 0] * (not is_private)
        start = nested(across, *_each(shares, op.reducer.identity))
        finish = nested(across, *tree, guarded([*late, *writer], *_each(places, totals)))
        body: Stmt = SeqStmt(
            (
                *(ir.AllocTensor(share.tensor) for share in shares),
                for_each_element(start, tests=()),
                reduced(shares, ()),
                for_each_element(finish, tests=()),
            )
        )
        if not any(map(is_launched, nest.context + outer)):
            body = one_block(body)
        return self.nest(outer, (), body)


def _each(places: Sequence[ir.TensorLoad], values: Sequence[Expr]) -> list[Stmt]:
    return [ir.TensorStore(at.tensor, at.indices, v) for at, v in zip(places, values, strict=True)]
