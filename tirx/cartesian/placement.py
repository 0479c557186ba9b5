"""Where a call computes, by GT4Py's rules: from index 0, unless it is given an origin."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np

from tirx.cartesian.boundaries import Boundary
from tirx.diagnostics import error
from tirx.driver.arguments import bad_argument, shared_as
from tirx.driver.arrays import is_array, is_on_gpu, strided
from tirx.stencil.calling import as_field
from tirx.stencil.domain import Placement, Window
from tirx.stencil.model import Program, Storage
from tirx.stencil.reach import touched

Origins = dict[Storage, dict[str, int]]


def array_for(storage: Storage, value: Any) -> Any:
    """It may be only an `__array_interface__`, and `__gt_dims__` may give its axes an order."""
    array = value
    if not is_array(value) and (
        hasattr(value, "__array_interface__") or hasattr(value, "__array__")
    ):
        array = np.asarray(value)
    if (given := getattr(value, "__gt_dims__", None)) is not None and is_array(array):
        array, names = shared_as(storage.tensor, array), list(map(str, given))
        wanted = [*storage.axes, *map(str, range(len(storage.data)))]
        if sorted(names) != sorted(wanted) or len(names) != array.ndim:
            problem = f"must have the dimensions {', '.join(wanted)}, not {', '.join(names)}"
            raise bad_argument(storage.tensor, problem)
        order = list(map(names.index, wanted))
        shape, steps = ([each[at] for at in order] for each in (array.shape, array.strides))
        array = strided(array, shape, steps) if is_on_gpu(array) else array.transpose(order)
    return as_field(storage, array)


def _integers(given: Any, counts: Iterable[int], what: str) -> tuple[int, ...]:
    numbers = tuple(given) if isinstance(given, Iterable) else ()
    if len(numbers) not in counts or not all(isinstance(n, Integral) for n in numbers):
        raise error("bad-argument", f"{what} is an integer for each axis, not {given!r}")
    return tuple(map(int, numbers))


def origin_of(storage: Storage, value: Any, given: Any) -> dict[str, int]:
    """The call's for this field, else its one for all, else the array's `__gt_origin__`."""
    if not isinstance(given, Mapping):
        given = {"_all_": (given,) * 3 if isinstance(given, Integral) else given}
    own, axes = given.get(storage.name), storage.axes
    if own is None and (common := given.get("_all_")) is not None:
        along = dict(zip("IJK", _integers(common, [3], "`origin`"), strict=True))
        return {axis: along[axis] for axis in axes}
    if own is None and (own := getattr(value, "__gt_origin__", None)) is None:
        return dict.fromkeys(axes, 0)
    counts = len(axes), len(axes) + len(storage.data)
    numbers = _integers(own, counts, f"the origin of `{storage.name}`")
    if any(numbers[len(axes) :]):
        raise error("not-supported", "an origin along a data dimension is not supported")
    return dict(zip(axes, numbers, strict=False))


def domain_of(
    given: Any, arrays: Mapping[Storage, Any], origins: Origins, bounds: Mapping[Storage, Boundary]
) -> dict[str, int]:
    """By default, the largest that leaves each array its boundary above."""
    if given is not None:
        return dict(zip("IJK", _integers(given, [3], "`domain`"), strict=True))
    rooms: dict[str, list[int]] = {axis: [] for axis in "IJK"}
    for storage, array in arrays.items():
        for axis, length in zip(storage.axes, array.shape, strict=False):
            above = bounds[storage]["IJK".index(axis)][1]
            rooms[axis].append(length - origins[storage][axis] - above)
    return {axis: min(each, default=1) for axis, each in rooms.items()}


@lru_cache(maxsize=256)  # a model calls each stencil again and again
def _touched(program: Program, *sizes: int) -> dict[tuple[Storage, str], range]:
    return touched(program, dict(zip("IJK", sizes, strict=True)))


def place(
    program: Program, arrays: Mapping[Storage, Any], origins: Origins, domain: dict[str, int]
) -> Placement:
    """An array needs only the points that are used, which may be fewer than the domain has."""
    for axis, size in domain.items():
        if size < (least := program.fewest_levels if axis == "K" else 1):
            message = f"along {axis} the domain needs {least} or more points, not {size}"
            raise error("bad-argument", message)
    used, windows = _touched(program, *domain.values()), {}
    for (storage, axis), points in used.items():
        low, high = storage.halo(axis)
        if not storage.is_argument and (points.start < -low or points.stop > domain[axis] + high):
            least = program.fewest_points[axis]
            message = f"along {axis} the domain needs {least} or more points, not {domain[axis]}"
            raise error("bad-argument", message)
    for storage, array in arrays.items():
        for axis, length in zip(storage.axes, array.shape, strict=False):
            origin, size, (low, high) = origins[storage][axis], domain[axis], storage.halo(axis)
            if points := used.get((storage, axis), range(0)):
                _require_inside(storage, axis, points, origin, length)
                low, high = max(low, -points.start), max(high, points.stop - size)
            low, high = min(low, origin), min(high, length - origin - size)
            if low + size + high <= 0:  # none of it is used in a domain of this size
                low, high = origin, length - origin - size
            windows[storage, axis] = Window(origin, low, high)
    return Placement(domain, windows)


def _require_inside(storage: Storage, axis: str, points: range, origin: int, length: int) -> None:
    if origin + points.start < 0:
        problem = f"needs an origin of {-points.start} or more along {axis}, but has {origin}"
        hint = "pass `origin=`; in GT4Py it is 0 by default, whatever `aligned_index` was"
        raise bad_argument(storage.tensor, problem, hint)
    if origin + points.stop > length:
        problem = f"has {length} points along {axis}, but needs {origin + points.stop}"
        hint = f"its origin is {origin}, and {points.stop} points are used from there"
        raise bad_argument(storage.tensor, problem, hint)
