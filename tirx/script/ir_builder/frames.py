"""The frames: functions, loops, branches and device regions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tirx import ir
from tirx.analysis.loops import always_returns
from tirx.diagnostics import TirxError, error
from tirx.ir.node import set_field
from tirx.ir.operators import as_condition
from tirx.script.ir_builder.builder import (
    Frame,
    apart,
    current_builder,
    current_frame,
    emit,
    recorded,
    report,
    splice,
)
from tirx.script.ir_builder.scopes import Binding, ChoiceScope, LoopScope

Range = tuple[ir.Expr, ir.Expr, ir.Expr]


def _use(*operands: ir.Expr) -> None:
    for operand in operands:
        current_builder().timeline.use(operand)


class FunctionFrame(Frame):
    function: ir.Function

    def __init__(self, private: bool = False) -> None:
        super().__init__()
        self.name = "main"
        self.params: list[ir.Var] = []
        self.attrs: dict[str, Any] = {"tirx.private": True} if private else {}
        self.returns: ir.DType = ir.VOID
        self.helpers: dict[ir.Function, ir.Function] = {}  # each as it was, and as it is named here

    def __enter__(self) -> FunctionFrame:
        if current_builder().frames:
            raise error("bad-call", "a function cannot be opened inside another")
        super().__enter__()
        return self

    def finish(self, body: ir.SeqStmt) -> None:
        recovery = current_builder().recovery
        is_whole = not (recovery and recovery.failures)
        if is_whole and self.returns is not ir.VOID and not always_returns(body):
            message = f"`{self.name}` can reach its end without returning {self.returns}"
            report(error("type-mismatch", message, self.loc))
        for view, base in current_builder().views:
            set_field(view, "name", view.name or f"{base.name.removesuffix('_view')}_view")
        rest = self.attrs, self.returns, tuple(self.helpers.values())
        self.function = ir.Function(self.name, tuple(self.params), body, *rest, loc=self.loc)
        if not recovery or recovery.has_signature:  # else its sizes would seem to have no source
            try:
                ir.verify(self.function)
            except TirxError as problem:
                report(problem)
        current_builder().result = self.function
        if current_builder().hooks is None:  # the parser records what it builds itself
            recorded(self.function)


def function_frame() -> FunctionFrame:
    current_frame()
    outermost = current_builder().frames[0]
    if not isinstance(outermost, FunctionFrame):
        raise error("bad-call", "a statement needs a function", help="open `T.function_()` first")
    return outermost


class ForFrame(Frame):
    """A loop, or a nest of them. Entering it gives the loop variable, or a tuple of them."""

    SCOPE, IS_CONTROL = LoopScope, True

    def __init__(self, ranges: Sequence[Range], kind: ir.ForKind) -> None:
        super().__init__()
        self.ranges, self.kind = ranges, kind
        self.names: str | tuple[str, ...] | None = None  # as the `for` statement has them

    def __enter__(self) -> Any:
        _use(*self.ranges[0])
        super().__enter__()
        _use(*(bound for bounds in self.ranges[1:] for bound in bounds))
        names = (self.names,) if isinstance(self.names, str) else self.names
        self.vars = [
            ir.Var(names[at] if names else "i", begin.dtype, loc=self.loc)
            for at, (begin, _, _) in enumerate(self.ranges)
        ]
        for var in self.vars if names else ():
            self.scope.bind(var.name, Binding(var, self.loc))
        single = len(self.vars) == 1 and not isinstance(self.names, tuple)
        return self.vars[0] if single else tuple(self.vars)

    def finish(self, body: ir.SeqStmt) -> None:
        for var, bounds in reversed(list(zip(self.vars, self.ranges, strict=True))):
            body = ir.SeqStmt((self.loop(var, bounds, body),), loc=self.loc)
        emit(body.seq[0])

    def loop(self, var: ir.Var, bounds: Range, body: ir.SeqStmt) -> ir.For:
        return ir.For(var, *bounds, body, self.kind, loc=self.loc)

    def __iter__(self) -> Any:
        raise error(
            "unsupported-syntax",
            "this loop runs in the kernel, so plain Python cannot iterate over it",
            help="write `with T.serial(n) as i:`",
        )


class WhileFrame(Frame):
    SCOPE, IS_CONTROL = LoopScope, True

    def __init__(self, condition: Callable[[], object] | object) -> None:
        super().__init__()
        self.given = condition

    def __enter__(self) -> Any:
        # Names in the condition are read on every iteration, so they are read inside the scope.
        super().__enter__()
        if not callable(test := self.given):
            self.condition = as_condition(test)
            return
        before, self.condition = apart(lambda: as_condition(test()))
        if before.seq:  # as of an inline function in the condition; they run before each test
            splice(before)
            emit(ir.If(ir.Not(self.condition), ir.SeqStmt((ir.Break(),)), ir.SeqStmt()))
            self.condition = as_condition(True)

    def finish(self, body: ir.SeqStmt) -> None:
        emit(ir.While(self.condition, body, loc=self.loc))


class IfFrame(Frame):
    SCOPE = ChoiceScope

    def __init__(self, condition: object) -> None:
        super().__init__()
        self.condition = as_condition(condition)
        self.cases: dict[bool, ir.SeqStmt] = {}

    def __enter__(self) -> Any:
        _use(self.condition)
        return super().__enter__()

    def finish(self, body: ir.SeqStmt) -> None:
        if body.seq:
            message = "a statement under `T.if_` goes in `T.then_()` or `T.else_()`"
            raise error("bad-call", message, body.seq[0].loc)
        cases = (self.cases.get(side) or ir.SeqStmt(loc=self.loc) for side in (True, False))
        emit(ir.If(self.condition, *cases, loc=self.loc))


class CaseFrame(Frame):
    IS_CONTROL = True

    def __init__(self, side: bool) -> None:
        super().__init__()
        self.side = side

    def __enter__(self) -> Any:
        choice = current_frame()
        if not isinstance(choice, IfFrame) or self.side in choice.cases:
            raise error("bad-call", "`T.then_()` and `T.else_()` each go once under a `T.if_`")
        self.choice = choice
        super().__enter__()

    def finish(self, body: ir.SeqStmt) -> None:
        self.choice.cases[self.side] = body


class RegionFrame(Frame):
    """Written as a plain statement, a region takes the rest of the enclosing block."""

    def __init__(self, launch: ir.LaunchConfig) -> None:
        super().__init__()
        self.launch = launch

    def __enter__(self) -> Any:
        _use(*self.launch.under)
        return super().__enter__()

    def finish(self, body: ir.SeqStmt) -> None:
        emit(ir.DeviceEntry(self.launch, body, loc=self.loc))


def current_launch() -> ir.LaunchConfig:
    for frame in reversed(current_builder().frames):
        if isinstance(frame, RegionFrame):
            return frame.launch
    raise error("wrong-side", "this depends on the launch, so it goes after `T.device_entry`")
