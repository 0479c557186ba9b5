"""The barrier of a cooperative launch. Each block comes to it whole, by way of its own barrier."""

from collections.abc import Iterator

import numpy as np

from tirx.diagnostics import Location
from tirx.sim.core.access import Scope
from tirx.sim.core.machine import Component, Group, Machine, Wait
from tirx.sim.core.values import Values, distinct
from tirx.sim.sync.fences import Fences

_RUNNING = -1


def require_whole_grid(machine: Machine, loc: Location | None) -> None:
    if len(machine.clusters) < (geometry := machine.geometry).clusters:
        blocks = geometry.clusters * geometry.cluster_size
        message = f"all {blocks:,} blocks have to run at once, which is more than a large GPU holds"
        machine.run.halt("launch-limit", loc, message, "launch fewer, and give each more work")


class GridBarrier(Component):
    """As on a GPU, a block's first thread arrives for it, so a block that has ended never does."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.has_arrived = np.zeros(len(machine.blocks), bool)
        self.waits_at = np.full(machine.size, _RUNNING)
        self.releases = 0  # the chain of those in this phase

    def wait(self, group: Group) -> None:
        """The threads are parked."""
        self.waits_at[group.ids] = group.pc
        if not (is_first := group.ranks == 0).any():
            return
        firsts = group.where(is_first)
        self.has_arrived[firsts.blocks] = True
        group.run.changes += 1
        if group.run.sanitizer:
            chains = np.full(len(firsts.ids), -1)
            chains[0] = self.releases
            _, left = Fences.of(group).write(firsts, firsts.ids, chains, Scope.DEVICE, True)
            self.releases = int(left[-1])

    def release(self) -> bool:
        machine, is_parked = self.machine, self.waits_at != _RUNNING
        if not (self.has_arrived.all() and (is_parked | machine.ended).all()):
            return False
        ids = np.flatnonzero(is_parked)
        if machine.run.sanitizer:
            Fences.of(machine).read(ids, np.full(len(ids), self.releases), Scope.DEVICE, True)
        for pc in distinct(self.waits_at[ids]):
            machine.schedule(pc + 1, ids[self.waits_at[ids] == pc])
        self.has_arrived[:], self.waits_at[:], self.releases = False, _RUNNING, 0
        machine.run.changes += 1
        return True

    def waits(self, among: Values) -> Iterator[Wait]:
        absent = np.flatnonzero(~self.has_arrived)
        parked = np.flatnonzero(among & (self.waits_at != _RUNNING))
        if not absent.size:
            return
        lacking = self.machine.describe_block(int(absent[0]))
        lacking += f" and {len(absent) - 1:,} more" * (len(absent) > 1)
        for pc in distinct(self.waits_at[parked]):
            waiting = parked[self.waits_at[parked] == pc]
            yield Wait(5, pc, waiting, f"the grid's barrier lacks {lacking}")
