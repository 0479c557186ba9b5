"""Runs a pipeline and keeps every stage."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any

from tirx import ir
from tirx.backend.cuda.devices import capability_of, default_arch
from tirx.backend.cuda.limits import first_with
from tirx.checks.hardware import broken_limits
from tirx.diagnostics import Diagnostic, Location, TirxError, error, nearest
from tirx.diagnostics.python_errors import diagnose
from tirx.ir.classic import is_launched
from tirx.printer import Printed, as_html, print_node
from tirx.transform import Pass, default_pipeline
from tirx.transform.base import collecting_remarks
from tirx.transform.bind_target import binding
from tirx.transform.classic import classic_passes
from tirx.transform.pipeline import in_core_language


class Portable(ABC):
    """A program, such as a stencil, that has a different module for each kind of target."""

    name: str
    loc: Location | None
    unchecked: tuple[Diagnostic, ...] = ()  # it was checked as it was built, except for these

    @abstractmethod
    def module(self, kind: str | None = None) -> ir.IRModule:
        """For "cpu" or "cuda", or else for the one that it prefers."""

    @abstractmethod
    def prepare(
        self, kind: str, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[ir.IRModule, Sequence[Any]]:
        """The module and the arguments that carry out a call."""


Program = ir.Function | ir.IRModule | Portable


@dataclass(frozen=True, repr=False)
class Stage:
    """The program after one pass, as its engine's module. It prints only when asked to."""

    name: str
    summary: str
    module: Any
    seconds: float = 0.0
    remarks: tuple[Diagnostic, ...] = ()

    @cached_property
    def printed(self) -> Printed:
        return print_node(self.module)

    @property
    def text(self) -> str:
        return self.printed.text

    def __repr__(self) -> str:
        return f"<Stage {self.name}>"

    def _repr_html_(self) -> str:
        return as_html(self.text)


@dataclass(frozen=True)
class Trace:
    """A compilation, from the stage named "source" on. Index it by a stage's name."""

    target: ir.Target
    stages: list[Stage]
    program: Any  # that of "source" or, if a schedule made it, of the schedule's last step

    def __getitem__(self, name: str) -> Stage:
        for stage in self.stages:
            if stage.name == name:
                return stage
        names = [stage.name for stage in self.stages]
        hint = nearest(str(name), names) or f"the stages are {', '.join(names)}"
        raise error("bad-call", f"there is no stage `{name}`", help=hint)

    def _repr_html_(self) -> str:
        """The stages that changed something, each folded."""
        pairs = zip([None, *self.stages], self.stages, strict=False)
        return "".join(
            f"<details><summary><code>{escape(stage.name)}</code> {escape(stage.summary)}</summary>"
            f"{as_html(stage.text)}</details>"
            for before, stage in pairs
            if before is None or before.module is not stage.module
        )


class PassFailed(TirxError):
    """`stage` is the name that the pass's stage would have had."""

    stage = ""


def as_module(program: object, target: object = None) -> ir.IRModule:
    if isinstance(program, Portable):
        return program.module(None if target is None else ir.Target.of(target).kind)
    if isinstance(program, ir.Function):
        return ir.IRModule((program,))
    if isinstance(program, ir.IRModule):
        return program
    message = f"a program is a TIRx function or module, not a `{type(program).__name__}`"
    raise error("bad-call", message, help="decorate the function with `@T.function`")


def has_kernels(module: ir.IRModule) -> bool:
    kernels = ir.DeviceEntry | ir.Launch
    return any(isinstance(stmt, kernels) or is_launched(stmt) for stmt in ir.statements(module))


def target_for(module: ir.IRModule, spec: object = None, usual_arch: str = "") -> ir.Target:
    """The target given, or else the one that the module has or needs, with its architecture."""
    if spec is None:
        bound = (function.target for function in module.functions)
        spec = next(filter(None, bound), "cuda" if has_kernels(module) else "cpu")
    target = ir.Target.of(spec)
    if target.kind != "cuda" or target.arch:
        return target
    operators = {node.op for node in ir.find(module, ir.Call)}
    choices = [*architectures(usual_arch), "sm_107a"]  # which TVM does not know
    # A newer form of an old instruction, such as `max` of three, is more likely a slip.
    if not any(op.is_new_since(choices[0]) for op in operators):
        choices = [arch for arch in choices if arch.startswith(choices[0])]
    return replace(target, arch=first_with(operators, choices))


def architectures(usual_arch: str = "") -> list[str]:
    """Those to try for a kernel that names none, the least first."""
    usual = usual_arch or default_arch()
    # Some instructions exist only when code is tied to one chip, as `sm_90a` is to the H100.
    tied = [f"{usual}a"] if capability_of(usual) >= 90 and usual[-1].isdigit() else []
    return list(dict.fromkeys([usual, *tied, "sm_90", "sm_90a", "sm_100a"]))


def lower(
    module: ir.IRModule,
    target: ir.Target,
    pipeline: Iterable[Pass] | None = None,
    history: bool = True,
) -> Iterator[Stage]:
    """Each stage in turn, so that a caller keeps those before a pass that fails."""
    runs: Counter[str] = Counter()

    def unique(name: str) -> str:
        runs[name] += 1
        return name if runs[name] == 1 else f"{name}_{runs[name]}"

    steps = module.history() if history and module.history else ()
    for name, summary, step in steps:
        if step is module or _can_run(step, target):
            yield Stage(unique(name if runs else "source"), summary, step)
    if not runs:
        yield Stage("source", "The program as it was written.", module)
    chosen = default_pipeline(target) if pipeline is None else pipeline
    results: dict[Pass, ir.IRModule] = {}
    for each in [*classic_passes(module), binding(target), *chosen]:
        if not isinstance(each, Pass):
            hint = "decorate it with `@tirx.transform.function_pass`"
            raise error(
                "bad-call", f"a pipeline holds passes, not a `{type(each).__name__}`", help=hint
            )
        name, start = unique(each.name), time.perf_counter()
        try:
            with collecting_remarks() as remarks:
                if not (each.runs_once and results.get(each) is module):
                    module = results[each] = _apply(each, module, verify=pipeline is not None)
        except TirxError as problem:
            failed = PassFailed(*problem.diagnostics)
            failed.stage = name
            raise failed from None
        seconds = time.perf_counter() - start
        yield Stage(name, each.summary, module, seconds, tuple(remarks))


def _can_run(module: ir.IRModule, target: ir.Target) -> bool:
    """Halfway through a schedule a program may not fit a GPU. That step is shown with the next."""
    with suppress(TirxError):
        return not any(broken_limits(in_core_language(module).entry, target))
    return False


def _apply(each: Pass, module: ir.IRModule, verify: bool) -> ir.IRModule:
    try:
        result = each(module)
        if verify and result is not module:
            ir.verify(result)
        return result
    except Exception as problem:
        if isinstance(problem, TirxError) and not verify:
            raise
        found = diagnose(problem, module.loc)
        raise TirxError(
            *(replace(d, message=f"{d.message} (in the pass `{each.name}`)") for d in found)
        ) from None
