"""Which thread, on which line, last wrote an element."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tirx import ir
from tirx.diagnostics import Location
from tirx.driver.arguments import bind
from tirx.driver.arrays import address
from tirx.sim import simulate
from tirx.sim.core.access import READ
from tirx.sim.core.machine import Observer, Touch


@dataclass(frozen=True)
class Writer:
    who: str  # empty if nothing wrote it
    loc: Location | None = None
    is_one_of_many: bool = False  # other threads wrote it before


class _Watch(Observer):
    def __init__(self, storage: Any, offsets: list[int]) -> None:
        self.storage, self.writers = storage, dict.fromkeys(offsets, Writer(""))

    def accessed(self, touch: Touch) -> None:
        group, allocation, access = touch.group, touch.allocation, touch.access
        if access.kind is READ or address(allocation.data) != address(self.storage):
            return
        offsets, ids = np.broadcast_arrays(touch.offsets, touch.ids)
        for wanted, earlier in self.writers.items():
            hits = ids[(offsets <= wanted) & (wanted < offsets + access.size)]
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
        findings = simulate(module, values, max_steps=max_steps, sanitize=False, observers=[watch])
    is_cut_short = any(each.code == "step-limit" for each in findings)
    return [None if is_cut_short else watch.writers[offset] for offset in offsets]
