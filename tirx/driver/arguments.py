"""Checks a call's arguments against a function's parameters, before anything is written."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import c_void_p
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, combinations
from numbers import Integral, Real
from typing import Any

import numpy as np

from tirx import ir
from tirx.analysis import written_tensors
from tirx.analysis.handles import handles_of
from tirx.arith import evaluate
from tirx.arith.arrays import numpy_type
from tirx.diagnostics import TirxError, error
from tirx.driver import packing, pointers
from tirx.driver.arrays import address, downloaded, is_array, is_on_gpu, strided, upload
from tirx.driver.dlpack import row_major, shared
from tirx.ir import INT64, Tensor, Var
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.function import LOADED_MAPS
from tirx.ir.layout import keeps_axes, layout_of, storage_size
from tirx.sim.launcher import Pointer
from tirx.sim.ptx.tensor_maps import TensorMap

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Arguments:
    # A tensor's storage as a flat array, on the host or a GPU; a `Pointer`; or a number.
    values: dict[Var, Any]
    written: set[Tensor]
    twins: dict[Tensor, Tensor]  # a parameter that is the same array as an earlier one
    unpacked: dict[Tensor, Any]  # arrays of 4-bit floats, of which `values` has a packed copy
    may_alias: bool  # two parameters lead to the same memory

    @property
    def arrays(self) -> dict[Tensor, Any]:
        tensors = ((var, each) for var, each in self.values.items() if isinstance(var, Tensor))
        return {tensor: each for tensor, each in tensors if not isinstance(each, Pointer)}

    @contextmanager
    def staged(self, is_usable: Any, bring: Any, put_back: Any) -> Iterator[dict[Var, Any]]:
        """The values, with a copy in place of any array that a device cannot use as it is."""
        values = dict(self.values)
        for var, array in self.arrays.items():
            if not is_usable(var, array):
                values[var] = values[self.twins[var]] if var in self.twins else bring(array)
        yield values
        for tensor in self.written:
            if tensor in values and values[tensor] is not self.values[tensor]:
                put_back(self.values[tensor], values[tensor])

    def unpack(self) -> None:
        """After a run, give the caller's arrays what was written to their packed copies."""
        for tensor in self.written & self.unpacked.keys():
            packing.unpack(self.values[tensor], self.unpacked[tensor])

    @contextmanager
    def on_host(self) -> Iterator[dict[Var, Any]]:
        def put_back(original: Any, copy: Any) -> None:
            upload(original, copy) if is_on_gpu(original) else np.copyto(original, copy)

        with self.staged(
            lambda _, array: not is_on_gpu(array) and array.flags.aligned,
            lambda array: downloaded(array) if is_on_gpu(array) else array.copy(),
            put_back,
        ) as values:
            yield values
        self.unpack()


def bad_argument(var: Var, problem: str, help: str = "") -> TirxError:
    return error(
        "bad-argument", f"`{var.name}` {problem}", help=help, related=[(var.loc, "declared here")]
    )


def require_runnable(function: ir.Function) -> None:
    odd = (p for p in function.params if isinstance(p.ty, ir.PointerType) or p.dtype.lanes > 1)
    if function.returns is not ir.VOID or (param := next(odd, None)) is not None:
        does = "returns a value" if function.returns is not ir.VOID else f"takes `{param}`"
        message = f"`{function.name}` {does}, so only TIRx can call it"
        raise error("bad-call", message, function.loc, help="call it from another `@T.function`")


def require_count(function: ir.Function, args: Sequence[Any]) -> None:
    if len(args) != len(function.params):
        names = [param.name for param in function.params]
        missing = f"; `{names[len(args)]}` is missing" if len(args) < len(names) else ""
        count = f"{len(names)} argument{'s' * (len(names) != 1)}"
        message = f"`{function.name}` takes {count} ({', '.join(names)}), not {len(args)}{missing}"
        raise error("bad-argument", message, related=[(function.loc, "defined here")])


