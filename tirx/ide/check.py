"""Every diagnostic of a file. This runs parts of the file, so only a worker calls it."""

import ast
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tirx.backend.cuda.devices import DEFAULT_ARCH
from tirx.diagnostics import Diagnostic, Label, Location, Severity, TirxError
from tirx.diagnostics.collection import Built, collecting
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.engines import Compilation, Engine, compilation_of, engine_for
from tirx.engines.loading import new_module
from tirx.ide.evaluation import Evaluation
from tirx.ide.repair import HALF_TYPED, repaired
from tirx.ide.settings import Settings
from tirx.ide.slicing import Slice
from tirx.ide.static import finished, unknown_names, with_usable_fixes
from tirx.ide.unbuilt import built_lines, unbuilt
from tirx.script.dialects import NATIVE
from tirx.script.dialects.helpers import forget_helpers
from tirx.script.parser.source import parse_file

OnLine = Callable[[int], None]
OnFound = Callable[[list[Diagnostic]], None]  # gets those so far, in case no more come


@dataclass(frozen=True)
class Program:
    """One that a file builds, with the calls of the factories that it came out of."""

    value: Any
    compilation: Compilation
    callers: tuple[Label, ...]
    statement: Location  # the first line of the top-level one that made it

    def place_in(self, path: str) -> Location | None:
        """Where a file defines it, or calls the factory that does."""
        callers = (label.loc for label in self.callers)
        places = (self.compilation.loc or self.statement, *callers)
        return next((loc for loc in places if loc and loc.path == path), None)


@dataclass(frozen=True)
class Omitted:
    """What is known of the parts of a file that have been left out of its text."""

    used: frozenset[str] = frozenset()  # the names that the whole file reads
    built: frozenset[int] = frozenset()  # the lines of the `def`s that they build or call


@dataclass
class CheckedFile:
    """A file after it has been built. `text` is its text with any broken lines stubbed out.

    `raised`, `unrun` and `built` pair each item with the line of the statement that led to it.
    """

    path: str
    text: str
    settings: Settings
    engine: Engine
    omitted: Omitted
    unrun: list[tuple[int, Diagnostic]]  # found from the syntax, or in what nothing builds
    statements: list[int] = field(default_factory=list)  # the line of each one that was run
    raised: list[tuple[int, Diagnostic]] = field(default_factory=list)
    built: list[tuple[int, int]] = field(default_factory=list)  # lines in `def`s
    programs: list[Program] = field(default_factory=list)
    names: dict[str, Any] = field(default_factory=dict)
    environments: dict[int, dict[str, Any]] = field(default_factory=dict)  # by a `def`'s line

    @property
    def found(self) -> list[Diagnostic]:
        """Its problems as they were met: with repeats, and with no fixes yet."""
        return [each for _, each in (*self.raised, *self.unrun)]

    @cached_property
    def problems(self) -> list[Diagnostic]:
        return self.finished(self.found)

    def finished(self, found: Iterable[Diagnostic]) -> list[Diagnostic]:
        kept = finished(found, self.text, self.settings)
        return [with_usable_fixes(each, self.engine) for each in kept]

    def program_of(self, built: Built, statement: Location) -> Program:
        options = {"arch": self.settings.arch, "usual_arch": DEFAULT_ARCH}
        compilation = compilation_of(built.program, **options)
        return Program(built.program, compilation, built.callers, statement)

    @cached_property
    def called(self) -> set[Location]:
        """Where the code is that its public programs have."""
        public = (each.compilation for each in self.programs if not each.compilation.is_private)
        return {loc for each in public for loc in each.locations()}


@contextmanager
def _module_for(path: str, text: str, engine: Engine) -> Iterator[dict[str, Any]]:
    """It also takes its name in its package, or `__init__.py` might run all of it from the disk."""
    module, stem = new_module(path, text, engine.dialect), Path(path).stem
    if module.__package__ and stem != "__init__":
        sys.modules.setdefault(f"{module.__package__}.{stem}", module)
    try:
        yield vars(module)
    finally:
        for name in (module.__name__, f"{module.__package__}.{stem}"):
            if sys.modules.get(name) is module:
                del sys.modules[name]
        forget_helpers()


