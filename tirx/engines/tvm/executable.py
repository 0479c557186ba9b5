"""What TVM generated for a program, and the ways to run it."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith import evaluate
from tirx.backend.cuda.devices import Gpu
from tirx.backend.cuda.nvrtc import Binary
from tirx.diagnostics import TirxError, error
from tirx.driver.arguments import Arguments, require_runnable
from tirx.driver.device_choice import choose_device
from tirx.driver.executable import Executable
from tirx.driver.lowering import Trace
from tirx.driver.replay import Replay
from tirx.driver.result import Result
from tirx.engines.tvm import listings, nodes
from tirx.engines.tvm.arguments import adapted
from tirx.engines.tvm.cuda_source import DIALECT, compile_generated
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.lowering import Lowering
from tirx.engines.tvm.model import Model, launches_of
from tirx.engines.tvm.runtime import RuntimeProgram
from tirx.printer import Printed
from tirx.script.dialects import Dialect
from tirx.transform.pass_pointers import pass_pointers
from tirx.transform.pipeline import in_core_language


class TvmExecutable(Executable):
    dialect = DIALECT
    _has_source_lines = True  # once it has been pickled, only its CUDA leads back to them

    def __init__(self, trace: Trace, lowering: Lowering, model: Callable[[], Model]) -> None:
        self._lowering, self._model = lowering, model
        super().__init__(trace)

    def _program_state(self) -> dict[str, Any]:
        """As TVMScript: TVM's own pickling crashes on a function with dynamic sizes."""
        engine, program = self._lowering.engine, self.trace.program
        text = program.script()
        with suppress(Exception):
            if sys.modules["tvm_ffi"].structural_equal(engine.parse(text), program):
                return {"engine": engine.dialect.engine, "script": text}
        message = f"this cannot be pickled, as {engine.title} does not read back what it prints"
        raise error("not-supported", message, help="save `executable.cubin`, or compile it again")

    def _restore_program(self, state: dict[str, Any]) -> None:
        from tirx.engines import compilation_of, engine_for  # which lead back here

        engine = engine_for(Dialect(state["engine"]))
        assert isinstance(engine, TvmEngine)
        engine.activate()
        made = compilation_of(engine.parse(state["script"]), target=state["target"]).executable
        vars(self).update(vars(made), _has_source_lines=False)

    @property
    def kinds(self) -> tuple[str, ...]:
        return super().kinds if self.target.kind == "cuda" else ("llvm",)

    def _generate(self) -> Printed:
        lowering, engine = self._lowering, self._lowering.engine
        if self.target.kind != "cuda" or not lowering.built.imports:
            return listings.plain(lowering.shipped)
        with engine.source_only(), engine.target(self.target) as target:
            return listings.generated(engine, lowering.shipped, lowering.last, target)

    def _compile(self, may_alias: bool) -> Binary:
        return compile_generated(self._code, self.target, self.dialect, may_alias=may_alias)

    @cached_property
    def simulated(self) -> ir.IRModule:
        return in_core_language(self._model().module)

    @cached_property
    def launching(self) -> ir.IRModule:
        split = self._lowering.after("SplitHostDevice")
        if self.target.kind != "cuda" or split is None:
            return self.simulated
        return pass_pointers(launches_of(self._lowering.engine, split, self._model()))

    @cached_property
    def launches(self) -> dict[str, ir.LaunchConfig]:
        with suppress(TirxError):
            return {each.kernel: each.launch for each in ir.find(self.launching, ir.Launch)}
        # Its host code has something that we cannot run, but the model still has the launches.
        split, model = self._lowering.after("SplitHostDevice"), self._model().module
        kernels = nodes.functions_of(split).keys() - nodes.functions_of(self.trace.program)
        regions = list(ir.find(model, ir.DeviceEntry))
        if len(model.functions) != 1 or len(kernels) != len(regions):
            return {}
        in_order = sorted(kernels, key=lambda name: (len(name), name))  # `f_kernel`, `f_kernel_1`
        return {name: region.launch for name, region in zip(in_order, regions, strict=True)}

    def device_for(self, device: str, profile: bool = False, gpu: int | None = None) -> str:
        model = self._model()
        if device == "auto" and self.target.kind == "cpu":
            device = "sim"  # TVM's own code checks no index, and would take the process with it
        device = choose_device(model.module, device, profile, self.target.arch, gpu)
        needs_ptx = model.gaps or not self._has_source_lines  # PTX needs no C++ to be understood
        if device == "sim" and needs_ptx and self.target.kind == "cuda":
            device = "ptx"
        for gap in model.gaps if device == "sim" else ():
            message = f"the simulator cannot run {gap.what} yet"
            hint = '`device="cpu"` runs what TVM compiled'
            raise error("not-supported", message, gap.loc, help=hint)
        return device

    def replay(self, args: Sequence[Any]) -> Replay:
        return replace(super().replay(args), placements=self._model().placements)

    def _adapted(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return adapted(self._model(), args)

    @cached_property
    def _in_runtime(self) -> RuntimeProgram:
        return RuntimeProgram(
            self._lowering, self._model(), lambda alias: self._binary(alias).cubin
        )

    def _repeat(self, args: tuple[Any, ...]) -> bool:
        return "_in_runtime" in vars(self) and self._in_runtime.repeat(args)

    def _run_on_gpu(self, gpu: Gpu, args: tuple[Any, ...], waits: bool) -> Result:
        return Result("cuda", [], self._in_runtime.run(gpu, args, waits))

    def _run_on_cpu(self, arguments: Arguments) -> Result:
        """Through TVM's runtime, on copies that are aligned as it requires."""
        entry, runtime = self.launching.entry, self._lowering.engine.package.runtime
        require_runnable(entry)
        for pointer in entry.pointers:
            message = f"`{pointer}` is a pointer, which TVM's code for the CPU cannot be given"
            raise error("not-supported", message, pointer.loc, help='`device="sim"` can run it')
        theirs = nodes.functions_of(self.trace.program)[entry.name]
        function = self._lowering.built[str(nodes.attribute(theirs, "global_symbol"))]
        with arguments.on_host() as values:
            sizes = {var: value for var, value in values.items() if isinstance(value, int)}
            passed = [
                runtime.tensor(values[p].reshape([evaluate(n, sizes) for n in p.shape]))
                if isinstance(p, ir.Tensor)
                else values[p]
                for p in entry.params
            ]
            start = time.perf_counter()
            function(*passed)
            seconds = time.perf_counter() - start
            for param, tensor in zip(entry.params, passed, strict=True):
                if param in arguments.written:
                    np.copyto(values[param], tensor.numpy().ravel())
        return Result("cpu", [], seconds)
