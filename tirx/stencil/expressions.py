"""Reads the expressions of a stencil. A value with data dimensions is kept as its components."""

import ast
import builtins
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from math import prod
from numbers import Integral, Real
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import Location, TirxError, error, misspelt
from tirx.diagnostics.collection import FollowOn
from tirx.diagnostics.location import link, placed_at
from tirx.diagnostics.python_errors import diagnose
from tirx.ir import FLOAT64, INT64, Expr, ops
from tirx.ir.operators import as_condition, python_number, select, unify
from tirx.script import tirx as T
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.source import locate
from tirx.stencil import language
from tirx.stencil.language import Source
from tirx.stencil.model import Storage

_FARTHEST = 10_000
_MOST_COMPONENTS = 4096


def _floats(*values: Expr) -> list[Expr]:
    return unify(*values, at_least=ir.BOOL if any(v.dtype.is_float for v in values) else FLOAT64)


def _remainder(a: Expr, b: Expr) -> Expr:
    if not (a.dtype.is_float or b.dtype.is_float):
        return a % b
    rest = T.fmod(a, b)
    return select(ir.And(rest != 0, (rest < 0) != (b < 0)), rest + b, rest)


def _power(a: Expr, b: Expr) -> Any:
    if isinstance(b, ir.IntImm) and 1 <= b.value <= (3 if a.dtype.is_float else 16):
        return reduce(operator.mul, [a] * b.value)
    return T.pow(*_floats(a, b))


def _of_floats(function: Callable[..., Expr]) -> Callable[[Expr], Expr]:
    return lambda x: function(*_floats(x))


