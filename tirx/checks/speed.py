"""Hints about speed: scattered global accesses, bank conflicts, and loops that stay scalar."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tirx import ir
from tirx.diagnostics import Diagnostic, Severity
from tirx.sim import Profiler


def slow_accesses(function: ir.Function, profiler: Profiler) -> Iterator[Diagnostic]:
    # The simulator takes a vectorized loop one lane at a time, which looks scattered but is not.
    loops = (stmt for stmt in ir.statements(function) if isinstance(stmt, ir.For))
    wide = {node.loc for s in loops if s.kind is ir.ForKind.VECTORIZED for node in ir.walk(s)}
    for loc, counts in profiler.counts.items():
        if loc in wide:
            continue
        if requests := counts["global_requests"]:
            sectors, fewest = counts["sectors"] / requests, profiler.fewest_sectors[loc] / requests
            if sectors >= max(16, 4 * fewest):
                enough = max(fewest, 1)
                message = f"a warp touches {sectors:.0f} sectors here, where {enough:.0f} would do"
                hint = "let neighbouring threads access neighbouring elements"
                yield Diagnostic("uncoalesced", message, loc, Severity.HINT, hint)
        passes = counts["bank_conflicts"] / max(counts["shared_requests"], 1) + 1
        if passes >= 4:
            message = f"a warp needs {passes:.0f} passes here, as its lanes share banks"
            hint = "pad the rows, or swizzle them"
            yield Diagnostic("bank-conflict", message, loc, Severity.HINT, hint)


def scalar_loops(remarks: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
    """From the remarks of the `vectorize` pass."""
    return (replace(remark, code="not-vectorized") for remark in remarks)
