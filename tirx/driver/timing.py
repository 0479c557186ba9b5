"""Times a compiled program on a real device."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tirx.diagnostics import TirxError
from tirx.driver.arrays import array_of
from tirx.driver.executable import Executable

_FEWEST, _MOST, _PATIENCE = 3, 25, 0.5


@dataclass(frozen=True)
class Timing:
    """`seconds` is a median. `bytes` counts each tensor once, so the bandwidth is a lower bound."""

    device: str
    seconds: float
    runs: int
    bytes: int

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / max(self.seconds, 1e-9) / 1e9


def time_runs(executable: Executable, args: Sequence[Any], device: str) -> Timing:
    """The first run warms up. Every run starts from the same values."""
    arrays = [
        (arg, arg.copy()) for arg in map(array_of, args) if hasattr(arg, "nbytes") and arg.ndim
    ]
    times, start = list[float](), time.monotonic()
    while len(times) <= _FEWEST or (len(times) <= _MOST and time.monotonic() - start < _PATIENCE):
        if (result := executable.run(*args, device=device)).findings:
            raise TirxError(*result.findings)
        times.append(result.seconds)
        for array, values in arrays:
            array[...] = values
    return Timing(
        device, statistics.median(times[1:]), len(times) - 1, sum(a.nbytes for a, _ in arrays)
    )
