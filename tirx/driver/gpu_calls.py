"""Calls a compiled program on a GPU. A call like an earlier one takes a few microseconds."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from tirx import ir
from tirx.backend.cuda import devices
from tirx.backend.cuda.devices import Gpu, Stopwatch
from tirx.backend.cuda.driver import DriverError
from tirx.backend.cuda.runtime import LoadedModule
from tirx.diagnostics import Diagnostic
from tirx.driver.arguments import Arguments, bad_argument
from tirx.driver.arrays import address, array_of, is_on_gpu
from tirx.driver.dlpack import GpuArray, library_of
from tirx.driver.gpu import gpu_error, on_stream
from tirx.driver.launch_plans import PACKED, Plan, forwarded_numbers, record
from tirx.ir import INT32, Tensor
from tirx.ir.ops import PRINT
from tirx.sim.launcher import Pointer
from tirx.sim.ptx.tensor_maps import TensorMap
from tirx.transform.lower_vectors import WIDEST_ACCESS
from tirx.transform.widen_indices import offset_type

_MOST_PLANS = 1024
_NUMBERS = (int, float, bool, type(None), np.generic)

# Gives what a plan depends on in an argument, and its value for the plan.
Reader = Callable[[Any], tuple[Hashable, Any]]


def _forwarding(pack: Callable[[Any], bytes]) -> Reader:
    def read(number: Any) -> tuple[Hashable, Any]:
        pack(number)  # so that one that does not fit is refused before any kernel starts
        return None, number

    return read


def _reading_map(read_array: Reader) -> Reader:
    def read(tensor_map: TensorMap) -> tuple[Hashable, Any]:
        described, start = read_array(tensor_map.array)
        return (tensor_map.tiling, described), start

    return read


def _read_number(number: Any) -> tuple[Hashable, Any]:
    return repr(number), 0  # unlike `==`, this tells -0.0 from 0.0 and finds a NaN again


def _described(readers: list[Reader], args: Sequence[Any]) -> tuple[Hashable, Any] | None:
    try:
        key, values = zip(*map(operator.call, readers, args), strict=True)
    # A sparse tensor, a huge number, or a map over another library's array.
    except (RuntimeError, struct.error, OverflowError, AttributeError):
        return None
    return (key, len(set(values))), values  # so a call in place has a plan beside the usual one


@dataclass(frozen=True)
class _Repeat:
    """A plan, and what its tensors' addresses have to be like for it to hold."""

    plan: Plan
    gpu: Gpu
    stream_of: Callable[[int], int]
    aligned: list[tuple[int, int]]  # a position, and a number of bytes
    apart: list[tuple[int, int, int, int]]  # two positions, and their sizes
    twins: list[tuple[int, int]]

    def holds_for(self, values: Sequence[Any]) -> bool:
        for position, alignment in self.aligned:
            if values[position] % alignment:
                return False
        for first, second, first_size, second_size in self.apart:
            if -second_size < values[second] - values[first] < first_size:
                return False
        return not self.twins or all(values[a] == values[b] for a, b in self.twins)


