"""What is done alike to a NumPy array and to one on a GPU, and copies between the two."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from tirx.backend.cuda import devices
from tirx.driver.dlpack import GpuArray, shared
from tirx.sim.core.values import Values
from tirx.sim.ptx.tensor_maps import TensorMap


def is_array(value: object) -> bool:
    return isinstance(value, GpuArray) or hasattr(value, "__dlpack__")


def array_of(arg: Any) -> Any:
    """The array behind a tensor map, and any other argument as it is."""
    return arg.array if isinstance(arg, TensorMap) else arg


def is_on_gpu(array: object) -> bool:
    return isinstance(array, GpuArray)


def address(array: Any) -> int:
    return int(array.address if is_on_gpu(array) else array.ctypes.data)


def strided(array: Any, shape: Sequence[int], steps: Sequence[int]) -> Any:
    """NumPy's `as_strided`, which cannot name every narrow float, so it is given raw bytes."""
    if is_on_gpu(array):
        return replace(array, shape=tuple(shape), strides=tuple(steps))
    raw = np.asarray(array).view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, shape, steps).view(array.dtype)


def byte_range(array: Any) -> range:
    """The addresses from its lowest byte to its highest."""
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    start = address(array) + sum(min(each, 0) for each in reaches)
    return range(start, start + (array.size and sum(map(abs, reaches)) + array.itemsize))


def _alike(array: Any, memory: Values, start: int) -> Values:
    """An array with the same strides in `memory`, which stands for the addresses from `start`."""
    first = address(array) - start
    return np.ndarray(array.shape, array.dtype, memory, array.size and first, array.strides)


def _transfer(to: Any, source: Any, on_gpu: GpuArray) -> None:
    with devices.require_gpu(on_gpu.gpu):
        extent = byte_range(source)
        devices.copy(byte_range(to).start, extent.start, len(extent), on_gpu.stream)
        devices.wait_for(on_gpu.stream)


def downloaded(array: GpuArray) -> Values:
    extent = byte_range(array)
    _transfer(made := _alike(array, np.empty(len(extent), np.uint8), extent.start), array, array)
    return made


def upload(array: GpuArray, values: Values) -> None:
    """Put back what `downloaded` gave."""
    _transfer(array, values, array)


def copies(args: Sequence[Any]) -> list[Any]:
    """NumPy copies that keep their strides. Arrays that overlap go on doing so."""
    arrays = {id(each): shared(each) for each in map(array_of, args) if is_array(each)}
    made: dict[int, Values] = {}
    for extent, keys in _overlapping({key: byte_range(each) for key, each in arrays.items()}):
        memory = np.empty(len(extent), np.uint8)
        for key in keys:
            made[key] = _alike(array := arrays[key], memory, extent.start)
            made[key][...] = downloaded(array) if isinstance(array, GpuArray) else array

    def copy_of(arg: Any) -> Any:
        if not isinstance(arg, TensorMap):
            return made.get(id(arg), arg)
        (moved := copy(arg)).array = made[id(arg.array)]
        return moved

    return [copy_of(arg) for arg in args]


def _overlapping(extents: dict[int, range]) -> list[tuple[range, list[int]]]:
    """Each stretch of memory, with the keys of the extents in it."""
    groups: list[tuple[range, list[int]]] = []
    for key, extent in sorted(extents.items(), key=lambda item: item[1].start):
        if groups and extent.start < groups[-1][0].stop:
            whole, keys = groups.pop()
            groups.append((range(whole.start, max(whole.stop, extent.stop)), [*keys, key]))
        else:
            groups.append((extent, [key]))
    return groups
