"""Floating arithmetic and comparison."""

import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from tirx.arith import arrays, rounding
from tirx.arith.arrays import in_double, is_float
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.sim.core.values import Values
from tirx.sim.ptx.site import held_as, lanewise, packed, unpacked

Operation = Callable[..., Values]  # of the modifiers and an array for each source


def mode(m: Modifiers) -> str:
    return m["rnd"] if m.get("rnd") in ("rz", "rm", "rp") else "rn"


def _smallest_normal(values: Values) -> float:
    return {"float16": 2.0**-14, "float64": 2.0**-1022}.get(values.dtype.name, 2.0**-126)


def flushed(values: Values) -> Values:
    """Subnormal numbers become zero, and keep their sign."""
    is_tiny = np.abs(values) < _smallest_normal(values)
    return np.where(is_tiny, np.copysign(np.zeros_like(values), values), values)


def canonical(values: Values) -> Values:
    """Below 64 bits, every NaN that a GPU makes has all bits set but its sign."""
    if values.itemsize == 8 or not (is_nan := np.isnan(values)).any():
        return values
    bits = np.array((1 << 8 * values.itemsize - 1) - 1, f"u{values.itemsize}")
    return np.where(is_nan, bits, arrays.unsigned(values)).view(values.dtype)


def clamped(m: Modifiers, values: Values) -> Values:
    zero, one = values.dtype.type(0), values.dtype.type(1)
    if m.get("sat"):  # NaN becomes 0
        return np.asarray(arrays.minimum(arrays.maximum(values, zero), one))
    return (
        np.where(np.isnan(values), values, arrays.maximum(values, zero))
        if m.get("relu")
        else values
    )


def _elements(m: Modifiers, values: Values) -> Values:
    if m["type"].endswith("x2"):
        values = unpacked(values, held_as(m["type"][:-2]))
    return flushed(values) if m.get("ftz") and is_float(values) else values


def _arithmetic(meaning: Operation, keeps_nan: bool, m: Modifiers, *sources: Values) -> Values:
    values = [_elements(m, each) for each in sources]
    if "atype" in m:  # mixed precision
        values = [each.astype(np.float32) for each in values]
    result = meaning(m, *values)
    result = clamped(m, flushed(result) if m.get("ftz") else result)
    result = result if keeps_nan else canonical(result)
    return packed(result) if m["type"].endswith("x2") else result


def _extreme(pick: Callable[[Values, Values], Values]) -> Operation:
    def meaning(m: Modifiers, *sources: Values) -> Values:
        result = reduce(pick, map(np.abs, sources) if m.get("abs") else sources)
        if m.get("xorsign"):
            result = np.where(np.signbit(sources[0]) ^ np.signbit(sources[1]), -result, result)
        if m.get("nan"):
            any_nan = reduce(np.logical_or, map(np.isnan, sources))
            result = np.where(any_nan, result.dtype.type(np.nan), result)
        return result

    return meaning


def _approximately(function: Callable[[Values], Values]) -> Operation:
    return lambda m, a: in_double(function)(a)


