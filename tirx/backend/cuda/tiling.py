"""What a tensor map says, and what the driver refuses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

MOST_AXES = 5
CORNER_BITS = 16  # for each corner of an im2col window, shared among its axes
_LARGEST_BOX = 228 * 1024  # bytes: all of a multiprocessor's shared memory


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
    "float4_e2m1fn": "b4x16",
}
INTERLEAVES = (0, 16, 32)
SWIZZLES = (0, 32, 64, 128)
ATOMS = ("16B", "32B", "32B_flip_8B", "64B")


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
            ("interleave", INTERLEAVES),
            ("swizzle", SWIZZLES),
            ("swizzle_atom", ATOMS),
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
            limit = 2 ** (corner_bits(len(self.dims)) - 1)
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


def corner_bits(rank: int) -> int:
    return CORNER_BITS // (rank - 2)


# The driver counts the types as PTX does, but for these three.
_DRIVER_ELEMENTS = [*list(ELEMENTS)[:8], "f64", "bf16", "f32.ftz", *list(ELEMENTS)[11:]]
_DRIVER_SWIZZLES = [(span, "16B") for span in (0, 32, 64, 128)]
_DRIVER_SWIZZLES += [(128, atom) for atom in ("32B", "32B_flip_8B", "64B")]
_CHOICES = {"data type": len(_DRIVER_ELEMENTS), "interleave": 3, "swizzle": 7, "fill": 2}


def tiling_from_driver(modes: Sequence[int], sizes: tuple[int, ...], address: int) -> Tiling:
    """From the driver's numbers. A `ValueError` says why the driver would refuse them."""
    for (what, count), mode in zip(_CHOICES.items(), modes, strict=True):
        if not 0 <= mode < count:
            raise ValueError(f"there is no {what} {mode}")
    element, interleave, swizzle, fill = modes
    rank = (len(sizes) + 1) // 4
    dims, strides = sizes[:rank], sizes[rank : 2 * rank - 1]
    box, steps = sizes[2 * rank - 1 : 3 * rank - 1], sizes[3 * rank - 1 :]
    name = _DRIVER_ELEMENTS[element]
    made = Tiling(
        name, dims, strides, box, steps, 16 * interleave, *_DRIVER_SWIZZLES[swizzle], bool(fill)
    )
    if problem := made.problem(address):
        raise ValueError(problem)
    return made


def driver_modes(tiling: Tiling) -> list[int]:
    """The driver's numbers for its type, its interleave, its swizzle and its fill."""
    element = _DRIVER_ELEMENTS.index(tiling.element)
    swizzle = _DRIVER_SWIZZLES.index((tiling.swizzle, tiling.swizzle_atom))
    return [element, tiling.interleave // 16, swizzle, int(tiling.nan_fill)]
