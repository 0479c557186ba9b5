"""NVIDIA's tools and headers, from the CUDA 13 wheels that we depend on.

They are found by their packages, and never by the loader's search: beside a PyTorch for CUDA 12,
that gives PyTorch's NVRTC.
"""

from functools import cache
from importlib import metadata
from pathlib import Path

from tirx.diagnostics import error


@cache
def wheel_file(package: str, *patterns: str) -> Path:
    """The first of the package's files to match one of the patterns."""
    try:
        files = metadata.files(package) or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        if any(map(file.match, patterns)):
            return Path(file.locate())
    hint = f"on Linux or Windows: `pip install '{package}>=13,<14'`"
    raise error("no-nvrtc", f"`{package}` is not installed", help=hint)


def nvrtc_library() -> Path:
    return wheel_file("nvidia-cuda-nvrtc", "libnvrtc.so.13", "nvrtc64_130_0.dll")


def runtime_library() -> Path:
    return wheel_file("nvidia-cuda-runtime", "libcudart.so.13")


def disassembler() -> Path:
    return wheel_file("nvidia-cuda-nvdisasm", "nvdisasm", "nvdisasm.exe")


def include_folders() -> list[Path]:
    runtime = wheel_file("nvidia-cuda-runtime", "cuda_fp16.h")
    return [runtime.parent, wheel_file("nvidia-cuda-cccl", "cuda/std/cstdint").parents[2]]
