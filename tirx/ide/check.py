"""Every diagnostic of a file. This runs parts of the file, so only a worker calls it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from tirx import ir
from tirx.backend.cuda.ops import has_raw_cuda
from tirx.backend.cuda.runtime import DEFAULT_ARCH
from tirx.checks import check_module
from tirx.checks.differences import reference_differences
from tirx.checks.speed import scalar_loops
from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.diagnostics.collection import Built, collecting
from tirx.diagnostics.source import remember
from tirx.driver.executable import Executable
from tirx.driver.load import new_module
from tirx.driver.lowering import Portable, as_module, lowered, target_for
from tirx.ide.evaluation import evaluate, try_unbuilt
from tirx.ide.repair import HALF_TYPED, repaired
from tirx.ide.settings import Settings
from tirx.ide.slicing import needed_statements
from tirx.ide.static import finished, unknown_names
from tirx.ir.function import is_broken
from tirx.script.imports import forget_neighbours
from tirx.script.parser.source import parse_file

OnLine = Callable[[int], None]


@dataclass
class CheckedFile:
    """A file after it has been built. `text` is its text with any broken lines stubbed out."""

    path: str
    text: str
    settings: Settings
    problems: list[Diagnostic]
    programs: list[Built] = field(default_factory=list)
    names: dict[str, Any] = field(default_factory=dict)
    environments: dict[int, dict[str, Any]] = field(default_factory=dict)  # by a `def`'s line
    imports: list[str] = field(default_factory=list)  # the paths of the files beside it that it ran

    def target_of(self, module: ir.IRModule) -> ir.Target:
        """An architecture that was asked for is taken as it is; the default may become `sm_90a`."""
        target = target_for(module, usual_arch=DEFAULT_ARCH)
        return (
            replace(target, arch=self.settings.arch)
            if target.arch and self.settings.arch
            else target
        )

    def finished(self, found: Iterable[Diagnostic]) -> list[Diagnostic]:
        return finished(found, self.text, self.settings)


@contextmanager
def module_for(path: str) -> Iterator[dict[str, Any]]:
    module = new_module(path)
    try:
        yield vars(module)
    finally:
        del sys.modules[module.__name__]


def build_file(
    path: str, text: str, settings: Settings, on_line: OnLine, also: tuple[str, ...] = ()
) -> CheckedFile:
    """Build the file's programs, and find all that stops that. `also` are more names to define."""
    whole, problems = repaired(path, text)
    file = CheckedFile(path, whole or "", settings, problems)
    if whole is None:
        return file
    remember(path, whole)
    parsed = parse_file(path, whole)
    with module_for(path) as file.names, collecting() as found:
        found.lost.add(HALF_TYPED)
        evaluate(path, needed_statements(parsed.tree, also), parsed, file.names, found, on_line)
        file.programs = [each for each in found.built if _is_from(each, path)]
        notes = list(try_unbuilt(path, parsed, file.names, found))
    file.environments = {
        line: names for (at, line), names in found.environments.items() if at == path
    }
    file.imports = forget_neighbours()
    stubbed = {each.line for each in problems}
    built = [p for p in found.problems if not (p.path == path and p.line in stubbed)]
    file.problems = file.finished([*problems, *built, *unknown_names(path, parsed.tree), *notes])
    return file


def _is_from(built: Built, path: str) -> bool:
    """Whether this file defines it, or calls the factory that does."""
    places = [built.program.loc, *(label.loc for label in built.callers)]
    return any(loc and loc.path == path for loc in places)


def check_programs(file: CheckedFile, on_line: OnLine) -> list[Diagnostic]:
    """What takes longer to find: faults, by running skeletons, and errors in lowering."""
    found = list(file.problems)
    for built in file.programs:
        module = as_module(built.program)
        if here := next(
            (
                at
                for at in (module.loc, *(c.loc for c in built.callers))
                if at and at.path == file.path
            ),
            None,
        ):
            on_line(here.line)
        # A stencil's halos keep it in bounds, and its statements cannot race.
        is_safe = isinstance(built.program, Portable)
        own = [] if is_safe else check_module(module, file.target_of(module), hints=True)
        own += [each for function in module.functions for each in reference_differences(function)]
        if not is_broken(module) and all(each.severity is not Severity.ERROR for each in own):
            own += _lowering(module, file.target_of(module))
        found += [replace(each, related=each.related + built.callers) for each in own]
    if file.settings.reference and "tvm_tirx" in file.text:
        found += _second_opinion(file, found, on_line)
    return file.finished(found)


def _second_opinion(file: CheckedFile, ours: list[Diagnostic], on_line: OnLine) -> list[Diagnostic]:
    """The reference's errors, on the lines where we have none."""
    from tirx.view import reference

    statements = needed_statements(parse_file(file.path, file.text).tree)
    taken = {(e.path, e.line) for e in file.finished(ours) if e.severity is Severity.ERROR}
    try:
        found = list(reference.errors(file.path, statements, file.settings.arch, on_line))
    except TirxError as problem:
        return list(problem.diagnostics)
    return [each for each in found if (each.path, each.line) not in taken]


def _lowering(module: ir.IRModule, target: ir.Target) -> Iterable[Diagnostic]:
    if all(function.is_private for function in module.functions):
        return ()
    try:
        trace = lowered(module, target)
        if target.kind == "cuda":
            executable = Executable(trace)
            if has_raw_cuda(module):
                executable.source("ptx")
    except TirxError as problem:
        return [each for each in problem.diagnostics if each.code != "no-nvrtc"]
    return scalar_loops(trace["vectorize"].remarks)
