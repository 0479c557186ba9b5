"""Everything that the explorer shows, worked out here so that a view only has to draw it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod

from tirx import ir
from tirx.arith import evaluate
from tirx.backend.cuda.nvrtc import Resources
from tirx.backend.cuda.occupancy import Occupancy, occupancy
from tirx.backend.cuda.ptx.descriptions import Helper, descriptions
from tirx.backend.routines import callers_of_lines
from tirx.diagnostics import Diagnostic, Location, Severity, TirxError
from tirx.driver.executable import Executable
from tirx.driver.lowering import PassFailed, Stage
from tirx.engines import Compilation
from tirx.printer import Printed
from tirx.view.highlight import Line, highlight
from tirx.view.results import RunReport
from tirx.view.sources import Chain, Sources, sources_of

_MOST_LINES = 8
_TITLES = {"cuda": "CUDA", "ptx": "PTX", "sass": "SASS", "c": "C", "llvm": "LLVM"}


@dataclass(frozen=True)
class Listing:
    title: str
    lines: list[Line]
    origins: list[Chain]
    start: int = 0  # the first line of the user's own code, after any preamble and helpers


@dataclass(frozen=True)
class Step:
    stage: Stage
    listing: Listing
    added: int = 0
    removed: int = 0


@dataclass
class Exploration:
    """As much as could be done. `problems` says what stopped the rest."""

    name: str
    target: ir.Target
    source: Sources
    engine: str = ""  # with its version, unless it is ours
    builder: Listing | None = None
    steps: list[Step] = field(default_factory=list)
    code: list[Listing] = field(default_factory=list)
    helpers: list[tuple[Helper, list[Location | None]]] = field(default_factory=list)
    instructions: dict[str, str] = field(default_factory=dict)
    resources: list[tuple[Resources, Occupancy | None]] = field(default_factory=list)
    executable: Executable | None = None
    run: RunReport | None = None
    findings: list[Diagnostic] = field(default_factory=list)  # the checker's
    problems: list[Diagnostic] = field(default_factory=list)
    culprits: list[tuple[int, int, int]] = field(default_factory=list)  # in the last step's text
    opens_at: str = ""  # a step
    failed_stage: str | None = None  # the pass that raised, if one did

    @property
    def title(self) -> str:
        return f"{self.name}, for {self.target}" + (f", on {self.engine}" if self.engine else "")

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """`problems`, and the checker's errors that the run missed, as a real device often does."""
        met = {(each.code, each.line) for each in (self.run.result.findings if self.run else ())}
        errors = (each for each in self.findings if each.severity is Severity.ERROR)
        return self.problems + [each for each in errors if (each.code, each.line) not in met]

    @property
    def unchecked(self) -> list[Diagnostic]:
        return [each for each in self.findings if each.leaves_unchecked]

    @property
    def coverage(self) -> str:
        """What to say if the checker left something out."""
        lines = sorted({each.line for each in self.unchecked if each.line})
        listed = ", ".join(map(str, lines[:_MOST_LINES])) + ", ..." * (len(lines) > _MOST_LINES)
        where = f": see line{'s' * (len(lines) > 1)} {listed}" if lines else ""
        return f"Only partly checked for other inputs{where}."

    def listing(self, title: str, printed: Printed, language: str) -> Listing:
        callers = {} if language == "python" else callers_of_lines(printed, language)
        origins = [
            self.source.behind(callers.get(at, [loc])) for at, loc in enumerate(printed.origins)
        ]
        start = next((at for at, rows in enumerate(origins) if rows and at not in callers), 0)
        return Listing(title, highlight(printed.text, language), origins, start)


def examine(compilation: Compilation, kinds: Sequence[str] = tuple(_TITLES)) -> Exploration:
    """Check and lower a program, and generate those `kinds` of code that its target has."""
    engine = compilation.engine
    found = Exploration(compilation.name, compilation.target, sources_of(compilation.locations()))
    found.engine = "" if engine.dialect.is_native else engine.label
    found.findings = compilation.faults(hints=True)
    with suppress(TirxError):  # it was not parsed
        lines = highlight(compilation.builder_program(), "python")
        found.builder = Listing("builder", lines, [()] * len(lines))
    try:
        _lower(found, compilation)
        _generate(found, compilation, kinds)
    except TirxError as problem:
        if problem.diagnostics[0].code == "no-nvrtc":  # all the rest is there
            found.problems += [replace(d, severity=Severity.INFO) for d in problem.diagnostics]
            return found
        found.problems += problem.diagnostics
        found.failed_stage = problem.stage if isinstance(problem, PassFailed) else None
        found.culprits = _spans_of(found.steps[-1].stage.printed, problem.diagnostics)
        found.opens_at = found.steps[-1].stage.name
    found.findings = [each for each in found.findings if each not in found.problems]
    return found


def _lower(found: Exploration, compilation: Compilation) -> None:
    stages = []
    try:
        for stage in compilation.stages():
            stages.append(stage)  # one by one, to keep those before a pass that fails
    finally:
        if stages:
            found.source.note_expressions(stages[-1].printed)
        for stage in stages:
            found.steps.append(_step(found, stage))


def _step(found: Exploration, stage: Stage) -> Step:
    last = found.steps[-1] if found.steps else None
    if last and last.stage.module is stage.module:
        return Step(stage, last.listing)
    new, old = (Counter(each.printed.lines) for each in (stage, last.stage if last else stage))
    listing = found.listing(stage.name, stage.printed, "python")
    return Step(stage, listing, (new - old).total(), (old - new).total())


def _generate(found: Exploration, compilation: Compilation, kinds: Sequence[str]) -> None:
    found.executable = executable = compilation.executable
    found.helpers = compilation.helpers()
    for kind in (kind for kind in executable.kinds if kind in kinds):
        printed = executable.listing(kind)
        found.code.append(found.listing(_TITLES[kind], printed, kind))
        found.instructions |= descriptions(printed.lines) if kind == "ptx" else {}
    found.resources = usage_of(compilation)


def usage_of(compilation: Compilation) -> list[tuple[Resources, Occupancy | None]]:
    """Occupancy is known only for a launch with constant sizes."""
    executable = compilation.executable

    def room_for(usage: Resources) -> Occupancy | None:
        launch = executable.launches.get(usage.kernel)
        threads = launch and prod(evaluate(extent, {}) or 0 for extent in launch.block)
        if not threads or threads < 0 or usage.dynamic_bytes is None:
            return None
        return occupancy(executable.target.arch, threads, usage.registers, usage.shared_bytes)

    return [(usage, room_for(usage)) for usage in executable.resources]


def _spans_of(printed: Printed, problems: Sequence[Diagnostic]) -> list[tuple[int, int, int]]:
    """The widest node on each line that a problem is placed at."""
    places = {each.loc for each in problems} - {None}
    spans = (
        span
        for span in printed.spans
        if span.node.loc in places and not isinstance(span.node, ir.Var)
    )
    return list({span.line: (span.line, span.start, span.end) for span in spans}.values())
