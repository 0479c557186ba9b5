"""Puts a data race into words, with what would order the two accesses."""

import numpy as np

from tirx.diagnostics.facts import Race
from tirx.sim.core.access import Access
from tirx.sim.core.machine import Touch
from tirx.sim.core.values import Values
from tirx.sim.sanitizers.history import History
from tirx.sim.sync.agents import NOBODY
from tirx.sim.sync.clocks import SEEN, Clocks

_A_BARRIER = "put `T.cuda.cta_sync()` between the two accesses"
_IN_THE_LOOP = "put `T.cuda.cta_sync()` at the end of the loop, where every thread reaches it"
_A_FENCE = "put `fence.proxy.async` after the write, and before the barrier that follows it"
_BOTH_FENCES = (
    "the writer needs a fence and then a flag, and the reader that very flag and then a fence, "
    "all with a scope that has both threads"
)


def report_race(touch: Touch, thread: int, element: str, record: Values, lacks_fence: bool) -> None:
    """`thread` makes the access of `touch`, and `record` has the one that it conflicts with."""
    group, access, machine = touch.group, touch.access, touch.group.machine
    history, clocks = machine.launch.state(History), Clocks.of(machine)
    time, cluster, agent = (int(each[0]) for each in history.parts(record))
    earlier, earlier_pc = history.site(time)
    first, holder = (
        (cluster - machine.clusters.start) * clocks.threads,
        clocks.agents.holders[agent],
    )
    rival = first + max(int(holder), 0)
    who = _maker(machine.describe(thread), access)
    is_awaited = bool(earlier.operation) and _is_awaited(clocks, rival, agent, time)
    is_flying = bool(earlier.operation) and not is_awaited
    if holder == NOBODY:
        other = "another bulk copy" if access.operation == earlier.operation else earlier.operation
    else:
        other = _maker(machine.describe(rival), earlier)
    clash = f"which {other} {earlier.verb} with nothing to order the two"
    threads, needs_barrier, loop = machine.geometry.threads, False, None
    if lacks_fence:
        clash, hint = f"which {other} {earlier.verb} with no proxy fence between the two", _A_FENCE
    elif is_flying:
        clash = f"while {other} has not been waited for"
        hint = "wait for it first; other threads then need a barrier too"
        if holder == NOBODY:
            hint = "wait for its mbarrier first, and check the phase and the byte count"
    elif access.scope and earlier.scope:
        hint = "give both a scope that has the two threads"
    elif rival // clocks.threads != thread // clocks.threads:
        hint = "no barrier orders two blocks: give each its own elements, or use atomics"
        hint = _BOTH_FENCES if clocks.heard[thread, SEEN] else hint
    elif rival // threads != thread // threads:
        hint = "put a cluster barrier between the two accesses"
    elif access.operation and access.is_bulk:
        hint = "first wait, at a barrier or an mbarrier, until that thread is done with it"
    elif loop := machine.loop_between(earlier_pc, time, group.pc):
        hint, needs_barrier = _IN_THE_LOOP, True
    elif earlier.loc == access.loc:
        hint = "give each thread its own element, or use an atomic"
    else:
        hint, needs_barrier = _A_BARRIER, True
    related = [(earlier.loc, f"{other} {earlier.verb} `{element}` here")]
    related.append((loop, "that was in an earlier iteration of this loop"))
    facts = Race(needs_barrier, is_flying or lacks_fence, is_awaited, loop is not None)
    message = f"{who} {access.verb} `{element}`, {clash}"
    machine.run.report("data-race", access.loc, message, hint, related, facts)


def _maker(thread: str, access: Access) -> str:
    return f"{access.operation} that {thread} started" if access.operation else thread


def _is_awaited(clocks: Clocks, holder: int, agent: int, time: int) -> bool:
    """Whether the thread that an agent works for has waited for what it did."""
    if clocks.agents.holders[agent] == NOBODY or holder < 0:
        return False
    return bool(clocks.knows(np.array([holder]), np.array([agent]), np.array([time]))[0])
