"""One run of a skeleton, with one choice of sizes and a budget of work."""

from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import StringIO
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith import evaluate
from tirx.arith.arrays import Values, numpy_type
from tirx.checks.arguments import Sizes
from tirx.checks.dependence import DATA
from tirx.checks.probes import ProbedRun
from tirx.checks.shortening import Loop
from tirx.checks.skeleton import Detail, Skeleton
from tirx.diagnostics import Diagnostic, Location, TirxError
from tirx.ir import INT64, Tensor
from tirx.ir.sizes import storage_bytes
from tirx.sim import Launcher, Profiler
from tirx.sim.core.access import READ
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Group, Instruction, Observer, Run, Touch
from tirx.sim.core.pages import OutOfPages, Pages
from tirx.sim.core.space import AddressSpace
from tirx.sim.ir.launches import Kernel
from tirx.sim.launcher import carry_out
from tirx.sim.sanitizers import Sanitizer
from tirx.sim.sanitizers.undefined import Undefined

_MOST_THREADS = 2048  # a larger grid runs only the blocks at its edges
_MOST_BYTES = 1 << 24  # a larger tensor gets memory only where it is touched
_LARGEST_TENSOR = 1 << 42
_WITH_DATA = 600_000  # steps
REFUSALS = ("assertion-failed", "bad-call")
# What a run with no waiting finds as well, and what only a whole run does.
_OF_ONE_THREAD = {"out-of-bounds", "misaligned", "index-overflow", "division-by-zero", "zero-step"}
_OF_ONE_THREAD |= {"ptx-operand", "launch-limit", *REFUSALS}
_OF_ANY = {"uninitialized-read", "data-race", "divergent-barrier", "deadlock", "bad-barrier"}
_OF_ANY |= {"tmem-leak"}

Key = tuple[str, Location | None]


class _SomeBlocks(Launcher):
    """Limits are another check's business."""

    def __init__(self, all_blocks: bool) -> None:
        self.all_blocks = all_blocks
        self.fraction = 1.0  # the least share of a grid that has run
        self.kernels: dict[int, Kernel] = {}  # those that have, by `id`

    def allocate(self, run: Run, stmt: ir.AllocTensor, size: int) -> Values:
        return np.zeros(min(max(size, 0), _MOST_BYTES), np.uint8)

    def broken_limits(
        self, kernel: Kernel, extents: list[int], loc: Location | None
    ) -> Iterable[Any]:
        return ()

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        self.kernels[id(kernel)] = kernel
        runs = (
            min(geometry.cluster_grid + geometry.block) > 0
            and geometry.threads <= 4 * _MOST_THREADS
        )
        if not (runs and 0 <= geometry.dynamic_bytes <= 1 << 22):
            self.fraction = 0
            return
        if prod(geometry.grid) * geometry.threads > _MOST_THREADS and not self.all_blocks:
            geometry = _at_the_edges(geometry)
            self.fraction = min(self.fraction, len(geometry.sample) / prod(geometry.cluster_grid))
        super().execute(run, kernel, geometry, registers, args)


def _at_the_edges(geometry: Geometry) -> Geometry:
    x, y, _ = grid = geometry.cluster_grid
    edges = ({at % n for at in (0, 1, -1, -2 * (n == prod(grid)))} for n in grid)
    blocks = sorted((k * y + j) * x + i for i, j, k in product(*edges))
    return replace(geometry, sample=tuple(blocks))


class _Repeating(Pages):
    """For a tensor that is only read, of which any amount may then be touched."""

    def stored_at(self, offsets: Values) -> Values:
        return offsets % _MOST_BYTES


class _PagedMemory(AddressSpace):
    def __init__(self, sizes: dict[object, int]) -> None:
        """`sizes` has the bytes of each argument, whose array may be smaller."""
        super().__init__()
        self._sizes = sizes

    def place(self, key: object, allocation: Allocation) -> Values:
        allocation.size = min(self._sizes.get(key, allocation.size), _LARGEST_TENSOR)
        if not allocation.owner and allocation.size > len(allocation.data):
            kind = _Repeating if allocation.is_constant else Pages
            allocation.pages = kind(len(allocation.data))
        return super().place(key, allocation)


class _Coverage(Observer):
    """Notes which instructions run, and passes the rest on to a real profiler if there is one."""

    def __init__(self, profiler: Profiler | None) -> None:
        self.instructions: set[Instruction] = set()
        self.undefined: set[Location | None] = set()
        self._profiler = profiler

    def executed(self, group: Group, instruction: Instruction) -> None:
        self.instructions.add(instruction)
        if isinstance(tracker := group.machine.tracker, Undefined):
            self.undefined.update(each.loc for each in tracker.origins if each.is_lane)

    def accessed(self, touch: Touch) -> None:
        allocation, access = touch.allocation, touch.access
        if access.may_be_unwritten and access.kind is READ and allocation.owner == "block":
            if not allocation.written.reshape(-1, touch.unit).take(touch.pieces, axis=0).all():
                self.undefined.add(access.loc)
        if self._profiler:
            self._profiler.accessed(touch)


@dataclass
class Outcome:
    findings: list[Diagnostic]
    halted_by: Diagnostic | None
    steps: float
    reached: set[Location | None]
    skipped: dict[int, float]
    early: set[Key]  # found before anything was skipped
    fraction: float
    undefined: set[
        Location | None
    ]  # what reads a lane outside its mask, or a partly unwritten tile


