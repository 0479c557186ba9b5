"""What a program's host code launches, recorded so that it can be started again and again.

Interpreting host code takes hundreds of microseconds. It cannot read a tensor, so what it does
depends only on the arguments' sizes and on the numbers that it computes with.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from struct import Struct
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis.accesses import pointer_base
from tirx.backend.cuda import devices
from tirx.backend.cuda.codegen import kernel_symbol
from tirx.backend.cuda.driver import LaunchAttributeId
from tirx.backend.cuda.runtime import KernelLaunch, LoadedModule
from tirx.backend.cuda.tensor_maps import EncodeTiled
from tirx.diagnostics import Diagnostic
from tirx.driver.arguments import Arguments
from tirx.driver.gpu import encode_tiling, prepared
from tirx.ir import Tensor, Var
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.launch_options import FIELDS
from tirx.ir.ops import POINTER_CAST
from tirx.sim import Launcher, simulate
from tirx.sim.core.geometry import Geometry
from tirx.sim.core.machine import Run
from tirx.sim.core.space import NOWHERE
from tirx.sim.core.values import Values
from tirx.sim.ir.launches import Kernel
from tirx.sim.launcher import Pointer
from tirx.sim.ptx.tensor_maps import MAP_BYTES, USED_BYTES, BadMap, decode

_KEPT_MAPS = 64  # for each argument of a launch, by the address of its tensor
_POINTER = Struct("Q")
_ADDRESSES = ir.UINT64, ir.INT64
PACKED = {  # the types of number that `struct` writes, and refuses, as `bind` would
    name: Struct(code)
    for name, code in zip(
        "int8 uint8 int16 uint16 int32 uint32 int64 uint64 float32 float64".split(),
        "bBhHiIqQfd",
        strict=True,
    )
}

# How to write an argument, where in the launch's, the index of its value, and what to add to that.
Patch = tuple[Callable[..., None], int, int, int]

Forwarded = dict[tuple[str, int], Var]


def _without_arguments(node: ir.Node) -> ir.Node:
    return node.replace(args=()) if isinstance(node, ir.Launch) else node


def forwarded_numbers(host: ir.Function) -> Forwarded:
    """The parameters that host code only hands on, by the kernel and position that get each."""
    given: dict[tuple[str, int], set[ir.Expr]] = {}
    for launch in ir.find(host, ir.Launch):
        for position, arg in enumerate(launch.args):
            given.setdefault((launch.kernel, position), set()).add(arg)
    rest: list[ir.Node] = [ir.rewrite(host.body, _without_arguments, ir.Launch)]
    rest += [param.ty for param in host.params if isinstance(param, Tensor)]
    sole: Forwarded = {}
    for place, (arg, *others) in given.items():
        if isinstance(arg, Var) and not isinstance(arg, Tensor) and not others:
            sole[place] = arg
        else:
            rest += [arg, *others]
    numbers = {param for param in host.params if param.dtype in PACKED}
    numbers -= {node for each in rest for node in ir.walk(each)}
    return {place: var for place, var in sole.items() if var in numbers}


@dataclass
class Plan:
    """Its values are one for each of the function's parameters: an address, or the number."""

    launches: list[tuple[KernelLaunch, list[Patch]]] = field(default_factory=list)
    workspaces: list[int] = field(default_factory=list)  # their sizes; their values come last
    lock: threading.Lock = field(default_factory=threading.Lock)

    def start(self, values: Sequence[Any], stream: int, keeps_in_step: bool = False) -> None:
        """With `keeps_in_step`, a launch on a stream of its own is in order with `stream` too."""
        if not self.workspaces:
            self._start(values, stream, keeps_in_step)
            return
        with ExitStack() as stack:
            made = [stack.enter_context(devices.allocated(n, stream)) for n in self.workspaces]
            self._start([*values, *made], stream, True)

    def _start(self, values: Sequence[Any], stream: int, keeps_in_step: bool) -> None:
        with self.lock:  # the arguments are written in place
            for launch, patches in self.launches:
                arguments = launch.arguments
                for pack_into, offset, index, added in patches:
                    pack_into(arguments, offset, values[index] + added if added else values[index])
                if keeps_in_step and launch.own_stream:
                    devices.order_streams(stream, launch.own_stream)
                    launch.start(stream)
                    devices.order_streams(launch.own_stream, stream)
                else:
                    launch.start(stream)


