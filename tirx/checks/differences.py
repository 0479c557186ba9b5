"""Constructs that misbehave on the reference compiler. The builder notes a few more itself."""

from collections.abc import Iterator

from tirx import ir
from tirx.diagnostics import Diagnostic
from tirx.diagnostics.collection import differs
from tirx.ir import Effect


def reference_differences(function: ir.Function) -> Iterator[Diagnostic]:
    regions = (stmt for stmt in ir.statements(function) if isinstance(stmt, ir.DeviceEntry))
    on_device = {node for region in regions for node in ir.walk(region.body)}
    for node in ir.walk(function.body):
        match node:
            case ir.For(step=ir.IntImm(value=step)) if step < 0:
                yield differs(
                    "a loop that counts down never runs", "count up, and subtract", node.loc
                )
            case ir.For() if node in on_device and _changes_its_bound(node):
                yield differs(
                    "this bound is read again on every iteration", "give it a name first", node.loc
                )
            case ir.And() | ir.Or() if node.b.effects & Effect.TRAP and not (
                on_device or function.is_private
            ):
                yield differs(
                    "the CPU divides even when the left side decides", "use a nested `if`", node.loc
                )
            case ir.SeqStmt():
                yield from _swaps(node)


def _loaded(*roots: ir.Node) -> list[ir.TensorLoad]:
    return [node for root in roots for node in ir.find(root, ir.TensorLoad)]


def _changes_its_bound(loop: ir.For) -> bool:
    stores = [stmt for stmt in ir.statements(loop.body) if isinstance(stmt, ir.TensorStore)]
    return any(_is_same(store, load) for store in stores for load in _loaded(loop.end, loop.step))


def _is_same(store: ir.TensorStore, load: ir.TensorLoad) -> bool:
    return store.tensor is load.tensor and ir.structural_equal(store.indices, load.indices)


def _swaps(block: ir.SeqStmt) -> Iterator[Diagnostic]:
    """`a, b = b, a` is built as two bindings and two stores, all at one place."""
    held: dict[ir.Node, ir.Bind] = {}
    done: list[ir.TensorStore] = []
    for stmt in block.seq:
        if isinstance(stmt, ir.Bind) and stmt.var.name == "held":
            held[stmt.var] = stmt
        elif isinstance(stmt, ir.TensorStore):
            done = [store for store in done if store.loc == stmt.loc]
            values = (held[var].value for var in ir.free_vars(stmt.value) if var in held)
            if any(_is_same(store, load) for load in _loaded(*values) for store in done):
                yield differs(
                    "these stores happen in turn, so nothing is swapped",
                    "use a temporary",
                    stmt.loc,
                )
            done.append(stmt)
