"""Runs a program's launches on the PTX that NVRTC made of its kernels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values
from tirx.backend.c_names import identifier
from tirx.backend.cuda.codegen import kernel_symbol
from tirx.diagnostics import Location, error
from tirx.sim.core.machine import Geometry, Group, Run
from tirx.sim.core.memory import Allocation, Part
from tirx.sim.ir.loader import Kernel, for_each, known_shape, parts_of
from tirx.sim.launcher import Launcher, run_blocks
from tirx.sim.ptx import syntax
from tirx.sim.ptx.library import literal
from tirx.sim.ptx.loader import PtxLoader
from tirx.sim.ptx.site import held_as
from tirx.sim.ptx.syntax import Variable

_LARGEST_VARIABLE = 1 << 28


@dataclass
class _Loaded:
    kernel: Kernel
    params: list[Variable]
    registers: dict[int, Values] = field(default_factory=dict)
    own: dict[Variable, None] = field(default_factory=dict)  # each block's or each thread's memory


class PtxLauncher(Launcher):
    """For one run: the module's own variables keep their values between its launches."""

    interprets_kernels = False

    def __init__(self, ptx: str, origins: Mapping[int, Location | None]) -> None:
        self._module, self._origins = syntax.parse(ptx), origins
        self._loaded: dict[str, _Loaded] = {}
        self._placed: set[Variable] = set()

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
            self._loaded[name] = self._load(run, kernel, name)
        loaded = self._loaded[name]
        for param, value in zip(loaded.params, args, strict=True):
            data = np.frombuffer(value.tobytes(), np.uint8)
            if param.size > len(data):  # a tensor map, which the host has the address of
                allocation, offset = run.memory.split(int(value))
                data = allocation.data[offset : offset + param.size].copy()
            made = Allocation(param.name, data, len(data), is_constant=True)
            made.is_in_constant_bank = True
            run.memory.place(param, made)
        private = sum(each.size + 16 for each in loaded.own if each.space != "shared")
        run_blocks(run, loaded.kernel, geometry, loaded.registers, private)

    def _load(self, run: Run, kernel: Kernel, name: str) -> _Loaded:
        assert kernel.function
        function = self._module.functions.get(name)
        if function is None or len(function.params) != len(kernel.function.params):
            message = f"the simulator cannot find the kernel `{name}` in its PTX"
            raise error("not-supported", message, kernel.function.loc)
        loaded = _Loaded(kernel, function.params)
        shared = {
            identifier(s.tensor.name): s.tensor
            for s in kernel.allocations
            if s.tensor.scope != "local"
        }

        parts = parts_of(kernel.function)

        def address_of(variable: Variable) -> Values:
            if variable.size > _LARGEST_VARIABLE:
                message = f"`{_source_name(variable.name)}` is too large to simulate"
                raise error("too-large", message, loader.loc)
            if variable.space in ("global", "const"):
                self._place(run, variable)
            elif variable not in function.params:
                loaded.own[variable] = None
            return run.memory.address(variable, variable.space == "shared")

        def allocate(group: Group) -> None:
            for variable in loaded.own:
                run.memory.place(variable, _allocation(group, variable, shared, parts))

        loader = PtxLoader(self._module, self._origins, address_of)
        loader.emit(allocate, None)
        loader.loc = kernel.function.loc
        loader.function(function, function.params)
        loaded.kernel = replace(kernel, code=loader.code, registers=len(loader.registers))
        loaded.registers = loader.initial
        return loaded

    def _place(self, run: Run, variable: Variable) -> None:
        if variable in self._placed:
            return
        self._placed.add(variable)
        elements = np.zeros(variable.count or 0, held_as(variable.type))
        for at, text in enumerate(variable.values):
            elements[at] = literal(syntax.number(text) or 0, elements.dtype)
        name, data = _source_name(variable.name), elements.view(np.uint8)
        made = Allocation(name, data, variable.size, itemsize=elements.itemsize)
        made.is_in_constant_bank = variable.space == "const"
        run.memory.place(variable, made)


def _allocation(
    group: Group,
    variable: Variable,
    shared: Mapping[str, ir.Tensor],
    parts: Mapping[ir.Tensor, tuple[Part, ...]],
) -> Allocation:
    if variable.space != "shared":
        made = for_each(group.machine, False, "a thread's local memory", variable.size)
        made.is_fresh = False  # the compiler copies what it has never set, as it may
        return made
    name, size = _source_name(variable.name), variable.size
    tensor = shared.get(name, shared.get(name.removesuffix("_ptr")))  # as TVM names them
    if not size:  # `extern`, so the launch gives it
        tensor = next((each for each in shared.values() if each.scope == "shared.dyn"), None)
        size = group.machine.geometry.dynamic_bytes
    made = for_each(group.machine, True, name, size)
    if tensor is not None:
        made.name, made.itemsize = tensor.name, tensor.dtype.bytes
        made.shape, made.parts = known_shape(tensor), parts.get(tensor, ())
    return made


def _source_name(symbol: str) -> str:
    """The last name in a mangled one: `tile` in `_ZZ6kernelE4tile`."""
    name, at = symbol, 0
    while symbol.startswith("_Z") and (found := re.compile(r"\d+").search(symbol, at)):
        at = found.end() + int(found[0])
        name = symbol[found.end() : at] or name
    return name
