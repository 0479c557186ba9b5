"""Evaluates a Python expression in a stopped kernel, for many threads at once, with no effects."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import cast
from tirx.backend.cuda.ops import AXES, WARP_SIZE
from tirx.debugger.frames import Frame, Members, Written
from tirx.debugger.storage import Region, Scalar
from tirx.debugger.syntax import last_name
from tirx.diagnostics import TirxError, error
from tirx.ir.dtype import TYPE_NAME
from tirx.sim.core.geometry import coordinate
from tirx.sim.core.values import Values
from tirx.sim.sync.rendezvous import WARPGROUP

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: np.isin(a, b),
    ast.NotIn: lambda a, b: np.isin(a, b, invert=True),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: np.logical_not,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "min": lambda *args: reduce(np.minimum, args),
    "max": lambda *args: reduce(np.maximum, args),
    "ceildiv": lambda a, b: -(-a // b),
    "int": lambda x: np.asarray(x).astype(np.int64),
    "float": lambda x: np.asarray(x).astype(np.float64),
    "if_then_else": np.where,
    **{name: getattr(np, name) for name in "isnan isinf isfinite exp log sqrt floor".split()},
}
_REDUCTIONS = {name: getattr(np, name) for name in ("min", "max", "sum", "any", "all")}
_LONGEST, _DEEPEST, _MOST_BITS, _MOST_ELEMENTS = 2000, 200, 4096, 1 << 22


def parse(text: str) -> ast.expr:
    if not isinstance(text, str):
        raise error("bad-call", f"an expression is given as text, not as `{text!r}`")
    if len(text) > _LONGEST:
        raise error("too-large", f"an expression may have {_LONGEST:,} characters")
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as problem:
        reason = getattr(problem, "msg", "it nests too deeply")
        raise error("syntax-error", f"`{text.strip()}` is not an expression: {reason}") from None


def evaluate(node: ast.expr, frame: Frame) -> Any:
    """A `Scalar`, a `Region`, an array with a value for each thread, or a Python value."""
    try:
        with np.errstate(all="ignore"):
            return _Evaluator(frame).value(node)
    except TirxError:
        raise
    except Exception as problem:  # as from NumPy, for operands that do not go together
        message = f"`{ast.unparse(node)}` cannot be evaluated: {str(problem).splitlines()[0]}"
        raise error("type-mismatch", message) from None


def holds(node: ast.expr, frame: Frame) -> Values:
    """For each of the frame's threads."""
    truth = ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])
    return np.broadcast_to(evaluate(truth, frame), frame.threads.shape)


@dataclass(frozen=True)
class _Vector:
    """CUDA's `threadIdx` and its kin. An axis is worked out when it is asked for."""

    name: str
    frame: Frame = field(repr=False)

    def __getattr__(self, axis: str) -> Any:
        if axis not in AXES:
            raise AttributeError(f"`{self.name}` has `x`, `y` and `z`")
        geometry, threads, at = (
            self.frame.moment.launch.geometry,
            self.frame.threads,
            AXES.index(axis),
        )
        blocks = threads // geometry.threads  # it is quicker to look the rest up than to divide
        if self.name == "threadIdx":
            table = coordinate(np.arange(geometry.threads), geometry.block, at)
            return table[threads - blocks * geometry.threads]
        if self.name == "blockIdx":
            table = geometry.block_index(np.arange(blocks[0], blocks[-1] + 1), at)
            return table[blocks - blocks[0]]
        return (geometry.block if self.name == "blockDim" else geometry.grid)[at]


_RANKS: dict[str, Callable[[Values], Values]] = {
    "lane_id": lambda ranks: ranks % WARP_SIZE,
    "warp_id": lambda ranks: ranks // WARP_SIZE,
    "warpgroup_id": lambda ranks: ranks // WARPGROUP,
    "warp_id_in_wg": lambda ranks: ranks % WARPGROUP // WARP_SIZE,
}
_VECTOR_CALLS = {"thread_idx": "threadIdx", "block_idx": "blockIdx"}
_VECTOR_CALLS |= {"thread_id": "threadIdx", "cta_id": "blockIdx"}


