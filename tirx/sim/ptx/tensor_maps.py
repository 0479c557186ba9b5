"""Tensor maps: how one lies in simulated memory, and one that is given as an argument.

A map's 128 bytes are opaque, so the simulator has a format of its own. It keeps what shipped
kernels rely on all the same: the first word is the tensor's address, the second half is zeros, and
`tensormap.replace` can build a map on zeros.
"""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from tirx.backend.cuda.tiling import (
    ATOMS,
    CORNER_BITS,
    ELEMENTS,
    INTERLEAVES,
    MOST_AXES,
    SWIZZLES,
    Tiling,
    corner_bits,
    element_for,
)
from tirx.diagnostics import error
from tirx.sim.core.values import Values

MAP_BYTES, USED_BYTES = 128, 64
_MAGIC = 0x50A9

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Field:
    bits: int
    count: int = 1
    least: int = 0  # the value that zeros stand for


# In order. Those that `tensormap.replace` can change have its names and its values.
FIELDS = {
    "global_address": Field(64),
    "global_dim": Field(32, MOST_AXES, least=1),
    "global_stride": Field(40, MOST_AXES - 1),
    "box_dim": Field(10, MOST_AXES, least=1),
    "element_stride": Field(3, MOST_AXES, least=1),
    "rank": Field(3),  # less one
    "elemtype": Field(4),
    "interleave_layout": Field(2),
    "swizzle_mode": Field(3),
    "swizzle_atomicity": Field(2),
    "fill_mode": Field(1),
    "is_im2col": Field(1),
    "corners": Field(CORNER_BITS, 2),
    "magic": Field(15),
}
_STARTS = dict(
    zip(FIELDS, accumulate((f.bits * f.count for f in FIELDS.values()), initial=0), strict=False)
)


def with_field(maps: Values, name: str, axis: int, values: Values | int) -> Values:
    """Rows of bytes, with one field changed and marked as maps. A value is cut to its field."""
    bits = np.unpackbits(maps, axis=-1, bitorder="little")
    for each, index, new in ((name, axis, values), ("magic", 0, _MAGIC)):
        field = FIELDS[each]
        start, stored = _STARTS[each] + index * field.bits, np.asarray(new, np.int64) - field.least
        bits[..., start : start + field.bits] = stored[..., None] >> np.arange(field.bits) & 1
    return np.packbits(bits, axis=-1, bitorder="little")


def encode(tiling: Tiling, address: int) -> Values:
    """The bytes of a legal map."""
    fields = {
        "global_address": [address],
        "global_dim": tiling.dims,
        "global_stride": tiling.strides,
        "box_dim": tiling.box,
        "element_stride": tiling.element_strides,
        "rank": [len(tiling.dims) - 1],
        "elemtype": [list(ELEMENTS).index(tiling.element)],
        "interleave_layout": [INTERLEAVES.index(tiling.interleave)],
        "swizzle_mode": [SWIZZLES.index(tiling.swizzle)],
        "swizzle_atomicity": [ATOMS.index(tiling.swizzle_atom)],
        "fill_mode": [tiling.nan_fill],
        "is_im2col": [bool(tiling.im2col)],
        "corners": [*map(_packed_corner, tiling.im2col)],
    }
    data = np.zeros(MAP_BYTES, np.uint8)
    for name, values in fields.items():
        for axis, value in enumerate(values):
            data = with_field(data, name, axis, value)
    return data


def _packed_corner(corner: tuple[int, ...]) -> int:
    bits = corner_bits(len(corner) + 2)
    return sum(value + 2 ** (bits - 1) << axis * bits for axis, value in enumerate(corner))


def _unpacked_corner(number: int, rank: int) -> tuple[int, ...]:
    axes, bits = range(rank - 2), corner_bits(max(rank, 3))
    return tuple((number >> axis * bits) % 2**bits - 2 ** (bits - 1) for axis in axes)


class BadMap(ValueError):
    """Some bytes are not a legal map."""