class GpuProgram:
    """`cubin` gives the code, for arrays that may be the same or for ones that may not."""

    def __init__(self, module: ir.IRModule, cubin: Callable[[bool], bytes]) -> None:
        self._module, self._host, self._cubin = module, module.entry, cubin
        self._loaded: dict[tuple[Gpu, bool], LoadedModule] = {}
        self._readers: dict[tuple[type, ...], list[Reader]] = {}
        self._repeats: dict[Hashable, _Repeat] = {}
        self._forwarded = forwarded_numbers(self._host)
        calls = ir.find(self._host, ir.Call)
        self._prints = any(call.op is PRINT for call in calls)

    def repeat(self, args: Sequence[Any]) -> bool:
        """Start a call, if one like it has been made. Otherwise it has to go through `bind`."""
        types = tuple(map(type, args))
        readers = self._readers.get(types)
        if readers is None or (described := _described(readers, args)) is None:
            return False
        key, values = described
        found = self._repeats.get((types, key))
        if found is None or not found.holds_for(values):
            return False
        try:
            with found.gpu as gpu:
                found.plan.start(values, found.stream_of(gpu.index))
        except DriverError as problem:
            raise gpu_error(self._host.name, problem, self._host.loc) from None
        return True

    def run(
        self, gpu: Gpu, args: Sequence[Any], arguments: Arguments, waits: bool
    ) -> tuple[list[Diagnostic], float]:
        """The findings of the host code, and the kernels' seconds if they are waited for."""
        host, arrays = self._host, _arrays(self._host, arguments)
        waits = waits or not all(map(is_on_gpu, arrays.values()))
        is_in_place, stopwatch = all(_is_usable(*each) for each in arrays.items()), Stopwatch()
        with on_stream(gpu, arrays.values(), host.name, host.loc) as stream, ExitStack() as stack:

            def bring(array: Any) -> GpuArray:
                copy = stack.enter_context(devices.allocated(array.nbytes, stream))
                devices.copy(copy, address(array), array.nbytes, stream)
                return GpuArray(copy, array.shape, array.strides, array.dtype, gpu.index)

            def put_back(original: Any, copy: GpuArray) -> None:
                devices.copy(address(original), copy.address, copy.nbytes, stream)

            key = gpu, arguments.may_alias
            if key not in self._loaded:
                self._loaded[key] = LoadedModule(self._cubin(key[1]))
            plan, findings = record(self._module, self._forwarded, self._loaded[key], arguments)
            if findings:
                return findings, 0.0
            with (
                arguments.staged(_is_usable, bring, put_back) as staged,
                stopwatch.timing(stream) if waits else nullcontext(),
            ):
                values = [_for_plan(staged, param) for param in host.params]
                plan.start(values, stream, keeps_in_step=waits or not is_in_place)
            if waits:
                devices.wait_for(stream)
        arguments.unpack()
        if is_in_place and not self._prints:
            self._remember(plan, gpu, args, arguments)
        return [], stopwatch.seconds if waits else math.nan

    def _remember(self, plan: Plan, gpu: Gpu, args: Sequence[Any], arguments: Arguments) -> None:
        params, forwarded = self._host.params, self._forwarded.values()
        owners = [_owner(arguments, param) for param in params]
        tensors = {owner: at for at, owner in enumerate(owners) if owner is not None}
        numbers = [arg for owner, arg in zip(owners, args, strict=True) if owner is None]
        library, *others = {library_of(array_of(args[at])) for at in tensors.values()} or {None}
        if not library or others or not all(isinstance(each, _NUMBERS) for each in numbers):
            return
        if len(tensors) + len(numbers) < len(params):  # a pointer leads into another's array
            return
        reader_of: dict[ir.Var, Reader] = {
            params[at]: _reading_map(library.read)
            if isinstance(args[at], TensorMap)
            else library.read
            for at in tensors.values()
        }
        reader_of |= {var: _forwarding(PACKED[var.dtype].pack) for var in forwarded}
        readers = [reader_of.get(param, _read_number) for param in params]
        sizes = {tensor: arguments.values[tensor].nbytes for tensor in tensors}
        twin_of = {tensor: arguments.twins.get(tensor, tensor) for tensor in tensors}
        apart = [
            (tensors[a], tensors[b], sizes[a], sizes[b])
            for a, b in combinations(tensors, 2)
            if {a, b} & arguments.written and twin_of[a] is not twin_of[b]
        ]
        aligned = [(at, _alignment(tensor)) for tensor, at in tensors.items()]
        twins = [(tensors[a], tensors[b]) for a, b in arguments.twins.items()]
        types = tuple(map(type, args))
        if (described := _described(readers, args)) is None:
            return
        if len(self._repeats) >= _MOST_PLANS:
            self._repeats.clear()
        self._readers[types] = readers
        self._repeats[types, described[0]] = _Repeat(
            plan, gpu, library.stream, aligned, apart, twins
        )


def _owner(arguments: Arguments, param: ir.Var) -> Tensor | None:
    """The tensor whose storage a parameter is given, if it is given any."""
    if isinstance(value := arguments.values.get(param), Pointer):
        return value.owner
    return param if isinstance(param, Tensor) else None


def _for_plan(values: dict[ir.Var, Any], param: ir.Var) -> Any:
    if not isinstance(value := values.get(param), Pointer):
        return value.address if isinstance(value, GpuArray) else value
    return 0 if value.owner is None else values[value.owner].address + value.offset


def _arrays(host: ir.Function, arguments: Arguments) -> dict[Tensor, Any]:
    arrays = arguments.arrays
    for tensor, array in arrays.items():
        count = array.size * (2 if tensor.dtype.is_packed else 1)
        if (
            not INT32.holds(count)
            and tensor in set(host.params)
            and offset_type(tensor, host) is INT32
        ):
            hint = 'declare one of its sizes with `T.dynamic(name, "int64")`'
            problem = f"has {count:,} elements, too many for int32 offsets"
            raise bad_argument(tensor, problem, hint)
    return arrays


def _alignment(tensor: Tensor) -> int:
    return max(tensor.ty.align, WIDEST_ACCESS)


def _is_usable(tensor: Tensor, array: Any) -> bool:
    return is_on_gpu(array) and array.address % _alignment(tensor) == 0
