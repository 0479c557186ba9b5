"""Chooses which statements share a loop nest, and which temporaries need no memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tirx.stencil.language import Order
from tirx.stencil.model import Assign, Extent, Interval, Offset, Program, Storage

_MOST_REPEATS = 13  # of one statement at each point: beyond this, memory is cheaper


@dataclass
class Group:
    """Statements that run one after another at each point.

    A `private` temporary is kept in scalars. Its statements run once for each offset at which it
    is needed, so neighbouring points repeat some work and never wait for each other.
    """

    body: list[Assign]
    private: set[Storage]
    axes: str = "IJK"
    extent: Extent = field(default_factory=Extent)
    offsets: dict[Assign, list[Offset]] = field(default_factory=dict)


def _axes(stmt: Assign, order: Order) -> str:
    """Those that it has to be repeated along."""
    axes = stmt.target.axes
    return axes if order is Order.PARALLEL or "K" in axes else axes + "K"


class Fusion:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.reads = {
            stmt: [(f := program.fields[load.tensor], f.offsets(load)) for load in stmt.reads]
            for stmt in program.statements
        }
        self.users: dict[Storage, set[Assign]] = defaultdict(set)
        self.stored = {
            each for each in program.fields.values() if each.is_argument or each.axes != "IJK"
        }
        for stmt, reads in self.reads.items():
            for storage in (stmt.target, *(read for read, _ in reads)):
                self.users[storage].add(stmt)
            self.stored.update(read for read, (_, _, k) in reads if k)
            for load in (*stmt.places, *stmt.reads):
                if any(index.CHILDREN for index in load.indices):  # a component chosen at run time
                    self.stored.add(program.fields[load.tensor])

    def groups(self, interval: Interval, order: Order) -> list[Group]:
        if not interval.body:
            return []
        if whole := self.group(interval.body, order):
            return [whole]
        runs: list[list[Assign]] = []
        for stmt in interval.body:
            if runs and self.group([*runs[-1], stmt], order, repeats=False):
                runs[-1].append(stmt)
            else:
                runs.append([stmt])
        return [self.group(run, order) or self.plain(run, order) for run in runs]

    def plain(self, body: Sequence[Assign], order: Order) -> Group:
        offsets = {stmt: [(0, 0)] for stmt in body}
        return Group(list(body), set(), _axes(body[0], order), body[0].extent, offsets)

    def group(self, body: Sequence[Assign], order: Order, repeats: bool = True) -> Group | None:
        """These as one, unless some point would need what another has yet to write."""
        inside = set(body)
        private = {
            s.target for s in body if s.target not in self.stored and self.users[s.target] <= inside
        }
        private = private if repeats else set()
        kept = [stmt for stmt in body if stmt.target not in private]
        shapes = {(_axes(stmt, order), stmt.extent) for stmt in kept} or {("IJK", Extent())}
        (axes, extent), written = min(shapes), {stmt.target for stmt in kept}
        if len(shapes) > 1 or (private and axes != "IJK" and kept):
            return None
        group = Group(list(body), private, axes, extent)
        needed: dict[Storage, set[Offset]] = defaultdict(set)
        for stmt in reversed(body):
            offsets = group.offsets[stmt] = (
                sorted(needed[stmt.target]) if stmt.target in private else [(0, 0)]
            )
            if len(offsets) > _MOST_REPEATS:
                return None
            if stmt.replaces_all:
                needed[stmt.target] = set()
            for read, (i, j, _) in self.reads[stmt]:
                reached = {(i + di, j + dj) for di, dj in offsets}
                if read in written and reached - {(0, 0)}:
                    return None
                needed[read] |= reached
        return group
