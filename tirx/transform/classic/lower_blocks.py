import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from tirx import ir
from tirx.analysis.boxes import Boxes
from tirx.arith import evaluate, simplify
from tirx.diagnostics import Location, TirxError, error
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.classic import Block, BlockAxis, Init, Where, is_launched, is_thread
from tirx.ir.node import defined_vars, inherit_location
from tirx.ir.ops import LIKELY
from tirx.ir.traversal import with_children
from tirx.transform.classic.all_reduce import all_reduce, extent_of, position_in, stores
from tirx.transform.classic.common import (
    Path,
    classic_pass,
    conjuncts,
    definitions,
    guarded,
    mentions,
    nested,
    one_block,
    uses_of,
    with_blocks,
    written_out,
)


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
        self.body, self.values = body, definitions(body)
        self.sources = definitions(body, reads=True)
        self.around: dict[ir.For, list[tuple[Stmt, Stmt, Stmt]]] = {}  # declare, start and finish

    def block(self, block: SeqStmt, path: Path) -> SeqStmt:
        return with_children(block, [self.statement(stmt, path) for stmt in block.seq])

    def statement(self, stmt: Stmt, path: Path) -> Stmt:
        new: Stmt = with_blocks(stmt, lambda body: self.block(body, (*path, stmt)))
        if isinstance(new, Block):
            return inherit_location(self.lowered(new, (*path, stmt)), stmt.loc)
        if isinstance(stmt, ir.For) and stmt in self.around:
            declares, starts, finishes = zip(*self.around[stmt], strict=True)
            new = SeqStmt((*declares, *starts, new, *finishes))
            new = new if any(map(is_launched, path)) else one_block(new)
        return inherit_location(new, stmt.loc)

    def lowered(self, block: Block, path: Path) -> Stmt:
        """`path` ends with the block as it was written."""
        head, tests, rest = _parts(block)
        axes = [axis for axis in head if isinstance(axis, BlockAxis) and axis.kind == "reduce"]
        fed = {var for axis in axes for var in ir.free_vars(written_out(axis.value, self.sources))}
        inits = [stmt for stmt in rest if isinstance(stmt, Init)]
        rest = [stmt for stmt in rest if not isinstance(stmt, Init)]
        reducing = [
            loop
            for loop in path
            if isinstance(loop, ir.For) and loop.var in fed
            if not self.keeps_apart(loop, path, fed, bool(inits))
        ]
        for loop in reducing:
            if loop.kind is ir.ForKind.PARALLEL or (is_launched(loop) and not is_thread(loop)):
                message = f"iterations that run at once all add to the result of `{block.name}`"
                hint = "only a serial loop or a `threadIdx` can run over a reduction axis"
                related = [(axes[0].loc, "a reduction axis")]
                raise error("data-race", message, loop.loc, help=hint, related=related)
        starts = [axis.var == axis.begin for axis in axes]
        if any(map(is_thread, reducing)):
            starts = self.at_beginning(block, starts, reducing) if inits else []
            init = [guarded(starts, each.body) for each in inits]
            rest = [self.across_threads(block, init, tests, rest, path, reducing)]
        else:
            # It comes before all but what it needs: a name may hold a value that it replaces.
            needs = {var for each in inits for var in ir.free_vars(each)}
            first = max((n for n, s in enumerate(rest, 1) if needs & {*defined_vars(s)}), default=0)
            rest[first:first] = [inherit_location(guarded(starts, i.body), i.loc) for i in inits]
        return SeqStmt((*map(_plain, head), guarded(tests, *rest)))

    def keeps_apart(self, loop: ir.For, path: Path, fed: set[ir.Var], has_init: bool) -> bool:
        """Whether the iterations of a loop over a reduction axis each have their own result."""
        block, boxes = path[-1], Boxes()

        def is_own(index: Expr) -> bool:
            terms = [term for _, term in boxes.sum(written_out(index, self.values)).terms.values()]
            moving = [term for term in terms if mentions(term, fed)]
            return len(moving) == 1 and moving[0] is loop.var

        def is_apart(store: ir.TensorStore) -> bool:
            if any(map(is_own, store.indices)) or store.tensor in _allocated(block):
                return True
            if has_init or not (is_launched(loop) or loop.kind is ir.ForKind.PARALLEL):
                return False
            # With no `T.init`, other statements say where the result begins and ends.
            others = [use for use in uses_of(self.body, store.tensor) if block not in use.path]
            if any(loop in use.path for use in others):
                return True
            axis = getattr(loop, "thread", None)
            readers = (use.path for use in others if not isinstance(use.node, Stmt))
            is_private = store.tensor.scope == "local" or not (
                store.tensor.scope == "global" or is_thread(loop)
            )
            return is_private and all(
                any(getattr(outer, "thread", "") == axis for outer in each) for each in readers
            )

        return all(map(is_apart, ir.find(block, ir.TensorStore)))

    def at_beginning(self, block: Block, starts: list[Expr], reducing: list[ir.For]) -> list[Expr]:
        """What is left of the tests for `T.init` in the first iteration of these loops."""
        first: dict[ir.Var, Expr] = {loop.var: loop.begin for loop in reducing}
        tests = [simplify(ir.substitute(written_out(t, self.sources), first)) for t in starts]
        if any(evaluate(test, {}) == 0 or test.effects & Effect.READ for test in tests):
            raise _unsupported(block, "its reduction axes have to begin where their loops do")
        return [test for test in tests if evaluate(test, {}) is None]

    def conditions(self, block: Block, inside: Path) -> Iterator[Expr]:
        """Those under which the statements of `inside` lead to its last."""
        for outer, inner in pairwise(inside):
            if isinstance(outer, ir.While):
                raise _unsupported(block, "it cannot be in a `while` loop")
            if isinstance(outer, ir.If):
                is_then = inner in outer.then_case.seq
                yield from conjuncts(outer.condition) if is_then else [ir.Not(outer.condition)]
            elif isinstance(outer, Block):
                yield from _parts(outer)[1]

    def across_threads(
        self,
        block: Block,
        inits: list[Stmt],
        tests: list[Expr],
        rest: list[Stmt],
        path: Path,
        reducing: list[ir.For],
    ) -> Stmt:
        """Each thread reduces its own share. After the loops, the shares are combined."""
        binds, updates = _updates(block, rest)
        inside = path[path.index(reducing[0]) :]
        loops = [stmt for stmt in path if isinstance(stmt, ir.For)]
        inner, fed = loops[loops.index(reducing[0]) :], {loop.var for loop in reducing}
        for update in updates:
            self.require_alone(block, update.place, inside, fed)
        across = [loop for loop in reducing if is_thread(loop)]
        taken = {getattr(loop, "thread", "") for loop in across}
        others = {getattr(loop, "thread", ""): loop for loop in loops if is_thread(loop)}
        apart = [loop for axis, loop in others.items() if axis not in taken]
        serial = [loop for loop in inner if not is_launched(loop) and loop.var not in fed]
        shape = tuple(ir.as_expr(extent_of(loop)) for loop in serial)
        places, operands = [u.place for u in updates], [u.operand for u in updates]
        shares = [
            ir.Tensor(f"{place.tensor.name}_partial", ir.TensorType(shape, place.ty, "local"))[
                tuple(position_in([loop]) for loop in serial)
            ]
            for place in places
        ]

        def combine(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
            return [u.kind(x, y) for u, x, y in zip(updates, a, b, strict=True)]

        tree, totals = all_reduce(shares, combine, across, apart)
        # A test that changes from one value to the next only leaves some of them out.
        defined = {var for stmt in ir.statements(inside[0]) for var in defined_vars(stmt)}
        varying = fed | (defined - {loop.var for loop in inner})
        tests = [written_out(t, self.values) for t in (*self.conditions(block, inside), *tests)]
        tests = [test for test in tests if not mentions(test, varying)]
        tests += [position_in(across) == 0] * (places[0].tensor.scope != "local")
        last = SeqStmt((*inits, *stores(places, combine(places, totals))))
        written = ir.rewrite(last, lambda node: self.values.get(node, node))
        first = stores(shares, [_neutral(u.kind, u.place.ty) for u in updates])
        again = [*filter(is_launched, inner), *serial]
        start, finish = (
            inherit_location(ir.substitute(nested(again, *body), {}, fresh=True), block.loc)
            for body in (first, [*tree, guarded(tests, written)])
        )
        declare = SeqStmt(tuple(ir.AllocTensor(share.tensor) for share in shares))
        self.around.setdefault(reducing[0], []).append((declare, start, finish))
        step = SeqStmt((*binds, *stores(shares, combine(shares, operands))))
        return inherit_location(step, rest[-1].loc)

    def require_alone(
        self, block: Block, place: ir.TensorLoad, inside: Path, fed: set[ir.Var]
    ) -> None:
        """The result stays at one place, and holds nothing until the loops have ended."""
        for use in uses_of(self.body, place.tensor):
            if inside[0] in use.path and inside[-1] not in use.path:
                hint = f"use `{place.tensor}` only after the loops that it is reduced over"
                raise _unsupported(block, hint, use.node.loc)
        if any(mentions(written_out(index, self.sources), fed) for index in place.indices):
            raise _unsupported(block, "a loop cannot run over both a reduction axis and the result")
        if len(list(ir.find(inside[-1], Block))) > 1:
            raise _unsupported(block, "it cannot have another block in it")


class _Update(NamedTuple):
    place: ir.TensorLoad
    kind: type[ir.Binary]
    operand: Expr


def _updates(block: Block, body: list[Stmt]) -> tuple[list[Stmt], list[_Update]]:
    """A body that is some names and then some updates, less the names that read a result."""
    names = list(takewhile(lambda stmt: isinstance(stmt, ir.Bind), body))
    writes = [stmt for stmt in body[len(names) :] if isinstance(stmt, ir.TensorStore)]
    results = {store.tensor for store in writes}
    binds: list[Stmt] = []
    held: dict[ir.Var, Expr] = {}
    for bind in (each for each in names if isinstance(each, ir.Bind)):
        if mentions(value := written_out(bind.value, held), results):
            held[bind.var] = value
        else:
            binds.append(bind)
    updates = []
    for store in writes:
        place, value = store.tensor[store.indices], written_out(store.value, held)
        if isinstance(value, ir.Add | ir.Mul | ir.Min | ir.Max):
            updates += [
                _Update(place, type(value), operand)
                for old, operand in ((value.a, value.b), (value.b, value.a))
                if ir.structural_equal(old, place) and not mentions(operand, results)
            ]
    is_alike = len({tensor.scope == "local" for tensor in results}) == 1
    if not (is_alike and len(updates) == len(results) == len(body) - len(names)):
        hint = "each result needs one update like `C[i] += x`, with `+`, `*`, `T.min` or `T.max`"
        raise _unsupported(block, hint)
    return binds, updates


def _unsupported(block: Block, hint: str, loc: Location | None = None) -> TirxError:
    message = f"reducing `{block.name}` across threads is not supported"
    return error("not-supported", message, loc or block.loc, help=hint)


def _allocated(block: Stmt) -> set[ir.Var]:
    return {stmt.tensor for stmt in ir.find(block, ir.AllocTensor)}


def _neutral(kind: type[ir.Binary], ty: ir.DType) -> Expr:
    low, high = (-math.inf, math.inf) if ty.is_float else (ty.lowest, ty.highest)
    return ir.const({ir.Add: 0, ir.Mul: 1, ir.Min: high, ir.Max: low}[kind], ty)