@lru_cache(maxsize=4096)
def decode(data: bytes) -> tuple[int, Tiling]:
    """The address of a map's tensor, and the rest."""
    number = int.from_bytes(data, "little")

    def read(name: str, count: int = 1) -> tuple[int, ...]:
        field = FIELDS[name]
        starts = (_STARTS[name] + axis * field.bits for axis in range(count))
        return tuple((number >> start) % 2**field.bits + field.least for start in starts)

    def chosen(name: str, choices: Sequence[Choice]) -> Choice:
        if (index := read(name)[0]) >= len(choices):
            raise BadMap(f"there is no `{name}` {index}")
        return choices[index]

    if read("magic") != (_MAGIC,):
        raise BadMap("no map has been put there")
    rank = chosen("rank", range(1, MOST_AXES + 1))
    corners = read("corners", 2) if read("is_im2col")[0] else ()
    tiling = Tiling(
        chosen("elemtype", list(ELEMENTS)),
        read("global_dim", rank),
        read("global_stride", rank - 1),
        read("box_dim", 2 if corners else rank),
        read("element_stride", rank),
        chosen("interleave_layout", INTERLEAVES),
        chosen("swizzle_mode", SWIZZLES),
        chosen("swizzle_atomicity", ATOMS),
        chosen("fill_mode", (False, True)),
        tuple(_unpacked_corner(corner, rank) for corner in corners),
    )
    address = int.from_bytes(data[:8], "little", signed=True)
    if problem := tiling.problem(address):
        raise BadMap(problem)
    return address, tiling


class TensorMap:
    """A tensor map over `array`, as `cuTensorMapEncodeTiled` makes, for a kernel's argument.

    The fastest axis is first. `dims` and `box` count elements. `strides` has the bytes between
    neighbours on each axis but the first, and `swizzle` is 0, 32, 64 or 128 bytes.

    `element` is PTX's name for the type, if that is not the array's: "tf32", say, or a packed one
    ("b4x16", "b4x16_p64", "b6x16_p32"). `swizzle_atom` is what a swizzle of 128 moves as a whole:
    "16B", "32B", "32B_flip_8B" or "64B". `interleave` is 0, 16 or 32 bytes. With `nan_fill`, what
    lies outside the tensor is read as NaN, not as zero.

    `im2col` makes the map as `cuTensorMapEncodeIm2col` does. It is the lower and the upper corner,
    each over the axes between the first and the last, and `box` is then channels and pixels.
    """

    def __init__(
        self,
        array: Any,
        dims: Iterable[int],
        strides: Iterable[int],
        box: Iterable[int],
        swizzle: int = 0,
        *,
        element: str | None = None,
        element_strides: Iterable[int] | None = None,
        interleave: int = 0,
        swizzle_atom: str = "16B",
        nan_fill: bool = False,
        im2col: Iterable[Iterable[int]] = (),
    ) -> None:
        self.array, described = self._taken(array)
        dims = _integers("dims", dims)
        steps = (1,) * len(dims) if element_strides is None else element_strides
        self.tiling = Tiling(
            element or element_for(described.dtype.name, described.itemsize),
            dims,
            _integers("strides", strides),
            _integers("box", box),
            _integers("element_strides", steps),
            interleave,
            swizzle,
            swizzle_atom,
            bool(nan_fill),
            tuple(_integers("im2col", corner) for corner in im2col),
        )
        self._check(0)

    def _taken(self, array: Any) -> tuple[Any, Any]:
        """The array to keep, and one that tells its type as NumPy's do."""
        if not isinstance(array, np.ndarray):
            message = f"a tensor map needs an array, not a `{type(array).__name__}`"
            raise error("bad-argument", message)
        return array, array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Values:
        """Its array stands for it where results are compared and shown."""
        return np.array(self.array, dtype, copy=copy)

    def encode(self, address: int) -> Values:
        """The map's bytes, once its array is at `address` in simulated memory."""
        self._check(address)
        return encode(self.tiling, address)

    def _check(self, address: int) -> None:
        if problem := self.tiling.problem(address):
            raise error("bad-argument", f"illegal tensor map: {problem}")


def _integers(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        message = f"a tensor map's `{name}` is a sequence of integers, not {values!r}"
        raise error("bad-argument", message) from None
