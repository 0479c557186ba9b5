"""A function, a module or a stencil of ours, on its way through our pipeline."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from tirx import ir
from tirx.backend.cuda.ops import has_raw_cuda
from tirx.backend.cuda.ptx.descriptions import Helper, helpers_in
from tirx.checks import check_module
from tirx.checks.differences import reference_differences
from tirx.checks.speed import scalar_loops
from tirx.diagnostics import Diagnostic, Location, Severity, TirxError
from tirx.driver.arrays import copies
from tirx.driver.executable import Executable, run
from tirx.driver.lowering import Portable, Program, Stage, Trace, as_module, lower, target_for
from tirx.driver.replay import Replay
from tirx.driver.result import Result
from tirx.engines.base import Compilation, Engine, Options, TensorDescription
from tirx.ir.function import is_broken
from tirx.ir.node import defined_vars
from tirx.script import builder_program
from tirx.transform.fuse_multiply_add import fuse_multiply_add
from tirx.transform.pipeline import in_core_language

_HEADER = "from __future__ import annotations\n\nfrom tirx.script import tirx as T\n\n\n"


class NativeCompilation(Compilation):
    def __init__(self, engine: Engine, program: Program, options: Options) -> None:
        self.engine, self._program, self._options = engine, program, options
        self._module = module = as_module(program, options.target or options.prefers)
        self.loc, self.is_broken = module.loc, is_broken(module)
        self.is_scheduled = module.history is not None
        self.is_private = all(function.is_private for function in module.functions)
        self.target = target_for(module, options.target, options.usual_arch)
        if options.arch and self.target.kind == "cuda":
            self.target = ir.Target.of(str(replace(self.target, arch=options.arch)))
        self._stages: list[Stage] = []

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._module.entry.name

    @property
    def model(self) -> ir.IRModule:
        return self._module

    def stages(self) -> Iterator[Stage]:
        done = []
        for stage in lower(
            self._module, self.target, self._options.pipeline, self._options.history
        ):
            done.append(stage)
            yield stage
        self._stages = done

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.target, self._stages or list(self.stages()), self._module)

    @cached_property
    def executable(self) -> Executable:
        return Executable(self.trace, is_custom=self._options.pipeline is not None)

    def run(self, *args: Any, **options: Any) -> Result:
        return run(self._module, *args, **options)  # the simulator needs no generated code

    def replay(self, args: Sequence[Any]) -> Replay:
        if self._options.pipeline is not None or has_raw_cuda(self._module):
            return super().replay(args)
        return Replay(in_core_language(self._module), copies(args))

    def faults(self, *, hints: bool = False, round_sizes: bool = False) -> list[Diagnostic]:
        if isinstance(self._program, Portable):
            return list(self._program.unchecked) if hints else []
        return check_module(
            self._module, self.target, hints=hints, round_sizes=round_sizes, core=self._core()
        )

    def _core(self) -> ir.IRModule | None:
        """The stage at which the checker starts, if lowering has been there already."""
        if not self._stages or self._options.pipeline is not None:
            return None
        # Binding to a GPU makes parallel loops serial, and they are checked as they were written.
        if self.trace["bind_target"].remarks:
            return None
        core: ir.IRModule = self.trace[fuse_multiply_add.name].module
        return core

    def diagnostics(self) -> Iterator[Diagnostic]:
        yield from (found := self.faults(hints=True))
        yield from (each for f in self._module.functions for each in reference_differences(f))
        if self.is_broken or self.is_private:
            return
        wrong = {each.line for each in found if each.severity is Severity.ERROR}
        try:
            remarks = self.trace["vectorize"].remarks
            if self.target.kind == "cuda":
                needs_nvrtc = has_raw_cuda(self._module) and not wrong
                self.executable.source("ptx" if needs_nvrtc else "cuda")
        except TirxError as problem:
            new = (each for each in problem.diagnostics if each.line not in wrong)
            yield from (each for each in new if each.code != "no-nvrtc")
        else:
            yield from scalar_loops(remarks)

    def locations(self) -> Iterator[Location]:
        for function in sorted(self._module.functions, key=lambda each: each.is_private):
            for node in ir.walk(function):
                # A size is declared elsewhere, but made no code there.
                if node.loc and not isinstance(node, ir.Var):
                    yield node.loc

    def tensors(self) -> Iterator[TensorDescription]:
        for function in self._module.functions:
            inner = (var for stmt in ir.statements(function) for var in defined_vars(stmt))
            for var in (*function.params, *inner):
                if isinstance(var, ir.Tensor) and var.shape:
                    written = f"{var.dtype}[{', '.join(map(str, var.shape))}]"
                    layout = "" if var.layout is None else str(var.layout)
                    yield TensorDescription(
                        var.name, var.loc, written, var.scope, layout, var.ty.align
                    )

    def helpers(self) -> list[tuple[Helper, list[Location | None]]]:
        return helpers_in(self.trace.stages[-1].module)

    def as_file(self, stage: Stage) -> str:
        if stage.text.startswith("# from tvm"):  # classic TVMScript
            return stage.text.replace("# from tvm", "from tirx", 2)
        return _HEADER + stage.text

    def builder_program(self, whole: bool = False) -> str:
        functions = self._module.functions if whole else (self._module.entry,)
        return "\n\n\n".join(map(builder_program, functions))
