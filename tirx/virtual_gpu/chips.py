"""What the simulated GPU says of itself. The figures are NVIDIA's, for a card of each family."""

from dataclasses import dataclass

from tirx import ir
from tirx.analysis.guards import MAX_BLOCK, MAX_GRID
from tirx.backend.cuda.devices import capability_of
from tirx.backend.cuda.driver import DeviceAttribute
from tirx.backend.cuda.limits import STATIC_SHARED
from tirx.backend.cuda.occupancy import REGISTERS, ROOM, most_shared_bytes
from tirx.backend.cuda.ops import MAX_THREADS, WARP_SIZE
from tirx.diagnostics import error

_USUAL = "sm_100a"


@dataclass(frozen=True)
class Chip:
    capability: int
    card: str
    multiprocessors: int
    memory_gib: int
    cache_mib: int
    megahertz: int

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}{'a' if self.capability >= 90 else ''}"

    @property
    def name(self) -> str:
        return f"NVIDIA {self.card} (simulated by TIRx Studio)"

    @property
    def memory_bytes(self) -> int:
        return self.memory_gib << 30

    @property
    def attributes(self) -> dict[int, int]:
        warps, _, shared_kib = ROOM[self.capability]
        key = DeviceAttribute
        return {
            key.MAX_THREADS_PER_BLOCK: MAX_THREADS,
            **dict(enumerate((*MAX_BLOCK, *MAX_GRID), key.MAX_BLOCK_DIM_X)),
            key.MAX_SHARED_MEMORY_PER_BLOCK: STATIC_SHARED,
            key.WARP_SIZE: WARP_SIZE,
            key.MAX_REGISTERS_PER_BLOCK: REGISTERS,
            key.CLOCK_RATE: self.megahertz * 1000,
            key.MULTIPROCESSOR_COUNT: self.multiprocessors,
            key.L2_CACHE_SIZE: self.cache_mib << 20,
            key.MAX_THREADS_PER_MULTIPROCESSOR: warps * WARP_SIZE,
            key.COMPUTE_CAPABILITY_MAJOR: self.capability // 10,
            key.COMPUTE_CAPABILITY_MINOR: self.capability % 10,
            key.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: shared_kib << 10,
            key.MAX_REGISTERS_PER_MULTIPROCESSOR: REGISTERS,
            key.COOPERATIVE_LAUNCH: 1,
            key.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: most_shared_bytes(self.arch) or STATIC_SHARED,
            key.CLUSTER_LAUNCH: int(self.capability >= 90),
        }


_CHIPS = {
    chip.capability: chip
    for chip in (
        Chip(75, "T4", 40, 16, 4, 1590),
        Chip(80, "A100", 108, 80, 40, 1410),
        Chip(86, "A10", 72, 24, 6, 1695),
        Chip(89, "L40S", 142, 48, 96, 2520),
        Chip(90, "H100", 132, 80, 50, 1980),
        Chip(100, "B200", 148, 180, 126, 1965),
        Chip(103, "B300", 148, 270, 126, 2032),
        Chip(120, "RTX 5090", 170, 32, 96, 2407),
    )
}


def chip_for(arch: str) -> Chip:
    capability = capability_of(ir.Target.of({"kind": "cuda", "arch": arch or _USUAL}).arch)
    if capability not in _CHIPS:
        choices = ", ".join(chip.arch for chip in _CHIPS.values())
        raise error("bad-target", f"no simulated GPU is an {arch}", help=f"there are {choices}")
    return _CHIPS[capability]
