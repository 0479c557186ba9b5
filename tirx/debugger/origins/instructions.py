"""Which of its operands' bytes each PTX instruction makes a byte of its result from.

One that is not named here is taken to use all the registers that it is given.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.ops import WARP_SIZE
from tirx.backend.cuda.ptx.form import Form, PtxOp
from tirx.backend.cuda.ptx.registers import type_bits
from tirx.debugger.origins.flows import Flow, Read, is_for, overlap, read_of, shifted
from tirx.debugger.origins.recording import Product, Use
from tirx.sim.core.access import READ, UPDATE
from tirx.sim.core.addresses import rank_of
from tirx.sim.core.values import NumpyType
from tirx.sim.ptx.tcgen05_copies import COPIED_ROWS
from tirx.sim.ptx.tcgen05_registers import cell_places
from tirx.sim.ptx.tensor_memory import COLUMN_BYTES, LANES
from tirx.sim.sync.rendezvous import WARPGROUP

_ELEMENTS = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "s8": "int8"}
_ELEMENTS |= {"e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"}  # the rest are shown as bytes


@dataclass(frozen=True)
class Instruction:
    """As one thread ran it. Each operand is the bytes of its registers, one after another."""

    flow: Flow
    call: ir.Call

    @cached_property
    def form(self) -> Form:
        assert isinstance(self.call.op, PtxOp)
        return self.call.op.form

    def args(self, name: str) -> list[ir.Expr]:
        given = zip(self.form.arguments, self.call.args, strict=False)
        return [arg for (_, operand), arg in given if operand.slot.name == name]

    def width(self, name: str) -> int:
        """The bytes in each register of an operand."""
        kind = next(each.type for each in self.form.operands if each.slot.name == name)
        return 1 if kind == "pred" else type_bits(kind) // 8

    def of(self, name: str, part: range | None = None, lane: int | None = None) -> Iterator[Read]:
        """From an operand of this thread's, or of another lane's."""
        flow = self.flow if lane is None else self.flow.peer(lane)
        for at, arg in enumerate(self.args(name) if flow else ()):
            width = self.width(name)
            own = (
                range(width) if part is None else overlap(shifted(part, -at * width), range(width))
            )
            if flow and own and isinstance(arg, ir.AddressOf) and name == "d":
                yield from flow.of_element(arg, own)
            elif flow and own:
                yield from flow.of(arg, None if part is None else own)

    def of_memory(self, part: range | None, lane: int | None = None) -> Iterator[Read]:
        """From what it reads at its address."""
        if flow := self.flow if lane is None else self.flow.peer(lane):
            yield from flow.of_memory([u for u in flow.reads() if u.access.kind is READ], part)

    def is_off(self, name: str) -> bool:
        return any(self.flow.value(each) == 0 for each in self.args(name))

    @property
    def has_run(self) -> bool:
        assert isinstance(self.call.op, PtxOp)
        return not self.call.op.is_guarded or self.flow.value(self.call.args[-1]) != 0

    def result(self, target: ir.Var | Use, part: range) -> Iterator[Read]:
        """From `part` of a register that it has set."""
        for name in (each.slot.name for each in self.form.operands if each.is_result):
            for at, arg in enumerate(self.args(name)):
                assert isinstance(arg, ir.AddressOf)
                if is_for(target, arg) if isinstance(target, Use) else arg.tensor is target:
                    own = overlap(part, range(self.width(name))) or range(self.width(name))
                    rule = self._rule(_RESULTS) if name == "d" else None
                    yield from (rule or _everything)(self, shifted(own, at * self.width(name)))

    def stored(self, use: Use, piece: int, part: range) -> Iterator[Read]:
        """From `part` of a piece of memory that it has written."""
        if self.form.entry.mnemonic.startswith("tcgen05.mma"):
            yield from _cell(self, use, piece, part)
        else:
            own = shifted(part, int(use.pieces.slots[piece]) * use.access.size)
            yield from (self._rule(_STORES) or _everything)(self, own)

    def _rule(self, rules: dict[str, "Rule"]) -> "Rule | None":
        words = self.form.entry.mnemonic.split(".")
        return rules.get(".".join(words[:2])) or rules.get(words[0])


Rule = Callable[[Instruction, range], Iterator[Read]]


def _everything(it: Instruction, part: range) -> Iterator[Read]:
    """Of a pair of halves, only the same half."""
    is_pair = it.form.modifiers.get("type", "").endswith("x2") and len(part) < it.width("a")
    half = it.width("a") // 2 if is_pair else 0
    own = range(part.start - part.start % half, part.stop + -part.stop % half) if half else None
    for operand in it.form.operands:
        if operand.slot.kind == "reg" and operand.slot.rw == "r":
            yield from it.of(operand.slot.name, own)


def _converted(it: Instruction, part: range) -> Iterator[Read]:
    """Of two numbers that are packed, the first goes in the upper half."""
    if not it.args("b") or it.args("c"):
        yield from _everything(it, range(16))
        return
    half = it.width("d") // 2 or 1
    for name, own in (("b", range(half)), ("a", range(half, 2 * half))):
        if overlap(part, own) or it.width("d") == 1:
            yield from it.of(name)


def _selected(it: Instruction, part: range) -> Iterator[Read]:
    choice = it.flow.value(it.args("c")[0])
    for name in "ab" if choice is None else "a" if choice else "b":
        yield from it.of(name, part)
    yield from it.of("c")


def _shuffled(it: Instruction, part: range) -> Iterator[Read]:
    if source := it.flow.source(0):
        yield from it.of("a", part, source.lane)


def _of_warp(it: Instruction, part: range) -> Iterator[Read]:
    for flow in it.flow.warp():
        yield from it.of("a", None, flow.lane)


def _halves(part: range) -> Iterator[tuple[int, int, range]]:
    """Each 16 bits that it has some of: their register or row, which they are, and their bytes."""
    for start in range(part.start - part.start % 2, part.stop, 2):
        yield start // 4, start % 4 // 2, shifted(overlap(part, range(start, start + 2)), -start)


def _matrix_loaded(it: Instruction, part: range) -> Iterator[Read]:
    """Lane `8 * m + r` gives the address of row `r` of matrix `m`."""
    group, pair = divmod(it.flow.lane, 4)
    for matrix, half, own in _halves(part):
        row, column = (group, 2 * pair + half)[:: -1 if it.form.modifiers["trans"] else 1]
        if it.form.modifiers["type"] == "b16":
            yield from it.of_memory(shifted(own, 2 * column), 8 * matrix + row)
        else:
            yield from (read for lane in range(WARP_SIZE) for read in it.of_memory(None, lane))


def _matrix_stored(it: Instruction, part: range) -> Iterator[Read]:
    matrix, row = divmod(it.flow.lane, 8)
    for word, half, own in _halves(part):
        group, column = (row, 2 * word + half)[:: -1 if it.form.modifiers["trans"] else 1]
        if it.form.modifiers["type"] == "b16":
            own = shifted(own, 4 * matrix + column % 2 * 2)
            yield from it.of("value", own, 4 * group + column // 2)
        else:
            yield from (read for lane in range(WARP_SIZE) for read in it.of("value", None, lane))


def _fragment_row(it: Instruction, name: str, row: int, tiles_down: int) -> Iterator[Read]:
    """A register holds a tile of eight rows, of which lanes `4 * g` to `4 * g + 3` have row `g`."""
    width = it.width(name)
    for register in range(row // 8, len(it.args(name)), tiles_down):
        for lane in range(row % 8 * 4, row % 8 * 4 + 4):
            yield from it.of(name, range(register * width, (register + 1) * width), lane)


def _elements(it: Instruction, part: range, tiles_down: int) -> Iterator[tuple[int, int, int]]:
    """Those of an accumulator: each one's number in its thread, its row in its warp, its column."""
    size, (group, pair) = type_bits(it.form.modifiers["dtype"]) // 8, divmod(it.flow.lane, 4)
    for at in range(part.start // size, (part.stop - 1) // size + 1):
        across, down = divmod(at // 2, tiles_down)
        yield at, 8 * down + group, 8 * across + 2 * pair + at % 2


def _multiplied(it: Instruction, part: range) -> Iterator[Read]:
    m = it.form.modifiers
    if it.form.entry.name == "mma_quads":
        yield from (
            read for f in it.flow.warp() for name in "abc" for read in it.of(name, None, f.lane)
        )
        return
    tiles_down, size = 2 if m["shape"].startswith("m16") else 1, type_bits(m["ctype"]) // 8
    for at, row, column in _elements(it, part, tiles_down):
        yield from _fragment_row(it, "a", row, tiles_down)
        yield from _fragment_row(it, "b", column, 1)
        yield from it.of("c", range(at * size, (at + 1) * size))


def _multiplied_by_warpgroup(it: Instruction, part: range) -> Iterator[Read]:
    for product, at in _products(it):
        warp = int(product.event.group.ranks[at]) % WARPGROUP // WARP_SIZE
        for _, row, column in _elements(it, part, 2):
            if it.args("a"):
                yield from _fragment_row(it, "a", row, 2)
            yield from _factors(product, at, 16 * warp + row, column)
    if not it.is_off("accumulate"):
        yield from it.of("d", part)


def _cell(it: Instruction, use: Use, piece: int, part: range) -> Iterator[Read]:
    start, block = int(use.pieces.offsets[piece]), int(use.pieces.owners[piece])
    for product, at in _products(it):
        side = block % 2 * (it.form.modifiers["cta_group"] == "cta_group::2")
        for cell in range((start + part.start) // 4, (start + part.stop - 1) // 4 + 1):
            column, lane = divmod(cell, COLUMN_BYTES // 4)
            yield from _factors(product, at, side * LANES + lane, column)


def _products(it: Instruction) -> Iterator[tuple[Product, int]]:
    """Each that the thread took part in, with its position in the group."""
    for product in it.flow.step.products:
        event = product.event
        for at in np.flatnonzero(event.group.ids + event.machine.first_thread == it.flow.thread):
            yield product, int(at)


def _factors(product: Product, at: int, row: int, column: int) -> Iterator[Read]:
    event, uses, memory = product
    machine = event.machine
    cluster = machine.blocks[event.group.blocks[at]] - int(event.group.cluster_ranks[at])
    for addresses, element in event.factors(at, row, column):
        dtype = _dtype_of(element)
        for address in addresses.tolist():
            allocation, offset = memory.split(address)
            block = cluster + int(rank_of(np.asarray(address)))
            for use in (e for e in uses if e.allocation is allocation and e.access.kind is READ):
                inside = (offset - use.pieces.offsets).view(np.uint64) < use.access.size
                if (pieces := np.flatnonzero(inside & (use.pieces.owners == block))).size:
                    yield read_of(use, pieces[0], range(offset, offset + dtype.itemsize), dtype)
                    break


def _dtype_of(element: str) -> NumpyType:
    return numpy_type(ir.as_dtype(_ELEMENTS.get(element, "uint8")))


def _cell_bytes(it: Instruction, name: str) -> np.ndarray:
    """[byte of the operand, lane]: its place among the bytes of the warp's cells."""
    shape, count = it.form.modifiers["shape"], len(it.args(name))
    places, lanes = cell_places(shape, count)[:, None], int(shape[:2])
    byte = np.arange(4)[:, None]
    if any("pack::16b" in token for token in it.form.tokens if token):  # halves of two columns
        places, byte = (places // lanes * 2 + byte // 2) * lanes + places % lanes, byte % 2
    return np.reshape(4 * places + byte, (-1, WARP_SIZE))


def _cells_loaded(it: Instruction, part: range) -> Iterator[Read]:
    places = _cell_bytes(it, "d")[part.start : part.stop, it.flow.lane]
    for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1):
        yield from it.of_memory(range(run[0], run[-1] + 1), 0)


def _cells_stored(it: Instruction, part: range) -> Iterator[Read]:
    places = _cell_bytes(it, "value")
    own, lanes = ((part.start <= places) & (places < part.stop)).nonzero()
    for lane in dict.fromkeys(lanes.tolist()):
        first, *_, last = own[lanes == lane][[0, -1]].tolist()
        yield from it.of("value", range(first, last + 1), lane)


def _cells_copied(it: Instruction, part: range) -> Iterator[Read]:
    rows, bits = map(int, it.form.modifiers["shape"].removesuffix("b").split("x"))
    if rows == 4 or it.form.modifiers["packing"]:
        yield from it.of_memory(None)
        return
    width = bits // 32
    for cell in range(part.start // 4, (part.stop - 1) // 4 + 1):
        block, column, lane = map(int, np.unravel_index(cell, (2, width, LANES)))
        word = (
            block * rows + int(COPIED_ROWS[it.form.modifiers["multicast"]][lane])
        ) * width + column
        own = overlap(part, range(4 * cell, 4 * cell + 4))
        yield from it.of_memory(shifted(own, 4 * (word - cell)))


def _old_value(it: Instruction, part: range) -> Iterator[Read]:
    yield from it.flow.of_memory([u for u in it.flow.reads() if u.access.kind is UPDATE], part)


def _operand(name: str) -> Rule:
    return lambda it, part: it.of(name, part)


_RESULTS: dict[str, Rule] = {
    **dict.fromkeys(("ld", "ldu"), Instruction.of_memory),
    **dict.fromkeys(("redux", "vote", "match", "movmatrix"), _of_warp),
    "mov": _operand("a"),
    "cvt": _converted,
    "selp": _selected,
    "shfl": _shuffled,
    "atom": _old_value,
    "ldmatrix": _matrix_loaded,
    "mma": _multiplied,
    "wgmma": _multiplied_by_warpgroup,
    "tcgen05.ld": _cells_loaded,
}
_STORES: dict[str, Rule] = {
    **dict.fromkeys(("st", "atom", "red"), _operand("value")),
    "cp": Instruction.of_memory,
    "stmatrix": _matrix_stored,
    "tcgen05.st": _cells_stored,
    "tcgen05.cp": _cells_copied,
}