def _fma(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    result = rounding.fma(a, b, c, mode(m))
    if m.get("oob"):  # the NaN that a tensor copy fills with
        is_outside = (arrays.unsigned(a) & 0x7FFF == 0x7FF7) | (
            arrays.unsigned(b) & 0x7FFF == 0x7FF7
        )
        result = np.where(is_outside, result.dtype.type(0), result)
    return np.asarray(result)


_MEANINGS: dict[str, Operation] = {
    "add add_half add_mixed": lambda m, a, b: rounding.add(a, b, mode(m)),
    "sub sub_half sub_mixed": lambda m, a, b: rounding.add(a, -b, mode(m)),
    "mul mul_half": lambda m, a, b: rounding.multiply(a, b, mode(m)),
    "fma fma_half fma_mixed mad": _fma,
    "div": lambda m, a, b: rounding.divide(a, b, mode(m)),
    "rcp": lambda m, a: rounding.divide(np.ones_like(a), a, mode(m)),
    "sqrt": lambda m, a: rounding.sqrt(a, mode(m)),
    "abs abs_half": lambda m, a: np.abs(a),
    "neg neg_half": lambda m, a: -a,
    "copysign": lambda m, a, b: np.copysign(b, a),
    "min min3 min_half": _extreme(arrays.minimum),
    "max max3 max_half": _extreme(arrays.maximum),
    "rsqrt": _approximately(lambda a: 1 / np.sqrt(a)),
    "sin": _approximately(np.sin),
    "cos": _approximately(np.cos),
    "sin_turns": _approximately(lambda a: np.sin(2 * np.pi * np.fmod(a, 1))),
    "cos_turns": _approximately(lambda a: np.cos(2 * np.pi * np.fmod(a, 1))),
    "lg2": _approximately(np.log2),
    "ex2 ex2_half": _approximately(np.exp2),
    "tanh tanh_half": _approximately(np.tanh),
}
for _names, _meaning in _MEANINGS.items():
    _keeps_nan = _names.startswith(("abs", "neg", "copysign"))
    lanewise(*_names.split())(partial(_arithmetic, _meaning, _keeps_nan))


def _widening(meaning: Operation, m: Modifiers, a: Values, *others: Values) -> Values:
    """On pairs of floats, of which the first pair has 16 bits each."""
    widened = unpacked(a, held_as(m["atype"][:-2])).astype(np.float32)
    result = meaning(m, widened, *(unpacked(each, held_as("f32")) for each in others))
    return packed(canonical(result))


for _names, _meaning in _MEANINGS.items():
    if _names.startswith(("add", "sub", "fma")):
        lanewise(f"{_names[:3]}_widening_pairs")(partial(_widening, _meaning))

_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _compare(m: Modifiers, a: Values, b: Values) -> Values:
    a, b, test = _elements(m, a), _elements(m, b), m["test"]
    if not is_float(a):
        return np.asarray(getattr(operator, _UNSIGNED.get(test, test))(a, b))
    unordered = np.isnan(a) | np.isnan(b)
    if test in ("num", "nan"):
        return np.asarray(unordered == (test == "nan"))
    return np.where(unordered, test.endswith("u"), getattr(operator, test[:2])(a, b))


def combined(m: Modifiers, holds: Values, other: Values | None) -> Values:
    return getattr(np, f"logical_{m['logic']}")(holds, other) if m["logic"] else holds


@lanewise("setp", "setp_half")
def _setp(m: Modifiers, a: Values, b: Values, c: Values | None = None) -> tuple[Values, ...]:
    holds = _compare(m, a, b)
    both = holds.T if holds.ndim > 1 else (holds, ~holds)
    return tuple(combined(m, each, c) for each in both)


@lanewise("set", "set_half")
def _set(m: Modifiers, a: Values, b: Values, c: Values | None = None) -> Values:
    is_pair, holds = m["type"].endswith("x2"), _compare(m, a, b)
    holds = combined(m, holds, c[:, None] if is_pair and c is not None else c)
    if "f" in m["dtype"]:
        result = holds.astype(held_as(m["dtype"].removesuffix("x2")))
    else:
        result = np.negative(holds.astype(np.int16 if is_pair else np.int32))
    return packed(result) if is_pair else result


@lanewise("set_packed")
def _set_packed(m: Modifiers, a: Values, b: Values) -> Values:
    element = held_as(m["type"][:-2])
    test = getattr(operator, _UNSIGNED.get(m["test"], m["test"]))
    return packed(-test(unpacked(a, element), unpacked(b, element)).astype(element))


@lanewise("selp")
def _selp(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    return np.where(c, a, b)


@lanewise("slct")
def _slct(m: Modifiers, a: Values, b: Values, c: Values) -> Values:
    return np.where((flushed(c) if m["ftz"] else c) >= 0, a, b)


@lanewise("testp")
def _testp(m: Modifiers, a: Values) -> Values:
    subnormal = (a != 0) & (np.abs(a) < _smallest_normal(a))
    return np.asarray(
        {
            "finite": np.isfinite(a),
            "infinite": np.isinf(a),
            "number": ~np.isnan(a),
            "notanumber": np.isnan(a),
            "normal": np.isfinite(a) & ~subnormal,  # the ISA counts zero as normal
            "subnormal": subnormal,
        }[m["test"]]
    )
