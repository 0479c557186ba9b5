"""Moves and conversions."""

import numpy as np

from tirx.arith import rounding
from tirx.arith.arrays import is_float, unsigned
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.addresses import from_shared, to_shared
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program
from tirx.sim.core.values import NumpyType, Values
from tirx.sim.ptx.floating import canonical, clamped, flushed, mode
from tirx.sim.ptx.site import (
    Site,
    compute,
    held_as,
    instruction,
    lanewise,
    packed,
    unpacked,
)

_TO_INTEGER = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_SMALL = {
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e2m1": "float4_e2m1fn",
    "e2m3": "float6_e2m3fn",
    "e3m2": "float6_e3m2fn",
}


def small_float(name: str) -> NumpyType:
    import ml_dtypes

    dtype: NumpyType = np.dtype(getattr(ml_dtypes, _SMALL[name]))
    return dtype


def _finite(values: Values, dtype: NumpyType) -> Values:
    import ml_dtypes

    largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    return np.clip(values, -largest, largest)


@lanewise("mov")
def _move(m: Modifiers, a: Values) -> Values:
    return a


@lanewise("mov_pack2", "mov_pack4")
def _pack(m: Modifiers, parts: Values) -> Values:
    return packed(parts.T)


@instruction("mov_unpack2", "mov_unpack4")
def _unpack(program: Program, site: Site) -> None:
    part = held_as(site.operands["d"].type)
    compute(program, site, lambda m, a: unpacked(a, part).T)


@lanewise("cvta")
def _to_generic(m: Modifiers, a: Values) -> Values:
    return from_shared(a) if m["space"].startswith("shared") else a


@lanewise("cvta_to")
def _from_generic(m: Modifiers, a: Values) -> Values:
    return to_shared(a) if m["space"].startswith("shared") else a


@instruction("isspacep")
def _is_in_space(program: Program, site: Site) -> None:
    address, space = site.source("a"), site.modifiers["space"].partition("::")[0]
    owner = {"global": "", "shared": "block", "local": "thread"}.get(space)

    def run(group: Group) -> None:
        places, which = np.unique(group.spread(address(group)) >> 32, return_inverse=True)
        owners = (group.machine.run.memory.split(int(each) << 32)[0].owner for each in places)
        site.write(group, "p", np.array([each == owner for each in owners])[which])

    program.emit(run, site.loc, cost=6)


def _to_integer(wide: Values, target: NumpyType, nan_is_zero: bool) -> Values:
    limits = np.iinfo(target)
    too_high = wide >= float(limits.max + 1)
    inside = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, float(limits.min)))
    result = np.where(too_high, target.type(limits.max), inside.astype(target))
    top_bit = (np.ones(1, target) << limits.bits - 1)[0]
    return result if nan_is_zero else np.where(np.isnan(wide), top_bit, result)


@lanewise("cvt")
def _convert(m: Modifiers, a: Values) -> Values:
    target, to_float = held_as(m["dtype"]), "f" in m["dtype"]
    if not is_float(a) and not to_float:
        if m["sat"]:
            limits, own = np.iinfo(target), np.iinfo(a.dtype)
            a = np.clip(a, max(limits.min, own.min), min(limits.max, own.max))
        return a.astype(target)
    if is_float(a):
        wide = (flushed(a) if m["ftz"] and m["atype"] == "f32" else a).astype(np.float64)
        wide = _TO_INTEGER[m["rnd"]](wide) if m["rnd"] in _TO_INTEGER else wide
        if not to_float:
            return _to_integer(wide, target, nan_is_zero=max(a.itemsize, target.itemsize) < 8)
        result = rounding.narrow(wide, target, mode(m))
    else:
        result = rounding.from_integer(a, target, mode(m))
    return canonical(clamped(m, flushed(result) if m["ftz"] and m["dtype"] == "f32" else result))


def _to_half(m: Modifiers, a: Values) -> Values:
    target, wide = held_as(m["dtype"].removesuffix("x2")), a.astype(np.float64)
    result = rounding.narrow(_finite(wide, target) if m["satfinite"] else wide, target, mode(m))
    return canonical(clamped(m, result))


lanewise("cvt_half")(_to_half)


def _pair(upper: Values, lower: Values) -> Values:
    return np.stack(np.broadcast_arrays(lower, upper), axis=-1)


def _pair_from(m: Modifiers, a: Values, b: Values | None) -> Values:
    """Two floats, which are in one register or in two."""
    pair = unpacked(a, held_as(m["atype"][:-2])) if b is None else _pair(a, b)
    return pair.astype(np.float64)


def _stochastic(values: Values, chance: Values, dtype: NumpyType) -> Values:
    """Round away from zero if adding `chance`, a fraction of the last place, carries into it."""
    import ml_dtypes

    info, wide = ml_dtypes.finfo(dtype), values.astype(np.float64)  # type: ignore[no-untyped-call]
    place = np.ldexp(1.0, np.maximum(np.frexp(wide)[1] - 1, info.minexp) - info.nmant)
    return np.asarray(np.copysign(np.floor(np.abs(wide) / place + chance) * place, wide))


