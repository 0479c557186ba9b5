"""Proves that no two blocks, threads or parallel iterations touch one element of a tensor.

A coordinate such as `block_idx("x")` is *separated* if it is a digit of some index: every access
has it with the same weight, and the lesser terms cannot carry into it. An element then tells which
value the coordinate had. A coordinate is also known once its quotient and its remainder are.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tirx import ir
from tirx.analysis import Access
from tirx.arith import Facts
from tirx.arith.polynomial import Poly
from tirx.backend.cuda import ops as cuda
from tirx.checks.touches import Touch, ends_of
from tirx.ir import Tensor

# An axis, the digit's weight, and what the lesser terms add to the digit. An axis of -1 says that
# the access is made for only one value of the coordinate, which is the last number.
Digit = tuple[int, int, int]
_RANKS = (cuda.LINEAR_THREAD_ID, cuda.WARP_ID, cuda.LANE_ID)


class Ownership:
    """It is told of each division and each access, with the facts at that point."""

    def __init__(self, coordinates: Iterable[Poly], facts: Facts) -> None:
        atoms = (each for each in coordinates if list(each.terms.values()) == [1] and each.size)
        self._extents = {each: facts.bounds(each, 0)[1] + 1 for each in atoms}
        self._splits: dict[Poly, set[tuple[Poly, Poly]]] = defaultdict(set)
        self._digits: dict[Tensor, dict[Poly, set[Digit]]] = {}
        self._views: dict[Tensor, set[ir.Node]] = defaultdict(set)
        self.touches: dict[Tensor, list[Touch]] = defaultdict(list)

    def divided(self, dividend: ir.Expr, divisor: int, facts: Facts) -> None:
        if (whole := facts.value(dividend)) not in self._extents or divisor <= 1:
            return
        parts = facts.value(dividend // divisor), facts.value(dividend % divisor)
        if whole not in parts and all(list(part.terms.values()) == [1] for part in parts):
            self._splits[whole].add(parts)
            self._extents.setdefault(parts[0], -(-self._extents[whole] // divisor))
            self._extents.setdefault(parts[1], divisor)

    def touched(self, touch: Touch, facts: Facts) -> None:
        self.touches[touch.root].append(touch)
        place, before = touch.place, self._digits.get(touch.root)
        self._views[touch.root].add(place.tensor if isinstance(place, Access) else place)
        spans = _spans(touch, facts)
        self._digits[touch.root] = {
            coordinate: digits
            for coordinate in (self._extents if before is None else before)
            if (found := self._digits_of(coordinate, spans, facts))
            and (digits := found if before is None else found & before[coordinate])
        }

    def _digits_of(
        self, coordinate: Poly, spans: list[tuple[Poly, int]], facts: Facts
    ) -> set[Digit]:
        low, high = facts.bounds(coordinate, 0)
        found = {(-1, 0, low)} if low == high else set()
        (atom,) = coordinate.terms
        for axis, (index, length) in enumerate(spans):
            if weight := index.terms.get(atom, 0):
                above = abs(weight) * self._extents[coordinate]
                terms = index.terms.items()
                lesser = Poly({m: f for m, f in terms if m != atom and (f % above or not m)})
                low, high = facts.bounds(lesser, 1)
                if low // abs(weight) == (high + length - 1) // abs(weight):
                    found.add((axis, weight, low // abs(weight) % self._extents[coordinate]))
        return found

    def _is_known(self, coordinate: Poly, root: Tensor) -> bool:
        if coordinate.constant is not None:
            return True
        digits = self._digits[root].get(coordinate, ())
        if any(axis < 0 or len(self._views[root]) == 1 for axis, _, _ in digits):
            return True
        splits = self._splits.get(coordinate, ())
        return any(all(self._is_known(part, root) for part in parts) for parts in splits)

    def tells(self, root: Tensor, coordinates: Iterable[Poly]) -> bool:
        """Whether each element of `root` is touched for only one value of them."""
        return all(self._is_known(each, root) for each in coordinates)

    def conflicts(self) -> Iterator[tuple[Tensor, list[Touch]]]:
        """The roots where it would matter if two touched one element."""
        for root, touches in self.touches.items():
            if any(each.writes for each in touches) and not all(each.is_atomic for each in touches):
                yield root, touches


class KernelOwnership(Ownership):
    def __init__(self, facts: Facts) -> None:
        self._block, self._thread = (
            [facts.value(cuda.along(op, axis)) for axis in cuda.AXES]
            for op in (cuda.BLOCK_IDX, cuda.THREAD_IDX)
        )
        self._ranks = [facts.value(ir.Call(op, (), ir.INT32)) for op in _RANKS]
        super().__init__((*self._block, *self._thread, *self._ranks), facts)

    def blocks_are_apart(self, root: Tensor) -> bool:
        return root.scope != "global" or self.tells(root, self._block)

    def threads_are_apart(self, root: Tensor) -> bool:
        """Within a block."""
        ways = self._thread, self._ranks[:1], self._ranks[1:]
        return any(self.tells(root, way) for way in ways)


def _spans(touch: Touch, facts: Facts) -> list[tuple[Poly, int]]:
    """For each axis, the first index and how many there are. Nothing if the axes may overlap."""
    place = touch.place
    if not isinstance(place, Access) or not isinstance(touch.size, ir.IntImm) or not place.indices:
        return []
    layout = place.tensor.layout
    if isinstance(layout, ir.StridedLayout):
        has_twins = any(isinstance(each, ir.IntImm) and not each.value for each in layout.strides)
        if has_twins or layout.broadcasts or not touch.is_one_element:
            return []
    spans = []
    for index in place.indices:
        ends = ends_of(index) or []
        length = (facts.value(ends[-1]) - facts.value(ends[0])).constant if ends else None
        if length is None or length < 0:
            return []
        spans.append((facts.value(ends[0]), length + 1))
    if not touch.is_one_element:
        last, _ = spans.pop()
        length = -(-touch.size.value // place.tensor.dtype.bytes)
        if spans and not facts.non_negative(facts.value(place.tensor.shape[-1]) - last - length):
            return []  # it may run on into the next row
        spans.append((last, length))
    return spans
