"""Loads a CUBIN and launches its kernels, through CuPy."""

from collections.abc import Sequence
from typing import Any

from tirx.backend.cuda.codegen import kernel_symbol
from tirx.diagnostics import error

DEFAULT_ARCH = "sm_90"


def find_cupy() -> Any:
    """CuPy, if it is installed and has a GPU to run on; otherwise None."""
    import ctypes
    import sys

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


class LoadedModule:
    """A CUBIN on the current GPU. PTX is never loaded: an older driver would refuse it."""

    def __init__(self, cubin: bytes) -> None:
        self._cupy = require_cupy()
        self._module = self._cupy.cuda.Module()
        self._module.load(cubin)

    def launch(
        self,
        kernel: str,
        grid: Sequence[int],
        block: Sequence[int],
        args: Sequence[Any],
        shared: int,
    ) -> float:
        """Run a kernel to its end and give the seconds that it took, measured by events.

        CuPy does not check arguments: each must be a NumPy scalar of the parameter's type.
        """
        cuda = self._cupy.cuda
        function = self._module.get_function(kernel_symbol(kernel))
        if shared:  # with the static memory it may be over 48 KiB, which has to be asked for
            driver = cuda.driver
            driver.funcSetAttribute(
                function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared
            )
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        function(tuple(grid), tuple(block), tuple(args), shared_mem=shared)
        stop.record()
        stop.synchronize()
        return float(cuda.get_elapsed_time(start, stop)) / 1000
