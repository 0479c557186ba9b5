"""Compiling and running."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple, replace
from functools import cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any

from tirx import ir
from tirx.backend.cpu import codegen as c_codegen
from tirx.backend.cpu.compiler import find_compiler
from tirx.backend.cpu.runtime import NativeFunction
from tirx.backend.cuda import codegen as cuda_codegen
from tirx.backend.cuda import driver, nvrtc
from tirx.backend.cuda.devices import Gpu, default_arch, find_gpu, require_gpu
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver import pickling
from tirx.driver.arguments import Arguments, bind, require_runnable
from tirx.driver.arrays import copies
from tirx.driver.device_choice import choose_device
from tirx.driver.gpu import gpu_of
from tirx.driver.gpu_calls import GpuProgram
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
from tirx.driver.replay import Replay
from tirx.driver.result import Result, raising
from tirx.driver.vector_profile import vector_profile
from tirx.printer import Printed
from tirx.sim import Launcher, Profiler, PtxLauncher, simulate
from tirx.sim.launcher import OnEnd, Pointer
from tirx.transform.pipeline import in_core_language

_STARTED = Result("cuda", [], math.nan)


class Executable:
    """A compiled program. Call it with arrays, which it writes in place."""

    dialect = nvrtc.OURS  # of its CUDA

    def __init__(self, trace: Trace, is_custom: bool = False) -> None:
        self.trace, self.target = trace, trace.target
        self._is_custom = is_custom
        self._binaries: dict[bool, nvrtc.Binary] = {}
        self._on_gpu: GpuProgram | None = None
        self._code = self._generate()

    def __getstate__(self) -> dict[str, Any]:
        """With its compiled kernels, so that they are not compiled again."""
        state = {"version": pickling.VERSION, "target": str(self.target), **self._program_state()}
        if self.target.kind == "cuda":
            with suppress(TirxError):  # whoever loads it gets the same error, or has NVRTC
                state["compiled"] = pickling.listing_written(self._code), astuple(self._binary())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        pickling.require_known(state)
        self._restore_program(state)
        if "compiled" in state:  # with the very CUDA that its lines lead to
            code, binary = state["compiled"]
            self._code, self._binaries[False] = pickling.listing_read(*code), nvrtc.Binary(*binary)

    def _program_state(self) -> dict[str, Any]:
        return {"is_custom": self._is_custom, **pickling.written(self.trace)}

    def _restore_program(self, state: dict[str, Any]) -> None:
        Executable.__init__(self, pickling.read(state), state["is_custom"])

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
        if may_alias not in self._binaries:
            self._binaries[may_alias] = self._compile(may_alias)
        return self._binaries[may_alias]

    def _compile(self, may_alias: bool) -> nvrtc.Binary:
        return nvrtc.compile_cuda(self._code, self.target, self.dialect, may_alias=may_alias)

    @property
    def cubin(self) -> bytes:
        """The compiled kernels, as the driver loads them. `launches` has their names."""
        if self.target.kind != "cuda":
            raise error("bad-call", f"a program compiled for {self.target.kind} has no CUBIN")
        return self._binary().cubin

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
        """For the reference's `exe.mod(*args)` and `exe.mod.imports[0].inspect_source()`."""
        module, device = partial(self), SimpleNamespace(inspect_source=self.source)
        vars(module).update(inspect_source=self.source, imports=[device])
        return module

    def device_for(self, device: str, profile: bool = False, gpu: int | None = None) -> str:
        """Which device a run that asks for this one gets. `gpu` is where its tensors are."""
        return choose_device(self.launching, device, profile, self.target.arch, gpu)

    @entry_point
    def __call__(self, *args: Any) -> Result:
        """Run on the target if this machine has it, else in the simulator. A finding is raised.

        With tensors on a GPU, this starts the kernels on the caller's stream, and does not wait.
        """
        if self._repeat(args):
            return _STARTED
        device = self.device_for("auto", gpu=(gpu := gpu_of(args)))
        if device == "cuda":
            return raising(self._run_on_gpu(require_gpu(gpu), args, waits=False))
        return raising(self._run_on_host(device, args))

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
        device = self.device_for(device, profile, gpu := gpu_of(args))
        if device == "cuda":
            return self._run_on_gpu(require_gpu(gpu), args, waits=True)
        return self._run_on_host(device, args, max_steps, sanitize, profile)

    def _run_on_host(
        self,
        device: str,
        args: tuple[Any, ...],
        max_steps: int | None = None,
        sanitize: bool = True,
        profile: bool = False,
    ) -> Result:
        if device != "cpu":
            return self._run_simulated(device, args, max_steps, sanitize, profile)
        module, args = self.launching, self._adapted(args)
        if self.target.kind != "cpu":  # host code alone, compiled for CUDA
            return run(self.simulated, *args, device=device)
        return self._run_on_cpu(bind(module, args))

    def _run_simulated(
        self,
        device: str,
        args: tuple[Any, ...],
        max_steps: int | None = None,
        sanitize: bool = True,
        profile: bool = False,
        on_end: OnEnd | None = None,
    ) -> Result:
        module, args = self.simulated if device == "sim" else self.launching, self._adapted(args)
        if device == "sim" and not self._is_custom and profile:
            return _simulate_source(module, args, max_steps, sanitize, profile)
        arguments = bind(module, args)
        launcher = self._ptx_launcher(arguments.may_alias) if device == "ptx" else None
        return _simulate(module, arguments, launcher, max_steps, sanitize, profile, on_end)

    def _ptx_launcher(self, may_alias: bool) -> PtxLauncher:
        ptx = self._binary(may_alias).ptx
        return PtxLauncher(ptx, nvrtc.ptx_origins(ptx, self._code))

    def replay(self, args: Sequence[Any]) -> Replay:
        """Its simulation on copies of `args`: as IR, unless only its PTX can be run."""
        is_ir = self.device_for("sim") == "sim"
        module, args = self.simulated if is_ir else self.launching, self._adapted(tuple(args))
        if is_ir:
            return Replay(module, copies(args))
        launcher = partial(self._ptx_launcher, bind(module, args).may_alias)
        return Replay(module, copies(args), launcher)

    def _repeat(self, args: tuple[Any, ...]) -> bool:
        """Start a call on the GPU the quick way, if that is open to it."""
        return self._on_gpu is not None and self._on_gpu.repeat(args)

    def _run_on_gpu(self, gpu: Gpu, args: tuple[Any, ...], waits: bool) -> Result:
        if driver.simulated:  # findings are clearest on the source, which the driver never sees
            on_end = partial(driver.simulated.launched, self.launching.entry.name)
            ran = self._run_simulated(self.device_for("sim"), args, on_end=on_end)
            return Result("cuda", ran.findings if waits else [], math.nan)
        arguments = bind(self.launching, args)
        if self._on_gpu is None:
            self._on_gpu = GpuProgram(self.launching, lambda alias: self._binary(alias).cubin)
        return Result("cuda", *self._on_gpu.run(gpu, args, arguments, waits))

    def _adapted(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """For an engine whose model takes some tensors as another type than its program does."""
        return args

    def _run_on_cpu(self, arguments: Arguments) -> Result:
        native = self._native
        with arguments.on_host() as values:
            passed = {
                v: _from(values, x) if isinstance(x, Pointer) else x for v, x in values.items()
            }
            start = time.perf_counter()
            return Result("cpu", native(passed), time.perf_counter() - start)


def _from(values: dict[ir.Var, Any], pointer: Pointer) -> Any:
    """The bytes from where it points."""
    if pointer.owner is None:
        return None
    return values[pointer.owner].view("uint8")[pointer.offset :]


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
    on_end: OnEnd | None = None,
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
            on_end=on_end,
        )
        seconds = time.perf_counter() - start
    result = Result("ptx" if launcher else "sim", findings, seconds)
    return replace(result, profile=profiler.lines(), totals=profiler.totals) if profiler else result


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
    gpu = gpu_of((*args, *keywords.values()))
    if isinstance(program, Portable):
        is_native = device == "auto" and not profile and gpu is None and not find_gpu()
        # Threads are also what the simulator is fast on.
        kind = "cpu" if device == "cpu" or (is_native and find_compiler()) else "cuda"
        program, given = program.prepare(kind, args, keywords)
        args = tuple(given)
    module = _in_core(program if isinstance(program, ir.Node) else as_module(program))
    device = choose_device(module, device, profile, gpu=gpu)
    if device == "sim":
        return _simulate_source(module, args, max_steps, sanitize, profile)
    bound = module.entry.target
    kind = "cpu" if device == "cpu" else "cuda"
    spec = bound if bound and bound.kind == kind and device == "ptx" else kind
    target = target_for(module, spec, default_arch(gpu) if device == "cuda" else "")
    return _compiled(program, target).run(
        *args, device=device, max_steps=max_steps, sanitize=sanitize, profile=profile
    )


def call(module: ir.IRModule, *args: Any) -> Result:
    """As calling an executable does, for a module that is compiled when it has to be."""
    if (gpu := gpu_of(args)) is None and not (driver.simulated and has_kernels(module)):
        return raising(run(module, *args))
    return _compiled_for(module, default_arch(gpu))(*args)


@lru_cache(maxsize=32)
def _compiled_for(module: ir.IRModule, arch: str) -> Executable:
    return _compiled(module, target_for(module, "cuda", arch))
