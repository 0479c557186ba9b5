"""Tells the races that need an atomic from those that need a barrier.

An update reads an element and then writes it, as `A[i] += x` does. If several threads update one
element at once, all but one of the updates are lost, wherever a barrier is put.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tirx import ir
from tirx.diagnostics import Diagnostic, Location
from tirx.diagnostics.facts import LostUpdate, Race

_ANY_ORDER = (ir.Add, ir.Sub, ir.Min, ir.Max, ir.BitwiseAnd, ir.BitwiseOr, ir.BitwiseXor)
_FOR_A_SUM = (
    "several threads update this element at once: use an atomic, such as "
    "`T.cuda.atomic_add`, or give each its own element"
)
_FOR_THE_REST = (
    "several threads update this element at once: use an atomic, such as "
    "`T.ptx.red` or `T.cuda.atomic_cas`, or combine their values first and let one thread write"
)


@dataclass(frozen=True, eq=False)
class _Update:
    store: ir.TensorStore
    loads: tuple[ir.TensorLoad, ...]  # of the element that it stores

    def is_reduction(self, loop: ir.Node) -> bool:
        """Whether the order of the loop's iterations is of no matter to it."""
        loads = (each for each in ir.find(loop, ir.TensorLoad) if each.tensor is self.store.tensor)
        return isinstance(self.store.value, _ANY_ORDER) and all(
            any(each is own for own in self.loads) for each in loads
        )


def with_lost_updates(findings: Iterable[Diagnostic], program: ir.Node) -> list[Diagnostic]:
    findings = list(findings)
    races = [
        (each, each.facts)
        for each in findings
        if isinstance(each.facts, Race) and not each.facts.is_with_copy and each.related
    ]
    if not races:
        return findings
    updates: dict[Location | None, _Update] = {
        node.loc: update for update in _updates(program) for node in (update.store, *update.loads)
    }
    loops = {loop.loc: loop for loop in ir.find(program, ir.For | ir.While)}
    lost = set()
    for found, race in races:
        if (update := updates.get(found.loc)) and update is updates.get(found.related[0].loc):
            # In a scan or a butterfly, the threads take turns at an element from step to step.
            loop = loops.get(found.related[1].loc) if race.is_loop_carried else None
            if loop is None or update.is_reduction(loop):
                lost.add(update)

    def advised(found: Diagnostic) -> Diagnostic:
        if not any(found is each for each, _ in races):
            return found
        if not {updates.get(found.loc), updates.get(found.related[0].loc)} <= lost:
            return found
        store = updates[found.loc].store
        return replace(
            found,
            help=_FOR_A_SUM if isinstance(store.value, ir.Add | ir.Sub) else _FOR_THE_REST,
            related=found.related[:1],
            facts=LostUpdate(str(store.tensor.dtype), store.tensor.scope),
        )

    return list(map(advised, findings))


def _updates(program: ir.Node) -> Iterator[_Update]:
    """The load is in the store's own block, or decides on it, so the same threads do both."""
    conditions = {each.then_case: each.condition for each in ir.find(program, ir.If)}
    for block in ir.find(program, ir.SeqStmt):
        read = list(ir.find(conditions[block], ir.TensorLoad)) if block in conditions else []
        for stmt in block.seq:
            if isinstance(stmt, ir.Bind | ir.TensorStore):
                read += ir.find(stmt.value, ir.TensorLoad)
            if isinstance(stmt, ir.TensorStore) and stmt.tensor.scope != "local":
                if loads := tuple(each for each in read if _is_same_element(each, stmt)):
                    yield _Update(stmt, loads)
                read = [each for each in read if not _is_same_element(each, stmt)]


def _is_same_element(load: ir.TensorLoad, store: ir.TensorStore) -> bool:
    """All the accesses of a tile operation have one place, so they cannot be told apart."""
    return (
        load.tensor is store.tensor
        and load.loc != store.loc
        and ir.structural_equal(load.indices, store.indices)
    )
