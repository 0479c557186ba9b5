"""A sum through one inline PTX instruction. Try `tirx emit examples/ptx_add.py --to cuda`."""

import numpy as np

from tirx.script import tirx as T

THREADS = 128
RTOL = ATOL = 0  # `.rn` fixes the rounding, so every bit must agree
n = T.dynamic("n")


@T.function
def add(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, THREADS), block=THREADS))
    i = T.cuda.block_idx("x") * THREADS + T.cuda.thread_idx("x")
    if i < n:
        result = T.local_scalar("float32")
        T.ptx.add.rn.f32(result, A[i], B[i])
        C[i] = result


def example(rng):
    a, b = rng.standard_normal((2, 1000)).astype(np.float32)
    return [a, b, np.zeros_like(a)], {2: a + b}
