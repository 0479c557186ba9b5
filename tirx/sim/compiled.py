"""Runs PTX: what NVRTC made of a program's kernels, or one launch of any compiler's."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import numpy as np

from tirx import ir
from tirx.backend.c_names import identifier
from tirx.backend.cuda.codegen import kernel_symbol
from tirx.diagnostics import Diagnostic, Location, error
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.findings import Halt
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Observer, Run
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import Values
from tirx.sim.ir.launches import Kernel, Launcher
from tirx.sim.ir.loader import known_shape, parts_of
from tirx.sim.ptx import syntax
from tirx.sim.ptx.launch import PtxKernel, allocation_of
from tirx.sim.ptx.parameters import Arguments
from tirx.sim.ptx.syntax import Variable
from tirx.sim.ptx.tensor_maps import TensorMap
from tirx.sim.sanitizers import Sanitizer


def simulate_ptx(
    kernel: PtxKernel,
    geometry: Geometry,
    arguments: Arguments,
    max_steps: int | None,
    sanitize: bool,
    observers: Sequence[Observer],
    show_progress: Callable[[float | None], None],
) -> list[Diagnostic]:
    """Run a launch that stands alone."""
    run = Run(
        kernel.memory,
        max_steps,
        Sanitizer(follows_values=True) if sanitize else None,
        observers,
        show_progress,
    )
    made = [allocation_of(buffer) for buffer in arguments.buffers]
    addresses = [int(run.memory.place(each, each)) for each in made]
    kernel.set_parameters(arguments.packed(addresses, TensorMap.encode))
    with suppress(Halt), np.errstate(all="ignore"):
        kernel.launch(run, geometry)
    for buffer, each in zip(arguments.buffers, made, strict=True):
        if not buffer.is_writeable and not np.array_equal(each.data, buffer.data):
            raise error("bad-argument", f"`{each.name}` is read-only, but the kernel writes to it")
    return run.causes()


class PtxLauncher(Launcher):
    """For one run: the module's own variables keep their values between its launches."""

    interprets_kernels = False

    def __init__(self, ptx: str, origins: Mapping[int, Location | None]) -> None:
        self._module, self._origins = syntax.parse(ptx), origins
        self._loaded: dict[str, PtxKernel] = {}

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        assert kernel.function  # code has been generated, so the split has happened
        if (name := kernel_symbol(kernel.function.name)) not in self._loaded:
            self._loaded[name] = self._load(run.memory, kernel, name)
        loaded = self._loaded[name]
        params = zip(loaded.function.params, args, strict=True)
        loaded.set_parameters([_bytes_of(run.memory, *each) for each in params])
        for param, var in zip(loaded.function.params, kernel.function.params, strict=True):
            if isinstance(var.ty, ir.DType):  # a number goes by the name that the user gave it
                made, _ = run.memory.split(int(run.memory.address(param)))
                made.name, made.tensor = var.name, ir.Tensor(var.name, ir.TensorType((), var.ty))
        loaded.launch(run, geometry)

    def _load(self, memory: AddressSpace, kernel: Kernel, name: str) -> PtxKernel:
        assert kernel.function
        function = self._module.functions.get(name)
        if function is None or len(function.params) != len(kernel.function.params):
            message = f"the simulator cannot find the kernel `{name}` in its PTX"
            raise error("not-supported", message, kernel.function.loc)
        tensors = [stmt.tensor for stmt in kernel.allocations if stmt.tensor.scope != "local"]
        named = {identifier(each.name): each for each in tensors}
        dynamic = next((each for each in tensors if each.scope == "shared.dyn"), None)
        parts = parts_of(kernel.function)

        def name_shared(variable: Variable, made: Allocation) -> None:
            tensor = named.get(made.name, named.get(made.name.removesuffix("_ptr")))  # as in TVM
            if (tensor := tensor if variable.size else dynamic) is not None:
                made.name, made.itemsize, made.tensor = tensor.name, tensor.dtype.bytes, tensor
                made.shape, made.parts = known_shape(tensor), parts.get(tensor, ())

        origins, loc = self._origins.get, kernel.function.loc
        return PtxKernel(self._module, function, memory, origins, loc, name_shared)


def _bytes_of(memory: AddressSpace, param: Variable, value: Values) -> bytes:
    if param.size <= value.nbytes:
        return bytes(value.tobytes())
    allocation, offset = memory.split(int(value))  # a tensor map, which the host has the address of
    return bytes(allocation.data[offset : offset + param.size])
