"""Which threads of a block reach a statement, found by trying its conditions on every thread."""

from collections.abc import Container
from dataclasses import dataclass
from math import prod
from typing import cast

import numpy as np

from tirx import ir
from tirx.arith import Facts, evaluate, simplify
from tirx.arith.arrays import Values, evaluate_all
from tirx.backend.cuda import ops
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.diagnostics import Location, error
from tirx.ir import INT32, Expr
from tirx.ir.thread_scope import ThreadScope
from tirx.transform.dispatch_tiles import Surroundings


@dataclass(frozen=True)
class GroupAxis:
    """`extent` warps or lanes take part, and `index` counts them from 0."""

    name: str
    extent: int
    index: Expr


class ExecContext:
    """`active` has a flag for each thread. A condition that cannot be told leaves it set."""

    def __init__(self, around: Surroundings, loc: Location | None) -> None:
        if around.launch is None:
            raise error("wrong-side", "a tile operation works only inside a kernel", loc)
        self.around = around
        self.loc, self._bindings, self._cluster = loc, around.bindings, around.launch.cluster
        self._values: dict[ir.Node, Values] = {}
        self._block = [self.values(extent) for extent in around.launch.block if not extent.effects]
        self._block_is_known = sum(extent is not None for extent in self._block) == 3
        count = min(prod(map(int, self._block)), ops.MAX_THREADS) if self._block_is_known else 128
        self._ranks = np.arange(count, dtype=np.int32)
        self.active = np.ones(count, bool)
        for condition in around.conditions:
            self.active &= self._may_be(condition, True)

    def values(self, expr: Expr) -> Values:
        """`expr` in each thread, or None."""
        return evaluate_all(expr, self._leaf, self._values)

    def written_out(self, expr: Expr, names: Container[ir.Var] | None = None) -> Expr:
        """With each name that is bound replaced by its value, or only each of `names`."""
        done: dict[ir.Node, Expr] = {}

        def rule(var: ir.Node) -> ir.Node:
            if var not in self._bindings or not (names is None or var in names):
                return var
            if var not in done:
                done[var] = ir.rewrite(self._bindings[cast(ir.Var, var)], rule, ir.Var)
            return done[var]

        return ir.rewrite(expr, rule, ir.Var)

    def is_multiple(self, expr: Expr, factor: int) -> bool:
        """Whether that is certain."""
        if isinstance(expr, ir.IntImm) or factor == 1:
            return factor == 1 or int(expr) % factor == 0
        facts = Facts()
        for var, value in self._bindings.items():
            facts.bind(var, value)
        return evaluate(simplify(expr % factor, facts), {}) == 0

    def views_under(self, tensor: ir.Tensor) -> list[ir.Tensor]:
        """`tensor`, what it is a view of, and so on, as long as all start at one place."""
        chain = [tensor]
        while isinstance(data := self.around.views.get(chain[-1]), ir.TensorData):
            chain.append(data.tensor)
        return chain

    def _leaf(self, expr: Expr) -> Values:
        if isinstance(expr, ir.Var):
            return self.values(self._bindings[expr]) if expr in self._bindings else None
        if not isinstance(expr, ir.Call):
            return None
        if expr.op is ops.LINEAR_THREAD_ID:
            return self._ranks
        if expr.op in (ops.LANE_ID, ops.WARP_ID):
            return np.divmod(self._ranks, WARP_SIZE)[expr.op is ops.LANE_ID]
        if expr.op in (ops.THREAD_IDX, ops.BLOCK_DIM) and self._block_is_known:
            axis = ops.axis_of(expr)
            extent, below = (np.int32(n) for n in (self._block[axis], prod(self._block[:axis])))
            return self._ranks // below % extent if expr.op is ops.THREAD_IDX else extent
        return None

    def _may_be(self, test: Expr, wanted: bool) -> Values:
        match test:
            case ir.Var() if test in self._bindings:
                return self._may_be(self._bindings[test], wanted)
            case ir.Not():
                return self._may_be(test.a, not wanted)
            case ir.And() | ir.Or() | ir.BitwiseAnd() | ir.BitwiseOr():
                a, b = self._may_be(test.a, wanted), self._may_be(test.b, wanted)
                return a & b if isinstance(test, ir.And | ir.BitwiseAnd) == wanted else a | b
        holds = self.values(test)
        return np.True_ if holds is None else holds == wanted

    def group(self, scope: ThreadScope) -> list[GroupAxis]:
        """An operand's leading axes: those of blocks, warps and lanes that the scope has."""
        if scope.local_name == "thread":
            return []
        if scope.local_name == "cluster":
            return [*self._blocks_of_cluster(), *self.group(ThreadScope("cuda.cta"))]
        if scope.local_name == "cta" and not self._block_is_known:
            raise error("thread-scope", "the cta scope needs a block of constant size", self.loc)
        lane, warp = (ir.Call(op, (), INT32) for op in (ops.LANE_ID, ops.WARP_ID))
        axes: dict[str, Expr] = {
            "warp": warp % 4 if scope.local_name == "warpgroup" else warp,
            "lane": lane,
        }
        if scope.local_name == "warp":
            del axes["warp"]
        found = []
        for name, position in axes.items():
            taken = self.values(position)[self.active]
            first, extent = int(taken.min()), int(np.ptp(taken)) + 1
            found.append(GroupAxis(name, extent, position - first if first else position))
        size = {"warp": WARP_SIZE, "warpgroup": 4 * WARP_SIZE, "cta": len(self.active)}[
            scope.local_name
        ]
        counts = np.bincount(self._ranks[self.active] // size)
        if set(counts) - {0, prod(axis.extent for axis in found)}:
            message = f"the threads that get here are not one range of each {scope.local_name}'s"
            hint = "guard it by ranges of `T.cuda.warp_id()` and `T.cuda.lane_id()`"
            raise error(
                "thread-scope",
                f"{message} {' and '.join(f'{name}s' for name in axes)}",
                self.loc,
                help=hint,
            )
        return found

    def _blocks_of_cluster(self) -> list[GroupAxis]:
        if not (self._cluster and self.around.launch and self.around.launch.has_fixed_cluster):
            message = "the cluster scope needs a launch with `cluster=`, and no `preferred_cluster`"
            raise error("thread-scope", message, self.loc)
        rank = max(at for at, size in enumerate(self._cluster) if size > 1 or not at) + 1
        sizes = reversed(list(zip(ops.AXES[:rank], self._cluster, strict=False)))
        return [GroupAxis(f"cb{axis}", n, ops.along(ops.BLOCK_IDX, axis) % n) for axis, n in sizes]
