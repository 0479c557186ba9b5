"""Other libraries' tensors, through DLPack.

NumPy's own `from_dlpack` has no bfloat16 or float8, and takes nothing that is on a GPU.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from dataclasses import dataclass, field, replace
from math import prod
from types import SimpleNamespace
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of the narrow floats)
import numpy as np

from tirx.sim.core.values import Values

CPU, CUDA = 1, 2
_ON_HOST, _ON_GPU = (CPU, 3), (CUDA, 13)  # the others are pinned and managed memory
_LEGACY_STREAM = 1  # DLPack's number for the default stream
_READ_ONLY = 1

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_FLOAT8 = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split()
_NAMED = {6: "bool"} | {code: f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)}


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("header", c_void_p * 3), ("flags", c_uint64), ("tensor", DLTensor))


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def opened(capsule: object) -> tuple[DLTensor, bool]:
    """The description in a capsule, in place, and whether its memory may be written."""
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_pointer_in(capsule, name))
        return versioned.tensor, not versioned.flags & _READ_ONLY
    return DLTensor.from_address(_pointer_in(capsule, b"dltensor")), True


def row_major(shape: Sequence[int], itemsize: int = 1) -> tuple[int, ...]:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class GpuArray:
    """A tensor in a GPU's memory, described in the words of a NumPy array."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype[Any]
    gpu: int
    stream: int = 0  # the current one of the library that it came from
    is_writeable: bool = True
    owner: object = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def flags(self) -> Any:
        axes = zip(self.shape, self.strides, row_major(self.shape, self.itemsize), strict=True)
        is_packed = not self.size or all(n == 1 or got == wanted for n, got, wanted in axes)
        return SimpleNamespace(c_contiguous=is_packed, writeable=self.is_writeable)

    def __getitem__(self, cuts: tuple[slice, ...]) -> GpuArray:
        shape, strides, address = list(self.shape), list(self.strides), self.address
        for axis, cut in enumerate(cuts):
            taken = range(shape[axis])[cut]
            address += taken.start * strides[axis]
            shape[axis], strides[axis] = len(taken), strides[axis] * taken.step
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def gpu_index(value: Any) -> int | None:
    """Which GPU an argument is on, if it is a tensor on one."""
    if isinstance(value, GpuArray):
        return value.gpu
    if is_torch(value):
        return value.get_device() if value.is_cuda else None
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    with suppress(BufferError, RuntimeError, TypeError, ValueError):  # `shared` says what is wrong
        kind, index = value.__dlpack_device__()
        return int(index) if kind in _ON_GPU else None
    return None


@dataclass(frozen=True)
class Library:
    """One whose current stream we can ask for, and whose tensors we can read without DLPack."""

    module: str
    tensor_class: str
    stream: Callable[[int], int]  # for a GPU's index
    read: Callable[[Any], tuple[Hashable, int]]  # a tensor's type, layout and GPU; and its address


_LIBRARIES = (
    Library(
        "torch",
        "Tensor",
        lambda gpu: sys.modules["torch"]._C._cuda_getCurrentRawStream(gpu),
        lambda x: ((x.dtype, x.shape, x.stride(), x.get_device()), x.data_ptr()),
    ),
    Library(
        "cupy",
        "ndarray",
        lambda gpu: sys.modules["cupy"].cuda.get_current_stream(gpu).ptr,
        lambda x: ((x.dtype, x.shape, x.strides, x.data.device_id), x.data.ptr),
    ),
    Library(
        "tvm_ffi",
        "Tensor",
        lambda gpu: (ffi := sys.modules["tvm_ffi"]).get_raw_stream(ffi.device("cuda", gpu)) or 0,
        lambda x: ((x.dtype, x.shape, x.strides, x.__dlpack_device__()), x.data_ptr()),
    ),
)


def library_of(value: object) -> Library | None:
    for library in _LIBRARIES:
        if isinstance(value, getattr(sys.modules.get(library.module), library.tensor_class, ())):
            return library
    return None


def shared(value: Any) -> Values | GpuArray:
    """An array over the same memory. What cannot be shared raises `BufferError`."""
    if isinstance(value, np.ndarray | GpuArray):
        return value
    try:
        return _imported(value)
    except (RuntimeError, TypeError, ValueError) as problem:
        raise BufferError(problem) from None


def _imported(value: Any) -> Values | GpuArray:
    gpu, library = gpu_index(value), library_of(value)
    if is_torch(value):  # its `__dlpack__` refuses parameters, and all GPUs but the current one
        capsule = sys.modules["torch"].utils.dlpack.to_dlpack(value.detach())
    else:
        # Where we cannot ask for a library's stream, it makes the default one wait for its own.
        options = {} if gpu is None else {"stream": -1 if library else _LEGACY_STREAM}
        try:
            capsule = value.__dlpack__(max_version=(1, 1), **options)
        except TypeError:  # as the standard has it, for a library from before version 1
            capsule = value.__dlpack__(**options)
    tensor, is_writeable = opened(capsule)
    dtype, shape = _dtype(tensor), tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else row_major(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    address = (tensor.data or 0) + tensor.byte_offset
    if gpu is not None:
        stream = library.stream(gpu) if library else 0
        return GpuArray(address, shape, strides, dtype, gpu, stream, is_writeable, capsule)
    if tensor.device_type not in _ON_HOST:
        raise BufferError("it is neither on the host nor on an NVIDIA GPU")
    if not prod(shape):
        return np.empty(shape, dtype)
    return _host_array(address, shape, strides, dtype, is_writeable, capsule)


def _host_array(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    is_writeable: bool,
    owner: object,
) -> Values:
    interface = {
        "version": 3,
        "data": (address, not is_writeable),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{dtype.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)


def _dtype(tensor: DLTensor) -> np.dtype[Any]:
    if tensor.lanes == 1 and tensor.bits >= 8:
        if tensor.code in _NAMED:
            return np.dtype(_NAMED[tensor.code])
        if tensor.code in _KINDS:
            return np.dtype(f"{_KINDS[tensor.code]}{tensor.bits}")
    if tensor.lanes * tensor.bits == 8:  # such as a pair of 4-bit floats
        return np.dtype(np.uint8)
    raise BufferError(f"its elements are {tensor.lanes} of {tensor.bits} bits, which we lack")


def exported(array: GpuArray, element: tuple[int, int, int]) -> object:
    """A capsule for the memory, which it does not keep alive. `element` is code, bits and lanes."""
    # NumPy's capsule brings room for the shape and the strides, and frees that again.
    template = np.lib.stride_tricks.as_strided(np.zeros(1), (2,) * array.ndim, (0,) * array.ndim)
    capsule = template.__dlpack__()
    tensor, _ = opened(capsule)
    tensor.data, tensor.device_type, tensor.device_id = array.address, CUDA, array.gpu
    tensor.code, tensor.bits, tensor.lanes = element
    for axis, (extent, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        tensor.shape[axis], tensor.strides[axis] = extent, stride // array.itemsize
    return capsule
