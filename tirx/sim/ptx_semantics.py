"""What the instructions of the PTX table compute.

Results are exact to the bit where the ISA defines them, apart from which NaN comes out. An
approximate instruction gives the correctly rounded result, which is within its stated error.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith import arrays, rounding
from tirx.arith.arrays import Values, in_double, numpy_type
from tirx.backend.cuda.ptx.entry import Modifiers
from tirx.backend.cuda.ptx.forms import PtxOp
from tirx.backend.cuda.ptx.registers import accepted_dtypes
from tirx.diagnostics import error
from tirx.sim.expressions import ExprLoader, Value, semantics
from tirx.sim.machine import Group

Meaning = Callable[..., Values]  # of the modifiers and one array for each source


def _mode(m: Modifiers) -> str:
    return m["rnd"] if m.get("rnd") in ("rz", "rm", "rp") else "rn"


def _extreme(pick: Callable[[Values, Values], Values]) -> Meaning:
    def meaning(m: Modifiers, *sources: Values) -> Values:
        result = reduce(pick, map(np.abs, sources) if m.get("abs") else sources)
        if m.get("xorsign"):
            result = np.where(np.signbit(sources[0]) ^ np.signbit(sources[1]), -result, result)
        if m.get("nan"):
            result = np.where(
                reduce(np.logical_or, map(np.isnan, sources)), result.dtype.type(np.nan), result
            )
        return result

    return meaning


def _approximately(function: Callable[[Values], Values]) -> Meaning:
    return lambda m, a: in_double(function)(a)


_FLOATING: dict[str, Meaning] = {
    "add": lambda m, a, b: rounding.add(a, b, _mode(m)),
    "sub": lambda m, a, b: rounding.add(a, -b, _mode(m)),
    "mul": lambda m, a, b: rounding.multiply(a, b, _mode(m)),
    "fma": lambda m, a, b, c: rounding.fma(a, b, c, _mode(m)),
    "mad": lambda m, a, b, c: rounding.fma(a, b, c, _mode(m)),
    "div": lambda m, a, b: rounding.divide(a, b, _mode(m)),
    "rcp": lambda m, a: rounding.divide(np.ones_like(a), a, _mode(m)),
    "sqrt": lambda m, a: rounding.sqrt(a, _mode(m)),
    "abs": lambda m, a: np.abs(a),
    "neg": lambda m, a: -a,
    "copysign": lambda m, a, b: np.copysign(b, a),
    "min": _extreme(arrays.minimum),
    "max": _extreme(arrays.maximum),
    "rsqrt": _approximately(lambda a: 1 / np.sqrt(a)),
    "sin": _approximately(np.sin),
    "cos": _approximately(np.cos),
    "lg2": _approximately(np.log2),
    "ex2": _approximately(np.exp2),
    "tanh": _approximately(np.tanh),
}


def _flushed(values: Values) -> Values:
    """Subnormal numbers become zero, and keep their sign."""
    smallest = {"float16": 2.0**-14, "float64": 2.0**-1022}.get(values.dtype.name, 2.0**-126)
    return np.where(np.abs(values) < smallest, np.copysign(np.zeros_like(values), values), values)


def _floating(
    meaning: Meaning, m: Modifiers, sources: list[Values], dtype: np.dtype[Any]
) -> Values:
    flush = _flushed if m.get("ftz") else np.asarray
    result = flush(meaning(m, *map(flush, sources)))
    zero, one = dtype.type(0), dtype.type(1)
    if m.get("sat"):  # NaN becomes 0
        return arrays.minimum(arrays.maximum(result, zero), one)
    return (
        np.where(np.isnan(result), result, arrays.maximum(result, zero))
        if m.get("relu")
        else result
    )


def _part(m: Modifiers, product: Values) -> Values:
    return product >> int(m["type"][1:]) if m["mode"] == "hi" else product


def _product24(m: Modifiers, a: Values, b: Values) -> Values:
    sign = 1 << 23 if m["type"] == "s32" else 0
    product = ((a + sign) % 2**24 - sign) * ((b + sign) % 2**24 - sign)
    return product >> 16 if m["mode"] == "hi" else product


def _quotient(a: Values, b: Values) -> Values:
    """Dividing by zero gives a value that depends on the machine; here it is all ones."""
    size = abs(a) // np.where(b == 0, 1, abs(b))
    return np.where(b == 0, -1, np.where((a < 0) == (b < 0), size, -size))


# On unbounded integers; the result is then clamped or wrapped.
_INTEGER: dict[str, Meaning] = {
    "add": lambda m, a, b: a + b,
    "sub": lambda m, a, b: a - b,
    "mul": lambda m, a, b: _part(m, a * b),
    "mad": lambda m, a, b, c: _part(m, a * b) + c,
    "mul24": _product24,
    "mad24": lambda m, a, b, c: _product24(m, a, b) + c,
    "sad": lambda m, a, b, c: abs(a - b) + c,
    "div": lambda m, a, b: _quotient(a, b),
    "rem": lambda m, a, b: a - _quotient(a, b) * b,
    "abs": lambda m, a: abs(a),
    "neg": lambda m, a: -a,
    "min": lambda m, a, b: np.minimum(a, b),
    "max": lambda m, a, b: np.maximum(a, b),
}


def _integer(meaning: Meaning, m: Modifiers, sources: list[Values], dtype: np.dtype[Any]) -> Values:
    fits = dtype.itemsize < 8 and m["type"] != "u32"  # any product of these fits int64
    result = meaning(m, *(each.astype(np.int64 if fits else object) for each in sources))
    if m.get("sat"):
        result = np.clip(result, np.iinfo(dtype).min, np.iinfo(dtype).max)
    if m.get("relu"):
        result = np.maximum(result, 0)
    return (result & (1 << 8 * dtype.itemsize) - 1).astype(f"u{dtype.itemsize}").view(dtype)


@semantics(PtxOp)
def _instruction(loader: ExprLoader, call: ir.Call) -> Value:
    assert isinstance(call.op, PtxOp)
    form, destination = call.op.form, call.args[0]
    # A packed type is computed as twice as many elements of its half.
    types = [
        numpy_type(accepted_dtypes(each.removesuffix("x2"))[-1]) for each in form.operand_types
    ]
    compute, table = (_integer, _INTEGER) if types[0].kind in "iu" else (_floating, _FLOATING)
    if (meaning := table.get(form.entry.mnemonic)) is None:
        raise error("not-supported", f"the simulator cannot run `{form.opcode}`", call.loc)
    assert isinstance(destination, ir.AddressOf)
    sources, store = [loader.value(arg) for arg in call.args[1:]], loader.store(destination)
    modifiers, stored = form.modifiers, numpy_type(destination.dtype)

    def run(group: Group) -> None:
        values = [np.ascontiguousarray(group.spread(source(group))) for source in sources]
        typed = [each.view(ty) for each, ty in zip(values, types[1:], strict=True)]
        store(group, compute(meaning, modifiers, typed, types[0]).view(stored))

    return run
