"""Reads the expressions of a stencil."""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import reduce
from numbers import Integral, Real
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import Location, TirxError, error, misspelt
from tirx.diagnostics.collection import FollowOn
from tirx.diagnostics.location import link, placed_at
from tirx.diagnostics.python_errors import diagnose
from tirx.ir import INT64, Expr
from tirx.ir.operators import as_condition, python_number, select
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.source import locate
from tirx.stencil import language
from tirx.stencil.formulas import checked
from tirx.stencil.language import Axes, Shift, Source
from tirx.stencil.mathematics import BUILTINS, FUNCTIONS
from tirx.stencil.model import POSITION, Interval, Storage
from tirx.stencil.values import Value, combined, matrix_product, transposed, whole

_FARTHEST = 10_000
_AXES = {axis: Axes(axis) for axis in "IJK"}  # they need no import


@dataclass
class Scope:
    """The stencil's own names, or those of one call of a function."""

    source: Source
    caller: Location | None = None
    names: dict[str, Any] = field(default_factory=dict)  # a `Storage`, a `Value`, or `LOST`
    imported: set[str] = field(default_factory=set)  # from `__externals__`


class Expressions:
    functions = FUNCTIONS

    def __init__(self, source: Source, externals: dict[str, Any]) -> None:
        self.scope, self.externals = Scope(source), externals
        self.is_speculative = False
        self.interval: Interval | None = None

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
        with self.at(node) as loc:
            try:
                return eval(compile(ast.Expression(node), loc.path, "eval"), self.outer_names())
            except Exception as problem:
                raise TirxError(*diagnose(problem, loc)) from None

    def outer_names(self) -> dict[str, Any]:
        source = self.scope.source
        return {**_AXES, **source.function.__globals__, **source.names, **self.externals}

    def is_constant(self, node: ast.expr) -> bool:
        return not any(getattr(part, "id", "") in self.scope.names for part in ast.walk(node))

    def literal(self, value: object) -> Expr:
        """A Python number is 64 bits wide; a NumPy one keeps its type."""
        if isinstance(value, Axes) and value.names == "K":
            return self.functions["int"](POSITION["K"])
        if isinstance(value, Axes):
            hint = "`with horizontal(region[...])` chooses points along I and J"
            raise error("bad-stencil", f"only `K` can be read, not `{value}`", help=hint)
        if not isinstance(value, Real) and type(value).__name__ != "bool":
            raise error("type-mismatch", f"a number is needed here, not a `{type(value).__name__}`")
        return ir.const(python_number(value), self.literal_type(type(value)))

    def literal_type(self, kind: type) -> ir.DType:
        return language.element_type(kind)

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
            case ast.Subscript(value=ast.Name(id=name)) if isinstance(
                known := self.scope.names.get(name), Value
            ) and all(map(self.is_constant, _elements(node.slice))):
                return known  # it is the same at any offset
            case ast.Attribute(attr="T") if not self.is_constant(node):
                return transposed(self.value(node.value))
            case ast.Call(func=ast.Attribute(value=ast.Name(), attr="at")) if (
                storage := self.storage_of(node.func)
            ) is not None:
                return self.absolute_access(node, storage)
            case ast.Name() | ast.Subscript() if (storage := self.storage_of(node)) is not None:
                return self.access(node, storage)
            case ast.Name(id=name) if not self.is_outer(name):
                raise self.undefined(name)
            case ast.Name() | ast.Constant() | ast.Attribute() | ast.Subscript():
                return Value([self.literal(self.constant(node))])
            case ast.Tuple():
                return [self.value(part) for part in node.elts]
            case ast.BinOp(op=ast.MatMult()):
                return matrix_product(self.value(node.left), self.value(node.right))
            case ast.BinOp(op=op) if type(op) in self.functions:
                return combined(
                    self.functions[type(op)], self.value(node.left), self.value(node.right)
                )
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
                return Value([self.literal(self.constant(node))])
            case ast.UnaryOp(op=op) if type(op) in self.functions:
                return combined(self.functions[type(op)], self.value(node.operand))
            case ast.BoolOp():
                both = self.functions[type(node.op)]
                sides = [self.value(node.values[0]), *map(self.optional, node.values[1:])]
                return reduce(lambda a, b: combined(both, a, b), sides)
            case ast.Compare() if all(type(op) in self.functions for op in node.ops):
                sides = [self.value(node.left), self.value(node.comparators[0])]
                sides += map(self.optional, node.comparators[1:])
                tests = map(
                    combined, (self.functions[type(op)] for op in node.ops), sides, sides[1:]
                )
                return reduce(lambda a, b: combined(ir.And, a, b), tests)
            case ast.IfExp():
                parts = self.value(node.test), self.optional(node.body), self.optional(node.orelse)
                return combined(lambda test, a, b: select(as_condition(test), a, b), *parts)
            case ast.Call():
                return self.call(node)
        raise error("unsupported-syntax", "this cannot be used in a stencil")

    def is_outer(self, name: str) -> bool:
        source = self.scope.source
        homes = self.externals, source.names, source.function.__globals__, _AXES, vars(builtins)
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
            return Value([self.literal(self.constant(node.args[0]))])
        is_bare = isinstance(node.func, ast.Name) and not self.is_outer(name)
        if is_bare and name not in BUILTINS:
            with self.at(node.func):
                raise self.undefined(name)
        if not is_bare and isinstance(callee := self.constant(node.func), Source):
            return self.inline(callee, node)
        if name not in BUILTINS:
            hint = "decorate it with `@function`"
            raise error("bad-call", f"a stencil cannot call `{ast.unparse(node.func)}`", help=hint)
        arguments = [self.value(arg) for arg in node.args]
        least = 2 if name in ("min", "max", "mod") else 1
        most = len(arguments) if name in ("min", "max") else least
        if node.keywords or not least <= len(arguments) <= most:
            raise error("bad-call", f"`{name}` takes {least} value{'s' * (least > 1)}")
        return combined(self.functions[name], *arguments)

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
        return self.components(storage, self.offsets(offsets, storage), indices)

    def absolute_access(self, node: ast.Call, storage: Storage) -> Value:
        """`f.at(K=level)`, or with `ddim=[indices]`. Level 0 is the domain's lowest."""
        given = {each.arg: each.value for each in node.keywords}
        level, indices = given.pop("K", None), given.pop("ddim", None)
        if node.args or given or level is None or not isinstance(indices, ast.List | None):
            raise error("bad-call", "write `.at(K=level)`, or `.at(K=level, ddim=[indices])`")
        if "K" not in storage.axes:
            raise error("rank-mismatch", f"`{storage.name}` has no K axis")
        k = ir.convert(self.index(level), INT64) - ir.convert(POSITION["K"], INT64)
        along = (*[ir.as_expr(0)] * (len(storage.axes) - 1), k)
        return self.components(storage, along, indices.elts if indices else None)

    def components(
        self, storage: Storage, along: tuple[Expr, ...], indices: list[ast.expr] | None
    ) -> Value:
        if indices is None:
            return whole(storage, along)
        return Value([ir.TensorLoad(storage.tensor, along + self.indices(indices, storage))])

    def offsets(self, nodes: list[ast.expr] | None, storage: Storage) -> tuple[Expr, ...]:
        if nodes is None or any(getattr(node, "value", None) is ... for node in nodes):
            return (ir.as_expr(0),) * len(storage.axes)
        shifts = list(filter(None, map(self.shift, nodes)))
        named = dict(shifts)
        if stray := named.keys() - set(storage.axes):
            raise error("rank-mismatch", f"`{storage.name}` has no {min(stray)} axis")
        if len(named) < len(shifts):
            raise error("rank-mismatch", "an axis is named twice here")
        if len(named) == len(nodes):
            given = [named.get(axis, ir.as_expr(0)) for axis in storage.axes]
        elif not named and len(nodes) == len(storage.axes):
            given = list(map(self.index, nodes))
        else:
            has = f"the axes {storage.axes}" if storage.axes else "no axes"
            hint = "give one number for each, or name each axis"
            raise error(
                "rank-mismatch",
                f"`{storage.name}` has {has}, but is given {len(nodes)} offsets",
                help=hint if storage.axes else f"index a table as `{storage.name}.A[...]`",
                related=[(storage.tensor.loc, "it is defined here")],
            )
        return tuple(map(self.distance, storage.axes, given))

    def shift(self, node: ast.expr) -> tuple[str, Expr] | None:
        """The axis and the offset of `I` or `K + n`; None if it does not start with an axis."""
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()) if found := self.shift(node.left):
                return found[0], self.functions[type(node.op)](found[1], self.index(node.right))
            case ast.Name() | ast.Attribute() if self.is_constant(node):
                if isinstance(node, ast.Attribute) or self.is_outer(node.id):
                    value = self.constant(node)
                    value = value + 0 if isinstance(value, Axes) else value
                    if type(value) is Shift:
                        return value.axis, ir.as_expr(value.offset)
        return None

    def distance(self, axis: str, offset: Expr) -> Expr:
        """A plain constant, if it is known now."""
        if (known := evaluate(offset, {})) is None:
            if axis != "K":
                message = f"an offset along {axis} is a constant; only one along K can vary"
                raise error("bad-stencil", message, offset.loc)
            return offset
        if abs(known) > _FARTHEST:
            raise error("too-large", f"an offset is at most {_FARTHEST:,} points")
        if known and axis == "K" and self.interval and self.interval.is_varying:
            return ir.Cast(INT64, ir.as_expr(known))  # so it gets a check, and not a halo
        return ir.as_expr(known)

    def index(self, node: ast.expr) -> Expr:
        is_plain = self.is_constant(node) and not any(
            isinstance(part, ast.Name) and (part.id in _AXES or not self.is_outer(part.id))
            for part in ast.walk(node)
        )
        known = None
        if is_plain:  # Python works it out, so it may be any expression of externals
            with suppress(TirxError):
                known = self.integer(node)
        if known is not None:
            with self.at(node):
                return ir.as_expr(known)
        if not (found := self.single(node)).dtype.is_int:
            message = f"an integer is needed here, not {found.dtype}"
            raise error("type-mismatch", message, self.locate(node))
        return found

    def indices(self, nodes: list[ast.expr], storage: Storage) -> tuple[Expr, ...]:
        if len(nodes) != len(storage.data):
            count = f"{len(storage.data) or 'no'} data dimension{'s' * (len(storage.data) != 1)}"
            hint = f"declare it first: `{storage.name}: Field[IJK, (float, (2,))]`"
            message = f"`{storage.name}` has {count}, but is given {len(nodes)} data indices"
            raise error("rank-mismatch", message, help=hint * (not storage.is_declared))
        found = []
        for node, size in zip(nodes, storage.data, strict=True):
            known = evaluate(index := self.index(node), {})
            if known is not None and not 0 <= known < size:
                message = (
                    f"index {known} is outside a data dimension of `{storage.name}` of size {size}"
                )
                raise error("out-of-bounds", message, self.locate(node))
            message = f"`{storage.name}` is given the data index {{}}, but has only {{}} to {{}}"
            with self.at(node):
                found.append(
                    checked(index, 0, size - 1, message) if known is None else ir.as_expr(known)
                )
        return tuple(found)


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]
