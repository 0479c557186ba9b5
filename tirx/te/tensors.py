"""Tensors, axes and the operations that define tensors."""

from __future__ import annotations

import builtins
import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest
from types import FrameType
from typing import Any, NamedTuple

from tirx import ir
from tirx.arith import evaluate, simplify
from tirx.diagnostics import Location, caller_location, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.location import Tracker, is_user_frame, tracker
from tirx.ir import Expr
from tirx.ir.expr import access_type, number_type
from tirx.ir.node import inherit_location, node, set_field
from tirx.ir.operators import as_condition, as_indices, unify, weak_floats
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.classic.threads import thread_name
from tirx.te.reducer import Reducer


class Range(NamedTuple):
    min: Expr
    extent: Expr


@node
class Axis(ir.Var):
    """What a loop will run over. `kind` is "spatial", "reduce", or a thread axis's name."""

    kind: str = field(init=False, default="spatial")
    dom: Range | None = field(init=False, default=None)

    @property
    def var(self) -> Axis:
        return self

    def equal(self, other: Any) -> Expr:
        return self == other  # type: ignore[no-any-return]


def new_axis(name: str, kind: str, dom: Range | None = None, dtype: ir.DType = ir.INT32) -> Axis:
    axis = Axis(name, dom.extent.dtype if dom else dtype, loc=caller_location())
    set_field(axis, "kind", kind)
    set_field(axis, "dom", dom)
    return axis


def _elementwise(function: Callable[..., Any], *operands: Any, name: str) -> Any:
    """`function` of the elements of some tensors and numbers, broadcast as in NumPy."""
    shapes = [each.shape for each in operands if isinstance(each, Tensor)]
    shape: list[Expr] = []
    for sizes in zip_longest(*map(reversed, shapes), fillvalue=ir.as_expr(1)):
        first, *others = [size for size in sizes if evaluate(size, {}) != 1] or sizes
        if builtins.any(evaluate(size - first, {}) for size in others):
            both = " and ".join(str(list(each)) for each in shapes)
            raise error("rank-mismatch", f"the shapes {both} cannot be broadcast together")
        shape.insert(0, first)

    def element(operand: Any, at: tuple[Axis, ...]) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        pairs = zip(at[len(at) - operand.ndim :], operand.shape, strict=True)
        return operand[tuple(0 if evaluate(size, {}) == 1 else index for index, size in pairs)]

    if not shape:  # a tensor with no axes is a number
        return function(*(element(each, ()) for each in operands))
    return compute(shape, lambda *at: function(*(element(each, at) for each in operands)), name)


def _broadcast(function: Callable[[Any, Any], Any], name: str) -> tuple[Any, Any]:
    return (
        lambda a, b: _elementwise(function, a, b, name=name),
        lambda b, a: _elementwise(function, a, b, name=name),
    )


@node
class Tensor(ir.Tensor):
    """An input, or the result of a computation. Arithmetic on whole tensors makes another."""

    op: Operation = field(init=False)

    def __call__(self, *indices: Any) -> Any:
        return self[indices]

    def __getitem__(self, key: Any) -> Any:
        indices = as_indices(key)
        return (_Row if len(indices) < self.ndim else ir.TensorLoad)(self, indices)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return self.name

    def astype(self, dtype: object) -> Any:
        return _elementwise(lambda x: ir.convert(x, dtype), self, name="T_cast")

    __add__, __radd__ = _broadcast(operator.add, "T_add")
    __sub__, __rsub__ = _broadcast(operator.sub, "T_subtract")
    __mul__, __rmul__ = _broadcast(operator.mul, "T_multiply")
    __truediv__, __rtruediv__ = _broadcast(operator.truediv, "T_divide")


@node
class _Row(Expr):
    """`A[i]`, on its way to `A[i][j]`. Any other use of it is an error."""

    tensor: Tensor
    indices: tuple[Expr, ...]

    @property
    def ty(self) -> ir.DType:
        return access_type(self.tensor, self.indices, self.loc)

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[(*self.indices, *several(key))]


