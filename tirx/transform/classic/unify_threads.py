from collections.abc import Mapping
from functools import reduce

from tirx import ir
from tirx.analysis import Access, storage_roots
from tirx.arith import evaluate, simplify
from tirx.diagnostics import error
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.classic import BLOCK_AXES, THREAD_AXES, ThreadLoop, is_launched
from tirx.ir.node import defined_vars, inherit_location
from tirx.ir.operators import binary, select
from tirx.ir.traversal import with_children
from tirx.transform.base import remark
from tirx.transform.classic.common import (
    classic_pass,
    guarded,
    is_barrier,
    mentions,
    nested,
    one_block,
    with_blocks,
    with_tensors,
)

_ORDER = (*reversed(BLOCK_AXES), *reversed(THREAD_AXES))
_Bound = Mapping[str, Expr | None]  # the axes that a statement is under, each with who takes part


@classic_pass
def unify_threads(function: ir.Function) -> ir.Function:
    """Give each kernel one loop for each thread axis, around all of it."""
    body = ir.rewrite(function.body, _without_virtual_threads)
    if not any(map(is_launched, ir.statements(body))):
        return with_children(function, [body])
    return with_children(function, [_host(body, storage_roots(function))])


def _without_virtual_threads(loop: ir.Node) -> ir.Node:
    if not isinstance(loop, ThreadLoop) or is_launched(loop):
        return loop
    remark(loop.loc, "virtual threads run one after another, as a loop")
    return ir.For(loop.var, loop.begin, loop.end, loop.step, loop.body)


def _host(block: SeqStmt, roots: Mapping[ir.Var, ir.Tensor]) -> SeqStmt:
    def statement(stmt: Stmt) -> Stmt:
        if is_launched(stmt):
            return _Kernel(stmt, roots).unified()
        if any(map(is_launched, ir.statements(stmt))):
            return with_blocks(stmt, lambda body: _host(body, roots))  # type: ignore[no-any-return]
        if isinstance(stmt, ir.Bind) or not any(isinstance(n, Access) for n in ir.walk(stmt)):
            return stmt
        remark(stmt.loc, "nothing here is bound to threads, so one thread of the GPU runs it")
        return inherit_location(one_block(stmt), stmt.loc)

    return with_children(block, [statement(stmt) for stmt in block.seq])


def _extent(loop: ir.For) -> Expr:
    return loop.end if evaluate(loop.begin, {}) == 0 else simplify(loop.end - loop.begin)


def _larger(a: Expr, b: Expr) -> Expr:
    return a if ir.structural_equal(a, b) else simplify(binary(ir.Max, a, b))


def _with_copies(body: Stmt, tensor: ir.Tensor, owners: list[ir.For]) -> Stmt:
    shape = (*(loop.end for loop in owners), *tensor.shape)
    copies = tensor.replace(ty=ir.TensorType(shape, tensor.ty.element, "shared"))

    def rule(node: ir.Node) -> ir.Node:
        if getattr(node, "tensor", None) is not tensor:
            return node
        if isinstance(node, Access):
            indices = (*(loop.var for loop in owners), *node.indices)
            return node.replace(tensor=copies, indices=indices)
        if isinstance(node, ir.AllocTensor):
            return node.replace(tensor=copies)
        message = f"taking the address of `{tensor}` between two thread axes is not supported"
        raise error("not-supported", message, node.loc, help='give it `scope="local"`')

    return ir.rewrite(body, rule)


