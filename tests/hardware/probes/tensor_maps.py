"""Arguments of `cuTensorMapEncodeTiled`, on both sides of each of its limits."""

from dataclasses import replace
from itertools import product

from tirx.backend.cuda.tiling import Tiling

_PLAIN = Tiling("u16", (64, 20, 3), (256, 8192), (16, 8, 1), (1, 1, 1))


def _changes():
    for extent in (0, 1, 7, 2**32, 2**32 + 1):
        yield {"dims": (extent, 20, 3)}
        yield {"dims": (64, 20, extent)}
    for stride in (0, 8, 16, 24, 2**40 - 16, 2**40):
        yield {"strides": (stride, 8192)}
        yield {"strides": (256, stride)}
    for extent in (0, 1, 4, 8, 12, 256, 257, 264):
        yield {"box": (extent, 8, 1)}
        yield {"box": (16, extent, 1)}
    for rows in (96, 128, 226, 227, 228, 229, 232, 256):  # kibibytes
        yield {"box": (256, rows, 2)}
    yield {"box": (256, 256, 4), "element_strides": (1, 8, 1)}
    for step in (0, 2, 3, 8, 9):
        yield {"element_strides": (step, 1, 1)}
        yield {"element_strides": (1, step, 1)}
    for interleave, swizzle, row in product((0, 16, 32), (0, 32, 64, 128), (4, 8, 16, 24, 64, 72)):
        yield {"interleave": interleave, "swizzle": swizzle, "box": (row, 8, 1)}
    for interleave in (16, 32):
        yield {"interleave": interleave, "swizzle": 32, "strides": (272, 8192)}
    for rank, interleave in product(range(1, 6), (0, 16)):
        sizes = {"dims": (8,) * rank, "box": (8, *(1,) * (rank - 1)), "strides": (16,) * (rank - 1)}
        yield sizes | {"element_strides": (1,) * rank, "interleave": interleave}
    for element in "u8 u16 u32 s32 u64 s64 f16 f32 f32.ftz f64 bf16 tf32 tf32.ftz".split():
        yield {"element": element, "nan_fill": True}


def maps():
    """By name: a tiling, and how far past a multiple of 256 its tensor starts."""
    found = {repr(change): (replace(_PLAIN, **change), 0) for change in _changes()}
    for interleave, offset in product((0, 16, 32), (8, 16, 32)):
        tiling = replace(_PLAIN, interleave=interleave, swizzle=32)
        found[repr({"interleave": interleave, "offset": offset})] = tiling, offset
    return found
