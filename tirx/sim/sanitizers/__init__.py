"""Observers that find faults in what a run does with memory."""

from tirx.sim.core.access import READ, WRITE
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.machine import Component, Launch, Machine, Observer, Touch
from tirx.sim.sanitizers import races, releases, unwritten
from tirx.sim.sanitizers.shadow import Shadow
from tirx.sim.sync.clusters import Peers


class _BlockShadows(Component):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.shadows: dict[Allocation, Shadow] = {}


def _global_shadows(launch: Launch) -> dict[Allocation, Shadow]:
    """All that a launch does comes before whatever follows it, so these end with it."""
    return {}


class Sanitizer(Observer):
    def __init__(self, follows_values: bool = False) -> None:
        """Only a run that computes all values can tell that an undefined one is dropped."""
        self.follows_values = follows_values

    def accessed(self, touch: Touch) -> None:
        allocation, access, machine = touch.allocation, touch.access, touch.group.machine
        if not (allocation.is_constant or machine.is_host or allocation.owner == "thread"):
            if touch.owners is not None:
                name = allocation.describe(touch.span[0])
                Peers.of(machine).visit(touch.ids, touch.owners, access.loc, name)
            races.check(shadow := self._shadow(machine, allocation), touch)
            releases.synchronize(shadow, touch)
        if allocation.is_fresh:
            if access.kind is not WRITE and not access.may_be_unwritten:
                unwritten.check(touch, self.follows_values)
            if access.kind is not READ:
                unwritten.mark(touch)
        if machine.tracker and access.kind is not READ:
            machine.tracker.stored(touch)

    def _shadow(self, machine: Machine, allocation: Allocation) -> Shadow:
        is_shared = allocation.owner == "block"
        found = (
            _BlockShadows.of(machine).shadows
            if is_shared
            else machine.launch.state(_global_shadows)
        )
        if allocation not in found:
            found[allocation] = Shadow(allocation, is_shared and machine.geometry.cluster_size == 1)
        return found[allocation]