class _Recorder(Launcher):
    interprets_kernels = False

    def __init__(self, host: ir.Function, forwarded: Forwarded, loaded: LoadedModule) -> None:
        self.plan, self._loaded = Plan(), loaded
        self._positions = {param: at for at, param in enumerate(host.params)}
        self._forwarded = forwarded
        self._indices: dict[int, int] = {}  # of values, by the address of their stand-ins
        self._stand_ins: list[Values] = []
        # An address may then reach a kernel as a number, and has to be the GPU's all the same.
        self._casts_pointers = any(
            call.op is POINTER_CAST and call.ty in _ADDRESSES for call in ir.find(host, ir.Call)
        )
        self._l2_promotions: dict[Var | None, int] = {  # which mean nothing to the simulator
            pointer_base(call.args[0]): call.op.options.l2_promotion
            for call in ir.find(host, ir.Call)
            if isinstance(call.op, EncodeTiled)
        }

    def stand_in(self, index: int, size: int) -> Values:
        """For memory on the GPU. It takes one byte, whose address tells it from the others."""
        self._stand_ins.append(byte := np.zeros(1, np.uint8))
        self._indices[byte.ctypes.data] = index
        return np.broadcast_to(byte, (max(size, 1),))

    def allocate(self, run: Run, stmt: ir.AllocTensor, size: int) -> Values:
        if stmt.tensor.scope != "global" or stmt.tensor.dtype is TENSOR_MAP:
            return super().allocate(run, stmt, size)
        self.plan.workspaces.append(size)
        return self.stand_in(len(self._positions) + len(self.plan.workspaces) - 1, size)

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
        passed = [
            bytes(MAP_BYTES) if param.dtype is TENSOR_MAP else value.tobytes()
            for param, value in zip(function.params, args, strict=True)
        ]
        launch = prepared(
            self._loaded, kernel_symbol(function.name), passed, geometry, kernel.options
        )
        patches = self._option_patches(run, launch, kernel)
        for position, (param, offset) in enumerate(
            zip(function.params, launch.offsets, strict=True)
        ):
            if param.dtype is TENSOR_MAP:
                patches.append(self._map_patch(run, int(args[position]), offset, param))
            elif isinstance(param, Tensor) or (self._casts_pointers and param.dtype in _ADDRESSES):
                # What is in no tensor, as a null pointer is, goes as it is.
                if run.memory.split(address := int(args[position]))[0] is not NOWHERE:
                    patches.append((_POINTER.pack_into, offset, *self._place(run, address, param)))
                    continue
            if (var := self._forwarded.get((function.name, position))) is not None:
                patches.append((PACKED[var.dtype].pack_into, offset, self._positions[var], 0))
        self.plan.launches.append((launch, patches))

    def _option_patches(self, run: Run, launch: KernelLaunch, kernel: Kernel) -> list[Patch]:
        patches: list[Patch] = []
        for name, value in kernel.options.items():
            if FIELDS[name].dtype is not None or run.memory.split(int(value))[0] is NOWHERE:
                continue
            loc = kernel.function.loc if kernel.function else None
            if FIELDS[name].is_handle:
                run.halt("bad-call", loc, f"`{name}` is a handle, and is given an array's address")
            window = launch.attribute(LaunchAttributeId.ACCESS_POLICY_WINDOW)

            def pack_into(_: Any, at: int, start: int, window: Any = window) -> None:
                _POINTER.pack_into(window, at, start)

            patches.append(
                (pack_into, 0, *self._place(run, int(value), Var(name, ir.UINT64, loc=loc)))
            )
        return patches

    def _place(self, run: Run, address: int, param: Var) -> tuple[int, int]:
        """Which of the plan's values a simulated address is in, and how far."""
        allocation, added = run.memory.split(address)
        if allocation.data.ctypes.data not in self._indices:
            message = f"`{param}` leads to memory of the host, which a kernel cannot reach"
            run.halt("wrong-side", param.loc, message)
        return self._indices[allocation.data.ctypes.data], added

    def _map_patch(self, run: Run, address: int, offset: int, param: Var) -> Patch:
        """The driver encodes the map again whenever its tensor has another address."""
        allocation, _ = run.memory.split(address)
        try:
            tensor_address, tiling = decode(allocation.data[:USED_BYTES].tobytes())
        except BadMap as problem:
            run.halt("bad-call", param.loc, f"`{param}` is no tensor map: {problem}")
        promotion = self._l2_promotions.get(allocation.tensor, 0)
        encoded = lru_cache(_KEPT_MAPS)(lambda start: encode_tiling(tiling, start, promotion))

        def pack_into(arguments: Any, at: int, start: int) -> None:
            arguments[at : at + MAP_BYTES] = encoded(start)

        return pack_into, offset, *self._place(run, tensor_address, param)


def record(
    module: ir.IRModule, forwarded: Forwarded, loaded: LoadedModule, arguments: Arguments
) -> tuple[Plan, list[Diagnostic]]:
    """The plan for these arguments, and the findings of the host code."""
    host = module.entry
    recorder, given = _Recorder(host, forwarded, loaded), arguments.values
    values = {var: value for var, value in given.items() if not isinstance(var, Tensor)}
    for position, param in enumerate(host.params):
        if isinstance(value := given.get(param), Pointer):
            values[param] = value
            if value.owner is not None:  # the plan has a value for each pointer, and none for this
                values[param] = value._replace(owner=(owner := value.owner.replace()), offset=0)
                values[owner] = recorder.stand_in(position, 1)
        elif isinstance(param, Tensor):
            values[param] = recorder.stand_in(position, given[param].nbytes)
    return recorder.plan, simulate(module, values, launcher=recorder, sanitize=False)
