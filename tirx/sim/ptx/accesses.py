"""Loads, stores and atomics."""

from dataclasses import replace

import numpy as np

from tirx.arith import arrays
from tirx.sim.core import memory
from tirx.sim.core.access import ACCESS_COST, READ, UPDATE, WRITE, Access, Kind, Scope
from tirx.sim.core.machine import Group, Tracker
from tirx.sim.core.memory import Update
from tirx.sim.core.program import Program
from tirx.sim.core.values import Values
from tirx.sim.ptx.floating import flushed
from tirx.sim.ptx.site import Site, held_as, instruction, packed, unpacked
from tirx.sim.sanitizers import unwritten

SCOPES = {"cta": Scope.BLOCK, "cluster": Scope.CLUSTER}  # any other has the whole device
_VERBS = {READ: "reads", WRITE: "writes", UPDATE: "updates"}


def _access(site: Site, kind: Kind, operand: str) -> Access:
    m, order = site.modifiers, site.modifiers.get("sem", "")
    is_strong = kind is UPDATE or order not in ("", "weak")
    return Access(
        _VERBS[kind],
        held_as(m["type"]),
        site.loc,
        site.operands[operand].lanes or 0,
        kind=kind,
        scope=SCOPES.get(m.get("scope", ""), Scope.DEVICE) if is_strong else Scope.WEAK,
        acquires=order in ("acquire", "acq_rel"),
        releases=order in ("release", "acq_rel"),
        is_blind=kind is UPDATE and "d" not in site.results and order not in ("acquire", "acq_rel"),
        goes_to_registers=kind is READ,
        may_be_unwritten=site.may_read_unwritten,
        skips_cache=m.get("cop") in ("cg", "cv"),
    )


@instruction("ld", "ldu", "ld_readonly")
def _load(program: Program, site: Site) -> None:
    address, access = site.source("addr"), _access(site, READ, "d")
    program.reads_flags |= access.scope != Scope.WEAK or access.skips_cache

    def run(group: Group) -> None:
        site.write(group, "d", values := memory.load(group, address(group), access))
        if access.lanes and group.machine.tracker:
            follow_lanes(group, group.machine.tracker, values)

    def follow_lanes(group: Group, tracker: Tracker, values: Values) -> None:
        """Give the results again, so that only those that are undefined are marked so."""
        element = replace(access, lanes=0)
        for lane, store in enumerate(site.results["d"]):
            tracker.discard()
            addresses = address(group) + lane * element.size
            for touch in memory.locate(group, group.ids, addresses, element):
                if touch.allocation.is_fresh:
                    unwritten.check(touch, follows_values=True)
            store(group, values[lane])

    program.emit(run, site.loc, ACCESS_COST)


@instruction("st", "st_async_release")
def _store(program: Program, site: Site) -> None:
    address, value = site.source("addr"), site.source("value")
    access = _access(site, WRITE, "value")

    def run(group: Group) -> None:
        memory.store(group, address(group), value(group), access)

    program.emit(run, site.loc, ACCESS_COST)


def compare_and_swap(old: Values, expected: Values, new: Values) -> Values:
    return np.where(old == expected, new, old)


_UPDATES: dict[str, Update] = {
    "add": np.add,
    "min": arrays.minimum,
    "max": arrays.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": compare_and_swap,
}


def update_for(name: str, ptx_type: str, space: str) -> Update:
    update = _UPDATES[name]
    if name in ("min", "max") and "f" not in ptx_type:
        return np.minimum if name == "min" else np.maximum
    if ptx_type == "f32" and space == "global":  # there, and only there, subnormals are flushed
        return lambda old, value: flushed(flushed(old) + flushed(value))
    if ptx_type.endswith("x2"):
        half = held_as(ptx_type[:-2])
        return lambda old, value: packed(update(unpacked(old, half), unpacked(value, half)))
    return update


@instruction("atom", "atom_exch", "atom_cas", "red", "red_async_release")
def _atomic(program: Program, site: Site) -> None:
    address, access = site.source("addr"), _access(site, UPDATE, "value")
    program.reads_flags |= not access.is_blind
    operands = [site.source(name) for name in ("expected", "value") if name in site.sources]
    update = update_for(site.modifiers["op"], site.modifiers["type"], site.operands["addr"].space)

    def run(group: Group) -> None:
        values = [operand(group) for operand in operands]
        site.write(group, "d", memory.update(group, address(group), update, values, access))

    program.emit(run, site.loc, 2 * ACCESS_COST)


@instruction(
    "prefetch",
    "prefetch_tensormap",
    "prefetchu",
    "applypriority",
    "discard",
    "cp_async_bulk_prefetch",
)
def _cache_hint(program: Program, site: Site) -> None:
    """There are no caches."""


@instruction("createpolicy_fractional", "createpolicy_range", "createpolicy_cvt")
def _policy(program: Program, site: Site) -> None:
    program.emit(lambda group: site.write(group, "policy", np.zeros((), np.uint64)), site.loc)
