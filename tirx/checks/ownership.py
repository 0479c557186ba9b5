"""Proves that no two blocks, threads or parallel iterations touch one element of a tensor.

A coordinate such as `block_idx("x")` is *separated* if it is a digit of some index: every access
has it with the same weight, and the lesser terms cannot carry into it. An element then tells which
value the coordinate had. A coordinate is also known once its quotient and its remainder are.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from tirx import ir
from tirx.analysis import Access
from tirx.arith import Facts
from tirx.arith.polynomial import Poly
from tirx.backend.cuda import ops as cuda
from tirx.checks.indices import Spans
from tirx.checks.touches import Touch
from tirx.ir import Tensor

# An index, the digit's weight, and what the lesser terms add to the digit. An index of None says
# that the access is made for only one value of the coordinate, which is the last number.
Digit = tuple[Hashable, int, int]
_BLOCK = [cuda.along(cuda.BLOCK_IDX, axis) for axis in cuda.AXES]
_THREAD = [cuda.along(cuda.THREAD_IDX, axis) for axis in cuda.AXES]
_RANKS = [ir.Call(op, (), ir.INT32) for op in (cuda.LINEAR_THREAD_ID, cuda.WARP_ID, cuda.LANE_ID)]


class Ownership:
    """It is told of each division and each access, with the facts at that point."""

    def __init__(self, coordinates: Iterable[Poly], facts: Facts) -> None:
        atoms = (each for each in coordinates if list(each.terms.values()) == [1] and each.size)
        self._extents = {each: facts.bounds(each, 0)[1] + 1 for each in atoms}
        self._splits: dict[Poly, set[tuple[Poly, Poly]]] = defaultdict(set)
        self._remainders: dict[Poly, tuple[ir.Expr, int]] = {}  # of what, and by what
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
            self._remainders[parts[1]] = dividend, divisor
            outer, modulus = self._remainders.get(whole, (None, 1))
            if outer is not None and modulus % divisor == 0:  # `t % 32 % 4` is `t % 4`
                self._splits[whole].add((parts[0], facts.value(outer % divisor)))

    def touched(self, touch: Touch, spans: Spans, facts: Facts) -> None:
        self.touches[touch.root].append(touch)
        place, before = touch.place, self._digits.get(touch.root)
        self._views[touch.root].add(place.tensor if isinstance(place, Access) else place)
        self._digits[touch.root] = {
            coordinate: digits
            for coordinate in (self._extents if before is None else before)
            if (found := self._digits_of(coordinate, spans, facts))
            and (digits := found if before is None else found & before[coordinate])
        }

    def _digits_of(self, coordinate: Poly, spans: Spans, facts: Facts) -> set[Digit]:
        low, high = facts.bounds(coordinate, 0)
        found: set[Digit] = {(None, 0, low)} if low == high else set()
        (atom,) = coordinate.terms
        for way, (index, length) in spans.items():
            if weight := index.terms.get(atom, 0):
                above = abs(weight) * self._extents[coordinate]
                terms = index.terms.items()
                lesser = Poly({m: f for m, f in terms if m != atom and (f % above or not m)})
                low, high = facts.bounds(lesser, 1)
                if low // abs(weight) == (high + length - 1) // abs(weight):
                    found.add((way, weight, low // abs(weight) % self._extents[coordinate]))
        return found

    def _is_known(self, coordinate: Poly, root: Tensor) -> bool:
        if coordinate.constant is not None:
            return True
        digits = self._digits[root].get(coordinate, ())
        if any(way is None or len(self._views[root]) == 1 for way, _, _ in digits):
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
        self._block, self._thread, self._ranks = (
            [facts.value(call) for call in calls] for calls in (_BLOCK, _THREAD, _RANKS)
        )
        super().__init__((*self._block, *self._thread, *self._ranks), facts)

    def blocks_are_apart(self, root: Tensor) -> bool:
        return root.scope != "global" or self.tells(root, self._block)

    def threads_are_apart(self, root: Tensor) -> bool:
        """Within a block."""
        ways = self._thread, self._ranks[:1], self._ranks[1:]
        return any(self.tells(root, way) for way in ways)
