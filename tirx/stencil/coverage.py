"""Finds the reads of temporaries that no write is sure to come before.

One that fails whatever the data is an error. One that depends on the data is a *doubt*, which
`tracking.py` settles while the stencil runs.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from tirx import ir
from tirx.arith import simplify
from tirx.arith.numbering import Numbering
from tirx.diagnostics import Diagnostic, Label, Severity
from tirx.stencil.language import Order
from tirx.stencil.model import (
    BOTTOM,
    TOP,
    Assign,
    Computation,
    Condition,
    Interval,
    Loop,
    Program,
    Storage,
)

# Tests that all have to come out as stated. Two tests with one key have one result at a point.
Path = frozenset[tuple[Hashable, bool]]
_ALWAYS: Path = frozenset()
_MOST_TESTS = 12  # to try both results of: beyond this, the question is left to the run


@dataclass(frozen=True)
class _Write:
    stmt: Assign
    interval: Interval
    computation: Computation
    components: frozenset[tuple[int, ...]] | None  # None if the data chooses one


def _component(storage: Storage, access: ir.TensorLoad) -> tuple[int, ...] | None:
    indices = access.indices[len(storage.axes) :]
    return None if any(index.CHILDREN for index in indices) else tuple(map(int, indices))


def _opposite(path: Path) -> Path:
    return frozenset((test, not result) for test, result in path)


def _is_exhaustive(paths: Sequence[Path], known: Path, tests_left: int = _MOST_TESTS) -> bool:
    """Whether one of `paths` is taken wherever `known` is."""
    excluded = _opposite(known)
    rest = [path - known for path in paths if not path & excluded]
    if _ALWAYS in rest or not rest or not tests_left:
        return _ALWAYS in rest
    shortest = min(rest, key=len)
    (test, _), *_ = shortest
    sides = (frozenset({(test, result)}) for result in (False, True))
    return all(_is_exhaustive(rest, side, tests_left - 1) for side in sides)


class Coverage:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.problems: list[Diagnostic] = []
        self.doubts: list[ir.TensorLoad] = []
        self._writes: dict[Storage, list[_Write]] = defaultdict(list)
        self._paths: dict[Assign, Path | None] = {}  # of the statements so far
        self._versions: Counter[Storage] = Counter()
        self._masks: dict[ir.Var, tuple[Hashable, bool]] = {}
        self._number = Numbering()
        self._loops: tuple[Loop, ...] = ()  # around the last statement that was visited
        self._displaced = {stmt.target for stmt in program.statements if stmt.is_displaced}
        steps = []
        for computation in program.computations:
            for interval in computation.intervals:
                for stmt in interval.body:
                    chosen = [_component(stmt.target, place) for place in stmt.places]
                    fixed = frozenset(each for each in chosen if each is not None)
                    steps.append(write := _Write(stmt, interval, computation, fixed or None))
                    self._writes[stmt.target].append(write)
        reads = [list(self._visit(step)) for step in steps]
        self._order = {step.stmt: at for at, step in enumerate(steps)}
        for step, found in zip(steps, reads, strict=True):
            for load, path in found:
                self._judge(step, load, path)

    def _visit(self, step: _Write) -> Iterator[tuple[ir.TensorLoad, Path]]:
        """Works out a statement's path, and gives each read of a temporary with its own."""
        stmt = step.stmt
        # A test may come out otherwise in each round of a loop than it does before or after.
        for loop in set(stmt.loops) ^ set(self._loops):
            self._versions.update(
                each.target for each in self.program.statements if loop in each.loops
            )
        self._loops = stmt.loops
        self._paths[stmt] = self._path(stmt.conditions, step.interval)
        for load, inner in stmt.guarded_reads():
            read = self.program.fields[load.tensor]
            if not read.is_argument and not read.is_mask:
                if (path := self._path((*stmt.conditions, *inner), step.interval)) is not None:
                    yield load, path
        if stmt.target.is_mask:
            self._masks[stmt.target.tensor] = self._key(stmt.values[0], step.interval)
        self._versions[stmt.target] += 1

    def _path(self, conditions: Sequence[Condition], interval: Interval) -> Path | None:
        """None if it is never taken."""
        path = set()
        for test, wanted in conditions:
            key, result = self._key(test, interval)
            path.add((key, result == wanted))
        path.discard((None, True))
        found = frozenset(path)
        return None if (None, False) in found or found & _opposite(found) else found

    def _key(self, test: ir.Expr, interval: Interval) -> tuple[Hashable, bool]:
        """A key, and the result that it has when `test` holds. None is a test that always does."""
        if isinstance(test, ir.Not):
            key, result = self._key(test.a, interval)
            return key, not result
        if isinstance(test, ir.TensorLoad) and test.tensor in self._masks:
            return self._masks[test.tensor]
        if isinstance(known := simplify(test), ir.IntImm):
            return None, bool(known.value)
        reads = [(self.program.fields[load.tensor], load) for load in ir.find(test, ir.TensorLoad)]
        # What a sweep changes from level to level is the same only within one step of it.
        lasts = all(
            not self._writes[read]
            or ("K" in read.axes and read.offsets(load)[2] == 0 and read not in self._displaced)
            for read, load in reads
        )
        versions = tuple(self._versions[read] for read, _ in reads)
        return (self._number(test), versions, lasts or interval), True

    def _judge(self, step: _Write, load: ir.TensorLoad, path: Path) -> None:
        read = self.program.fields[load.tensor]
        offsets, component = read.offsets(load), _component(read, load)
        writes = [
            write
            for write in self._writes[read]
            if self._paths[write.stmt] is not None
            and not write.stmt.is_displaced
            and (component is None or write.components is None or component in write.components)
        ]
        earlier = [write for write in writes if self._is_earlier(write, step, offsets[2])]
        known = _ALWAYS if read.is_shifted(load) else path  # `path` is about this point only
        wanted = list(product(*map(range, read.data))) if component is None else [component]
        cases = list(self._cases(step, read, offsets[2], earlier))
        if all(self._is_set(step, found, each, known) for _, found in cases for each in wanted):
            return
        # A sweep can leave a value in a temporary without K for its next level.
        is_carried = "K" not in read.axes and step.computation.order is not Order.PARALLEL
        is_carried &= any(write.interval is step.interval for write in writes)
        is_carried |= any(set(write.stmt.loops) & set(step.stmt.loops) for write in writes)
        is_made = not path and not step.stmt.is_speculative
        if read in self._displaced or (offsets[2] is None and writes):
            self.doubts.append(load)
        elif not earlier and (is_made or not is_carried):
            what = "this component of " * bool(read.data and self._writes[read])
            self._refuse(load, f"{what}`{read.name}` is read before anything writes it")
        elif not self._refuse_gap(step, load, path, cases):
            self.doubts.append(load)

    def _is_earlier(self, write: _Write, step: _Write, k: int | None) -> bool:
        if write.computation is step.computation and k is None:  # it has to be done at each level
            return write.interval is not step.interval and self._is_earlier(write, step, 0)
        if write.computation is step.computation and k:
            return k * step.computation.order.value < 0
        return self._order[write.stmt] < self._order[step.stmt]

    def _cases(
        self, step: _Write, read: Storage, k: int | None, writes: Sequence[_Write]
    ) -> Iterator[tuple[tuple[int, int], list[_Write]]]:
        """A height and a level for each way that the intervals can lie, and the writes to it."""
        start, end = BOTTOM, TOP
        if k is not None:
            start, end = step.interval.start.shifted(k), step.interval.end.shifted(k)
        bounds = {start, end} | {b for w in writes for b in (w.interval.start, w.interval.end)}
        meetings = {
            low.offset - high.offset + extra
            for low, high, extra in product(bounds, bounds, (0, 1))
            if high.from_top and not low.from_top
        }
        fewest = self.program.fewest_levels
        for height in sorted({fewest, *(each for each in meetings if each > fewest)}):
            for level in sorted({bound.at(height) for bound in bounds}):
                if start.at(height) <= level < end.at(height):
                    spans = ((write, write.interval.levels(height)) for write in writes)
                    found = [w for w, s in spans if (level in s if "K" in read.axes else s)]
                    yield (height, level), found

    def _is_set(
        self, step: _Write, writes: Sequence[_Write], component: tuple[int, ...], known: Path
    ) -> bool:
        # Without a K axis, each interval wrote at other levels, where tests had other results.
        paths: dict[Interval, list[Path]] = defaultdict(list)
        for write in writes:
            if write.components and component in write.components:
                home = step.interval if "K" in write.stmt.target.axes else write.interval
                paths[home].append(self._paths[write.stmt] or _ALWAYS)
        return any(
            _is_exhaustive(each, known if home is step.interval else _ALWAYS)
            for home, each in paths.items()
        )

    def _refuse_gap(
        self,
        step: _Write,
        load: ir.TensorLoad,
        path: Path,
        cases: Sequence[tuple[tuple[int, int], list[_Write]]],
    ) -> bool:
        """Refuse a read that fails in a tall domain, or on one whole side of an `if`."""
        read = self.program.fields[load.tensor]
        if step.stmt.is_speculative or "K" not in read.axes:
            return False
        tallest = cases[-1][0][0]
        for level, writes in ((at, found) for (height, at), found in cases if height == tallest):
            if not writes and not path:
                message = f"`{read.name}` is read at levels where nothing writes it"
                hint = f"one is level {level} of {tallest}; write it there, or narrow the interval"
                self._refuse(load, message, hint, self._writes[read][0])
                return True
            if any(w.stmt.loops or w.stmt.regions or w.interval.is_varying for w in writes):
                continue  # these may well run wherever the read does
            paths = [self._paths[write.stmt] or _ALWAYS for write in writes]
            needed = frozenset.intersection(*paths) if paths else _ALWAYS
            is_other_side = path <= _opposite(needed) and not read.is_shifted(load)
            if needed and (not path or is_other_side):
                message = f"`{read.name}` is written on one side of an `if`, and read on the other"
                hint = "give it a value before the `if`, or in an `else`"
                self._refuse(load, message + " too" * (not path), hint, writes[0])
                return True
        return False

    def _refuse(
        self, load: ir.TensorLoad, message: str, help: str = "", write: _Write | None = None
    ) -> None:
        related = (Label(write.stmt.loc, "it is written here"),) if write else ()
        found = Diagnostic("uninitialized-read", message, load.loc, help=help, related=related)
        if self.program.follows_gt4py:  # it builds these, and they may do no harm
            self.program.warnings.append(replace(found, severity=Severity.WARNING))
            self.doubts.append(load)
        else:
            self.problems.append(found)
