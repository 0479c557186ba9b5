"""What only classic TVMScript has. The first passes turn all of it into the core language."""

from __future__ import annotations

from tirx.ir.expr import Expr, Tensor
from tirx.ir.node import Binds, Node, node
from tirx.ir.ops import Effect, Op
from tirx.ir.stmt import Bind, For, SeqStmt, Stmt

CLASSIC = "tirx.classic"  # an attribute: the function is written, and printed, in that language
FROM_SCHEDULE = "from_legacy_te_schedule"

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
VIRTUAL_AXES = ("vthread", "vthread.x", "vthread.y", "vthread.z", "cthread")

STORAGE_SYNC = Op("tvm_storage_sync", Effect.DEVICE | Effect.SYNC)  # (scope)


@node
class ThreadLoop(For):
    """A loop whose iterations are threads. Those over one axis of a kernel share their threads."""

    thread: str = ""


@node
class Block(Stmt):
    name: str
    body: SeqStmt


@node
class BlockAxis(Bind):
    """A coordinate of its block. `kind` is "spatial", "reduce", "scan" or "opaque"."""

    begin: Expr
    end: Expr
    kind: str


@node
class Where(Stmt):
    """The block that it is in runs only if this holds."""

    condition: Expr


@node
class Init(Stmt):
    """Runs when every reduction axis of its block is at its beginning."""

    body: SeqStmt


@node
class MatchRegion(Stmt):
    """A name for the part of `source` that has its corner at `starts`, along the last axes."""

    tensor: Binds[Tensor]
    source: Tensor
    starts: tuple[Expr, ...]


def is_launched(stmt: Node) -> bool:
    """Whether it is a loop over real threads or blocks."""
    return isinstance(stmt, ThreadLoop) and stmt.thread not in VIRTUAL_AXES


def is_thread(stmt: Node) -> bool:
    """Whether it is a loop over the threads of a block."""
    return isinstance(stmt, ThreadLoop) and stmt.thread in THREAD_AXES