class _Kernel:
    def __init__(self, root: Stmt, roots: Mapping[ir.Var, ir.Tensor]) -> None:
        self.root, self.roots = root, roots
        inside = list(ir.statements(root))
        found = [loop for loop in inside if isinstance(loop, ThreadLoop)]
        own = {var for stmt in inside for var in defined_vars(stmt)}
        for loop in found:
            if mentions(_extent(loop), own) or _extent(loop).effects & Effect.READ:
                message = f"the extent of `{loop.thread}` must be known before the kernel starts"
                raise error("type-mismatch", message, loop.loc)
        self.loops: dict[str, ir.For] = {}
        for axis in _ORDER:
            if same := [loop for loop in found if loop.thread == axis]:
                var, extent = same[0].var, reduce(_larger, map(_extent, same))
                bounds = {"begin": ir.const(0, var.dtype), "end": ir.convert(extent, var.dtype)}
                self.loops[axis] = same[0].replace(var=var.replace(), **bounds)
        self.scopes: dict[ir.Tensor, str] = {}  # for what the kernel allocates as global
        self.owners: dict[ir.Tensor, list[ir.For]] = {}  # it has a copy for each of these threads

    def unified(self) -> Stmt:
        body = self.statement(self.root, {})
        for tensor, owners in self.owners.items():
            body = _with_copies(body, tensor, owners)
        scoped = {
            tensor: tensor.replace(ty=tensor.ty.replace(scope=scope))
            for tensor, scope in self.scopes.items()
        }
        new = nested(list(self.loops.values()), with_tensors(body, scoped))
        if ir.structural_equal(new, self.root):
            return self.root
        return inherit_location(new, self.root.loc)

    def spare(self, bound: _Bound, axes: tuple[str, ...]) -> list[ir.Var]:
        """Along these, several threads would do the same."""
        loops = (loop for axis, loop in self.loops.items() if axis in axes and axis not in bound)
        return [loop.var for loop in loops if evaluate(loop.end, {}) != 1]

    def scope(self, tensor: ir.Tensor) -> str:
        return self.scopes.get(self.roots[tensor], tensor.scope)

    def tests(self, stmt: Stmt, bound: _Bound) -> list[Expr] | None:
        """Which threads run `stmt`; None if its parts have to be told one by one."""
        nodes = list(ir.walk(stmt))
        if any(is_launched(node) or is_barrier(node) for node in nodes):
            return None
        if any(isinstance(node, ir.AllocTensor) for node in nodes):
            return None
        written = {self.scope(n.tensor) for n in nodes if isinstance(n, ir.TensorStore)}
        read = {self.scope(n.tensor) for n in nodes if isinstance(n, ir.TensorLoad)}
        needs_barrier = any(scope.startswith("shared") for scope in written & read)
        if not isinstance(stmt, ir.TensorStore) and (len(written) > 1 or needs_barrier):
            return None
        axes = () if written <= {"local"} else _ORDER if "global" in written else THREAD_AXES
        return [*self.taking_part(bound), *(var == 0 for var in self.spare(bound, axes))]

    def taking_part(self, bound: _Bound) -> list[Expr]:
        return [test for test in bound.values() if test is not None]

    def block(self, block: SeqStmt, bound: _Bound) -> SeqStmt:
        done: list[Stmt] = []
        for stmt in (self.statement(each, bound) for each in block.seq):
            done += stmt.seq if isinstance(stmt, SeqStmt) else [stmt]
        return block.replace(seq=tuple(done))

    def statement(self, stmt: Stmt, bound: _Bound) -> Stmt:
        taking_part = self.taking_part(bound)
        if isinstance(stmt, ThreadLoop):
            loop, extent = self.loops[stmt.thread], _extent(stmt)
            index = ir.convert(loop.var, stmt.var.dtype)
            value = index if extent is stmt.end else stmt.begin + index
            is_all = evaluate(simplify(loop.end - extent), {}) == 0
            body = ir.substitute(stmt.body, {stmt.var: inherit_location(value, stmt.loc)})
            return self.block(body, {**bound, stmt.thread: None if is_all else index < extent})
        if isinstance(stmt, ir.AllocTensor) and stmt.tensor.scope == "global":
            is_shared = bool(self.spare(bound, THREAD_AXES))
            self.scopes[stmt.tensor] = "shared" if is_shared else "local"
            if is_shared and (owners := [self.loops[at] for at in THREAD_AXES if at in bound]):
                self.owners[stmt.tensor] = owners
        if is_barrier(stmt) or isinstance(stmt, ir.AllocTensor | ir.DeclTensor):
            return stmt
        if not isinstance(stmt, ir.Bind) and (tests := self.tests(stmt, bound)) is not None:
            return guarded(tests, stmt)

        def operand(part: ir.Node) -> ir.Node:
            """A thread that takes no part must read nothing."""
            if taking_part and isinstance(part, Expr) and part.effects & Effect.PINNED:
                return select(reduce(ir.And, taking_part), part, ir.const(0, part.dtype))
            return part

        stmt = with_children(stmt, [operand(part) for part in ir.children(stmt)])
        return with_blocks(stmt, lambda body: self.block(body, bound))  # type: ignore[no-any-return]