def execute(
    function: ir.Function,
    sizes: Sizes,
    fill: Callable[[np.dtype[Any], int], Values],
    steps: int,
    all_blocks: bool = False,
    profiler: Profiler | None = None,
    is_whole: bool = False,
) -> Outcome:
    """`fill` makes a tensor's array, given the type and number of its elements."""
    strides = function.free_strides.items()
    sizes = sizes | {v: min(evaluate(dense, sizes) or 0, v.dtype.highest) for v, dense in strides}
    values: dict[ir.Var, Any] = dict(sizes.items())
    spans: dict[object, int] = {}
    for param in function.params:
        if isinstance(param, Tensor):
            size = max(evaluate(storage_bytes(param.ty, INT64), sizes) or 0, 0)
            spans[param], dtype = size, numpy_type(param.dtype)
            values[param] = fill(dtype, min(spans[param], _MOST_BYTES) // dtype.itemsize)
        elif isinstance(param.ty, ir.DType) and param.ty is not ir.VOID and param.ty.lanes == 1:
            values.setdefault(param, 1.5 if param.ty.is_float else 1)
    launcher, coverage = _SomeBlocks(all_blocks), _Coverage(profiler)
    run = ProbedRun(_PagedMemory(spans), steps, Sanitizer(follows_values=is_whole), [coverage])
    try:
        findings = carry_out(ir.IRModule((function,)), values, run, launcher)
    except OutOfPages:
        findings = list(run.findings.values())
        run.halted_by = Diagnostic("step-limit", "", function.loc)
    except TirxError as refusal:  # of what only an operand's value shows, as a descriptor's mode
        findings, run.halted_by = run.causes(), refusal.diagnostics[0]
    reached = {each.loc for each in coverage.instructions}
    # The loaded code is in cycles, which would leave it all for Python's collector to find.
    coverage.instructions.clear()
    for kernel in launcher.kernels.values():
        kernel.program.code.clear()
    return Outcome(
        findings,
        run.halted_by,
        run.steps,
        reached,
        run.skipped,
        run.early,
        launcher.fraction,
        coverage.undefined,
    )


@dataclass
class Trial:
    skeleton: Skeleton
    sizes: Sizes
    all_blocks: bool
    outcome: Outcome
    findings: dict[Key, Diagnostic] = field(default_factory=dict)  # the whole program has these
    doubted: list[Diagnostic] = field(default_factory=list)  # what was left out may explain these
    rubbish: set[Tensor] = field(default_factory=set)  # read unwritten, and the run relied on it

    @staticmethod
    def of(
        skeleton: Skeleton,
        sizes: Sizes,
        steps: int,
        all_blocks: bool = False,
        profiler: Profiler | None = None,
    ) -> "Trial":
        def zeros(dtype: np.dtype[Any], count: int) -> Values:
            return np.zeros(count, dtype)

        outcome = execute(skeleton.function, sizes, zeros, steps, all_blocks, profiler)
        trial = Trial(skeleton, sizes, all_blocks, outcome)
        trial._sift()
        return trial

    @property
    def is_full(self) -> bool:
        return self.skeleton.detail is Detail.FULL

    @property
    def is_refused(self) -> bool:
        """By one of the program's own assertions, or by the driver when it encodes a tensor map."""
        return bool((halt := self.outcome.halted_by) and halt.code in REFUSALS)

    @cached_property
    def skipped(self) -> dict[Loop, float]:
        return {
            self.skeleton.shortener.loops[at]: ratio for at, ratio in self.outcome.skipped.items()
        }

    @cached_property
    def with_data(self) -> Outcome | None:
        """A run of the whole program on random data, which shows values and where they go."""
        function, rng = self.skeleton.whole, np.random.default_rng(0)
        if any(isinstance(param.ty, ir.PointerType) for param in function.params):
            return None

        def random(dtype: np.dtype[Any], count: int) -> Values:
            is_float = dtype.kind not in "biu"
            numbers = rng.random(count, np.float32) if is_float else rng.integers(1, 4, count)
            return numbers.astype(dtype) if dtype.itemsize <= 8 else np.zeros(count, dtype)

        with redirect_stdout(StringIO()):
            return execute(function, self.sizes, random, _WITH_DATA, self.all_blocks, is_whole=True)

    def reaches(self, node: ir.Node) -> bool:
        return self.skeleton.doubts.runs_at.get(node, node.loc) in self.outcome.reached

    def _sift(self) -> None:
        """Leave out too what an earlier finding may have caused."""
        doubts, outcome = self.skeleton.doubts, self.outcome
        skipped = set[Tensor]().union(
            *(self.skeleton.shortener.written[at] for at in outcome.skipped)
        )
        written: set[Tensor] = set()
        overflowed = {
            (at.path, at.line)
            for found in outcome.findings
            if found.code == "index-overflow"
            for at in (found.loc, *(label.loc for label in found.related))
            if at
        }
        for found in outcome.findings:
            roots = doubts.roots_at.get(found.loc, set())
            watched = roots & self.skeleton.watched
            steering = {root for root in watched if not self.skeleton.flags.contents(root) & DATA}
            is_rubbish = found.code == "uninitialized-read" and bool(steering)
            is_shown = found.code in _OF_ANY and (self.is_full or is_rubbish)
            if not is_shown and found.code not in _OF_ONE_THREAD:
                continue
            unseen = written if (found.code, found.loc) in outcome.early else written | skipped
            if doubts.explains(found, unseen, outcome.fraction == 1):
                self.doubted.append(found)
                continue
            if found.code == "out-of-bounds" and (found.path, found.line) in overflowed:
                continue
            self.findings[found.code, found.loc] = found
            if found.code in ("out-of-bounds", "misaligned"):
                written |= roots  # a store that went astray is not missing as well
            if is_rubbish:
                self.rubbish = steering
                return
