"""Where a thread is in its launch, and the instructions of clusters."""

import numpy as np

from tirx.backend.cuda.ops import AXES
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.addresses import in_block, rank_of
from tirx.sim.core.geometry import coordinate
from tirx.sim.core.machine import HANDED_OVER, Group
from tirx.sim.core.program import Program, Value
from tirx.sim.core.values import Values, uniform
from tirx.sim.ptx.site import Site, instruction, lanewise
from tirx.sim.sync.clusters import ClusterBarrier

_EXTENTS = {
    "tid": "block",
    "ctaid": "grid",
    "clusterid": "cluster_grid",
    "cluster_ctaid": "cluster",
}


def _index(group: Group, vector: str, axis: int) -> Values:
    machine, geometry = group.machine, group.machine.geometry
    if vector == "tid":
        return coordinate(np.arange(geometry.threads), geometry.block, axis).take(group.ranks)
    if vector == "cluster_ctaid":
        return coordinate(group.cluster_ranks, geometry.cluster, axis)
    if vector == "clusterid":
        return geometry.cluster_index(np.array(machine.clusters), axis).take(group.clusters)
    return geometry.block_index(np.array(machine.blocks), axis).take(group.blocks)


def position(group: Group, vector: str, axis: int) -> Values:
    """An axis of a special register such as `tid`, or of its extents, such as `ntid`."""
    is_extent = vector not in _EXTENTS
    name = _EXTENTS[vector.replace("nc", "c").replace("nt", "t")]
    extent = getattr(group.machine.geometry, name)[axis]
    if is_extent or extent == 1:
        return uniform(np.int32(extent if is_extent else 0))
    if (vector, axis) not in group.cache:
        group.cache[vector, axis] = _index(group, vector, axis).astype(np.int32)
    return np.asarray(group.cache[vector, axis])


def _axis(vector: str, axis: int) -> Value:
    return lambda group: position(group, vector, axis)


def _cluster_size(group: Group) -> Values:
    return uniform(np.int64(group.machine.geometry.cluster_size))


POSITIONS: dict[str, Value] = {
    f"%{vector}.{letter}": _axis(vector, axis)
    for vector in (*_EXTENTS, "ntid", "nctaid", "nclusterid", "cluster_nctaid")
    for axis, letter in enumerate(AXES)
} | {
    "%cluster_ctarank": lambda group: group.cluster_ranks,
    "%cluster_nctarank": _cluster_size,
    "%is_explicit_cluster": lambda group: _cluster_size(group) > 1,
}


@lanewise("mapa")
def _map(m: Modifiers, a: Values, rank: Values) -> Values:
    return in_block(a, rank)


@lanewise("getctarank")
def _rank(m: Modifiers, a: Values) -> Values:
    return rank_of(a)


@instruction("barrier_cluster_arrive")
def _arrive(program: Program, site: Site) -> None:
    is_relaxed = site.modifiers["sem"] == "relaxed"
    program.emit(
        lambda group: ClusterBarrier.of(group).arrive(group, is_relaxed, site.loc), site.loc, 30
    )


@instruction("barrier_cluster_wait")
def _wait(program: Program, site: Site) -> None:
    def wait(group: Group) -> int:
        ClusterBarrier.of(group).wait(group)
        return HANDED_OVER

    program.emit(wait, site.loc, 30)