def bind(module: ir.IRModule, args: Sequence[Any]) -> Arguments:
    function = module.entry
    require_runnable(function)
    require_count(function, args)
    given = dict(zip(function.params, args, strict=True))
    for var in [var for var in given if var.ty is ir.VOID]:
        if given.pop(var) is not None:
            raise bad_argument(var, "was specialized to None, so it has to be None")
    pointed = {var: given.pop(var) for var in function.pointers if isinstance(var, Tensor)}
    arrays: dict[Any, Any] = {
        var: as_array(var, arg) for var, arg in given.items() if isinstance(var, Tensor)
    }
    numbers = {var: _number(var, arg) for var, arg in given.items() if var not in arrays}
    sizes = _Sizes(numbers)
    for tensor, array in arrays.items():
        sizes.learn(tensor, _outline(tensor, array))
    for var in function.free_strides:  # of axes of length 1: this is how a flat alias broadcasts
        numbers.setdefault(var, 0)
    numbers |= {size: 0 for var in pointed for size in var.shape if isinstance(size, Var)}
    for var in function.dynamic_vars:
        if var not in numbers:
            hint = "make it the whole extent of some axis, or a parameter"
            raise error("bad-argument", f"no argument gives `{var}` a value", var.loc, help=hint)
    storage = {tensor: sizes.storage(tensor, array) for tensor, array in arrays.items()}
    written = _written_by(module)
    for tensor, array in arrays.items():
        if tensor in written and not array.flags.writeable:
            raise bad_argument(tensor, "is read-only, but the function writes to it")
    places = _pointers(function, pointed, storage, written) if pointed else {}
    owners = [each.owner for each in places.values() if each.owner is not None]
    written = written | {p.owner for p in places.values() if p.owner is not None and p.writes}
    twins = _twins(module, storage, written)
    unpacked = {t: each for t, each in storage.items() if t.dtype.is_packed and each.dtype != _BYTE}
    for tensor, elements in unpacked.items():
        storage[tensor] = storage[twins[tensor]] if tensor in twins else packing.packed(elements)
    for var, (owner, offset, *_) in places.items():
        if owner is not None and var.shape and isinstance(size := var.shape[0], Var):
            numbers[size] = 8 * (storage[owner].nbytes - offset) // var.dtype.bits
    may_alias = bool(twins) or len({*arrays, *owners}) < len(arrays) + len(owners)
    values = dict(chain(numbers.items(), storage.items(), places.items()))
    return Arguments(values, written, twins, unpacked, may_alias)


def _pointers(
    function: ir.Function,
    given: dict[Tensor, Any],
    storage: dict[Tensor, Any],
    written: set[Tensor],
) -> dict[Tensor, Pointer]:
    """Where each pointer and tensor map leads. `storage` gains what no tensor holds."""
    loaded = {function.params[at] for at in function.attrs.get(LOADED_MAPS, ())}
    handles = {
        var: _handle(var, given[var]) for var in _handles_of(function) if isinstance(var, Tensor)
    }
    arrays, tilings = {}, {}
    for var, arg in given.items():
        if var in handles:
            continue
        if isinstance(arg, TensorMap):
            if var.dtype is not TENSOR_MAP and LOADED_MAPS not in function.attrs:
                hint = 'declare it as `T.handle("tensormap")`'
                raise bad_argument(var, "is a pointer, so it cannot be a tensor map", hint)
            arg, tilings[var] = arg.array, arg.tiling
        elif var.dtype is TENSOR_MAP:
            problem = f"is a tensor map, so it cannot be a `{type(arg).__name__}`"
            raise bad_argument(var, problem, "pass a `tirx.TensorMap`")
        if arg is not None:
            arrays[var] = _pointee(var, arg)
    found = {var: Pointer(None, handles.get(var, 0)) for var in given}
    for var, (owner, offset) in pointers.placed(arrays, storage).items():
        writes = var in written and not (var in loaded and var in tilings)
        if writes and not (arrays[var].flags.writeable and storage[owner].flags.writeable):
            raise bad_argument(var, "is read-only, but the function writes to it")
        found[var] = Pointer(owner, offset, writes, tilings.get(var))
    return found


