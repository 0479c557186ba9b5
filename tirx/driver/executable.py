"""Compiling and running."""

import html
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

from tirx import ir
from tirx.backend.cpu import codegen as c_codegen
from tirx.backend.cpu.compiler import find_compiler
from tirx.backend.cpu.runtime import NativeFunction
from tirx.backend.cuda import codegen as cuda_codegen
from tirx.backend.cuda import nvrtc
from tirx.backend.cuda.ops import has_raw_cuda
from tirx.backend.cuda.runtime import (
    LoadedModule,
    default_arch,
    find_cupy,
    gpu_can_run,
    require_cupy,
)
from tirx.diagnostics import Diagnostic, TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver.arguments import Arguments, bind, require_runnable
from tirx.driver.gpu import run_on_gpu
from tirx.driver.lowering import (
    Portable,
    Program,
    Trace,
    as_module,
    has_kernels,
    lower,
    target_for,
)
from tirx.driver.progress_bar import progress_bar
from tirx.driver.vector_profile import vector_profile
from tirx.printer import Printed
from tirx.sim import Launcher, LineProfile, Profiler, PtxLauncher, simulate
from tirx.transform.pipeline import in_core_language

DEVICES = {"sim": "the simulator", "ptx": "the simulator", "cpu": "the CPU", "cuda": "the GPU"}


@dataclass(frozen=True)
class Result:
    """`seconds` is the kernels' time by GPU events on "cuda", and wall-clock time elsewhere."""

    device: str
    findings: list[Diagnostic]
    seconds: float
    profile: list[LineProfile] = field(default_factory=list)

    def __str__(self) -> str:
        count = len(self.findings)
        spent = f"{self.seconds * 1e3:,.{3 if self.seconds < 0.001 else 1}f} ms"
        simulated = {"sim": "Simulated", "ptx": "Simulated as PTX"}
        action = simulated.get(self.device, f"Ran on {DEVICES[self.device]}")
        return f"{action} in {spent}, with {count or 'no'} finding{'s' * (count != 1)}."

    def _repr_html_(self) -> str:
        mark, colour = ("✗", "#e5484d") if self.findings else ("✓", "#2da44e")
        head = f'<p><span style="color:{colour}">{mark}</span> {html.escape(str(self))}</p>'
        return head + "".join(each._repr_html_() for each in self.findings)


class Executable:
    """A compiled program. Call it with arrays, which it writes in place."""

    dialect = nvrtc.OURS  # of its CUDA

    def __init__(self, trace: Trace, is_custom: bool = False) -> None:
        self.trace, self.target = trace, trace.target
        self._is_custom = is_custom
        self._loaded: dict[tuple[int, bool], LoadedModule] = {}
        self._code = self._generate()

    def _generate(self) -> Printed:
        if self.target.kind == "cuda":
            return cuda_codegen.generate(self.launching)
        require_runnable(self.launching.entry)
        self._c = c_codegen.generate(self.launching.entry)
        return self._c.printed

    @cached_property
    def launching(self) -> ir.IRModule:
        """The host code that launches the compiled kernels."""
        module: ir.IRModule = self.trace.stages[-1].module
        return module

    @cached_property
    def simulated(self) -> ir.IRModule:
        """The simulator's findings are clearest on the source, but a custom pass must count."""
        return self.launching if self._is_custom else in_core_language(self.trace.program)

    @cached_property
    def _native(self) -> NativeFunction:
        return NativeFunction(self._c)

    @property
    def resources(self) -> list[nvrtc.Resources]:
        """Each kernel's registers and memory, from the assembler's report and from its launch."""
        if self.target.kind != "cuda":
            return []
        return [
            usage.launched_with(self.launches[usage.kernel].dynamic_bytes)
            if usage.kernel in self.launches
            else usage
            for usage in self._binary().resources
        ]

    @cached_property
    def launches(self) -> dict[str, ir.LaunchConfig]:
        """By the name that each kernel has in generated code."""
        found = ir.find(self.launching, ir.Launch)
        return {cuda_codegen.kernel_symbol(each.kernel): each.launch for each in found}

    def _binary(self, may_alias: bool = False) -> nvrtc.Binary:
        return nvrtc.compile_cuda(self._code, self.target, self.dialect, may_alias=may_alias)

    @property
    def kinds(self) -> tuple[str, ...]:
        """What `source` can give for this target."""
        return ("cuda", "ptx", "sass") if self.target.kind == "cuda" else ("c",)

    def listing(self, kind: str) -> Printed:
        """`source(kind)` as lines, each with the location that it came from."""
        if kind not in self.kinds:
            message = f"a program compiled for {self.target.kind} has no `{kind}` code"
            raise error("bad-call", message, help=f"it has {', '.join(self.kinds)}")
        if kind == "ptx":
            return nvrtc.ptx_listing(self._binary(), self._code)
        if kind == "sass":
            return nvrtc.sass_listing(self._binary(), self._code)
        return self._code

    @entry_point
    def source(self, kind: str | None = None) -> str:
        """The generated "cuda", "ptx" or "sass", or the generated "c"."""
        return self.listing(kind or self.kinds[0]).text + "\n"

    @property
    def mod(self) -> Any:
        """For `exe.mod.imports[0].inspect_source()`, which is `source()` on the reference."""
        device = SimpleNamespace(inspect_source=self.source)
        return SimpleNamespace(inspect_source=self.source, imports=[device])

    def device_for(self, device: str, profile: bool = False) -> str:
        """Which device a run that asks for this one gets."""
        return choose_device(self.launching, device, profile, self.target.arch)

    @entry_point
    def __call__(self, *args: Any) -> Result:
        """Run on the target if this machine has it, else in the simulator. A finding is raised."""
        result = self.run(*args)
        if result.findings:
            raise TirxError(*result.findings)
        return result

    @entry_point
    def run(
        self,
        *args: Any,
        device: str = "auto",
        max_steps: int | None = None,
        sanitize: bool = True,
        profile: bool = False,
    ) -> Result:
        """As `tirx.run`."""
        device = self.device_for(device, profile)
        module, args = self._adapted(self.simulated if device == "sim" else self.launching, args)
        if device == "sim" and not self._is_custom:
            return _simulate_source(module, args, max_steps, sanitize, profile)
        arguments = bind(module, args)
        if device == "sim":
            return _simulate(module, arguments, None, max_steps, sanitize, profile)
        if device == "ptx":
            ptx = self._binary(may_alias=bool(arguments.twins)).ptx
            launcher = PtxLauncher(ptx, nvrtc.ptx_origins(ptx, self._code))
            return _simulate(module, arguments, launcher, max_steps, sanitize, profile)
        if device == "cuda":
            key = require_cupy().cuda.Device().id, bool(arguments.twins)
            if key not in self._loaded:
                self._loaded[key] = LoadedModule(self._binary(may_alias=key[1]).cubin)
            return Result(device, *run_on_gpu(module, self._loaded[key], arguments))
        if self.target.kind != "cpu":  # host code alone, compiled for CUDA
            return run(self.simulated, *args, device=device)
        return self._run_on_cpu(arguments)

    def _adapted(
        self, module: ir.IRModule, args: tuple[Any, ...]
    ) -> tuple[ir.IRModule, tuple[Any, ...]]:
        """For an engine whose programs take more than tensors and numbers."""
        return module, args

    def _run_on_cpu(self, arguments: Arguments) -> Result:
        native = self._native
        with arguments.on_host() as values:
            start = time.perf_counter()
            return Result("cpu", native(values), time.perf_counter() - start)


