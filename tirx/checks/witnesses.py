"""Finds faults by simulating a program's skeleton, so that each has a witness.

Sizes are given values. A program may count on what it is called with, so a fault is believed only
if it is there with other sizes too: small ones, and ones that make its own tensor large.
"""

from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from io import StringIO
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import Access, rewrite_with_facts
from tirx.analysis.accesses import UNKNOWN
from tirx.arith import Facts, evaluate
from tirx.arith.arrays import Values, numpy_type
from tirx.checks.dependence import DATA
from tirx.checks.skeleton import Skeleton
from tirx.diagnostics import Diagnostic, Location, TirxError
from tirx.ir import INT64, Tensor, Var
from tirx.ir.layout import storage_size
from tirx.sim import Launcher, Profiler, simulate
from tirx.sim.launcher import run_blocks
from tirx.sim.loader import Kernel
from tirx.sim.machine import Geometry, Run
from tirx.transform.check_bounds import is_inside

_STEPS = 150_000  # for each run: a few tenths of a second
_MOST_THREADS, _MOST_ELEMENTS = 2048, 1 << 22
_ENLARGED = 41
_ABOUT_ORDER = {"data-race", "divergent-barrier", "deadlock"}
_BELIEVED = _ABOUT_ORDER | {
    *("out-of-bounds", "misaligned", "uninitialized-read", "index-overflow"),
    *("division-by-zero", "zero-step", "bad-barrier", "assertion-failed"),
}

Sizes = dict[Var, int]


class _SomeBlocks(Launcher):
    """Runs the blocks at the edges of a large grid. Limits are another check's business."""

    is_partial = False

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
        runs = min(geometry.grid + geometry.block) > 0 and geometry.threads <= 4 * _MOST_THREADS
        runs &= 0 <= geometry.dynamic_bytes <= _MOST_ELEMENTS
        is_large = prod(geometry.grid) * geometry.threads > _MOST_THREADS
        self.is_partial |= is_large or not runs
        if runs:
            run_blocks(run, kernel, _at_the_edges(geometry) if is_large else geometry, registers)


def _at_the_edges(geometry: Geometry) -> Geometry:
    x, y, _ = grid = geometry.grid
    edges = ({at % n for at in (0, 1, -1, -2 * (n == prod(grid)))} for n in grid)
    blocks = sorted((k * y + j) * x + i for i, j, k in product(*edges))
    return replace(geometry, sample=tuple(blocks))


@dataclass
class _Trial:
    findings: dict[tuple[str, Location | None], Diagnostic]
    skeleton: Skeleton
    is_refused: bool  # by one of the program's own assertions