class Recurrence(NamedTuple):
    """What a scan is made of. All three are parts of its outputs, and are stored in those."""

    inits: tuple[Tensor, ...]
    updates: tuple[Tensor, ...]
    states: tuple[Tensor, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """Each output is its `body`, or that reduced over `reduce_axis` wherever `where` holds.

    A placeholder has no body.
    """

    name: str
    outputs: tuple[Tensor, ...]
    loc: Location | None
    axis: tuple[Axis, ...] = ()
    body: tuple[Expr, ...] = ()
    reduce_axis: tuple[Axis, ...] = ()
    reducer: Reducer | None = None
    where: tuple[Expr, ...] = ()
    recurrence: Recurrence | None = None

    @property
    def homes(self) -> dict[Tensor, Tensor]:
        """For each part of a scan, the output that holds it."""
        return {
            t: out
            for part in self.recurrence or ()
            for t, out in zip(part, self.outputs, strict=True)
        }

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    @property
    def input_tensors(self) -> list[Tensor]:
        parts = (part for expr in (*self.body, *self.where) for part in ir.walk(expr))
        return list(dict.fromkeys(part for part in parts if isinstance(part, Tensor)))

    def __repr__(self) -> str:
        return f"<{'compute' if self.body else 'placeholder'} {self.name}>"


@dataclass(frozen=True, eq=False)
class Reduction(ir.Op):
    """`te.sum(...)` and its like, until `compute` takes it apart. It gives result `index`."""

    reducer: Reducer | None = None
    axes: tuple[Axis, ...] = ()
    where: tuple[Expr, ...] = ()
    index: int = 0


def as_size(given: Any) -> Any:
    """Published code writes `N / 32` where that divides."""
    if isinstance(given, float) and given.is_integer():
        return int(given)
    known = evaluate(given, {}) if isinstance(given, Expr) else None
    return given if known is None else ir.const(known, given.dtype)


def several(given: Any) -> list[Any]:
    return list(given) if isinstance(given, tuple | list) else [given]


def operation(name: str, types: Sequence[ir.TensorType], **parts: Any) -> Operation:
    loc = caller_location()
    names = [f"{name}_v{at}" for at in range(len(types))] if len(types) > 1 else [name]
    outputs = tuple(
        Tensor(n, inherit_location(ty, loc), loc=loc) for n, ty in zip(names, types, strict=True)
    )
    op = Operation(name, outputs, loc, **parts)
    for tensor in outputs:
        set_field(tensor, "op", op)
    return op


@contextmanager
def building() -> Iterator[None]:
    """Expressions that are made here know where in the user's code they were written."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and not is_user_frame(frame):
        frame = frame.f_back
    tokens = tracker.set(tracker.get() or Tracker(frame)), weak_floats.set(True)
    try:
        yield
    finally:
        tracker.reset(tokens[0])
        weak_floats.reset(tokens[1])


@entry_point
def var(name: str = "tindex", dtype: Any = "int32") -> ir.Var:
    """A size that each call supplies through the shapes of its arguments, or a scalar argument."""
    return storage.dynamic(str(name), dtype)


size_var = var


def const(value: float, dtype: Any = None) -> Expr:
    return ir.as_expr(value) if dtype is None else ir.convert(value, dtype)


def all(*conditions: Any) -> Expr:
    return reduce(ir.And, map(as_condition, conditions or (True,)))


def any(*conditions: Any) -> Expr:
    return reduce(ir.Or, map(as_condition, conditions or (False,)))


def _type(shape: Any, dtype: Any = "float32") -> ir.TensorType:
    return storage.Tensor([as_size(extent) for extent in several(shape)], dtype)


@entry_point
def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input."""
    return operation(str(name), [_type(shape, dtype or "float32")]).outputs[0]


def _range(dom: Any) -> Range:
    bounds = as_indices([as_size(bound) for bound in several(dom)])
    if len(bounds) != 2 or not builtins.all(number_type(b, None).is_int for b in bounds):
        raise error("bad-call", "an axis runs over a pair of integers, such as `(0, n)`")
    begin, end = unify(*bounds, at_least=ir.INT32)
    return Range(begin, simplify(end - begin))


@entry_point
def reduce_axis(dom: Any, name: str = "rv") -> Axis:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`."""
    return new_axis(str(name), "reduce", _range(dom))


@entry_point
def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> Axis:
    """An axis of the GPU's grid or block, such as "threadIdx.x", for `bind`."""
    tag, dom = (dom, None) if isinstance(dom, str) else (tag, dom)
    span = None if dom is None else _range(dom if isinstance(dom, tuple | list) else (0, dom))
    return new_axis(name or tag, thread_name(tag), span)


def _axis_names(function: Callable[..., Any], count: int) -> list[str]:
    if not callable(function):
        raise error("bad-call", "`compute` takes a shape and a function of the indices")
    params = inspect.signature(function).parameters.values()
    names = [p.name for p in params if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    if builtins.any(p.kind is p.VAR_POSITIONAL for p in params) or not names:
        names += [f"i{at}" for at in range(len(names), count)]
    if len(names) != count:
        raise error(
            "rank-mismatch", f"the shape has {count} axes, but the function takes {len(names)}"
        )
    return names


@entry_point
def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`; several, if that is a tuple."""
    extents = _type(shape).shape
    axes = tuple(
        new_axis(each, "spatial", _range((0, extent)))
        for each, extent in zip(_axis_names(fcompute, len(extents)), extents, strict=True)
    )
    with building():
        given = fcompute(*axes[: len(axes) * bool(inspect.signature(fcompute).parameters)])
        body = tuple(map(ir.as_expr, several(given)))
    types = [ir.TensorType(extents, number_type(each, None)) for each in body]
    parts: dict[str, Any] = {"axis": axes, "body": body}
    if isinstance(first := body[0], ir.Call) and isinstance(how := first.op, Reduction):
        if [getattr(getattr(each, "op", None), "index", None) for each in body] != [
            *range(len(first.args))
        ]:
            raise error(
                "bad-call", "`compute` has to give all the results of one reduction, in order"
            )
        parts |= {
            "body": first.args,
            "reduce_axis": how.axes,
            "reducer": how.reducer,
            "where": how.where,
        }
    op = operation(str(name), types, **parts)
    _check(op)
    return op.outputs if len(body) > 1 else op.outputs[0]


def _check(op: Operation) -> None:
    own = {*op.axis, *op.reduce_axis}
    parts = [
        part for expr in (*op.body, *op.where) for part in ir.walk(inherit_location(expr, op.loc))
    ]
    for part in parts:
        if isinstance(part, ir.Call) and isinstance(part.op, Reduction):
            message = "a reduction has to be the whole of a `compute`, not a part of an expression"
            hint = "give it a `compute` of its own, and use that tensor here"
            raise error("bad-call", message, part.loc, help=hint)
    for part in parts:
        if isinstance(part, Axis) and part not in own:
            message = f"`{part}` is used in `{op.name}`, but is not one of its axes"
            hint = f"reduce over it, as in `te.sum(..., axis={part})`" * (part.kind == "reduce")
            raise error("out-of-scope", message, help=hint, related=[(part.loc, "defined here")])
