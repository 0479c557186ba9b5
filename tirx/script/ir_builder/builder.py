"""The builder: a stack of frames, each collecting the statements of one body."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from tirx import ir
from tirx.arith import Facts, simplify
from tirx.arith.facts import is_integer
from tirx.diagnostics import error
from tirx.diagnostics.collection import Built, collection
from tirx.diagnostics.location import Location, Tracker, building_location, placed_at, tracker
from tirx.diagnostics.python_errors import factory_calls
from tirx.ir import precision
from tirx.ir.classic import CLASSIC
from tirx.ir.expr import observed_by, observer
from tirx.ir.node import inherit_location, set_field
from tirx.ir.operators import integer
from tirx.ir.ops import UNKNOWN
from tirx.ir.traversal import with_children
from tirx.script.ir_builder.containers import Containers
from tirx.script.ir_builder.repeats import with_repeats_named
from tirx.script.ir_builder.scopes import LOST, Binding, LoopScope, Scope
from tirx.script.ir_builder.timeline import Block, Timeline

S = TypeVar("S", bound=ir.Stmt)
R = TypeVar("R")

_MOST_STEPS = 100_000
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
        self.timeline, self.containers = Timeline(), Containers()
        self.scalars: set[ir.Expr] = set()  # the loads that stand for mutable scalars
        self.owners: dict[int, object] = {}  # the containers that they were first put in, by id
        self._steps = 0

    def spend(self, steps: int = 1) -> None:
        """Ends a build that would go on for hours."""
        self._steps += steps
        if self._steps > _MOST_STEPS:
            message = f"written out, this function has over {_MOST_STEPS:,} statements"
            raise error("too-large", message, help="use a loop that runs in the kernel")

    def __enter__(self) -> Self:
        self._entered = ExitStack()
        self._entered.callback(tracker.reset, tracker.set(Tracker(sys._getframe(1))))
        self._entered.enter_context(self.active(is_script=True))
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()

    @contextmanager
    def active(self, is_script: bool) -> Iterator[None]:
        """A script's expressions mean what Python's do. The compiler's own are only trees."""
        tokens = _active.set(self), precision.sources.set({} if is_script else None)
        try:
            with observed_by(self.timeline.note_expression if is_script else None):
                yield
        finally:
            _active.reset(tokens[0])
            precision.sources.reset(tokens[1])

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


def is_classic() -> bool:
    """Whether a function in classic TVMScript is being built."""
    return is_building() and CLASSIC in getattr(current_builder().frames[0], "attrs", ())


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


def constant_integer(value: Any, what: str) -> int:
    """A number that has to be known when the function is built. `what` names it in the error."""
    return integer(folded(ir.as_expr(value)), what)


def emit(stmt: S) -> S:
    """Append `stmt` to the body that is being built."""
    builder, frame = current_builder(), current_frame()
    builder.spend()
    if observer.get():
        if isinstance(stmt, ir.AllocTensor | ir.DeclTensor):
            _fix_type(stmt.tensor)
        builder.timeline.note_statement(stmt)
    frame.body.append(stmt)
    frame.block.steps += not isinstance(stmt, ir.AllocTensor)
    if isinstance(stmt, ir.Bind):
        builder.bindings.append(stmt)
    # An expression made outside the function, such as `2 * n`, belongs to its first use.
    return inherit_location(stmt, stmt.loc)


def named(name: str, value: ir.Expr) -> ir.Var:
    """The value that an expression has now."""
    var = emit(ir.Bind(ir.Var(name, value.ty), value)).var
    if isinstance(value.ty, ir.DType) and precision.untyped_parts(value):
        precision.note_source(var, value)
    return var


def _fix_type(tensor: ir.Tensor) -> None:
    """A tensor keeps its shape and layout when the memory that they were read from changes."""
    if ir.contains(tensor.ty, ir.TensorLoad | ir.Call):
        set_field(tensor, "ty", _fixed(tensor.ty))


def _fixed(part: Any) -> Any:
    if not isinstance(part, ir.Expr):
        return with_children(part, [*map(_fixed, part.under)])
    return named("size", part) if part.effects & (ir.Effect.READ | ir.Effect.VISIBLE) else part


