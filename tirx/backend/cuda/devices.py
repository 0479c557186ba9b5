"""Which GPUs there are, and their memory, streams and events."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_float, c_int, c_void_p
from functools import cached_property, lru_cache

from tirx.backend.cuda import driver
from tirx.backend.cuda.driver import DeviceAttribute, DriverError, Status, call, query
from tirx.diagnostics import TirxError, error

DEFAULT_ARCH = "sm_90"

# What code from CUDA 13, as our NVRTC is, needs.
_LEAST_VERSION, _LEAST_DRIVER, _LEAST_CAPABILITY = 13000, 580, 75
_INSTEAD = '`device="sim"` and `tirx sim` need no GPU'


def capability_of(arch: str) -> int:
    return int(arch[3:].rstrip("af"))


def can_run(gpu_arch: str, arch: str) -> bool:
    """A CUBIN loads on its own chip and, unless it is tied to that, on later ones of its family."""
    ours, its = capability_of(gpu_arch), capability_of(arch)
    return ours == its or (ours // 10 == its // 10 and ours > its and not arch.endswith("a"))


class Gpu:
    """Work goes to its primary context, which PyTorch, CuPy and TVM use too."""

    def __init__(self, index: int) -> None:
        self.index, self._handle = index, query("cuDeviceGet", c_int, index)
        major, minor = (
            query("cuDeviceGetAttribute", c_int, each, self._handle)
            for each in (
                DeviceAttribute.COMPUTE_CAPABILITY_MAJOR,
                DeviceAttribute.COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.arch = f"sm_{major}{minor}"

    @cached_property
    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", text, len(text), self._handle)
        return text.value.decode(errors="replace")

    @cached_property
    def context(self) -> int:
        return int(query("cuDevicePrimaryCtxRetain", c_void_p, self._handle))

    def runs(self, arch: str) -> bool:
        return driver.simulated.runs(arch) if driver.simulated else can_run(self.arch, arch)

    def __enter__(self) -> Gpu:
        """The caller's own current GPU is put back afterwards."""
        call("cuCtxPushCurrent_v2", self.context)
        return self

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent_v2", ctypes.byref(c_void_p()))


@lru_cache(maxsize=64)
def _gpu(library: object, index: int) -> Gpu:
    return Gpu(index)


def _no_gpu(why: str, advice: str) -> TirxError:
    return error("no-gpu", why, help=f"{advice}; {_INSTEAD}")


def _start_driver() -> None:
    try:
        driver.library()
    except OSError:
        raise _no_gpu(
            "there is no GPU to run on", f"it needs NVIDIA's driver, from version {_LEAST_DRIVER}"
        ) from None
    version = query("cuDriverGetVersion", c_int)
    if version < _LEAST_VERSION:
        why = f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}"
        raise _no_gpu(f"{why}, which is too old", f"install version {_LEAST_DRIVER} or later")
    call("cuInit", 0)


def require_gpu(index: int | None = None) -> Gpu:
    """The GPU with this index, or the thread's current one. The error says why it is of no use."""
    try:
        _start_driver()
        if index is None:
            has_context = query("cuCtxGetCurrent", c_void_p)
            index = query("cuCtxGetDevice", c_int) if has_context else 0
        gpu = _gpu(driver.library(), index)
    except DriverError as problem:
        if problem.status == Status.NO_DEVICE:
            advice = "the driver sees none, which `CUDA_VISIBLE_DEVICES` can cause"
            raise _no_gpu("there is no GPU to run on", advice) from None
        why = f"the NVIDIA driver cannot be used: {problem}"
        raise _no_gpu(why, "`nvidia-smi` may say why") from None
    if capability_of(gpu.arch) < _LEAST_CAPABILITY:
        why = f"the {gpu.name} is an {gpu.arch}, which is too old"
        raise _no_gpu(why, f"CUDA 13 compiles for sm_{_LEAST_CAPABILITY} and later")
    return gpu


def find_gpu() -> Gpu | None:
    with suppress(OSError, TirxError):
        driver.library()  # most machines stop here, with no error to put together
        return require_gpu()
    return None


def default_arch(index: int | None = None) -> str:
    """The GPU's. A simulated one that takes any code leaves it to the kernel, as no GPU does."""
    gpu = find_gpu() if index is None else require_gpu(index)
    return gpu.arch if gpu and not gpu.runs(DEFAULT_ARCH) else DEFAULT_ARCH


# What follows is for the current GPU. A stream is the driver's handle, and 0 is the default one.


@contextmanager
def allocated(size: int, stream: int) -> Iterator[int]:
    """The address of memory that lasts until `stream` has done the work given to it meanwhile."""
    address = int(query("cuMemAllocAsync", c_void_p, max(size, 1), stream))
    try:
        yield address
    finally:
        driver.library().cuMemFreeAsync(address, stream)  # after a fault, that is what to report


def copy(to: int, source: int, size: int, stream: int) -> None:
    """Either address may be the host's."""
    if size:
        call("cuMemcpyAsync", to, source, size, stream)


def wait_for(stream: int) -> None:
    call("cuStreamSynchronize", stream)


@contextmanager
def _event(stream: int) -> Iterator[int]:
    event = query("cuEventCreate", c_void_p, 0)
    try:
        call("cuEventRecord", event, stream)
        yield event
    finally:
        driver.library().cuEventDestroy_v2(event)


def order_streams(first: int, second: int) -> None:
    """What `second` gets from now on runs after what `first` has."""
    with _event(first) as event:
        call("cuStreamWaitEvent", second, event, 0)


class Stopwatch:
    """Waits for the work that a stream is given in `timing`, and measures it with events."""

    seconds = 0.0

    @contextmanager
    def timing(self, stream: int) -> Iterator[None]:
        with _event(stream) as start:
            yield
            with _event(stream) as stop:
                call("cuEventSynchronize", stop)
                self.seconds = query("cuEventElapsedTime", c_float, start, stop) / 1000
