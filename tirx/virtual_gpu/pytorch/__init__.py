"""PyTorch on the simulated GPU. Its own operators still run on the CPU."""

import os
from typing import Any

import torch
from wrapt import register_post_import_hook

from tirx.virtual_gpu import refusals
from tirx.virtual_gpu.device import VirtualGpu
from tirx.virtual_gpu.pytorch import cuda, reentry
from tirx.virtual_gpu.pytorch.operators import GpuMode
from tirx.virtual_gpu.pytorch.storages import Storages


def adapt(gpu: VirtualGpu) -> None:
    if torch.cuda._is_compiled():  # its runtime asks for the driver once, and remembers the answer
        gpu.expects_probe = True
        torch._C._cuda_getDeviceCount()
        gpu.expects_probe = False
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # `torch.compile` would make Triton kernels
    storages = Storages(gpu.memory)
    storages.install()
    cuda.install(gpu)
    reentry.install(GpuMode(storages))
    _refuse_autocast_and_profiles()
    register_post_import_hook(_refuse_extensions, "torch.utils.cpp_extension")


def _refuse_autocast_and_profiles() -> None:
    """Both would seem to work: operators would keep their precision, and take no time."""
    autocast, profile = torch.autocast, torch.autograd.profiler.profile
    enter, make = autocast.__enter__, profile.__init__

    def enter_for_cpu(self: Any) -> Any:
        if self.device == "cuda" and self._enabled:
            raise refusals.refusal("has no `torch.autocast`", "convert the tensors themselves")
        return enter(self)

    def make_for_cpu(self: Any, *args: Any, **options: Any) -> None:
        if options.get("use_device") == "cuda" or options.get("use_cuda"):
            raise refusals.refusal("has no clock, so it cannot be profiled")
        make(self, *args, **options)

    autocast.__enter__, profile.__init__ = enter_for_cpu, make_for_cpu


def _refuse_extensions(extensions: Any) -> None:
    build = extensions._jit_compile

    def build_for_cpu(name: str, sources: Any, *args: Any, **keywords: Any) -> Any:
        files = [sources] if isinstance(sources, str) else sources
        if any(str(file).endswith((".cu", ".cuh")) for file in files):
            raise refusals.cannot_run("a CUDA extension")
        return build(name, sources, *args, **keywords)

    extensions._jit_compile = build_for_cpu
