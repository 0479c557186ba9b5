"""Asynchronous copies. They land as late as the program allows, so a missing wait shows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tirx.arith.arrays import Values

if TYPE_CHECKING:
    from tirx.sim.core.machine import Group, Machine


@dataclass(eq=False)
class Copy:
    """What one instruction started. `land` takes a mask over `ids`, which may repeat."""

    kind: str  # each kind is committed and waited for apart
    ids: Values
    commit: Values  # how many groups each thread had committed
    flying: Values
    land: Callable[[Values], None]


class Copies:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.flying: list[Copy] = []
        self._commits: dict[str, Values] = defaultdict(lambda: np.zeros(machine.size, np.int64))

    def start(self, kind: str, group: Group, land: Callable[[Values], None]) -> Copy:
        everyone = np.ones(len(group.ids), bool)
        self.flying.append(Copy(kind, group.ids, self._commits[kind][group.ids], everyone, land))
        return self.flying[-1]

    def commit(self, kind: str, group: Group) -> None:
        self._commits[kind][group.ids] += 1

    def wait(self, kind: str, group: Group, pending: Values) -> None:
        """Land all but each thread's latest `pending` groups."""
        limits = np.zeros(self.machine.size, np.int64)
        limits[group.ids] = self._commits[kind][group.ids] - pending
        for copy in [copy for copy in self.flying if copy.kind == kind]:
            self.land(copy, copy.commit < limits[copy.ids])

    def land(self, copy: Copy, chosen: Values) -> None:
        if (chosen := chosen & copy.flying).any():
            copy.land(chosen)
            copy.flying &= ~chosen
            if not copy.flying.any():
                self.flying.remove(copy)

    def land_all(self) -> None:
        for copy in list(self.flying):
            self.land(copy, copy.flying)