_OPERATORS: dict[type, Callable[..., Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: ir.Div(*_floats(a, b)),
    ast.FloorDiv: lambda a, b: T.floor(a / b) if a.dtype.is_float or b.dtype.is_float else a // b,
    ast.Mod: _remainder,
    ast.Pow: _power,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.And: lambda a, b: ir.And(as_condition(a), as_condition(b)),
    ast.Or: lambda a, b: ir.Or(as_condition(a), as_condition(b)),
    ast.Not: lambda a: ir.Not(as_condition(a)),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
BUILTINS: dict[str, Callable[..., Expr]] = {
    **{name: _of_floats(getattr(T, name)) for name in (*ops.UNARY_MATH, *ops.FLOAT_TESTS)},
    **{name: ir.as_dtype(name) for name in ("int32", "int64", "float32", "float64")},
    "int": INT64,
    "float": FLOAT64,
    "abs": lambda x: T.abs(x),
    "min": lambda a, b, *more: reduce(T.min, (a, b, *more)),
    "max": lambda a, b, *more: reduce(T.max, (a, b, *more)),
    "mod": _remainder,
    "cbrt": _of_floats(lambda x: T.copysign(T.pow(abs(x), x.dtype(1 / 3)), x)),
}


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


@dataclass
class Scope:
    """The stencil's own names, or those of one call of a function."""

    source: Source
    caller: Location | None = None
    names: dict[str, Any] = field(default_factory=dict)  # a `Storage`, a `Value`, or `LOST`
    imported: set[str] = field(default_factory=set)  # from `__externals__`


class Expressions:
    def __init__(self, source: Source, externals: dict[str, Any]) -> None:
        self.scope, self.externals = Scope(source), externals
        self.is_speculative = False

    def locate(self, node: ast.stmt | ast.expr | ast.arg) -> Location:
        here = locate(self.scope.source.definition.path, node)
        return link([here, *(self.scope.caller.chain() if self.scope.caller else ())]) or here

    @contextmanager
    def at(self, node: ast.stmt | ast.expr | ast.arg) -> Iterator[Location]:
        """What is built or refused inside is placed at `node`."""
        with placed_at(loc := self.locate(node)):
            yield loc

    def constant(self, node: ast.expr) -> Any:
        """What Python makes of an expression that mentions no field."""
        scope = self.scope
        for part in (each for each in ast.walk(node) if isinstance(each, ast.Name)):
            if scope.names.get(part.id) is LOST:
                raise FollowOn
            if part.id in scope.names:
                message = f"`{part.id}` has no value until the stencil runs"
                raise error("type-mismatch", message, self.locate(part))
        names = {**scope.source.function.__globals__, **scope.source.names, **self.externals}
        with self.at(node) as loc:
            try:
                return eval(compile(ast.Expression(node), loc.path, "eval"), names)
            except Exception as problem:
                raise TirxError(*diagnose(problem, loc)) from None

    def integer(self, node: ast.expr) -> int:
        if not isinstance(value := self.constant(node), Integral):
            raise error(
                "type-mismatch", f"an integer is needed here, not `{value}`", self.locate(node)
            )
        return int(value)

    def value(self, node: ast.expr) -> Value:
        with self.at(node):
            found = self._value(node)
        if not isinstance(found, Value):
            message = f"this gives {len(found)} values, and one is needed"
            raise error("type-mismatch", message, self.locate(node))
        return found

    def optional(self, node: ast.expr) -> Value:
        """One that Python may skip. A call in it is written out before, so it runs everywhere."""
        outside, self.is_speculative = self.is_speculative, True
        try:
            return self.value(node)
        finally:
            self.is_speculative = outside

    def several(self, node: ast.expr) -> list[Value]:
        with self.at(node):
            found = self._value(node)
        return [found] if isinstance(found, Value) else found

    def single(self, node: ast.expr) -> Expr:
        with self.at(node):
            return self.value(node).spread(())[0]

    def _value(self, node: ast.expr) -> Value | list[Value]:
        match node:
            case ast.Name(id=name) if isinstance(known := self.scope.names.get(name), Value):
                return known
            case ast.Name() | ast.Subscript() if (storage := self.storage_of(node)) is not None:
                return self.access(node, storage)
            case ast.Name(id=name) if not self.is_outer(name):
                raise self.undefined(name)
            case ast.Name() | ast.Constant() | ast.Attribute() | ast.Subscript():
                return Value([literal(self.constant(node))])
            case ast.Tuple():
                return [self.value(part) for part in node.elts]
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                return combined(_OPERATORS[type(op)], self.value(node.left), self.value(node.right))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                return Value([literal(self.constant(node))])
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                return combined(_OPERATORS[type(op)], self.value(node.operand))
            case ast.BoolOp():
                both = _OPERATORS[type(node.op)]
                sides = [self.value(node.values[0]), *map(self.optional, node.values[1:])]
                return reduce(lambda a, b: combined(both, a, b), sides)
            case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
                sides = [self.value(node.left), self.value(node.comparators[0])]
                sides += map(self.optional, node.comparators[1:])
                tests = map(combined, (_OPERATORS[type(op)] for op in node.ops), sides, sides[1:])
                return reduce(lambda a, b: combined(ir.And, a, b), tests)
            case ast.IfExp():
                parts = self.value(node.test), self.optional(node.body), self.optional(node.orelse)
                return combined(lambda test, a, b: select(as_condition(test), a, b), *parts)
            case ast.Call():
                return self.call(node)
        raise error("unsupported-syntax", "this cannot be used in a stencil")

    def is_outer(self, name: str) -> bool:
        source = self.scope.source
        homes = self.externals, source.names, source.function.__globals__, vars(builtins)
        is_own = name in source.function.__code__.co_varnames and name not in self.scope.imported
        return not is_own and any(name in home for home in homes)

    def undefined(self, name: str) -> TirxError:
        if name in self.scope.source.function.__code__.co_varnames:
            return error("uninitialized-read", f"`{name}` is read before anything writes it")
        known = [*self.scope.names, *self.externals, *BUILTINS]
        return TirxError(misspelt(f"`{name}` is not defined", name, known))

    def call(self, node: ast.Call) -> Value | list[Value]:
        name = node.func.id if isinstance(node.func, ast.Name) else getattr(node.func, "attr", "")
        if name == "__INLINED" and len(node.args) == 1:
            return Value([literal(self.constant(node.args[0]))])
        is_bare = isinstance(node.func, ast.Name) and not self.is_outer(name)
        if is_bare and name not in BUILTINS:
            with self.at(node.func):
                raise self.undefined(name)
        if not is_bare and isinstance(callee := self.constant(node.func), Source):
            return self.inline(callee, node)
        if name not in BUILTINS:
            hint = "decorate it with `@function`, from `tirx.stencil`"
            raise error("bad-call", f"a stencil cannot call `{ast.unparse(node.func)}`", help=hint)
        arguments = [self.value(arg) for arg in node.args]
        least = 2 if name in ("min", "max", "mod") else 1
        most = len(arguments) if name in ("min", "max") else least
        if node.keywords or not least <= len(arguments) <= most:
            raise error("bad-call", f"`{name}` takes {least} value{'s' * (least > 1)}")
        return combined(BUILTINS[name], *arguments)

    def inline(self, callee: Source, node: ast.Call) -> Value | list[Value]:
        raise NotImplementedError

    def storage_of(self, node: ast.expr) -> Storage | None:
        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value
        known = self.scope.names.get(node.id) if isinstance(node, ast.Name) else None
        if known is LOST:
            raise FollowOn
        return known if isinstance(known, Storage) else None

    def access(self, node: ast.expr, storage: Storage) -> Value:
        """`f`, `f[offsets]`, `f[offsets][indices]`, `f[[indices]]` or `f.A[indices]`."""
        offsets: list[ast.expr] | None = None
        indices: list[ast.expr] | None = None
        match node:
            case ast.Name():
                pass
            case ast.Subscript(value=ast.Name(), slice=ast.List(elts=indices)):
                pass
            case ast.Subscript(value=ast.Attribute(value=ast.Name(), attr="A")):
                indices = _elements(node.slice)
            case ast.Subscript(value=ast.Name()):
                offsets = _elements(node.slice)
            case ast.Subscript(value=ast.Subscript(value=ast.Name(), slice=first)):
                offsets, indices = _elements(first), _elements(node.slice)
            case _:
                raise error("unsupported-syntax", f"`{storage.name}` cannot be used like this")
        distances = self.offsets(offsets, storage)
        if max(map(abs, distances), default=0) > _FARTHEST:
            raise error("too-large", f"an offset is at most {_FARTHEST:,} points")
        along = tuple(map(ir.as_expr, distances))
        if indices is not None:
            return Value([ir.TensorLoad(storage.tensor, along + self.indices(indices, storage))])
        return whole(storage, along)

    def offsets(self, nodes: list[ast.expr] | None, storage: Storage) -> list[int]:
        named: dict[str, int] = {}
        for node in nodes or ():
            match node:
                case ast.Name(id="I" | "J" | "K" as axis):
                    named[axis] = 0
                case ast.BinOp(left=ast.Name(id="I" | "J" | "K" as axis), op=ast.Add() | ast.Sub()):
                    named[axis] = self.integer(node.right) * (
                        1 if isinstance(node.op, ast.Add) else -1
                    )
                case ast.Constant(value=builtins.Ellipsis):
                    nodes = None
        if stray := named.keys() - set(storage.axes):
            raise error("rank-mismatch", f"`{storage.name}` has no {min(stray)} axis")
        if nodes is None or len(named) == len(nodes):
            return [named.get(axis, 0) for axis in storage.axes]
        if named or len(nodes) != len(storage.axes):
            message = (
                f"`{storage.name}` has the axes {storage.axes}, but is given {len(nodes)} offsets"
            )
            related = [(storage.tensor.loc, "it is defined here")]
            raise error(
                "rank-mismatch",
                message,
                help="give one number for each, or name each axis",
                related=related,
            )
        return list(map(self.integer, nodes))

    def indices(self, nodes: list[ast.expr], storage: Storage) -> tuple[Expr, ...]:
        if len(nodes) != len(storage.data):
            count = f"{len(storage.data) or 'no'} data dimension{'s' * (len(storage.data) != 1)}"
            hint = f"declare it first: `{storage.name}: Field[IJK, (float, (2,))]`"
            message = f"`{storage.name}` has {count}, but is given {len(nodes)} data indices"
            raise error("rank-mismatch", message, help=hint * (not storage.is_declared))
        found = []
        for node, size in zip(nodes, storage.data, strict=True):
            known = evaluate(index := self.single(node), {})
            if not index.dtype.is_int:
                raise error(
                    "type-mismatch", f"an index is an integer, not {index.dtype}", index.loc
                )
            if known is not None and not 0 <= known < size:
                message = (
                    f"index {known} is outside a data dimension of `{storage.name}` of size {size}"
                )
                raise error("out-of-bounds", message, self.locate(node))
            found.append(
                T.checked_index(index, size, storage.name) if known is None else ir.as_expr(known)
            )
        return tuple(found)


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


def literal(value: object) -> Expr:
    """A Python number is 64 bits wide; a NumPy one keeps its type."""
    if not isinstance(value, Real) and type(value).__name__ != "bool":
        raise error("type-mismatch", f"a number is needed here, not a `{type(value).__name__}`")
    return ir.const(python_number(value), language.element_type(type(value)))


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]
