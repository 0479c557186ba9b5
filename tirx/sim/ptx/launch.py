"""A kernel's PTX, loaded and given its memory. It needs no IR of ours."""

import re
from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np

from tirx import ir
from tirx.backend.cuda import limits
from tirx.diagnostics import Location, error
from tirx.ir.launch_options import LARGEST_CLUSTER
from tirx.sim.core.allocation import Allocation, Part
from tirx.sim.core.geometry import Extents, Geometry
from tirx.sim.core.machine import Group, Run
from tirx.sim.core.scheduler import run_blocks
from tirx.sim.core.space import AddressSpace
from tirx.sim.core.values import Values
from tirx.sim.ptx.library import literal
from tirx.sim.ptx.loader import Origins, PtxLoader
from tirx.sim.ptx.parameters import Buffer
from tirx.sim.ptx.site import held_as
from tirx.sim.ptx.syntax import Function, Module, Variable

_LARGEST_VARIABLE = 1 << 28


class PtxKernel:
    """Loaded for one run. The module's own variables keep their values between its launches.

    `name_shared` may give a block's memory the names that it has in the source.
    """

    def __init__(
        self,
        module: Module,
        function: Function,
        memory: AddressSpace,
        origins: Origins,
        loc: Location | None,
        name_shared: Callable[[Variable, Allocation], None] = lambda variable, made: None,
    ) -> None:
        self.function, self.memory, self._name_shared = function, memory, name_shared
        self._own: dict[Variable, None] = {}  # each block's or each thread's memory
        self._loader = loader = PtxLoader(module, origins, self._address_of)
        loader.emit(self._allocate, None)
        loader.kernel(function, loc)
        self.code, self.registers = loader.code, loader.initial
        self.shared_bytes = loader.shared_bytes

    def launch(self, run: Run, geometry: Geometry) -> None:
        shared = [each for each in self._own if each.space == "shared"]
        sizes = {each.storage: each.size or geometry.dynamic_bytes for each in shared}
        private = sum(each.size for each in self._own if each.space != "shared")
        private += sum(each.itemsize for each in self.registers.values())
        run_blocks(run, self._loader, geometry, self.registers, private, sizes)

    def set_parameters(self, values: Sequence[bytes]) -> None:
        for param, value in zip(self.function.params, values, strict=True):
            data = np.frombuffer(value, np.uint8).copy()
            made = Allocation(param.name, data, len(data), is_constant=True)
            made.is_in_constant_bank = True
            self.memory.place(param, made)

    def _address_of(self, variable: Variable) -> Values:
        if variable.size > _LARGEST_VARIABLE:
            message = f"`{source_name(variable.name)}` is too large to simulate"
            raise error("too-large", message, self._loader.loc)
        address = self.memory.address(variable)
        if variable.space not in ("global", "const"):
            if variable not in self.function.params:
                self._own[variable] = None
        elif not self.memory.split(int(address))[0].name:
            self._place_global(variable)
        return address

    def _place_global(self, variable: Variable) -> None:
        elements = np.zeros((variable.count or 0) * variable.lanes, held_as(variable.type))
        name, data = source_name(variable.name), elements.view(np.uint8)
        made = Allocation(name, data, variable.size, itemsize=elements.itemsize)
        made.is_in_constant_bank = variable.space == "const"
        self.memory.place(variable, made)  # first, since its values may hold its own address
        for at, text in enumerate(variable.values):
            elements[at] = literal(self._loader.initial_value(text), elements.dtype)

    def _allocate(self, group: Group) -> None:
        machine = group.machine
        for variable in self._own:
            if variable.space == "shared":
                size = variable.size or machine.geometry.dynamic_bytes
                made = Allocation.per_block(len(machine.blocks), source_name(variable.name), size)
                made.itemsize = variable.itemsize
                self._name_shared(variable, made)
                self.memory.place_shared(machine.launch.shared_starts[variable.storage], made)
            else:
                made = Allocation.per_thread(machine.size, "a thread's local memory", variable.size)
                made.is_fresh = False  # a compiler copies what it has never set, as it may
                self.memory.place(variable, made)


def allocation_of(buffer: Buffer) -> Allocation:
    """Global memory for arrays of the caller's, which is written in place if they allow it."""
    data = buffer.data if buffer.is_writeable else buffer.data.copy()
    parts = tuple(
        Part(name, array.ctypes.data - buffer.start, array.nbytes, array.itemsize, array.shape)
        for name, array in buffer.arrays
        if array.flags.c_contiguous
    )
    name, first = buffer.arrays[0]
    return Allocation(name, data, len(data), itemsize=first.itemsize, parts=parts)


def required(function: Function, directive: str) -> Extents | None:
    """The extents that a directive such as `.reqntid` gives."""
    if not (given := function.directives.get(directive)):
        return None
    x, y, z, *_ = *given, 1, 1
    return x, y, z


def cluster_of(function: Function, given: Extents) -> Extents:
    """A launch that names no cluster gets the one that its kernel requires."""
    return (required(function, "reqnctapercluster") or given) if given == (1, 1, 1) else given


def broken_limits(
    function: Function, arch: str, grid: Extents, block: Extents, cluster: Extents, shared: int
) -> Iterator[str]:
    """What the GPU, or the kernel's own directives, do not allow of a launch."""
    target = ir.Target("cuda", arch) if arch.endswith("a") else None  # else a newer GPU may run it
    for _, message in limits.broken([*grid, *block, shared], cluster, (), None, target):
        yield message
    for directive, what, given in (
        ("reqntid", "block", block),
        ("reqnctapercluster", "cluster", cluster),
    ):
        if (wanted := required(function, directive)) and wanted != given:
            yield f"the {what} is {given}, and the kernel's `.{directive}` is {wanted}"
    if (most := required(function, "maxntid")) and prod(block) > prod(most):
        yield f"a block has {prod(block)} threads, and the kernel's `.maxntid` allows {prod(most)}"
    largest = min([*function.directives.get("maxclusterrank", ()), LARGEST_CLUSTER])
    if prod(cluster) > largest:
        yield f"a cluster has {prod(cluster)} blocks; it can have {largest}"


def source_name(symbol: str) -> str:
    """The last name in a mangled one: `tile` in `_ZZ6kernelE4tile`."""
    name, at = symbol, 0
    while symbol.startswith("_Z") and (found := re.compile(r"\d{1,9}").search(symbol, at)):
        at = found.end() + int(found[0])
        name = symbol[found.end() : at] or name
    return name
