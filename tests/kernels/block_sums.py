"""A tree sum in each block, with a ragged last block."""

import numpy as np

from tirx.script import tirx as T

N, BLOCK = 300, 128


@T.function
def block_sums(X: T.Tensor((N,), "int32"), Sums: T.Tensor((3,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=3, block=BLOCK))
    b, t = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    partial = T.alloc_shared((BLOCK,), "int32")
    partial[t] = 0
    if b * BLOCK + t < N:
        partial[t] = X[b * BLOCK + t]
    half: T.int32 = BLOCK // 2
    while half > 0:
        T.cuda.cta_sync()
        if t < half:
            partial[t] += partial[t + half]
        half //= 2
    if t == 0:
        Sums[b] = partial[0]


def example(rng):
    x = rng.integers(0, 9, N, np.int32)
    return [x, np.zeros(3, np.int32)], {1: np.add.reduceat(x, [0, 128, 256])}
