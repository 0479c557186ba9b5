"""Reads a stencil's source. Calls are written out, and each `if` becomes a mask."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, TirxError, error, nearest
from tirx.diagnostics.collection import FollowOn
from tirx.diagnostics.location import building_location, whole_line
from tirx.ir.operators import as_condition, common_type
from tirx.script.ir_builder.scopes import LOST
from tirx.script.parser.syntax import assigned_names, at
from tirx.stencil.expressions import Expressions, Scope, Value, literal, whole
from tirx.stencil.language import Field, Order, Source, element_type
from tirx.stencil.model import Assign, Computation, Condition, Interval, Level, Program, Storage

_MOST_STATEMENTS = 20_000


class _Widened(Exception):
    """A temporary that began as an integer is given a float, so the source is read again."""


def parse(
    source: Source, externals: Mapping[str, Any], dtypes: Mapping[Any, Any]
) -> tuple[Program, list[Diagnostic]]:
    """As much as could be read, and every mistake."""
    widths: dict[int, ir.DType] = {}
    while True:
        try:
            parser = _Parser(source, dict(externals), dtypes, widths)
            parser.stencil(source.definition.node)
        except _Widened:
            continue
        return parser.program, parser.problems


def _called(item: ast.withitem) -> tuple[str, list[ast.expr]]:
    call = item.context_expr
    if not isinstance(call, ast.Call):
        return ast.unparse(call).rpartition(".")[2], []
    name = ast.unparse(call.func).rpartition(".")[2]
    return name, [*call.args, *(each.value for each in call.keywords)]


class _Parser(Expressions):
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
        self.interval: Interval | None = None
        self.conditions: tuple[Condition, ...] = ()
        self.branch: object = None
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

    def stencil(self, node: ast.FunctionDef) -> None:
        for extra in filter(None, (node.args.vararg, node.args.kwarg)):
            raise error("unsupported-syntax", "a stencil names each parameter", self.locate(extra))
        for param in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
            with self.guard(param, {param.arg}):
                hint = self.constant(param.annotation) if param.annotation else Field("IJK", float)
                if isinstance(hint, Field):
                    var: ir.Var = self.declared(param.arg, hint, is_argument=True).tensor
                else:
                    var = ir.Var(param.arg, self.dtype(hint))
                    self.scope.names[param.arg] = Value([var])
                self.program.params.append(var)
        self.body(node.body)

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
            case (
                ast.Pass() | ast.Expr(value=ast.Constant()) | ast.ImportFrom(module="__gtscript__")
            ):
                pass
            case ast.ImportFrom(module="__externals__"):
                self.imports(node)
            case ast.With() if not self.calls:
                self.block(node, node.items)
            case ast.AnnAssign(target=ast.Name(id=name)):
                self.declaration(node, name)
            case ast.If() if ast.unparse(getattr(node.test, "func", node.test)) == "__INLINED":
                self.body(
                    node.body
                    if self.constant(getattr(node.test, "args", [node.test])[0])
                    else node.orelse
                )
            case ast.Assign() | ast.AugAssign() | ast.If() if self.interval is None:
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
                for target, value in zip(
                    targets, [self.held("value", v) for v in values], strict=True
                ):
                    self.assign(target, whole(value))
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
                raise error(
                    "not-supported", "`while` is not supported in a stencil", self.header(node)
                )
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
            self.body(node.body)
            return
        name, args = _called(items[0])
        outside = self.computation, self.interval
        with self.at(items[0].context_expr) as loc:
            if name == "computation" and self.computation is None:
                self.computation = Computation(self.order(args))
                self.program.computations.append(self.computation)
            elif name == "interval" and self.computation and self.interval is None:
                self.interval = Interval(*self.levels(args), loc)
                self.computation.intervals.append(self.interval)
            elif name == "interval" and len(items) == 2 and _called(items[1])[0] == "computation":
                self.block(node, items[::-1])
                return
            elif name == "horizontal":
                raise error("not-supported", "horizontal regions are not supported")
            else:
                hint = "a stencil has `computation`s, and each of those has `interval`s"
                raise error("unsupported-syntax", f"`with {name}` cannot be used here", help=hint)
        try:
            self.block(node, items[1:])
        finally:
            self.computation, self.interval = outside

    def order(self, args: list[ast.expr]) -> Order:
        word = ast.unparse(args[0]) if args else "PARALLEL"
        order = Order[word] if word in Order.__members__ else self.constant(args[0])
        if not isinstance(order, Order) or len(args) > 1:
            raise error("bad-call", "a computation is PARALLEL, FORWARD or BACKWARD")
        return order

    def levels(self, args: list[ast.expr]) -> tuple[Level, Level]:
        bounds = [self.constant(arg) for arg in args]
        if len(bounds) == 1 and bounds[0] is ...:
            bounds = [0, None]
        if len(bounds) != 2:
            raise error("bad-call", "write `interval(start, end)` or `interval(...)`")
        start, end = (
            Level(bool(side), 0) if bound is None else Level((n := self.integer(args[side])) < 0, n)
            for side, bound in enumerate(bounds if len(args) == 2 else (None, None))
        )
        if start >= end:
            raise error("bad-stencil", "this interval has no levels", help="the top is `None`")
        return start, end

    def declaration(self, node: ast.AnnAssign, name: str) -> None:
        if not isinstance(hint := self.constant(node.annotation), Field):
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
            first = literal(self.constant(node.value))
            self.interval = Interval(Level(False, 0), Level(True, 0), self.locate(node))
            self.program.computations.append(Computation(Order.PARALLEL, [self.interval]))
            self.store(storage, whole(storage), Value([first]))
            self.interval = None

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
            if any(storage.offsets(places.parts[0])):  # type: ignore[arg-type]
                hint = "write at `[0, 0, 0]`, and read the other way"
                raise error("bad-stencil", f"`{root.id}` is written at an offset", help=hint)
        have, given = storage.tensor.dtype, value.parts[0].dtype
        is_narrow = (given.is_float and not have.is_float) or (have.is_bool and not given.is_bool)
        if is_narrow and not storage.is_declared:
            self.widths[list(self.program.fields).index(storage.tensor)] = given
            raise _Widened
        self.store(storage, places, value)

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
        made = Assign(storage, loads, values, self.conditions, loc, self.branch, is_speculative)
        self.interval.body.append(made)

    def conditional(self, node: ast.If) -> None:
        outside = self.conditions, self.branch
        with self.at(node.test):
            test = as_condition(self.single(node.test))
            read = [
                self.program.fields[var] for var in ir.free_vars(test) if var in self.program.fields
            ]
            if read:  # the mask is worked out once, before either branch
                axes = "".join(axis for axis in "IJK" if any(axis in each.axes for each in read))
                axes = axes if self.writes_fewer_axes(node) else "IJK"
                mask = self.held("mask", Value([test]), axes)
                mask.is_mask, test = True, whole(mask).parts[0]
                self.branch = self.branch or node
        try:
            for wanted, body in ((True, node.body), (False, node.orelse)):
                self.conditions = (*outside[0], (test, wanted))
                self.body(body)
                if self.result is not None:
                    self.result = []
                    raise error(
                        "unsupported-syntax",
                        "a function cannot return from inside an `if`",
                        self.header(node),
                    )
        finally:
            self.conditions, self.branch = outside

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
            if not any(storage.offsets(value.parts[0])):  # type: ignore[arg-type]
                return storage
        is_field = any(part.effects & ir.Effect.READ for part in value.parts)
        with self.at(node):
            return self.held(name, value) if is_field or is_written else value


def _written_names(root: ast.AST) -> set[str]:
    targets = (each for each in ast.walk(root) if isinstance(getattr(each, "ctx", None), ast.Store))
    return {ast.unparse(each).partition("[")[0].partition(".")[0] for each in targets}
