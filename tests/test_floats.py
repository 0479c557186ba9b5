"""Conversions, constants and rounding, on every device."""

import math

import numpy as np
import pytest

from random_programs import convert
from support import check_every_stage, function, kernel, run_clean

DEVICES = ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
EDGES = [-math.inf, -4e4, -129.0, -0.9, 127.9, 255.5, 256.0, 4e4, 1e20, math.inf, math.nan, 7e4]


def built(device, params, body):
    return function(params, body) if device == "cpu" else kernel(params, body, block=1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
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
