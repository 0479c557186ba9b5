"""Where GT4Py reads a stencil otherwise than `tirx.stencil` does."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.cartesian.mathematics import functions_for
from tirx.diagnostics import Diagnostic, Severity, error
from tirx.diagnostics.location import building_location
from tirx.script.parser.syntax import at
from tirx.stencil import language
from tirx.stencil.language import Field, Source, element_type
from tirx.stencil.model import Storage
from tirx.stencil.parser import Parser
from tirx.stencil.values import Value, whole


@dataclass(frozen=True)
class Definition:
    """All that a stencil is built from."""

    source: Source
    externals: Mapping[str, Any]
    dtypes: Mapping[Any, Any]
    integer: ir.DType  # of a literal
    real: ir.DType
    twins: Mapping[str, str] = field(
        default_factory=dict
    )  # parameters given an earlier one's array


class Gt4pyParser(Parser):
    def __init__(self, given: Definition) -> None:
        named = {key: value for key, value in given.dtypes.items() if isinstance(key, str)}
        super().__init__(given.source, dict(given.externals), named, {})
        self.given, self.functions = given, functions_for(given.integer, given.real)
        self.program.follows_gt4py, self.program.has_twins = True, bool(given.twins)

    def warn(self, code: str, message: str, help: str) -> None:
        warning = Diagnostic(code, message, building_location(), Severity.WARNING, help)
        self.program.warnings.append(warning)

    def outer_names(self) -> dict[str, Any]:
        """A global goes before an external, unless that is imported."""
        names, source = super().outer_names(), self.scope.source
        for name in self.externals.keys() - self.scope.imported:
            names[name] = source.names.get(name, names[name])
        return names

    def literal_type(self, kind: type) -> ir.DType:
        if kind in self.given.dtypes:
            return element_type(self.given.dtypes[kind])
        return {int: self.given.integer, float: self.given.real}.get(kind) or element_type(kind)

    def parameter_hint(self, param: ast.arg) -> Any:
        """Python has worked it out already, with variables that may be gone by now."""
        hint = self.scope.source.function.__annotations__.get(param.arg)
        if hint is None:
            hint = "write `Field[float]` for a field, or `float` for a scalar"
            raise error("type-mismatch", f"`{param.arg}` needs a hint", help=hint)
        for _ in range(2):  # a quoted one is quoted again where hints are postponed
            if isinstance(hint, str) and hint not in self.dtypes:
                hint = self.quoted(hint, param)
        return self.dtypes[hint] if isinstance(hint, str) and hint in self.dtypes else hint

    def quoted(self, text: str, param: ast.arg) -> Any:
        try:
            node = ast.parse(text, mode="eval").body
        except SyntaxError:
            raise error("type-mismatch", f"`{text}` is not a type") from None
        for part in ast.walk(node):
            ast.copy_location(part, param.annotation or param)
        names, self.scope.names = self.scope.names, {}  # a hint cannot see the parameters
        try:
            return self.constant(node)
        finally:
            self.scope.names = names

    def stencil_body(self, stmts: list[ast.stmt]) -> None:
        for name, first in self.given.twins.items():
            self.scope.names[name] = self.scope.names[first]
        self.body(stmts)

    def temporary_hint(self, node: ast.AnnAssign) -> Any:
        """It may use GT4Py's names without importing them, and the keys of `dtypes`."""
        own = {name: getattr(language, name) for name in ("Field", "IJ", "IK", "JK", "IJK")}
        types = {name: name for name in ("int32", "int64", "float32", "float64")}
        outside = self.externals
        self.externals = {**own, **types, **self.dtypes, **outside}
        try:
            hint = self.constant(node.annotation)
        finally:
            self.externals = outside
        if isinstance(hint, Field):
            return hint
        return Field("IJK", self.functions[hint.__name__] if hint in (int, float) else hint)

    def declaration(self, node: ast.AnnAssign, name: str) -> None:
        """Only a temporary's first hint counts."""
        if self.interval and node.value and name in self.scope.names:
            self.statement(at(node, ast.Assign([node.target], node.value)))
        else:
            super().declaration(node, name)

    def too_narrow(self, storage: Storage, given: ir.DType) -> None:
        dtype = storage.tensor.dtype
        message = (
            f"`{storage.name}` is {dtype}, as its first value was, so this {given} is converted"
        )
        self.warn("type-mismatch", message, "give it a first value such as `0.0`")

    def unpack(self, targets: list[ast.expr], values: list[Value]) -> None:
        """One after another, so `a, b = b, a` does not swap."""
        for target, value in zip(targets, values, strict=True):
            self.assign(target, value)

    def store(self, storage: Storage, places: Value, value: Value) -> None:
        """One component after another, which shows in `v = m @ v`."""
        parts = value.spread(places.shape)
        reads = (load for part in parts for load in ir.find(part, ir.TensorLoad))
        own = [load for load in reads if load.tensor is storage.tensor]
        if self.given.twins and storage.is_argument and any(map(storage.is_shifted, own)):
            # As in NumPy, the value is worked out everywhere before any of it is stored.
            super().store(storage, places, whole(self.held("value", value)))
            return
        if len(parts) == 1 or not own:
            super().store(storage, places, value)
            return
        for place, part in zip(places.parts, parts, strict=True):
            super().store(storage, Value([place]), Value([part]))

    def is_passed_as_it_is(self, node: ast.expr, storage: Storage, value: Value) -> bool:
        return isinstance(node, ast.Name)

    def offsets(self, nodes: list[ast.expr] | None, storage: Storage) -> tuple[ir.Expr, ...]:
        found = super().offsets(nodes, storage)
        if not any(map(int, found[:-1])) or evaluate(found[-1], {}) is not None:
            return found
        message = "GT4Py leaves out the offsets along I and J where the one along K varies"
        self.warn("bad-stencil", message, "read at those offsets into a temporary first")
        return (*[ir.as_expr(0)] * (len(found) - 1), found[-1])
