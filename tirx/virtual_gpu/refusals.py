"""What the simulated GPU cannot stand in for. Each says so, and none gives a value."""

import re
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from types import ModuleType
from typing import Any, NoReturn

from wrapt import register_post_import_hook

from tirx.diagnostics import TirxError, error
from tirx.virtual_gpu.device import VirtualGpu

_ONLY_TIRX = "it runs the kernels that TVM or TIRx Studio compiles; skip this under `tirx sim`"
_GPU_PACKAGES = ("cupy", "pycuda")
_NEEDS_CUDA = re.compile(
    r"lib(\w*cuda\w*|cublas\w*|cudnn|nccl)\.so|undefined symbol: (cu[A-Z]|cuda)"
    r"|tvm\.contrib\.(cublas|cublaslt|cudnn|curand|thrust)|CUDA_HOME"
)


def refusal(what: str, help: str = "") -> TirxError:
    return error("not-supported", f"the simulated GPU {what}", help=help)


def cannot_run(what: str) -> TirxError:
    return refusal(f"cannot run {what}", _ONLY_TIRX)


def graphs() -> TirxError:
    return refusal("cannot capture a CUDA graph", "launch the kernels directly under `tirx sim`")


def require_only_gpu(index: int) -> None:
    if index != 0:
        raise refusal(f"is the only one, so there is no `cuda:{index}`")


def foreign_library(gpu: VirtualGpu) -> None:
    """Such a library may not check its status, and so leave its output as it was."""
    if not gpu.expects_probe:
        gpu.reporter.findings(cannot_run("a library that calls CUDA itself").diagnostics)


def explain(problem: BaseException) -> None:
    """Adds the cause to the error that a CUDA extension or cuBLAS gives where it cannot load."""
    if not isinstance(problem, TirxError) and _NEEDS_CUDA.search(str(problem)):
        problem.add_note(f"The simulated GPU cannot run a CUDA library or extension: {_ONLY_TIRX}.")


class _GpuPackages(MetaPathFinder):
    """They seem not to be installed, so that `importorskip` and a script's own fallback work."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name in _GPU_PACKAGES:
            message = f"`{name}` needs a real GPU, and `tirx sim` cannot stand in for it"
            raise ModuleNotFoundError(message, name=name)


def _refuse_triton(jit: ModuleType) -> None:
    def run(*args: Any, **keywords: Any) -> NoReturn:
        hint = "`TRITON_INTERPRET=1` runs it on the CPU, and `tirx.run_ptx` runs its PTX"
        raise refusal("cannot run a Triton kernel", hint)

    jit.JITFunction.run = run


def _refuse_triton_driver(driver: ModuleType) -> None:
    def create() -> NoReturn:
        raise cannot_run("Triton")

    driver._create_driver = create  # type: ignore[attr-defined]


def install() -> None:
    sys.meta_path.insert(0, _GpuPackages())
    register_post_import_hook(_refuse_triton, "triton.runtime.jit")
    register_post_import_hook(_refuse_triton_driver, "triton.runtime.driver")
