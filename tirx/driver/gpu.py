"""Runs on a GPU. Host code is interpreted as in the simulator; only the launches differ."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis.accesses import pointer_base
from tirx.backend.cuda.codegen import kernel_symbol
from tirx.backend.cuda.runtime import LoadedModule, encode_tensor_map, require_cupy
from tirx.diagnostics import Diagnostic, Location, error
from tirx.driver.arguments import Arguments, address, bad_argument, is_on_gpu
from tirx.ir import INT32, Tensor
from tirx.sim import Launcher, simulate
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Run
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import Values
from tirx.sim.ir.launches import Kernel
from tirx.sim.ir.tensor_maps import ENCODE_FOR_LOADS, ENCODE_TILED, driver_modes
from tirx.sim.ptx import parameters
from tirx.sim.ptx.tensor_maps import MAP_BYTES, TensorMap, Tiling, decode
from tirx.transform.lower_vectors import WIDEST_ACCESS
from tirx.transform.widen_indices import offset_type

_ENCODINGS = (ENCODE_TILED, ENCODE_FOR_LOADS)


class _GpuLauncher(Launcher):
    interprets_kernels = False

    def __init__(self, module: ir.IRModule, loaded: LoadedModule) -> None:
        self.loaded = loaded
        self.seconds = 0.0
        encodings = (c for c in ir.find(module.entry, ir.Call) if c.op in _ENCODINGS)
        self._maps = {pointer_base(call.args[0]) for call in encodings}

    def allocate(self, run: Run, stmt: ir.AllocTensor, size: int) -> Values:
        if stmt.tensor.scope != "global" or stmt.tensor in self._maps:
            return super().allocate(run, stmt, size)
        on_gpu: Values = require_cupy().empty(size, np.uint8)
        return on_gpu

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        function = kernel.function
        assert function  # code has been generated, so the split has happened
        with _driver_errors(function.name, function.loc):
            passed = [
                _pointer_argument(run.memory, int(value))
                if isinstance(param, Tensor)
                else value.tobytes()
                for param, value in zip(function.params, args, strict=True)
            ]
            self.seconds += _launch(self.loaded, kernel_symbol(function.name), passed, geometry)


def _launch(loaded: LoadedModule, symbol: str, passed: list[bytes], geometry: Geometry) -> float:
    extents = geometry.grid, geometry.block, geometry.cluster
    return loaded.launch(symbol, passed, *extents, geometry.dynamic_bytes)


def _pointer_argument(memory: AddressSpace, pointer: int) -> bytes:
    """An address on the GPU. What stays on the host is a tensor map, which is passed whole."""
    allocation, offset = memory.split(pointer)
    if is_on_gpu(allocation.data):
        return np.uint64(address(allocation.data) + offset).tobytes()
    tensor, tiling = decode(allocation.data[offset : offset + MAP_BYTES].tobytes())
    allocation, offset = memory.split(tensor)
    return encode_tiling(tiling, address(allocation.data) + offset)


def encode_tiling(tiling: Tiling, tensor_address: int) -> bytes:
    """A tensor map in the GPU's own format."""
    sizes = tiling.dims, tiling.strides, tiling.box, tiling.element_strides
    return encode_tensor_map(tensor_address, driver_modes(tiling), *sizes, tiling.im2col)


@contextmanager
def _driver_errors(kernel: str, loc: Location | None) -> Iterator[None]:
    try:
        yield
    except RuntimeError as problem:
        hint = 'run it with `device="sim"` to find the line; CUDA may need a new process'
        raise error("gpu-error", f"the GPU stopped `{kernel}`: {problem}", loc, help=hint) from None


def run_ptx_on_gpu(
    ptx: str,
    kernel: str,
    arguments: parameters.Arguments,
    geometry: Geometry,
    loc: Location | None,
) -> float:
    """The seconds that one launch took."""
    cupy, buffers = require_cupy(), arguments.buffers

    def encode(tensor_map: TensorMap, tensor_address: int) -> Values:
        return np.frombuffer(encode_tiling(tensor_map.tiling, tensor_address), np.uint8)

    try:
        loaded = LoadedModule(ptx)
    except RuntimeError as problem:
        raise error("ptx-assembler", f"the driver refused this PTX: {problem}", loc) from None
    try:
        copies = [cupy.empty(len(buffer.data), np.uint8) for buffer in buffers]
    except MemoryError as problem:
        raise error("gpu-error", f"the GPU ran out of memory: {problem}", loc) from None
    with _driver_errors(kernel, loc):
        passed = arguments.packed([address(copy) for copy in copies], encode)
        for buffer, copy in zip(buffers, copies, strict=True):
            copy.set(buffer.data)
        seconds = _launch(loaded, kernel, passed, geometry)
    for buffer, copy in zip(buffers, copies, strict=True):
        if buffer.is_writeable:
            buffer.data[:] = copy.get()
    return seconds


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

    launcher = _GpuLauncher(module, loaded)
    try:
        with arguments.staged(is_usable, bring, put_back) as values:
            findings = simulate(module, values, launcher=launcher, sanitize=False)
    except MemoryError as problem:
        raise error("gpu-error", f"the GPU ran out of memory: {problem}", module.loc) from None
    return findings, launcher.seconds
