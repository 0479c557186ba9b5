"""What a skeleton does not show, and which findings that casts doubt on."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from tirx import ir
from tirx.analysis.accesses import UNKNOWN
from tirx.checks.calls import is_fence, orders_threads, positions, works_on_tiles
from tirx.diagnostics import Diagnostic, Location
from tirx.ir import Tensor

Place = Location | None


@dataclass
class Doubts:
    """A position counts a kernel's statements. All those in one loop have the same."""

    escaped: set[Tensor]  # those that an address of unknown origin may be in
    omitted: set[ir.Node] = field(default_factory=set)
    runs_at: dict[ir.Node, Place] = field(default_factory=dict)  # for a part of a statement
    written: set[Tensor] = field(default_factory=set)  # by what was left out
    roots_at: dict[Place, set[Tensor]] = field(default_factory=lambda: defaultdict(set))
    stores: set[Place] = field(default_factory=set)
    indirect: set[Place] = field(default_factory=set)  # of the instructions that work on tiles
    reads_metadata: set[Place] = field(default_factory=set)  # sparse products; theirs is made up
    waits: bool = False  # something that threads wait at was left out, or replaced by a barrier
    uses_scalars: bool = False
    position: int = 0
    _kernel: int = 0
    _positions: dict[Place, set[tuple[int, int]]] = field(default_factory=lambda: defaultdict(set))
    _orderings: dict[int, list[int]] = field(default_factory=dict)  # left out, in each kernel
    _fences: dict[int, list[int]] = field(default_factory=dict)  # kept; one may pair with those

    def start_kernel(self) -> None:
        self._kernel += 1

    def touched(self, loc: Place, root: Tensor) -> None:
        self.roots_at[loc].add(root)
        self._positions[loc].add((self._kernel, self.position))

    def ran(self, call: ir.Call) -> None:
        self.stores.add(call.loc)
        if is_fence(call) and orders_threads(call):
            self._fences.setdefault(self._kernel, []).append(self.position)
        if works_on_tiles(call):
            self.indirect.add(call.loc)
        if positions(call, "metadata"):
            self.reads_metadata.add(call.loc)

    def may_order(self) -> None:
        """Something that may order threads is left out here."""
        self._orderings.setdefault(self._kernel, []).append(self.position)

    def explains(self, found: Diagnostic, written: set[Tensor], has_all_blocks: bool) -> bool:
        """Whether the whole program may be free of it. `written` may be written unseen, too."""
        match found.code:
            case "data-race" if found.facts:
                return self._may_be_ordered([found.loc, *(each.loc for each in found.related)])
            case "data-race" | "divergent-barrier" | "bad-barrier" | "tmem-leak":
                return bool(self._orderings)
            case "out-of-bounds":  # tensor memory has only the columns that were allocated
                return bool(self._orderings) and found.loc in self.indirect
            case "ptx-operand":
                return found.loc in self.reads_metadata
            case "deadlock":
                return bool(self._orderings) or self.waits or self.uses_scalars
            case "uninitialized-read":
                roots, written = self.roots_at.get(found.loc, set()), written | self.written
                shared = [root for root in roots if root.scope != "local"]
                is_far = any(root.scope == "global" for root in shared) and not has_all_blocks
                is_aliased = (
                    shared if UNKNOWN in written else UNKNOWN in roots and written & self.escaped
                )
                return bool(roots & written or is_aliased or is_far or (shared and self._orderings))
        return False

    def _may_be_ordered(self, places: Iterable[Place]) -> bool:
        """That takes a release after one access, and an acquire before the other."""
        found = [each for loc in places for each in self._positions.get(loc, ())]
        for kernel, left_out in self._orderings.items():
            orderings = left_out + self._fences.get(kernel, [])
            here = [position for which, position in found if which == kernel]
            if here and min(here) <= max(orderings) and max(here) >= min(orderings):
                return True
        return False
