"""A value with data dimensions is kept as its components."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from math import prod

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Expr
from tirx.stencil.model import Storage

_MOST_COMPONENTS = 4096


@dataclass(frozen=True)
class Value:
    parts: Sequence[Expr]  # in row-major order
    shape: tuple[int, ...] = ()

    def spread(self, shape: tuple[int, ...]) -> Sequence[Expr]:
        if self.shape not in ((), shape):
            message = f"a value with data dimensions {self.shape} does not fit {shape or 'none'}"
            raise error("rank-mismatch", message)
        return self.parts if self.shape else [self.parts[0]] * prod(shape)


def combined(function: Callable[..., Expr], *values: Value) -> Value:
    shape = max(value.shape for value in values)
    return Value(list(map(function, *(value.spread(shape) for value in values))), shape)


def whole(storage: Storage, offsets: tuple[Expr, ...] = ()) -> Value:
    """Every component."""
    if storage.components > _MOST_COMPONENTS:
        message = (
            f"`{storage.name}` has over {_MOST_COMPONENTS:,} components, too many to use at once"
        )
        raise error("too-large", message)
    along = offsets or (ir.as_expr(0),) * len(storage.axes)
    indices = (tuple(map(ir.as_expr, each)) for each in product(*map(range, storage.data)))
    return Value([ir.TensorLoad(storage.tensor, along + each) for each in indices], storage.data)


def transposed(matrix: Value) -> Value:
    if len(matrix.shape) != 2:
        raise error("rank-mismatch", "`.T` needs a value with two data dimensions")
    rows, columns = matrix.shape
    parts = [part for column in range(columns) for part in matrix.parts[column::columns]]
    return Value(parts, (columns, rows))


def matrix_product(a: Value, b: Value) -> Value:
    """As NumPy's `@`, of matrices and vectors."""
    if not {len(a.shape), len(b.shape)} <= {1, 2} or a.shape[-1] != b.shape[0]:
        shapes = f"{a.shape or 'none'} and {b.shape or 'none'}"
        raise error("rank-mismatch", f"`@` cannot multiply values with data dimensions {shapes}")
    inner, width = b.shape[0], prod(b.shape[1:])
    rows = [a.parts[at : at + inner] for at in range(0, len(a.parts), inner)]
    columns = [b.parts[at::width] for at in range(width)]
    parts = [
        reduce(operator.add, map(operator.mul, row, column)) for row in rows for column in columns
    ]
    return Value(parts, a.shape[:-1] + b.shape[1:])
