"""Checks the arguments of a launch against a kernel's parameters, and lays them out as bytes."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tirx.diagnostics import TirxError, error
from tirx.diagnostics.location import whole_line
from tirx.sim.core.allocation import host_bytes
from tirx.sim.core.values import Values
from tirx.sim.ptx.syntax import Function, Variable
from tirx.sim.ptx.tensor_maps import TensorMap

_POINTER_BYTES, _MAP_BYTES, _MAP_ALIGNMENT = 8, 128, 64

Field = bytes | Values | TensorMap  # an array stands for its address


@dataclass
class Buffer:
    """The memory of an array, or of several that overlap. Each goes by its parameter's name."""

    start: int  # addresses on the host
    end: int
    arrays: list[tuple[str, Values]] = field(default_factory=list)

    @property
    def is_writeable(self) -> bool:
        return any(array.flags.writeable for _, array in self.arrays)

    @property
    def data(self) -> Values:
        """Its bytes, in place."""
        return host_bytes(self.start, self.end - self.start)


class Arguments:
    """The values of a kernel's parameters, but for the addresses that a device gives to arrays."""

    def __init__(self, kernel: Function, args: Sequence[object], path: str) -> None:
        self.params, self.path = kernel.params, path
        if len(args) != len(kernel.params):
            wanted = "1 argument" if len(self.params) == 1 else f"{len(self.params)} arguments"
            message = f"`{kernel.name}` takes {wanted}, not {len(args)}"
            declared = [(whole_line(path, kernel.line), "defined here")]
            raise error("bad-argument", message, related=declared)
        self._stored: list[tuple[Variable, Values, TensorMap]] = []  # maps in global memory
        self.fields = [self._fields(*each) for each in zip(kernel.params, args, strict=True)]
        self.buffers = merged(
            [
                (param.name, value.array if isinstance(value, TensorMap) else value)
                for param, fields in zip(kernel.params, self.fields, strict=True)
                for value in fields.values()
                if not isinstance(value, bytes)
            ]
            + [(f"{param.name}.array", each.array) for param, _, each in self._stored]
        )

    def packed(
        self, addresses: Sequence[int], encode: Callable[[TensorMap, int], Values]
    ) -> list[bytes]:
        """Each parameter's bytes, given where each buffer is and how the device encodes a map.

        This also fills in the buffers that hold a tensor map.
        """
        moved = {
            id(array): address + array.ctypes.data - buffer.start
            for buffer, address in zip(self.buffers, addresses, strict=True)
            for _, array in buffer.arrays
        }
        for _, storage, each in self._stored:
            storage[:] = encode(each, moved[id(each.array)])
        made = []
        for param, fields in zip(self.params, self.fields, strict=True):
            data = bytearray(param.size)
            for offset, value in fields.items():
                if isinstance(value, TensorMap):
                    value = encode(value, moved[id(value.array)]).tobytes()
                elif not isinstance(value, bytes):
                    value = moved[id(value)].to_bytes(_POINTER_BYTES, "little")
                data[offset : offset + len(value)] = value
            made.append(bytes(data))
        return made

    def holds_map(self, buffer: Buffer) -> bool:
        return any(storage.ctypes.data == buffer.start for _, storage, _ in self._stored)

    def refusal(self, param: Variable, problem: str, help: str = "") -> TirxError:
        declared = [(whole_line(self.path, param.line), "declared here")]
        message = f"argument {self.params.index(param) + 1}, `{param.name}`, {problem}"
        return error("bad-argument", message, help=help, related=declared)

    def _fields(self, param: Variable, value: object) -> dict[int, Field]:
        """By their offsets in the parameter. A tuple is a struct, laid out as C does it."""
        if isinstance(value, int | float) and not isinstance(value, np.generic):
            return {0: self._number(param, value)}
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, TensorMap) and not isinstance(each.array, np.ndarray):
                raise self.refusal(param, "is a tensor map whose array is not on the host")
        if isinstance(value, TensorMap) and param.size == _POINTER_BYTES:
            self._stored.append((param, storage := np.zeros(_MAP_BYTES, np.uint8), value))
            value = storage
        if not isinstance(value, tuple) and not param.is_array:
            self._check_kind(param, value)
        fields, end, widest = {}, 0, 1
        for each in value if isinstance(value, tuple) else (value,):
            made, size, alignment = self._field(param, each)
            end += -end % alignment
            fields[end], end, widest = made, end + size, max(widest, alignment)
        if param.size not in (end, end + -end % widest):
            raise self.refusal(param, f"has {param.size} bytes, and {_named(value)} has {end}")
        return fields

    def _field(self, param: Variable, value: object) -> tuple[Field, int, int]:
        """A value, its size and its alignment."""
        match value:
            case None:
                return bytes(_POINTER_BYTES), _POINTER_BYTES, _POINTER_BYTES
            case TensorMap():
                return value, _MAP_BYTES, _MAP_ALIGNMENT
            case np.ndarray() | np.generic() if value.dtype.hasobject or not value.dtype.isnative:
                raise self.refusal(param, f"cannot have the dtype `{value.dtype}`")
            case np.ndarray():
                return value, _POINTER_BYTES, _POINTER_BYTES
            case np.generic() if not isinstance(value, str):
                return value.tobytes(), value.nbytes, value.dtype.alignment
            case bytes() | bytearray():
                return bytes(value), len(value), 1
            case ctypes.Structure():
                return bytes(value), ctypes.sizeof(value), ctypes.alignment(value)
        hint = "pass an array, None, a number, a `tirx.TensorMap`, or a struct as a tuple or bytes"
        if isinstance(value, int | float):
            hint = "a field of a struct needs a size, as in `np.int32(4)`"
        raise self.refusal(param, f"cannot be {_named(value)}", hint)

    def _check_kind(self, param: Variable, value: object) -> None:
        """`.b32` and `.b64` take any bits, and compilers pass narrow floats as integers."""
        is_float = isinstance(value, float | np.floating)
        is_wrong = param.type[0] == "f" and not is_float
        is_wrong |= is_float and param.size >= 4 and (param.type[0] in "su" or param.is_pointer)
        if is_wrong:
            raise self.refusal(param, f"is `.{param.type}`, so it cannot be {_named(value)}")

    def _number(self, param: Variable, value: float) -> bytes:
        if param.is_array or param.size > 8 or (param.is_pointer and value):
            what = "a pointer" if param.is_pointer else f"a struct of {param.size} bytes"
            raise self.refusal(param, f"is {what}, so it cannot be {_named(value)}")
        if param.type[0] == "f" and abs(value) < 2**1023:
            value = float(value)
        if isinstance(value, float):
            self._check_kind(param, value)
            if param.size < 4 and param.type != "f16":
                hint = "pass a NumPy scalar, such as `np.float16(x)`"
                raise self.refusal(
                    param, f"is `.{param.type}`, which is no one kind of float", hint
                )
            with np.errstate(over="ignore"):
                return np.array(value, f"f{param.size}").tobytes()
        bits = 8 * param.size  # compilers declare signed parameters as `.u32`
        if not -(1 << bits - 1) <= value < 1 << bits:
            raise self.refusal(param, f"is `.{param.type}`, which cannot hold {value}")
        return (value % (1 << bits)).to_bytes(param.size, "little")


def _named(value: object) -> str:
    if isinstance(value, np.ndarray):
        return "an array's address"
    return "a null pointer" if value is None else f"this `{type(value).__name__}`"


def merged(arrays: list[tuple[str, Values]]) -> list[Buffer]:
    buffers: list[Buffer] = []
    for name, array in sorted(arrays, key=lambda each: byte_bounds(each[1])[0]):
        start, end = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        if not buffers or start >= buffers[-1].end:
            buffers.append(Buffer(start, end))
        buffers[-1].end = max(buffers[-1].end, end)
        buffers[-1].arrays.append((name, array))
    return buffers
