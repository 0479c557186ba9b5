"""Warp collectives, barriers, fences, mbarriers and the ends of threads."""

from collections.abc import Callable

import numpy as np

from tirx.arith.arrays import Values
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.machine import Group
from tirx.sim.core.memory import ACCESS_COST
from tirx.sim.core.program import Program, constant, end_threads
from tirx.sim.ptx.site import Site, held_as, instruction, lanewise, moved, packed
from tirx.sim.sync import collectives
from tirx.sim.sync.rendezvous import Meeting, MeetingPlace

Results = Callable[[Site, Group, Meeting], tuple[Values, ...]]


def _collective(*entries: str) -> Callable[[Results], Results]:
    """Register an instruction where the lanes of `mask` bring `a`, and get `d` and perhaps `p`."""

    def register(results: Results) -> Results:
        @instruction(*entries)
        def load(program: Program, site: Site) -> None:
            def finish(group: Group, meeting: Meeting) -> None:
                for name, values in zip("dp", results(site, group, meeting), strict=False):
                    site.write(group, name, values)

            program.meet(MeetingPlace(site.loc, finish), site.source("mask"), site.optional("a"))

        return results

    return register


def _as_mask(flags: Values) -> Values:
    return packed(np.packbits(flags, axis=1, bitorder="little"))


@_collective("bar_warp_sync")
def _warp_barrier(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    return ()


@_collective("shfl_sync")
def _shuffle(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    offset, bounds = site.source("b")(group), site.source("c")(group)
    return collectives.shuffle(group, meeting, site.modifiers["mode"], offset, bounds, site.loc)


@_collective("vote_sync")
def _vote(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    yes, no = (collectives.ballot(group, meeting, of) for of in (True, False))
    results = {"ballot": yes, "any": yes != 0, "all": no == 0, "uni": (yes == 0) | (no == 0)}
    return (results[site.modifiers["mode"]],)


@_collective("match_any", "match_all")
def _match(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    present, offers = collectives.members(group, meeting)
    alike = _as_mask(present & (offers == meeting.offers[group.ids, None]))
    if site.form.entry.name == "match_any":
        return (alike,)
    unanimous = alike == _as_mask(present)
    return alike * unanimous, unanimous


_REDUCTIONS = {"add": np.add, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@_collective("redux_sync")
def _reduce(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    m, (present, offers) = site.modifiers, collectives.members(group, meeting)
    values = moved(offers, held_as(m["type"]))
    values = np.abs(values) if m["abs"] else values
    if m["op"] in _REDUCTIONS:
        neutral = ~values.dtype.type(0) if m["op"] == "and" else 0
        return (_REDUCTIONS[m["op"]].reduce(np.where(present, values, neutral), axis=1),)
    own = values[np.arange(len(values)), collectives.lanes_of(group), None]
    pick = getattr(np, f"{m['op']}imum" if m["nan"] or m["type"] != "f32" else f"f{m['op']}")
    return (pick.reduce(np.where(present, values, own), axis=1),)


@_collective("elect_sync")
def _elect(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    leader = collectives.members(group, meeting)[0].argmax(axis=1)
    return leader, leader == collectives.lanes_of(group)


@instruction("activemask")
def _active(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        here = np.zeros(group.machine.size, bool)
        here[group.ids] = True
        site.write(group, "d", group.machine.rendezvous.lane_bits(here)[group.ids])

    program.emit(run, site.loc, cost=10)


@instruction(*(f"{a}_{b}" for a in ("bar", "barrier") for b in ("sync", "arrive", "red")))
def _barrier(program: Program, site: Site) -> None:
    m = site.modifiers

    def finish(group: Group, meeting: Meeting) -> None:
        count = collectives.block_count(group, meeting, of=m["op"] != "and")
        site.write(group, "d", {"popc": count, "or": count > 0, "and": count == 0}[m["op"]])

    place = MeetingPlace(
        site.loc,
        finish if "op" in m else None,
        is_barrier=True,
        waits="arrive" not in m,
        together="warp" if m.get("aligned", True) else "",
    )
    program.meet(place, site.source("barrier"), site.optional("c"), site.optional("count"))


@instruction("fence", "membar", "fence_restricted")
def _fence(program: Program, site: Site) -> None:
    if site.modifiers.get("sem") != "acquire":
        program.emit(lambda group: group.machine.ordering.publish(group), site.loc, ACCESS_COST)


@instruction(
    "fence_mbarrier_init",
    "fence_proxy",
    "membar_proxy",
    "fence_tensormap",
    "griddepcontrol",
    "setmaxnreg",
    "pmevent",
)
def _no_effect(program: Program, site: Site) -> None:
    """Memory has one view here, launches do not overlap, and registers do not run out."""


@instruction("nanosleep")
def _sleep(program: Program, site: Site) -> None:
    program.emit(lambda group: group.machine.lose_patience(), site.loc)


@instruction("exit")
def _exit(program: Program, site: Site) -> None:
    program.emit(end_threads, site.loc)


@instruction("trap", "brkpt")
def _trap(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        message = f"{group.first(np.True_)[0]} stops the kernel with `{site.form.opcode}`"
        group.machine.run.halt("assertion-failed", site.loc, message)

    program.emit(run, site.loc)


@instruction("mbarrier_init", "mbarrier_inval")
def _initialize(program: Program, site: Site) -> None:
    address, count = site.source("addr"), site.optional("count") or constant(np.uint32(0))

    def run(group: Group) -> None:
        group.machine.mbarriers.initialize(group, address(group), count(group), site.loc)

    program.emit(run, site.loc, ACCESS_COST)


_ARRIVALS = ["_no_complete", *(a + b for a in ("", "_count", "_expect_tx") for b in ("", "_state"))]


@instruction(
    "mbarrier_expect_tx",
    "mbarrier_complete_tx",
    *(f"mbarrier_{verb}{kind}" for verb in ("arrive", "arrive_drop") for kind in _ARRIVALS),
)
def _arrive(program: Program, site: Site) -> None:
    address, words = site.source("addr"), site.form.opcode.split(".")
    count, size = site.optional("count") or constant(np.uint32(1)), site.optional("bytes")

    def run(group: Group) -> None:
        machine, states = group.machine, np.zeros(len(group.ids), np.uint64)
        counts, sizes = group.spread(count(group)), group.spread(size(group)) if size else None
        for barrier, part in machine.mbarriers.at(group, address(group), site.loc):
            total = 0 if sizes is None else int(sizes[part].sum())
            if "complete_tx" in words:
                barrier.transfer(total, machine.ordering.nothing)
                continue
            barrier.bytes_due += total
            if words[1].startswith("arrive"):
                clock = machine.ordering.clock(group.ids[part])
                states[part] = barrier.arrive(counts[part].tolist(), clock, "arrive_drop" in words)
        site.write(group, "state", states)
        machine.run.changes += 1

    program.emit(run, site.loc, ACCESS_COST)


@instruction(
    *(f"mbarrier_{verb}_wait{kind}" for verb in ("test", "try") for kind in ("", "_parity"))
)
def _poll(program: Program, site: Site) -> None:
    address, phase = site.source("addr"), site.optional("parity") or site.source("state")

    def run(group: Group) -> None:
        done = group.machine.mbarriers.poll(group, address(group), phase(group), site.loc)
        site.write(group, "done", done)

    program.emit(run, site.loc, ACCESS_COST)


@lanewise("mbarrier_pending_count")
def _pending(m: Modifiers, state: Values) -> Values:
    return state >> 32
