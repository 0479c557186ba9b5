"""Statements in the part of C that CUDA shares, with the source line of each output line."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tirx import ir
from tirx.analysis import rewrite_with_facts, storage_roots, written_tensors
from tirx.arith import Facts
from tirx.backend.c_expressions import CExpressions, infix, needs_pass, prefixed
from tirx.diagnostics import Location
from tirx.ir import Effect, SeqStmt, Stmt, Tensor
from tirx.ir.equality import is_update
from tirx.printer.document import Doc, Printed

_UPDATES = frozenset(
    f" {symbol} " for symbol in ("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>")
)
_WIDTH = 100


@dataclass(frozen=True)
class Stepping:
    sign: int  # of the step; 0 if it is not known
    may_overflow: bool  # whether the step after the last iteration may leave the variable's type
    must_overflow: bool


def _stepping(loop: ir.For, facts: Facts) -> Stepping:
    if isinstance(loop.step, ir.IntImm) and isinstance(loop.end, ir.IntImm):
        sign = 1 if loop.step.value > 0 else -1
        overflows = not loop.var.dtype.holds(loop.end.value + loop.step.value - sign)
        return Stepping(sign, overflows, overflows)
    step = facts.value(loop.step)
    sign = 1 if facts.non_negative(step - 1) else -1 if facts.non_negative(-step - 1) else 0
    fits = [*map(loop.var.dtype.holds, facts.bounds(facts.value(loop.end) + step - sign))]
    return Stepping(sign, not all(fits), not any(fits))


class CStatements(CExpressions):
    RESTRICT = "restrict"

    def __init__(self) -> None:
        super().__init__()
        self.out = Printed([], [], [])
        self.helper_origins: dict[str, Location | None] = {}  # of those written for one call
        self.indent = 0

    def line(self, origin: Location | None, *parts: Doc | str) -> None:
        self.out.lines.append((" " * self.indent + Doc(parts).text).rstrip())
        self.out.origins.append(origin)

    @contextmanager
    def indented(self) -> Iterator[None]:
        self.indent += 2
        with self.names.block():
            yield
        self.indent -= 2

    def finish(self, *preamble: str) -> Printed:
        """The whole file: `preamble`, the helpers that turned out to be needed, and the code."""
        lines: list[str] = []
        origins: list[Location | None] = []
        for name, text in [*(("", text) for text in preamble), *self.helpers.items()]:
            if text:
                own = [line.rstrip() for line in text.split("\n")]
                lines += [*own, ""]
                origins += [*[self.helper_origins.get(name)] * len(own), None]
        return Printed(lines + self.out.lines, origins + self.out.origins, [])

    def begin_function(
        self, function: ir.Function, head: str, params: list[ir.Var], *extra: str
    ) -> None:
        """Analyse `function` and write its signature. Call this inside a block of `names`."""
        self.roots, self.written = storage_roots(function), written_tensors(function)
        self.stepping: dict[Stmt, Stepping] = {}

        def note(stmt: Stmt, facts: Facts) -> Stmt:
            if isinstance(stmt, ir.For):
                self.stepping[stmt] = _stepping(stmt, facts)
            return stmt

        rewrite_with_facts(function, stmt=note, only=ir.For)
        restrict = f" {self.RESTRICT}" if function.attrs.get("tirx.noalias") else ""
        declared = [*extra]
        for var in params:
            declared.append(f"{self.parameter_type(var, restrict)} {self.names.define(var)}")
        if len(whole := f"{head}({', '.join(declared)}) {{") <= _WIDTH:
            self.line(function.loc, whole)
            return
        self.line(function.loc, f"{head}(")
        for at, text in enumerate(declared, 1):
            self.line(function.loc, f"    {text}", "," if at < len(declared) else ") {")

    def parameter_type(self, var: ir.Var, restrict: str) -> str:
        if isinstance(var, Tensor):
            return self.pointer_type(var) + restrict
        return self.ctype(var.dtype)

    def pointer_type(self, var: ir.Var) -> str:
        return f"{'' if self.roots[var] in self.written else 'const '}{self.ctype(var.dtype)}*"

    def body(self, block: SeqStmt) -> None:
        with self.indented():
            stmts, position = block.seq, 0
            while position < len(stmts):
                match stmts[position : position + 2]:
                    case (ir.AllocTensor(tensor=tensor), ir.TensorStore() as store) if _initializes(
                        store, tensor
                    ):
                        self.scalars.add(tensor)
                        value, name = self.expr(store.value), self.names.define(tensor)
                        self.line(store.loc, f"{self.ctype(tensor.dtype)} {name} = ", value, ";")
                        position += 1
                    case _:
                        self.statement(stmts[position])
                position += 1

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case ir.Bind(var=var):
                value = self.expr(stmt.value)
                is_pointer = isinstance(var.ty, ir.PointerType)
                ty = self.pointer_type(var) if is_pointer else f"const {self.ctype(var.dtype)}"
                self.line(stmt.loc, f"{ty} {self.names.define(var)} = ", value, ";")
            case ir.AllocTensor(tensor=tensor):
                if len(tensor.shape) > 1 or tensor.ty.layout is not None:
                    raise needs_pass(
                        stmt, "flatten" if tensor.ty.layout is None else "lower_layouts"
                    )
                if not tensor.shape:
                    self.scalars.add(tensor)
                self.allocate(stmt)
            case ir.DeclTensor(tensor=view, data=ir.TensorData(tensor=base)) if (
                view.dtype is base.dtype
            ):
                self.names.of[view] = self.names.of[base]
            case ir.DeclTensor(tensor=view):
                ty, data = self.pointer_type(view), self.expr(stmt.data)
                data = data if view.dtype is stmt.data.dtype else prefixed(f"({ty})", data)
                self.line(stmt.loc, f"{ty} {self.names.define(view)} = ", data, ";")
            case ir.TensorStore():
                self.store(stmt)
            case ir.Evaluate(value=value_):
                doc = self.expr(value_)
                self.line(
                    stmt.loc, doc if isinstance(value_, ir.Call) else prefixed("(void)", doc), ";"
                )
            case ir.If():
                self.branch(stmt)
            case ir.For():
                self.loop(stmt)
            case ir.While():
                self.line(stmt.loc, "while (", self.while_condition(stmt), ") {")
                self.body(stmt.body)
                self.line(stmt.loc, "}")
            case ir.Jump():
                self.line(stmt.loc, f"{type(stmt).__name__.lower()};")
            case ir.AssertStmt():
                self.assertion(stmt)
            case _:
                raise needs_pass(stmt, "split_host_device")

    def store(self, store: ir.TensorStore) -> None:
        place, value = ir.TensorLoad(store.tensor, store.indices, loc=store.loc), store.value
        if value.dtype.lanes > 1:
            ends = [self.vector_start(end) for end in (place, value)]
            self.line(store.loc, self.vector_copy(value.dtype, *ends), ";")
            return
        doc = self.expr(value)
        match value, doc.parts:
            case ir.Binary(b=b), [_, str(symbol), _] if symbol in _UPDATES and is_update(store):
                if not value.may_trap:  # whose operand has a check around it
                    self.line(
                        store.loc, self.expr(place), f"{symbol.rstrip()}= ", self.expr(b), ";"
                    )
                    return
        self.line(store.loc, self.expr(place), " = ", doc, ";")

    def vector_start(self, access: ir.Expr) -> Doc:
        match access:
            case ir.TensorLoad(indices=(ir.Ramp(stride=ir.IntImm(value=1)) as ramp,)):
                return self.expr(ir.AddressOf(access.tensor, (ramp.base,), loc=access.loc))
        raise needs_pass(access, "lower_vectors")

    def branch(self, stmt: ir.If) -> None:
        opening = "if ("
        while True:
            self.line(stmt.loc, opening, self.expr(stmt.condition), ") {")
            self.body(stmt.then_case)
            match stmt.else_case.seq:
                case (ir.If() as nested,):
                    stmt, opening = nested, "} else if ("
                    continue
                case (_, *_):
                    self.line(stmt.loc, "} else {")
                    self.body(stmt.else_case)
            self.line(stmt.loc, "}")
            return

    def loop(self, loop: ir.For) -> None:
        stepping, ty = self.stepping[loop], self.ctype(loop.var.dtype)
        given = {"begin": loop.begin, "end": loop.end, "step": loop.step}
        bounds = {role: self.expr(bound) for role, bound in given.items()}
        if (loop.end.effects | loop.step.effects) & Effect.PINNED:  # C would evaluate them again
            for role in (role for role in given if given[role].effects & Effect.PINNED):
                name = self.names.fresh(f"{loop.var.name}_{role}")
                self.line(loop.loc, f"const {ty} {name} = ", bounds[role], ";")
                bounds[role] = Doc([name])
        begin, end, step = bounds.values()
        with self.names.block():
            wide = loop.var.dtype.bits == 32 and self.needs_wide_counter(stepping)
            name = self.names.define(loop.var)
            counter = self.names.fresh(f"{name}_wide") if wide else name
            up, down = infix(Doc([counter]), "<", end), infix(Doc([counter]), ">", end)
            test = up if stepping.sign > 0 else down
            if not stepping.sign:
                rising, falling = (infix(step, symbol, Doc(["0"])) for symbol in "><")
                test = Doc([rising, " ? ", up, " : ", infix(falling, "&&", down)])
            match loop.step:
                case ir.IntImm(value=1 | -1 as by):
                    advance = Doc(["++" if by > 0 else "--", counter])
                case _:
                    advance = Doc([counter, " += ", step])
            start = f"for ({'long long' if wide else ty} {counter} = "
            with self.loop_body(loop, Doc([start, begin, "; ", test, "; ", advance, ") {"])):
                if wide:
                    self.line(loop.loc, f"  const {ty} {name} = ({ty}){counter};")
                self.body(loop.body)

    @contextmanager
    def loop_body(self, loop: ir.For, header: Doc) -> Iterator[None]:
        if pragma := self.pragma(loop):
            self.line(loop.loc, pragma)
        self.line(loop.loc, header)
        yield
        self.line(loop.loc, "}")

    def pragma(self, loop: ir.For) -> str:
        return ""

    def needs_wide_counter(self, stepping: Stepping) -> bool:
        return stepping.may_overflow

    def while_condition(self, loop: ir.While) -> Doc:
        return self.expr(loop.condition)

    def allocate(self, stmt: ir.AllocTensor) -> None:
        raise NotImplementedError

    def assertion(self, stmt: ir.AssertStmt) -> None:
        raise NotImplementedError

    def vector_copy(self, dtype: ir.DType, to: Doc, source: Doc) -> Doc:
        raise NotImplementedError


def _initializes(store: ir.TensorStore, tensor: Tensor) -> bool:
    is_scalar = not tensor.shape and tensor.scope == "local"
    return is_scalar and store.tensor is tensor and tensor not in set(ir.free_vars(store.value))
