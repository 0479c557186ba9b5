"""The instructions of mbarriers."""

import numpy as np

from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.diagnostics import Location
from tirx.sim.core.access import ACCESS_COST
from tirx.sim.core.machine import HANDED_OVER, Group
from tirx.sim.core.program import Program, Store, Value, constant
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import Site, instruction, lanewise
from tirx.sim.sync.mbarriers import MBarriers


@instruction("mbarrier_init", "mbarrier_inval")
def _initialize(program: Program, site: Site) -> None:
    address, count = site.source("addr"), site.optional("count")

    def run(group: Group) -> None:
        MBarriers.of(group).initialize(group, address(group), count and count(group), site.loc)

    program.emit(run, site.loc, ACCESS_COST)


@instruction("mbarrier_expect_tx", "mbarrier_complete_tx")
def _count_bytes(program: Program, site: Site) -> None:
    address, size = site.source("addr"), site.source("bytes")
    sign = 1 if "complete" in site.form.entry.name else -1

    def run(group: Group) -> None:
        barriers = MBarriers.of(group)
        users = barriers.signallers(group, address(group), site.loc)
        barriers.signal(users.slots, None, None, sign * users.total(size(group)))

    program.emit(run, site.loc, ACCESS_COST)


_ARRIVALS = ["_no_complete", *(a + b for a in ("", "_count", "_expect_tx") for b in ("", "_state"))]


@instruction(
    *(f"mbarrier_{verb}{kind}" for verb in ("arrive", "arrive_drop") for kind in _ARRIVALS)
)
def _arrive(program: Program, site: Site) -> None:
    address, size = site.source("addr"), site.optional("bytes") or constant(np.uint32(0))
    count = site.optional("count") or constant(np.uint32(1))
    is_relaxed, drops = site.modifiers["sem"] == "relaxed", "drop" in site.form.entry.name

    def run(group: Group) -> None:
        barriers = MBarriers.of(group)
        users = barriers.signallers(group, address(group), site.loc)
        states = np.zeros(len(group.ids), np.uint64) if "state" in site.results else None
        barriers.arrive(users, count(group), size(group), is_relaxed, drops, states)
        if states is not None:
            site.write(group, "state", states)

    program.emit(run, site.loc, 2 * ACCESS_COST).arrives = True


def poll(
    program: Program, address: Value, parity: Value, done: Store, loc: Location | None
) -> None:
    def run(group: Group) -> int | None:
        goes_on = MBarriers.of(group).poll(group, address(group), parity(group), loc, done)
        return None if goes_on else HANDED_OVER

    program.emit(run, loc, 2 * ACCESS_COST)


@instruction(
    *(f"mbarrier_{verb}_wait{kind}" for verb in ("test", "try") for kind in ("", "_parity"))
)
def _poll(program: Program, site: Site) -> None:
    def done(group: Group, values: Values) -> None:
        site.write(group, "done", values)

    poll(
        program,
        site.source("addr"),
        site.optional("parity") or site.source("state"),
        done,
        site.loc,
    )


@lanewise("mbarrier_pending_count")
def _pending(m: Modifiers, state: Values) -> Values:
    return state >> 32
