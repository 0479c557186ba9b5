"""Cluster launch control: a running cluster takes over the work of one that has not started.

An answer is four words: the first block of the cancelled cluster, and 1 if there was one.
"""

import numpy as np

from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.access import ACCESS_COST, WRITE, Access
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import Site, held_as, instruction, lanewise, packed, unpacked
from tirx.sim.ptx.transfers import deliveries
from tirx.sim.sync.asynchronous import AsyncWork

_ANSWER, _WORD = held_as("b128"), held_as("b32")


def _answers(group: Group) -> Values:
    geometry = group.machine.geometry
    clusters = np.array(group.machine.launch.take(len(group.ids)), np.int64)
    words = np.zeros((len(group.ids), 4), _WORD)
    words[:, :3] = np.iinfo(_WORD).max  # undefined, so that using it shows
    for axis in range(3):
        words[: len(clusters), axis] = geometry.block_index(clusters * geometry.cluster_size, axis)
    words[: len(clusters), 3] = 1
    return packed(words)


@instruction("clusterlaunchcontrol_try_cancel")
def _try_cancel(program: Program, site: Site) -> None:
    program.cancels_clusters = True
    deliver, access = deliveries(site, "addr"), Access("writes", _ANSWER, site.loc, kind=WRITE)

    def run(group: Group) -> None:
        senders, targets, mbarriers = deliver(group)
        answers = _answers(group).repeat(len(senders.ids) // len(group.ids))[:, None]
        op = AsyncWork.of(group).start_on(senders, mbarriers, access.size, site.loc)
        target = op.footprint(targets[:, None], access)
        op.land = lambda chosen: target.write(answers[chosen], chosen)

    program.emit(run, site.loc, 2 * ACCESS_COST)


@lanewise("clusterlaunchcontrol_is_canceled")
def _is_canceled(modifiers: Modifiers, answer: Values) -> Values:
    return unpacked(answer, _WORD)[:, 3].astype(bool)


@lanewise("clusterlaunchcontrol_first_block")
def _first_block(modifiers: Modifiers, answer: Values) -> Values:
    words = unpacked(answer, _WORD).T
    return words if modifiers["vec"] else words["xyz".index(modifiers["what"][-1])]
