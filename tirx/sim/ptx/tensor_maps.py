"""Tensor maps: what one says, what the driver refuses, and how it lies in memory.

A map's 128 bytes are opaque, so the simulator has a format of its own. It keeps what shipped
kernels rely on all the same: the first word is the tensor's address, the second half is zeros, and
`tensormap.replace` can build a map on zeros.
"""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import TypeVar

import numpy as np

from tirx.diagnostics import error
from tirx.sim.core.values import Values

MAP_BYTES, USED_BYTES, MOST_AXES = 128, 64, 5
_MAGIC = 0x50A9
_LARGEST_BOX = 228 * 1024  # bytes: all of a multiprocessor's shared memory
_CORNER_BITS = 16  # for each corner of an im2col window, shared among its axes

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
    "corners": Field(_CORNER_BITS, 2),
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


@dataclass(frozen=True)
class Element:
    """A type of element. A packed one takes more room in shared memory if it has gaps there."""

    name: str
    bits: int
    shared_bits: int

    @property
    def is_float(self) -> bool:
        return "f" in self.name

    @property
    def has_gaps(self) -> bool:
        return self.shared_bits != self.bits


_PLAIN = {"u8": 8, "u16": 16, "u32": 32, "s32": 32, "u64": 64, "s64": 64, "f16": 16, "f32": 32}
_PLAIN |= {"f32.ftz": 32, "f64": 64, "bf16": 16, "tf32": 32, "tf32.ftz": 32}
ELEMENTS = {name: Element(name, bits, bits) for name, bits in _PLAIN.items()} | {
    "b4x16": Element("b4x16", 4, 4),
    "b4x16_p64": Element("b4x16_p64", 4, 8),
    "b6x16_p32": Element("b6x16_p32", 6, 8),
}
_ELEMENT_OF = {
    "int32": "s32",
    "int64": "s64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "float64": "f64",
}
_INTERLEAVES = (0, 16, 32)
_SWIZZLES = (0, 32, 64, 128)
_ATOMS = ("16B", "32B", "32B_flip_8B", "64B")


def element_for(dtype: str, itemsize: int) -> str:
    """The type of element that moves a tensor's values unchanged."""
    return _ELEMENT_OF.get(dtype, f"u{8 * itemsize}")


