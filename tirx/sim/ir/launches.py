"""What host code asks of the device: memory, and launches."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain

from tirx import ir
from tirx.backend.cuda import limits
from tirx.backend.cuda.limits import bytes_of
from tirx.diagnostics import Location
from tirx.sim.core.allocation import fresh_bytes
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Run
from tirx.sim.core.program import Program
from tirx.sim.core.scheduler import run_blocks
from tirx.sim.core.values import Values

_LARGEST_ALLOCATION = 4 << 30


@dataclass(frozen=True)
class Kernel:
    """A loaded kernel. `function` is None until the host/device split has made one."""

    program: Program
    allocations: list[ir.AllocTensor]
    function: ir.Function | None
    registers: int  # how many it adds to the host's
    cluster: tuple[int, ...]
    target: ir.Target | None
    barrier: ir.Call | None = None  # a `grid_sync` in it
    options: Mapping[str, float] = field(default_factory=dict)  # of this launch


class Launcher:
    """Runs kernels as IR. A subclass runs compiled ones instead."""

    interprets_kernels = True

    def allocate(self, run: Run, stmt: ir.AllocTensor, size: int) -> Values:
        if not 0 <= size <= _LARGEST_ALLOCATION:
            message = f"`{stmt.tensor}` needs {size:,} bytes; the simulator gives up to 4 GiB"
            run.halt("too-large", stmt.loc, message)
        return fresh_bytes(size)

    def launch(
        self,
        run: Run,
        kernel: Kernel,
        extents: list[int],
        registers: dict[int, Values],
        args: list[Values],
        loc: Location | None,
    ) -> None:
        x, y, z, *block = extents
        a, b, c, *_ = *kernel.cluster, 1, 1, 1
        geometry = Geometry(
            (x, y, z), (block[0], block[1], block[2]), sum(block[3:]), (), (a, b, c)
        )
        if 0 not in geometry.grid:  # as for an empty tensor, where there is nothing to do
            for problem in self.broken_limits(kernel, extents, loc):
                run.halt("launch-limit", *problem)
            self.execute(run, kernel, geometry, registers, args)

    def broken_limits(
        self, kernel: Kernel, extents: list[int], loc: Location | None
    ) -> Iterable[tuple[Location | None, str]]:
        cluster, target = kernel.cluster, kernel.target
        return chain(
            limits.broken(extents, cluster, kernel.allocations, loc, target),
            limits.broken_options(kernel.options, extents, cluster, kernel.barrier, loc, target),
        )

    def execute(
        self,
        run: Run,
        kernel: Kernel,
        geometry: Geometry,
        registers: dict[int, Values],
        args: list[Values],
    ) -> None:
        tensors = [stmt.tensor for stmt in kernel.allocations]
        shared = {
            each: geometry.dynamic_bytes if each.scope == "shared.dyn" else bytes_of(each)
            for each in tensors
            if each.scope != "local"
        }
        private = 8 * kernel.registers + sum(2 * bytes_of(t) for t in tensors if t.scope == "local")
        run_blocks(run, kernel.program, geometry, registers, private, shared)
