"""A stage: the loops of one operation, and the primitives that rearrange them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tirx import ir
from tirx.diagnostics import (
    Diagnostic,
    Location,
    TirxError,
    caller_location,
    error,
    misspelt,
)
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.python_errors import MissingName
from tirx.ir import ForKind
from tirx.ir.classic import BLOCK_AXES, THREAD_AXES
from tirx.ir.operators import as_condition
from tirx.script.dialects.real_names import is_in_class
from tirx.script.ir_builder.classic.buffers import memory
from tirx.te.axes import Fuse, Relation, Split, extents, keeps_order, positions
from tirx.te.tensors import Axis, Operation, as_size, new_axis


@dataclass(frozen=True, eq=False)
class Mark:
    """How a loop runs, and the line that said so."""

    kind: ForKind
    thread: Axis | None
    loc: Location | None


@dataclass(frozen=True, eq=False)
class Attachment:
    parent: Stage
    axis: Axis
    loc: Location | None


@dataclass(frozen=True, eq=False)
class Plan:
    """All that has been said of a stage. It is immutable, so every step of a schedule is kept."""

    op: Operation
    leaves: tuple[Axis, ...]  # its loops, outermost first
    relations: tuple[Relation, ...] = ()
    marks: dict[Axis, Mark] = field(default_factory=dict)
    at: Attachment | None = None
    is_inline: bool = False
    scope: str = "global"
    predicate: ir.Expr | None = None

    @staticmethod
    def of(op: Operation, **rest: Any) -> Plan:
        return Plan(op, (*op.axis, *op.reduce_axis), **rest)

    @property
    def reducing(self) -> tuple[Axis, ...]:
        return tuple(leaf for leaf in self.leaves if leaf.kind == "reduce")

    @property
    def lengths(self) -> dict[Axis, ir.Expr]:
        """Of each axis, when all of the stage is computed."""
        roots = (*self.op.axis, *self.op.reduce_axis)
        return extents(self.relations, {axis: axis.dom.extent for axis in roots if axis.dom})

    def last_loop_of(self, axis: Axis) -> int | None:
        """The place of the innermost loop that `axis` is, or has been split or fused into."""
        parts = {axis}
        for step in self.relations:
            if isinstance(step, Split) and step.parent in parts:
                parts |= {step.outer, step.inner}
            elif isinstance(step, Fuse) and parts & {step.outer, step.inner}:
                parts.add(step.fused)
        return max((at for at, leaf in enumerate(self.leaves) if leaf in parts), default=None)

    def reduced_in(self, order: Sequence[Axis] | None, *, regroups: bool = False) -> Operation:
        """Its operation, for reduction loops in that order; None is in no order at all."""
        op = self.op
        if op.reducer is None:
            return op
        lengths = self.lengths
        overruns = positions(self.relations, lengths, {leaf: leaf for leaf in self.leaves})[1]
        is_whole = all(isinstance(lengths[axis], ir.IntImm) for axis in op.reduce_axis)
        reducer = op.reducer.rearranged(
            reorders=order is None or not keeps_order(self.relations, op.reduce_axis, order),
            regroups=regroups,
            has_gaps=bool(op.where) or not is_whole or any(a.kind == "reduce" for a, _ in overruns),
        )
        return op if reducer is op.reducer else replace(op, reducer=reducer)


def refusal(message: str, help: str = "", loc: Location | None = None, **more: Any) -> TirxError:
    return error("bad-schedule", message, loc, help=help, **more)


class Stage:
    """`s[B]`. Each primitive changes its loops, but never what it computes."""

    def __init__(self, plan: Plan, is_output: bool, record: Callable[[str, str], None]) -> None:
        self._plan, self._is_output, self._record = plan, is_output, record

    @property
    def op(self) -> Operation:
        """What it computes now: `cache_write` and `rfactor` change this."""
        return self._plan.op

    @property
    def leaf_iter_vars(self) -> list[Axis]:
        return list(self._plan.leaves)

    def __repr__(self) -> str:
        return f"<stage {self.op.name}>"

    def __getattr__(self, name: str) -> Any:
        if is_in_class(Stage, name):
            message = f"`{name}` is not supported"
            raise MissingName(Diagnostic("not-supported", message, caller_location()))
        public = (each for each in dir(Stage) if not each.startswith("_"))
        raise MissingName(misspelt(f"a stage has no primitive `{name}`", name, public))

    def _change(self, primitive: str, summary: str, **changes: Any) -> None:
        plan = replace(self._plan, **changes)
        self._plan = (
            replace(plan, op=plan.reduced_in(plan.reducing)) if "leaves" in changes else plan
        )
        self._record(primitive, f"{self.op.name}: {summary}.")

    def _position(self, axis: Any) -> int:
        plan, name = self._plan, self.op.name
        for at, leaf in enumerate(plan.leaves):
            if leaf is axis:
                return at
        loops = f"the loops of `{name}` are now {', '.join(f'`{leaf}`' for leaf in plan.leaves)}"
        for step in plan.relations:
            if isinstance(step, Split) and step.parent is axis:
                related = [(step.outer.loc, "it is split here")]
                raise refusal(f"`{axis}` has been split", loops, related=related)
            if isinstance(step, Fuse) and (step.outer is axis or step.inner is axis):
                related = [(step.fused.loc, "it is fused here")]
                raise refusal(f"`{axis}` has been fused", loops, related=related)
        if not isinstance(axis, Axis):
            raise refusal(f"an axis is needed here, not a `{type(axis).__name__}`", loops)
        hint = loops if plan.leaves else f"`{name}` has no loops"
        raise refusal(
            f"this `{axis}` is not an axis of `{name}`",
            hint,
            related=[(axis.loc, "it is made here")],
        )

    def _unmarked(self, axis: Axis) -> int:
        at = self._position(axis)
        if (mark := self._plan.marks.get(axis)) and mark.thread is not None:
            related = [(mark.loc, "it is bound here")]
            raise refusal(f"`{axis}` is bound to `{mark.thread.kind}`", related=related)
        return at

    def _split(self, parent: Axis, factor: Any, nparts: Any) -> tuple[Axis, Axis]:
        at, plan = self._unmarked(parent), self._plan
        if (factor is None) == (nparts is None):
            raise refusal("`split` takes one of `factor` and `nparts`")
        size = ir.as_expr(as_size(nparts if factor is None else factor))
        if not size.dtype.is_int or (isinstance(size, ir.IntImm) and size.value < 1):
            raise refusal(f"an axis is split by a positive integer, not by `{size}`")
        size = ir.convert(size, parent.dtype)
        outer, inner = (
            new_axis(f"{parent.name}_{part}", parent.kind, dtype=parent.dtype)
            for part in ("outer", "inner")
        )
        step = Split(parent, outer, inner, *((None, size) if factor is None else (size, None)))
        leaves = (*plan.leaves[:at], outer, inner, *plan.leaves[at + 1 :])
        self._plan = replace(plan, leaves=leaves, relations=(*plan.relations, step))
        return outer, inner

    @entry_point
    def split(
        self,
        parent: Axis,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
    ) -> tuple[Axis, Axis]:
        """An outer and an inner loop: the inner one is `factor` long, or the outer one `nparts`."""
        made = self._split(parent, factor, nparts)
        how = f"into {nparts} parts" if factor is None else f"by {factor}"
        self._change("split", f"split {parent} {how}")
        return made

    @entry_point
    def tile(
        self, x_parent: Axis, y_parent: Axis, x_factor: Any, y_factor: Any
    ) -> tuple[Axis, ...]:
        """Split two axes, and give the loops in their new order: both outer, then both inner."""
        before = self._plan
        try:
            xo, xi = self._split(x_parent, x_factor, None)
            yo, yi = self._split(y_parent, y_factor, None)
            summary = f"tile {x_parent} and {y_parent}, {x_factor} by {y_factor}"
            self._change("tile", summary, leaves=self._in_order(xo, yo, xi, yi))
        except TirxError:
            self._plan = before
            raise
        return xo, yo, xi, yi

    @entry_point
    def fuse(self, *axes: Axis) -> Axis:
        """One loop in place of several that are next to each other, outermost first."""
        places, plan = [self._unmarked(axis) for axis in axes], self._plan
        if not axes:
            raise error("not-supported", "`fuse` with no axes is not supported")
        if len(axes) == 2:  # two may be given in either order
            places.sort()
        if places != list(range(places[0], places[0] + len(axes))):
            hint = f"`reorder` them first; the order is {', '.join(map(str, plan.leaves))}"
            raise refusal("only loops that are next to each other can be fused", hint)
        fused, *rest = (plan.leaves[at] for at in places)
        if any(axis.kind != fused.kind for axis in rest):
            raise refusal("a reduction axis cannot be fused with one that is not")
        relations = plan.relations
        for inner in rest:
            name = f"{fused.name.removesuffix('_fused')}_{inner.name}_fused"
            ty = ir.operators.common_type(fused.dtype, inner.dtype)
            relations += (Fuse(fused, inner, fused := new_axis(name, fused.kind, dtype=ty)),)
        leaves = (*plan.leaves[: places[0]], fused, *plan.leaves[places[-1] + 1 :])
        self._change(
            "fuse", f"fuse {', '.join(map(str, axes))}", leaves=leaves, relations=relations
        )
        return fused

    def _in_order(self, *axes: Axis) -> tuple[Axis, ...]:
        places = sorted(map(self._position, axes))
        if len(set(places)) != len(places):
            raise refusal("an axis is given twice")
        moved = dict(zip(places, axes, strict=True))
        return tuple(moved.get(at, leaf) for at, leaf in enumerate(self._plan.leaves))

    @entry_point
    def reorder(self, *axes: Axis) -> None:
        """Put these loops in this order, in the places that they have between them."""
        self._change(
            "reorder", f"reorder {', '.join(map(str, axes))}", leaves=self._in_order(*axes)
        )

    def _mark(self, primitive: str, axis: Axis, kind: ForKind, thread: Axis | None = None) -> None:
        self._unmarked(axis)
        is_at_once = kind in (ForKind.PARALLEL, ForKind.VECTORIZED)
        if axis.kind == "reduce" and (
            is_at_once or (thread is not None and thread.kind in BLOCK_AXES)
        ):
            message = f"`{axis}` is a reduction axis: its iterations all add to the same element"
            raise refusal(message, "`rfactor` gives each a result of its own")
        marks = {**self._plan.marks, axis: Mark(kind, thread, caller_location())}
        summary = f"{primitive} {axis}" + ("" if thread is None else f" to {thread.kind}")
        is_across = axis.kind == "reduce" and thread is not None and thread.kind in THREAD_AXES
        op = self._plan.reduced_in(None, regroups=True) if is_across else self.op
        self._change(primitive, summary, marks=marks, op=op)

    @entry_point
    def bind(self, ivar: Axis, thread_ivar: Axis) -> None:
        """Run a loop's iterations as the GPU's blocks or threads."""
        if not isinstance(thread_ivar, Axis) or thread_ivar.kind in ("spatial", "reduce"):
            raise refusal(
                "a loop is bound to a thread axis", 'make one with `te.thread_axis("blockIdx.x")`'
            )
        for other, mark in self._plan.marks.items():
            if (
                mark.thread is not None
                and mark.thread.kind == thread_ivar.kind in BLOCK_AXES + THREAD_AXES
            ):
                message = f"`{other}` is bound to `{thread_ivar.kind}` already"
                raise refusal(message, "`fuse` the two loops", related=[(mark.loc, "here")])
        self._mark("bind", ivar, ForKind.SERIAL, thread_ivar)

    @entry_point
    def vectorize(self, var: Axis) -> None:
        """Do a loop of constant length as vector operations."""
        self._mark("vectorize", var, ForKind.VECTORIZED)

    @entry_point
    def unroll(self, var: Axis) -> None:
        """Write a loop out in full."""
        self._mark("unroll", var, ForKind.UNROLLED)

    @entry_point
    def parallel(self, var: Axis) -> None:
        """Share a loop's iterations among the CPU's threads."""
        self._mark("parallel", var, ForKind.PARALLEL)

    def _require_movable(self, verb: str) -> None:
        if not self.op.body:
            raise refusal(
                f"`{self.op.name}` is an input, so it cannot be {verb}", "use `cache_read`"
            )
        if self.op.recurrence:
            raise refusal(f"`{self.op.name}` is a scan, so it cannot be {verb}")
        if self._is_output:
            raise refusal(
                f"`{self.op.name}` is an output, so it cannot be {verb}", "use `cache_write`"
            )

    @entry_point
    def compute_inline(self) -> None:
        """Store nothing: work each element out wherever it is read."""
        self._require_movable("inlined")
        if self.op.reducer:
            raise refusal(
                f"`{self.op.name}` is a reduction, so it cannot be inlined", "use `compute_at`"
            )
        self._change("compute_inline", "compute it where it is read", is_inline=True, at=None)

    @entry_point
    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """In each iteration of another stage's loop, compute only what that iteration reads."""
        self._require_movable("computed inside another stage")
        if not isinstance(parent, Stage):
            raise refusal("`compute_at` takes a stage, such as `s[C]`, and one of its axes")
        if not isinstance(scope, Axis) or parent._plan.last_loop_of(scope) is None:
            parent._position(scope)
        at = Attachment(parent, scope, caller_location())
        self._change(
            "compute_at", f"compute it at {scope} of {parent.op.name}", at=at, is_inline=False
        )

    @entry_point
    def compute_root(self) -> None:
        """Compute all of it, before what reads it. Every stage starts so."""
        self._change("compute_root", "compute all of it first", at=None, is_inline=False)

    @entry_point
    def set_scope(self, scope: str) -> None:
        """Keep its result in "global", "shared" or "local" memory."""
        self._require_movable("put in other memory")
        self._change("set_scope", f"keep it in {scope} memory", scope=memory(scope))

    @entry_point
    def set_store_predicate(self, predicate: Any) -> None:
        """Store a result only where this holds, such as in thread 0."""
        test = as_condition(predicate)
        self._change("set_store_predicate", "store only where a test holds", predicate=test)

    def pragma(self, *args: Any, **options: Any) -> None:
        """A note for another compiler's passes, which changes no result."""

    storage_align = double_buffer = prefetch = pragma
