"""`tirx explore`, `tirx emit` and `tirx run`: the commands that take one program."""

import os
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

from tirx import ir
from tirx.cli import terminal
from tirx.diagnostics import TirxError, error, nearest
from tirx.diagnostics.files import read_source
from tirx.diagnostics.python_errors import diagnose
from tirx.diagnostics.source import remember
from tirx.driver import executable, samples
from tirx.driver.load import load, programs
from tirx.driver.lowering import as_module, target_for, trace
from tirx.script import builder_program
from tirx.script.parser.source import parse_file
from tirx.view import reference
from tirx.view.explorer import Explorer, add_run
from tirx.view.model import Exploration, examine
from tirx.view.results import report_run

_HEADER = "from __future__ import annotations\n\nfrom tirx.script import tirx as T\n\n\n"
_FOR_A_GPU = ("cuda", "ptx", "sass", "sim")


@dataclass(frozen=True)
class _Chosen:
    module: ir.IRModule
    names: dict[str, Any]  # of its file
    owns_example: bool

    def sample(self, sizes: dict[str, float]) -> samples.Sample:
        if self.owns_example and callable(self.names.get("example")) and not sizes:
            return samples.from_example(self.names["example"], self.names)
        return samples.at_random(self.module.entry, sizes)

    def target(self, arch: str | None) -> ir.Target:
        usual = target_for(self.module)
        return (
            ir.Target.of(str(replace(usual, arch=arch))) if arch and usual.kind == "cuda" else usual
        )


def _choose(spec: str, kind: str | None = None) -> _Chosen:
    """`kind` is the target that the options imply, for a program that can have either."""
    with redirect_stdout(sys.stderr):  # standard output is for what was asked for
        file = load(spec.partition("::")[0])
    program, is_default = _pick(spec, programs(file))
    return _Chosen(as_module(program, kind), vars(file), is_default)


def _pick(spec: str, found: dict[str, Any]) -> tuple[Any, bool]:
    path, _, name = spec.partition("::")
    default = next(iter(found)) if len(set(map(id, found.values()))) == 1 else "kernel"
    if (name or default) not in found:
        if not found:
            raise error("no-program", f"`{path}` has no TIRx function at its top level")
        what = f"no program `{name}`" if name else "several programs"
        hint = nearest(name, found) or f"write `{path}::NAME` with one of: {', '.join(found)}"
        raise error("no-program", f"`{path}` has {what}", help=hint)
    return found[name or default], found[name or default] is found.get(default)


def _kind(word: str, arch: str | None = None) -> str | None:
    return "cpu" if word in ("c", "cpu") else "cuda" if arch or word in _FOR_A_GPU else None


def emit(options: Namespace) -> int:
    chosen = _choose(options.program, _kind(options.to, options.arch))
    if options.to == "builder":
        print("\n\n\n".join(builder_program(each) for each in chosen.module.functions))
        return 0
    target = ir.Target("cpu") if options.to == "c" else chosen.target(options.arch)
    lowered = trace(chosen.module, target)
    stages = [stage.name for stage in lowered.stages]
    if options.to in stages:
        text = lowered[options.to].text  # with its imports, it is a file that runs as it is
        is_classic = text.startswith("# from tvm")
        print(text.replace("# from tvm", "from tirx", 2) if is_classic else _HEADER + text)
        return 0
    compiled = executable.Executable(lowered)
    if options.to not in compiled.kinds:
        choices = [*stages, *compiled.kinds]
        hint = nearest(options.to, choices) or f"it has {', '.join(choices)}"
        raise error("bad-usage", f"this program has no `{options.to}`", help=hint)
    print(compiled.source(options.to), end="")
    return 0


def run(options: Namespace) -> int:
    chosen = _choose(options.program, _kind(options.device))
    sample = chosen.sample(dict(options.size))
    result = executable.run(
        chosen.module, *sample.args, device=options.device, profile=options.profile
    )
    report = report_run(chosen.module, sample, result)
    terminal.print_run(terminal.console(), report)
    return int(not report.passed)


def _on_the_reference(spec: str, arch: str | None) -> Exploration:
    text = read_source(given := spec.partition("::")[0])
    remember(path := os.path.abspath(given), text)
    try:
        statements = parse_file(path, text).tree.body
    except SyntaxError as problem:
        raise TirxError(*diagnose(problem, None)) from None
    with redirect_stdout(sys.stderr):
        program, _ = _pick(spec, reference.load(path, statements))
    return reference.examine(program, arch and {"kind": "cuda", "arch": arch})


def explore(options: Namespace) -> int:
    if options.reference:
        found = _on_the_reference(options.program, options.arch)
    else:
        chosen = _choose(options.program, _kind(options.device, options.arch))
        kinds = ("cuda", "ptx", "c", *["sass"] * bool(options.output))
        found = examine(chosen.module, chosen.target(options.arch), kinds=kinds)
        add_run(found, chosen.module, lambda: chosen.sample(dict(options.size)), options.device)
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
