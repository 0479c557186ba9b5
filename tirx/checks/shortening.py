"""Decides how each long loop of a skeleton may be shortened. `loops` does it."""

from collections.abc import Callable

from tirx import ir
from tirx.checks import loops, probes
from tirx.checks.calls import (
    is_protocol,
    orders_threads,
    uses_mbarrier,
    waits_for_block,
    works_on_tiles,
)
from tirx.checks.dependence import DATA, THREAD, Dependence
from tirx.checks.touches import TOUCHING, elements_in
from tirx.ir import SeqStmt, Stmt, Tensor

Loop = ir.For | ir.While
Coasting = Callable[[Loop, bool], SeqStmt]  # its body's counters, and perhaps its handshakes

_DEEPEST_RING = 8  # stages


class Shortener:
    def __init__(self, flags: Dependence) -> None:
        self._flags, self._touches = flags, flags.touches
        self.loops: list[Loop] = []  # those that may be shortened, by number
        self.written: list[set[Tensor]] = []  # what each would write in its middle alone

    def shortened(self, original: Loop, loop: Loop, control: int, coast: Coasting) -> Stmt:
        """`loop` is the skeleton's, and `control` what reaching it depends on.

        A long loop does its first and last iterations. In between it keeps only its counters.
        """
        calls = list(ir.find(loop.body, ir.Call))
        waits, has_state = any(map(waits_for_block, calls)), any(map(is_protocol, calls))
        if any(map(works_on_tiles, calls)):
            return self._thinned(original, loop, coast)
        if loops.is_short(loop):
            return loop
        must_coast = self._carries_state(loop)
        lanes_differ = self._flags.of(*original.under[:-1]) & THREAD
        if (
            (has_state and must_coast)  # we cannot tell the period of its stages
            or ((waits or has_state) and control & THREAD)  # its partner is another loop
            or (lanes_differ and any(map(orders_threads, calls)))
        ):
            return loop
        number, drift = self._add(original)
        gap = [probes.barrier()] if waits and not has_state else []
        if isinstance(loop, ir.While):
            return loops.shortened_while(loop, number, gap, coast(original, False))
        coasting = coast(original, False) if must_coast else None
        return loops.shortened(loop, drift.period, number, gap, coasting)

    def _thinned(self, original: Loop, loop: Loop, coast: Coasting) -> Stmt:
        """Between its ends a pipeline still waits, arrives and loads, so no phase is lost."""
        (number, drift), coasting = self._add(original), coast(original, True)
        if isinstance(loop, ir.While):
            return loops.shortened_while(loop, number, [], coasting)
        return loops.thinned(loop, max(drift.period, self._stages(original)), number, coasting)

    def _stages(self, loop: Loop) -> int:
        """How many a ring in it may have: the length of its longest array of mbarriers."""
        uses = (c for c in ir.find(loop, ir.Call) if uses_mbarrier(c) and not works_on_tiles(c))
        views = (
            self._touches.view_of(each.place) for use in uses for each in self._touches.of(use)
        )
        lengths = (_DEEPEST_RING if view is None else elements_in(view) for view in views)
        return min(max(lengths, default=1), _DEEPEST_RING)

    def _add(self, loop: Loop) -> tuple[int, loops.Drift]:
        drift = loops.Drift(loop)
        guarded = {n for s in ir.find(loop, ir.If) for n in ir.find(s, TOUCHING)}
        written = {
            touch.root
            for node in ir.find(loop, TOUCHING)
            for touch in self._touches.of(node)
            if touch.writes and (node in guarded or drift.drifts(*touch.operands))
        }
        self.loops.append(loop)
        self.written.append(written)
        return len(self.loops) - 1, drift

    def _carries_state(self, loop: Loop) -> bool:
        """Whether what one iteration does can decide where a later one goes."""
        if isinstance(loop, ir.While) or ir.contains(loop.body, ir.Break | ir.Return):
            return True
        roots, own = self._flags.roots, {s.tensor for s in ir.find(loop.body, ir.AllocTensor)}
        places = ir.find(loop.body, ir.TensorStore | ir.AddressOf)
        stored = {roots[each.tensor] for each in places if each.tensor in roots}
        return any(not self._flags.contents(root) & DATA for root in stored - own)