def as_place(element: ir.TensorLoad) -> ir.TensorLoad:
    """Note that `element` is a destination, and so stands for the memory and not for one value."""
    if builder := _active.get():
        builder.timeline.places.add(element)
    return element


def as_scalar(cell: ir.TensorLoad) -> ir.TensorLoad:
    """Note that `cell` stands for a mutable scalar: assigning to what holds it is a store."""
    if builder := _active.get():
        builder.scalars.add(cell)
    return as_place(cell)


def check_containers() -> None:
    """Refuse a change that was made under a run-time branch or loop to a list from outside it."""
    for problem in current_builder().containers.changes(current_frame().depth):
        report(problem)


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


class Frame:
    """One body under construction. A subclass says, in `finish`, what to make of it."""

    SCOPE: type[Scope] = Scope
    IS_CONTROL = False  # whether the kernel decides how often its body runs

    def __init__(self) -> None:
        self.loc = building_location()
        self.body: list[ir.Stmt] = []
        self.closes_with_parent = False
        self.is_expanding = False  # whether an inline function is writing straight into this body

    def __enter__(self) -> Any:
        builder = current_builder()
        outer = builder.frames[-1] if builder.frames else None
        if outer and self.IS_CONTROL:
            check_containers()
        self.scope: Scope = self.SCOPE(outer.scope if outer else None)
        self.depth: int = (outer.depth if outer else 0) + self.IS_CONTROL
        self.block = Block(self.body, is_loop=isinstance(self.scope, LoopScope))
        builder.frames.append(self)
        builder.timeline.blocks.append(self.block)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        builder = current_builder()
        frames = builder.frames
        if failure:
            at = frames.index(self)
            for frame in frames[at:]:
                frame.block.is_open = False
            del frames[at:], builder.timeline.blocks[at:]
            return
        while frames[-1].closes_with_parent and frames[-1] is not self:
            frames[-1].__exit__(None)
        if self.IS_CONTROL:
            check_containers()
        frames.pop()
        self.scope.close(self.body[-1] if self.body else None)
        with observed_by(None):
            builder.timeline.close()
            lost = self.scope.lost_values() if isinstance(self.scope, LoopScope) else ()
            for problem, outer in lost:
                report(problem)
                stale = [outer.value] if outer and isinstance(outer.value, ir.Var) else []
                self.body.append(ir.Evaluate(ir.Call(UNKNOWN, (ir.StringImm(""), *stale), ir.VOID)))
            body = ir.SeqStmt(tuple(self.body), loc=self.loc)
            self.finish(body if frames else with_repeats_named(body))

    def finish(self, body: ir.SeqStmt) -> None:
        raise NotImplementedError


class _Captured(Frame):
    def finish(self, body: ir.SeqStmt) -> None:
        self.result = body


class _Conditional(_Captured):
    IS_CONTROL = True


def apart(action: Callable[[], Any], is_conditional: bool = False) -> tuple[ir.SeqStmt, Any]:
    """The statements that `action` builds and its value, for the caller to put in their place."""
    with _Conditional() if is_conditional else _Captured() as frame:
        frame.block.gives_a_value = True
        if is_expression := isinstance(value := action(), ir.Expr):
            emit(ir.Evaluate(value))
    if not is_expression:
        return frame.result, value
    *statements, last = frame.result.seq
    return frame.result.replace(seq=tuple(statements)), last.value


def splice(statements: ir.SeqStmt) -> None:
    """Append statements that were built `apart`."""
    with observed_by(None):
        for stmt in statements.seq:
            emit(stmt)


def capture(
    action: Callable[[], R], loc: Location | None = None, *, is_script: bool = False
) -> tuple[ir.SeqStmt, R]:
    """The statements that `action` builds, apart from any function that is being built.

    They, and its errors, are placed at `loc` if that is given.
    """
    with IRBuilder().active(is_script), placed_at(loc):
        if is_script:
            return apart(action)
        with _Captured() as frame:
            value = action()
    return frame.result, value
