"""Everything that the explorer shows, worked out here so that a view only has to draw it."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

from tirx import ir
from tirx.analysis import written_tensors
from tirx.backend.cuda.nvrtc import Resources
from tirx.diagnostics import Diagnostic, Location, TirxError
from tirx.diagnostics.source import display_path, source_line
from tirx.driver.executable import Executable, Result
from tirx.driver.lowering import Stage, Trace, lower
from tirx.driver.samples import Sample
from tirx.printer import Printed
from tirx.script.parser.source import definition_lines
from tirx.transform import Pass
from tirx.view.diff import Row, diff
from tirx.view.highlight import Line, highlight
from tirx.view.tensors import TensorSummary, summarize

_TITLES = {"cuda": "CUDA", "ptx": "PTX", "c": "C"}


@dataclass(frozen=True)
class Listing:
    title: str
    lines: list[Line]
    origins: list[int | None]  # for each line, the source line that it came from
    first: int = 1  # the number of the first line


@dataclass(frozen=True)
class Step:
    stage: Stage
    listing: Listing
    rows: list[Row]  # against the step before

    def count(self, sign: str) -> int:
        return sum(row.sign == sign for row in self.rows)


@dataclass(frozen=True)
class RunReport:
    result: Result
    inputs: str
    tensors: list[TensorSummary]

    @property
    def passed(self) -> bool:
        return not self.result.findings and all(tensor.matches for tensor in self.tensors)


@dataclass
class Exploration:
    """As much as could be done. `problems` says what stopped the rest."""

    name: str
    target: ir.Target
    source: Listing
    steps: list[Step] = field(default_factory=list)
    code: list[Listing] = field(default_factory=list)
    resources: list[Resources] = field(default_factory=list)
    executable: Executable | None = None
    run: RunReport | None = None
    problems: list[Diagnostic] = field(default_factory=list)


def examine(module: ir.IRModule, target: ir.Target, pipeline: Iterable[Pass] | None) -> Exploration:
    """Lower `module` and generate its code."""
    home = module.entry.loc
    found = Exploration(module.entry.name, target, _source(module, home))

    def listing(title: str, printed: Printed, language: str) -> Listing:
        origins = [_line_in(found.source, home, loc) for loc in printed.origins]
        return Listing(title, highlight(printed.text, language), origins)

    try:
        for stage in lower(module, target, pipeline):
            lines, last = stage.printed.lines, found.steps[-1] if found.steps else None
            same = last and last.stage.module is stage.module
            shown = last.listing if last and same else listing(stage.name, stage.printed, "python")
            found.steps.append(
                Step(stage, shown, diff(last.stage.printed.lines if last else lines, lines))
            )
        trace = Trace(target, [step.stage for step in found.steps])
        found.executable = executable = Executable(trace, is_custom=pipeline is not None)
        for kind in (kind for kind in executable.kinds if kind in _TITLES):
            found.code.append(listing(_TITLES[kind], executable.listing(kind), kind))
        found.resources = executable.resources
    except TirxError as problem:
        found.problems += problem.diagnostics
    return found


def report_run(module: ir.IRModule, sample: Sample, result: Result) -> RunReport:
    """Describe the arrays of `sample` as a run has left them."""
    written, tensors = written_tensors(module.entry, module), []
    for position, (param, arg) in enumerate(zip(module.entry.params, sample.args, strict=True)):
        if isinstance(param, ir.Tensor):
            checked = position in sample.expected
            mismatch = sample.mismatch(position) if checked else None
            verdict = mismatch or "matches the expected result" * checked
            tensors.append(summarize(param.name, arg, param in written, verdict, not mismatch))
    return RunReport(result, sample.origin, tensors)


def _source(module: ir.IRModule, home: Location | None) -> Listing:
    """The definitions that `module` was made from, or the lines that built it."""
    if home is None:
        return Listing("no source", [], [])
    places = [
        node.loc.within(home.path)
        for node in (*module.functions, *ir.statements(module))
        if node.loc
    ]
    numbers = definition_lines(home.path, home.line) or [
        line for loc in places if loc for line in (loc.line, loc.end_line)
    ]
    first, last = min(numbers), max(numbers)
    text = textwrap.dedent("\n".join(source_line(home.path, n) for n in range(first, last + 1)))
    return Listing(
        display_path(home.path), highlight(text, "python"), [*range(first, last + 1)], first
    )


def _line_in(source: Listing, home: Location | None, loc: Location | None) -> int | None:
    """The line of `source` that led to `loc`, through any helpers that it called."""
    shown = range(source.first, source.first + len(source.lines))
    steps = loc.chain() if loc and home else ()
    return next((s.line for s in steps if home and s.path == home.path and s.line in shown), None)
