"""CUDA's driver API on the simulated GPU, and what TVM calls of its runtime API.

Each method has the name and the parameters of a C function. It gives a status, or None for success.
"""

import ctypes
import math
import threading
from collections.abc import Callable
from ctypes import c_float, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from itertools import count
from typing import Any

from tirx.backend.cuda import driver
from tirx.backend.cuda.devices import capability_of
from tirx.backend.cuda.driver import FunctionAttribute, Status
from tirx.backend.cuda.tiling import tiling_from_driver
from tirx.diagnostics import error
from tirx.sim.core.geometry import Geometry
from tirx.sim.ptx.tensor_maps import MAP_BYTES, encode
from tirx.virtual_gpu import refusals
from tirx.virtual_gpu.device import NO_TIME, VirtualGpu
from tirx.virtual_gpu.kernels import Kernel, Module
from tirx.virtual_gpu.memory import is_on_device

_VERSION, _CONTEXT = 13000, 1
_MEMORY_IN_PROPERTIES = 288  # the offset of `totalGlobalMem`, after the name and some ids

_POINTER = c_void_p
SIGNATURES: dict[str, list[Any]] = driver.SIGNATURES | {
    "cuGetErrorString": [c_int, _POINTER],
    "cuGetProcAddress": [],
    "cuGetProcAddress_v2": [],
    "cuModuleLoadData": [_POINTER, _POINTER],
    "cuFuncGetAttribute": [_POINTER, c_int, _POINTER],
    "cudaGetDeviceCount": [_POINTER],
    "cudaGetDevice": [_POINTER],
    "cudaSetDevice": [c_int],
    "cudaDeviceGetAttribute": [_POINTER, c_int, c_int],
    "cudaGetDeviceProperties": [_POINTER, c_int],
    "cudaMemGetInfo": [_POINTER, _POINTER],
    "cudaMalloc": [_POINTER, c_size_t],
    "cudaMallocHost": [_POINTER, c_size_t],
    "cudaFree": [_POINTER],
    "cudaFreeHost": [_POINTER],
    "cudaMemcpyAsync": [_POINTER, _POINTER, c_size_t, c_int, _POINTER],
    "cudaStreamCreate": [_POINTER],
    "cudaStreamCreateWithFlags": [_POINTER, c_uint],
    "cudaEventCreate": [_POINTER],
    "cudaEventElapsedTime": [_POINTER, _POINTER, _POINTER],
    "cudaStreamBeginCapture": [],
    "cudaGetErrorName": [c_int],
    "cudaGetErrorString": [c_int],
}
_GIVE_TEXT = ("cudaGetErrorName", "cudaGetErrorString")

# With one GPU, and all work done as it is given, these have nothing to do.
_IDLE = """
    cuInit cuCtxPushCurrent_v2 cuCtxPopCurrent_v2 cuFuncSetAttribute cuStreamSynchronize
    cuStreamWaitEvent cuEventRecord cuEventSynchronize cuEventDestroy_v2 cudaStreamDestroy
    cudaStreamSynchronize cudaStreamWaitEvent cudaEventRecord cudaEventSynchronize cudaEventDestroy
    cudaGetLastError cudaPeekAtLastError
""".split()
# NVRTC asks for the first, for its cache, and does without. The others can only follow what is
# refused: a second GPU, or the capture of a graph.
_UNSUPPORTED = """
    cuGetExportTable cudaMemcpyPeerAsync cudaStreamEndCapture cudaGraphInstantiate cudaGraphLaunch
    cudaGraphDestroy cudaGraphExecDestroy
""".split()


def _put(place: int, kind: Any, value: object) -> None:
    kind.from_address(place).value = value


def _read(place: int, kind: Any, length: int) -> tuple[int, ...]:
    return tuple((kind * length).from_address(place)) if length > 0 else ()


class Functions:
    """As a library that ctypes has loaded, this has a pointer to each function as an attribute."""

    def __init__(self, pointers: dict[str, Any]) -> None:
        vars(self).update(pointers)


