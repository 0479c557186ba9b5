"""`tirx explore`, `tirx emit` and `tirx run`: the commands that take one program."""

import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

from tirx.cli import terminal
from tirx.diagnostics import error, nearest
from tirx.diagnostics.files import read_source
from tirx.driver import samples
from tirx.engines import Compilation, compilation_of
from tirx.engines.examples import sample_for
from tirx.engines.loading import load_as, pick, programs
from tirx.ide.settings import settings_for
from tirx.script.dialects import APACHE_TVM, REFERENCE, dialect_of
from tirx.view.explorer import Explorer, add_run
from tirx.view.model import examine
from tirx.view.results import report_run

_FOR_A_GPU = ("cuda", "ptx", "sass", "sim")


@dataclass(frozen=True)
class _Chosen:
    compilation: Compilation
    names: dict[str, Any]  # of its file
    program: Any

    def sample(self, sizes: dict[str, float]) -> samples.Sample:
        if sizes:
            return samples.at_random(self.compilation.model.entry, sizes)
        return sample_for(self.compilation, self.program, self.names)


def _choose(options: Namespace, prefers: str | None, target: str | None = None) -> _Chosen:
    """`prefers` is the target that the options imply, for a program that can have either."""
    path = options.program.partition("::")[0]
    dialect = dialect_of(absolute := os.path.abspath(path), read_source(path))
    if getattr(options, "reference", False) and dialect is APACHE_TVM:
        raise error("bad-usage", f"`{path}` is for Apache TVM, so `--reference` cannot build it")
    if getattr(options, "reference", False) or (
        dialect.fallback and settings_for(absolute).reference
    ):
        dialect = REFERENCE
    with redirect_stdout(sys.stderr):  # standard output is for what was asked for
        file = load_as(path, dialect)
    program = pick(path, options.program.partition("::")[2], programs(file))
    arch = getattr(options, "arch", None) or ""
    compilation = compilation_of(program, target=target, prefers=prefers, arch=arch)
    return _Chosen(compilation, vars(file), program)


def _kind(word: str, arch: str | None = None) -> str | None:
    return "cpu" if word in ("c", "cpu") else "cuda" if arch or word in _FOR_A_GPU else None


def emit(options: Namespace) -> int:
    target = "cpu" if options.to == "c" else None
    compilation = _choose(options, _kind(options.to, options.arch), target).compilation
    if options.to == "builder":
        print(compilation.builder_program(whole=True))
        return 0
    stages = [stage.name for stage in compilation.trace.stages]
    if options.to in stages:
        print(compilation.as_file(compilation.trace[options.to]))
        return 0
    compiled = compilation.executable
    if options.to not in compiled.kinds:
        choices = [*stages, *compiled.kinds]
        hint = nearest(options.to, choices) or f"it has {', '.join(choices)}"
        raise error("bad-usage", f"this program has no `{options.to}`", help=hint)
    print(compiled.source(options.to), end="")
    return 0


def run(options: Namespace) -> int:
    chosen = _choose(options, _kind(options.device))
    chosen.compilation.require_runnable(options.device)
    sample = chosen.sample(dict(options.size))
    result = chosen.compilation.run(
        *sample.args, device=options.device, profile=options.profile, max_steps=options.max_steps
    )
    report = report_run(chosen.compilation.model, sample, result)
    terminal.print_run(terminal.console(), report)
    return int(not report.passed)


def explore(options: Namespace) -> int:
    chosen = _choose(options, _kind(options.device, options.arch))
    found = examine(chosen.compilation, ("cuda", "ptx", "c", *["sass"] * bool(options.output)))
    add_run(found, chosen.compilation, lambda: chosen.sample(dict(options.size)), options.device)
    console = terminal.console()
    if options.output:
        Explorer(found).save(options.output)
        terminal.print_diagnostics(console, found.diagnostics)
        terminal.print_diagnostics(console, found.run.result.findings if found.run else ())
        console.print(f"Wrote {options.output}")
    else:
        terminal.print_exploration(console, found)
    has_failed = any(each.severity == "error" for each in found.diagnostics)
    return int(has_failed or bool(found.run and not found.run.passed))
