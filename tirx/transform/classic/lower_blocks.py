import math
from collections.abc import Sequence

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.classic import Block, BlockAxis, Init, MatchRegion, Where, is_launched, is_thread
from tirx.ir.node import defined_vars, inherit_location
from tirx.ir.ops import LIKELY
from tirx.ir.traversal import with_children
from tirx.transform.classic.all_reduce import all_reduce, extent_of, position_in
from tirx.transform.classic.common import (
    classic_pass,
    conjuncts,
    definitions,
    guarded,
    mentions,
    nested,
    one_block,
    with_blocks,
    written_out,
)

_DECLARATION = ir.Bind | ir.AllocTensor | ir.DeclTensor | MatchRegion


@classic_pass
def lower_blocks(function: ir.Function) -> ir.Function:
    """Write each block as plain statements: `T.where` and `T.init` become tests."""
    body = ir.rewrite(function.body, _without_hint)
    return with_children(function, [_Lowering(body).block(body, ())])


def _without_hint(node: ir.Node) -> ir.Node:
    return node.args[0] if isinstance(node, ir.Call) and node.op is LIKELY else node


def _parts(block: Block) -> tuple[list[Stmt], list[Expr], list[Stmt]]:
    """What holds whether or not the block runs, its conditions, and the rest."""
    head: list[Stmt] = []
    rest: list[Stmt] = []
    late: set[ir.Var] = set()
    for stmt in block.body.seq:
        is_free = isinstance(stmt, ir.Bind) and not stmt.value.effects & Effect.READ
        if isinstance(stmt, BlockAxis) or (is_free and not mentions(stmt, late)):
            head.append(stmt)
        elif not isinstance(stmt, Where):
            rest.append(stmt)
            late.update(defined_vars(stmt))
    tests = [t for s in block.body.seq if isinstance(s, Where) for t in conjuncts(s.condition)]
    return head, tests, rest


def _plain(stmt: Stmt) -> Stmt:
    return ir.Bind(stmt.var, stmt.value, loc=stmt.loc) if isinstance(stmt, BlockAxis) else stmt


