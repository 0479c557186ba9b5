"""How far beyond the domain each statement runs and each field is read, and what is not allowed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise

from tirx import ir
from tirx.diagnostics import Diagnostic, Label, Location
from tirx.stencil.language import Order
from tirx.stencil.model import (
    Assign,
    Computation,
    Extent,
    Interval,
    Program,
    Storage,
    axes_of_position,
    units,
)


def analyse(program: Program) -> list[Diagnostic]:
    """Fills in the extents, the halos and the fewest levels."""
    problems = [found for each in program.computations for found in _intervals(program, each)]
    if program.follows_gt4py:
        program.computations = [part for each in program.computations for part in _parts(each)]
    problems += [
        problem
        for computation in program.computations
        for rule in (_statements, _loops, _levels)
        for problem in rule(program, computation)
    ]
    return problems or [*grow(program), *_written_arguments(program)]


def _parts(computation: Computation) -> Iterator[Computation]:
    """GT4Py finishes each PARALLEL interval before the next, and lets one level read any other."""
    if computation.order is not Order.PARALLEL:
        yield computation
        return
    for interval in computation.intervals:
        is_one_level = interval.start.shifted(1) == interval.end
        yield Computation(Order.FORWARD if is_one_level else Order.PARALLEL, [interval])


def _refusal(
    message: str,
    loc: Location | None,
    help: str = "",
    other: Location | None = None,
    code: str = "bad-stencil",
) -> Diagnostic:
    related = (Label(other, "it is written here"),) if other else ()
    return Diagnostic(code, message, loc, help=help, related=related)


def _reads(
    program: Program, stmt: Assign
) -> Iterator[tuple[ir.TensorLoad, Storage, int, int, int | None]]:
    for load in stmt.reads:
        yield load, (read := program.fields[load.tensor]), *read.offsets(load)


def _intervals(program: Program, computation: Computation) -> Iterator[Diagnostic]:
    intervals, order = computation.intervals, computation.order
    for low, high in pairwise(ordered := sorted(intervals, key=lambda each: each.start)):
        if low.end > high.start:
            later = max(low, high, key=intervals.index)
            yield _refusal("this interval overlaps another of its computation", later.loc)
            return
    if order is not Order.PARALLEL:
        for written, wanted in zip(intervals, ordered[:: order.value], strict=True):
            if written is not wanted:
                side = "lowest" if order is Order.FORWARD else "highest"
                yield _refusal(
                    f"in a {order.name} computation the {side} interval comes first", written.loc
                )
                return
    bounds = [level for each in intervals for level in (each.start, each.end)]
    below, above = (
        max((abs(b.offset) for b in bounds if b.from_top == top), default=0)
        for top in (False, True)
    )
    program.fewest_levels = max(program.fewest_levels, below + above)


def _statements(program: Program, computation: Computation) -> Iterator[Diagnostic]:
    is_parallel = computation.order is Order.PARALLEL
    writers = {stmt.target: stmt for stmt in computation.statements}
    masked = {(stmt.target, stmt.branch): stmt for stmt in computation.statements if stmt.branch}
    for stmt in computation.statements:
        target = stmt.target
        lacks = set("IJK" if is_parallel else "IJ") - set(target.axes)
        tests = (test for test, _ in stmt.conditions)
        if varying := lacks and lacks & axes_of_position(*stmt.operands, *tests):
            axis = max(varying)
            message = f"`{target.name}` has no {axis} axis, so it cannot depend on {axis}"
            yield _refusal(message, stmt.loc, "use FORWARD or BACKWARD" * (axis == "K"))
            continue
        for load, read, i, j, k in _reads(program, stmt):
            if program.has_twins and read.is_argument and read is not target and not stmt.loops:
                continue  # each statement is finished everywhere before the next
            if read is target and (i or j) and (not k or stmt.is_displaced):
                hint = "give the result another name"
                yield _refusal(
                    f"`{read.name}` is assigned from itself at an offset", load.loc, hint
                )
            elif k != 0 and is_parallel and read in writers:
                message = (
                    f"`{read.name}` is written, and read at a K offset, in one PARALLEL computation"
                )
                hint = "make it FORWARD or BACKWARD, or read it in the next computation"
                yield _refusal(message, load.loc, hint, writers[read].loc)
            elif (i or j) and not k and (writer := masked.get((read, stmt.branch))):
                message = f"`{read.name}` is written and read at an offset under one `if`"
                yield _refusal(message, load.loc, "write it before the `if`", writer.loc)
            elif lacks & set(read.axes) or (lacks and read is target):
                axis = max(lacks & set(read.axes) or lacks)
                message = (
                    f"`{target.name}` has no {axis} axis, so what it is given cannot depend on "
                )
                message += "itself here" if read is target else f"{axis}, as `{read.name}` does"
                yield _refusal(message, load.loc, "use FORWARD or BACKWARD" * (axis == "K"))
                break


def _loops(program: Program, computation: Computation) -> Iterator[Diagnostic]:
    """Each point goes through a loop at its own pace, so it cannot see what its neighbours do."""
    for unit in units(list(computation.statements)):
        writers = {stmt.target: stmt for stmt in unit if stmt.loops}
        for stmt in unit if writers else ():
            for load, read, i, j, _ in _reads(program, stmt):
                if (i or j) and read in writers and read is not stmt.target:
                    message = f"`{read.name}` is written and read at an offset in one `while`"
                    yield _refusal(message, load.loc, other=writers[read].loc)


def _levels(program: Program, computation: Computation) -> Iterator[Diagnostic]:
    for interval in computation.intervals:
        for stmt in interval.body:
            for load, verb in (*((x, "read") for x in stmt.reads), (stmt.places[0], "written")):
                used = program.fields[load.tensor]
                if (k := used.offsets(load)[2]) is None:
                    continue
                # A call in GT4Py's way may give an argument more levels than a short domain has.
                if not (used.is_argument and program.follows_gt4py):
                    program.fewest_levels = max(program.fewest_levels, _fewest(interval, k))
                halo = _outside(interval, k)
                if any(halo) and not used.is_argument:
                    message = (
                        f"`{used.name}` is {verb} {'below' if halo[0] else 'above'} the domain"
                    )
                    hint = "a temporary has no levels outside it; narrow the interval"
                    yield _refusal(message, load.loc, hint, code="out-of-bounds")
                used.k_halo = max(used.k_halo[0], halo[0]), max(used.k_halo[1], halo[1])


def _fewest(interval: Interval, k: int) -> int:
    """A shorter domain would let an offset leave it at the far end."""
    start, end = interval.start, interval.end
    return max((-start.offset - k) * start.from_top, (end.offset + k) * (not end.from_top))


def _outside(interval: Interval, k: int) -> tuple[int, int]:
    """How far an offset leaves the domain, below and above."""
    start, end = interval.start, interval.end
    below = (-start.offset - k) * (not start.from_top)
    above = (end.offset + k) * end.from_top
    return max(below, 0), max(above, 0)


def grow(program: Program) -> list[Diagnostic]:
    """Backwards. In a sweep, what one level leaves for the next is read by earlier statements."""
    needed: dict[Storage, Extent] = defaultdict(Extent)
    problems = []
    for computation in reversed(program.computations):
        body, carried = list(computation.statements), dict[Storage, Extent]()
        for _ in range(len(body) + 2):
            after = defaultdict(Extent, needed)
            for storage, extent in carried.items():
                after[storage] = after[storage].joined(extent)
            if (found := _backwards(program, computation, after)) == carried:
                break
            carried = found
        else:
            stmt = max(body, key=lambda each: sum(each.extent))
            message = f"each level needs `{stmt.target.name}` over a wider area than the last"
            problems.append(_refusal(message, stmt.loc, "read earlier levels at `[0, 0, k]` only"))
        needed = after
    for storage, extent in needed.items():
        storage.extent = extent
    return problems


def _backwards(
    program: Program, computation: Computation, needed: dict[Storage, Extent]
) -> dict[Storage, Extent]:
    carried: dict[Storage, Extent] = {}
    written = {stmt.target for stmt in computation.statements}
    displaced = {stmt.target for stmt in computation.statements if stmt.is_displaced}
    for interval in reversed(computation.intervals):
        at = len(interval.body)
        for unit in reversed(units(interval.body)):
            # The statements of a loop all run at the same points.
            temporaries = [stmt.target for stmt in unit if not stmt.target.is_argument]
            extent = reduce(Extent.joined, (needed[each] for each in temporaries), Extent())
            needed |= dict.fromkeys(temporaries, extent)
            for stmt in reversed(unit):
                stmt.extent, at = extent, at - 1
                for _, read, i, j, k in () if stmt.is_unreachable else _reads(program, stmt):
                    reach = stmt.reach(i, j)
                    needed[read] = needed[read].joined(reach)
                    if computation.order is not Order.PARALLEL and read in written:
                        is_left_over = "K" not in read.axes and _is_left_over(read, interval, at)
                        if k != 0 or read in displaced or is_left_over:
                            carried[read] = carried.get(read, Extent()).joined(reach)
    return carried


def _is_left_over(read: Storage, interval: Interval, at: int) -> bool:
    """Whether the statement `at` can see what a later one wrote at the level before."""
    is_replaced = any(stmt.target is read and stmt.replaces_all for stmt in interval.body[:at])
    return not is_replaced and any(stmt.target is read for stmt in interval.body[at:])


def _written_arguments(program: Program) -> Iterator[Diagnostic]:
    writers = {stmt.target: stmt for stmt in program.statements if stmt.target.is_argument}
    for stmt in (each for each in program.statements if not each.is_unreachable):
        if stmt.target.is_argument and max(stmt.reach(0, 0)) > 0:
            message = f"`{stmt.target.name}` is written in a `while` that runs beyond the domain"
            hint = "a temporary that the loop writes is read at an offset"
            yield _refusal(message, stmt.loc, hint)
            continue
        for load, read, i, j, _ in _reads(program, stmt):
            if read in writers and max(stmt.reach(i, j)) > 0 and not program.has_twins:
                how = "at an offset" if i or j else f"beyond the domain, for `{stmt.target.name}`"
                message = f"the argument `{read.name}` is written, and is also read {how}"
                yield _refusal(
                    message, load.loc, "write the result to another argument", writers[read].loc
                )
