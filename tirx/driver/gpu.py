"""Runs on a GPU. Host code is interpreted as in the simulator; only the launches differ."""

from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values
from tirx.backend.cuda.codegen import kernel_symbol
from tirx.backend.cuda.runtime import LoadedModule, require_cupy
from tirx.diagnostics import Diagnostic, error
from tirx.driver.arguments import Arguments, address, bad_argument, is_on_gpu
from tirx.ir import INT32, Tensor
from tirx.sim import Launcher, simulate
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Run
from tirx.sim.ir.launches import Kernel
from tirx.transform.lower_vectors import WIDEST_ACCESS
from tirx.transform.widen_indices import offset_type


class _GpuLauncher(Launcher):
    interprets_kernels = False

    def __init__(self, loaded: LoadedModule) -> None:
        self.loaded = loaded
        self.seconds = 0.0

    def allocate(self, run: Run, stmt: ir.AllocTensor, size: int) -> Values:
        if stmt.tensor.scope != "global":
            return super().allocate(run, stmt, size)
        return require_cupy().empty(size, np.uint8)

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        assert kernel.function  # code has been generated, so the split has happened
        passed = []
        for param, value in zip(kernel.function.params, args, strict=True):
            if isinstance(param, Tensor):
                allocation, offset = run.memory.split(int(value))
                value = np.uint64(address(allocation.data) + offset)
            passed.append(value.tobytes())
        try:
            self.seconds += self.loaded.launch(
                kernel_symbol(kernel.function.name),
                passed,
                geometry.grid,
                geometry.block,
                (*kernel.cluster, 1, 1, 1)[:3],
                geometry.dynamic_bytes,
            )
        except RuntimeError as problem:
            hint = 'run it with `device="sim"` to find the line; CUDA may need a new process'
            message = f"the GPU stopped `{kernel.function.name}`: {problem}"
            raise error("gpu-error", message, kernel.function.loc, help=hint) from None


def run_on_gpu(
    module: ir.IRModule, loaded: LoadedModule, arguments: Arguments
) -> tuple[list[Diagnostic], float]:
    """The findings of the host code, and the seconds that the kernels took."""
    cupy = require_cupy()
    for var, array in arguments.values.items():
        if (
            isinstance(var, Tensor)
            and not INT32.holds(array.size)
            and offset_type(var, module.entry) is INT32
        ):
            hint = 'declare one of its sizes with `T.dynamic(name, "int64")`'
            raise bad_argument(
                var, f"has {array.size:,} elements, too many for int32 offsets", hint
            )

    def is_usable(tensor: Tensor, array: Any) -> bool:
        return is_on_gpu(array) and address(array) % max(tensor.ty.align, WIDEST_ACCESS) == 0

    # Copies go as bytes, so CuPy need not know the element type.
    def bring(array: Any) -> Any:
        return cupy.array(array.view(np.uint8))

    def put_back(original: Any, copy: Any) -> None:
        original.view(np.uint8)[...] = copy if is_on_gpu(original) else copy.get()

    launcher = _GpuLauncher(loaded)
    try:
        with arguments.staged(is_usable, bring, put_back) as values:
            findings = simulate(module, values, launcher=launcher, sanitize=False)
    except MemoryError as problem:
        raise error("gpu-error", f"the GPU ran out of memory: {problem}", module.loc) from None
    return findings, launcher.seconds
