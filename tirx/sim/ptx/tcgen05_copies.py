"""`tcgen05.cp` and `shift`, and the `commit` that follows them and `mma`.

These move their data when they are issued, which keeps them in order even between threads. For the
sanitizers they go on until a commit's mbarrier has been waited for.
"""

import numpy as np

from tirx.sim.core.access import READ, UPDATE, WRITE
from tirx.sim.core.addresses import RANK_SHIFT, SHARED_BASE, in_block
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.descriptors import PIECE, SharedMatrix
from tirx.sim.ptx.elements import codes_in
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.ptx.tcgen05_bits import Bits, merged, rearranged
from tirx.sim.ptx.tensor_memory import (
    ALL_PIECES,
    LANES,
    PIECE_LANES,
    QUARTER,
    Issue,
    blocks_of,
    check_pairs,
    lane_and_column,
    turns,
)
from tirx.sim.ptx.transfers import multicast
from tirx.sim.sync.asynchronous import AsyncWork, Queue

_LANES = np.arange(LANES)
# The row that each lane gets, by the multicast.
COPIED_ROWS = {
    "": _LANES,
    "warpx2::02_13": _LANES % 64,
    "warpx2::01_23": _LANES // 64 * QUARTER + _LANES % QUARTER,
    "warpx4": _LANES % QUARTER,
}


def start(group: Group, site: Site) -> Issue:
    check_pairs(group, site)
    operation = AsyncWork.of(group).start(group, Queue.TCGEN05)
    return Issue(group, site.loc, operation.footprint, blocks_of(site))


def read_shared(issue: Issue, matrix: SharedMatrix, descriptors: Values) -> Bits:
    """[thread and block, word]: the matrix at the same place in each block's shared memory."""
    offsets = matrix.offsets(issue.group, descriptors, issue.loc)
    addresses = (SHARED_BASE + (issue.ranks[:, :, None] << RANK_SHIFT)) + offsets[:, None]
    shape = len(offsets) * issue.blocks, -1
    rows, swizzle = addresses.reshape(len(offsets), -1), matrix.swizzle(descriptors)
    return issue.pieces("reads", READ, PIECE, rows, None, shape, swizzle).read()


def locate(issue: Issue, addresses: Values, what: str, legal: range) -> tuple[Values, Values]:
    """Each thread's lane and column. `legal` has the lanes that `what` can start at."""
    lanes, columns = lane_and_column(issue.group.spread(addresses))
    if (is_bad := (lanes >= legal.stop) | (lanes % legal.step != 0)).any():
        who, (lane, column) = issue.group.first(is_bad, lanes, columns)
        allowed = " or ".join(map(str, legal)) if len(legal) <= 4 else f"0 to {legal[-1]}"
        message = (
            f"{who} has {what} start at lane {lane}, column {column} of tensor memory, "
            f"and it must start at lane {allowed}"
        )
        code = "out-of-bounds" if lane >= legal.stop else "misaligned"
        issue.group.run.report(code, issue.loc, message)
        lanes = np.where(is_bad, 0, lanes)
    return lanes, columns


def _decompressed(data: Values, bits: int) -> Values:
    """Each piece's sixteen elements as bytes. Those of 4 bits go in the middle of the low six."""
    codes = codes_in(data.view(np.uint8).reshape(len(data), -1, 16)[..., : 2 * bits], bits)
    return (codes << 6 - bits).astype(np.uint8).view(np.uint32)


@instruction("tcgen05_cp")
def _copy(program: Program, site: Site) -> None:
    m, address, descriptor = site.modifiers, site.source("addr"), site.source("desc")
    rows, bits = map(int, m["shape"].removesuffix("b").split("x"))
    matrix, width = SharedMatrix("tcgen05", "u8", rows, bits // 8), bits // 32

    def in_lanes(data: Values) -> Values:
        """[thread and block, column, lane]. Each of four rows fills a piece here."""
        if m["packing"]:
            data = _decompressed(data, int(m["packing"][1]))
        words = data.reshape(-1, rows, width).swapaxes(1, 2)
        return (
            words.repeat(PIECE_LANES, axis=2)
            if rows == 4
            else words[..., COPIED_ROWS[m["multicast"]]]
        )

    def run(group: Group) -> None:
        issue = start(group, site)
        copied = rearranged(in_lanes, read_shared(issue, matrix, descriptor(group)))
        lanes, starts = locate(
            issue, address(group), "the copy", range(QUARTER if rows == 4 else 1)
        )
        columns = starts[:, None] + np.arange(width)
        if rows == 4:
            _copy_to_lane(issue, copied, columns, lanes)
        else:
            issue.cells("writes", WRITE, columns).write(copied)

    program.emit(run, site.loc, cost=60)


def _copy_to_lane(issue: Issue, copied: Bits, columns: Values, lanes: Values) -> None:
    """To the same one lane of each quarter."""
    pieces, within = np.divmod(lanes[:, None], PIECE_LANES)
    cells = issue.cells("writes", UPDATE, columns, ALL_PIECES[::2] + pieces)
    is_written = np.arange(LANES // 2) % PIECE_LANES == within.repeat(issue.blocks, axis=0)
    cells.write(merged(is_written[:, None], copied, cells.read()))


def shift_down(issue: Issue, columns: Values, pieces: Values = ALL_PIECES) -> None:
    """In each quarter, every lane but the last takes the cells of the next."""
    cells = issue.cells("shifts", UPDATE, columns, pieces)
    sources = np.minimum(np.arange(QUARTER) + 1, QUARTER - 1)
    cells.write(rearranged(lambda old: old.reshape(-1, QUARTER)[:, sources], cells.read()))


@instruction("tcgen05_shift")
def _shift(program: Program, site: Site) -> None:
    address = site.source("addr")

    def run(group: Group) -> None:
        for threads in turns(group):
            issue = start(threads, site)
            _, starts = locate(issue, address(threads), "the shift", range(0, LANES, QUARTER))
            shift_down(issue, starts[:, None] + np.arange(8))

    program.emit(run, site.loc, cost=60)


@instruction("tcgen05_commit")
def _commit(program: Program, site: Site) -> None:
    if site.modifiers["only"]:
        raise site.unsupported()
    mbarrier, blocks = site.source("mbarrier"), site.optional("blocks")

    def run(group: Group) -> None:
        addresses = group.spread(mbarrier(group))
        if blocks:
            group, threads, ranks = multicast(group, site, blocks(group))
            addresses = in_block(addresses[threads], ranks)
        AsyncWork.of(group).arrive_after(group, Queue.TCGEN05, addresses, site.loc)

    program.emit(run, site.loc, cost=30).arrives = True


@instruction("tcgen05_fence")
def _fence(program: Program, site: Site) -> None:
    """Every barrier is taken to have these fences, since shipped kernels leave them out."""
