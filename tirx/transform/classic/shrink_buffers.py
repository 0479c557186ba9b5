from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

from tirx import ir
from tirx.analysis.boxes import Boxes, Ranges, Span, Sum
from tirx.arith import evaluate
from tirx.ir import Expr, SeqStmt, Stmt, Tensor
from tirx.ir.classic import is_launched, is_thread
from tirx.ir.node import defined_vars, inherit_location
from tirx.ir.traversal import with_children
from tirx.transform.classic.common import (
    Use,
    classic_pass,
    conjuncts,
    definitions,
    mentions,
    uses_of,
    with_blocks,
    with_tensors,
    written_out,
)

_MOST_PER_THREAD = 256  # elements of a global buffer that are worth making local


@classic_pass
def shrink_buffers(function: ir.Function) -> ir.Function:
    """Move each buffer in to where it is used, and keep only the part that is touched there."""
    for tensor in [s.tensor for s in ir.statements(function) if isinstance(s, ir.AllocTensor)]:
        function = _Buffer(function, tensor).shrunk()
    return function


class _Buffer:
    def __init__(self, function: ir.Function, tensor: Tensor) -> None:
        self.function, self.tensor, self.boxes = function, tensor, Boxes()
        self.values = definitions(function)
        self.allocation, *self.uses = uses_of(function.body, tensor)
        # What is done through a pointer cannot be followed.
        self.is_plain = all(isinstance(u.node, ir.TensorLoad | ir.TensorStore) for u in self.uses)

    def shrunk(self) -> ir.Function:
        home = self.allocation.path[:-1]
        path = self.deepest(home) if self.uses else home
        scope, shape = self.scope(path), list(self.tensor.shape)
        corners = [Sum() for _ in shape]
        if self.uses and self.is_plain and path and self.tensor.layout is None:
            for axis, span in enumerate(self.box(self.uses, path, scope)):
                extent = span and (span[1] - span[0] + 1).value
                if span and extent and 0 < extent < (evaluate(shape[axis], {}) or 2**31):
                    corners[axis], shape[axis] = span[0], ir.const(extent, shape[axis].dtype)
        is_same = all(new is old for new, old in zip(shape, self.tensor.shape, strict=True))
        if is_same and scope == self.tensor.scope and len(path) == len(home):
            return self.function
        new = self.tensor.replace(ty=self.tensor.ty.replace(shape=tuple(shape), scope=scope))
        return self.moved(new, path if len(path) > len(home) else None, corners)

    def scope(self, path: Sequence[Stmt]) -> str:
        scope = self.tensor.scope
        if any(map(is_launched, path)):
            return "local" if scope == "global" else scope
        in_kernel = any(is_launched(stmt) for use in self.uses for stmt in use.path)
        return "global" if in_kernel or scope.startswith("shared") else scope

    def deepest(self, home: tuple[Stmt, ...]) -> tuple[Stmt, ...]:
        """The innermost loop around all the uses that carries no value from turn to turn."""
        best, first = home, self.uses[0].path
        is_used = self.tensor.scope != "global" or self.is_plain
        for depth in range(len(home) + 1, len(first) if is_used else 0):
            path, loop = first[:depth], first[depth - 1]
            if any(len(use.path) <= depth or use.path[depth - 1] is not loop for use in self.uses):
                break
            if not isinstance(loop, ir.For):
                continue
            is_own = is_launched(loop) and self.tensor.scope != "global"
            if not (self.is_plain or any(map(is_launched, path))):
                continue  # a loop of the host's, around the kernel that it is local to
            if not is_own and not (self.is_plain and self.is_written_first(path)):
                break
            is_between = is_launched(loop) and is_launched(first[depth])
            if not is_between and (self.tensor.scope != "global" or self.fits(path)):
                best = path
        return best

    def fits(self, path: Sequence[Stmt]) -> bool:
        if not any(map(is_launched, path)):
            return True
        extents = [s and (s[1] - s[0] + 1).value for s in self.box(self.uses, path, "local")]
        return prod(extent or _MOST_PER_THREAD + 1 for extent in extents) <= _MOST_PER_THREAD

    def is_written_first(self, path: tuple[Stmt, ...]) -> bool:
        """Whether each turn of the last loop of `path` reads only what it has written itself."""
        first, loop = self.uses[0], path[-1]
        assert isinstance(loop, ir.For)
        if not isinstance(first.node, ir.TensorStore):
            return False
        indices = [written_out(index, self.values) for index in first.node.indices]
        inner = [stmt for stmt in first.path[len(path) :] if isinstance(stmt, ir.For)]
        moves = any(mentions(index, {loop.var}) for index in indices)
        if any(mentions(written_out(s.end - s.begin, self.values), {loop.var}) for s in inner):
            return False
        for at, branch in enumerate(first.path[len(path) : -1], len(path)):
            if isinstance(branch, ir.While):
                return False
            if isinstance(branch, ir.If):
                is_then = any(stmt is first.path[at + 1] for stmt in branch.then_case.seq)
                for test in conjuncts(written_out(branch.condition, self.values)):
                    is_edge = moves and is_then and isinstance(test, ir.LT | ir.LE | ir.GT | ir.GE)
                    varies = mentions(test, {loop.var} | self.unknown(path))
                    if test.effects & ir.Effect.READ or (varies and not is_edge):
                        return False
        scope = self.scope(path)
        written, touched = self.box([first], path, scope), self.box(self.uses, path, scope)
        return all(
            a and b and (a[0] - b[0]).value == 0 == (a[1] - b[1]).value
            for a, b in zip(written, touched, strict=True)
        )

    def unknown(self, path: Sequence[Stmt]) -> set[ir.Var]:
        """The names inside `path` whose values could not be written out."""
        binds = (stmt for stmt in ir.statements(path[-1]) if isinstance(stmt, ir.Bind))
        return {bind.var for bind in binds if bind.var not in self.values}

    def box(self, uses: Sequence[Use], path: Sequence[Stmt], scope: str) -> list[Span | None]:
        def ranges(loops: Iterable[Stmt]) -> Ranges:
            return {
                loop.var: (written_out(loop.begin, self.values), written_out(loop.end, self.values))
                for loop in loops
                if isinstance(loop, ir.For) and (evaluate(loop.step, {}) or 0) > 0
            }

        threads = [loop for loop in path if scope.startswith("shared") and is_thread(loop)]
        accesses = [
            (self.indices(u.node), ranges((*threads, *u.path[len(path) : -1]))) for u in uses
        ]
        box = self.boxes.box(accesses, ranges(path))
        inner = {var for stmt in ir.statements(path[-1]) for var in defined_vars(stmt)}
        inner -= set(defined_vars(path[-1]))
        return [None if s and any(mentions(end.expr(), inner) for end in s) else s for s in box]

    def indices(self, access: Any) -> list[Expr]:
        return [written_out(index, self.values) for index in access.indices]

    def moved(self, new: Tensor, path: tuple[Stmt, ...] | None, corners: list[Sum]) -> ir.Function:
        def placed(block: SeqStmt, path: tuple[Stmt, ...]) -> SeqStmt:
            if not path:
                return block.replace(seq=(allocation, block))
            stmts = (
                with_blocks(s, lambda body: placed(body, path[1:])) if s is path[0] else s
                for s in block.seq
            )
            return with_children(block, list(stmts))

        def rule(node: Any) -> Any:
            if isinstance(node, ir.AllocTensor) and node.tensor is new and node is not allocation:
                return SeqStmt() if path else node
            if isinstance(node, ir.TensorLoad | ir.TensorStore) and node.tensor is new:
                axes = zip(node.indices, self.indices(node), corners, shrunk, strict=True)
                indices = (self.boxes.shifted(at, c) if cut else old for old, at, c, cut in axes)
                return node.replace(indices=tuple(indices))
            return node

        allocation = self.allocation.node.replace(tensor=new)
        shrunk = [corner.value != 0 for corner in corners]
        body = placed(self.function.body, path) if path else self.function.body
        body = ir.rewrite(with_tensors(body, {self.tensor: new}), rule)
        body = inherit_location(body, self.tensor.loc)
        return with_children(self.function, [body])
