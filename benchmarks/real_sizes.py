"""The simulator at real sizes, sanitizers on: CPU time beside one thread of NumPy's matmul.

Each case runs in a new process, for its peak memory. A wrong result or a finding fails it.
"""

import os
import resource
import subprocess
import sys
import time

import numpy as np

import tirx
from common import ROOT

PIPELINES = ROOT / "benchmarks/pipelines"


def cpu_seconds(action, *args):
    start = time.process_time()
    findings = getattr(action(*args), "findings", None)
    assert not findings, findings[0]
    return time.process_time() - start


def simulated(kernel):
    return lambda *arrays: tirx.run(kernel, *arrays, device="sim")


def beside_numpy(size, dtype, run, *more):
    """`run` takes A, B and C, and makes C = A @ B.T. B is symmetric, so that is A @ B too."""
    a, b = np.random.default_rng(0).integers(-2, 3, (2, size, size)).astype(dtype)
    b, c = b + b.T, np.zeros((size, size), np.float32)
    ours, wide = cpu_seconds(run, a, b, c, *more), (a.astype(np.float32), b.astype(np.float32))
    np.testing.assert_array_equal(c, np.matmul(*wide))
    return ours, min(cpu_seconds(np.matmul, *wide) for _ in range(9))


def tuned():
    gemm = tirx.load(ROOT / "examples/tuned/gemm.py").gemm_of(1024, 1024, 1024)
    return beside_numpy(1024, np.float16, simulated(gemm))


def hopper():
    gemm = tirx.load(PIPELINES / "hopper_gemm.py").gemm_of(2048, 2048, 2048)
    return beside_numpy(2048, np.float16, simulated(gemm), np.zeros((2, 128), np.uint8))


def blackwell():
    return beside_numpy(2048, np.float16, tirx.load(PIPELINES / "blackwell_gemm.py").run)


def tiled():
    matmul = tirx.load(ROOT / "examples/tiled_matmul.py").matmul
    return beside_numpy(512, np.float32, simulated(matmul))


def ring(blocks=128, steps=512):
    x = np.random.default_rng(0).integers(0, 9, (blocks, steps, 128)).astype(np.float32)
    times = []
    for on_mbarriers in (True, False):
        kernel = tirx.load(PIPELINES / "ring.py").sums_of(blocks, steps, on_mbarriers)
        times.append(cpu_seconds(simulated(kernel), x, y := np.zeros_like(x[:, 0])))
        np.testing.assert_array_equal(y, x.sum(axis=1))
    return times


CASES = {
    "tuned": ("examples/tuned/gemm.py, 1024 cubed", tuned, 200),
    "hopper": ("a TMA and wgmma GEMM as IR, 2048 cubed", hopper, 100),
    "blackwell": ("a TMA and tcgen05 GEMM as PTX, 2048 cubed", blackwell, 100),
    "tiled": ("examples/tiled_matmul.py, 512 cubed", tiled, 1500),
    "ring": ("a pipeline on mbarriers, beside the same on cta_sync", ring, 2),
}


def measure(name):
    title, case, most = CASES[name]
    (ours, peer), peak = case(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{title}: {ours:.1f} s, {ours / peer:,.1f}x (at most {most:,}x), {peak:,} MiB")
    return ours / peer > most or peak > 4096


if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(measure(sys.argv[1]))
    one_thread = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    done = [subprocess.run([sys.executable, __file__, name], env=one_thread) for name in CASES]
    sys.exit(any(each.returncode for each in done))
