"""Conversions, constants and rounding, on every device."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tirx
from random_programs import convert
from support import EXHAUSTIVE, assert_same_values, check_every_stage, function, kernel, run_clean
from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.arith.rounding import fma

DEVICES = ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)]
WIDTHS = (8, 16, 32, 64) if EXHAUSTIVE else (8, 16)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in WIDTHS]
EDGES = [-math.inf, -4e4, -129.0, -0.9, 127.9, 255.5, 256.0, 4e4, 1e20, math.inf, math.nan, 7e4]


def built(device, params, body):
    return function(params, body) if device == "cpu" else kernel(params, body, block=1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("source", ["float32", "float64", *(["float16"] if EXHAUSTIVE else [])])
def test_a_float_saturates_as_every_integer(source, device):
    """The rows are a load, a vector, and a constant that a compiler can see."""
    with np.errstate(over="ignore"):
        x = np.array(EDGES, source)
    params = [f'X: T.Tensor((12,), "{source}")']
    params += [f'{ty}: T.Tensor((3, 12), "{ty}")' for ty in INTEGERS]
    body = ["for i in range(12):", *(f"  {ty}[0, i] = X[i]" for ty in INTEGERS)]
    body += [f"{ty}[1, T.Ramp(0, 1, 12)] = X[T.Ramp(0, 1, 12)]" for ty in INTEGERS]
    for at, value in enumerate(map(float, x)):
        constant = f"T.{source}({value if math.isfinite(value) else repr(str(value))})"
        body += [
            f"x = {constant}",
            *(f"{ty}[2, {at}] = {('x', constant)[at % 2]}" for ty in INTEGERS),
        ]
    outputs = [np.zeros((3, 12), ty) for ty in INTEGERS]
    run_clean(built(device, ", ".join(params), "\n".join(body)), [x, *outputs], device)
    for ty, got in zip(INTEGERS, outputs, strict=True):
        assert got.tolist() == [[convert(ty, each) for each in x]] * 3, ty


def test_a_float_literal_saturates_too():
    f = function('A: T.Tensor((2,), "uint8")', "big = 300.0\nA[0] = big\nA[1] = T.uint8(-2.5)")
    assert run_clean(f, [np.ones(2, np.uint8)])[0].tolist() == [255, 0]


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("dt = 0.1\nhalf = -dt / 2\nA[0] *= half", -0.05),
        ("a, b = 1e300, 1e-290\nA[0] = a * b", 1e300 * 1e-290),
        ("dt: T.let = 0.1\nA[0] = dt", 0.1),
        ("k = 3\nthird = 1.0 / k\nA[0] *= third", 1 / 3),
        ("h = 1.0 / (n + 6)\nA[0] = T.sqrt(h)", math.sqrt(1 / 7)),
        ("w = 0.1 if n > 0 else 0.2\nA[0] *= w", 0.1),
        ("A[0] = T.Cast('float64', T.max(n * 0.1, 0.01))", 0.1),
        ("k: T.int32 = 3\nh = k * 0.1\nk = 5\nA[0] = h", 3 * 0.1),
        ("h = n * 0.1\nA[0] = T.float32(h)\nA[0] -= h", float(np.float32(0.1)) - 0.1),
        ("h: T.float32 = 0.1\nA[0] = h", float(np.float32(0.1))),
    ],
)
def test_a_float_that_was_given_no_type_loses_no_digits_in_float64(body, want):
    def check(got):
        assert got[0][0] == want

    check_every_stage(function('A: T.Tensor((n,), "float64")', body), lambda: [np.ones(1)], check)


def fused(a, b, c):
    """`a * b + c` in exact fractions, rounded once."""
    if not all(np.isfinite(float(each)) for each in (a, b, c)):
        return type(a)(float(c) if np.isfinite(float(a)) and np.isfinite(float(b)) else a * b + c)
    if not (exact := Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))):
        return type(a)(float(a) * float(b) + float(c))
    info, size = ml_dtypes.finfo(type(a)), abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (
        max(exponent - (size < Fraction(2) ** exponent), info.minexp) - info.nmant
    )
    size = round(size / unit) * unit
    return type(a)((math.inf if size > float(info.max) else float(size)) * (1 if exact > 0 else -1))


def hard_operands(dtype, count):
    """Ties that a tiny addend breaks, cancellations, and both ends of the range."""
    rng, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    bits = rng.integers(0, 256, (3, count * dtype.itemsize), np.uint8)
    a, b, c = bits.view(dtype).copy()
    near = slice(count // 2)
    a[near] = 1 + rng.integers(0, 64, count // 2) * float(info.eps)
    b[near] = rng.choice([1.5, -1.5, 3.0, 1 + float(info.eps)], count // 2)
    c[near] = rng.choice([1.0, -1.0, 0.0], count // 2) * float(info.smallest_subnormal)
    c[::3] = -(a * b)[::3]
    a[-4:], c[-6:-2] = [math.inf, 0.0, -0.0, math.nan], [math.inf, -math.inf, -math.inf, -0.0]
    return a, b, c


@pytest.mark.parametrize("device", [*DEVICES, "host"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_product_and_a_sum_are_rounded_once(dtype, device):
    params = ", ".join(f'{name}: T.Tensor((n,), "{dtype}")' for name in "ABC")
    update = "C[i] = A[i] * B[i] + C[i]"
    program = function(params, f"for i in range(n):\n  {update}")
    if device in ("sim", "ptx"):
        program = kernel(params, f'i = T.cuda.thread_idx("x")\n{update}', block=192)
    with np.errstate(all="ignore"):
        a, b, c = hard_operands(numpy_type(ir.as_dtype(dtype)), 192)
        want = np.float64([*map(fused, a, b, c)])
        run_clean(program, [a, b, c], device.replace("host", "sim"))
        assert_same_values([np.float64(c)], [want])


def test_a_tie_is_noticed_even_if_it_is_the_only_one():
    dtype = np.dtype("float32")
    with np.errstate(all="ignore"):
        a, b, c = hard_operands(dtype, 192)
        # Just under halfway between two subnormals, by less than a float64 can hold.
        a[0], b[0], c[0] = 2.0**-75 * (1 + 2**-23), 2.0**-75 * (1 - 2**-23), 2.0**-127 + 2.0**-149
        got = [fma(*each) for each in zip(a[:, None], b[:, None], c[:, None], strict=True)]
        assert_same_values([np.ravel(got)], [np.array([*map(fused, a, b, c)])])


FORMS = {
    "x * y - z": True,
    "z - x * y": True,
    "-(x * y) + z": True,
    "named - z": True,
    "x * y - y * x": True,
    "stored - z": False,  # which is also needed rounded
    "(x * y if True else z) - z": True,
    "(x * y if n > -1 else z) - z": False,  # and still so once `simplify` has chosen
}


@pytest.mark.parametrize("fuses", [True, False])
@pytest.mark.parametrize("device", DEVICES)
def test_every_stage_and_device_fuses_the_same_products(device, fuses):
    body = [f'T.func_attr({{"tirx.fuse_multiply_add": {fuses}}})', "x, y, z = A[0], A[0], A[1]"]
    body += ["named, stored = A[0] * y, y * A[0]", "A[0] = stored"]
    body += [f"A[{at}] = {form}" for at, form in enumerate(FORMS, 2)]
    program = built(device, 'A: T.Tensor((n,), "float32")', "\n".join(body))
    x = np.float32(1 + 2**-12)  # whose square loses 2 ** -24

    def args():
        return [np.float32([x, x * x, *[9] * len(FORMS)])]

    def check(got):
        assert abs(got[0][2:]).tolist() == [2**-24 * (fuses and each) for each in FORMS.values()]

    check(run_clean(program, args(), device))
    if device == "sim":
        check_every_stage(program, args, check)


def test_the_assembler_fuses_nothing_by_itself():
    body = "T.ptx.mul.f32(A[2], A[0], A[1])\nT.ptx.add.f32(A[2], A[2], A[3])\nA[4] += A[0] * A[3]"
    sass = tirx.compile(kernel('A: T.Tensor((5,), "float32")', body, block=1)).source("sass")
    assert [sass.count(name) for name in ("FMUL", "FADD", "FFMA")] == [1, 1, 1]
