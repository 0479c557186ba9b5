"""The numbers that tensor cores multiply, from their bits."""

from functools import cache

import numpy as np

from tirx.sim.core.values import Values
from tirx.sim.ptx.conversions import small_float

BITS = {
    **dict.fromkeys(("f32", "tf32", "s32"), 32),
    **dict.fromkeys(("f16", "bf16"), 16),
    **dict.fromkeys(("e4m3", "e5m2", "ue8m0", "ue4m3", "s8", "u8"), 8),
    **dict.fromkeys(("e2m3", "e3m2"), 6),
    **dict.fromkeys(("e2m1", "s4", "u4"), 4),
    "b1": 1,
}


@cache
def _table(element: str) -> Values:
    """The value of every code. Looking one up is twice as quick as NumPy's own conversions."""
    codes = np.arange(2 ** BITS[element])
    if element == "f16":
        return codes.astype(np.uint16).view(np.float16).astype(np.float32)
    if element == "ue8m0":
        return np.where(codes == 255, np.nan, 2.0 ** (codes - 127)).astype(np.float32)
    if element == "ue4m3":
        return np.tile(_table("e4m3")[:128], 2)
    if element[0] == "e":
        return codes.astype(np.uint8).view(small_float(element)).astype(np.float32)
    if element[0] == "s":
        codes[len(codes) // 2 :] -= len(codes)
    return codes.astype(np.float32)


def decoded(codes: Values, element: str) -> Values:
    """Unsigned codes, one for each element, as float32. It holds every one of them exactly."""
    if element == "tf32":
        return (codes & np.uint32(0xFFFFE000)).view(np.float32)
    if element == "bf16":
        return np.left_shift(codes, 16, dtype=np.uint32).view(np.float32)
    return _table(element).take(codes, mode="wrap")


def codes_in(data: Values, bits: int) -> Values:
    """The fields of `bits` bits that lie without gaps, lowest first, along the last axis."""
    data = np.ascontiguousarray(data)
    if bits >= 8:
        return data.view(f"u{bits // 8}")
    words: Values = data.view(np.uint8)
    if bits == 6:  # four elements in three bytes
        triples = words.reshape(*words.shape[:-1], -1, 3).astype(np.uint32)
        words = triples[..., 0] | triples[..., 1] << 8 | triples[..., 2] << 16
    shifts = np.arange(0, 24 if bits == 6 else 8, bits, dtype=words.dtype)
    codes: Values = words[..., None] >> shifts & 2**bits - 1
    return codes.reshape(*data.shape[:-1], -1)


def numbers(data: Values, element: str) -> Values:
    """As float32, the elements that lie without gaps along the last axis."""
    return decoded(codes_in(data, BITS[element]), element)