class _Lowering:
    def __init__(self, body: SeqStmt) -> None:
        self.values = definitions(body)
        self.around: dict[ir.For, list[tuple[Stmt, Stmt, Stmt]]] = {}  # declare, start and finish

    def block(self, block: SeqStmt, loops: tuple[ir.For, ...]) -> SeqStmt:
        return with_children(block, [self.statement(stmt, loops) for stmt in block.seq])

    def statement(self, stmt: Stmt, loops: tuple[ir.For, ...]) -> Stmt:
        inside = (*loops, stmt) if isinstance(stmt, ir.For) else loops
        new: Stmt = with_blocks(stmt, lambda body: self.block(body, inside))
        if isinstance(new, Block):
            return inherit_location(self.lowered(new, loops), stmt.loc)
        if isinstance(stmt, ir.For) and stmt in self.around:
            declares, starts, finishes = zip(*self.around[stmt], strict=True)
            new = SeqStmt((*declares, *starts, new, *finishes))
            new = new if any(map(is_launched, loops)) else one_block(new)
        return inherit_location(new, stmt.loc)

    def lowered(self, block: Block, loops: Sequence[ir.For]) -> Stmt:
        head, tests, rest = _parts(block)
        axes = [axis for axis in head if isinstance(axis, BlockAxis) and axis.kind == "reduce"]
        fed = {var for axis in axes for var in ir.free_vars(written_out(axis.value, self.values))}
        reducing = [loop for loop in loops if loop.var in fed]
        inits = [stmt for stmt in rest if isinstance(stmt, Init)]
        rest = [stmt for stmt in rest if not isinstance(stmt, Init)]
        for loop in reducing:
            if loop.kind is ir.ForKind.PARALLEL or (is_launched(loop) and not is_thread(loop)):
                message = f"iterations that run at once all add to the result of `{block.name}`"
                hint = "only a serial loop or a `threadIdx` can run over a reduction axis"
                related = [(axes[0].loc, "a reduction axis")]
                raise error("data-race", message, loop.loc, help=hint, related=related)
        if any(map(is_thread, reducing)):
            rest = [self.across_threads(block, inits, tests, rest, loops, reducing)]
        else:
            first = next(
                (n for n, s in enumerate(rest) if not isinstance(s, _DECLARATION)), len(rest)
            )
            starts = [axis.var == axis.begin for axis in axes]
            rest[first:first] = [inherit_location(guarded(starts, i.body), i.loc) for i in inits]
        return SeqStmt((*map(_plain, head), guarded(tests, *rest)))

    def across_threads(
        self,
        block: Block,
        inits: list[Init],
        tests: list[Expr],
        rest: list[Stmt],
        loops: Sequence[ir.For],
        reducing: list[ir.For],
    ) -> Stmt:
        """Each thread reduces its own share. After the loops, the shares are combined."""
        store, kind, operand = _update(block, rest)
        inner, fed = loops[list(loops).index(reducing[0]) :], {loop.var for loop in reducing}
        across = [loop for loop in reducing if is_thread(loop)]
        taken = {getattr(loop, "thread", "") for loop in across}
        others = {getattr(loop, "thread", ""): loop for loop in loops if is_thread(loop)}
        apart = [loop for axis, loop in others.items() if axis not in taken]
        serial = [loop for loop in inner if not is_launched(loop) and loop.var not in fed]
        shape = tuple(ir.as_expr(extent_of(loop)) for loop in serial)
        shares = ir.Tensor(
            f"{store.tensor.name}_partial", ir.TensorType(shape, store.value.dtype, "local")
        )
        share = shares[tuple(position_in([loop]) for loop in serial)]
        tree, (total,) = all_reduce([share], lambda a, b: [kind(a[0], b[0])], across, apart)

        def outside(node: ir.Node) -> ir.Node:
            return self.values.get(node, node)  # type: ignore[call-overload,no-any-return]

        tests = [t for t in (written_out(t, self.values) for t in tests) if not mentions(t, fed)]
        tests += [position_in(across) == 0] * (store.tensor.scope != "local")
        last = store.replace(value=kind(store.tensor[store.indices], total))
        written = ir.rewrite(SeqStmt((*(init.body for init in inits), last)), outside)
        again = [*filter(is_launched, inner), *serial]
        first = ir.TensorStore(shares, share.indices, _neutral(kind, share.ty))
        start, finish = (
            inherit_location(ir.substitute(nested(again, *body), {}, fresh=True), block.loc)
            for body in ([first], [*tree, guarded(tests, written)])
        )
        self.around.setdefault(reducing[0], []).append((ir.AllocTensor(shares), start, finish))
        update = ir.TensorStore(shares, share.indices, kind(share, operand))
        return SeqStmt((*rest[:-1], inherit_location(update, store.loc)))


def _update(block: Block, body: list[Stmt]) -> tuple[ir.TensorStore, type[ir.Binary], Expr]:
    match body:
        case [*before, ir.TensorStore(value=ir.Add() | ir.Mul() | ir.Min() | ir.Max()) as store]:
            assert isinstance(store.value, ir.Binary)
            a, b = store.value.a, store.value.b
            for old, operand in ((a, b), (b, a)):
                is_old = ir.structural_equal(old, store.tensor[store.indices])
                if is_old and all(isinstance(stmt, ir.Bind) for stmt in before):
                    if not mentions(SeqStmt((*before, ir.Evaluate(operand))), {store.tensor}):
                        return store, type(store.value), operand
    hint = "it has to be one statement such as `C[i] = C[i] + x`, with `+`, `*`, `T.min` or `T.max`"
    message = f"reducing `{block.name}` across threads is not supported"
    raise error("not-supported", message, block.loc, help=hint)


def _neutral(kind: type[ir.Binary], ty: ir.DType) -> Expr:
    low, high = (-math.inf, math.inf) if ty.is_float else (ty.lowest, ty.highest)
    return ir.const({ir.Add: 0, ir.Mul: 1, ir.Min: high, ir.Max: low}[kind], ty)
