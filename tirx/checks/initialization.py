"""Proves that what is read has been written before, so that a run need not watch for it.

Each loop of constant length, and each thread index, is an axis of a NumPy array, so an access is
worked out for all its executions at once. An element has the time of its first certain write.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tirx import ir
from tirx.analysis import Access
from tirx.analysis.loops import has_own_jump
from tirx.arith import evaluate
from tirx.arith.arrays import Values
from tirx.backend.cuda import ops as cuda
from tirx.checks.dependence import BLOCK, DATA, THREAD, Dependence
from tirx.checks.integers import MOST_ELEMENTS, combine, is_too_large
from tirx.checks.touches import TOUCHING, Touch, Touches, elements_in
from tirx.ir import Expr, Tensor
from tirx.ir.stmt import operands_of

_MOST_AXES = 28
_NEVER = 1 << 62
_MATTERS = ir.AllocTensor | ir.Return  # even when all that is in scope has been written


def doubtful_reads(function: ir.Function, touches: Touches, flags: Dependence) -> set[Touch]:
    """Those that may come before any write."""
    analysis = _Analysis(touches, flags, ir.contains(function, ir.DeviceEntry))
    if ir.contains(function, ir.AllocTensor):
        with np.errstate(all="ignore"):
            analysis.block(function.body)
    allocated = analysis.storage.keys() | touches.escaped
    reads = (each for each in touches.all if each.reads and each.root in allocated)
    return analysis.doubtful | {each for each in reads if each.root in touches.escaped}


@dataclass
class _Storage:
    first: Values  # for each element, when it is first written; one entry if its size is unknown
    is_counted: bool
    axes: int  # how many were open when it was allocated: each of their values has a copy
    span: int  # the time that one copy lasts
    active: Values  # which of the copies exist
    is_private: bool  # to one thread
    # Inside a branch that any iteration may skip, its writes count only for that iteration.
    window: int = _NEVER
    outer: tuple[tuple[Values, int], ...] = ()  # `first` and `window` outside each such branch

    @property
    def is_complete(self) -> bool:
        return not np.count_nonzero(self.first)


class _Analysis:
    def __init__(self, touches: Touches, flags: Dependence, has_kernels: bool) -> None:
        self.touches, self.flags, self.has_kernels = touches, flags, has_kernels
        self.storage: dict[Tensor, _Storage] = {}
        self.open: set[Tensor] = set()  # those in scope that may have an unwritten element
        self.doubtful: set[Touch] = set()
        self.bound: dict[ir.Var, Expr] = {}
        self.values: dict[ir.Node, Values] = {}  # None for what we cannot tell
        self.axes: list[tuple[int, int]] = []  # the length of each, and the time of one step
        self.span = _NEVER  # the time that the innermost iteration lasts
        self.active: Values = np.True_
        self.geometry: dict[tuple[ir.Op, int], Values] = {}
        self.thread_axes = range(0)
        self.unsure = 0  # the flags of the conditions around here that we could not work out

    def value(self, expr: Expr) -> Values:
        return ir.fold(expr, self._combine, self.values)

    def _combine(self, node: ir.Node, parts: list[Values]) -> Values:
        if isinstance(node, ir.Var):
            return self.value(self.bound[node]) if node in self.bound else None
        if isinstance(node, ir.Call) and node.op.bounds:
            axis = cuda.axis_of(node) if node.op in (cuda.THREAD_IDX, cuda.BLOCK_IDX) else 0
            return self.geometry.get((node.op, axis))
        return combine(node, parts)

    @contextmanager
    def axis(self, length: int, takes_time: bool) -> Iterator[Values]:
        before, shape = self.span, (length,) + (1,) * len(self.axes)
        if takes_time:
            self.span >>= (length - 1).bit_length()
        self.axes.append((length, self.span * takes_time))
        yield np.arange(length).reshape(shape)
        self.axes.pop()
        self.span = before

    def has_room_for(self, length: int) -> bool:
        return 0 < length <= min(MOST_ELEMENTS, self.span // 2) and len(self.axes) < _MOST_AXES

    def block(self, block: ir.SeqStmt) -> None:
        outside = set(self.open)
        for stmt in block.seq:
            self.statement(stmt)
            if self.open:
                written = self.touches.written_in(stmt) & self.open
                self.open -= {root for root in written if self.storage[root].is_complete}
        self.open = outside

    def statement(self, stmt: ir.Stmt) -> None:
        touches = []
        if self.open:
            nodes = [node for part in operands_of(stmt) for node in ir.find(part, TOUCHING)]
            touches = [t for n in (*nodes, stmt) for t in self.touches.of(n) if t.root in self.open]
        elif not ir.contains(stmt, _MATTERS):
            if isinstance(stmt, ir.Bind):
                self.bind(stmt)
            return
        self.doubtful.update(t for t in touches if t.reads and not self.is_written(t))
        whole = stmt.value if isinstance(stmt, ir.Evaluate) else stmt
        for touch in touches:
            if touch.writes and touch.node is whole and not touch.conditions:
                self.write(touch)
        match stmt:
            case ir.Bind():
                self.bind(stmt)
            case ir.AllocTensor(tensor=tensor):
                size = elements_in(tensor)
                is_counted = 0 < size <= MOST_ELEMENTS
                first = np.full(size if is_counted else 1, _NEVER)
                is_private = tensor.scope == "local" or not self.has_kernels
                where = len(self.axes), self.span, self.active
                self.storage[tensor] = _Storage(first, is_counted, *where, is_private)
                self.open.add(tensor)
            case ir.If():
                self.branch(stmt)
            case ir.For() | ir.While():
                self.loop(stmt)
            case ir.DeviceEntry():
                self.kernel(stmt)
            case ir.Return():
                self.unsure |= DATA

    def bind(self, stmt: ir.Bind) -> None:
        self.bound[stmt.var] = stmt.value
        self.values.pop(stmt.var, None)

    def written_in(self, stmt: ir.Stmt) -> list[_Storage]:
        roots = self.touches.written_in(stmt) & self.open if self.open else ()
        return [self.storage[root] for root in roots]

    def perhaps(
        self, block: ir.SeqStmt, written: list[_Storage], flags: int, mask: Values = None
    ) -> list[Values]:
        """Gives what `written` would be after `block`, and leaves it as it is.

        `mask` says which copies enter the block. With none, any iteration may or may not.
        """
        before, unsure = [vars(each).copy() for each in written], self.unsure
        for each in written:
            if mask is None:
                each.outer, each.window = (*each.outer, (each.first, each.window)), self.span
            else:
                each.active = each.active & mask
            each.first = each.first.copy()
        self.unsure |= flags
        self.block(block)
        self.unsure = unsure | DATA * ir.contains(block, ir.Return)
        after = [each.first for each in written]
        for each, old in zip(written, before, strict=True):
            vars(each).update(old)
        return after

    def branch(self, stmt: ir.If) -> None:
        if not ir.contains(stmt, ir.Return | TOUCHING):
            return
        holds, active, written = self.value(stmt.condition), self.active, self.written_in(stmt)
        blocks = stmt.then_case, stmt.else_case
        if holds is None or is_too_large(holds, active):
            sides = [self.perhaps(each, written, self.flags.of(stmt.condition)) for each in blocks]
            for each, first, second in zip(written, *sides, strict=True):
                each.first = np.where(first == second, first, each.first)
            return
        # If the condition only picks among the copies, each takes one side or the other.
        last = max(self._axes_of(holds), default=_MOST_AXES + 6)
        written, sides = [each for each in written if each.is_private and last < each.axes], []
        for block, mask in zip(blocks, (holds, ~holds), strict=True):
            self.active = active & mask
            sides.append(self.perhaps(block, written, 0, mask))
        self.active = active
        for each, first, second in zip(written, *sides, strict=True):
            each.first = np.maximum(first, second)

    def loop(self, loop: ir.For | ir.While) -> None:
        operands, written = loop.under[:-1], self.written_in(loop)
        bounds = [self.value(each) for each in operands]
        is_fixed = all(each is not None and not each.ndim for each in bounds)
        if isinstance(loop, ir.For) and is_fixed and bounds[2] and not has_own_jump(loop):
            if self.has_room_for(len(turns := range(*bounds))):
                with self.axis(len(turns), takes_time=True) as turn:
                    self.values[loop.var] = turns.start + turn * turns.step
                    self.block(loop.body)
                for each in written:
                    each.first &= -self.span  # from outside, the whole loop is one moment
                return
        self.perhaps(loop.body, written, self.flags.of(*operands) | DATA * has_own_jump(loop))

    def kernel(self, region: ir.DeviceEntry) -> None:
        outer, unsure = len(self.axes), self.unsure
        for op, extents in (
            (cuda.BLOCK_IDX, region.launch.grid),
            (cuda.THREAD_IDX, region.launch.block),
        ):
            self.thread_axes = range(len(self.axes), len(self.axes) + 3)
            for axis, extent in enumerate(extents):
                length = evaluate(extent, {}) or 0
                is_known = self.has_room_for(length)
                shape = (length if is_known else 1,) + (1,) * len(self.axes)
                self.geometry[op, axis] = np.arange(length).reshape(shape) if is_known else None
                self.axes.append((shape[0], 0))
        x, y, z = (self.geometry[cuda.THREAD_IDX, axis] for axis in range(3))
        if not (x is None or y is None or z is None):
            rank = (z * y.size + y) * x.size + x
            warp, lane = np.divmod(rank, cuda.WARP_SIZE)
            ranks = {cuda.LINEAR_THREAD_ID: rank, cuda.WARP_ID: warp, cuda.LANE_ID: lane}
            self.geometry |= {(op, 0): value for op, value in ranks.items()}
        self.block(region.body)
        del self.axes[outer:]
        self.geometry, self.thread_axes, self.unsure = {}, range(0), unsure

    def elements(self, touch: Touch) -> Values:
        """Of its root, in each execution. None if we cannot tell."""
        place, size = touch.place, touch.root.dtype.bytes
        if not (self.storage[touch.root].is_counted and isinstance(touch.size, ir.IntImm)):
            return None
        first = (1,) * len(self.axes)
        if isinstance(place, Access) and any(each.dtype.lanes > 1 for each in place.indices):
            *outer, ramp = place.indices
            if not isinstance(ramp, ir.Ramp) or any(each.dtype.lanes > 1 for each in outer):
                return None
            lane = ir.Var("lane", ramp.base.ty)
            self.values[lane] = np.arange(ramp.lanes).reshape(-1, 1, *first)
            place = ir.AddressOf(place.tensor, (*outer, ramp.base + lane * ramp.stride))
        offset = self.touches.offset_of(place)
        if offset is None or (start := self.value(offset)) is None:
            return None
        count, rest = divmod(touch.size.value, size)
        if rest and touch.writes:  # a part of an element
            return None
        pieces = np.arange(count + bool(rest)).reshape(-1, *first)
        return None if is_too_large(start, pieces) else start // size + pieces

    def _axes_of(self, values: Values) -> set[int]:
        lengths = values.shape[::-1][: len(self.axes)]
        return {axis for axis, length in enumerate(lengths) if length > 1}

    def executions(
        self, storage: _Storage, elements: Values, active: Values, writes: bool
    ) -> tuple[Values, Values]:
        """Its elements and their times. Where it repeats itself, the first time stands for all."""
        moving = self._axes_of(elements)
        time: Values = np.int64(0)
        for axis, (length, step) in enumerate(self.axes):
            if axis in moving:
                time = time + step * np.arange(length).reshape((length,) + (1,) * axis)
            elif axis < active.ndim:
                at = active.ndim - 1 - axis
                is_first_only = writes and step
                active = active.take([0], at) if is_first_only else active.any(at, keepdims=True)
        active = active & (elements >= 0) & (elements < len(storage.first))
        zeros = np.zeros(np.broadcast(time, active).shape, np.int64)  # quicker than broadcasting
        active = active | (zeros != 0)
        return (elements + zeros)[active], (time % storage.span + zeros)[active]

    def is_written(self, touch: Touch) -> bool:
        storage = self.storage[touch.root]
        if storage.is_complete:
            return True
        if (elements := self.elements(touch)) is None:
            return False
        elements, time = self.executions(storage, elements, self.active, writes=False)
        is_written = np.zeros(len(elements), bool)
        for first, window in (*storage.outer, (storage.first, storage.window)):
            when = first[elements]
            is_written |= (when < time + self.span) & (when >= time & -window)
        return bool(is_written.all())

    def write(self, touch: Touch) -> None:
        storage = self.storage[touch.root]
        others = DATA | THREAD | BLOCK * (touch.root.scope == "global")
        if storage.is_complete or (self.unsure & others and not storage.is_private):
            return  # another thread may go on without having made it
        is_scalar = not touch.root.shape and self.touches.view_of(touch.place) is touch.root
        if is_scalar and touch.is_one_element and storage.is_private:
            if self.active is storage.active and len(self.axes) == storage.axes:
                storage.first[0] = 0  # every copy is written, and at once
                return
        if (elements := self.elements(touch)) is None:
            return
        copies = set(range(storage.axes)).difference(() if storage.is_private else self.thread_axes)
        if copies & self._axes_of(elements):
            return
        active = self.active | ~storage.active if storage.is_private else self.active
        for axis in copies & self._axes_of(active):  # it counts if it is made in every copy
            active = active.all(active.ndim - 1 - axis, keepdims=True)
        np.minimum.at(storage.first, *self.executions(storage, elements, active, writes=True))
