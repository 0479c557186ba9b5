"""A three-point mean through shared memory with a halo, for any length."""

import numpy as np

from tirx.script import tirx as T

n = T.dynamic("n")


@T.function
def smooth(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 64), block=64))
    t = T.cuda.thread_idx("x")
    i = T.cuda.block_idx("x") * 64 + t
    window = T.alloc_shared((66,), "float32")
    window[t + 1] = X[i] if i < n else 0.0
    if t == 0:
        window[0] = X[i - 1] if i > 0 else 0.0
        window[65] = X[i + 64] if i + 64 < n else 0.0
    T.cuda.cta_sync()
    if i < n:
        Y[i] = (window[t] + window[t + 1] + window[t + 2]) / 3


def example(rng):
    x = rng.random(150, np.float32)
    return [x, np.zeros_like(x)], {1: np.convolve(x, np.ones(3) / 3, "same")}
