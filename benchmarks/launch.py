"""What calling an executable on PyTorch's tensors adds to the driver's own launch.

With no GPU, the driver's functions are replaced by a C function that does nothing, and the tensors
are on the CPU but say otherwise. All of our Python still runs.
"""

import ctypes
import sys
import timeit

import numpy as np
import pytest

from common import ROOT

sys.path.append(str(ROOT / ".venv/torch"))

import torch

import tirx
from stand_in_driver import StandInDriver
from tirx.backend.cuda import devices, driver
from tirx.driver import dlpack, gpu
from tirx.script import tirx as T

LIMIT = 30  # microseconds

n = T.dynamic("n")
Vector = T.Tensor((n,), "float32")


@T.function
def axpy(X: Vector, Y: Vector, Z: Vector, gain: T.float32):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if i < n:
        Z[i] = gain * X[i] + Y[i]


def stand_in_for_a_gpu():
    patch = pytest.MonkeyPatch()
    (stand_in := StandInDriver(patch)).contexts.append(0)
    library = driver.library()
    nothing = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
    for name in ("cuLaunchKernelEx", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2"):
        setattr(library, name, ctypes.CFUNCTYPE(ctypes.c_int, *driver.SIGNATURES[name])(nothing))
    stand_in.serve_tvm(cuLaunchKernelEx=library.cuLaunchKernelEx)
    index = dlpack.gpu_index
    for module in (dlpack, gpu):
        patch.setattr(module, "gpu_index", lambda x: 0 if dlpack.is_torch(x) else index(x))
    patch.setattr(torch._C, "_cuda_getCurrentRawStream", int, raising=False)


def microseconds(action, calls=500):
    """Few enough calls at a time that a GPU's queue does not fill."""
    return min(timeit.repeat(action, number=calls, repeat=20)) / calls * 1e6


def added_to_tvm():
    """Ours and TVM's own call, of a program of TVM's on its own tensors."""
    import tvm

    file = tirx.load(ROOT / "examples/apache_tvm/transpose.py")
    args, _ = file.example(np.random.default_rng(0))
    tensors = [tvm.runtime.tensor(each, tvm.cuda()) for each in args]
    compiled = tirx.compile(file.kernel)
    compiled(*tensors)
    theirs = compiled._in_runtime._function(may_alias=False)
    return microseconds(lambda: compiled(*tensors)), microseconds(lambda: theirs(*tensors))


def main():
    has_gpu = torch.cuda.is_available() and devices.find_gpu()
    if not has_gpu:
        stand_in_for_a_gpu()
    x, y, z = (torch.ones(256, device="cuda" if has_gpu else "cpu") for _ in range(3))
    compiled = tirx.compile(axpy)
    compiled(x, y, z, 2.0)
    (repeat,) = compiled._on_gpu._repeats.values()
    ((launch, _),) = repeat.plan.launches
    ours, bare = microseconds(lambda: compiled(x, y, z, 2.0)), microseconds(lambda: launch.start(0))
    peer = microseconds(lambda: torch.add(y, x, alpha=2.0, out=z))
    sizes = iter([torch.ones(size, device=x.device) for size in range(257, 757)])
    first = min(timeit.repeat(lambda: compiled(a := next(sizes), a, a, 2.0), number=1, repeat=500))
    print("on a GPU" if has_gpu else "with a stand-in for the driver")
    print(f"a call takes {ours:.1f} us, which is {ours / peer:.1f} times torch.add's {peer:.1f} us")
    print(f"it adds {ours - bare:.1f} us to the driver's launch; the limit is {LIMIT}")
    print(f"the first call with new sizes takes {first * 1e6:.0f} us")
    through, theirs = added_to_tvm()
    print(f"a program of TVM's takes {through:.1f} us, and {theirs:.1f} us when TVM calls it")
    return max(ours - bare, through - theirs) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
