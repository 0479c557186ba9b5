"""What went into one write, whichever kind of statement made it."""

from collections.abc import Iterator

import numpy as np

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.debugger.origins.elements import Writing
from tirx.debugger.origins.flows import Flow, Read, overlap, read_of, shifted
from tirx.debugger.origins.instructions import Instruction
from tirx.debugger.origins.recording import Step, Use
from tirx.sim.core.access import UPDATE
from tirx.sim.core.geometry import Geometry


def hits(
    write: Use | Step, owner: int, wanted: range, geometry: Geometry
) -> Iterator[tuple[int, int, range]]:
    """The pieces of a write that have some of a place, the last first, with threads and bytes."""
    if isinstance(write, Step):
        if write.position(owner) is not None:
            instruction = _instruction(Flow(write, owner, owner % geometry.threads % WARP_SIZE))
            if instruction is None or instruction.has_run:
                yield 0, owner, wanted
        return
    pieces, size = write.pieces, write.access.size
    is_near = (pieces.offsets < wanted.stop) & (pieces.offsets > wanted.start - size)
    for at in np.flatnonzero(is_near & (pieces.owners == owner))[::-1].tolist():
        start = int(pieces.offsets[at])
        yield at, int(pieces.threads[at]), overlap(wanted, range(start, start + size))


def _instruction(flow: Flow) -> Instruction | None:
    match flow.step.stmt:
        case ir.Evaluate(value=ir.Call(op=PtxOp()) as call):
            return Instruction(flow, call)
    return None


def sources_of(writing: Writing, geometry: Geometry) -> Iterator[Read]:
    write = writing.write

    def flow_of(thread: int) -> Flow | None:
        steps = [write] if isinstance(write, Step) else write.steps
        return Flow.among(steps, thread, thread % geometry.threads % WARP_SIZE)

    if isinstance(write, Step):
        flow = flow_of(writing.thread)
        if flow and (instruction := _instruction(flow)):
            assert isinstance(writing.key, ir.Var)
            yield from instruction.result(writing.key, writing.wanted)
        elif flow and isinstance(write.stmt, ir.Bind | ir.TensorStore):
            yield from flow.of(write.stmt.value, writing.wanted)
        return
    pieces, is_update = write.pieces, write.access.kind is UPDATE
    # An atomic has the values of all the threads that were at the element together.
    chosen = np.flatnonzero(pieces.places == pieces.places[writing.piece]).tolist()
    for piece in chosen if is_update else [writing.piece]:
        if (flow := flow_of(int(pieces.threads[piece]))) is None:
            continue
        part, stmt = shifted(writing.wanted, -int(pieces.offsets[piece])), flow.step.stmt
        if (instruction := _instruction(flow)) and write.access.subject is None:
            yield from instruction.stored(write, piece, part)
        elif instruction:
            yield from instruction.result(write, part)
        elif is_update:
            atomics = (
                c for c in ir.find(stmt, ir.Call) if c.op in (cuda.ATOMIC_ADD, cuda.ATOMIC_CAS)
            )
            for call in (each for each in atomics if each.loc == write.access.loc):
                yield from (read for arg in call.args[1:] for read in flow.of(arg))
        elif isinstance(stmt, ir.TensorStore):
            yield from flow.of(
                stmt.value, shifted(part, int(pieces.slots[piece]) * write.access.size)
            )
    if is_update:
        yield read_of(write, writing.piece, writing.wanted)
