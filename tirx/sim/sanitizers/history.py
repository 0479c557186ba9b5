"""A record of an access is one number: its time, above its cluster, above its agent."""

import numpy as np

from tirx.sim.core.access import Access
from tirx.sim.core.machine import Launch, Machine
from tirx.sim.core.values import Values

TIME_SHIFT = 35
WHO = (1 << TIME_SHIFT) - 1


class History:
    """Which instruction made the access at each time."""

    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.agent_bits = (16 * launch.geometry.cluster_threads + 4096).bit_length()
        self._sites: list[tuple[Access, int]] = []
        self._numbers: dict[tuple[int, int, str], int] = {}
        self._site_at = np.zeros(1024, np.int32)

    def note(self, access: Access, pc: int) -> int:
        """Gives the access its time."""
        if (key := (pc, id(access.loc), access.verb)) not in self._numbers:
            self._numbers[key] = len(self._sites)
            self._sites.append((access, pc))
        if (now := self.launch.tick()) >= len(self._site_at):
            self._site_at = np.pad(self._site_at, (0, now))
        self._site_at[now] = self._numbers[key]
        return now

    def site(self, time: int) -> tuple[Access, int]:
        return self._sites[int(self._site_at[time])]

    def scopes(self, records: Values) -> Values:
        scopes: Values = np.array([each.scope for each, _ in self._sites])
        sites: Values = self._site_at[records >> TIME_SHIFT]
        return scopes[sites]

    def clusters(self, machine: Machine, ids: Values) -> Values:
        """Those of some threads, as records have them. The numbers wrap after some millions."""
        clusters: Values = (
            machine.places["clusters"][ids] + machine.clusters.start & WHO >> self.agent_bits
        )
        return clusters

    def parts(self, records: Values) -> tuple[Values, Values, Values]:
        """Times, clusters and agents."""
        clusters, agents = np.divmod(records & WHO, 1 << self.agent_bits)
        return records >> TIME_SHIFT, clusters, agents
