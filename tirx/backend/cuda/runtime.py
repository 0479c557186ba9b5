"""Loads GPU code and launches its kernels through the driver. CuPy has the memory and streams."""

import ctypes
import re
import sys
import weakref
from collections.abc import Sequence
from math import prod
from typing import Any

from tirx.diagnostics import error

DEFAULT_ARCH = "sm_90"

_PORTABLE_CLUSTER = 8  # blocks; more have to be asked for
_TENSOR_MAP_BYTES = 128
_PTX_VERSION = re.compile(r"^([ \t]*\.version[ \t]+)\d+\.\d+", re.MULTILINE)
_PTX_TOO_NEW = re.compile(r"Unsupported \.version \S+; current version is '(\d+\.\d+)'")


class DriverError(RuntimeError):
    """The driver refused a call, or a kernel faulted."""


def find_cupy() -> Any:
    """CuPy, if it is installed and has a GPU to run on; otherwise None."""
    try:
        if "cupy" not in sys.modules:
            # Importing CuPy takes most of a second, which is wasted where there is no driver.
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        import cupy

        return cupy if cupy.cuda.is_available() else None
    except (ImportError, OSError, RuntimeError):
        return None


def require_cupy() -> Any:
    if (cupy := find_cupy()) is None:
        hint = (
            'it needs an NVIDIA driver and `pip install cupy-cuda13x`; `device="sim"` needs neither'
        )
        raise error("no-gpu", "there is no GPU to run on", help=hint)
    return cupy


def default_arch() -> str:
    cupy = find_cupy()
    return f"sm_{cupy.cuda.Device().compute_capability}" if cupy else DEFAULT_ARCH


def gpu_can_run(arch: str) -> bool:
    """A CUBIN loads on its own chip and, unless it is tied to that, on later ones of its family."""
    ours, its = (int(each[3:].rstrip("af")) for each in (default_arch(), arch))
    return ours == its or (ours // 10 == its // 10 and ours > its and not arch.endswith("a"))


def _driver() -> Any:
    from cuda.bindings import driver

    return driver


def _checked(reply: tuple[Any, ...]) -> Any:
    """Each call of the driver gives a status, and then its result if it has one."""
    status, *results = reply
    if status:
        raise DriverError(status.name)
    return results[0] if results else None


def encode_tensor_map(
    address: int,
    modes: Sequence[int],
    dims: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    element_strides: Sequence[int],
    corners: Sequence[Sequence[int]],
) -> bytes:
    """`modes` is the driver's numbers for the type, the interleave, the swizzle and the fill.

    With `corners` the map is for im2col, and `box` is its channels and pixels.
    """
    driver, (data_type, interleave, swizzle, fill) = _driver(), modes
    if corners:
        encode, window = driver.cuTensorMapEncodeIm2col, [*corners, *box]
    else:
        encode, window = driver.cuTensorMapEncodeTiled, [[driver.cuuint32_t(n) for n in box]]
    reply = encode(
        driver.CUtensorMapDataType(data_type),
        len(dims),
        address,
        [driver.cuuint64_t(each) for each in dims],
        [driver.cuuint64_t(each) for each in strides or [0]],  # it wants a list even for one axis
        *window,
        [driver.cuuint32_t(each) for each in element_strides],
        driver.CUtensorMapInterleave(interleave),
        driver.CUtensorMapSwizzle(swizzle),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill(fill),
    )
    return ctypes.string_at(_checked(reply).getPtr(), _TENSOR_MAP_BYTES)


def _load(image: bytes) -> Any:
    driver, log = _driver(), bytearray(4096)
    options = [
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        driver.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    status, module = driver.cuModuleLoadDataEx(image, len(options), options, [log, len(log)])
    if status:
        raise DriverError(log.partition(b"\0")[0].decode(errors="replace") or status.name)
    return module


def _load_ptx(ptx: str) -> Any:
    """Compilers name their newest version of PTX, needed or not, so the driver's is tried too."""
    try:
        return _load(ptx.encode() + b"\0")
    except DriverError as problem:
        if not (newest := _PTX_TOO_NEW.search(str(problem))):
            raise
    return _load(_PTX_VERSION.sub(rf"\g<1>{newest[1]}", ptx).encode() + b"\0")


class LoadedModule:
    """A CUBIN, or PTX for the driver to assemble, on the current GPU."""

    def __init__(self, code: bytes | str) -> None:
        self._cuda = require_cupy().cuda
        self._cuda.Device().synchronize()  # this gives the thread a context
        self._module = _load(code) if isinstance(code, bytes) else _load_ptx(code)
        weakref.finalize(self, _driver().cuModuleUnload, self._module).atexit = False

    def launch(
        self,
        symbol: str,
        args: Sequence[bytes],
        grid: Sequence[int],
        block: Sequence[int],
        cluster: Sequence[int],
        shared_bytes: int,
    ) -> float:
        """Run a kernel to its end and give the seconds that it took, measured by events.

        The driver does not check arguments: each must have the size of its parameter.
        """
        driver, cuda = _driver(), self._cuda
        function = _checked(driver.cuModuleGetFunction(self._module, symbol.encode()))
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.hStream = shared_bytes, cuda.get_current_stream().ptr
        if shared_bytes:  # with the static memory it may be over 48 KiB, which has to be asked for
            _allow(function, "MAX_DYNAMIC_SHARED_SIZE_BYTES", shared_bytes)
        if prod(cluster) > _PORTABLE_CLUSTER:
            _allow(function, "NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)
        if prod(cluster) > 1:
            config.attrs, config.numAttrs = [_cluster_attribute(cluster)], 1
        buffers = [ctypes.create_string_buffer(arg, len(arg)) for arg in args]
        pointers = (ctypes.c_void_p * len(args))(*map(ctypes.addressof, buffers))
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        _checked(driver.cuLaunchKernelEx(config, function, ctypes.addressof(pointers), 0))
        stop.record()
        stop.synchronize()
        return float(cuda.get_elapsed_time(start, stop)) / 1000


def _allow(function: Any, attribute: str, value: int) -> None:
    driver = _driver()
    key = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{attribute}")
    _checked(driver.cuFuncSetAttribute(function, key, value))


def _cluster_attribute(cluster: Sequence[int]) -> Any:
    driver = _driver()
    attribute = driver.CUlaunchAttribute()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size = attribute.value.clusterDim
    size.x, size.y, size.z = cluster
    return attribute
