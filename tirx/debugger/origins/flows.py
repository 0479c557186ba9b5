"""Which of the bytes that a statement read went into some of those that it wrote.

Bytes are followed, and not whole values, since kernels move several elements in one register.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import evaluate_all, numpy_type
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.debugger.origins.recording import Step, Use
from tirx.ir import ops
from tirx.sim.core.access import UPDATE, WRITE
from tirx.sim.core.values import NumpyType, Values

_VOTES = {cuda.BALLOT_SYNC, cuda.ANY_SYNC, cuda.SYNCTHREADS_AND, cuda.SYNCTHREADS_OR}


@dataclass(frozen=True, eq=False)
class Read:
    """The `wanted` bytes of a piece of memory, or of a register, as they were read."""

    time: int
    key: Hashable
    owner: int
    start: int  # of the piece
    data: Values  # all its bytes
    wanted: range  # from the start of the allocation
    use: Use | None = None
    piece: int = 0  # among those of the use
    dtype: NumpyType | None = None  # if the reader knows better than the memory does


def read_of(use: Use, piece: int, wanted: range, dtype: NumpyType | None = None) -> Read:
    assert use.data is not None
    owner, start = int(use.pieces.owners[piece]), int(use.pieces.offsets[piece])
    return Read(use.time, use.key, owner, start, use.data[piece], wanted, use, piece, dtype)


def shifted(part: range, by: int) -> range:
    return range(part.start + by, part.stop + by)


def overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def size_of(expr: ir.Expr) -> int:
    return expr.dtype.bytes if isinstance(expr.ty, ir.DType) else 8


@dataclass(frozen=True)
class Flow:
    """One thread's share of a step. A `part` is some bytes of a value, lane after lane."""

    step: Step
    thread: int
    lane: int

    @staticmethod
    def among(steps: list[Step], thread: int, lane: int) -> "Flow | None":
        own = [each for each in steps if each.position(thread) is not None]
        return Flow(max(own, key=lambda each: each.time), thread, lane) if own else None

    def peer(self, lane: int) -> "Flow | None":
        """That of another lane of the warp, at the same instruction."""
        return Flow.among([self.step, *self.step.peers], self.thread - self.lane + lane, lane)

    def warp(self) -> list["Flow"]:
        return [each for each in map(self.peer, range(WARP_SIZE)) if each]

    def source(self, number: int) -> "Flow | None":
        """That of the thread which its statement's shuffle of some number took from."""
        own = [sources[threads == self.thread] for threads, sources in self.step.shuffles]
        found = [int(each[0]) for each in own if each.size][number : number + 1]
        return self.peer(self.lane + found[0] - self.thread) if found else None

    def reads(self, subject: ir.TensorLoad | ir.AddressOf | None = None) -> list[Use]:
        """Those for an element of the statement, or else those that an instruction makes."""
        return [
            use
            for use in self.step.uses
            if use.access.kind is not WRITE and is_for(use, subject)
            if (use.pieces.threads == self.thread).any()
        ]

    def of_memory(self, uses: list[Use], part: range | None = None) -> Iterator[Read]:
        for use in uses:
            size, pieces = use.access.size, use.pieces
            chosen = pieces.threads == self.thread
            if part is not None:
                chosen &= (pieces.slots * size < part.stop) & (
                    part.start < (pieces.slots + 1) * size
                )
            for at in np.flatnonzero(chosen).tolist():
                start = int(pieces.offsets[at])
                whole = range(start, start + size)
                own = part and shifted(part, start - int(pieces.slots[at]) * size)
                yield read_of(use, at, overlap(own or whole, whole))

    def _register(self, var: ir.Var) -> Values | None:
        values, at = self.step.registers.get(var), self.step.position(self.thread)
        return values if values is None or not values.ndim else values[..., at]

    def value(self, expr: ir.Expr) -> Any:
        """None if that cannot be told from what was read."""

        def leaf(node: ir.Expr) -> Any:
            var = node.tensor if isinstance(node, ir.TensorLoad) else node
            if isinstance(var, ir.Var) and var in self.step.registers:
                return self._register(var)
            reads = self.of_memory(self.reads(node)) if isinstance(node, ir.TensorLoad) else ()
            return next((each.data.view(numpy_type(node.dtype))[0] for each in reads), None)

        return evaluate_all(expr, leaf)

    def of_element(self, place: ir.TensorLoad | ir.AddressOf, part: range | None) -> Iterator[Read]:
        if place.tensor in self.step.registers:
            yield from self.of_variable(place.tensor, part)
        else:
            yield from self.of_memory(self.reads(place), part)

    def of_variable(self, var: ir.Var, part: range | None) -> Iterator[Read]:
        if (values := self._register(var)) is not None:
            data = np.frombuffer(values.tobytes(), np.uint8)
            wanted = overlap(part or range(len(data)), range(len(data)))
            if wanted and not isinstance(var.ty, ir.PointerType):
                yield Read(self.step.time, var, self.thread, 0, data, wanted)

    def of(self, expr: ir.Expr, part: range | None = None) -> Iterator[Read]:
        part = overlap(part, range(size_of(expr))) if part is not None else range(size_of(expr))
        if not part:
            return
        match expr:
            case ir.Var():
                yield from self.of_variable(expr, part)
            case ir.TensorLoad():
                yield from self.of_element(expr, part)
                # An index is plain from the element's name, unless it was itself looked up.
                for index in expr.indices:
                    for load in ir.find(index, ir.TensorLoad):
                        if load.tensor.scope != "local":
                            yield from self.of_element(load, None)
            case ir.AddressOf() | ir.TensorData():
                return
            case ir.Select() if (holds := self.value(expr.condition)) is not None:
                yield from self.of(expr.true_value if holds else expr.false_value, part)
                yield from self.of(expr.condition)
            case ir.Call(op=op) if op in cuda.SHUFFLES.values():
                inner = (
                    e for e in ir.find(expr.args[1], ir.Call) if e.op in cuda.SHUFFLES.values()
                )
                if source := self.source(sum(1 for _ in inner)):
                    yield from source.of(expr.args[1], part)
            case ir.Call(op=op) if op in _VOTES:
                yield from (each for flow in self.warp() for each in flow.of(expr.args[-1]))
            case ir.Call(op=cuda.ATOMIC_ADD | cuda.ATOMIC_CAS):
                yield from self.of_memory([u for u in self.reads() if u.access.kind is UPDATE])
            case _:
                for operand, own in _operand_parts(expr, part):
                    yield from self.of(operand, own)