@dataclass(frozen=True)
class Tiling:
    """All that a map says but where its tensor is. `TensorMap` explains the fields."""

    element: str
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    element_strides: tuple[int, ...]
    interleave: int = 0
    swizzle: int = 0
    swizzle_atom: str = "16B"
    nan_fill: bool = False
    im2col: tuple[tuple[int, ...], ...] = ()

    @property
    def counts(self) -> tuple[int, ...]:
        """How many elements a copy takes along each axis of the box."""
        if self.im2col:
            return self.box
        outer = zip(self.box[1:], self.element_strides[1:], strict=True)
        return self.box[0], *(-(-extent // step) for extent, step in outer)

    def problem(self, address: int) -> str | None:
        """Why the driver would refuse it, for a tensor at `address`."""
        return next(self._unknown_values(), None) or next(self._broken_limits(address), None)

    def _unknown_values(self) -> Iterator[str]:
        rank = len(self.dims)
        if not 1 <= rank <= MOST_AXES:
            yield f"it has {rank} axes, and can have 1 to {MOST_AXES}"
        if self.im2col and (rank < 3 or [*map(len, self.im2col)] != [rank - 2] * 2):
            yield "`im2col` needs 3 axes or more, and two corners that leave out the first and last"
        for name, count in (
            ("strides", rank - 1),
            ("box", 2 if self.im2col else rank),
            ("element_strides", rank),
        ):
            if len(values := getattr(self, name)) != count:
                yield f"`{name}` has {len(values)} values, and needs {count}"
        for name, choices in (
            ("element", tuple(ELEMENTS)),
            ("interleave", _INTERLEAVES),
            ("swizzle", _SWIZZLES),
            ("swizzle_atom", _ATOMS),
        ):
            if (value := getattr(self, name)) not in choices:
                yield f"`{name}` is {value!r}, not one of {', '.join(map(repr, choices))}"

    def _broken_limits(self, address: int) -> Iterator[str]:
        element = ELEMENTS[self.element]
        for what, values, most in (
            ("the tensor's extent", self.dims, 2**32),
            ("the box's extent", self.box[:1], 256),
            ("the box's extent", self.box, 1024 if self.im2col else 256),
            ("the element stride", self.element_strides, 8),
        ):
            for axis, value in enumerate(values):
                if not 1 <= value <= most:
                    yield f"{what} on axis {axis} is {value:,}, and can be 1 to {most:,}"
        alignment = 32 if self.interleave == 32 or element.has_gaps else 16
        if past := address % alignment:
            yield f"the tensor starts {past} bytes past a multiple of {alignment}"
        for axis, stride in enumerate(self.strides, 1):
            if not 0 <= stride < 2**40:
                yield f"the stride of axis {axis} is {stride:,} bytes, and can be 0 to 2**40 - 1"
            if stride % alignment:
                yield f"the stride of axis {axis} is {stride} bytes, not a multiple of {alignment}"
        if (size := prod(self.counts) * element.shared_bits // 8) > _LARGEST_BOX:
            yield f"the box is {size:,} bytes, more than shared memory has"
        for axis, (lower, upper) in enumerate(zip(*self.im2col, strict=True), 1):
            limit = 2 ** (_corner_bits(len(self.dims)) - 1)
            if not -limit <= min(lower, upper) <= max(lower, upper) < limit:
                yield f"the corners on axis {axis} can be {-limit} to {limit - 1}"
            if self.dims[axis] + upper <= lower:
                yield f"the corners on axis {axis} leave no pixel between them"
        yield from self._mismatched_modes(element)

    def _mismatched_modes(self, element: Element) -> Iterator[str]:
        row = self.box[0] * element.shared_bits / 8
        if not self.interleave:
            if row % 16:
                yield f"a row of the box is {row:g} bytes, not a multiple of 16"
            if 0 < self.swizzle < row:
                yield f"a row of the box is {row:g} bytes, more than the swizzle's {self.swizzle}"
        elif len(self.dims) < 3:
            yield "an interleaved tensor needs at least 3 axes"
        if self.interleave == 32 and self.swizzle != 32:
            yield "an interleave of 32 bytes needs a swizzle of 32"
        if self.swizzle_atom != "16B" and self.swizzle != 128:
            yield f"a swizzle atom of {self.swizzle_atom} needs a swizzle of 128"
        if self.nan_fill and not element.is_float:
            yield f"`{element.name}` has no NaN to fill with"
        if element.name == "b4x16" and self.dims[0] % 2:
            yield f"`b4x16` needs an even extent on axis 0, not {self.dims[0]}"
        if element.has_gaps:
            if self.dims[0] % 128 or self.box[0] != 128:
                yield f"`{element.name}` needs, on axis 0, a box of 128 that divides the extent"
            atoms = ("16B", "32B", "64B") if element.bits == 6 else ("16B", "32B")
            if self.swizzle not in (0, 128) or self.swizzle_atom not in atoms:
                yield f"`{element.name}` takes no swizzle but 128, with atoms of {', '.join(atoms)}"
            if element.bits == 6 and self.interleave:
                yield f"`{element.name}` cannot be interleaved"

    def encode(self, address: int) -> Values:
        """The bytes of a legal map."""
        fields = {
            "global_address": [address],
            "global_dim": self.dims,
            "global_stride": self.strides,
            "box_dim": self.box,
            "element_stride": self.element_strides,
            "rank": [len(self.dims) - 1],
            "elemtype": [list(ELEMENTS).index(self.element)],
            "interleave_layout": [_INTERLEAVES.index(self.interleave)],
            "swizzle_mode": [_SWIZZLES.index(self.swizzle)],
            "swizzle_atomicity": [_ATOMS.index(self.swizzle_atom)],
            "fill_mode": [self.nan_fill],
            "is_im2col": [bool(self.im2col)],
            "corners": [*map(_packed_corner, self.im2col)],
        }
        data = np.zeros(MAP_BYTES, np.uint8)
        for name, values in fields.items():
            for axis, value in enumerate(values):
                data = with_field(data, name, axis, value)
        return data


def _corner_bits(rank: int) -> int:
    return _CORNER_BITS // (rank - 2)


def _packed_corner(corner: tuple[int, ...]) -> int:
    bits = _corner_bits(len(corner) + 2)
    return sum(value + 2 ** (bits - 1) << axis * bits for axis, value in enumerate(corner))


def _unpacked_corner(number: int, rank: int) -> tuple[int, ...]:
    axes, bits = range(rank - 2), _corner_bits(max(rank, 3))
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
        chosen("interleave_layout", _INTERLEAVES),
        chosen("swizzle_mode", _SWIZZLES),
        chosen("swizzle_atomicity", _ATOMS),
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
        array: Values,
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
        if not isinstance(array, np.ndarray):
            message = f"a tensor map needs a NumPy array, not a `{type(array).__name__}`"
            raise error("bad-argument", message)
        dims = _integers("dims", dims)
        steps = (1,) * len(dims) if element_strides is None else element_strides
        self.array = array
        self.tiling = Tiling(
            element or element_for(array.dtype.name, array.itemsize),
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

    def encode(self, address: int) -> Values:
        """The map's bytes, once its array is at `address` in simulated memory."""
        self._check(address)
        return self.tiling.encode(address)

    def _check(self, address: int) -> None:
        if problem := self.tiling.problem(address):
            raise error("bad-argument", f"illegal tensor map: {problem}")


def _integers(name: str, values: Iterable[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        message = f"a tensor map's `{name}` is a sequence of integers, not {values!r}"
        raise error("bad-argument", message) from None
