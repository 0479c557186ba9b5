"""Registers that a `wgmma` is still using.

Its results are computed when it is issued, so a use that comes before the wait has to be caught
here. Each warp counts its groups, and a register is marked with the count that will free it.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tirx.backend.cuda.ptx.form import Form
from tirx.diagnostics import Location
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.values import Values


@dataclass
class Marks:
    """[register, warp]: how many groups must complete before each use, and whose they are."""

    until_read: Values
    until_written: Values
    pc: Values


class InFlight(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        warps = int(machine.places["warps"][-1]) + 1
        self.committed, self.completed, self.needed = np.zeros((3, warps), np.int32)
        self.is_idle = True  # no mark is live
        self._marks: dict[Hashable, Marks] = {}

    def marks(self, key: Hashable, registers: int) -> Marks:
        """Those of a set of registers, such as a local array."""
        if key not in self._marks:
            self._marks[key] = Marks(*np.zeros((3, registers, len(self.needed)), np.int32))
        return self._marks[key]

    def commit(self, group: Group) -> None:
        self.committed[warps_of(group)] += 1

    def wait(self, group: Group, pending: int) -> None:
        warps = warps_of(group)
        self.completed[warps] = np.maximum(self.completed[warps], self.committed[warps] - pending)
        self.is_idle = bool((self.needed <= self.completed).all())

    def issue(self, group: Group, marks: Marks, registers: Values, is_written: bool) -> None:
        """A `wgmma` takes `registers`: a column of them for all warps, or one for each."""
        warps = warps_of(group)
        self.needed[warps] = due = self.committed[warps] + 1
        self.is_idle = False
        cells = registers * len(self.needed) + warps
        marks.until_written.ravel()[cells], marks.pc.ravel()[cells] = due, group.pc
        marks.until_read.ravel()[cells] = due if is_written else 0

    def check(
        self,
        group: Group,
        marks: Marks,
        registers: Values,
        is_write: bool,
        loc: Location | None,
        name: Callable[[int], str],
    ) -> None:
        """`registers` is a column of them for all threads, or a row with one for each."""
        is_uniform = registers.shape[-1] == 1
        warps = warps_of(group) if is_uniform else group.warps
        due = (marks.until_written if is_write else marks.until_read)[registers, warps]
        if not (early := due > self.completed[warps]).any():
            return
        at = np.unravel_index(np.argmax(early), early.shape)
        register, warp = np.broadcast_to(registers, early.shape)[at], warps[at[-1]]
        thread = group.ids[np.searchsorted(group.warps, warp) if is_uniform else at[-1]]
        pc, is_result = marks.pc[register, warp], marks.until_read[register, warp]
        message = (
            f"{self.machine.describe(int(thread))} {'writes' if is_write else 'reads'} "
            f"{name(int(register))} while a `wgmma` may still be "
            f"{'writing' if is_result else 'reading'} it"
        )
        if due[at] > self.committed[warp]:
            hint = "a wait covers only what has been committed: use `wgmma.commit_group`, then "
            hint += "`wgmma.wait_group`"
        else:
            hint = f"wait for it first, with `wgmma.wait_group {self.committed[warp] - due[at]}`"
        related = [(self.machine.code[pc].loc, "the `wgmma` that has not been waited for")]
        group.run.report("data-race", loc, message, hint, related)
        same_mistake = marks.pc == pc
        marks.until_read[same_mistake] = marks.until_written[same_mistake] = 0


def warps_of(group: Group) -> Values:
    if warps_of not in group.cache:
        group.cache[warps_of] = np.unique(group.warps)
    found: Values = group.cache[warps_of]
    return found


def is_product(form: Form) -> bool:
    return form.entry.mnemonic.startswith("wgmma.mma_async")
