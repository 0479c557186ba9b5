"""The places in memory that hold no data, because only the GPU or the driver fills them.

Those are a tensor map, and the words in shared memory that `tcgen05.alloc` gives its address in or
that cluster launch control answers in. What is read from one can steer a skeleton.
"""

from collections import defaultdict
from dataclasses import dataclass

from tirx import ir
from tirx.analysis import Access
from tirx.analysis.accesses import UNKNOWN
from tirx.arith import evaluate
from tirx.checks.calls import fills_slot
from tirx.checks.touches import Touch, Touches
from tirx.ir import INT64, Tensor
from tirx.ir.sizes import storage_bytes


@dataclass(frozen=True)
class _Span:
    root: Tensor
    start: int
    end: int

    def holds(self, other: "_Span") -> bool:
        return self.root is other.root and self.start <= other.start and other.end <= self.end


class Slots:
    def __init__(self, touches: Touches) -> None:
        self._touches = touches
        self._fillers: dict[_Span, list[ir.Call]] = defaultdict(list)
        fills = {touches.of(call)[0]: call for call in touches.calls if fills_slot(call)}
        for touch, call in fills.items():
            if span := self._span(touch):
                self._fillers[span].append(call)
        self._roots = {span.root for span in self._fillers}
        # A tile that takes over the place later is larger. What fits in a slot is data there.
        for touch in (each for each in touches.all if each.writes):
            if touch not in fills and touch.root in self._roots and touch.size is not None:
                if span := self._span(touch):
                    self._fillers = {s: by for s, by in self._fillers.items() if not s.holds(span)}

    def fillers(self, touch: Touch) -> list[ir.Call]:
        """The calls that write the slot which `touch` is in; none if it is in no slot."""
        if touch.root not in self._roots or not (span := self._span(touch)):
            return []
        return [call for slot, calls in self._fillers.items() if slot.holds(span) for call in calls]

    def _span(self, touch: Touch) -> _Span | None:
        """The bytes that it touches, or else those of the view that it indexes."""
        place = touch.place
        if touch.root is UNKNOWN:
            return None
        is_vector = isinstance(place, Access) and any(i.dtype.lanes > 1 for i in place.indices)
        start, size = None if is_vector else self._touches.offset_of(place), touch.size
        if _constant(start) is None or _constant(size) is None:
            if (view := self._touches.view_of(place)) is None:
                return None
            start = self._touches.start_of(view)
            size = storage_bytes(view.ty, INT64)
        first, count = _constant(start), _constant(size)
        return None if first is None or count is None else _Span(touch.root, first, first + count)


def _constant(expr: ir.Expr | None) -> int | None:
    return None if expr is None else evaluate(expr, {})
