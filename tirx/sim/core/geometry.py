"""The shape of a launch. Blocks are numbered cluster by cluster, and threads block by block."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from tirx.sim.core.values import Values

Extents = tuple[int, int, int]


def coordinate(linear: Values, extents: Extents, axis: int) -> Values:
    index: Values = np.remainder(linear // int(prod(extents[:axis])), extents[axis])
    return index


def _words(position: list[int], extents: Extents) -> str:
    rank = 3 if extents[2] > 1 else 2 if extents[1] > 1 else 1
    return str(position[0] if rank == 1 else tuple(position[:rank]))


@dataclass(frozen=True)
class Geometry:
    grid: Extents  # in blocks
    block: Extents
    dynamic_bytes: int = 0  # of shared memory
    sample: tuple[int, ...] = ()  # if only some clusters run, their numbers in the grid
    cluster: Extents = (1, 1, 1)

    @cached_property
    def threads(self) -> int:
        return prod(self.block)

    @cached_property
    def cluster_size(self) -> int:
        return prod(self.cluster)

    @cached_property
    def cluster_threads(self) -> int:
        return self.threads * self.cluster_size

    @cached_property
    def cluster_grid(self) -> Extents:
        x, y, z = (blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    @property
    def clusters(self) -> int:
        """How many run."""
        return len(self.sample) or prod(self.cluster_grid)

    def cluster_index(self, clusters: Values, axis: int) -> Values:
        in_grid = np.take(self.sample, clusters) if self.sample else clusters
        return coordinate(in_grid, self.cluster_grid, axis)

    def block_index(self, blocks: Values, axis: int) -> Values:
        clusters, ranks = np.divmod(blocks, self.cluster_size)
        first = self.cluster_index(clusters, axis) * self.cluster[axis]
        index: Values = first + coordinate(ranks, self.cluster, axis)
        return index

    def block_number(self, in_grid: int) -> int:
        """From a count through the grid, with x the fastest, to one cluster by cluster."""
        position = np.unravel_index(in_grid, self.grid, order="F")
        clusters, inside = np.divmod(position, self.cluster)
        first = np.ravel_multi_index(clusters, self.cluster_grid, order="F") * self.cluster_size
        return int(first + np.ravel_multi_index(inside, self.cluster, order="F"))

    def describe_block(self, block: int) -> str:
        position = [int(self.block_index(np.asarray(block), axis)) for axis in range(3)]
        return f"block {_words(position, self.grid)}"

    def describe_thread(self, thread: int) -> str:
        block, rank = divmod(thread, self.threads)
        position = [int(coordinate(np.asarray(rank), self.block, axis)) for axis in range(3)]
        return f"thread {_words(position, self.block)} of {self.describe_block(block)}"
