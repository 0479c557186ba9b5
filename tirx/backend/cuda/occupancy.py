"""How many of a kernel's blocks fit on one multiprocessor."""

from dataclasses import dataclass

from tirx.backend.cuda.devices import capability_of
from tirx.backend.cuda.ops import WARP_SIZE

# By compute capability: the warps, blocks and KiB of shared memory that a multiprocessor holds.
ROOM = {
    75: (32, 16, 64),
    80: (64, 32, 164),
    86: (48, 16, 100),
    87: (48, 16, 164),
    89: (48, 24, 100),
    90: (64, 32, 228),
    100: (64, 32, 228),
    103: (64, 32, 228),
    110: (48, 24, 228),
    120: (48, 24, 100),
    121: (48, 24, 100),
}
REGISTERS, _PARTITIONS = 65536, 4


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    warps: int
    most_warps: int
    limit: str  # what keeps another block out


def _reserved(capability: int) -> int:
    """The bytes of shared memory that the driver keeps for each block."""
    return 1024 if capability >= 80 else 0


def most_shared_bytes(arch: str) -> int | None:
    """For one block. None for an architecture that the table does not have."""
    if (capability := capability_of(arch)) not in ROOM:
        return None
    return ROOM[capability][2] * 1024 - _reserved(capability)


def occupancy(arch: str, threads: int, registers: int, shared_bytes: int) -> Occupancy | None:
    """None for an architecture that the table does not have."""
    if (capability := capability_of(arch)) not in ROOM:
        return None
    most_warps, most_blocks, shared = ROOM[capability]
    warps = -(-threads // WARP_SIZE)
    per_warp = max(-(-registers // 8), 1) * 8 * WARP_SIZE
    unit = 128 if capability >= 80 else 256  # in which shared memory is handed out
    per_block = -(-shared_bytes // unit) * unit + _reserved(capability)
    fitting = {
        "warps": most_warps // warps,
        "blocks": most_blocks,
        "registers": REGISTERS // _PARTITIONS // per_warp * _PARTITIONS // warps,
        "shared memory": shared * 1024 // max(per_block, 1),
    }
    limit = min(fitting, key=fitting.__getitem__)
    return Occupancy(fitting[limit], fitting[limit] * warps, most_warps, limit)
