"""A module that has been loaded on the simulated GPU, and its launches."""

import ctypes
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from tirx.backend.cuda.nvrtc import ptx_origins
from tirx.diagnostics import Diagnostic, Location, TirxError, error
from tirx.diagnostics.location import caller_location
from tirx.driver.progress_bar import progress_bar
from tirx.ir.traversal import deep_recursion
from tirx.printer import Printed
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.findings import Halt
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Run
from tirx.sim.ptx import launch, syntax
from tirx.sim.ptx.origins import read_ptx, with_ptx_line
from tirx.sim.ptx.tensor_maps import MAP_BYTES
from tirx.sim.sanitizers import Sanitizer
from tirx.virtual_gpu.memory import DeviceMemory, ModuleSpace, is_on_device
from tirx.virtual_gpu.notes import Notes


class Module:
    """Its own variables keep their values for as long as it is loaded."""

    def __init__(self, text: str, memory: DeviceMemory) -> None:
        ptx, self.notes = Notes.split(text)
        self.space, self.kernels = ModuleSpace(memory), dict[str, "Kernel"]()
        if self.notes:
            self.syntax = syntax.parse(ptx)
            self.origin = ptx_origins(ptx, Printed([], self.notes.origins, [])).get
        else:
            sources = read_ptx(ptx)
            self.syntax = sources.module
            self.origin = sources.origin  # type: ignore[assignment]

    def kernel(self, name: str) -> "Kernel | None":
        function = self.syntax.functions.get(name)
        if name not in self.kernels and function and function.is_kernel:
            self.kernels[name] = Kernel(self, function)
        return self.kernels.get(name)


class Kernel:
    def __init__(self, module: Module, function: syntax.Function) -> None:
        self.module, self.function, self.name = module, function, function.name
        self._notes = module.notes or Notes()

    @cached_property
    def loaded(self) -> launch.PtxKernel:
        module, shared = self.module, self._notes.shared.get(self.name, {})

        def name_shared(variable: syntax.Variable, made: Allocation) -> None:
            made.name, made.itemsize = shared.get(made.name, (made.name, made.itemsize))

        with deep_recursion():
            return launch.PtxKernel(
                module.syntax, self.function, module.space, module.origin, None, name_shared
            )

    def read_arguments(self, pointers: int) -> list[bytes]:
        """From the driver's array of a pointer to each."""
        params = self.function.params
        places = (ctypes.c_void_p * len(params)).from_address(pointers) if params else ()
        return [ctypes.string_at(at, p.size) for at, p in zip(places, params, strict=True)]

    def launch(
        self, args: list[bytes], geometry: Geometry, arch: str
    ) -> tuple[list[Diagnostic], Diagnostic | None]:
        """The findings, and the one that halted it, if one did."""
        space, call = self.module.space, caller_location()
        try:
            geometry = self._checked(geometry, arch)
            self._name_blocks(args)
            self.loaded.set_parameters(args)
            with progress_bar() as bar, suppress(Halt), np.errstate(all="ignore"):
                run = Run(space, None, Sanitizer(follows_values=True), (), bar)
                self.loaded.launch(run, geometry)
        except TirxError as problem:
            raise TirxError(*(_placed(each, call) for each in problem.diagnostics)) from None
        finally:
            space.end_launch()
        return [_placed(each, call) for each in run.causes()], run.halted_by

    def _checked(self, geometry: Geometry, arch: str) -> Geometry:
        geometry = replace(geometry, cluster=launch.cluster_of(self.function, geometry.cluster))
        extents = geometry.grid, geometry.block, geometry.cluster
        shared = self.loaded.shared_bytes + geometry.dynamic_bytes
        for problem in launch.broken_limits(self.function, arch, *extents, shared):
            raise error("launch-limit", f"`{self.name}` cannot be launched: {problem}")
        return geometry

    def _name_blocks(self, args: list[bytes]) -> None:
        names = self._notes.params.get(self.name) or [(p.name, 1) for p in self.function.params]
        for (name, itemsize), value in zip(names, args, strict=False):
            address = int.from_bytes(value[:8], "little")  # a tensor map starts with its tensor's
            if len(value) in (8, MAP_BYTES) and is_on_device(address):
                self.module.space.name(address, name, itemsize)


def _placed(found: Diagnostic, call: Location | None) -> Diagnostic:
    """What has no line of its own is shown at the launch."""
    found = with_ptx_line(found)
    return found if found.loc else replace(found, loc=call)
