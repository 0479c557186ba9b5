"""Changes to a model, so that the simulator reports what would go wrong on a GPU, and only that."""

from collections.abc import Iterator

from tirx import ir
from tirx.arith import simplify
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.backend.cuda.tensor_maps import EncodeTiled
from tirx.ir.node import inherit_location
from tirx.ir.stmt import operands_of
from tirx.transform.lower_vectors import WIDEST_ACCESS

_ONLY_LOAD = ("cp_async_bulk_tensor_load", "cp_async_bulk_prefetch", "prefetch", "fence")


def without_idle_copies(body: ir.SeqStmt) -> ir.SeqStmt:
    """TVM's tile calls copy unset registers into scalars that nothing reads, which does no harm."""
    read = {node.tensor for node in ir.find(body, ir.TensorLoad | ir.AddressOf)}

    def rule(stmt: ir.Node) -> ir.Node:
        match stmt:
            case ir.TensorStore(indices=(), value=ir.TensorLoad(tensor=source)):
                if stmt.tensor not in read and stmt.tensor.scope == source.scope == "local":
                    return ir.SeqStmt()
        return stmt

    return ir.rewrite(body, rule, ir.TensorStore)


def with_alignment_checks(kernel: ir.SeqStmt) -> ir.SeqStmt:
    """TVM stores consecutive lanes as one vector, wherever they start. It is careful with loads."""

    def rule(stmt: ir.Node) -> ir.Node:
        match stmt:
            case ir.TensorStore(indices=(*outer, ir.Ramp(stride=ir.IntImm(value=1)) as ramp)):
                return ir.SeqStmt((*_checks(stmt, (*outer, ramp.base), ramp.lanes), stmt))
            case ir.TensorStore() if stmt.tensor.dtype.lanes > 1:
                return ir.SeqStmt((*_checks(stmt, stmt.indices, 1), stmt))
            case ir.For(kind=ir.ForKind.VECTORIZED, begin=ir.IntImm(value=0), end=ir.IntImm()):
                if checks := tuple(_checks_for_loop(stmt)):
                    return ir.SeqStmt((*checks, stmt))
        return stmt

    return ir.rewrite(kernel, rule, ir.TensorStore | ir.For)


def _checks_for_loop(loop: ir.For) -> Iterator[ir.Stmt]:
    if not all(isinstance(stmt, ir.Bind | ir.TensorStore) for stmt in loop.body.seq):
        return  # TVM may leave it scalar
    values: dict[ir.Var, ir.Expr] = {}
    for stmt in loop.body.seq:
        if isinstance(stmt, ir.Bind):
            values[stmt.var] = ir.substitute(stmt.value, values)
        elif isinstance(stmt, ir.TensorStore) and stmt.tensor.scope == "local":
            if not stmt.indices:  # a scalar that changes from lane to lane
                return
        elif isinstance(stmt, ir.TensorStore) and stmt.indices:
            *outer, last = indices = [ir.substitute(index, values) for index in stmt.indices]
            first = tuple(ir.substitute(index, {loop.var: loop.begin}) for index in indices)
            step = simplify(last - first[-1] - ir.convert(loop.var, last.dtype))
            is_fixed = not any(loop.var in set(ir.free_vars(index)) for index in outer)
            if is_fixed and isinstance(step, ir.IntImm) and not step.value:
                yield from _checks(stmt, first, int(loop.end))


def _checks(store: ir.TensorStore, first: tuple[ir.Expr, ...], count: int) -> list[ir.Stmt]:
    tensor = store.tensor
    size = min(count * tensor.dtype.bytes, WIDEST_ACCESS)
    is_vector = count * tensor.dtype.lanes in (2, 4, 8, 16)
    if tensor.scope == "local" or tensor.layout is not None or not is_vector:
        return []
    call = ir.Call(cuda.ALIGNED, (ir.AddressOf(tensor, first), ir.as_expr(size)), ir.VOID, loc=None)
    return [inherit_location(ir.Evaluate(call, loc=None), store.loc)]


def only_loaded(function: ir.Function) -> set[ir.Var]:
    """The tensors and pointers that are used for nothing but to load through the map there."""
    used: set[ir.Var] = set()
    loaded: set[ir.Var] = set()
    for stmt in ir.statements(function):
        if isinstance(stmt, ir.AllocTensor):
            continue
        call = stmt.value if isinstance(stmt, ir.Evaluate) else None
        if isinstance(call, ir.Call) and isinstance(call.op, EncodeTiled):
            used.update(ir.free_vars(call.args[1]))
            continue
        op = getattr(call, "op", None)
        loads = isinstance(op, PtxOp) and op.form.entry.name.startswith(_ONLY_LOAD)
        for operand in operands_of(stmt):
            (loaded if loads else used).update(ir.free_vars(operand))
    return {var for var in loaded - used if not isinstance(var.ty, ir.DType)}