def _handle(var: Var, value: Any) -> int:
    """The driver's number for a stream or an event of PyTorch, CuPy, `cuda.core` or ctypes."""
    number = 0 if value is None else value
    if hasattr(value, "__cuda_stream__"):
        _, number = value.__cuda_stream__()
    elif isinstance(value, c_void_p):
        number = value.value or 0
    elif name := next((n for n in ("cuda_stream", "cuda_event", "ptr") if hasattr(value, n)), None):
        if not (number := getattr(value, name)) and name == "cuda_event":
            hint = "PyTorch makes an event when it is first used, so call its `record()` once"
            raise bad_argument(var, "is an event that does not exist yet", hint)
    if isinstance(number, bool) or not isinstance(number, Integral) or not 0 <= int(number) < 2**56:
        problem = f"is a stream or an event, so it cannot be this `{type(value).__name__}`"
        raise bad_argument(var, problem, "pass a library's object, its handle as an int, or None")
    return int(number)


def _pointee(var: Var, value: Any) -> Any:
    if not is_array(value):
        problem = f"is a pointer, so it cannot be a `{type(value).__name__}`"
        raise bad_argument(var, problem, "pass an array, or None")
    array = shared_as(var, value)
    if array.dtype.hasobject or not array.dtype.isnative or min(array.strides, default=0) < 0:
        raise bad_argument(var, "needs an array of numbers, with no negative stride")
    return array


# A program is called again and again, and these take longer than a small kernel.
@lru_cache(maxsize=32)
def _written_by(module: ir.IRModule) -> set[Tensor]:
    return written_tensors(module.entry, module)


_handles_of = lru_cache(maxsize=32)(handles_of)


@lru_cache(maxsize=256)
def _size_of(tensor: Tensor) -> ir.Expr:
    return storage_size(tensor.ty, INT64)


def _number(var: Var, value: Any) -> Any:
    dtype = var.dtype
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if not issubclass(type(value), Real if dtype.is_float else Integral):
        raise bad_argument(var, f"is {dtype}, so it cannot be a `{type(value).__name__}`")
    if not dtype.is_float and not dtype.holds(int(value)):
        raise bad_argument(var, f"is {dtype}, which cannot hold {value}")
    return dtype.round(float(value)) if dtype.is_float else int(value)


def shared_as(var: Var, value: Any) -> Any:
    try:
        return shared(value)
    except BufferError as problem:
        raise bad_argument(var, f"cannot be shared through DLPack: {problem}") from None


def as_array(tensor: Tensor, value: Any) -> Any:
    if not is_array(value):
        hint = "pass a NumPy array, or anything with DLPack, such as a PyTorch tensor"
        raise bad_argument(tensor, f"is a tensor, so it cannot be a `{type(value).__name__}`", hint)
    array = shared_as(tensor, value)
    if tensor.dtype.is_narrow_float and array.dtype == _BYTE:  # few libraries have all of those
        if tensor.dtype.is_packed:
            return array
        dtype = numpy_type(tensor.dtype)
        return replace(array, dtype=dtype) if is_on_gpu(array) else array.view(dtype)
    if array.dtype.name != tensor.dtype or not array.dtype.isnative:
        hint = "its bytes will do too, as uint8" * tensor.dtype.is_narrow_float
        raise bad_argument(tensor, f"must have dtype {tensor.dtype}, not {array.dtype}", hint)
    return array


def _outline(tensor: Tensor, array: Any) -> Any:
    """What has the shape and the strides of the tensor's elements."""
    is_packed = tensor.dtype.is_packed and array.dtype == _BYTE
    return packing.outline_of_elements(array, len(tensor.shape)) if is_packed else array


def _written(extents: Sequence[object]) -> str:
    return f"({', '.join(map(str, extents))}{',' * (len(extents) == 1)})"


def required_strides(tensor: Tensor) -> tuple[ir.Expr, ...] | None:
    """The strides that the array must have, if they are not simply row-major."""
    layout = tensor.ty.layout
    is_strided = isinstance(layout, ir.StridedLayout) and not layout.swizzle
    return layout_of(tensor.ty).strides if is_strided and keeps_axes(tensor.ty) else None


