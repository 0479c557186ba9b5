"""Which device a run gets."""

from tirx import ir
from tirx.backend.cpu.compiler import find_compiler
from tirx.backend.cuda import driver
from tirx.backend.cuda.devices import find_gpu, require_gpu
from tirx.backend.cuda.ops import has_raw_cuda
from tirx.diagnostics import error
from tirx.driver.lowering import has_kernels
from tirx.driver.result import DEVICES


def _has_gpu_for(arch: str) -> bool:
    """Under `tirx sim` code for another GPU is refused, as it would be on the real one."""
    gpu = find_gpu()
    return bool(gpu and (driver.simulated or gpu.runs(arch or gpu.arch)))


def choose_device(
    module: ir.IRModule, device: str, profile: bool, arch: str = "", gpu: int | None = None
) -> str:
    """`gpu` is where the tensors are. They are never quietly brought back to be simulated."""
    launches = has_kernels(module)
    if device == "auto" and profile:
        device = "sim"
    elif device == "auto" and not launches:
        device = "cpu" if find_compiler() else "sim"
    elif device == "auto":
        device = "cuda" if gpu is not None or _has_gpu_for(arch) else "sim"
    if device == "cuda" and launches and not profile:
        if not (chosen := require_gpu(gpu)).runs(arch or chosen.arch):
            message = f"this is compiled for {arch}, and the GPU is an {chosen.arch}"
            raise error("bad-target", message, module.loc)
    if device not in DEVICES:
        raise error(
            "bad-call", f"`{device}` is not a device", help=f"use auto, {', '.join(DEVICES)}"
        )
    if device in (("cpu",) if launches else ("cuda", "ptx")):
        what = "launches kernels" if launches else "has no `T.device_entry`"
        where = "as PTX" if device == "ptx" else f"on {DEVICES[device]}"
        raise error("wrong-side", f"the program {what}, so it cannot run {where}", module.loc)
    if profile and device in ("cpu", "cuda"):
        raise error("bad-call", "a profile comes from the simulator", help='use "sim" or "ptx"')
    return "ptx" if device == "sim" and has_raw_cuda(module) else device
