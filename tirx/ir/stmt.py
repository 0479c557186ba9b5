"""Statements. A definition is visible from the next statement to the end of its block."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum

from tirx.diagnostics import error
from tirx.ir.dtype import BOOL
from tirx.ir.expr import Call, Expr, IntImm, PointerType, Tensor, Var, access_type, expect
from tirx.ir.node import Binds, Node, node, set_field
from tirx.ir.ops import UNKNOWN, Effect
from tirx.ir.templates import filled


class Stmt(Node):
    __slots__ = ()


@node
class SeqStmt(Stmt):
    """Statements in order. A nested one is spliced in, so a rule can return several or none."""

    seq: tuple[Stmt, ...] = ()

    def __post_init__(self) -> None:
        if type(self.seq) is tuple and SeqStmt not in map(type, self.seq):
            return
        parts = (stmt.seq if isinstance(stmt, SeqStmt) else (stmt,) for stmt in self.seq)
        set_field(self, "seq", tuple(stmt for part in parts for stmt in part))

    def __getitem__(self, at: int) -> Stmt:
        return self.seq[at]

    def __len__(self) -> int:
        return len(self.seq)

    def __bool__(self) -> bool:
        return True  # as any node is, though it be empty


@node
class Bind(Stmt):
    """Name the value that an expression has at this point."""

    var: Binds[Var]
    value: Expr

    def __post_init__(self) -> None:
        if self.var.ty != self.value.ty:
            expect(False, f"`{self.var}` is {self.var.dtype}, not {self.value.dtype}", self)


@node
class AllocTensor(Stmt):
    """New storage with unspecified contents."""

    tensor: Binds[Tensor]


@node
class DeclTensor(Stmt):
    """A view of the storage that `data` points at."""

    tensor: Binds[Tensor]
    data: Expr

    def __post_init__(self) -> None:
        pointer = self.data.ty
        if not isinstance(pointer, PointerType):
            raise error("type-mismatch", "a view needs a pointer, such as `A.data`", self.loc)
        message = f"the view says {self.tensor.scope} memory, but its pointer is to {pointer.scope}"
        expect(pointer.scope == self.tensor.scope, message, self)


@node
class TensorStore(Stmt):
    tensor: Tensor
    indices: tuple[Expr, ...]
    value: Expr

    def __post_init__(self) -> None:
        ty = access_type(self.tensor, self.indices, self.loc)
        if ty is not self.value.ty:
            expect(False, f"`{self.tensor}` takes {ty} here, not {self.value.dtype}", self)


@node
class Evaluate(Stmt):
    """Evaluate an expression for its effects."""

    value: Expr


def _check_condition(stmt: If | While | AssertStmt) -> None:
    expect(stmt.condition.ty is BOOL, f"the condition is {stmt.condition.dtype}, not bool", stmt)


@node
class If(Stmt):
    condition: Expr
    then_case: SeqStmt
    else_case: SeqStmt

    def __post_init__(self) -> None:
        _check_condition(self)


class ForKind(Enum):
    """Each value is the loop's name in a script."""

    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unroll"


@node
class For(Stmt):
    """Run `body` for each `var` in Python's `range(begin, end, step)`, which is evaluated once."""

    var: Binds[Var]
    begin: Expr
    end: Expr
    step: Expr
    body: SeqStmt
    kind: ForKind = ForKind.SERIAL

    def __post_init__(self) -> None:
        ty = self.var.dtype
        counts = ty.is_int and ty.lanes == 1 and ty.bits >= 32
        expect(counts, f"a loop counts in 32-bit or 64-bit integers, not in {ty}", self)
        same = self.begin.ty is ty and self.end.ty is ty and self.step.ty is ty
        expect(same, "a loop's variable and bounds have one type", self)
        if isinstance(self.step, IntImm) and self.step.value == 0:
            raise error("bad-call", "a loop's step cannot be 0", self.loc)


@node
class While(Stmt):
    condition: Expr
    body: SeqStmt

    def __post_init__(self) -> None:
        _check_condition(self)


class Jump(Stmt):
    __slots__ = ()


class Break(Jump):
    __slots__ = ()


class Continue(Jump):
    __slots__ = ()


@node
class Return(Jump):
    """End the function or, inside a kernel, the thread."""

    value: Expr | None = None


@node
class AssertStmt(Stmt):
    """With `is_assumed`, a promise: the simulator verifies it, and compiled code need not.

    With `values`, the message is a template for them. They are evaluated only on failure.
    """

    condition: Expr
    message: str
    is_assumed: bool = False
    values: tuple[Expr, ...] = ()

    def __post_init__(self) -> None:
        _check_condition(self)
        if self.is_assumed and self.condition.effects & Effect.VISIBLE:
            message = "compiled code leaves an assumption out, so it cannot have an effect"
            raise error("bad-call", message, self.loc, help="give the operation's result a name")

    def failure(self, numbers: Sequence[float] = ()) -> str:
        """What to say when the condition is false, and `values` are `numbers`."""
        if self.values:
            return filled(self.message, numbers, [value.dtype for value in self.values])
        if self.is_assumed:
            return f"the assumption `{self.condition}` is false"
        return self.message or "the assertion is false"


@node
class LaunchConfig(Node):
    """Blocks in the grid and threads in a block, along x, y and z."""

    grid: tuple[Expr, ...]
    block: tuple[Expr, ...]
    cluster: tuple[int, ...] = ()  # blocks in each cluster
    dynamic_bytes: Expr | None = None  # of shared memory, if more than the kernel allocates
    limits: tuple[tuple[str, int], ...] = ()  # for the compiler, as `KernelAttributes` names them
    fields: tuple[str, ...] = ()  # of its other options, as `launch_options` names them
    values: tuple[Expr, ...] = ()  # of those

    @property
    def extents(self) -> tuple[Expr, ...]:
        """The grid, the block and any dynamic bytes."""
        return self.under[: len(self.under) - len(self.values)]

    @property
    def options(self) -> dict[str, Expr]:
        return dict(zip(self.fields, self.values, strict=True))

    @property
    def has_fixed_cluster(self) -> bool:
        """Or else the GPU chooses between two sizes, cluster by cluster."""
        return "preferred_cluster.x" not in self.fields


class RegionStmt(Stmt):
    """A body that runs somewhere else, or in some other way, than the code around it."""

    __slots__ = ()


@node
class DeviceEntry(RegionStmt):
    """Every thread of a launch runs `body`."""

    launch: LaunchConfig
    body: SeqStmt


@node
class Launch(Stmt):
    """Every thread of a launch runs the module's function `kernel`."""

    kernel: str
    launch: LaunchConfig
    args: tuple[Expr, ...]


def operands_of(stmt: Stmt) -> list[Expr]:
    """The expressions that it evaluates, in order. As in Python, a value comes before its place."""
    if isinstance(stmt, TensorStore):
        return [stmt.value, *stmt.indices]
    parts = (each.under if isinstance(each, LaunchConfig) else (each,) for each in stmt.under)
    return [expr for part in parts for expr in part if isinstance(expr, Expr)]


def ends_in_jump(block: SeqStmt) -> bool:
    return bool(block.seq) and isinstance(block.seq[-1], Jump)


def is_unknown(stmt: Stmt) -> bool:
    """Whether it stands for a statement that could not be built."""
    return isinstance(stmt, Evaluate) and isinstance(stmt.value, Call) and stmt.value.op is UNKNOWN
