"""Puts a function in the form that the prover reads best, without changing what it does.

A load of a mutable integer becomes the value that was last stored, where that is known. A `while`
that only counts becomes a `for`. A named condition or pointer is written out where it is used.
"""

from collections.abc import Iterator
from typing import Any

from tirx import ir
from tirx.analysis.accesses import register_scalars
from tirx.analysis.loops import has_own_jump
from tirx.arith.constants import fold_constant
from tirx.arith.facts import is_integer
from tirx.checks.touches import gathered
from tirx.ir import Effect, Expr, SeqStmt, Stmt, Tensor, Var
from tirx.ir.node import inherit_location
from tirx.ir.operators import binary
from tirx.ir.ops import UNKNOWN
from tirx.ir.traversal import with_children

_LARGEST = 100  # nodes in what is written out: conditions that share parts could double each time

Known = dict[Var, Expr]  # what to put for a name, or for a load of a mutable scalar


def forwarded(function: ir.Function) -> ir.Function:
    scalars = {each for each in register_scalars(function) if is_integer(ir.TensorLoad(each, ()))}
    body = _Forwarder(scalars).block(function.body, {})
    return function.replace(body=_without_unread(body, scalars))


class _Forwarder:
    def __init__(self, scalars: set[Tensor]) -> None:
        self.scalars = scalars
        self._changed: dict[ir.Node, frozenset[Tensor]] = {}

    def changed(self, root: ir.Node) -> frozenset[Tensor]:
        return gathered(root, self._changed_by, self._changed) if self.scalars else frozenset()

    def _changed_by(self, node: ir.Node) -> set[Tensor]:
        if isinstance(node, ir.TensorStore | ir.AddressOf):
            return self.scalars & {node.tensor}
        return self.scalars if isinstance(node, ir.Call) and node.op is UNKNOWN else set()

    def forget(self, root: ir.Node, known: Known) -> None:
        for scalar in self.changed(root):
            known.pop(scalar, None)

    def block(self, block: SeqStmt, outside: Known) -> SeqStmt:
        known, done = dict(outside), []
        for stmt in block.seq:
            counted = self.as_for_loop(stmt) if isinstance(stmt, ir.While) else None
            for each in inherit_location(counted, stmt.loc).seq if counted else (stmt,):
                new = self.statement(each, known)
                done.append(new if new is each else inherit_location(new, stmt.loc))
        if len(done) == len(block.seq):
            return with_children(block, done)
        return SeqStmt(tuple(done), loc=block.loc)

    def statement(self, stmt: Stmt, known: Known) -> Stmt:
        parts = ir.children(stmt)
        for part in parts:
            if isinstance(part, Expr) and part.effects & Effect.WRITE:
                self.forget(part, known)
        if isinstance(stmt, ir.While):
            self.forget(stmt, known)
        parts = [part if isinstance(part, SeqStmt) else _with(part, known) for part in parts]
        if isinstance(stmt, ir.For):
            counting = self.counters(with_children(stmt, parts), known)
            parts[-1] = SeqStmt((*counting, stmt.body), loc=stmt.body.loc)
            self.forget(stmt, known)
        parts = [self.block(part, known) if isinstance(part, SeqStmt) else part for part in parts]
        match made := with_children(stmt, parts):
            case ir.If() | ir.DeviceEntry():
                self.forget(stmt, known)
            case ir.TensorStore(tensor=tensor) if tensor in self.scalars:
                known[tensor] = value = Var(tensor.name, made.value.ty)
                return SeqStmt((ir.Bind(value, made.value), made.replace(value=value)))
            case ir.Bind(value=value) if not value.effects & Effect.PINNED:
                is_wanted = value.ty is ir.BOOL or isinstance(value, ir.AddressOf)
                if is_wanted and value.written_size <= _LARGEST:
                    known[made.var] = value
            case ir.AssertStmt(values=values) if any(each.effects for each in values):
                return made.replace(message="", values=())  # only a failure evaluates them
            case ir.Return(value=value) if value is not None:
                return SeqStmt((ir.Evaluate(value), ir.Return()))
        return made

    def is_invariant(self, expr: Expr, loop: ir.For | ir.While) -> bool:
        loaded = {load.tensor for load in ir.find(expr, ir.TensorLoad)}
        outer = set(ir.free_vars(loop))
        is_named_outside = outer.issuperset(ir.free_vars(expr))
        is_kept = loaded <= self.scalars - self.changed(loop)
        return is_named_outside and is_kept and not expr.effects & Effect.VISIBLE

    def step_of(self, stmt: Stmt, loop: ir.For | ir.While) -> Expr | None:
        """If it is `i += step`, which every iteration does, and nothing else changes `i`."""
        if not (isinstance(stmt, ir.TensorStore) and isinstance(stmt.value, ir.Add | ir.Sub)):
            return None
        counter, old, step = stmt.tensor, stmt.value.a, stmt.value.b
        others = SeqStmt(tuple(each for each in loop.body.seq if each is not stmt))
        if (
            counter not in self.scalars - self.changed(others)
            or not (isinstance(old, ir.TensorLoad) and old.tensor is counter)
            or has_own_jump(loop)
            or not self.is_invariant(step, loop)
        ):
            return None
        return step if isinstance(stmt.value, ir.Add) else fold_constant(-step)

    def counters(self, loop: ir.For, known: Known) -> Iterator[Stmt]:
        """For the start of the body: a store of the value that each counter has there anyway."""
        for stmt in loop.body.seq:
            if isinstance(stmt, ir.TensorStore) and stmt.tensor in known:
                is_fixed = not (loop.begin.effects | loop.step.effects) & Effect.PINNED
                if is_fixed and (step := self.step_of(stmt, loop)) is not None:
                    is_unit = isinstance(loop.step, ir.IntImm) and loop.step.value == 1
                    turn = (
                        loop.var - loop.begin if is_unit else (loop.var - loop.begin) // loop.step
                    )
                    value = known[stmt.tensor] + ir.convert(turn, step.dtype) * step
                    yield inherit_location(ir.TensorStore(stmt.tensor, (), value), stmt.loc)

    def as_for_loop(self, loop: ir.While) -> SeqStmt | None:
        """For `while i < end: ...; i += step`, and the same downwards."""
        test, body = loop.condition, SeqStmt(loop.body.seq[:-1])
        if not (isinstance(test, ir.LT | ir.LE | ir.GT | ir.GE) and loop.body.seq):
            return None
        last, load, end, ty = loop.body.seq[-1], test.a, test.b, test.b.dtype
        if not (isinstance(load, ir.TensorLoad) and isinstance(last, ir.TensorStore)):
            return None
        counter, sign = load.tensor, 1 if isinstance(test, ir.LT | ir.LE) else -1
        if (
            (step := self.step_of(last, loop)) is None
            or last.tensor is not counter
            or ty not in (ir.INT32, ir.INT64)
            or not self.is_invariant(end, loop)
            or (step.value * sign <= 0 if isinstance(step, ir.IntImm) else sign < 0)
            or (isinstance(end, ir.IntImm) and abs(end.value) > ty.highest // 2)  # it may overflow
        ):
            return None
        begin, var = Var(counter.name, ty), Var(counter.name, ty)
        end = end + sign if isinstance(test, ir.LE | ir.GE) else end
        span, stride = binary(ir.Max, (end - begin) * sign, 0), binary(ir.Max, step * sign, 1)
        return SeqStmt(
            (
                ir.Bind(begin, load),
                ir.For(var, begin, end, step, _with(body, {counter: var})),
                ir.TensorStore(counter, (), begin + (span + stride - 1) // stride * step),
            )
        )


def _with(root: Any, known: Known) -> Any:
    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.TensorLoad):
            return known.get(node.tensor, node)
        if isinstance(node, Var) and not isinstance(node, Tensor):
            return known.get(node, node)
        return node

    return ir.rewrite(root, rule, Var) if known else root


def _without_unread(body: SeqStmt, scalars: set[Tensor]) -> SeqStmt:
    """A scalar that is no longer read would still tie a loop's iterations together."""
    if not scalars:
        return body
    read = {each.tensor for each in ir.find(body, ir.TensorLoad | ir.AddressOf)}
    read.update(arg for call in ir.find(body, ir.Call) for arg in call.args)
    unread = scalars - read

    def rule(stmt: ir.Node) -> ir.Node:
        is_idle = isinstance(stmt, ir.TensorStore | ir.AllocTensor) and stmt.tensor in unread
        return SeqStmt() if is_idle else stmt

    return ir.rewrite(body, rule, ir.TensorStore | ir.AllocTensor) if unread else body
