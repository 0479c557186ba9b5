"""Chooses which statements share a loop nest, and which temporaries need no memory."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tirx import ir
from tirx.stencil.language import Order
from tirx.stencil.model import Assign, Extent, Interval, Offset, Program, Storage, units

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
            for load in (*stmt.places, *stmt.reads):
                storage = program.fields[load.tensor]
                is_fixed = all(isinstance(index, ir.IntImm) for index in load.indices)
                if not is_fixed or storage.offsets(load)[2]:
                    self.stored.add(storage)

    def groups(self, interval: Interval, order: Order) -> list[Group]:
        if not interval.body:
            return []
        if whole := self.group(interval.body, order):
            return [whole]
        runs: list[list[Assign]] = []
        for unit in units(interval.body):
            if runs and self.group([*runs[-1], *unit], order, repeats=False):
                runs[-1] += unit
            else:
                runs.append(unit)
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
        kept = [stmt for stmt in body if stmt.target not in private or stmt.loops]
        shapes = {(_axes(stmt, order), stmt.extent) for stmt in kept} or {("IJK", Extent())}
        (axes, extent), written = min(shapes), {stmt.target for stmt in kept} - private
        if len(shapes) > 1 or (private and axes != "IJK" and kept):
            return None
        group = Group(list(body), private, axes, extent)
        needed: dict[Storage, set[Offset]] = defaultdict(set)
        for stmt in reversed(body):
            is_repeated = stmt.target in private and not stmt.loops
            offsets = group.offsets[stmt] = sorted(needed[stmt.target]) if is_repeated else [(0, 0)]
            if stmt.loops and needed[stmt.target] - {(0, 0)}:
                return None
            if len(offsets) > _MOST_REPEATS:
                return None
            if stmt.replaces_all:
                needed[stmt.target] = set()
            for read, (i, j, k) in self.reads[stmt]:
                reached = {(i + di, j + dj) for di, dj in offsets}
                is_other_level = k != 0 and order is Order.PARALLEL
                if read in written and (reached - {(0, 0)} or (reached and is_other_level)):
                    return None
                # What only a region needs beyond the domain cannot be worked out everywhere.
                if stmt.regions and read in private and (reached - {(0, 0)} or any(extent)):
                    return None
                needed[read] |= reached
        return group
