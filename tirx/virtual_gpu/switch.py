"""Puts the simulated GPU in place, for the rest of the process."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

from tirx.backend.cuda import driver
from tirx.diagnostics import TirxError, error
from tirx.virtual_gpu import refusals, report, shared_library
from tirx.virtual_gpu.chips import chip_for
from tirx.virtual_gpu.cuda_api import CudaApi
from tirx.virtual_gpu.device import VirtualGpu


def enable(arch: str = "") -> VirtualGpu:
    """With no `arch`, the GPU says that it is a Blackwell, and runs code for any architecture."""
    chip = chip_for(arch)
    if isinstance(earlier := driver.simulated, VirtualGpu):
        if arch and (earlier.chip != chip or earlier.runs_anything):
            message = f"the simulated GPU is already in place, as an {earlier.chip.arch}"
            raise error("bad-usage", message, help="restart Python to change it")
        return earlier
    gpu = VirtualGpu(chip, runs_anything=not arch)
    gpu.library = CudaApi(gpu).functions()
    if shared_library.is_possible():
        if shared_library.is_loaded(driver.LIBRARY):
            message = "this process has loaded NVIDIA's driver, so it cannot get a simulated GPU"
            raise error("bad-usage", message, help="restart Python, and switch that on first")
        shared_library.load(driver.LIBRARY, vars(gpu.library))
    driver.simulated = gpu

    # Each stand-in imports its library, so it is itself imported only once that has been.
    for package in ("tvm", "tvm_tirx"):
        _after_import(f"{package}.base", lambda base: _stand_in("tvm").load_runtime(base))
        _after_import(package, lambda package: _stand_in("tvm").adapt(gpu, package))
    _after_import("torch", lambda _: _stand_in("pytorch").adapt(gpu))
    refusals.install()
    return gpu


def _after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    register_post_import_hook(hook, name)


def _stand_in(name: str) -> Any:
    return import_module(f"tirx.virtual_gpu.{name}")


def start_process() -> None:
    """For each Python that `tirx sim` starts."""
    try:
        enable(os.environ.get(report.ARCH, ""))
    except (OSError, TirxError) as problem:  # Python would go on, and tests would only be skipped
        print(f"tirx sim: the simulated GPU cannot start: {problem}", file=sys.stderr, flush=True)
        os._exit(2)
    usual = sys.excepthook

    def show(kind: type[BaseException], problem: BaseException, traceback: object) -> None:
        if isinstance(problem, TirxError):  # it has its own code frame
            print(problem, file=sys.stderr)
        else:
            refusals.explain(problem)
            usual(kind, problem, problem.__traceback__)

    sys.excepthook = show
