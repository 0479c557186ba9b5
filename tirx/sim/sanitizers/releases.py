"""Pairs each strong read with the releases of the place that it reads."""

import numpy as np

from tirx.sim.core.access import READ, WRITE, Scope
from tirx.sim.core.machine import Touch
from tirx.sim.core.values import run_starts
from tirx.sim.sanitizers.shadow import Shadow
from tirx.sim.sync.fences import Fences


def synchronize(shadow: Shadow, touch: Touch) -> None:
    """An update adds to its place's chain of releases, and any other write starts a new one."""
    access, machine = touch.access, touch.group.machine
    is_strong = access.scope != Scope.WEAK
    if shadow.releases is None:
        may_release = access.releases or Fences in machine.components
        if not (is_strong and access.kind is not READ and may_release):
            return
        shadow.releases = np.zeros(len(shadow.allocation.data) // 4 + 1, np.int32)
    if (not is_strong and access.kind is READ) or (is_strong and access.operation):
        return
    words, ids = (x.ravel() for x in np.broadcast_arrays(touch.pieces * touch.unit // 4, touch.ids))
    if not is_strong:
        shadow.releases[words] = 0
        return
    fences, found = Fences.of(machine), shadow.releases[words]
    if access.kind is not READ:
        order = np.argsort(words, kind="stable")
        words, ids, starts = words[order], ids[order], run_starts(words[order])
        chains = np.full(len(words), -1)
        chains[starts] = 0 if access.kind is WRITE else shadow.releases[words[starts]]
        found, left = fences.write(touch.group, ids, chains, access.scope, access.releases)
        shadow.releases[words] = left
    if access.kind is not WRITE and not access.is_blind:
        fences.read(ids, found, access.scope, access.acquires)
