"""`wgmma`: a warpgroup multiplies matrices, of which one or both are in shared memory."""

from typing import NamedTuple

import numpy as np

from tirx.backend.cuda.ptx.families.matrix import shape_of
from tirx.sim.core.access import Access
from tirx.sim.core.addresses import RANK_SHIFT, SHARED_BASE
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values, all_of, any_of
from tirx.sim.ptx.descriptors import PIECE, SharedMatrix
from tirx.sim.ptx.elements import numbers
from tirx.sim.ptx.fragments import (
    accumulator_elements,
    accumulator_registers,
    dense,
    gathered,
    product,
)
from tirx.sim.ptx.in_flight import InFlight
from tirx.sim.ptx.products import Factors, Multiplied
from tirx.sim.ptx.site import Site, instruction
from tirx.sim.sync.asynchronous import AsyncWork, Operation, Queue
from tirx.sim.sync.collectives import by_warpgroups, by_warps
from tirx.sim.sync.rendezvous import WARPGROUP

_PRODUCTS = [
    f"wgmma{sparse}_{types}_{operands}"
    for types in ("f16", "bf16", "tf32", "fp8", "int", "b1")
    for sparse in (("",) if types == "b1" else ("", "_sp"))
    for operands in ("ss", "rs")
]


def _constant(site: Site, group: Group, name: str) -> int:
    """An immediate operand, or 0 if this form lacks it."""
    return int(site.source(name)(group).astype(np.int32).flat[0]) if name in site.sources else 0


class _Shared(NamedTuple):
    values: Values  # [warpgroup, row, k] of `a`, or [warpgroup, column, k] of `b`
    matrix: SharedMatrix
    descriptors: Values  # of each warpgroup


def _from_shared(
    site: Site, group: Group, op: Operation, name: str, rows: int, depth: int
) -> _Shared:
    descriptors = group.spread(site.source(f"{name}_desc")(group))
    leading = descriptors[::WARPGROUP]
    if (differs := descriptors.reshape(-1, WARPGROUP) != leading[:, None]).any():
        who, _ = group.first(differs.ravel())
        message = f"{who} gives another descriptor of `{name}` than the first of its warpgroup does"
        group.run.report("ptx-operand", site.loc, message, "all 128 threads must give the same one")
    is_transposed = bool(_constant(site, group, f"{name}_transposed"))
    matrix = SharedMatrix("wgmma", site.modifiers[f"{name}type"], rows, depth, is_transposed)
    offsets = matrix.offsets(group.where(group.ranks % WARPGROUP == 0), leading, site.loc)
    # A warp reads only its own rows of `a`, and so may write them with no barrier for the others.
    lines = depth if is_transposed and name == "a" else 1
    by_warp = offsets.reshape(len(leading), lines, 4, -1).swapaxes(1, 2)
    addresses = op.group.own_shared(by_warp.reshape(len(op.group.ids), -1))
    access = Access("reads", PIECE, site.loc, swizzle=matrix.swizzle(leading))
    pieces = op.footprint(addresses, access).read().reshape(by_warp.shape).swapaxes(1, 2)
    return _Shared(matrix.values(pieces.reshape(offsets.shape)), matrix, leading)


def _tell(group: Group, operations: int, a: _Shared | None, b: _Shared) -> None:
    # An observer may keep `factors`, so it must not hold on to the values.
    sides = [(each.matrix, each.descriptors, each is a) for each in (a, b) if each]

    def factors(at: int, row: int, column: int) -> list[Factors]:
        start, found = SHARED_BASE + (int(group.cluster_ranks[at]) << RANK_SHIFT), []
        for matrix, descriptors, is_a in sides:
            offsets = matrix.row(int(descriptors[at // WARPGROUP]), row if is_a else column)
            found.append(Factors(start + offsets, matrix.element))
        return found

    group.run.tell(Multiplied(group.machine, group, operations, factors))


def _product(site: Site, group: Group) -> Values:
    """`a @ b` as [element, thread]. float32 holds any product of integers here exactly."""
    m, (rows, columns, depth) = site.modifiers, shape_of(site.modifiers)
    is_sparse = "metadata" in site.sources
    stored = depth // 2 if is_sparse else depth
    op = AsyncWork.of(group).start(group.where(group.lanes == 0), Queue.WGMMA)
    shared_a = None
    if "a" in site.sources:
        a = numbers(gathered(site.source("a")(group), 2), m["atype"])
    else:
        shared_a = _from_shared(site, group, op, "a", rows, stored)
        a = shared_a.values
    if is_sparse:
        metadata, selector = site.source("metadata")(group), _constant(site, group, "selector")
        a = dense(a.reshape(-1, 16, stored), m["atype"], group.spread(metadata), selector)
    if _constant(site, group, "a_sign") != _constant(site, group, "b_sign"):
        a = -a
    b = _from_shared(site, group, op, "b", columns, depth)
    _tell(group, 2 * rows * columns * depth * len(b.values), shared_a, b)
    return product(a.reshape(-1, rows, depth), b.values, 2)


@instruction(*_PRODUCTS)
def _multiply(program: Program, site: Site) -> None:
    dtype, saturates = site.modifiers["dtype"], bool(site.modifiers.get("satfinite"))
    accumulates, old = site.source("accumulate"), site.source("d")

    def run(group: Group) -> None:
        total = _product(site, group)
        if dtype == "s32":
            total = total.astype(np.int64)
        if all_of(adds := accumulates(group)):
            total += accumulator_elements(old(group), dtype)
        elif any_of(adds):  # the others' accumulators need not have a value
            total[:, adds] += accumulator_elements(old(group.where(adds)), dtype)
        site.write(group, "d", accumulator_registers(total, dtype, saturates))

    by_warpgroups(program, site.loc, run, orders=True)


@instruction("wgmma_fence")
def _fence(program: Program, site: Site) -> None:
    """The assembler adds one wherever it is missing, so no value depends on it."""
    by_warps(program, site.loc, lambda group: None)


@instruction("wgmma_commit_group")
def _commit(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        AsyncWork.of(group).commit(group, Queue.WGMMA)
        InFlight.of(group).commit(group)

    by_warps(program, site.loc, run)


@instruction("wgmma_wait_group")
def _wait(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        pending, threads = _constant(site, group, "pending"), group.machine.geometry.threads
        if any_of(spare := group.ranks >= threads - threads % WARPGROUP):
            if all_of(spare):  # warps that are in no warpgroup have started nothing
                return
            group = group.where(~spare)
        AsyncWork.of(group).wait(group, Queue.WGMMA, pending)
        InFlight.of(group).wait(group, pending)

    by_warps(program, site.loc, run)