class CudaApi:
    def __init__(self, gpu: VirtualGpu) -> None:
        self._gpu, self._memory = gpu, gpu.memory
        self._handles = count(16)  # the lowest stand for default streams
        self._modules: dict[int, Module] = {}
        self._kernels: dict[int, Kernel] = {}
        self._pinned: dict[int, object] = {}
        self._names: dict[int, Any] = {
            s: ctypes.create_string_buffer(f"CUDA_ERROR_{s.name}".encode()) for s in Status
        }
        self._one_launch = threading.Lock()

    def functions(self) -> Functions:
        signatures = {name: list[Any]() for name in (*_IDLE, *_UNSUPPORTED)} | SIGNATURES
        return Functions({name: self._for_c(name, each) for name, each in signatures.items()})

    def _for_c(self, name: str, parameters: list[Any]) -> Any:
        method = getattr(self, name)

        def call(*args: int | None) -> int:
            try:
                return int(method(*(arg or 0 for arg in args)) or 0)  # a null pointer comes as None
            except MemoryError:
                return Status.OUT_OF_MEMORY
            except BaseException as problem:  # Ctrl-C and pytest's timeout too
                self._gpu.hold_error(problem)
                return Status.UNKNOWN

        return ctypes.CFUNCTYPE(_POINTER if name in _GIVE_TEXT else c_int, *parameters)(call)

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name not in _IDLE and name not in _UNSUPPORTED:
            raise AttributeError(name)
        return lambda *args: 0 if name in _IDLE else Status.NOT_SUPPORTED

    # The device

    def cuDriverGetVersion(self, version: int) -> None:
        _put(version, c_int, _VERSION)

    def cuGetProcAddress(self) -> int:
        """Only a library that brings CUDA's runtime or its own bindings asks for this."""
        refusals.foreign_library(self._gpu)
        return Status.NOT_SUPPORTED

    cuGetProcAddress_v2 = cuGetProcAddress

    def cudaGetErrorName(self, status: int) -> int:
        return ctypes.addressof(self._names.get(status, self._names[Status.UNKNOWN]))

    cudaGetErrorString = cudaGetErrorName

    def cuGetErrorName(self, status: int, name: int) -> None:
        _put(name, c_void_p, self.cudaGetErrorName(status))

    cuGetErrorString = cuGetErrorName

    def cudaGetDeviceCount(self, devices: int) -> None:
        _put(devices, c_int, 1)

    def cudaGetDevice(self, device: int) -> None:
        _put(device, c_int, 0)

    cuCtxGetDevice = cudaGetDevice

    def cudaSetDevice(self, device: int) -> None:
        refusals.require_only_gpu(device)

    def cuDeviceGet(self, device: int, index: int) -> None:
        refusals.require_only_gpu(index)
        _put(device, c_int, 0)

    def cuCtxGetCurrent(self, context: int, device: int = 0) -> None:
        _put(context, c_void_p, _CONTEXT)

    cuDevicePrimaryCtxRetain = cuCtxGetCurrent

    def cuDeviceGetName(self, name: int, size: int, device: int) -> None:
        _put(name, ctypes.c_char * size, self._gpu.chip.name.encode()[: size - 1])

    def cuDeviceGetAttribute(self, value: int, attribute: int, device: int) -> None:
        refusals.require_only_gpu(device)
        if attribute not in (known := self._gpu.chip.attributes):
            raise refusals.refusal(f"has no device attribute {attribute}")
        _put(value, c_int, known[attribute])

    cudaDeviceGetAttribute = cuDeviceGetAttribute

    def cudaGetDeviceProperties(self, properties: int, device: int) -> None:
        """The part that TVM reads."""
        self.cuDeviceGetName(properties, 256, device)
        _put(properties + _MEMORY_IN_PROPERTIES, c_size_t, self._gpu.chip.memory_bytes)

    # Memory

    def cudaMemGetInfo(self, free: int, total: int) -> None:
        _put(free, c_size_t, self._gpu.chip.memory_bytes - self._memory.used_bytes)
        _put(total, c_size_t, self._gpu.chip.memory_bytes)

    def cudaMalloc(self, address: int, size: int, stream: int = 0) -> None:
        if size > self._gpu.chip.memory_bytes:
            raise MemoryError
        _put(address, c_void_p, self._memory.allocate(size))

    cuMemAllocAsync = cudaMalloc

    def cudaFree(self, address: int, stream: int = 0) -> None:
        self._memory.free(address)

    cuMemFreeAsync = cudaFree

    def cudaMallocHost(self, address: int, size: int) -> None:
        room = ctypes.create_string_buffer(size + 256)
        start = ctypes.addressof(room) + -ctypes.addressof(room) % 256
        self._pinned[start] = room
        _put(address, c_void_p, start)

    def cudaFreeHost(self, address: int) -> None:
        self._pinned.pop(address, None)

    def cuMemcpyAsync(self, to: int, source: int, size: int, *_: int) -> None:
        ctypes.memmove(self._memory.on_host(to, size), self._memory.on_host(source, size), size)

    cudaMemcpyAsync = cuMemcpyAsync

    # Streams and events

    def cudaStreamCreate(self, handle: int, flags: int = 0) -> None:
        _put(handle, c_void_p, next(self._handles))

    cudaStreamCreateWithFlags = cudaEventCreate = cuEventCreate = cudaStreamCreate

    def cuEventElapsedTime(self, milliseconds: int, start: int, stop: int) -> None:
        _put(milliseconds, c_float, math.nan)

    def cudaEventElapsedTime(self, milliseconds: int, start: int, stop: int) -> None:
        """TVM would turn a NaN into a whole number of nanoseconds."""
        raise refusals.refusal("has no clock", NO_TIME)

    def cudaStreamBeginCapture(self) -> None:
        raise refusals.graphs()

    # Kernels

    def cuModuleLoadData(self, module: int, image: int, *_: int) -> None:
        if b".version" not in (text := ctypes.string_at(image)):
            hint = "build it again under `tirx sim`, which keeps its PTX"
            raise refusals.refusal("runs PTX, and this module has only machine code", hint)
        loaded = Module(text.decode(errors="replace"), self._memory)
        arch, own = loaded.syntax.target, self._gpu.chip.arch
        # What we compiled stands for a CUBIN. Other PTX is assembled for any later GPU.
        is_portable = not loaded.notes and arch[-1:].isdigit()
        if not (self._gpu.runs(arch) or (is_portable and capability_of(arch) < capability_of(own))):
            message = f"this is compiled for {arch}, and the simulated GPU is an {own}"
            raise error("bad-target", message, help="`--arch` chooses the GPU")
        self._modules[handle := next(self._handles)] = loaded
        _put(module, c_void_p, handle)

    cuModuleLoadDataEx = cuModuleLoadData

    def cuModuleUnload(self, module: int) -> None:
        unloaded = self._modules.pop(module, None)
        for handle in [h for h, kernel in list(self._kernels.items()) if kernel.module is unloaded]:
            del self._kernels[handle]

    def cuModuleGetFunction(self, function: int, module: int, name: int) -> Status | None:
        kernel = self._modules[module].kernel(ctypes.string_at(name).decode())
        if kernel is None:
            return Status.NOT_FOUND
        self._kernels[id(kernel)] = kernel
        _put(function, c_void_p, id(kernel))
        return None

    def cuFuncGetAttribute(self, value: int, attribute: int, function: int) -> None:
        if attribute != FunctionAttribute.SHARED_SIZE_BYTES:
            raise refusals.refusal(f"has no function attribute {attribute}")
        _put(value, c_int, self._kernels[function].loaded.shared_bytes)

    def cuLaunchKernelEx(self, config: int, function: int, pointers: int, extra: int) -> None:
        kernel = self._kernels[function]
        arch = kernel.module.syntax.target if self._gpu.runs_anything else self._gpu.chip.arch
        with self._one_launch:
            outcome = kernel.launch(kernel.read_arguments(pointers), geometry_at(config), arch)
        self._gpu.launched(kernel.name, *outcome)

    def cuTensorMapEncodeTiled(
        self, place: int, kind: int, rank: int, address: int, dims: int, strides: int, *rest: int
    ) -> None:
        box, steps, interleave, swizzle, _, fill = rest
        sizes = *_read(dims, c_uint64, rank), *_read(strides, c_uint64, rank - 1)
        sizes += (*_read(box, c_uint32, rank), *_read(steps, c_uint32, rank))
        try:
            tiling = tiling_from_driver((kind, interleave, swizzle, fill), sizes, address)
            if address and not is_on_device(address):
                raise ValueError("its tensor is not on the GPU")
        except ValueError as problem:
            raise error("bad-argument", f"illegal tensor map: {problem}") from None
        ctypes.memmove(place, encode(tiling, address).tobytes(), MAP_BYTES)

    def cuTensorMapEncodeIm2col(self, *_: int) -> None:
        raise refusals.refusal("takes no im2col tensor map", 'use `device="sim"`')


def geometry_at(address: int) -> Geometry:
    config = driver.LaunchConfig.from_address(address)
    x, y, z = 1, 1, 1
    for attribute in config.attributes[: config.attribute_count] if config.attribute_count else ():
        if attribute.id == driver.CLUSTER_DIMENSION:
            x, y, z = attribute.value[:3]
    return Geometry(tuple(config.grid), tuple(config.block), config.shared_bytes, (), (x, y, z))
