"""`tcgen05.mma`. Each lane of D is worked out from the row of A that belongs to that lane.

So A, its metadata and its scale factors are laid out as D is, and all are [thread and block, lane,
...] here.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from tirx.diagnostics import error
from tirx.sim.core.access import READ, UPDATE, WRITE
from tirx.sim.core.addresses import RANK_SHIFT, SHARED_BASE
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.program import Program, Value
from tirx.sim.core.values import Values
from tirx.sim.ptx.descriptors import BadDescriptor, SharedMatrix
from tirx.sim.ptx.elements import BITS, codes_in, decoded, numbers
from tirx.sim.ptx.fragments import expanded
from tirx.sim.ptx.products import Factors, Multiplied
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.ptx.tcgen05_bits import Bits, merged, ones_where, rearranged
from tirx.sim.ptx.tcgen05_copies import locate, read_shared, shift_down, start
from tirx.sim.ptx.tcgen05_descriptors import (
    KINDS,
    NewerDescriptor,
    Product,
    Variant,
    decode,
    zero_columns,
)
from tirx.sim.ptx.tensor_memory import (
    ALL_PIECES,
    LANES,
    PIECE_LANES,
    QUARTER,
    Issue,
    blocks_of,
    cell_addresses,
    lane_and_column,
    turns,
)

Decoded = TypeVar("Decoded")

_QUARTERS = LANES // QUARTER
_BUFFERS = ("a", "b0", "b1", "b2", "b3")
_INT32 = np.iinfo(np.int32)


def _variant(site: Site) -> Variant:
    m, tokens = site.modifiers, site.form.tokens
    kind = m["kind"].removeprefix("kind::")
    if kind not in KINDS or m.get("lookup") or m.get("collector_b"):
        raise site.unsupported()
    scale_block = 0
    if "block_scale" in tokens:
        scale_block = 16 if m["scales"] in ("scale_vec::4X", "block16") else 32
    return Variant(
        kind,
        blocks_of(site),
        is_sparse=bool(m["sp"]),
        is_stationary=site.form.entry.mnemonic.endswith(".ws"),
        has_a_in_tensor_memory="a" in site.operands,
        shifts_a="ashift" in tokens,
        scale_block=scale_block,
    )


@instruction(*(f"tcgen05_mma{how}_{a}" for how in ("", "_scaled", "_ws") for a in ("ss", "ts")))
def _mma(program: Program, site: Site) -> None:
    variant, descriptor = _variant(site), site.source("desc")
    shared = [site.source(n) for n in ("desc", "accumulate", "zero_columns") if n in site.sources]

    def run(group: Group) -> None:
        for threads in _agreeing(turns(group), shared):
            bits = int(descriptor(threads).flat[0])
            product = _decoding(threads, site, "instruction", bits, decode, variant)
            _Multiplication(site, product, start(threads, site)).run()

    program.emit(run, site.loc, cost=600)


def _agreeing(groups: Iterable[Group], operands: list[Value]) -> Iterator[Group]:
    """The groups, split until all the threads of each give the same `operands`."""
    if not operands:
        yield from groups
        return
    for group in groups:
        values, parts = operands[0](group), [group]
        if (values != values.flat[0]).any():
            parts = [group.where(positions) for _, positions in group.split(values)]
        yield from _agreeing(parts, operands[1:])


def _decoding(
    group: Group, site: Site, name: str, bits: int, read: Callable[..., Decoded], context: object
) -> Decoded:
    try:
        return read(context, bits)
    except BadDescriptor as problem:
        who = group.machine.describe(int(group.ids[0]))
        message = f"the {name} descriptor that {who} gives, {bits:#010x}, {problem}"
        if isinstance(problem, NewerDescriptor):
            raise error("not-supported", message, site.loc) from None
        group.run.halt("ptx-operand", site.loc, message)


class _Collectors(Component):
    """Which matrix each block's collector buffers hold. A GPU may use it in place of memory."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.is_filled = np.zeros((len(_BUFFERS), len(machine.blocks)), bool)
        self.matrices = np.zeros(self.is_filled.shape, np.uint64)

    def use(self, group: Group, site: Site, buffer: str, use: str, matrices: Values) -> None:
        at = _BUFFERS.index(buffer), group.blocks
        if use.endswith("use"):
            is_stale = ~self.is_filled[at] | (self.matrices[at] != matrices)
            if is_stale.any():
                message = (
                    f"{group.first(is_stale)[0]} reuses collector buffer `{buffer}`, "
                    "which does not hold this matrix"
                )
                group.run.report("ptx-operand", site.loc, message, "`fill` it first")
        self.is_filled[at], self.matrices[at] = use in ("fill", "use"), matrices


