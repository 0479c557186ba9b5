"""Every diagnostic of a file. This runs parts of the file, so only a worker calls it."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tirx.backend.cuda.runtime import DEFAULT_ARCH
from tirx.diagnostics import Diagnostic, Label, Location, Severity, TirxError
from tirx.diagnostics.collection import Built, collecting
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.engines import Compilation, Engine, compilation_of, engine_for
from tirx.engines.loading import new_module
from tirx.ide.evaluation import Evaluation, not_built, try_unbuilt
from tirx.ide.rebuilding import CleanBuilds, Place
from tirx.ide.repair import HALF_TYPED, repaired
from tirx.ide.settings import Settings
from tirx.ide.slicing import Slice
from tirx.ide.static import finished, unknown_names
from tirx.script.dialects import NATIVE
from tirx.script.dialects.imports import forget_neighbours
from tirx.script.parser.source import parse_file

OnLine = Callable[[int], None]
OnFound = Callable[[list[Diagnostic]], None]  # gets those so far, in case no more come


@dataclass(frozen=True)
class Program:
    """One that a file builds, with the calls of the factories that it came out of."""

    value: Any
    compilation: Compilation
    callers: tuple[Label, ...]
    statement: Location | None = None  # that made it, for a program that has no lines

    def place_in(self, path: str) -> Location | None:
        """Where a file defines it, or calls the factory that does."""
        callers = (label.loc for label in self.callers)
        places = (self.compilation.loc or self.statement, *callers)
        return next((loc for loc in places if loc and loc.path == path), None)


@dataclass
class CheckedFile:
    """A file after it has been built. `text` is its text with any broken lines stubbed out."""

    path: str
    text: str
    settings: Settings
    problems: list[Diagnostic]
    programs: list[Program] = field(default_factory=list)
    names: dict[str, Any] = field(default_factory=dict)
    environments: dict[int, dict[str, Any]] = field(default_factory=dict)  # by a `def`'s line
    imports: list[str] = field(default_factory=list)  # the paths of the files beside it that it ran
    is_partial: bool = False  # `programs` lacks those that were known to build

    def finished(self, found: Iterable[Diagnostic]) -> list[Diagnostic]:
        return finished(found, self.text, self.settings)

    def program_of(self, built: Built, statement: Location | None = None) -> Program:
        options = {"arch": self.settings.arch, "usual_arch": DEFAULT_ARCH}
        compilation = compilation_of(built.program, **options)
        return Program(built.program, compilation, built.callers, statement)


@contextmanager
def _module_for(path: str, engine: Engine) -> Iterator[dict[str, Any]]:
    module = new_module(path, engine.dialect)
    try:
        yield vars(module)
    finally:
        del sys.modules[module.__name__]


def build_file(
    path: str,
    text: str,
    settings: Settings,
    on_line: OnLine,
    also: tuple[str, ...] = (),
    engine: Engine | None = None,
    clean: CleanBuilds | None = None,
    on_found: OnFound = lambda found: None,
) -> CheckedFile:
    """Build the file's programs, and find all that stops that. `also` are more names to define.

    With `clean`, those that it knows to build are left out.
    """
    whole, problems = repaired(path, text)
    file, engine = CheckedFile(path, whole or "", settings, problems), engine or engine_for(NATIVE)
    if whole is None:
        return file
    remember(path, whole)
    parsed, stubbed = parse_file(path, whole), {each.line for each in problems}

    def refused() -> list[Diagnostic]:
        return [p for p in found.problems if not (p.path == path and p.line in stubbed)]

    def before_statement(line: int) -> None:
        if found.problems:
            on_found(refused())
        on_line(line)

    try:
        with _module_for(path, engine) as file.names, collecting() as found, engine.recovering():
            found.lost.add(HALF_TYPED)
            evaluation = Evaluation(path, parsed.tree, engine, file.names, found)
            built = _run(file, evaluation, Slice(parsed.tree, path, also), clean, before_statement)
            if engine.dialect.is_native:
                notes = list(try_unbuilt(path, parsed, file.names, found))
            else:
                notes = list(not_built(path, parsed.tree, built, found.problems))
    finally:
        file.imports = forget_neighbours()
    if clean:
        clean.ran(file.imports)
        file.imports = list(clean.helpers)
    file.environments = {
        line: names for (at, line), names in found.environments.items() if at == path
    }
    static = list(unknown_names(path, parsed.tree, engine))
    if not engine.dialect.is_native:  # it words the same mistake in another way
        taken = {each.line for each in refused()}
        static = [each for each in static if each.line not in taken]
    file.problems = file.finished([*problems, *refused(), *static, *notes])
    return file


def _run(
    file: CheckedFile,
    evaluation: Evaluation,
    sliced: Slice,
    clean: CleanBuilds | None,
    on_line: OnLine,
) -> set[int]:
    """Fills in the file's programs, and gives the lines of the `def`s that are known to build."""
    found = evaluation.found
    statements, keys = clean.plan(sliced, file.text) if clean else (sliced.statements(), {})
    file.is_partial = not set(keys) <= set(statements)
    tops = {getattr(stmt, "name", ""): stmt for stmt in evaluation.tree.body}
    for stmt in statements:
        on_line(stmt.lineno)
        before = len(found.built)
        succeeded = evaluation.run(stmt)
        here = whole_line(file.path, stmt.lineno)
        made = (file.program_of(built, here) for built in found.built[before:])
        file.programs += (own := [each for each in made if each.place_in(file.path)])
        if clean and succeeded and stmt in keys:
            lines = (loc.line for each in own if (loc := each.place_in(file.path)))
            clean.known[keys[stmt]] = {at for line in lines for at in _places(tops, line)}
    known = (place for places in clean.known.values() for place in places) if clean else ()
    remembered = {tops[name].lineno + offset for name, offset in known if name in tops}
    return remembered | {p.compilation.loc.line for p in file.programs if p.compilation.loc}


def _places(tops: dict[str, ast.stmt], line: int) -> Iterator[Place]:
    for name, stmt in tops.items():
        if name and stmt.lineno <= line <= (stmt.end_lineno or 0):
            yield name, line - stmt.lineno


def _each_program(
    file: CheckedFile, on_line: OnLine, ask: Callable[[Compilation], Iterable[Diagnostic]]
) -> Iterator[Diagnostic]:
    private = [each for each in file.programs if each.compilation.is_private]
    public = (each.compilation for each in file.programs if not each.compilation.is_private)
    called = {loc for each in public for loc in each.locations()} if private else set()
    for program in file.programs:
        if program.compilation.is_private and program.compilation.loc in called:
            continue  # it is checked with its callers
        if here := program.place_in(file.path):
            on_line(here.line)
        for each in ask(program.compilation):
            # What a builder made has no lines.
            yield replace(each, loc=each.loc or here, related=each.related + program.callers)


def check_programs(
    file: CheckedFile, on_line: OnLine, on_found: OnFound = lambda found: None
) -> list[Diagnostic]:
    """What takes longer to find: faults, by running skeletons, and errors in lowering."""
    found = list(file.problems)
    for each in _each_program(file, on_line, lambda compilation: compilation.diagnostics()):
        found.append(each)
        if each.severity is Severity.ERROR:
            on_found(found)
    return file.finished(found)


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
