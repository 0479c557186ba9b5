"""What is done alike to a NumPy array and to one on a GPU, and copies between the two."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tirx.backend.cuda import devices
from tirx.driver.dlpack import GpuArray, shared
from tirx.sim.core.values import Values


def is_array(value: object) -> bool:
    return isinstance(value, GpuArray) or hasattr(value, "__dlpack__")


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


def _alike(array: Any) -> Values:
    """New host memory, with the same strides."""
    extent = byte_range(array)
    memory, first = np.empty(len(extent), np.uint8), address(array) - extent.start
    return np.ndarray(array.shape, array.dtype, memory, array.size and first, array.strides)


def _transfer(to: Any, source: Any, on_gpu: GpuArray) -> None:
    with devices.require_gpu(on_gpu.gpu):
        extent = byte_range(source)
        devices.copy(byte_range(to).start, extent.start, len(extent), on_gpu.stream)
        devices.wait_for(on_gpu.stream)


def downloaded(array: GpuArray) -> Values:
    _transfer(copy := _alike(array), array, array)
    return copy


def upload(array: GpuArray, copy: Values) -> None:
    """Put back what `downloaded` gave."""
    _transfer(array, copy, array)


def copies(args: Sequence[Any]) -> list[Any]:
    """NumPy copies that keep their strides. The same array twice stays one array."""
    made = {id(arg): _copy(shared(arg)) if is_array(arg) else arg for arg in args}
    return [made[id(arg)] for arg in args]


def _copy(array: Any) -> Values:
    if is_on_gpu(array):
        return downloaded(array)
    made = _alike(array)
    made[...] = array
    return made