@dataclass(frozen=True)
class _Multiplication:
    """One instruction, for threads of different blocks that agree on what it is to do."""

    site: Site
    product: Product
    issue: Issue
    doubted: list[Bits] = field(default_factory=list)  # the inputs that have unwritten bits
    operands: dict[str, Values] = field(default_factory=dict)  # those that have been read

    def run(self) -> None:
        product = self.product
        self._use_collector()
        a, b = self._a(), self._b()
        if product.variant.is_sparse:
            a = self._expanded(a)
        if product.scale:
            a, b = self._scaled(a, b)
        # Each part of B meets a range of lanes, and the result is column by column.
        count, parts = b.shape[:2]
        a = a.reshape(count, parts, -1, product.k)
        sums = (b @ (-a if product.is_negated else a).swapaxes(2, 3)).swapaxes(1, 2)
        self._accumulate(sums.reshape(count, product.columns, -1))
        group = self.issue.group
        operations = 2 * product.m * product.n * product.k * len(group.ids)
        group.run.tell(Multiplied(group.machine, group, operations, self._factors_of))
        if product.variant.shifts_a:
            shift_down(self.issue, self._columns("a", "A", self._a_width), self._pieces)

    def _operand(self, name: str) -> Values:
        if name not in self.operands:
            group = self.issue.group
            self.operands[name] = group.spread(self.site.source(name)(group))
        return self.operands[name]

    def _factors_of(self, at: int, lane: int, column: int) -> list[Factors]:
        """Where the operands of one cell of D were."""
        product, ranks = self.product, self.issue.ranks[at].tolist()
        side, lane = divmod(lane, LANES)
        column -= int(self._d[1][at])
        pieces = self._pieces[at].tolist()
        row = pieces.index(lane // PIECE_LANES) * PIECE_LANES + lane % PIECE_LANES

        def in_shared(matrix: SharedMatrix, name: str, side: int, row: int) -> Factors:
            offsets = matrix.row(int(self.operands[name][at]), row)
            return Factors(SHARED_BASE + (ranks[side] << RANK_SHIFT) + offsets, matrix.element)

        def in_cells(name: str, element: str, lane: int, first: int, bytes_: Values) -> Factors:
            columns = lane_and_column(self.operands[name][at])[1] + first + bytes_ // 4
            cells = cell_addresses(self.issue.group, ranks[side], lane, columns.astype(np.int64))
            return Factors(cells + bytes_ % 4, element)

        if product.variant.has_a_in_tensor_memory:
            starts = np.arange(0, 4 * self._a_width, max(BITS[product.a] // 8, 1))
            a = in_cells("a", product.a, lane, 0, starts)
        else:
            a = in_shared(product.shared_a, "a_desc", side, row % product.rows)
        of_b = row // product.rows * product.columns + column
        found = [a, in_shared(product.shared_b, "b_desc", *divmod(of_b, product.shared_b.rows))]
        if product.scale:
            steps = np.arange(product.depth // product.variant.scale_block)
            b_lane = lane - lane % QUARTER + column % QUARTER
            for name, first, where, stride in (
                ("a_scale", product.scale_ids[0], (lane, lane % product.rows // QUARTER), 4),
                ("b_scale", product.scale_ids[1], (b_lane, column // QUARTER), self._b_stride),
            ):
                words, within = np.divmod(first + steps, 4)
                found.append(in_cells(name, product.scale, *where, 4 * stride * words + within))
        return found

    @property
    def _b_stride(self) -> int:
        """From a column of the scale factors of B to that with the next four."""
        return 8 if self.product.columns > 128 else 4

    def _for_blocks(self, values: Values) -> Values:
        return values.repeat(self.issue.blocks, axis=0)

    def _use_collector(self) -> None:
        is_stationary = self.product.variant.is_stationary
        default = f"collector::{'b0' if is_stationary else 'a'}::discard"
        _, buffer, use = (self.site.modifiers["collector"] or default).split("::")
        name = "b_desc" if is_stationary else "a" if "a" in self.site.operands else "a_desc"
        group, matrices = self.issue.group, self._operand(name).astype(np.uint64)
        _Collectors.of(group).use(group, self.site, buffer, use, matrices)

    @cached_property
    def _d(self) -> tuple[Values, Values]:
        return locate(self.issue, self._operand("d"), "D", self._first_lanes)

    @property
    def _first_lanes(self) -> range:
        return range(0, QUARTER, PIECE_LANES) if self.product.is_half else range(1)

    @cached_property
    def _pieces(self) -> Values:
        """[thread, piece]: the lanes that D is in."""
        pieces = ALL_PIECES[::2] if self.product.is_half else ALL_PIECES
        lanes, _ = self._d
        return np.asarray(pieces + lanes[:, None] // PIECE_LANES)

    def _columns(self, name: str, what: str, count: int) -> Values:
        """[thread, column] of an operand that is in the lanes of D."""
        group = self.issue.group
        lanes, starts = locate(self.issue, self._operand(name), what, self._first_lanes)
        if (differs := lanes != self._d[0]).any():
            who, (lane, d_lane) = group.first(differs, lanes, self._d[0])
            message = f"{who} has {what} start at lane {lane} of tensor memory, and D at {d_lane}"
            group.run.report("misaligned", self.site.loc, message, "both must start at one lane")
        columns: Values = starts[:, None] + np.arange(count)
        return columns

    def _input(self, bits: Bits) -> Values:
        if bits.unwritten is not None:
            self.doubted.append(bits)
        return bits.values

    def _rows(self, columns: Values, active: Values | None = None) -> Values:
        """[thread and block, lane, column]"""
        cells = self.issue.cells("reads", READ, columns, self._pieces, active).read()
        return np.ascontiguousarray(self._input(cells).swapaxes(1, 2))

    def _from_shared(self, matrix: SharedMatrix, name: str) -> Values:
        return matrix.values(self._input(read_shared(self.issue, matrix, self._operand(name))))

    @property
    def _a_width(self) -> int:
        product = self.product
        return product.depth * (8 if product.is_padded else BITS[product.a]) // 32

    def _a(self) -> Values:
        product = self.product
        if not product.variant.has_a_in_tensor_memory:
            a = self._from_shared(product.shared_a, "a_desc")
            return np.tile(a, (1, product.folds, 1)) if product.folds > 1 else a
        rows = self._rows(self._columns("a", "A", self._a_width))
        if product.is_padded and BITS[product.a] < 8:  # the sign is bit 5 of each byte
            return decoded((rows.view(np.uint8) & 63) >> 6 - BITS[product.a], product.a)
        return numbers(rows, product.a)

    def _b(self) -> Values:
        """[thread and block, fold, column, k]. Both blocks of a pair use the halves of both."""
        product, matrix = self.product, self.product.shared_b
        zeroed, shift = None, 0
        if "zero_columns" in self.site.sources:
            bits = int(self._operand("zero_columns")[0])
            zeroed, shift = _decoding(
                self.issue.group, self.site, "zero-column", bits, zero_columns, product
            )
            matrix = replace(matrix, rows=matrix.rows + shift)
        b = self._from_shared(matrix, "b_desc")[:, shift:]
        if zeroed is not None:
            b = np.where(zeroed[:, None], 0, b)
        return self._for_blocks(b.reshape(-1, product.folds, product.columns, product.k))

    def _expanded(self, a: Values) -> Values:
        """A with its zeros. Four bits of metadata place two of each four elements, or pairs."""
        product, (count, lanes) = self.product, a.shape[:2]
        is_wide = BITS[product.a] > 8
        columns = self._columns("metadata", "the metadata", 1 if is_wide else 2)
        rows = self._rows(columns + product.selector)
        if is_wide:  # lanes i and i + 8 have the first and the second halves of both their rows
            halves = rows.view(np.uint16).reshape(count, -1, 2, 8, 2).swapaxes(2, 4)
            rows = np.ascontiguousarray(halves).reshape(count, lanes, 2)
        return expanded(a, product.a, codes_in(rows, 2))

    def _scaled(self, a: Values, b: Values) -> tuple[Values, Values]:
        """B then has a part for each quarter of the lanes, which has its own copy of the factors.

        They are float64, since a factor may overflow float32 alone and not with the other's.
        """
        product, count, lanes = self.product, len(a), np.arange(LANES)
        in_column = lanes % product.rows // QUARTER
        active = np.arange(product.rows // QUARTER)[:, None] == in_column[::PIECE_LANES]
        a_factors = self._factors(0, len(active), 4, active)[:, lanes, in_column]
        width = -(-product.columns // QUARTER)
        b_factors = self._factors(1, width, self._b_stride, None)
        b_factors = b_factors.reshape(count, _QUARTERS, QUARTER, width, -1).swapaxes(2, 3)
        b_factors = b_factors.reshape(count, _QUARTERS, width * QUARTER, -1)
        b = b.repeat(_QUARTERS // product.folds, axis=1)
        block = product.k // a_factors.shape[-1]
        return (
            a * a_factors.repeat(block, axis=-1),
            b * b_factors[:, :, : product.columns].repeat(block, axis=-1),
        )

    def _factors(self, side: int, width: int, stride: int, active: Values | None) -> Values:
        """[thread and block, lane, column, factor]. Beyond a cell's four, they are `stride` on."""
        product, name = self.product, "ab"[side]
        first, count = product.scale_ids[side], product.depth // product.variant.scale_block
        words = -(-(first + count) // 4)
        columns = self._columns(f"{name}_scale", f"the scale factors of {name.upper()}", width)
        columns = (columns[:, :, None] + stride * np.arange(words)).reshape(len(columns), -1)
        rows = self._rows(columns, None if active is None else active.repeat(words, axis=0))
        factors = numbers(rows, product.scale).reshape(len(rows), LANES, width, -1)
        return factors[..., first : first + count].astype(np.float64)

    def _accumulate(self, sums: Values) -> None:
        """`sums` is [thread and block, column, lane]."""
        columns = self._d[1][:, None] + np.arange(self.product.columns)
        accumulates, enabled, active = self._operand("accumulate")[0], self._enabled_lanes(), None
        if enabled is not None:
            shape = len(columns), self.issue.blocks, 1, -1, PIECE_LANES
            active = enabled.reshape(shape).max(axis=-1)
        verb = "accumulates in" if accumulates else "writes"
        kind = UPDATE if accumulates or enabled is not None else WRITE
        cells = self.issue.cells(verb, kind, columns, self._pieces, active)
        old = cells.read() if accumulates else Bits(np.zeros(sums.shape, np.uint32))
        new = replace(old, values=self._added(sums, old.values))
        if self.doubted:
            new = rearranged(np.bitwise_or, new, self._undefined(sums))
        if enabled is not None:
            new = merged(enabled[:, None], new, cells.read())
        cells.write(new)

    def _undefined(self, sums: Values) -> Bits:
        """Which sums come from unwritten bits. Those are NaN, in any type that has one."""
        is_undefined = np.isnan(sums)
        for each in self.doubted:
            is_undefined[each.is_blank] = True
        masks = ones_where(is_undefined, np.uint32)
        return Bits(np.zeros_like(masks), masks, self.doubted[0].origin)

    def _enabled_lanes(self) -> Values | None:
        """[thread and block, lane], unless all are."""
        if "disabled" not in self.site.sources or not (masks := self._operand("disabled")).any():
            return None
        bits = np.unpackbits(np.ascontiguousarray(masks.T).view(np.uint8), bitorder="little")
        by_piece = bits.reshape(-1, len(ALL_PIECES), PIECE_LANES)
        chosen = np.take_along_axis(by_piece, self._for_blocks(self._pieces)[..., None], axis=1)
        return np.logical_not(chosen.reshape(len(chosen), -1))

    def _added(self, sums: Values, old: Values) -> Values:
        """The new bits of D, in place of `old` where they can be."""
        if self.product.d == "s32":
            exact = old.view(np.int32) + sums.astype(np.int64)
            if self.product.saturates:
                exact = exact.clip(_INT32.min, _INT32.max)
            return exact.astype(np.uint32)
        is_half = self.product.d == "f16"  # in the low bits of its cell
        d: Values = decoded(old & 0xFFFF, "f16") if is_half else old.view(np.float32)
        if "scale" in self.site.sources:
            d *= 2.0 ** -int(self._operand("scale")[0])
        d += sums
        if is_half:
            return d.astype(np.float16).view(np.uint16).astype(np.uint32)
        return d.view(np.uint32)
