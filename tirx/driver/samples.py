"""Inputs that nobody had to pass: the file's example, or random ones."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.analysis.handles import handles_of
from tirx.arith import evaluate
from tirx.arith.arrays import cast, numpy_type
from tirx.diagnostics import TirxError, error, nearest
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.arguments import bad_argument, required_strides
from tirx.driver.arrays import array_of, copies, strided
from tirx.driver.tolerance import Tolerance, require_valid, tolerance_for
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.layout import storage_size
from tirx.transform.pipeline import in_core_language
from tirx.transform.split_elements import of_lanes

SEED = 0
DEFAULT_SIZE = 100  # not a multiple of a warp, so that a missing guard shows
_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Sample:
    """Arguments, with what some of them should hold afterwards, by position."""

    args: Sequence[Any]
    origin: str
    expected: Mapping[int, Any] = field(default_factory=dict)
    rtol: float | None = None  # by default, from the dtypes
    atol: float | None = None

    def __post_init__(self) -> None:
        require_valid("rtol", self.rtol)
        require_valid("atol", self.atol)
        for position, want in self.expected.items():
            if not _holds_numbers(want):
                message = f"what is expected of argument {position} is not an array of numbers"
                raise error("bad-argument", message)

    def tolerance(self, position: int) -> Tolerance | None:
        """None for a tensor that has to be exactly right."""
        got, want = np.asarray(self.args[position]), np.asarray(self.expected[position])
        others = (arg for at, arg in enumerate(self.args) if at not in self.expected)
        inputs = (arg for arg in map(array_of, others) if isinstance(arg, np.ndarray))
        return tolerance_for(got, want, inputs, self.rtol, self.atol)

    def wrong(self, position: int) -> Any:
        """A flag for each element that is not as expected; None if even the shape is not."""
        got, want = np.asarray(self.args[position]), np.asarray(self.expected[position])
        if got.shape != want.shape:
            return None
        if (allowed := self.tolerance(position)) is None:
            return got != want
        got, want = got.astype(np.float64), want.astype(np.float64)
        return ~np.isclose(got, want, allowed.rtol, allowed.atol, equal_nan=True)

    def mismatch(self, position: int) -> str | None:
        """How an argument differs from what was expected, if it does."""
        got, want = np.asarray(self.args[position]), np.asarray(self.expected[position])
        if (wrong := self.wrong(position)) is None:
            return f"has shape {got.shape}, but the expected result has {want.shape}"
        if not wrong.any():
            return None
        at = tuple(int(index) for index in np.argwhere(wrong)[0])
        first = f"at {list(at)} it is {element_text(got[at])}, not {element_text(want[at])}"
        return f"differs in {int(wrong.sum()):,} of {wrong.size:,} elements: {first}"


def _holds_numbers(value: Any) -> bool:
    with suppress(TypeError, ValueError):
        return np.asarray(value).dtype.kind in "biufV"  # NumPy files narrow floats under "V"
    return False


def element_text(element: Any) -> str:
    """With enough digits that two different elements of one type never read the same."""
    if element.dtype.kind in "iu" or element.itemsize > 8:
        return str(element)
    return repr(float(element)) if element.itemsize == 8 else f"{float(element):.9g}"


def from_example(example: Callable[..., Any], names: Mapping[str, Any]) -> Sample:
    """`example(rng)` gives the arguments, or `(arguments, {position: expected})`."""
    try:
        made = example(np.random.default_rng(SEED))
        has_answers = isinstance(made, tuple) and len(made) == 2 and isinstance(made[1], Mapping)
        args, expected = (list(made[0]), made[1]) if has_answers else (list(made), {})
    except Exception as problem:
        raise TirxError(*diagnose(problem, None)) from None
    if stray := [key for key in expected if key not in range(len(args))]:
        raise error(
            "bad-argument", f"`example` expects a result at {stray[0]!r}, which is no argument"
        )
    tolerances = {name.lower(): names[name] for name in ("RTOL", "ATOL") if name in names}
    return Sample(args, "the file's example", expected, **tolerances)


def expecting(sample: Sample, module: ir.IRModule, function: Callable[..., Any]) -> Sample:
    """`function` gives an array for each written tensor: alone, in a tuple, or in a dict."""
    module = in_core_language(module)
    names = [param.name for param in module.entry.params]
    written = written_tensors(module.entry, module)
    outputs = [param.name for param in module.entry.params if param in written]
    try:
        given = function(*copies(sample.args))
    except Exception as problem:
        raise TirxError(*diagnose(problem, None)) from None
    if not isinstance(given, Mapping):
        values = given if isinstance(given, tuple) else (given,)
        given = (
            dict(zip(outputs, values, strict=True)) if len(values) == len(outputs) else {"": None}
        )
    if not given.keys() <= set(names) or any(value is None for value in given.values()):
        raise error(
            "bad-call", f"`expect` has to return an array for each of: {', '.join(outputs)}"
        )
    return replace(sample, expected={names.index(name): value for name, value in given.items()})


def named_size(text: str) -> tuple[str, float]:
    """The argument of `--size`."""
    name, _, value = text.partition("=")
    for kind in (int, float):
        with suppress(ValueError):
            return name, kind(value)
    raise ArgumentTypeError(f"write NAME=NUMBER, such as n=1000, not {text!r}")


def at_random(function: ir.Function, sizes: Mapping[str, float]) -> Sample:
    """Random arrays. `sizes` sets dynamic sizes and scalar parameters by name."""
    handles = handles_of(function)  # for which None will do
    for pointer in (each for each in function.pointers if each not in handles):
        hint = "a function `example(rng)` in the file can give the arguments"
        kind = "a tensor map" if pointer.dtype is TENSOR_MAP else "a pointer"
        raise bad_argument(pointer, f"is {kind}, so no input can be made up for it", hint)
    rng = np.random.default_rng(SEED)
    params = tuple(param for param in function.params if param not in handles)
    scalars = [p for p in params if not isinstance(p, ir.Tensor) and p.ty is not ir.VOID]
    scalars += function.replace(params=params).dynamic_vars
    strides = function.free_strides
    scalars = [var for var in scalars if var not in strides]
    if unknown := sizes.keys() - {var.name for var in scalars}:
        name = min(unknown)
        hint = nearest(name, [var.name for var in scalars])
        raise error("bad-argument", f"`{function.name}` has no size or scalar `{name}`", help=hint)
    tensors = [param for param in params if isinstance(param, ir.Tensor)]
    extents = {var for tensor in tensors for var in ir.free_vars(tensor.ty)}
    values: dict[ir.Var, Any] = {}
    for var in scalars:
        value = values[var] = sizes.get(var.name, DEFAULT_SIZE if var in extents else 1)
        if var in extents and not (isinstance(value, int) and 0 <= value <= var.dtype.highest):
            raise error("bad-argument", f"the size `{var}` cannot be {value}")
    chosen = ", ".join(f"{var} = {values[var]}" for var in scalars)
    values |= {var: evaluate(dense, values) for var, dense in strides.items()}
    values |= {tensor: _random_array(tensor, values, rng) for tensor in tensors}
    return Sample(
        [values.get(p) for p in function.params], "random" + f", with {chosen}" * bool(chosen)
    )


def _random_array(tensor: ir.Tensor, values: Mapping[ir.Var, int], rng: Any) -> Any:
    tensor = of_lanes(tensor) if tensor.dtype.lanes > 1 else tensor

    def known(expr: ir.Expr) -> int:
        return max(evaluate(expr, values) or 0, 0)

    count, dtype = known(storage_size(tensor.ty, ir.INT64)), numpy_type(tensor.dtype)
    if count * dtype.itemsize > _MOST_BYTES:
        message = f"`{tensor}` has {count:,} elements, too many to fill at random"
        raise error("too-large", message, tensor.loc)
    # Small positive integers are the likeliest to be valid as indices and as divisors.
    flat = (
        rng.standard_normal(count, np.float32)
        if tensor.dtype.is_float
        else rng.integers(1, 4, count)
    )
    flat = cast(flat, tensor.dtype) if tensor.dtype.is_narrow_float else flat
    shape, strides = [known(extent) for extent in tensor.shape], required_strides(tensor)
    if strides is None:
        return flat.astype(dtype)[: np.prod(shape, dtype=int)].reshape(shape)
    steps = [known(stride) * dtype.itemsize for stride in strides]
    return strided(flat.astype(dtype), shape, steps)
