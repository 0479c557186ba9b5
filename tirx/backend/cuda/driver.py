"""The part of CUDA's driver API that we call, through ctypes.

`cuda-bindings` would do, but each release of PyTorch pins a version of it, and those from before
CUDA 13 bind another NVRTC than ours. The tests compare these declarations with it.
"""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import c_int, c_size_t, c_uint, c_void_p
from enum import IntEnum
from functools import cache
from typing import Any, Protocol

from tirx.diagnostics import Diagnostic

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

# Each function gives a status. Every pointer and handle is declared as `c_void_p`.
SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [c_void_p],
    "cuGetErrorName": [c_int, c_void_p],
    "cuDeviceGet": [c_void_p, c_int],
    "cuDeviceGetName": [c_void_p, c_int, c_int],
    "cuDeviceGetAttribute": [c_void_p, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [c_void_p, c_int],
    "cuCtxGetCurrent": [c_void_p],
    "cuCtxGetDevice": [c_void_p],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [c_void_p],
    "cuModuleLoadDataEx": [c_void_p, c_void_p, c_uint, c_void_p, c_void_p],
    "cuModuleUnload": [c_void_p],
    "cuModuleGetFunction": [c_void_p, c_void_p, c_void_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernelEx": [c_void_p, c_void_p, c_void_p, c_void_p],
    "cuMemAllocAsync": [c_void_p, c_size_t, c_void_p],
    "cuMemFreeAsync": [c_void_p, c_void_p],
    "cuMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_void_p],
    "cuStreamSynchronize": [c_void_p],
    "cuStreamWaitEvent": [c_void_p, c_void_p, c_uint],
    "cuEventCreate": [c_void_p, c_uint],
    "cuEventRecord": [c_void_p, c_void_p],
    "cuEventSynchronize": [c_void_p],
    "cuEventElapsedTime": [c_void_p, c_void_p, c_void_p],
    "cuEventDestroy_v2": [c_void_p],
    "cuTensorMapEncodeTiled": [c_void_p, c_int, c_uint, *[c_void_p] * 5, *[c_int] * 4],
    "cuTensorMapEncodeIm2col": [
        *(c_void_p, c_int, c_uint, *[c_void_p] * 5),
        *(c_uint, c_uint, c_void_p, *[c_int] * 4),
    ],
}


class DeviceAttribute(IntEnum):
    MAX_THREADS_PER_BLOCK = 1
    MAX_BLOCK_DIM_X = 2
    MAX_BLOCK_DIM_Y = 3
    MAX_BLOCK_DIM_Z = 4
    MAX_GRID_DIM_X = 5
    MAX_GRID_DIM_Y = 6
    MAX_GRID_DIM_Z = 7
    MAX_SHARED_MEMORY_PER_BLOCK = 8
    WARP_SIZE = 10
    MAX_REGISTERS_PER_BLOCK = 12
    CLOCK_RATE = 13
    MULTIPROCESSOR_COUNT = 16
    L2_CACHE_SIZE = 38
    MAX_THREADS_PER_MULTIPROCESSOR = 39
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81
    MAX_REGISTERS_PER_MULTIPROCESSOR = 82
    COOPERATIVE_LAUNCH = 95
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
    CLUSTER_LAUNCH = 120


class FunctionAttribute(IntEnum):
    SHARED_SIZE_BYTES = 1
    MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14


class JitOption(IntEnum):
    ERROR_LOG_BUFFER = 5
    ERROR_LOG_BUFFER_SIZE_BYTES = 6


class Status(IntEnum):
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    NOT_FOUND = 500
    NOT_SUPPORTED = 801
    UNKNOWN = 999


class LaunchAttributeId(IntEnum):
    ACCESS_POLICY_WINDOW = 1
    COOPERATIVE = 2
    CLUSTER_DIMENSION = 4
    CLUSTER_SCHEDULING_POLICY_PREFERENCE = 5
    PROGRAMMATIC_STREAM_SERIALIZATION = 6
    PROGRAMMATIC_EVENT = 7
    PRIORITY = 8
    MEM_SYNC_DOMAIN_MAP = 9
    MEM_SYNC_DOMAIN = 10
    PREFERRED_CLUSTER_DIMENSION = 11
    LAUNCH_COMPLETION_EVENT = 12
    PREFERRED_SHARED_MEMORY_CARVEOUT = 14
    NVLINK_UTIL_CENTRIC_SCHEDULING = 16
    PORTABLE_CLUSTER_SIZE_MODE = 17
    SHARED_MEMORY_MODE = 18


CLUSTER_DIMENSION = LaunchAttributeId.CLUSTER_DIMENSION


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("padding", c_int), ("value", c_uint * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


class DriverError(RuntimeError):
    """The driver refused a call, or a kernel faulted."""

    def __init__(self, message: str, status: int = Status.UNKNOWN) -> None:
        super().__init__(message)
        self.status = status


class Simulated(Protocol):
    """The GPU of `tirx sim`, which takes the driver's place."""

    library: Any

    def runs(self, arch: str) -> bool: ...

    def launched(
        self, kernel: str, findings: Sequence[Diagnostic], halt: Diagnostic | None
    ) -> None:
        """Takes the outcome of a simulation that stood for a launch. A halt is raised."""

    def take_error(self) -> BaseException | None:
        """The reason for the status that the last call gave."""


simulated: Simulated | None = None


@cache
def _installed() -> Any:
    loaded = ctypes.CDLL(LIBRARY)
    for name, parameters in SIGNATURES.items():
        if hasattr(loaded, name):  # an old driver still has to say its version
            getattr(loaded, name).argtypes = parameters
    return loaded


def library() -> Any:
    """Raises `OSError` if there is no driver."""
    return simulated.library if simulated else _installed()


def check(status: int) -> None:
    if status:
        if simulated and (reason := simulated.take_error()):
            raise reason
        name = ctypes.c_char_p()
        library().cuGetErrorName(status, ctypes.byref(name))
        raise DriverError((name.value or b"").decode() or f"CUDA error {status}", status)


def call(name: str, *args: object) -> None:
    check(getattr(library(), name)(*args))


def query(name: str, result_type: Any, *args: object) -> Any:
    """For a function whose first parameter is where its result goes."""
    result = result_type()
    call(name, ctypes.byref(result), *args)
    return result.value
