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
from tirx.sim.core.machine import Group, Instruction
from tirx.sim.core.memory import Access, Allocation


@dataclass(frozen=True)
class Writer:
    who: str  # empty if nothing wrote it
    loc: Location | None = None
    is_one_of_many: bool = False  # other threads wrote it before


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
        offsets, ids, mask = np.broadcast_arrays(offsets, group.ids, True if mask is None else mask)
        for wanted, earlier in self.writers.items():
            hits = ids[(offsets <= wanted) & (wanted < offsets + access.size) & mask]
            if hits.size:  # of threads that store at once, the simulator keeps the last one's value
                who = group.machine.describe(int(hits[-1]))
                others = earlier.is_one_of_many or earlier.who not in ("", who) or np.ptp(hits) > 0
                self.writers[wanted] = Writer(who, access.loc, bool(others))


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