class _Sizes:
    """Gives dynamic sizes their values from the arrays, then holds every array to them."""

    def __init__(self, numbers: dict[Var, Any]) -> None:
        self.numbers = numbers
        self.sources: dict[Var, Tensor] = {}

    def learn(self, tensor: Tensor, array: Any) -> None:
        if array.ndim != len(tensor.shape):
            wanted = _written(tensor.shape)
            raise bad_argument(tensor, f"must have shape {wanted}, not {array.shape}")
        steps = (step // array.itemsize for step in array.strides)
        strides = zip(required_strides(tensor) or (), steps, array.shape, strict=False)
        known = [(stride, step) for stride, step, length in strides if length != 1]
        for var, value in (*zip(tensor.shape, array.shape, strict=True), *known):
            if isinstance(var, Var) and var not in self.numbers:
                if not 0 <= value <= var.dtype.highest:
                    hint = f'declare `T.dynamic("{var}", "int64")`' if value > 0 else ""
                    raise bad_argument(tensor, f"makes `{var}` {value}, which it cannot be", hint)
                self.numbers[var], self.sources[var] = value, tensor

    def values(self, exprs: Sequence[ir.Expr]) -> tuple[int | None, ...]:
        return tuple(evaluate(expr, self.numbers) for expr in exprs)

    def storage(self, tensor: Tensor, array: Any) -> Any:
        count = self._span(tensor, outline := _outline(tensor, array))
        return strided(array, (count if outline is array else -(-count // 2),), (array.itemsize,))

    def _span(self, tensor: Tensor, array: Any) -> int:
        """How many elements there are from the array's first to its last."""
        if array.shape != (shape := self.values(tensor.shape)):
            used = dict.fromkeys(var for extent in tensor.shape for var in ir.free_vars(extent))
            reasons = [
                f"`{var}` is {self.numbers[var]}"
                + (f", from `{self.sources[var]}`" if var in self.sources else "")
                for var in used
            ]
            if tensor.dtype.is_packed and array.dtype == _BYTE:
                reasons.append("each uint8 counts as two elements")
            raise bad_argument(
                tensor, f"must have shape {shape}, not {array.shape}", "; ".join(reasons)
            )
        special = required_strides(tensor)
        wanted = self.values(special) if special else row_major(array.shape)
        axes = list(zip(array.shape, array.strides, wanted, strict=True))
        if array.size and any(
            n > 1 and (step is None or got != step * array.itemsize) for n, got, step in axes
        ):
            got = _written([f"{step / array.itemsize:.15g}" for step in array.strides])
            hint = "" if special else "pass a contiguous array, such as `np.ascontiguousarray(x)`"
            raise bad_argument(tensor, f"must have strides {wanted}, in elements, not {got}", hint)
        span = sum((n - 1) * got for n, got, _ in axes) // array.itemsize + 1 if array.size else 0
        needed = evaluate(_size_of(tensor), self.numbers) if array.size else 0
        if needed is None or needed > span or any(n > 1 and got < 0 for n, got, _ in axes):
            raise bad_argument(tensor, "has a layout that reaches outside its array")
        return int(span)


def _twins(
    module: ir.IRModule, storage: dict[Tensor, Any], written: set[Tensor]
) -> dict[Tensor, Tensor]:
    """Arrays that are one and the same. Other overlaps with a written array may be refused."""
    function = module.entry
    twins: dict[Tensor, Tensor] = {}
    launches = ir.contains(function, ir.DeviceEntry | ir.Launch)
    spans = {
        tensor: (address(array), address(array) + array.nbytes) for tensor, array in storage.items()
    }
    for first, second in combinations(storage, 2):
        (a, a_end), (b, b_end) = spans[first], spans[second]
        if max(a, b) >= min(a_end, b_end) or not {first, second} & written:
            continue
        if function.attrs.get("tirx.noalias"):
            raise bad_argument(second, f"overlaps `{first}`, but the function says `tirx.noalias`")
        if spans[first] == spans[second] and first.dtype is second.dtype:
            twins.setdefault(second, first)
        elif launches:
            hint = "a kernel's arrays are either separate or the very same"
            raise bad_argument(second, f"overlaps a part of `{first}`", hint)
    return twins
