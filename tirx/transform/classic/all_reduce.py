"""A reduction across the threads of a block, as a tree in shared memory."""

from collections.abc import Callable, Sequence
from math import prod

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import error
from tirx.ir import Expr, Stmt
from tirx.ir.layout import add, mul
from tirx.transform.classic.common import guarded

Combine = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


def extent_of(loop: ir.For) -> int:
    if (extent := evaluate(loop.end - loop.begin, {})) is None:
        message = "a reduction across threads needs loops of constant length around it"
        raise error("type-mismatch", message, loop.loc)
    return extent


def position_in(loops: Sequence[ir.For]) -> Expr:
    position = ir.as_expr(0)
    for loop in loops:
        own = loop.var if evaluate(loop.begin, {}) == 0 else loop.var - loop.begin
        position = add(mul(position, ir.as_expr(extent_of(loop))), own)
    return position


def stores(places: Sequence[ir.TensorLoad], values: Sequence[Expr]) -> list[Stmt]:
    """All of `values` are worked out before any is stored."""
    binds = [ir.Bind(ir.Var("next", v.ty), v) for v in values] if len(values) > 1 else []
    pairs = zip(places, [bind.var for bind in binds] or values, strict=True)
    return [*binds, *(ir.TensorStore(at.tensor, at.indices, value) for at, value in pairs)]


def all_reduce(
    partials: Sequence[ir.TensorLoad],
    combine: Combine,
    across: Sequence[ir.For],
    apart: Sequence[ir.For],
) -> tuple[list[Stmt], list[ir.TensorLoad]]:
    """The statements, and where they leave the totals. The barriers between them are implied.

    The threads of `across` are combined, once for each thread of `apart`.
    """
    count, lane = prod(map(extent_of, across)), position_in(across)
    shape = tuple(map(ir.as_expr, (*map(extent_of, apart), count)))
    trees = [
        ir.Tensor(
            partial.tensor.name.removesuffix("_partial") + "_tree",
            ir.TensorType(shape, partial.ty, "shared"),
        )
        for partial in partials
    ]

    def at(index: Expr | int) -> list[ir.TensorLoad]:
        return [tree[(*(position_in([loop]) for loop in apart), index)] for tree in trees]

    body: list[Stmt] = [*map(ir.AllocTensor, trees)]
    body += [
        ir.TensorStore(p.tensor, p.indices, v) for p, v in zip(at(lane), partials, strict=True)
    ]
    while count > 1:
        half = (count + 1) // 2
        body.append(
            guarded([lane < count - half], *stores(at(lane), combine(at(lane), at(lane + half))))
        )
        count = half
    return body, at(0)
