"""Reads a stencil's source. Calls are written out, and each test becomes a mask."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, TirxError, error, nearest
from tirx.diagnostics.collection import FollowOn
from tirx.diagnostics.location import building_location, whole_line
from tirx.ir.operators import as_condition, common_type
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.syntax import assigned_names, at
from tirx.stencil import bounds
from tirx.stencil.expressions import Expressions, Scope
from tirx.stencil.language import Field, Order, Source, element_type
from tirx.stencil.model import (
    BOTTOM,
    TOP,
    Assign,
    Computation,
    Condition,
    Interval,
    Loop,
    Program,
    Region,
    Storage,
    axes_of_position,
)
from tirx.stencil.values import Value, whole

_MOST_STATEMENTS = 20_000
_DEPTHS = {"computation": 0, "interval": 1, "horizontal": 2}  # one `with` has them in any order
_OWN_NAMES = ("__gtscript__", "gt4py.cartesian.__gtscript__")
_EXTERNALS = ("__externals__", "gt4py.cartesian.__externals__")


class _Widened(Exception):
    """A temporary that began as an integer is given a float, so the source is read again."""


def parse(
    source: Source, externals: Mapping[str, Any], dtypes: Mapping[Any, Any]
) -> tuple[Program, list[Diagnostic]]:
    """As much as could be read, and every mistake."""
    widths: dict[int, ir.DType] = {}
    while True:
        try:
            parser = Parser(source, dict(externals), dtypes, widths)
            parser.stencil(source.definition.node)
        except _Widened:
            continue
        return parser.program, parser.problems


def _called(call: ast.expr) -> tuple[str, list[ast.expr]]:
    if not isinstance(call, ast.Call):
        return ast.unparse(call).rpartition(".")[2], []
    name = ast.unparse(call.func).rpartition(".")[2]
    return name, [*call.args, *(each.value for each in call.keywords)]


@dataclass(frozen=True)
class _Nesting:
    """What the statement that is being read is inside, as `Assign` describes it."""

    conditions: tuple[Condition, ...] = ()
    branch: object = None
    loops: tuple[Loop, ...] = ()
    regions: tuple[Region, ...] = ()
    block: object = None


class Parser(Expressions):
    def __init__(
        self,
        source: Source,
        externals: dict[str, Any],
        dtypes: Mapping[Any, Any],
        widths: dict[int, ir.DType],
    ) -> None:
        super().__init__(source, externals)
        path, node = source.definition.path, source.definition.node
        self.program = Program(node.name, whole_line(path, node.lineno))
        self.dtypes, self.widths = dtypes, widths
        self.problems: list[Diagnostic] = []
        self.computation: Computation | None = None
        self.nesting = _Nesting()
        self.calls: list[Source] = []
        self.result: list[Value] | None = None  # of the function that is being written out
        self.serial = count()

    @contextmanager
    def guard(self, node: ast.stmt | ast.arg, names: set[str]) -> Iterator[None]:
        """After a mistake, the names that it would have defined are used without complaint."""
        try:
            with self.at(node):
                yield
        except (TirxError, FollowOn) as problem:
            found = getattr(problem, "diagnostics", ())
            if any(each.code == "too-large" for each in found):
                raise
            self.problems += found
            for name in names:
                self.scope.names.setdefault(name, LOST)

    @contextmanager
    def nested(self, **changes: Any) -> Iterator[None]:
        outside = self.nesting
        self.nesting = replace(outside, **changes)
        try:
            yield
        finally:
            self.nesting = outside

    def under(self, test: ir.Expr, wanted: bool = True) -> tuple[Condition, ...]:
        return (*self.nesting.conditions, (test, wanted))

    def stencil(self, node: ast.FunctionDef) -> None:
        for extra in filter(None, (node.args.vararg, node.args.kwarg)):
            raise error("unsupported-syntax", "a stencil names each parameter", self.locate(extra))
        for param in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
            with self.guard(param, {param.arg}):
                if isinstance(hint := self.parameter_hint(param), Field):
                    var: ir.Var = self.declared(param.arg, hint, is_argument=True).tensor
                else:
                    var = ir.Var(param.arg, self.dtype(hint))
                    self.scope.names[param.arg] = Value([var])
                self.program.params.append(var)
        self.stencil_body(node.body)

    def stencil_body(self, stmts: list[ast.stmt]) -> None:
        self.body(stmts)

    def parameter_hint(self, param: ast.arg) -> Any:
        return self.constant(param.annotation) if param.annotation else Field("IJK", float)

    def dtype(self, given: Any) -> ir.DType:
        return element_type(
            self.dtypes.get(given, given) if isinstance(given, str | type) else given
        )

    def storage(self, name: str, hint: Field, **flags: Any) -> Storage:
        shape = tuple(map(ir.as_expr, (0,) * len(hint.axes) + hint.data))
        tensor = ir.Tensor(name, ir.TensorType(shape, self.dtype(hint.dtype)))
        self.program.fields[tensor] = made = Storage(tensor, hint.axes, hint.data, **flags)
        return made

    def declared(self, name: str, hint: Field, **flags: Any) -> Storage:
        self.scope.names[name] = made = self.storage(name, hint, **flags)
        return made

    def body(self, stmts: list[ast.stmt]) -> None:
        for stmt in stmts:
            with self.guard(stmt, assigned_names([stmt])):
                if self.result is not None:
                    raise error("unsupported-syntax", "this comes after the function's `return`")
                self.statement(stmt)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case ast.ImportFrom() if node.module in _OWN_NAMES:
                pass
            case ast.ImportFrom() if node.module in _EXTERNALS:
                self.imports(node)
            case ast.Expr(value=ast.Call(args=[test]) as call) if (
                _called(call)[0] == "compile_assert"
            ):
                if not self.constant(test):
                    message = f"`{ast.unparse(test)}` is false"
                    raise error("assertion-failed", message, self.locate(test))
            case ast.With():
                self.block(node, node.items)
            case ast.AnnAssign(target=ast.Name(id=name)):
                self.declaration(node, name)
            case ast.If() if ast.unparse(getattr(node.test, "func", node.test)) == "__INLINED":
                self.body(
                    node.body
                    if self.constant(getattr(node.test, "args", [node.test])[0])
                    else node.orelse
                )
            case ast.Assign() | ast.AugAssign() | ast.If() | ast.While() if self.interval is None:
                hint = "put it under `with computation(PARALLEL), interval(...):`"
                raise error(
                    "unsupported-syntax", "this is in no interval", self.header(node), help=hint
                )
            case ast.Assign(targets=[ast.Tuple(elts=targets)]):
                values = self.several(node.value)
                if len(values) != len(targets):
                    raise error(
                        "type-mismatch",
                        f"{len(values)} values cannot go into {len(targets)} targets",
                    )
                self.unpack(targets, values)
            case ast.Assign(targets=[target]):
                self.assign(target, self.value(node.value))
            case ast.AugAssign():
                self.assign(
                    node.target, self.value(at(node, ast.BinOp(node.target, node.op, node.value)))
                )
            case ast.If():
                self.conditional(node)
            case ast.Return(value=ast.expr() as result) if self.calls:
                self.result = self.several(result)
            case ast.While():
                self.loop(node)
            case _:
                raise error(
                    "unsupported-syntax", "this cannot be used here in a stencil", self.header(node)
                )

    def header(self, node: ast.stmt) -> Any:
        return (
            whole_line(self.scope.source.definition.path, node.lineno)
            if hasattr(node, "body")
            else None
        )

    def imports(self, node: ast.ImportFrom) -> None:
        for name in (alias.name for alias in node.names):
            self.scope.imported.add(name)
            if name not in self.externals:
                self.scope.names[name] = LOST
                hint = (
                    nearest(name, self.externals)
                    or f'give it in `@stencil(externals={{"{name}": ...}})`'
                )
                self.problems += error(
                    "undefined-name", f"there is no external `{name}`", help=hint
                ).diagnostics

    def block(self, node: ast.With, items: list[ast.withitem]) -> None:
        if not items:
            self.inner_body(node, node.body)
            return
        items = sorted(items, key=lambda each: _DEPTHS.get(_called(each.context_expr)[0], 0))
        name, args = _called(items[0].context_expr)
        with self.at(items[0].context_expr) as loc:
            if name == "computation" and self.computation is None:
                order = self.order(args)
            elif name == "interval" and self.computation and self.interval is None:
                interval, tests = bounds.interval(self, args, loc, self.column_value)
            elif name == "horizontal" and self.interval:
                regions = bounds.regions(self, args)
            else:
                hint = (
                    "a stencil has `computation`s, those have `interval`s, and those `horizontal`s"
                )
                raise error("unsupported-syntax", f"`with {name}` cannot be used here", help=hint)
        if name == "computation":
            self.run_computation(node, items[1:], order)
        elif name == "interval":
            self.run_interval(node, items[1:], interval, tests)
        else:
            for region, test in regions:  # where two overlap, the statements run twice
                inside, block = (*self.nesting.regions, region), self.nesting.block or object()
                with self.nested(conditions=self.under(test), regions=inside, block=block):
                    self.block(node, items[1:])

    def run_computation(self, node: ast.With, items: list[ast.withitem], order: Order) -> None:
        self.computation = Computation(order)
        try:
            self.block(node, items)
        finally:
            self.computation = None

    def run_interval(
        self, node: ast.With, items: list[ast.withitem], interval: Interval, tests: list[ir.Expr]
    ) -> None:
        assert self.computation
        # One whose bounds vary is a computation by itself, as it may overlap the others.
        if any(each.is_varying for each in (interval, *self.computation.intervals)):
            self.computation = Computation(self.computation.order)
        if not self.computation.intervals:
            self.program.computations.append(self.computation)
        self.computation.intervals.append(interval)
        self.interval = interval
        try:
            with self.nested(conditions=tuple((test, True) for test in tests)):
                self.block(node, items)
        finally:
            self.interval = None

    def column_value(self, value: ir.Expr) -> ir.Expr:
        """What it is before the interval that is about to start."""
        with self.own_computation():
            return whole(self.held("bound", Value([value]), "IJ")).parts[0]

    @contextmanager
    def own_computation(self) -> Iterator[None]:
        loc = building_location()
        assert loc
        self.interval = Interval(BOTTOM, TOP, loc)
        self.program.computations.append(Computation(Order.PARALLEL, [self.interval]))
        try:
            yield
        finally:
            self.interval = None

    def inner_body(self, node: ast.stmt, stmts: list[ast.stmt]) -> None:
        self.body(stmts)
        if self.result is not None:
            self.result = []
            what = {ast.If: "an `if`", ast.While: "a `while`"}.get(type(node), "a region")
            message = f"a function cannot return from inside {what}"
            raise error("unsupported-syntax", message, self.header(node))

    def order(self, args: list[ast.expr]) -> Order:
        word = ast.unparse(args[0]) if args else "PARALLEL"
        order = Order[word] if word in Order.__members__ else self.constant(args[0])
        if not isinstance(order, Order) or len(args) > 1:
            raise error("bad-call", "a computation is PARALLEL, FORWARD or BACKWARD")
        return order

    def temporary_hint(self, node: ast.AnnAssign) -> Any:
        return self.constant(node.annotation)

    def declaration(self, node: ast.AnnAssign, name: str) -> None:
        if not isinstance(hint := self.temporary_hint(node), Field):
            message = f"`{name}` is a temporary field, so its hint cannot be a scalar's"
            advice = "write `Field[IJK, float]`, or leave the hint out"
            raise error("type-mismatch", message, self.locate(node.annotation), help=advice)
        if self.scope.names.get(name) is LOST:
            raise FollowOn
        value = self.value(node.value) if node.value and self.interval else None
        storage = self.scope.names.get(name) or self.declared(name, hint)
        wanted = hint.axes, self.dtype(hint.dtype), hint.data
        is_same = isinstance(storage, Storage) and not storage.is_argument
        if not is_same or (storage.axes, storage.tensor.dtype, storage.data) != wanted:
            raise error("bad-assignment", f"`{name}` is defined already, and not like this")
        if value is not None:
            self.store(storage, whole(storage), value)
        elif node.value:
            first = self.literal(self.constant(node.value))
            with self.own_computation():
                self.store(storage, whole(storage), Value([first]))

    def temporary(self, name: str, value: Value, axes: str = "IJK") -> Storage:
        dtype = value.parts[0].dtype
        for part in value.parts:
            dtype = common_type(dtype, part.dtype)
        dtype = self.widths.get(len(self.program.fields), dtype)
        return self.storage(name, Field(axes, dtype, value.shape), is_declared=False)

    def held(self, name: str, value: Value, axes: str = "IJK") -> Storage:
        storage = self.temporary(name, value, axes)
        self.store(storage, whole(storage), value)
        return storage

    def unpack(self, targets: list[ast.expr], values: list[Value]) -> None:
        held = [self.held("value", value) for value in values]
        for target, storage in zip(targets, held, strict=True):
            self.assign(target, whole(storage))

    def assign(self, target: ast.expr, value: Value) -> None:
        root = target
        while isinstance(root, ast.Subscript | ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name):
            raise error(
                "unsupported-syntax", "only a field can be assigned to", self.locate(target)
            )
        if isinstance(self.scope.names.get(root.id), Value) or root.id in self.scope.imported:
            raise error(
                "bad-assignment", f"`{root.id}` is not a field, so it cannot be assigned to"
            )
        if root.id not in self.scope.names:
            if value.shape:
                hint = f"declare it first: `{root.id}: Field[IJK, (float, {value.shape})]`"
                raise error(
                    "rank-mismatch",
                    f"`{root.id}` has no data dimensions, but its value has",
                    help=hint,
                )
            with self.at(root):
                self.scope.names[root.id] = self.temporary(root.id, value)
        storage = self.storage_of(root)
        assert storage
        with self.at(target):
            places = self.access(target, storage)
            i, j, k = storage.offsets(places.parts[0])  # type: ignore[arg-type]
            if i or j:
                hint = "write at `[0, 0, 0]`, and read the other way"
                raise error("bad-stencil", f"`{root.id}` is written at an offset", help=hint)
            if k != 0 and self.computation and self.computation.order is Order.PARALLEL:
                message = f"`{root.id}` is written at an offset along K, in a PARALLEL computation"
                raise error("bad-stencil", message, help="make it FORWARD or BACKWARD")
        have, given = storage.tensor.dtype, value.parts[0].dtype
        is_narrow = (given.is_float and not have.is_float) or (have.is_bool and not given.is_bool)
        if is_narrow and not storage.is_declared:
            self.too_narrow(storage, given)
        self.store(storage, places, value)

    def too_narrow(self, storage: Storage, given: ir.DType) -> None:
        self.widths[list(self.program.fields.values()).index(storage)] = given
        raise _Widened

    def store(self, storage: Storage, places: Value, value: Value) -> None:
        assert self.interval
        if next(self.serial) > _MOST_STATEMENTS:
            raise error(
                "too-large",
                f"with its calls written out, the stencil has over {_MOST_STATEMENTS:,} statements",
            )
        values = [ir.convert(part, storage.tensor.dtype) for part in value.spread(places.shape)]
        loads = [place for place in places.parts if isinstance(place, ir.TensorLoad)]
        loc = building_location()
        assert loc
        is_speculative = self.is_speculative or (len(loads) > 1 and not storage.is_argument)
        nesting = vars(self.nesting)
        made = Assign(storage, loads, values, loc=loc, is_speculative=is_speculative, **nesting)
        self.interval.body.append(made)

    def conditional(self, node: ast.If) -> None:
        with self.nested(block=self.nesting.block or object()):
            branch = self.nesting.branch
            with self.at(node.test):
                test = as_condition(self.single(node.test))
                if test.effects & ir.Effect.READ:  # it is worked out once, before either branch
                    axes = self.axes_of(test) if self.writes_fewer_axes(node) else "IJK"
                    mask = self.held("mask", Value([test]), axes)
                    mask.is_mask, test, branch = True, whole(mask).parts[0], branch or node
            for wanted, body in ((True, node.body), (False, node.orelse)):
                with self.nested(conditions=self.under(test, wanted), branch=branch):
                    self.inner_body(node, body)

    def axes_of(self, test: ir.Expr) -> str:
        """Those along which it can vary, or the tests around it can."""
        tests = [each for each, _ in self.under(test)]
        loads = (load for each in tests for load in ir.find(each, ir.TensorLoad))
        axes = axes_of_position(*tests).union(*(self.program.fields[x.tensor].axes for x in loads))
        return "".join(sorted(axes))

    def loop(self, node: ast.While) -> None:
        if node.orelse:
            raise error("unsupported-syntax", "a `while` has no `else` here", self.header(node))
        with self.nested(block=self.nesting.block or object()), self.at(node.test) as loc:
            mask = self.held("running", Value([as_condition(self.single(node.test))]))
            mask.is_mask = True
            loop = Loop(mask, self.under(whole(mask).parts[0]), loc)
            with self.nested(conditions=loop.conditions, loops=(*self.nesting.loops, loop)):
                self.inner_body(node, node.body)
                self.store(mask, whole(mask), Value([as_condition(self.single(node.test))]))

    def writes_fewer_axes(self, node: ast.If) -> bool:
        written = map(self.scope.names.get, _written_names(node))
        return any(isinstance(each, Storage) and each.axes != "IJK" for each in written)

    def inline(self, callee: Source, node: ast.Call) -> Value | list[Value]:
        name, definition = callee.function.__name__, callee.definition.node
        if callee in self.calls or self.interval is None:
            raise error(
                "bad-call",
                f"`{name}` calls itself" if self.interval else "this call is in no interval",
            )
        try:
            keywords = {each.arg or "": each.value for each in node.keywords}
            given = inspect.signature(callee.function).bind(*node.args, **keywords)
        except TypeError as problem:
            raise error("bad-call", f"in this call of `{name}`: {problem}") from None
        given.apply_defaults()
        scope, written = Scope(callee, self.locate(node)), _written_names(definition)
        for param, arg in given.arguments.items():
            arg = arg if isinstance(arg, ast.expr) else at(node, ast.Constant(arg))
            scope.names[param] = self.argument(param, arg, param in written)
        outside, failures = self.scope, len(self.problems)
        self.scope, self.calls = scope, [*self.calls, callee]
        try:
            self.body(definition.body)
            result = self.result
        finally:
            self.scope, self.calls, self.result = outside, self.calls[:-1], None
        if not result:
            is_known = len(self.problems) > failures or any(v is LOST for v in scope.names.values())
            raise FollowOn if is_known else error("bad-call", f"`{name}` returns nothing")
        return result[0] if len(result) == 1 else result

    def argument(self, name: str, node: ast.expr, is_written: bool) -> Storage | Value:
        """A field is passed as it is, unless the function assigns to its parameter."""
        value, storage = self.value(node), self.storage_of(node)
        if storage and not is_written and value.shape == storage.data:
            if self.is_passed_as_it_is(node, storage, value):
                return storage
        is_field = any(part.effects & ir.Effect.READ for part in value.parts)
        is_field |= bool(axes_of_position(*value.parts))
        with self.at(node):
            return self.held(name, value) if is_field or is_written else value

    def is_passed_as_it_is(self, node: ast.expr, storage: Storage, value: Value) -> bool:
        is_transposed = isinstance(node, ast.Attribute)
        return not (is_transposed or storage.is_shifted(value.parts[0]))  # type: ignore[arg-type]


def _written_names(root: ast.AST) -> set[str]:
    targets = (each for each in ast.walk(root) if isinstance(getattr(each, "ctx", None), ast.Store))
    return {ast.unparse(each).partition("[")[0].partition(".")[0] for each in targets}
