"""The last steps of `tirx.lower`, which give a function the form that classic TVM prints."""

from collections import Counter
from itertools import count
from typing import Any

from tirx import ir
from tirx.arith import Numbering
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.ir.layout import mul, storage_offset, storage_size
from tirx.ir.node import inherit_location
from tirx.ir.traversal import with_children
from tirx.transform.classic.common import mentions, with_blocks


def flatten_arguments(function: ir.Function) -> ir.Function:
    """Each array is used through a flat alias, declared in the innermost block that can have it."""
    aliases: dict[Any, ir.DeclTensor] = {}
    for tensor in (param for param in function.params if isinstance(param, ir.Tensor)):
        size = storage_size(tensor.ty, tensor.shape[0].dtype) if tensor.shape else None
        # Flat indices of a narrow type would overflow in a huge array.
        if size is not None and (
            tensor.layout or (len(tensor.shape) > 1 and size.ty is tensor.shape[0].ty)
        ):
            size = mul(tensor.strides[0], tensor.shape[0]) if tensor.layout else size
            alias = ir.Tensor(tensor.name, ir.TensorType((size,), tensor.dtype))
            aliases[tensor] = inherit_location(ir.DeclTensor(alias, tensor.data), tensor.loc)

    def rule(node: Any) -> Any:
        if not isinstance(node, ir.TensorLoad | ir.TensorStore) or node.tensor not in aliases:
            return node
        offset = storage_offset(node.tensor.ty, node.indices)
        return node.replace(tensor=aliases[node.tensor].tensor, indices=(offset,))

    body = ir.rewrite(function.body, rule)
    order = [node for node in ir.walk(body) if isinstance(node, ir.Tensor)]
    declarations = {each.tensor: each for each in aliases.values()}
    for alias in (each for each in order if each in declarations):
        body = _declared(body, declarations[alias])
    return function.with_body(body)


def _declared(block: SeqStmt, declaration: ir.DeclTensor) -> SeqStmt:
    alias, stmts = {declaration.tensor}, list(block.seq)
    first, *others = (at for at, stmt in enumerate(stmts) if mentions(stmt, alias))
    parts = [part for part in ir.children(stmts[first]) if mentions(part, alias)]
    if others or len(parts) != 1 or not isinstance(parts[0], SeqStmt):
        stmts.insert(first, declaration)
    else:
        stmts[first] = with_blocks(
            stmts[first], lambda b: _declared(b, declaration) if b is parts[0] else b
        )
    return block.replace(seq=tuple(stmts))


def name_repeats(function: ir.Function) -> ir.Function:
    """Index arithmetic that a store has twice is computed before it and its aliases."""
    number, serial = Numbering(), count(1)

    def block(body: SeqStmt) -> SeqStmt:
        done: list[Stmt] = []
        for stmt in body.seq:
            at = len(done)
            while at and isinstance(done[at - 1], ir.DeclTensor):
                at -= 1
            while (
                isinstance(stmt, ir.TensorStore) and (repeat := _repeat(stmt, number)) is not None
            ):
                var, wanted = ir.Var(f"cse_var_{next(serial)}", repeat.ty), number(repeat)
                done.insert(at, inherit_location(ir.Bind(var, repeat), stmt.loc))
                stmt = _replaced(stmt, wanted, var, number)
            done.append(with_blocks(stmt, block))
        return (
            body.replace(seq=tuple(done))
            if len(done) != len(body.seq)
            else with_children(body, done)
        )

    return with_children(function, [block(function.body)])


def _replaced(store: Stmt, wanted: int, var: ir.Var, number: Numbering) -> Stmt:
    def combine(node: Any, parts: list[Any]) -> Any:
        return (
            var if isinstance(node, Expr) and number(node) == wanted else with_children(node, parts)
        )

    return ir.fold(store, combine)  # type: ignore[no-any-return]


def _repeat(store: ir.TensorStore, number: Numbering) -> Expr | None:
    """The largest one, and the first of those."""
    uses: Counter[int] = Counter()
    found: dict[int, Expr] = {}
    stack: list[Expr] = ir.children(store)[::-1]
    while stack:
        expr = stack.pop()
        is_index = (
            isinstance(expr, ir.Binary) and expr.dtype.is_int and not expr.effects & Effect.PINNED
        )
        uses[key := number(expr)] += 1
        if is_index:
            found.setdefault(key, expr)
        if uses[key] == 1 or (not is_index and uses[key] == 2):
            stack += ir.children(expr)[::-1]
    repeats = [expr for key, expr in found.items() if uses[key] > 1]
    return max(repeats, key=lambda expr: expr.written_size, default=None)