def _simulate_source(
    module: ir.IRModule, args: Sequence[Any], max_steps: int | None, sanitize: bool, profile: bool
) -> Result:
    """For a program that the usual passes are yet to compile."""
    arguments = bind(module, args)
    vectors = vector_profile(module, args, max_steps) if profile else None
    result = _simulate(module, arguments, None, max_steps, sanitize, profile)
    return replace(result, profile=vectors.merged_into(result.profile)) if vectors else result


def _simulate(
    module: ir.IRModule,
    arguments: Arguments,
    launcher: Launcher | None,
    max_steps: int | None,
    sanitize: bool,
    profile: bool,
) -> Result:
    profiler = Profiler(has_kernels(module)) if profile else None
    with arguments.on_host() as values, progress_bar() as show_progress:
        start = time.perf_counter()
        findings = simulate(
            module,
            values,
            launcher=launcher,
            max_steps=max_steps,
            sanitize=sanitize,
            observers=[profiler] if profiler else [],
            show_progress=show_progress,
        )
        seconds = time.perf_counter() - start
    return Result(
        "ptx" if launcher else "sim", findings, seconds, profiler.lines() if profiler else []
    )


def choose_device(module: ir.IRModule, device: str, profile: bool, arch: str = "") -> str:
    launches = has_kernels(module)
    if arch and launches and device in ("auto", "cuda") and find_cupy() and not gpu_can_run(arch):
        if device == "cuda":
            message = f"this is compiled for {arch}, and the GPU is an {default_arch()}"
            raise error("bad-target", message, module.loc)
        device = "sim"
    if device == "auto":
        available = not profile and (find_cupy() if launches else find_compiler())
        device = "sim" if not available else "cuda" if launches else "cpu"
    if device not in DEVICES:
        raise error(
            "bad-call", f"`{device}` is not a device", help=f"use auto, {', '.join(DEVICES)}"
        )
    if device in (("cpu",) if launches else ("cuda", "ptx")):
        what = "launches kernels" if launches else "has no `T.device_entry`"
        where = "as PTX" if device == "ptx" else f"on {DEVICES[device]}"
        raise error("wrong-side", f"the program {what}, so it cannot run {where}", module.loc)
    if profile and device in ("cpu", "cuda"):
        raise error("bad-call", "a profile comes from the simulator", help='use "sim" or "ptx"')
    return "ptx" if device == "sim" and has_raw_cuda(module) else device


@lru_cache(maxsize=32)
def _in_core(program: Program) -> ir.IRModule:
    return in_core_language(as_module(program))


@lru_cache(maxsize=32)
def _compiled(program: Program, target: ir.Target) -> Executable:
    module = as_module(program)
    return Executable(Trace(target, list(lower(module, target, history=False)), module))


def run(
    program: Program,
    *args: Any,
    device: str = "auto",
    max_steps: int | None = None,
    sanitize: bool = True,
    profile: bool = False,
    **keywords: Any,
) -> Result:
    """As `tirx.run`, for a program of ours."""
    if isinstance(program, Portable):
        is_native = device == "auto" and not profile and not find_cupy() and find_compiler()
        kind = "cpu" if device == "cpu" or is_native else "cuda"  # the simulator is fast on threads
        program, given = program.prepare(kind, args, keywords)
        args = tuple(given)
    module = _in_core(program if isinstance(program, ir.Node) else as_module(program))
    device = choose_device(module, device, profile)
    if device == "sim":
        return _simulate_source(module, args, max_steps, sanitize, profile)
    bound = module.entry.target
    kind = "cpu" if device == "cpu" else "cuda"
    target = target_for(module, bound if bound and bound.kind == kind and device == "ptx" else kind)
    return _compiled(program, target).run(
        *args, device=device, max_steps=max_steps, sanitize=sanitize, profile=profile
    )