class _Evaluator:
    def __init__(self, frame: Frame, depth: int = 0, stale: str = "") -> None:
        """`stale` names a variable whose definition this is, and whose reads are in the past."""
        self.frame, self.depth, self.stale = frame, depth, stale

    def number(self, node: ast.expr) -> Any:
        value = self.value(node)
        if isinstance(value, Scalar):
            return value.values
        if isinstance(value, Region | Members) and getattr(value, "shape", True):
            raise error("type-mismatch", f"`{value.name}` is not a number")
        if isinstance(value, Region):
            if self.stale:
                raise error("undefined-name", f"`{self.stale}` has no value here: it was not kept")
            return value.read()[0]
        return value

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self.named(name)
            case ast.Attribute(value=inner, attr=name) if not name.startswith("__"):
                found = self.value(inner)
                if isinstance(found, Region) and name != "shape":
                    raise error("undefined-name", f"the debugger knows no `.{name}` of a tensor")
                return found.get(name) if isinstance(found, Members) else getattr(found, name)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                return tuple(map(self.number, parts))
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](self.number(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _apply(op, self.number(left), self.number(right))
            case ast.Compare(ops=ops) if all(type(op) in _OPERATORS for op in ops):
                values = [self.number(each) for each in (node.left, *node.comparators)]
                return reduce(np.logical_and, map(_apply, ops, values, values[1:]))
            case ast.BoolOp(op=op, values=[first, *rest]):
                others = ast.BoolOp(op, rest) if rest[1:] else rest[0]
                sides = (others, first) if isinstance(op, ast.And) else (first, others)
                return self.choice(first, *sides)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return self.choice(test, body, orelse)
            case ast.Slice(lower=lower, upper=upper, step=None):
                return slice(*(each and _first(self.number(each)) for each in (lower, upper)))
            case ast.Subscript(value=inner, slice=key):
                found, keys = self.value(inner), self.number(key)
                if isinstance(found, Scalar):
                    return _only_element(found, keys)
                if not isinstance(found, Region):
                    return found[keys if isinstance(keys, slice | str) else _first(keys)]
                return found[tuple(map(_index, keys if isinstance(keys, tuple) else (keys,)))]
            case ast.Call(keywords=[]):
                return self.call(last_name(node.func), node)
        raise error("unsupported-syntax", f"the debugger cannot evaluate `{ast.unparse(node)}`")

    def rank(self, name: str) -> Values:
        return _RANKS[name](self.frame.threads % self.frame.moment.launch.geometry.threads)

    def named(self, name: str) -> Any:
        if name in ("threadIdx", "blockIdx", "blockDim", "gridDim"):
            return _Vector(name, self.frame)
        try:
            found = self.frame.lookup(name)
        except TirxError:
            if name in _RANKS:
                return self.rank(name)
            raise
        if not isinstance(found, Written):
            return found
        if self.depth > _DEEPEST:
            raise error("undefined-name", f"`{name}` has no value here")
        stale = self.stale if found.is_lazy else name
        inner = _Evaluator(found.frame, self.depth + 1, stale)
        value = inner.value(found.node)
        is_element = isinstance(value, Region) and not value.shape
        return inner.number(found.node) if is_element and stale else value

    def choice(self, test: ast.expr, if_true: ast.expr, if_false: ast.expr) -> Any:
        """A thread evaluates only its own side, as the kernel would."""
        chosen = np.broadcast_to(self.number(test) != 0, self.frame.threads.shape)
        if chosen.all() or not chosen.any():
            return self.value(if_true if chosen.any() else if_false)
        first, second = (
            _Evaluator(self.frame.only(mask), self.depth, self.stale).number(node)
            for mask, node in ((chosen, if_true), (~chosen, if_false))
        )
        values = np.empty(len(chosen), np.result_type(first, second))
        values[chosen], values[~chosen] = first, second
        return values

    def call(self, name: str, call: ast.Call) -> Any:
        if name == "meta_var" and len(call.args) == 1:
            return self.value(call.args[0])
        if name in _REDUCTIONS and len(call.args) == 1:
            region = self.value(call.args[0])
            if isinstance(region, Region) and 0 < np.prod(region.shape) <= _MOST_ELEMENTS:
                values = region.read()[0]
                return _REDUCTIONS[name](
                    values if values.dtype.kind in "biu" else values.astype(float)
                )
            raise error("bad-call", f"`{name}` takes a tensor of 1 to {_MOST_ELEMENTS:,} elements")
        if name in _FUNCTIONS or TYPE_NAME.fullmatch(name) or name in ("slice", "range"):
            args = [self.number(each) for each in call.args]
            if name in _FUNCTIONS:
                return _FUNCTIONS[name](*args)
            if name == "slice":
                return slice(*map(_first, args))
            if name == "range":
                return range(*map(_first, args))[:_MOST_ELEMENTS]
            (value,) = args
            return cast(np.asarray(value), ir.as_dtype(name))
        if name in _VECTOR_CALLS and len(call.args) == 1:
            vector, given = _Vector(_VECTOR_CALLS[name], self.frame), call.args[0]
            if not isinstance(given, ast.List | ast.Tuple):
                return getattr(vector, self.value(given))
            axes = tuple(getattr(vector, axis) for axis in AXES[: len(given.elts)])
            return axes if axes[1:] else axes[0]
        if name in _RANKS:
            return self.rank(name)
        raise error("unsupported-syntax", f"the debugger cannot call `{ast.unparse(call.func)}`")


def _apply(op: ast.AST, a: Any, b: Any) -> Any:
    """Python's own integers and sequences have no limit, so one operator could take for ever."""
    if isinstance(op, ast.Pow | ast.LShift) and isinstance(a, int) and isinstance(b, int):
        if b * (a.bit_length() if isinstance(op, ast.Pow) else 1) > _MOST_BITS:
            raise OverflowError("the number is too large")
    if isinstance(op, ast.Mult | ast.Mod) and any(
        isinstance(x, str | tuple | bytes) for x in (a, b)
    ):
        raise TypeError("it takes numbers")
    if isinstance(op, ast.FloorDiv | ast.Mod) and not np.all(b):
        raise ZeroDivisionError("it divides by zero")
    return _OPERATORS[type(op)](a, b)


def _only_element(scalar: Scalar, keys: Any) -> Scalar:
    """A local buffer of one element, which TVM's users write as `x[0]`, is a scalar to us."""
    indices = map(_index, keys if isinstance(keys, tuple) else (keys,))
    if not isinstance(scalar.var, ir.Tensor):
        raise error("type-mismatch", f"`{scalar.name}` is not a tensor")
    if any(np.any(each) for each in indices):
        raise error("out-of-bounds", f"`{scalar.name}` has one element")
    return scalar


def _index(value: Any) -> Any:
    if not isinstance(value, slice) and np.asarray(value).dtype.kind not in "iu":
        raise TypeError("an index is an integer")
    return value


def _first(value: Any) -> int:
    return int(np.asarray(_index(value)).flat[0])
