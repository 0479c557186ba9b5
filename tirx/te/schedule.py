"""A schedule: its stages, and the primitives that add one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point
from tirx.ir.layout import add
from tirx.ir.node import set_field
from tirx.script.ir_builder.classic.buffers import memory
from tirx.te.axes import positions
from tirx.te.stage import Plan, Stage, refusal
from tirx.te.tensors import Axis, Operation, Range, Tensor, new_axis, operation, several
from tirx.transform.classic.common import mentions

Plans = dict[Stage, Plan]  # producers first


@dataclass(frozen=True)
class Step:
    name: str
    summary: str
    plans: Plans


def _in_order(outputs: Iterable[Operation]) -> list[Operation]:
    done: dict[Operation, None] = {}
    stack = [(op, False) for op in reversed(list(outputs))]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            done[op] = None
        elif op not in done:
            stack += [(op, True), *((t.op, False) for t in reversed(op.input_tensors))]
    return list(done)


def _range(axis: Axis) -> Range:
    assert axis.dom  # an operation's own axes have one
    return axis.dom


def _copies(axes: Sequence[Axis], suffix: str) -> tuple[Axis, ...]:
    return tuple(new_axis(axis.name + suffix, axis.kind, axis.dom) for axis in axes)


def _substituted(exprs: Iterable[ir.Expr], values: Any) -> tuple[ir.Expr, ...]:
    return tuple(ir.substitute(expr, values) for expr in exprs)


class Schedule:
    """Index it by a tensor or an operation to get that stage."""

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs, self._steps = list(outputs), list[Step]()
        self.stages = [Stage(Plan.of(op), op in outputs, self._record) for op in _in_order(outputs)]
        self._record("source", "The computation, with no schedule.")

    def _record(self, name: str, summary: str) -> None:
        self._steps.append(Step(name, summary, {stage: stage._plan for stage in self.stages}))

    def __getitem__(self, key: Any) -> Stage:
        op = key.op if isinstance(key, Tensor) else key
        if not isinstance(op, Operation):
            raise refusal(f"a schedule is indexed by a tensor, not by a `{type(key).__name__}`")
        for stage in self.stages:
            if stage.op.outputs is op.outputs:
                return stage
        raise refusal(f"`{op.name}` is not in this schedule: no output of it depends on that")

    def normalize(self) -> "Schedule":
        """Itself: `tirx.lower` needs nothing done first."""
        return self

    def _insert(self, beside: Stage, offset: int, plan: Plan) -> Any:
        self.stages.insert(self.stages.index(beside) + offset, Stage(plan, False, self._record))
        return plan.op.outputs if len(plan.op.outputs) > 1 else plan.op.outputs[0]

    def _computed(self, tensor: Any) -> Stage:
        if not (stage := self[several(tensor)[0]]).op.body:
            raise refusal(f"`{stage.op.name}` is an input, and nothing here computes it")
        if stage.op.recurrence:
            raise refusal(f"`{stage.op.name}` is a scan", "schedule the stage that updates it")
        return stage

    @entry_point
    def cache_read(self, tensor: Tensor, scope: str, readers: Any) -> Tensor:
        """A copy of `tensor` in other memory, which `readers` read in its place."""
        source, stages = self[tensor], [self[reader] for reader in several(readers)]
        if not isinstance(tensor, Tensor):
            raise refusal("`cache_read` takes a tensor")
        for stage in stages:
            if tensor not in set(stage.op.input_tensors):
                names = ", ".join(f"`{each.name}`" for each in stage.op.input_tensors)
                raise refusal(
                    f"`{stage.op.name}` does not read `{tensor.name}`", f"it reads {names}"
                )
        axes = tuple(
            new_axis(f"ax{at}", "spatial", Range(ir.const(0, size.dtype), size))
            for at, size in enumerate(tensor.shape)
        )
        name, kind = f"{tensor.name}_{scope}", memory(scope)
        op = operation(name, [tensor.ty], axis=axes, body=(tensor[axes],))
        cache: Tensor = self._insert(source, 1, Plan.of(op, scope=kind))
        for stage in stages:
            body, where = (
                _substituted(e, {tensor: cache}) for e in (stage.op.body, stage.op.where)
            )
            stage._plan = replace(stage._plan, op=replace(stage.op, body=body, where=where))
        self._record("cache_read", f"{tensor.name}: read it through {scope} memory.")
        return cache

    @entry_point
    def cache_write(self, tensor: Any, scope: str) -> Any:
        """Compute `tensor` in other memory, reduction and all. Its own stage is then a copy."""
        stage, kind = self._computed(tensor), memory(scope)
        plan, op = stage._plan, stage.op
        if plan.relations or plan.marks:
            message = f"`cache_write` after the loops of `{op.name}` have changed is not supported"
            raise error("not-supported", message, help="call `cache_write` first")
        axes = _copies(op.axis, "_c")
        renamed = dict(zip(op.axis, axes, strict=True))
        cache = operation(
            f"{op.name}_{scope}",
            [each.ty for each in op.outputs],
            axis=axes,
            body=_substituted(op.body, renamed),
            reduce_axis=op.reduce_axis,
            reducer=op.reducer,
            where=_substituted(op.where, renamed),
        )
        body = tuple(each[op.axis] for each in cache.outputs)
        copy = replace(op, body=body, reduce_axis=(), reducer=None, where=())
        stage._plan = replace(
            plan, op=copy, leaves=tuple(a for a in plan.leaves if a.kind != "reduce")
        )
        made = self._insert(stage, 0, Plan.of(cache, scope=kind))
        self._record("cache_write", f"{op.name}: compute it in {scope} memory, then copy it.")
        return made

    @entry_point
    def rfactor(self, tensor: Any, axis: Axis, factor_axis: int = 0) -> Any:
        """Partial results, one for each value of a reduction `axis`. Its own stage sums them up."""
        stage = self._computed(tensor)
        stage._position(axis)
        plan, op = stage._plan, stage.op
        if axis.kind != "reduce":
            raise refusal(f"`{axis}` is not a reduction axis")
        if not -len(op.axis) - 1 <= factor_axis <= len(op.axis):
            raise refusal(f"`factor_axis` is from 0 to {len(op.axis)}, not {factor_axis}")
        at = factor_axis % (len(op.axis) + 1)
        left = tuple(leaf for leaf in plan.reducing if leaf is not axis)
        op, lengths = plan.reduced_in((axis, *left), regroups=True), plan.lengths
        if any(mentions(end, set(op.axis)) for root in op.reduce_axis for end in _range(root)):
            message = "`rfactor` over a range that depends on the element is not supported"
            raise error("not-supported", message)
        span = Range(ir.const(0, axis.dtype), lengths[axis])
        own, factored = _copies(op.axis, ""), new_axis(axis.name, "spatial", span)
        for leaf in (each for each in left if each.dom is None):
            set_field(leaf, "dom", Range(ir.const(0, leaf.dtype), lengths[leaf]))
        leaves = {
            leaf: leaf - _range(leaf).min if leaf in set(left) and not _from_zero(leaf) else leaf
            for leaf in plan.leaves
        }
        places, overruns = positions(plan.relations, lengths, leaves | {axis: factored})
        values = dict[Axis, ir.Expr](zip(op.axis, own, strict=True))
        values |= {root: add(places[root], _range(root).min) for root in op.reduce_axis}
        guards = (place < lengths[each] for each, place in overruns if each.kind == "reduce")
        partial = operation(
            f"{op.name}_rf",
            [t.ty.replace(shape=(*t.shape[:at], span.extent, *t.shape[at:])) for t in op.outputs],
            axis=(*own[:at], factored, *own[at:]),
            body=_substituted(op.body, values),
            reduce_axis=left,
            reducer=op.reducer,
            where=(*guards, *_substituted(op.where, values)),
        )
        over = new_axis(f"{axis.name}_v", "reduce", span)
        body = tuple(each[(*op.axis[:at], over, *op.axis[at:])] for each in partial.outputs)
        total = replace(op, body=body, reduce_axis=(over,), where=())
        stage._plan = Plan.of(total, at=plan.at, scope=plan.scope, predicate=plan.predicate)
        made = self._insert(stage, 0, Plan.of(partial))
        self._record("rfactor", f"{op.name}: keep a partial result for each {axis}.")
        return made


def _from_zero(axis: Axis) -> bool:
    start = _range(axis).min
    return isinstance(start, ir.IntImm) and not start.value


@entry_point
def create_schedule(ops: Any) -> Schedule:
    """The plain schedule for these outputs: a loop nest for each tensor, one after another."""
    outputs = [each.op if isinstance(each, Tensor) else each for each in several(ops)]
    if not outputs or not all(isinstance(op, Operation) for op in outputs):
        raise error(
            "bad-call", "`create_schedule` takes an operation, such as `C.op`, or a list of them"
        )
    return Schedule(outputs)
