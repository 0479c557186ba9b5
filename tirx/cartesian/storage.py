"""`gt4py.storage`. Each array is row-major, which is the order that our loops run in.

As in GT4Py, `aligned_index` and `dimensions` choose no origin and move no axis. They are checked.
"""

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from numbers import Integral
from typing import Any

import numpy as np

from tirx.backend.cuda import driver
from tirx.backend.cuda.devices import find_gpu
from tirx.cartesian.backends import from_name
from tirx.cartesian.utils import cpu_copy
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point

__all__ = ["empty", "from_array", "full", "ones", "zeros"]


class HostStorage(np.ndarray[Any, Any]):
    """For a GPU's backend where there is no CuPy or no GPU. It has CuPy's way to the host."""

    def get(self) -> Any:
        return np.array(self)


def _placed(array: Any, backend: str) -> Any:
    if from_name(backend).kind == "cpu":
        return array
    if find_spec("cupy") and not driver.simulated and find_gpu():
        return import_module("cupy").asarray(array)
    return array.view(HostStorage)


def _integers(name: str, given: Any, least: int) -> tuple[int, ...]:
    if not isinstance(given, Sequence) or not all(
        isinstance(each, Integral) and int(each) >= least for each in given
    ):
        raise error("bad-argument", f"`{name}` has integers from {least} up, and is not {given!r}")
    return tuple(map(int, given))


def _dtype(given: Any) -> np.dtype[Any]:
    try:
        found: np.dtype[Any] = np.dtype(given)
    except (TypeError, ValueError):
        hint = "one is `np.float64`, or with data dimensions `(np.float64, (3,))`"
        raise error("bad-argument", f"`{given}` is not a dtype", help=hint) from None
    return found


def _zeros(shape: Any, dtype: Any, aligned_index: Any, dimensions: Any) -> Any:
    shape = _integers("shape", shape, 1)
    for_each_axis: dict[str, Sequence[object]] = {}
    if aligned_index is not None:
        for_each_axis["aligned_index"] = _integers("aligned_index", aligned_index, 0)
    if dimensions is not None:
        names = list(map(str, dimensions)) if hasattr(dimensions, "__iter__") else ["?"]
        if not all(name in ("I", "J", "K") or name.isdigit() for name in names):
            message = (
                f"`dimensions` has I, J, K and the numbers of data dimensions, not {dimensions!r}"
            )
            raise error("bad-argument", message)
        for_each_axis["dimensions"] = names
    for name, given in for_each_axis.items():
        if len(given) != len(shape):
            message = f"`{name}` is for {len(given)} axes, but the shape {shape} has {len(shape)}"
            raise error("bad-argument", message)
    return np.zeros(shape, _dtype(dtype))


@entry_point
def full(
    shape: Sequence[int],
    fill_value: Any,
    dtype: Any = np.float64,
    *,
    backend: str,
    aligned_index: Sequence[int] | None = None,
    dimensions: Any = None,
) -> Any:
    """An array for `backend`. A `dtype` such as `(float, (3,))` adds data dimensions."""
    array = _zeros(shape, dtype, aligned_index, dimensions)
    array[...] = array.dtype.type(fill_value)
    return _placed(array, backend)


def zeros(shape: Sequence[int], dtype: Any = np.float64, *, backend: str, **layout: Any) -> Any:
    return full(shape, 0, dtype, backend=backend, **layout)


def ones(shape: Sequence[int], dtype: Any = np.float64, *, backend: str, **layout: Any) -> Any:
    return full(shape, 1, dtype, backend=backend, **layout)


empty = zeros


@entry_point
def from_array(
    data: Any,
    dtype: Any = np.float64,
    *,
    backend: str,
    aligned_index: Sequence[int] | None = None,
    dimensions: Any = None,
) -> Any:
    """A copy, which is float64 unless `dtype` is given. With `None` it keeps the data's."""
    data = cpu_copy(data)
    element = _dtype(data.dtype if dtype is None else dtype)
    axes = data.ndim - element.ndim
    if data.shape[axes:] != element.shape:
        message = f"the shape {data.shape} does not end with the data dimensions {element.shape}"
        raise error("bad-argument", message)
    array = _zeros(data.shape[:axes], element, aligned_index, dimensions)
    array[...] = data
    return _placed(array, backend)
