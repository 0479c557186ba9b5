"""Scale factors, stochastic rounding, fixed point and packed integers, by their definitions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tirx

_REGISTERS = {2: "%h", 4: "%r", 8: "%d"}


def execute(instruction, dtype, *sources):
    """Run `instruction` in a thread for each element. `{0}` is its result, and `{1}` a source."""
    arrays = [np.zeros(len(sources[0]), dtype), *map(np.ascontiguousarray, sources)]
    names = [f"{_REGISTERS[each.itemsize]}{at}" for at, each in enumerate(arrays)]
    lines = []
    for at, each in reversed(list(enumerate(arrays))):
        lines.append(f"ld.param.u64 %a, [p{at}]; mad.wide.u32 %a, %t, {each.itemsize}, %a;")
        lines.append(f"ld.global.b{8 * each.itemsize} {names[at]}, [%a];")
    text = f"""
        .version 9.4
        .target sm_107a
        .entry one({", ".join(f".param .u64 p{at}" for at in range(len(arrays)))}) {{
            .reg .b16 %h<8>; .reg .b32 %r<8>, %t; .reg .b64 %d<8>, %a;
            mov.u32 %t, %tid.x;
            {" ".join(lines)}
            {instruction.format(*names)};
            st.global.b{8 * arrays[0].itemsize} [%a], {names[0]};
        }}"""
    assert not tirx.run_ptx(text, *arrays, grid=1, block=len(arrays[0])).findings
    return arrays[0]


def bits(dtype, seed, count=256):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


@pytest.mark.parametrize("modifiers", ["rz", "rp", "rz.satfinite", "rp.satfinite"])
def test_a_scale_factor_is_the_exponent_of_a_float(modifiers):
    edges = [0, 2**-149, 2**-127, 1.5 * 2**-127, 1, -4, 1.0000001, 2**127, 3e38, np.inf, np.nan]
    a = np.append(np.array(edges, np.float32), bits(np.float32, 0))

    def code(word):
        exponent, fraction = word >> 23 & 255, word & 0x7FFFFF
        if exponent == 255 and fraction:
            return 255
        exponent += "rp" in modifiers and fraction > (0 if exponent else 0x400000)
        return min(exponent, 254 if "satfinite" in modifiers else 255)

    got = execute(f"cvt.{modifiers}.ue8m0x2.f32 {{0}}, {{1}}, {{2}}", np.uint16, a, a[::-1])
    codes = [code(word) for word in a.view(np.uint32).tolist()]
    assert got.tolist() == [x << 8 | y for x, y in zip(codes, codes[::-1], strict=True)]


def test_every_scale_factor_widens_exactly():
    codes = np.stack([np.arange(256), np.arange(256)[::-1]], axis=1).astype(np.uint8).ravel()
    got = execute("cvt.rn.bf16x2.ue8m0x2 {0}, {1}", np.uint32, codes.view(np.uint16))
    np.testing.assert_array_equal(
        got.view(ml_dtypes.bfloat16).astype(np.float32),
        codes.view(ml_dtypes.float8_e8m0fnu).astype(np.float32),
    )


@pytest.mark.parametrize(
    ("name", "dtype", "dropped"), [("f16", np.float16, 13), ("bf16", ml_dtypes.bfloat16, 16)]
)
def test_stochastic_rounding_adds_the_random_bits_to_those_that_it_drops(name, dtype, dropped):
    pairs = np.random.default_rng(1).uniform(1, 900, (256, 2)).astype(np.float32) * [[1, -1]]
    pairs, random = pairs.astype(np.float32), bits(np.uint16, 2, 512) >> 16 - dropped
    want = (pairs.view(np.uint32).ravel() + random) >> dropped << dropped
    instruction = f"cvt.rs.{name}x2.f32 {{0}}, {{1}}, {{2}}, {{3}}"
    got = execute(instruction, np.uint32, pairs[:, 1], pairs[:, 0], random.view(np.uint32))
    np.testing.assert_array_equal(got.view(dtype).astype(np.float32), want.view(np.float32))


@pytest.mark.parametrize(
    ("name", "dtype", "width"),
    [("e4m3", ml_dtypes.float8_e4m3fn, 8), ("e2m1", ml_dtypes.float4_e2m1fn, 4)],
)
def test_four_values_round_to_a_neighbour_and_are_right_on_average(name, dtype, width):
    values = [1.3, -2.9, 0.26, 1000.0]
    sources = [np.full(1024, each, np.float32) for each in values]
    instruction = f"cvt.rs.satfinite.{name}x4.f32 {{0}}, {{{{{{1}}, {{2}}, {{3}}, {{4}}}}}}, {{5}}"
    got = execute(instruction, f"u{width // 2}", *sources, bits(np.uint32, 3, 1024))
    for at, value in enumerate(values):
        codes = (got >> (3 - at) * width & 2**width - 1).astype(np.uint8)
        rounded = codes.view(dtype).astype(np.float64)
        assert len(set(rounded)) == (1 if value == 1000 else 2)
        want = min(value, float(ml_dtypes.finfo(dtype).max))
        assert abs(rounded.mean() - want) <= np.ptp(rounded) / 16


def test_fixed_point_counts_64ths_of_its_scale():
    a = np.append(np.random.default_rng(4).normal(0, 4, 200), [3 / 64, np.nan]).astype(np.float32)
    scales = np.full(len(a), 128 << 8 | 126, np.uint16)  # 2 and a half

    def code(value, factor):
        steps = 127 if math.isnan(value) else round(Fraction(value) * 64 / Fraction(factor))
        return min(max(steps, -128), 127)

    instruction = "cvt.rn.satfinite.scaled::n2::ue8m0.s2f6x2.f32 {0}, {1}, {2}, {3}"
    got = execute(instruction, np.uint16, a, a, scales)
    want = np.array([[code(each, 0.5), code(each, 2)] for each in a.tolist()])
    np.testing.assert_array_equal(got.view(np.int8).reshape(-1, 2), want)
    back = execute("cvt.rn.scaled::n2::ue8m0.bf16x2.s2f6x2 {0}, {1}, {2}", np.uint32, got, scales)
    assert back.view(ml_dtypes.bfloat16).tolist() == (want / 64 * [0.5, 2]).ravel().tolist()


def test_small_floats_widen_with_a_scale_each():
    a = np.array([1.5, -448, 0.25, 3], ml_dtypes.float8_e4m3fn)
    scales = np.array([130, 120, 127, 254], np.uint8)
    instruction = "cvt.rn.scaled::n2::ue8m0.bf16x2.e4m3x2 {0}, {1}, {2}"
    got = execute(instruction, np.uint32, a.view(np.uint16), scales.view(np.uint16))
    assert got.view(ml_dtypes.bfloat16).tolist() == [12, -3.5, 0.25, math.inf]


@pytest.mark.parametrize(
    ("opcode", "dtype", "meaning"),
    [
        ("add.u8x4", np.uint8, lambda a, b: (a + b) % 256),
        ("add.sat.s8x4", np.int8, lambda a, b: min(max(a + b, -128), 127)),
        ("sub.sat.u8x4", np.uint8, lambda a, b: max(a - b, 0)),
        ("add.sat.u32", np.uint32, lambda a, b: min(a + b, 2**32 - 1)),
        ("min.relu.s8x4", np.int8, lambda a, b: max(min(a, b), 0)),
        ("set.lt.s16x2", np.int16, lambda a, b: -(a < b)),
    ],
)
def test_packed_integers(opcode, dtype, meaning):
    a, b = bits(np.uint32, 5), bits(np.uint32, 6)
    got = execute(opcode + " {0}, {1}, {2}", np.uint32, a, b).view(dtype)
    assert got.tolist() == list(map(meaning, a.view(dtype).tolist(), b.view(dtype).tolist()))


@pytest.mark.parametrize(("half", "shift"), [("lo", 0), ("hi", 64)])
def test_a_carryless_product(half, shift):
    def meaning(a, b, c):
        product = 0
        for place in range(64):
            product ^= (a << place) * (b >> place & 1)
        return (product >> shift) % 2**64 ^ c

    sources = [bits(np.uint64, seed, 32) for seed in range(3)]
    got = execute(f"clmad.{half}.u64 {{0}}, {{1}}, {{2}}, {{3}}", np.uint64, *sources)
    assert got.tolist() == list(map(meaning, *(each.tolist() for each in sources)))


def test_a_pair_of_halves_is_widened_before_it_is_added():
    a, b = np.array([1.5, 2048], np.float16), np.array([2**-20, 0.25], np.float32)
    instruction = "sub.f32x2.f16x2.f32x2 {0}, {1}, {2}"
    got = execute(instruction, np.uint64, a.view(np.uint32), b.view(np.uint64))
    assert got.view(np.float32).tolist() == [1.5 - 2**-20, 2047.75]