def is_for(use: Use, place: ir.TensorLoad | ir.AddressOf | None) -> bool:
    """An instruction's operand is read through a copy of its node, which has the same indices."""
    subject = use.access.subject
    if subject is None or place is None:
        return subject is place
    return subject.tensor is place.tensor and subject.indices is place.indices


def _operand_parts(expr: ir.Expr, part: range) -> Iterator[tuple[ir.Expr, range | None]]:
    operands = [each for each in expr.under if isinstance(each, ir.Expr)]
    is_scalar, width = expr.dtype.lanes == 1, expr.dtype.element.bytes
    match expr:
        case ir.Call(op=ops.REINTERPRET) | ir.BitwiseOr() | ir.BitwiseXor():
            yield from ((each, part) for each in operands)
        case ir.BitwiseAnd(b=ir.IntImm(value=mask)) if is_scalar:
            if kept := [at for at in part if mask >> 8 * at & 0xFF]:
                yield expr.a, range(kept[0], kept[-1] + 1)
        case ir.LShift(b=ir.IntImm(value=bits)) if is_scalar and bits % 8 == 0:
            yield expr.a, shifted(part, -bits // 8)
        case ir.RShift(b=ir.IntImm(value=bits)) if bits % 8 == 0 and expr.dtype.is_unsigned:
            yield expr.a, shifted(part, bits // 8)
        case ir.Cast(value=value) if is_scalar and expr.dtype.is_int and value.dtype.is_unsigned:
            yield value, part
        case _:
            first, last = part.start // width, (part.stop - 1) // width + 1
            for each in operands:
                own = each.dtype.element.bytes
                is_alike = not is_scalar and each.dtype.lanes == expr.dtype.lanes
                yield each, range(first * own, last * own) if is_alike else None
