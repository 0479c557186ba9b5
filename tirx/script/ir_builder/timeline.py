"""Makes a load or an operation happen where Python evaluated it.

An expression is only a tree, and runs where a statement uses it: late, twice or never. The timeline
notes where each was made and what has been written since. When a block ends, those for which the
difference could be seen are bound to names where they were made. All others stay as they are.

An element that is used as a destination is a *place*, and is read anew wherever it is used.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Effect, Expr, Stmt
from tirx.ir.ops import UNKNOWN
from tirx.ir.stmt import operands_of
from tirx.ir.traversal import with_children

# A kind of memory, and the allocation in it if that is known.
Storage = tuple[str, ir.Tensor | None]

_ORDERED = Effect.READ | Effect.VISIBLE
_BEYOND_THE_THREAD: tuple[Storage, ...] = (("global", None), ("shared", None))
_ANYTHING = frozenset[Storage]((*_BEYOND_THE_THREAD, ("local", None)))
_CONDITIONAL = ir.Select | ir.And | ir.Or


@dataclass(eq=False)
class Block:
    """A body under construction. A *step* is a statement, with the allocations before it."""

    body: list[Stmt]
    is_loop: bool
    is_open: bool = True
    gives_a_value: bool = False  # which the block around it goes on to use
    steps: int = 0
    made: list[Expr] = field(default_factory=list)
    operations: dict[int, list[Expr]] = field(default_factory=lambda: defaultdict(list))  # by step
    unsettled: set[int] = field(default_factory=set)  # the steps that need bindings
    carried: set[Expr] = field(default_factory=set)  # made before this loop, and used in it


@dataclass(slots=True)
class _Origin:
    block: Block
    index: int  # in its body
    step: int
    operations_before: int  # in that step
    time: int
    reads: frozenset[Storage]
    is_used: bool = False
    is_stale: bool = False  # whether evaluating it at a use could differ


def _is_operation(expr: Expr) -> bool:
    """Whether it has an effect of its own. A choice is one with all that it may evaluate."""
    if isinstance(expr, _CONDITIONAL):
        return any(side.effects & Effect.VISIBLE for side in _sides(expr))
    return isinstance(expr, ir.Call) and bool(expr.op.effects & Effect.VISIBLE)


def _sides(choice: ir.Select | ir.And | ir.Or) -> tuple[Expr, ...]:
    return (choice.true_value, choice.false_value) if isinstance(choice, ir.Select) else (choice.b,)


class Timeline:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.places: set[Expr] = set()
        self._origins: dict[Expr, _Origin] = {}
        self._allocated: set[ir.Tensor] = set()
        self._time = 0
        self._written: dict[Storage | str, int] = {}  # when; a `str` is all of a kind of memory

    def note_expression(self, expr: Expr, operands: Iterable[Expr]) -> None:
        """`expr`, which reads memory or has an effect, has just been made."""
        if not self.blocks or (isinstance(expr, ir.Call) and expr.op is UNKNOWN):
            return
        block, reads = self.blocks[-1], frozenset[Storage]()
        if isinstance(expr, ir.TensorLoad):
            reads = frozenset((self._storage(expr.tensor),))
        for operand in operands:
            if operand.effects & _ORDERED:
                self.use(operand)
                more = known.reads if (known := self._origins.get(operand)) else _ANYTHING
                reads = reads | more if reads else more
        before = len(block.operations.get(block.steps, ()))
        if expr.effects & Effect.VISIBLE and _is_operation(expr):
            block.operations[block.steps].append(expr)
            self._write(self._changed_by(expr.args) if isinstance(expr, ir.Call) else ())
        origin = _Origin(block, len(block.body), block.steps, before, self._time, reads)
        self._origins[expr] = origin
        block.made.append(expr)

    def note_statement(self, stmt: Stmt) -> None:
        """A simple statement is about to be added. A frame uses its operands as it is entered."""
        for operand in operands_of(stmt):
            self.use(operand)
        match stmt:
            case ir.AllocTensor():
                self._allocated.add(stmt.tensor)
            case ir.TensorStore():
                self._write((self._storage(stmt.tensor),))
            case ir.Launch():
                self._write(_BEYOND_THE_THREAD)

    def use(self, expr: Expr) -> None:
        if (origin := self._origins.get(expr)) is None:
            return
        home, has_effect = origin.block, bool(expr.effects & Effect.VISIBLE)
        if not home.is_open:
            if has_effect and not home.gives_a_value:
                message = "this uses the result of an operation in a block that has ended"
                hint = "declare a mutable scalar before that block, and assign the result to it"
                raise error("out-of-scope", message, help=hint, related=[(expr.loc, "it is here")])
            return
        is_late = home is not self.blocks[-1] or home.steps != origin.step
        if (has_effect and (is_late or origin.is_used)) or self._is_overwritten(origin):
            self._mark_stale(expr, is_late)
        elif home is not self.blocks[-1]:
            inner = self.blocks[self.blocks.index(home) + 1 :]
            if loop := next((block for block in inner if block.is_loop), None):
                loop.carried.add(expr)
        origin.is_used = True

    def _mark_stale(self, expr: Expr, is_late: bool = True) -> None:
        """Within its own step, that matters only if the step turns out to be unsettled."""
        if (origin := self._origins.get(expr)) is not None:
            origin.is_stale = True
            if is_late:
                origin.block.unsettled.add(origin.step)

    def _storage(self, tensor: ir.Tensor) -> Storage:
        return tensor.scope.partition(".")[0], tensor if tensor in self._allocated else None

    def _changed_by(self, args: tuple[Expr, ...]) -> Iterator[Storage]:
        yield from _BEYOND_THE_THREAD  # if only by waiting for other threads
        for arg in args:
            if getattr(arg.ty, "scope", None) == "local":
                tensor = arg.tensor if isinstance(arg, ir.AddressOf | ir.TensorData) else arg
                yield self._storage(tensor) if isinstance(tensor, ir.Tensor) else ("local", None)

    def _write(self, written: Iterable[Storage]) -> None:
        self._time += 1
        for storage in written:
            self._written[storage] = self._written[storage[0]] = self._time

    def _is_overwritten(self, origin: _Origin) -> bool:
        return origin.time < self._time and any(
            self._written.get(key, 0) > origin.time
            for kind, tensor in origin.reads
            for key in ((kind,) if tensor is None else ((kind, tensor), (kind, None)))
        )

    def close(self) -> None:
        """End the innermost block, and put into its body the bindings that it needs."""
        block = self.blocks.pop()
        block.is_open = False
        for expr in block.carried:  # the next iteration comes after all of this one's writes
            if self._is_overwritten(self._origins[expr]):
                self._mark_stale(expr)
        if block.operations:
            heads = dict(enumerate(s for s in block.body if not isinstance(s, ir.AllocTensor)))
            for step in block.operations:
                if not self._is_in_order(block, step, heads.get(step)):
                    block.unsettled.add(step)
        if block.unsettled:
            _bind(block.body, {expr: self._origins[expr].index for expr in self._to_bind(block)})

    def _is_in_order(self, block: Block, step: int, stmt: Stmt | None) -> bool:
        """Whether `stmt` does each operation of its step once, and all in Python's order."""
        operations, done = block.operations[step], 0
        seen: dict[Expr, int] = {}  # after how many operations
        stack = [(operand, False) for operand in reversed(operands_of(stmt))] if stmt else []
        while stack:
            expr, is_ready = stack.pop()
            origin = self._origins.get(expr)
            if origin is None or origin.block is not block or origin.step != step:
                continue
            if expr in seen:
                if expr.effects & Effect.VISIBLE or (origin.is_stale and seen[expr] != done):
                    return False
            elif not is_ready:
                stack += [(expr, True), *((part, False) for part in reversed(expr.under))]
            elif expr not in self.places:
                seen[expr], is_operation = done, _is_operation(expr)
                if is_operation or isinstance(expr, ir.TensorLoad | _CONDITIONAL):
                    if origin.operations_before != done:
                        return False
                done += is_operation
        return done == len(operations)

    def _to_bind(self, block: Block) -> list[Expr]:
        """What is stale in the unsettled steps, and their operations, in the order of making."""
        chosen: list[Expr] = []
        guarded: set[Expr] = set()  # what `T.if_then_else` and the like may skip
        for expr in reversed(block.made):
            if (origin := self._origins[expr]).step not in block.unsettled:
                continue
            if expr in self.places or isinstance(expr, ir.AddressOf | ir.Ramp):
                for part in expr.under if origin.is_stale else ():  # it has to keep its form
                    self._mark_stale(part)
            elif origin.is_stale or (_is_operation(expr) and expr not in guarded):
                guarded.discard(expr)
                if expr.ty is not ir.VOID:
                    chosen.append(expr)
            if expr in guarded:
                guarded.update(expr.under)
            elif isinstance(expr, _CONDITIONAL):
                guarded.update(_sides(expr))
        return chosen[::-1]


def _bind(body: list[Stmt], indices: dict[Expr, int]) -> None:
    """Evaluate each expression once, before the statement at its index."""
    operations = [expr for expr in indices if _is_operation(expr)]
    users = [*body, *(part for each in operations for part in each.under)]
    used = set(ir.walk(ir.SeqStmt(tuple(users))))
    before: dict[int, list[Stmt]] = defaultdict(list)
    named: dict[ir.Node, ir.Node] = {}
    for expr, index in indices.items():
        if expr not in used and not _is_operation(expr):
            continue
        value = ir.fold(expr, with_children, named)
        assert isinstance(value, Expr)
        if expr not in used:
            before[index].append(ir.Evaluate(value, loc=expr.loc))
        elif value.effects & _ORDERED:
            named[expr] = var = ir.Var("held", value.ty, loc=expr.loc)
            before[index].append(ir.Bind(var, value, loc=expr.loc))
    if not before:
        return
    settled: list[Stmt] = body[: (first := min(before))]
    for index in range(first, len(body)):
        settled += [*before[index], ir.fold(body[index], with_children, named)]  # type: ignore[list-item]
    body[:] = [*settled, *before[len(body)]]