class Witnesses:
    def __init__(self, function: ir.Function, profiler: Profiler | None = None) -> None:
        self.function, self.profiler = function, profiler
        self.tensors = [param for param in function.params if isinstance(param, Tensor)]
        mentioned = dict.fromkeys(var for tensor in self.tensors for var in ir.free_vars(tensor.ty))
        self.strides = function.free_strides
        self.sizes = [var for var in mentioned if var not in self.strides]
        self.scalars = [
            p
            for p in function.params
            if isinstance(p.ty, ir.DType) and p.ty.is_int and p not in mentioned
        ]
        blocks = [s.launch.block for s in ir.statements(function) if isinstance(s, ir.DeviceEntry)]
        self.block_sizes = {
            var for block in blocks for extent in block for var in ir.free_vars(extent)
        }
        self._proven = set() if profiler else _proven(function)
        self._consulted = set(ir.free_vars(function.body))
        self._skeletons: dict[frozenset[Tensor], Skeleton] = {}
        self._trials: dict[tuple[int, ...], _Trial] = {}

    def faults(self, round_sizes: bool = False) -> Iterator[Diagnostic]:
        """With `round_sizes`, only those that multiples of a tile would not avoid."""
        first = self._trial(usual := self._sizes(round_sizes))
        if first.is_refused and not round_sizes and (self.sizes or self.scalars):
            yield from self.faults(round_sizes=True)
            return
        varies = self.sizes + self.scalars * first.skeleton.doubts.uses_scalars
        for key, found in first.findings.items():
            if found.code == "assertion-failed" and (self.sizes or self.scalars):
                continue
            if varies and not all(
                key in self._trial(other).findings for other in self._rivals(found, first, usual)
            ):
                continue
            if self._is_two_stores(found, first) and not (found := self._with_data(found, usual)):
                continue
            given = ", ".join(f"`{var}` = {usual[var]}" for var in varies)
            yield replace(found, message=found.message + f" (with {given})" * bool(given))

    def _sizes(self, are_round: bool) -> Sizes:
        """Multiples of 8, as vectors need, but not of a tile."""
        every = self.sizes + self.scalars
        alone = len(self.sizes) == 1 and all(len(t.shape) < 2 for t in self.tensors)
        odd = {var: 1000 if alone and not at else 104 + 16 * at for at, var in enumerate(every)}
        sizes = dict.fromkeys(every, 1024) if are_round else odd
        return _fitted(sizes | {var: 64 for var in every if var in self.block_sizes})

    def _rivals(self, found: Diagnostic, first: _Trial, usual: Sizes) -> Iterator[Sizes]:
        free = [var for var in usual if var not in self.block_sizes]
        if found.code not in ("data-race", "divergent-barrier"):
            small = {
                var: 1 if var in set(self.scalars) else 8 + 16 * at for at, var in enumerate(free)
            }
            yield _fitted(
                usual
                | small
                | {
                    var: 32 if usual[var] == 64 else 256
                    for var in usual
                    if var in self.block_sizes and var not in set(self.scalars)
                }
            )
        roots = first.skeleton.doubts.roots_at.get(found.loc, ())
        own = {var for root in roots for var in ir.free_vars(root.ty)}
        grown = [var for var in free if var in own] if found.code == "out-of-bounds" else free
        if grown:
            large = {var: usual[var] * _ENLARGED for var in grown}
            if found.code == "out-of-bounds":
                # A size that the program never looks at is for its caller to make large enough.
                for root in roots:
                    ignored = set(ir.free_vars(root.ty)).intersection(grown) - self._consulted
                    large |= {v: max(large[v], 1 << 30 // len(root.shape)) for v in ignored}
            yield _fitted(usual | large)
        if len(grown) == len(free) and self.block_sizes:
            yield _fitted(usual | {var: 256 for var in usual if var in self.block_sizes})

    def _elements(self, tensor: Tensor, sizes: Sizes) -> int | None:
        return evaluate(storage_size(tensor.ty, INT64), self._with_strides(sizes))

    def _with_strides(self, sizes: Sizes) -> Sizes:
        dense = {var: evaluate(stride, sizes) or 0 for var, stride in self.strides.items()}
        return sizes | _fitted(dense)

    def _trial(self, sizes: Sizes) -> _Trial:
        if (key := tuple(sizes.values())) not in self._trials:
            self._trials[key] = self._run(sizes, None if self._trials else self.profiler)
        return self._trials[key]

    def _run(self, sizes: Sizes, profiler: Profiler | None) -> _Trial:
        allocated = [
            s.tensor for s in ir.statements(self.function) if isinstance(s, ir.AllocTensor)
        ]
        most = {"local": 1 << 14, "shared": 1 << 18}
        untracked = frozenset(
            tensor
            for tensor in self.tensors + allocated
            if not 0
            <= (self._elements(tensor, sizes) or 0)
            <= most.get(tensor.scope, _MOST_ELEMENTS)
        )
        if untracked not in self._skeletons:
            self._skeletons[untracked] = Skeleton(self.function, set(untracked), self._proven)
        skeleton, launcher = self._skeletons[untracked], _SomeBlocks()
        values = self._arguments(
            sizes, lambda t, count: np.zeros(count * (t not in untracked), numpy_type(t.dtype))
        )
        module = ir.IRModule((skeleton.function,))
        findings = simulate(module, values, launcher=launcher, max_steps=_STEPS, profiler=profiler)
        is_refused = any(each.code == "assertion-failed" for each in findings)
        believed = _believed(findings, skeleton, launcher.is_partial)
        return _Trial({(each.code, each.loc): each for each in believed}, skeleton, is_refused)

    def _arguments(self, sizes: Sizes, make: Any) -> dict[Var, Any]:
        others = {
            param: 1.5 if param.dtype.is_float else 1
            for param in self.function.params
            if param.ty is not ir.VOID
        }
        return (
            others
            | self._with_strides(sizes)
            | {t: make(t, max(self._elements(t, sizes) or 0, 0)) for t in self.tensors}
        )

    def _is_two_stores(self, found: Diagnostic, trial: _Trial) -> bool:
        places = {found.loc, *(label.loc for label in found.related)}
        return (
            found.code == "data-race"
            and places <= trial.skeleton.doubts.stores
            and "a copy" not in found.message
        )

    def _with_data(self, race: Diagnostic, sizes: Sizes) -> Any:
        """Two stores of one value do no harm, and only the whole program can show the values."""
        if any((self._elements(tensor, sizes) or 0) > _MOST_ELEMENTS for tensor in self.tensors):
            return None
        rng = np.random.default_rng(0)

        def random(tensor: Tensor, count: int) -> Values:
            numbers = (
                rng.random(count, np.float32)
                if tensor.dtype.is_float
                else rng.integers(1, 4, count)
            )
            return numbers.astype(numpy_type(tensor.dtype))

        findings: list[Diagnostic] = []
        with suppress(TirxError), redirect_stdout(StringIO()):
            module = ir.IRModule((self.function.replace(attrs={}),))
            findings = simulate(
                module, self._arguments(sizes, random), launcher=_SomeBlocks(), max_steps=4 * _STEPS
            )
        return next(
            (each for each in findings if (each.code, each.loc) == (race.code, race.loc)), None
        )


def _fitted(sizes: Sizes) -> Sizes:
    return {var: min(value, var.dtype.highest) for var, value in sizes.items()}


def _proven(function: ir.Function) -> set[ir.Node]:
    """The accesses that are in bounds wherever they appear."""
    verdicts: dict[ir.Node, bool] = {}

    def judge(root: Any, facts: Facts) -> Any:
        for node in [root] if isinstance(root, ir.Stmt) else ir.find(root, Access):
            if isinstance(node, Access) and verdicts.get(node, True):
                axes = zip(node.indices, node.tensor.shape, strict=True)
                verdicts[node] = all(is_inside(index, extent, facts) for index, extent in axes)
        return root

    rewrite_with_facts(function, expr=judge, stmt=judge, only=Access)
    return {node for node, holds in verdicts.items() if holds}


def _believed(
    findings: list[Diagnostic], skeleton: Skeleton, is_partial: bool
) -> Iterator[Diagnostic]:
    """Without those that what was left out could have caused, or that an earlier one did."""
    doubts = skeleton.doubts
    written = doubts.written.union(
        *(doubts.in_loop[f.loc] for f in findings if f.code == "skipped")
    )
    overflowed = {
        (at.path, at.line)
        for f in findings
        if f.code == "index-overflow"
        for at in (f.loc, *(r.loc for r in f.related))
        if at
    }
    for found in findings:
        roots = doubts.roots_at.get(found.loc, set())
        if found.code not in _BELIEVED or (doubts.order and found.code in _ABOUT_ORDER):
            continue
        if found.code == "deadlock" and (doubts.waits or doubts.uses_scalars):
            continue
        if (
            found.code == "out-of-bounds"
            and found.loc
            and (found.loc.path, found.loc.line) in overflowed
        ):
            continue
        if found.code == "uninitialized-read":
            shared = [root for root in roots if root.scope != "local"]
            is_far = any(root.scope == "global" for root in shared) and is_partial
            is_aliased = (UNKNOWN in written and shared) or (
                UNKNOWN in roots and any(root.scope != "local" for root in written)
            )
            if roots & written or is_aliased or is_far or (shared and doubts.order):
                continue
        yield found
        if found.code in ("out-of-bounds", "misaligned"):
            written |= roots  # a store that went astray is not missing as well
        if found.code == "uninitialized-read" and any(
            not skeleton.flags.contents(root) & DATA for root in roots
        ):
            return  # the rest of the run went on with rubbish
