"""What the copy engine's instructions share: ragged footprints, and copies that are counted."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tirx.sim.core.access import READ, UPDATE, WRITE, Access, Kind, Scope
from tirx.sim.core.addresses import in_block, rank_of
from tirx.sim.core.machine import Group
from tirx.sim.core.values import Values
from tirx.sim.ptx.accesses import update_for
from tirx.sim.ptx.site import Site, held_as
from tirx.sim.sync.asynchronous import Operation

_WIDEST_PIECE = 128
_VERBS = {READ: "reads", WRITE: "writes", UPDATE: "updates"}


def widest_piece(*multiples: Values | int) -> int:
    """The widest that divides all these addresses and sizes, for checks cost by the piece."""
    bits = _WIDEST_PIECE
    for each in multiples:
        bits |= int(np.bitwise_or.reduce(each, axis=None))
    return max(bits & -bits, 16)


def access_of(site: Site, kind: Kind, width: int, swizzle: int = 0) -> Access:
    """The engine's access of one end of a copy. A reduction is atomic, element by element."""
    scope = Scope.DEVICE if kind is UPDATE else Scope.WEAK
    piece = np.dtype(f"V{width}")
    return Access(
        _VERBS[kind],
        piece,
        site.loc,
        kind=kind,
        scope=scope,
        is_blind=True,
        is_bulk=True,
        swizzle=swizzle,
    )


class Reduction:
    """How a copy combines elements. It keeps subnormals, unless its type is an `.ftz` one."""

    def __init__(self, name: str, element: str) -> None:
        ptx_type = element.removesuffix(".ftz").replace("tf32", "f32")
        self.dtype = held_as(ptx_type)
        # `red` flushes in global memory, and not in shared memory.
        self.function = update_for(name, ptx_type, "global" if "ftz" in element else "shared")


class Bytes:
    """A row of bytes for each thread of an operation, in pieces as wide as `access`.

    `kept` masks the row in runs of one length. Where it cuts a piece, the runs go one by one.
    """

    def __init__(
        self, op: Operation, addresses: Values, access: Access, kept: Values | None = None
    ) -> None:
        if kept is None:
            self._parts = [op.footprint(addresses, access)]
            return
        kept = kept.reshape(*addresses.shape, -1)
        whole: Values = np.logical_and.reduce(kept, axis=-1)
        self._parts = [op.footprint(addresses, access, whole)]
        if (edge := kept & ~whole[..., None]).any():
            run = access.size // kept.shape[-1]
            runs = addresses[..., None] + np.arange(0, access.size, run)
            narrow, count = replace(access, dtype=np.dtype(f"V{run}")), len(addresses)
            self._parts.append(
                op.footprint(runs.reshape(count, -1), narrow, edge.reshape(count, -1))
            )

    def read(self, chosen: Values | None = None) -> Values:
        """Zeros, where it is masked."""
        whole, *edge = (part.read(chosen).view(np.uint8) for part in self._parts)
        return whole | edge[0] if edge else whole

    def write(self, data: Values, chosen: Values, reduction: Reduction | None = None) -> None:
        for part in self._parts:
            pieces = data.view(part.dtype)
            if reduction:
                part.update(reduction.function, pieces, reduction.dtype, chosen)
            else:
                part.write(pieces, chosen)


# A thread for each block that a copy goes to, the address there, and the mbarrier that counts it.
Delivery = tuple[Group, Values, Values]


def deliveries(site: Site, operand: str) -> Callable[[Group], Delivery]:
    target, mbarrier, blocks = (
        site.source(operand),
        site.source("mbarrier"),
        site.optional("blocks"),
    )
    is_for_pair = site.modifiers.get("cta_group") == "cta_group::2"
    is_for_all = site.modifiers.get("multicast") == "multicast::cluster::all"

    def deliver(group: Group) -> Delivery:
        targets, mbarriers = group.spread(target(group)), group.spread(mbarrier(group))
        if blocks:
            masks = blocks(group)
        elif is_for_all:
            masks = np.asarray(2**group.machine.geometry.cluster_size - 1)
        else:
            _check_blocks(group, site, rank_of(targets), rank_of(mbarriers), is_for_pair)
            return group, targets, mbarriers
        copies, senders, ranks = multicast(group, site, masks)
        # Each pair counts at one of its blocks, which is odd or even as the given mbarrier's is.
        counters = ranks & ~1 | rank_of(mbarriers[senders]) & 1 if is_for_pair else ranks
        return copies, in_block(targets[senders], ranks), in_block(mbarriers[senders], counters)

    return deliver


def multicast(group: Group, site: Site, masks: Values) -> tuple[Group, Values, Values]:
    """A thread for each block that a mask names, its place in `group`, and that block's rank."""
    size, masks = group.machine.geometry.cluster_size, group.spread(masks).astype(np.int64)
    if (bad := (masks == 0) | (masks >> size != 0)).any():
        who, (mask,) = group.first(bad, masks)
        what = f"rank {mask.bit_length() - 1} of a cluster of {size}" if mask else "no block"
        message = f"{who} multicasts with the mask {mask:#b}, which names {what}"
        group.run.halt("out-of-bounds", site.loc, message)
    is_reached = masks[:, None] >> np.arange(size) & 1
    senders, ranks = is_reached.nonzero()
    return group.repeated(is_reached.sum(axis=1)), senders, ranks


def _check_blocks(
    group: Group, site: Site, ranks: Values, counters: Values, is_for_pair: bool
) -> None:
    if (bad := ranks ^ counters > is_for_pair).any():
        who, (rank, counter) = group.first(bad, ranks, counters)
        message = f"{who} sends data to rank {rank}, and counts it at an mbarrier of rank {counter}"
        place = "the same pair of blocks" if is_for_pair else "the block that gets the data"
        group.run.report("bad-barrier", site.loc, message, f"the mbarrier has to be in {place}")
