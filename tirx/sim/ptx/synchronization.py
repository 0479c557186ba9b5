"""Warp collectives, barriers, fences and the ends of threads."""

from collections.abc import Callable

import numpy as np

from tirx.sim.core.access import ACCESS_COST, Scope
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program, end_threads
from tirx.sim.core.values import Values
from tirx.sim.ptx.accesses import SCOPES
from tirx.sim.ptx.shuffles import shuffle
from tirx.sim.ptx.site import Site, held_as, instruction, moved, packed
from tirx.sim.sync import collectives
from tirx.sim.sync.clocks import Clocks
from tirx.sim.sync.fences import Fences
from tirx.sim.sync.rendezvous import Meeting, MeetingPlace, Rendezvous, meet

Results = Callable[[Site, Group, Meeting], tuple[Values, ...]]


def _collective(*entries: str) -> Callable[[Results], Results]:
    """Register an instruction where the lanes of `mask` bring `a`, and get `d` and perhaps `p`."""

    def register(results: Results) -> Results:
        @instruction(*entries)
        def load(program: Program, site: Site) -> None:
            def finish(group: Group, meeting: Meeting) -> None:
                for name, values in zip("dp", results(site, group, meeting), strict=False):
                    site.write(group, name, values)

            place = MeetingPlace(site.loc, finish, name=site.form.opcode.partition(".sync")[0])
            meet(program, place, site.source("mask"), site.optional("a"))

        return results

    return register


def _as_mask(flags: Values) -> Values:
    return packed(np.packbits(flags, axis=1, bitorder="little"))


@instruction("bar_warp_sync")
def _warp_barrier(program: Program, site: Site) -> None:
    meet(program, MeetingPlace(site.loc, orders=True), site.source("mask"))


@instruction("shfl_sync")
def _shuffle(program: Program, site: Site) -> None:
    def give(group: Group, bits: Values, in_range: Values) -> None:
        site.write(group, "d", bits)
        site.write(group, "p", in_range)

    a, b, c, mask = map(site.source, ("a", "b", "c", "mask"))
    shuffle(program, site.modifiers["mode"], (a, b, c, mask), give, site.loc)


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
    own = values[np.arange(len(values)), group.lanes, None]
    pick = getattr(np, f"{m['op']}imum" if m["nan"] or m["type"] != "f32" else f"f{m['op']}")
    return (pick.reduce(np.where(present, values, own), axis=1),)


@_collective("elect_sync")
def _elect(site: Site, group: Group, meeting: Meeting) -> tuple[Values, ...]:
    leader = Rendezvous.of(group).by_warp(meeting.present).argmax(axis=1).take(group.warps)
    return leader, leader == group.lanes


@instruction("activemask")
def _active(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        here = np.zeros(group.machine.size, bool)
        here[group.ids] = True
        site.write(group, "d", Rendezvous.of(group).lane_bits(here)[group.ids])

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
        among="barrier",
        waits="arrive" not in m,
        together="warp" if m.get("aligned", True) else "",
    )
    meet(program, place, site.source("barrier"), site.optional("c"), site.optional("count"))


@instruction("fence", "membar", "fence_restricted", "fence_mbarrier_init")
def _fence(program: Program, site: Site) -> None:
    m, words = site.modifiers, site.form.opcode.split(".")
    scope = SCOPES.get(m.get("level") or words[-1], Scope.DEVICE)
    acquires, releases = "release" not in words, "acquire" not in words

    def run(group: Group) -> None:
        if group.run.sanitizer:
            Fences.of(group).fence(group, scope, acquires, releases)

    program.emit(run, site.loc, ACCESS_COST)


@instruction("fence_proxy")
def _proxy_fence(program: Program, site: Site) -> None:
    space = site.modifiers["space"].partition("::")[0]

    def run(group: Group) -> None:
        if group.run.sanitizer:
            Clocks.of(group).fence_proxy(group, [space] if space else ["shared", "global"])

    if site.modifiers["kind"] == "async":
        program.emit(run, site.loc, ACCESS_COST)


@instruction("membar_proxy", "griddepcontrol", "setmaxnreg", "pmevent")
def _no_effect(program: Program, site: Site) -> None:
    """No memory has two addresses, launches do not overlap, and registers do not run out."""


@instruction("nanosleep")
def _sleep(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        group.machine.wants_to_yield = True

    program.emit(run, site.loc)


@instruction("exit")
def _exit(program: Program, site: Site) -> None:
    program.emit(end_threads, site.loc)


@instruction("trap", "brkpt")
def _trap(program: Program, site: Site) -> None:
    def run(group: Group) -> None:
        who = group.machine.describe(int(group.ids[0]))
        message = f"{who} stops the kernel with `{site.form.opcode}`"
        group.machine.run.halt("assertion-failed", site.loc, message)

    program.emit(run, site.loc)
