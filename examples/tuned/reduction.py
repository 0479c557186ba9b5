"""The sum of a long vector: 16-byte loads, several in flight, and one atomic for each block."""

import numpy as np

from tirx.script import tirx as T

THREADS, LOADS = 256, 8
TILE = THREADS * LOADS * 4
RTOL = ATOL = 1e-3
n = T.dynamic("n")


@T.function
def reduce_sum(X: T.Tensor((n,), "float32", align=16), Total: T.Tensor((1,), "float32")):
    """Add the sum of `X` to `Total[0]`."""
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, TILE), block=THREADS))
    tx, start = T.cuda.thread_idx("x"), T.cuda.block_idx("x") * TILE
    total: T.float32 = 0.0
    if n - start >= TILE:
        # Every load is issued before the first is needed.
        x = T.alloc_local((LOADS, 4), "float32", align=16)
        for step in T.unroll(LOADS):
            for v in T.vectorized(4):
                x[step, v] = X[start + (step * THREADS + tx) * 4 + v]
        for step in T.unroll(LOADS):
            total += (x[step, 0] + x[step, 1]) + (x[step, 2] + x[step, 3])
    else:
        for i in range(start + tx, n, THREADS):
            total += X[i]
    scratch = T.alloc_shared((THREADS // 32,), "float32")
    of_block = T.cuda.cta_sum(total, THREADS // 32, scratch.data)
    if tx == 0:
        T.cuda.atomic_add(Total.ptr_to([0]), of_block)


def example(rng):
    x = rng.standard_normal(2 * TILE + 1001).astype(np.float32)
    return [x, np.zeros(1, np.float32)], {1: np.array([x.sum(dtype=np.float64)])}