def build_file(
    path: str,
    text: str,
    settings: Settings,
    on_line: OnLine,
    runs: bool = False,
    engine: Engine | None = None,
    omitted: Omitted = Omitted(),
    on_found: OnFound = lambda found: None,
) -> CheckedFile:
    """Build the file's programs, and find all that stops that. `runs` adds their examples."""
    engine = engine or engine_for(NATIVE)
    whole, syntax_errors = repaired(path, text)
    file = CheckedFile(path, whole or "", settings, engine, omitted, _on_their_lines(syntax_errors))
    if whole is None:
        return file
    remember(path, whole)
    parsed = parse_file(path, whole)
    stubbed = {each.line for each in syntax_errors}

    def not_stubbed(found: Iterable[tuple[int, Diagnostic]]) -> list[tuple[int, Diagnostic]]:
        return [(at, p) for at, p in found if not (p.path == path and p.line in stubbed)]

    with (
        _module_for(path, whole, engine) as file.names,
        collecting() as found,
        engine.recovering(),
    ):
        found.lost.add(HALF_TYPED)
        evaluation = Evaluation(path, parsed.tree, engine, file.names, found)
        sliced = Slice(parsed.tree, path, runs, omitted.used)
        for stmt in sliced.statements():
            if file.raised:
                on_found([each for _, each in file.raised])
            on_line(stmt.lineno)
            file.statements.append(stmt.lineno)
            raised = _run(file, evaluation, stmt, sliced.only_binds(stmt))
            file.raised += not_stubbed((stmt.lineno, each) for each in raised)
        built = omitted.built | {line for _, line in file.built}
        file.unrun += not_stubbed(unbuilt(evaluation, parsed, built))
    file.environments = {
        line: names for (at, line), names in found.environments.items() if at == path
    }
    static = list(unknown_names(path, parsed.tree, engine))
    if not engine.dialect.is_native:  # it words the same mistake in another way
        taken = {each.line for _, each in file.raised}
        static = [each for each in static if each.line not in taken]
    file.unrun += _on_their_lines(static)
    return file


def _on_their_lines(found: Iterable[Diagnostic]) -> list[tuple[int, Diagnostic]]:
    return [(each.line or 1, each) for each in found]


def _run(
    file: CheckedFile, evaluation: Evaluation, stmt: ast.stmt, only_binds: bool
) -> list[Diagnostic]:
    """Adds the statement's programs to the file, and gives its problems."""
    found = evaluation.found
    programs, problems = len(found.built), len(found.problems)
    evaluation.run(stmt, only_binds)
    here = whole_line(file.path, stmt.lineno)
    made = [file.program_of(built, here) for built in found.built[programs:]]
    file.programs += [each for each in made if each.place_in(file.path)]
    new, raised = [(each.value, each.compilation) for each in made], found.problems[problems:]
    file.built += [(stmt.lineno, line) for line in built_lines(evaluation, new, raised)]
    return raised


def _each_program(
    file: CheckedFile,
    on_line: OnLine,
    ask: Callable[[Compilation], Iterable[Diagnostic]],
    lines: Container[int] | None = None,
) -> Iterator[Diagnostic]:
    for program in file.programs:
        if lines is not None and program.statement.line not in lines:
            continue
        if program.compilation.is_private and (loc := program.compilation.loc):
            if (loc.path == file.path and loc.line in file.omitted.built) or loc in file.called:
                continue  # it is checked with its callers
        if here := program.place_in(file.path):
            on_line(here.line)
        for each in ask(program.compilation):
            # What a builder made has no lines.
            yield replace(each, loc=each.loc or here, related=each.related + program.callers)


def faults(
    file: CheckedFile, on_line: OnLine, lines: Container[int] | None = None
) -> Iterator[Diagnostic]:
    """What takes longer to find, by running skeletons and by lowering. `lines` picks statements."""
    return _each_program(file, on_line, lambda compilation: compilation.diagnostics(), lines)


def check_programs(file: CheckedFile, on_line: OnLine) -> list[Diagnostic]:
    """The file's problems, and its faults."""
    return file.finished([*file.problems, *faults(file, on_line)])


def refusals(file: CheckedFile, on_line: OnLine) -> list[Diagnostic]:
    """The errors that the file's engine raises, without our checker's."""

    def lowering(compilation: Compilation) -> Iterable[Diagnostic]:
        try:
            if not compilation.is_private:
                list(compilation.stages())
        except TirxError as problem:
            return problem.diagnostics
        return ()

    found = [*file.problems, *_each_program(file, on_line, lowering)]
    return [each for each in found if each.severity is Severity.ERROR]
