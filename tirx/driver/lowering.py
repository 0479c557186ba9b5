"""Runs a pipeline and keeps every stage."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape

from tirx import ir
from tirx.backend.cuda.runtime import default_arch
from tirx.diagnostics import Diagnostic, TirxError, error, nearest
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.python_errors import diagnose
from tirx.printer import Printed, as_html, print_node
from tirx.transform import Pass, default_pipeline
from tirx.transform.base import collecting_remarks
from tirx.transform.bind_target import binding

Program = ir.Function | ir.IRModule


@dataclass(frozen=True, repr=False)
class Stage:
    """The program after one pass. It prints only when asked to."""

    name: str
    summary: str
    module: ir.IRModule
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


def as_module(program: object) -> ir.IRModule:
    if isinstance(program, ir.Function):
        return ir.IRModule((program,))
    if isinstance(program, ir.IRModule):
        return program
    message = f"a program is a TIRx function or module, not a `{type(program).__name__}`"
    raise error("bad-call", message, help="decorate the function with `@T.function`")


def has_kernels(module: ir.IRModule) -> bool:
    return any(isinstance(stmt, ir.DeviceEntry | ir.Launch) for stmt in ir.statements(module))


def target_for(module: ir.IRModule, spec: object = None, usual_arch: str = "") -> ir.Target:
    """The target given, or else the one that the module has or needs, with its architecture."""
    if spec is None:
        bound = (function.target for function in module.functions)
        spec = next(filter(None, bound), "cuda" if has_kernels(module) else "cpu")
    target = ir.Target.of(spec)
    if target.kind != "cuda" or target.arch:
        return target
    # Some instructions exist only when code is tied to one chip, as `sm_90a` is to the H100.
    arch = usual_arch or default_arch()
    operators = {node.op for node in ir.walk(module) if isinstance(node, ir.Call)}
    is_tied = any(op.exists_on(f"{arch}a") and not op.exists_on(arch) for op in operators)
    return replace(target, arch=arch + "a" * is_tied)


def lower(
    module: ir.IRModule, target: ir.Target, pipeline: Iterable[Pass] | None = None
) -> Iterator[Stage]:
    """Each stage in turn, so that a caller keeps those before a pass that fails."""
    yield Stage("source", "The program as it was written.", module)
    passes = [binding(target), *(default_pipeline(target) if pipeline is None else pipeline)]
    runs: Counter[str] = Counter()
    for each in passes:
        if not isinstance(each, Pass):
            hint = "decorate it with `@tirx.transform.function_pass`"
            raise error(
                "bad-call", f"a pipeline holds passes, not a `{type(each).__name__}`", help=hint
            )
        start = time.perf_counter()
        with collecting_remarks() as remarks:
            module = _apply(each, module, verify=pipeline is not None)
        runs[each.name] += 1
        name = each.name if runs[each.name] == 1 else f"{each.name}_{runs[each.name]}"
        yield Stage(name, each.summary, module, time.perf_counter() - start, tuple(remarks))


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


@entry_point
def trace(
    program: Program, target: object = None, *, pipeline: Iterable[Pass] | None = None
) -> Trace:
    """Lower `program` and keep the result of every pass."""
    module = as_module(program)
    resolved = target_for(module, target)
    return Trace(resolved, list(lower(module, resolved, pipeline)))
