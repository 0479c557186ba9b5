"""The profile of `T.vectorized` loops.

The simulator takes such a loop one lane at a time, so its accesses look narrow and scattered. What
a GPU would do is counted in a run of its own, of the program with those loops compiled.
"""

from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from io import StringIO
from typing import Any

from tirx import ir
from tirx.diagnostics import TirxError
from tirx.driver.arguments import bind
from tirx.driver.arrays import copies
from tirx.sim import LineProfile, Profiler, simulate
from tirx.transform.pipeline import with_vectors
from tirx.transform.unroll import unroll


@dataclass(frozen=True)
class VectorProfile:
    places: set[tuple[str, int]] = field(default_factory=set)  # the lines of the loops
    lines: list[LineProfile] = field(default_factory=list)

    def merged_into(self, profile: list[LineProfile]) -> list[LineProfile]:
        lines = [each for each in profile if (each.path, each.line) not in self.places]
        lines += [each for each in self.lines if (each.path, each.line) in self.places]
        return sorted(lines, key=lambda each: (each.path, each.line))


def _kept_as_loop(node: ir.Node) -> ir.Node:
    if isinstance(node, ir.For) and node.kind is ir.ForKind.UNROLLED:
        return node.replace(kind=ir.ForKind.SERIAL)
    return node


def _vectorized_loops(module: ir.IRModule) -> list[ir.For]:
    loops = (loop for kernel in ir.find(module, ir.DeviceEntry) for loop in ir.find(kernel, ir.For))
    return [loop for loop in loops if loop.kind is ir.ForKind.VECTORIZED]


def with_wide_accesses(module: ir.IRModule) -> ir.IRModule | None:
    """`module` is in the core language. None if it has no such loop, or does not compile."""
    with suppress(TirxError):
        if _vectorized_loops(module):
            # A line runs as often as its busiest instruction, so only lanes are written out.
            return unroll(with_vectors(ir.rewrite(module, _kept_as_loop, ir.For)))
    return None


def vector_profile(
    module: ir.IRModule, args: Sequence[Any], max_steps: int | None
) -> VectorProfile:
    """It runs on copies of `args`."""
    places = {
        (node.loc.path, node.loc.line)
        for loop in _vectorized_loops(module)
        for node in ir.find(loop, ir.Stmt | ir.TensorLoad)
        if node.loc
    }
    if (compiled := with_wide_accesses(module)) is None:
        return VectorProfile(places)  # it is still simulated, but these lines go uncounted
    profiler = Profiler(kernels_only=True)
    with bind(compiled, copies(args)).on_host() as values, redirect_stdout(StringIO()):
        simulate(compiled, values, max_steps=max_steps, sanitize=False, observers=[profiler])
    return VectorProfile(places, profiler.lines())
