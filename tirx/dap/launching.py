"""Builds the kernel that a `launch` request names, and finds its inputs."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tirx.dap.connection import Json
from tirx.debugger.frames import Surroundings
from tirx.debugger.session import Session
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.files import read_source
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.driver.samples import Sample, at_random
from tirx.engines import Compilation, compilation_of, engine_for
from tirx.engines.examples import sample_for
from tirx.engines.loading import fallback_of, load_as, pick, programs
from tirx.ide.check import build_file
from tirx.ide.exploring import program_at
from tirx.ide.settings import Settings, settings_for
from tirx.script.dialects import REFERENCE, Dialect, dialect_of
from tirx.script.dialects.detection import import_line


@dataclass(frozen=True)
class Launched:
    compilation: Compilation
    sample: Sample
    surroundings: Surroundings

    def mismatches(self, session: Session) -> list[str]:
        """Of a run that is over, against the file's example."""
        params, given = self.compilation.model.entry.params, self.sample.args
        names = (each.name for each in session.symbols.replay.module.entry.params)
        left = dict(zip(names, session.outcome()[1], strict=True))
        args = [_as_given(left.get(p.name), arg) for p, arg in zip(params, given, strict=True)]
        done = replace(self.sample, args=args)
        texts = ((at, done.mismatch(at)) for at in done.expected if args[at] is not None)
        return [f"`{params[at].name}` {text}" for at, text in texts if text]


def _as_given(array: Any, given: Any) -> Any:
    """An argument after the run, which may have been passed as its bytes."""
    if not (isinstance(array, np.ndarray) and isinstance(given, np.ndarray)):
        return array
    if array.dtype == given.dtype and array.shape == given.shape:
        return array
    return array.view(given.dtype).reshape(given.shape) if array.nbytes == given.nbytes else None


def launched(arguments: Json) -> Launched:
    """`kernel` is a name, as for `tirx run`. With `line`, it is the kernel of a lens there."""
    if not isinstance(given := arguments.get("program"), str) or not given:
        raise error("bad-usage", "`launch` needs `program`, the path of a Python file")
    text = read_source(path := os.path.abspath(given))
    os.chdir(arguments.get("cwd") or os.path.dirname(path))
    settings, dialect = settings_for(path).with_arch(arguments.get("arch")), dialect_of(path, text)
    dialect = REFERENCE if dialect.fallback and settings.reference else dialect
    if arguments.get("line") and not arguments.get("kernel"):
        program, surroundings = _at_line(path, text, int(arguments["line"]), settings, dialect)
    else:
        program, surroundings = _named(path, str(arguments.get("kernel") or ""), dialect)
    compilation = compilation_of(program, prefers="cuda", arch=settings.arch)
    if sizes := arguments.get("sizes"):
        return Launched(compilation, at_random(compilation.model.entry, sizes), surroundings)
    sample = sample_for(compilation, program, surroundings.names or {})
    return Launched(compilation, sample, surroundings)


def _named(path: str, name: str, dialect: Dialect) -> tuple[Any, Surroundings]:
    found = programs(file := load_as(path, dialect))
    program = pick(path, name, found, how="give `kernel`")
    return program, Surroundings.of(program, path, vars(file))


def _at_line(
    path: str, text: str, line: int, settings: Settings, dialect: Dialect
) -> tuple[Any, Surroundings]:
    """Only what builds the file's kernels and examples is run, as for the editor's other lenses."""
    remember(path, text)
    (engine := engine_for(dialect)).activate(whole_line(path, import_line(text)))
    file = build_file(path, text, settings, lambda line: None, runs=True, engine=engine)
    if broken := [each for each in file.problems if each.code == "syntax-error"]:
        remember(path, text)  # in place of the text as it was mended
        raise TirxError(*broken)
    is_lacking = any(each.code in ("not-supported", "not-analysed") for each in file.problems)
    if is_lacking and (other := fallback_of(dialect)):
        return _at_line(path, text, line, settings, other)
    program = program_at(file, text, line)
    return program.value, Surroundings(tuple(each.loc for each in program.callers), file.names)
