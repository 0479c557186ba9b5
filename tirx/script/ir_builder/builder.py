"""The builder: a stack of frames, each collecting the statements of one body."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from tirx import ir
from tirx.arith import Facts, simplify
from tirx.arith.facts import is_integer
from tirx.diagnostics import error
from tirx.diagnostics.collection import Built, collection
from tirx.diagnostics.location import Location, Tracker, building_location, placed_at, tracker
from tirx.diagnostics.python_errors import factory_calls
from tirx.ir.node import inherit_location
from tirx.ir.ops import UNKNOWN
from tirx.ir.stmt import is_unknown
from tirx.script.ir_builder.repeats import with_repeats_named
from tirx.script.ir_builder.scopes import LOST, Binding, LoopScope, Scope

S = TypeVar("S", bound=ir.Stmt)
R = TypeVar("R")

_MOST_STEPS, _LARGE = 100_000, 10_000
_active: ContextVar[IRBuilder | None] = ContextVar("builder", default=None)


class IRBuilder:
    """While it is entered, frames and statements go to it; `get()` then gives the result."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.bindings: list[ir.Bind] = []
        self.expansions = 0  # of inline functions, one inside another
        self.views: list[tuple[ir.Tensor, ir.Tensor]] = []  # each with what it is a view of
        self.hooks: Any = None  # the language variant, while the parser drives this
        self.recovery: Any = None  # while the parser is looking for every mistake
        self.facts, self.facts_know = Facts(), 0  # of so many bindings
        self.result: ir.Function | None = None
        self._steps = 0

    def spend(self, steps: int = 1) -> None:
        """Ends a build that would go on for hours."""
        self._steps += steps
        if self._steps > _MOST_STEPS:
            message = f"written out, this function has over {_MOST_STEPS:,} statements"
            raise error("too-large", message, help="use a loop that runs in the kernel")

    def __enter__(self) -> Self:
        self._tokens = _active.set(self), tracker.set(Tracker(sys._getframe(1)))
        return self

    def __exit__(self, *_: object) -> None:
        _active.reset(self._tokens[0])
        tracker.reset(self._tokens[1])

    def line_trace_scope(self) -> AbstractContextManager[None]:
        """Record each statement's source line, which is done outside this scope too."""
        return nullcontext()

    def get(self) -> ir.Function:
        if self.result is None:
            raise error("bad-call", "no function has been finished in this builder")
        return self.result


def recorded(program: R) -> R:
    """While a file is being checked, everything that it builds is kept."""
    if found := collection.get():
        found.built.append(Built(program, factory_calls()))
    return program


def current_builder() -> IRBuilder:
    if (builder := _active.get()) is None:
        hint = "use it in a `@T.function`, or under `with IRBuilder(), T.function_():`"
        raise error("bad-call", "this builds a statement, but nothing is being built", help=hint)
    return builder


def is_building() -> bool:
    return bool((builder := _active.get()) and builder.frames)


def current_frame() -> Frame:
    if not (frames := current_builder().frames):
        raise error("bad-call", "a statement needs a function", help="open `T.function_()` first")
    return frames[-1]


def known_facts() -> Facts:
    """What the bindings so far say about integers."""
    builder = current_builder()
    for bind in builder.bindings[builder.facts_know :]:
        builder.facts.bind(bind.var, bind.value)
    builder.facts_know = len(builder.bindings)
    return builder.facts


def folded(expr: ir.Expr) -> ir.Expr:
    """A constant in place of `expr`, if the bindings so far make it one."""
    if isinstance(expr, ir.IntImm) or not is_integer(expr):
        return expr
    simpler = simplify(expr, known_facts() if is_building() else None)
    return simpler if isinstance(simpler, ir.IntImm) else expr


def _is_large(part: ir.Node) -> bool:
    return isinstance(part, ir.Expr) and part.written_size > _LARGE // 2


def emit(stmt: S) -> S:
    """Append `stmt` to the body that is being built."""
    builder = current_builder()
    builder.spend()
    if stmt.written_size > _LARGE and any(map(_is_large, stmt.under)):
        bindings, stmt = with_repeats_named(stmt)
        for each in bindings:
            emit(each)
    current_frame().body.append(stmt)
    if isinstance(stmt, ir.Bind):
        builder.bindings.append(stmt)
    # An expression made outside the function, such as `2 * n`, belongs to its first use.
    return inherit_location(stmt, stmt.loc)


def report(problem: Exception) -> None:
    """Raise `problem`, or record it if the build can go on."""
    if (recovery := current_builder().recovery) is None:
        raise problem
    recovery.record(problem)


def forget(name: str) -> None:
    current_frame().scope.bind(name, Binding(LOST, None))


def unknown(dtype: ir.DType) -> ir.Expr:
    return ir.Call(UNKNOWN, (ir.StringImm(""),), dtype)


def perform(call: ir.Call) -> ir.Evaluate:
    """An operator with no result is a statement wherever it is called, plain helpers included."""
    stmt = ir.Evaluate(call)
    return emit(stmt) if _active.get() else stmt


@contextmanager
def no_statements(reason: str) -> Iterator[None]:
    """Refuse what an inline function emits here, unless that is harmless wherever it runs."""
    builder = _active.get()
    body = builder.frames[-1].body if builder and builder.frames else []
    before = len(body)
    yield
    for stmt in body[before:]:
        is_pure = isinstance(stmt, ir.Bind) and not stmt.value.effects & ir.Effect.PINNED
        if not (is_pure or isinstance(stmt, ir.DeclTensor) or is_unknown(stmt)):
            message = f"this statement is part of an operand, but {reason}"
            raise error("unsupported-syntax", message, stmt.loc, help="call it under an `if`")


class Frame:
    """One body under construction. A subclass says, in `finish`, what to make of it."""

    SCOPE: type[Scope] = Scope

    def __init__(self) -> None:
        self.loc = building_location()
        self.body: list[ir.Stmt] = []
        self.closes_with_parent = False
        self.is_expanding = False  # whether an inline function is writing straight into this body

    def __enter__(self) -> Any:
        frames = current_builder().frames
        self.scope: Scope = self.SCOPE(frames[-1].scope if frames else None)
        frames.append(self)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        frames = current_builder().frames
        if failure:
            del frames[frames.index(self) :]
            return
        while frames[-1].closes_with_parent and frames[-1] is not self:
            frames[-1].__exit__(None)
        frames.pop()
        self.scope.close(self.body[-1] if self.body else None)
        for problem, outer in self.scope.lost_values() if isinstance(self.scope, LoopScope) else ():
            report(problem)
            stale = [outer.value] if outer and isinstance(outer.value, ir.Var) else []
            self.body.append(ir.Evaluate(ir.Call(UNKNOWN, (ir.StringImm(""), *stale), ir.VOID)))
        self.finish(ir.SeqStmt(tuple(self.body), loc=self.loc))

    def finish(self, body: ir.SeqStmt) -> None:
        raise NotImplementedError


class _Captured(Frame):
    def finish(self, body: ir.SeqStmt) -> None:
        self.result = body


def capture(action: Callable[[], R], loc: Location | None = None) -> tuple[ir.SeqStmt, R]:
    """The statements that `action` builds, apart from any function that is being built.

    They, and its errors, are placed at `loc` if that is given.
    """
    token = _active.set(IRBuilder())
    try:
        with placed_at(loc), (frame := _Captured()):
            value = action()
    finally:
        _active.reset(token)
    return frame.result, value
