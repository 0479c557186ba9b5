"""How far a result may be from the expected one."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tirx.diagnostics import error
from tirx.ir.dtype import NARROW_FLOAT_NAMES, as_dtype

# For each float type: the error allowed as a share of the element, and as a share of a typical
# element. A sum whose terms cancel is small, but it keeps the rounding errors of its terms.
_SHARES = {
    "float64": (1e-9, 1e-9),
    "float32": (1e-4, 3e-5),
    "float16": (4e-3, 2e-2),
    "bfloat16": (1.6e-2, 8e-2),
}
# A narrow float may be off by one step. With fewer digits than e5m2 has, a step is too much.
_SHARES |= {
    str(dtype): (2.0 ** (1 - dtype.significant_bits), 0.02)
    for dtype in map(as_dtype, NARROW_FLOAT_NAMES)
    if dtype.significant_bits >= 3
}


@dataclass(frozen=True)
class Tolerance:
    """An element may be off by `atol + rtol * abs(expected)`."""

    rtol: float
    atol: float

    def __str__(self) -> str:
        return f"rtol {self.rtol:.3g}, atol {self.atol:.3g}"


def require_valid(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Real) and float(value) >= 0):
        raise error("bad-argument", f"`{name}` has to be a number from 0 up, not {value!r}")


def tolerance_for(
    got: Any, want: Any, inputs: Iterable[Any], rtol: float | None, atol: float | None
) -> Tolerance | None:
    """What the user has not set comes from the dtypes. None if the two must be equal."""
    if got.dtype.name not in _SHARES:
        return None
    # A result is no better than what it was computed in, and nothing is computed in 8 bits.
    types = [got.dtype, *(each.dtype for each in (want, *inputs) if each.itemsize > 1)]
    of_element, of_typical = max(_SHARES[each.name] for each in types if each.name in _SHARES)
    if rtol is None:
        rtol = of_element
    else:
        of_typical = rtol
    if atol is None:
        underflow = _smallest_step(got.dtype) if rtol else 0.0
        atol = max(of_typical * _typical_size(want), underflow)
    return Tolerance(float(rtol), float(atol))


def _typical_size(values: Any) -> float:
    """The median, so that a few large elements do not hide errors in all the others."""
    sizes = np.abs(values.astype(np.float64))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 1.0


def _smallest_step(dtype: np.dtype[Any]) -> float:
    """The float whose bits are those of the integer 1."""
    return float(np.ones((), f"u{dtype.itemsize}").view(dtype))