@lanewise("cvt_pair")
def _to_pair(m: Modifiers, a: Values, b: Values, random: Values | None = None) -> Values:
    values = _pair(a, b)
    if random is not None:
        steps = 2**13 if m["dtype"] == "f16x2" else 2**16  # as many as the bits that are dropped
        chance = _pair(random >> 16, random) % steps / steps
        values = _stochastic(values, chance, held_as(m["dtype"][:-2]))
    return packed(_to_half(m, values))


def tf32_bits(values: Values, rounding: str) -> Values:
    bits = unsigned(values)
    nudge = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[rounding]
    return np.where(np.isnan(values), np.uint32(0x7FFFE000), bits + nudge & 0xFFFFE000)


@lanewise("cvt_tf32")
def _to_tf32(m: Modifiers, a: Values) -> Values:
    result = tf32_bits(clamped(m, a), m["rnd"])
    if m["satfinite"]:
        result = np.where(result & 0x7FFFFFFF == 0x7F800000, result - 0x2000, result)
    return result


def _small_codes(m: Modifiers, values: Values) -> Values:
    """A register of 8, 6 or 4-bit floats. The last axis of `values` has its elements."""
    name, values = m["dtype"][:-2], clamped(m, values.astype(np.float32))
    codes = _finite(values, small_float(name)).astype(small_float(name)).view(np.uint8)
    # A format with no NaN gives its largest number, which has the same pattern: all but the sign.
    codes = np.where(np.isnan(values), np.uint8((1 << int(name[1]) + int(name[3])) - 1), codes)
    return packed(codes[:, 0::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes)


@lanewise("cvt_small", "cvt_small_from_pair")
def _to_small(m: Modifiers, a: Values, b: Values | None = None) -> Values:
    return _small_codes(m, _pair_from(m, a, b))


@lanewise("cvt_small_quad")
def _to_small_quad(m: Modifiers, lanes: Values, random: Values) -> Values:
    """The ISA gives 16 random bits to each two values, and does not say how they share them.

    Here one takes them in the other order of bytes.
    """
    bits = unpacked(random, np.dtype(np.uint8)).astype(np.float64)
    bits = bits[:, [0, 2, 1, 3]] if m["dtype"] == "e2m1x4" else bits
    chance = (256 * bits + bits[:, [1, 0, 3, 2]]) / 2**16
    return _small_codes(m, _stochastic(lanes[::-1].T, chance, small_float(m["dtype"][:-2])))


def _factors(scale: Values | None) -> Values:
    """Two powers of two, from their biased exponents. Without any, they are 1."""
    if scale is None:
        return np.ones(2)
    exponents = unpacked(scale, np.dtype(np.uint8)).astype(np.int32)
    return np.where(exponents == 255, np.nan, np.ldexp(1.0, exponents - 127))


@lanewise("cvt_small_to_pair")
def _from_small(m: Modifiers, a: Values, scale: Values | None = None) -> Values:
    name = m["atype"][:-2]
    codes = _pair(a >> 4, a & 15) if name == "e2m1" else unpacked(a, np.dtype(np.uint8))
    codes = codes & (2 << int(name[1]) + int(name[3])) - 1
    return packed(_to_half(m, codes.view(small_float(name)).astype(np.float32) * _factors(scale)))


@lanewise("cvt_scale")
def _to_scale(m: Modifiers, a: Values, b: Values | None = None) -> Values:
    """The format has no sign, no zero and no infinity; 255 is NaN."""
    sizes = np.clip(np.abs(_pair_from(m, a, b)), 2.0**-127, 2.0**128)
    fractions, exponents = np.frexp(sizes)
    codes = exponents + 126 + ((fractions > 0.5) & (m["rnd"] == "rp"))
    codes = np.minimum(codes, 254 if m["satfinite"] else 255)
    return packed(np.where(np.isnan(sizes), 255, codes).astype(np.uint8))


@lanewise("cvt_from_scale")
def _from_scale(m: Modifiers, a: Values) -> Values:
    return packed(canonical(_factors(a).astype(held_as("bf16"))))


@lanewise("cvt_fixed")
def _to_fixed(m: Modifiers, a: Values, *others: Values) -> Values:
    """To signed bytes that count 64ths."""
    b, scale = others[0] if m["atype"] == "f32" else None, others[-1] if m["scaled"] else None
    values = clamped(m, _pair_from(m, a, b) / _factors(scale))
    codes = np.where(np.isnan(values), 127, np.clip(np.rint(64 * values), -128, 127))
    return packed(codes.astype(np.int8))


@lanewise("cvt_from_fixed")
def _from_fixed(m: Modifiers, a: Values, scale: Values | None = None) -> Values:
    return packed(_to_half(m, unpacked(a, np.dtype(np.int8)) / 64 * _factors(scale)))


@lanewise("cvt_pack", "cvt_pack_into")
def _clamp_and_pack(m: Modifiers, a: Values, b: Values, c: Values | None = None) -> Values:
    bits = int(m["dtype"][1:])
    lowest = -(1 << bits - 1) if m["dtype"][0] == "s" else 0
    upper, lower = (np.clip(x, lowest, lowest + 2**bits - 1) & 2**bits - 1 for x in (a, b))
    both = unsigned(upper << bits | lower)
    return np.asarray(both if c is None else c << 2 * bits | both)
