"""Works out, for each stage, its loops, the box of elements that it computes, and its guards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import is_
from typing import Any

from tirx import ir
from tirx.analysis.boxes import Boxes, Ranges, Sum
from tirx.arith import evaluate, simplify
from tirx.diagnostics import error
from tirx.ir import Expr, ForKind
from tirx.ir.classic import ThreadLoop, is_launched, is_thread
from tirx.ir.layout import add
from tirx.ir.node import inherit_location
from tirx.te.axes import extents, positions
from tirx.te.schedule import Plans
from tirx.te.stage import Mark, Plan, Stage, refusal
from tirx.te.tensors import Axis, Operation, Recurrence, new_axis
from tirx.transform.classic.common import mentions


@dataclass(eq=False)
class Nest:
    """A stage, ready to be written out. `loops` have no bodies yet, and one for each leaf."""

    plan: Plan
    context: list[ir.For]  # the loops of other stages that it is in
    corner: list[Sum] = field(default_factory=list)
    shape: list[Expr] = field(default_factory=list)
    loops: list[ir.For] = field(default_factory=list)
    indices: list[Expr] = field(default_factory=list)  # of the element, from the corner
    body: list[Expr] = field(default_factory=list)
    where: list[Expr] = field(default_factory=list)
    guards: list[Expr] = field(default_factory=list)
    reduce_guards: list[Expr] = field(default_factory=list)
    predicate: list[Expr] = field(default_factory=list)


def is_single(loop: ir.For) -> bool:
    """Such a loop is left out, and its variable is 0."""
    return not is_launched(loop) and evaluate(loop.end, {}) == 1


def _ranges(loops: Sequence[ir.For]) -> Ranges:
    return {loop.var: (loop.begin, loop.end) for loop in loops}


def infer(plans: Plans, arguments: set[ir.Var], boxes: Boxes) -> dict[Stage, Nest]:
    """Producers first. Each stage depends on its readers, so they are worked out from the last."""
    nests: dict[Stage, Nest] = {}
    kept = _inlined(plans, arguments)
    scans = {stage: scan for scan in kept for stage in _steps_of(scan, kept, arguments)}
    whole = {*arguments, *(part for plan in kept.values() for part in plan.op.homes)}
    for stage, plan in reversed(kept.items()):
        if plan.op.recurrence:
            nests[stage] = _scan(plan, plan.op.recurrence)
            continue
        is_argument = not arguments.isdisjoint(plan.op.outputs)
        if is_argument and plan.at and not _is_all_computed(plan, plans, nests):
            plan = replace(plan, at=None)
        scan = nests[scans[stage]] if stage in scans and not plan.at else None
        nest = Nest(plan, scan.loops if scan else _context(plan, plans, nests))
        nest.shape = list(plan.op.outputs[0].shape)
        nest.corner = [Sum() for _ in nest.shape]
        if scan and not scan.plan.op.homes.keys().isdisjoint(plan.op.outputs):
            nest.corner[0], nest.shape[0] = boxes.sum(scan.indices[0]), ir.as_expr(1)
        elif nest.context or whole.isdisjoint(plan.op.outputs):
            _find_box(nest, list(nests.values()), boxes)
        _find_loops(nest, boxes)
        nests[stage] = nest
    return dict(reversed(nests.items()))


def _scan(plan: Plan, how: Recurrence) -> Nest:
    """A loop over the rows that are updated. It stores nothing itself."""
    first = how.inits[0].shape[0]
    loop = _loop(new_axis("row", "spatial"), how.states[0].shape[0] - first, None)
    row = add(loop.begin if is_single(loop) else loop.var, first)
    return Nest(plan, [], loops=[inherit_location(loop, plan.op.loc)], indices=[row])


def _steps_of(scan: Stage, plans: Plans, arguments: set[ir.Var]) -> list[Stage]:
    """The stages that are computed again for each row of a scan."""
    op = plans[scan].op
    if not (how := op.recurrence):
        return []
    inner, steps = {*how.states, *how.updates}, []
    for stage, plan in plans.items():
        is_step = not inner.isdisjoint((*plan.op.input_tensors, *plan.op.outputs))
        if is_step and stage is not scan:
            inner.update(plan.op.outputs)
            steps.append(stage)
    order = list(plans)
    whole = {t for plan in plans.values() if not plan.at for t in plan.op.outputs}
    if (
        not arguments.isdisjoint((*inner, *how.inits))
        or not whole.issuperset((*how.inits, *how.updates))
        or len(op.homes) != 3 * len(op.outputs)
        or any(order.index(s) > order.index(scan) or plans[s].op.recurrence for s in steps)
    ):
        message = f"moving the parts of `{op.name}`, or using them elsewhere, is not supported"
        raise error("not-supported", message, op.loc)
    return steps


def _is_all_computed(plan: Plan, plans: Plans, nests: Mapping[Stage, Nest]) -> bool:
    """Whether the loop that a stage is computed at asks for all of it, and never twice at once."""
    assert plan.at
    context, parent = _context(plan, plans, nests), nests[plan.at.parent].plan
    outputs = set[ir.Var](plan.op.outputs)
    loads = [
        load
        for nest in nests.values()
        for expr in (*nest.plan.op.body, *nest.plan.op.where)
        for load in ir.find(expr, ir.TensorLoad)
        if load.tensor in outputs
    ]
    return (
        parent.at is None
        and not parent.op.reduce_axis
        and not any(is_launched(loop) or loop.kind is ForKind.PARALLEL for loop in context)
        and ir.structural_equal(plan.op.outputs[0].shape, parent.op.outputs[0].shape)
        and all(
            len(load.indices) == len(parent.op.axis) and all(map(is_, load.indices, parent.op.axis))
            for load in loads
        )
    )


def _inlined(plans: Plans, arguments: set[ir.Var]) -> Plans:
    """The stages that keep their loops, as arguments do, with the others written into them."""
    kept: Plans = {}
    formulas: dict[ir.Var, tuple[Operation, Expr]] = {}

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.TensorLoad) or node.tensor not in formulas:
            return node
        op, formula = formulas[node.tensor]
        pairs = zip(op.axis, node.indices, strict=True)
        return ir.substitute(formula, {axis: ir.convert(at, axis.dtype) for axis, at in pairs})

    for stage, plan in plans.items():
        body, where = (
            tuple(ir.rewrite(e, rule) for e in part) for part in (plan.op.body, plan.op.where)
        )
        if plan.is_inline:
            formulas |= {t: (plan.op, each) for t, each in zip(plan.op.outputs, body, strict=True)}
        if body and not (plan.is_inline and arguments.isdisjoint(plan.op.outputs)):
            kept[stage] = replace(plan, op=replace(plan.op, body=body, where=where))
    return kept


def _context(plan: Plan, plans: Plans, nests: Mapping[Stage, Nest]) -> list[ir.For]:
    if not (at := plan.at):
        return []
    name, other = plan.op.name, at.parent.op.name
    if at.parent not in nests:
        is_inline = at.parent in plans and plans[at.parent].is_inline
        reason = "is inlined, and has no loops" if is_inline else f"does not come after `{name}`"
        raise refusal(f"`{name}` cannot be computed in `{other}`, which {reason}", loc=at.loc)
    parent = nests[at.parent]
    if (last := parent.plan.last_loop_of(at.axis)) is None:
        message = f"`{name}` is computed at `{at.axis}`, which is no longer a loop of `{other}`"
        raise refusal(message, "call `compute_at` after `cache_write` and `rfactor`", at.loc)
    return parent.context + parent.loops[: last + 1]


def _find_box(nest: Nest, later: Sequence[Nest], boxes: Boxes) -> None:
    plan, depth = nest.plan, len(nest.context)
    outputs = set[ir.Var](plan.op.outputs)
    # All the threads of a block fill a shared buffer for one another.
    threads = [loop for loop in nest.context if is_thread(loop) and plan.scope.startswith("shared")]
    reads = []
    for reader in later:
        loops = reader.context + reader.loops
        nodes = (node for expr in (*reader.body, *reader.where) for node in ir.walk(expr))
        for load in (n for n in nodes if isinstance(n, ir.TensorLoad) and n.tensor in outputs):
            if loops[:depth] != nest.context:
                name = reader.plan.op.name
                message = f"`{name}` reads `{plan.op.name}` outside the loop that computes it"
                hint = f"compute `{name}` in that loop too, or `{plan.op.name}` further out"
                loc = plan.at.loc if plan.at else plan.op.loc
                raise refusal(message, hint, loc, related=[(load.loc, "it is read here")])
            if not plan.scope.startswith("shared"):
                _require_own_copy(nest, reader)
            reads.append((load.indices, _ranges(threads + loops[depth:])))
    around = _ranges(nest.context)
    for axis, span in enumerate(boxes.box(reads, around)):
        if span and not mentions(extent := (span[1] - span[0] + 1).expr(), around):
            size = boxes.sum(nest.shape[axis])
            is_inside = span[0].is_non_negative and (size - span[1] - 1).is_non_negative
            if (depth or is_inside) and not (span[1] - span[0] + 1 - size).is_non_negative:
                nest.corner[axis], nest.shape[axis] = span[0], extent


def _require_own_copy(nest: Nest, reader: Nest) -> None:
    """Only the threads of the loops around a per-thread stage have computed it."""
    around = {loop.thread: loop for loop in nest.context if isinstance(loop, ThreadLoop)}
    for loop in (*reader.context, *reader.loops)[len(nest.context) :]:
        if isinstance(loop, ThreadLoop) and is_thread(loop) and loop.thread in around:
            if (evaluate(loop.end - around[loop.thread].end, {}) or 0) > 0:
                name, count = nest.plan.op.name, around[loop.thread].end
                message = f"{loop.end} threads read `{name}`, but only {count} compute their own"
                hint = f'`split` this loop by {count}, or keep `{name}` in "shared" memory'
                raise refusal(message, hint, loop.loc)


def _loop(axis: Axis, length: Expr, mark: Mark | None) -> ir.For:
    ty = ir.operators.common_type(axis.dtype, length.dtype)
    bounds = ir.const(0, ty), simplify(ir.convert(length, ty)), ir.const(1, ty)
    var, loc = ir.Var(axis.name, ty, loc=axis.loc), mark.loc if mark else axis.loc
    if mark and mark.thread is not None:
        return inherit_location(
            ThreadLoop(var, *bounds, ir.SeqStmt(), thread=mark.thread.kind), loc
        )
    if mark and mark.kind is ForKind.VECTORIZED and not isinstance(bounds[1], ir.IntImm):
        message = f"`{axis}` is `{length}` long, but a vector's length is a constant"
        raise refusal(message, "`split` it, and vectorize the inner loop", loc)
    return inherit_location(
        ir.For(var, *bounds, ir.SeqStmt(), mark.kind if mark else ForKind.SERIAL), loc
    )


def _find_loops(nest: Nest, boxes: Boxes) -> None:
    plan, op = nest.plan, nest.plan.op
    reduced = {axis: axis.dom for axis in op.reduce_axis if axis.dom}
    roots = dict(zip(op.axis, nest.shape, strict=True)) | {a: d.extent for a, d in reduced.items()}
    # A reduction's range may depend on the element, as in a running sum.
    is_ragged = {axis for axis, dom in reduced.items() if mentions(dom.extent, set(op.axis))}
    whole = {a: (ir.as_expr(0), size) for a, size in zip(op.axis, op.outputs[0].shape, strict=True)}
    for axis in is_ragged:
        if (span := boxes.span(roots[axis], whole)) is None:  # type: ignore[arg-type]
            raise refusal(
                f"the length of `{axis}` has no bound that can be worked out", loc=axis.loc
            )
        roots[axis] = span[1].expr()
    lengths = extents(plan.relations, roots)
    nest.loops = [_loop(leaf, lengths[leaf], plan.marks.get(leaf)) for leaf in plan.leaves]
    leaves = [loop.begin if is_single(loop) else loop.var for loop in nest.loops]
    places, overruns = positions(
        plan.relations, lengths, dict(zip(plan.leaves, leaves, strict=True))
    )
    nest.indices = [places[axis] for axis in op.axis]
    values: dict[ir.Var, Expr] = {
        axis: ir.convert(add(corner.expr(), places[axis]), axis.dtype)
        for axis, corner in zip(op.axis, nest.corner, strict=True)
    }
    values |= {
        axis: ir.convert(add(places[axis], ir.substitute(dom.min, values)), axis.dtype)
        for axis, dom in reduced.items()
    }
    everything = _ranges(nest.context + nest.loops)

    def below(value: Expr, limit: Expr) -> list[Expr]:
        span = boxes.span(value, everything)
        return [] if span and (boxes.sum(limit) - span[1] - 1).is_non_negative else [value < limit]

    for axis, place in overruns:
        (nest.reduce_guards if axis.kind == "reduce" else nest.guards).extend(
            below(place, lengths[axis])
        )
    for axis in (each for each in reduced if each in is_ragged):
        nest.reduce_guards.append(places[axis] < ir.substitute(reduced[axis].extent, values))
    for axis, size, own in zip(op.axis, op.outputs[0].shape, nest.shape, strict=True):
        if own is not size:
            span = boxes.span(values[axis], everything)
            nest.guards += [] if span and span[0].is_non_negative else [values[axis] >= 0]
            nest.guards += below(values[axis], size)
    nest.body, nest.where = (
        [ir.substitute(e, values) for e in part] for part in (op.body, op.where)
    )
    _find_threads(nest, values)


def _find_threads(nest: Nest, values: Mapping[ir.Var, Expr]) -> None:
    plan = nest.plan
    own = {loop.thread: loop for loop in nest.loops if isinstance(loop, ThreadLoop)}
    outer = {loop.thread: loop for loop in nest.context if isinstance(loop, ThreadLoop)}
    for axis, loop in (
        (axis, own[axis]) for axis in own if axis in outer and is_launched(own[axis])
    ):
        if not (is_thread(loop) and plan.scope.startswith("shared")):
            message = (
                f"`{plan.op.name}` is computed inside a loop that is bound to `{axis}` already"
            )
            hint = 'only a stage in "shared" memory can be filled by the threads around it'
            raise refusal(message, hint, loop.loc, related=[(outer[axis].loc, "it is bound here")])
    if plan.scope.startswith("shared"):  # along an axis that it does not use, one thread will do
        spare = (loop for axis, loop in outer.items() if is_thread(loop) and axis not in own)
        nest.guards += [loop.var == 0 for loop in spare if evaluate(loop.end, {}) != 1]
    if plan.predicate is not None:
        known = dict(values)
        for used in ir.free_vars(plan.predicate):
            if isinstance(used, Axis) and used not in known:
                if (bound := (outer | own).get(used.kind)) is None:
                    message = f"a store predicate uses `{used.name}`, which is not bound there"
                    raise refusal(message, loc=plan.op.loc)
                known[used] = ir.convert(bound.var, used.dtype)
        nest.predicate = [ir.substitute(plan.predicate, known)]
