"""Which thread, on which line, last wrote an element."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values
from tirx.diagnostics import Location
from tirx.driver.arguments import address, bind
from tirx.sim import Profiler, simulate
from tirx.sim.machine import Group, Instruction
from tirx.sim.memory import Access, Allocation


@dataclass(frozen=True)
class Writer:
    who: str  # empty if nothing wrote it
    loc: Location | None = None


class _Watch(Profiler):
    def __init__(self, storage: Any, offsets: list[int]) -> None:
        super().__init__(kernels_only=False)
        self.storage, self.writers = storage, dict.fromkeys(offsets, Writer(""))

    def executed(self, group: Group, instruction: Instruction) -> None:
        """Nothing is counted."""

    def accessed(
        self, group: Group, allocation: Allocation, offsets: Values, mask: Values, access: Access
    ) -> None:
        if (
            access.verb in ("reads", "uses")
            or not allocation.size
            or address(allocation.data) != address(self.storage)
        ):
            return
        for wanted in self.writers:
            hits = (
                (offsets <= wanted)
                & (wanted < offsets + access.size)
                & (True if mask is None else mask)
            )
            if np.any(hits):
                self.writers[wanted] = Writer(group.first(hits)[0], access.loc)


def last_writers(
    module: ir.IRModule,
    args: Sequence[Any],
    position: int,
    indices: list[tuple[int, ...]],
    max_steps: int,
) -> list[Writer | None]:
    """Simulate `module`, watching some elements of one argument. None if it does not finish."""
    offsets = [int(np.dot(at, args[position].strides)) for at in indices]
    with bind(module, args).on_host() as values:
        watch = _Watch(values[module.entry.params[position]], offsets)
        findings = simulate(module, values, max_steps=max_steps, sanitize=False, profiler=watch)
    is_cut_short = any(each.code == "step-limit" for each in findings)
    return [None if is_cut_short else watch.writers[offset] for offset in offsets]
