"""RMSNorm in float16, one block to a row, with 16-byte accesses and a float32 sum."""

import numpy as np

from tirx.script import tirx as T

EPSILON = 1e-6
RTOL = ATOL = 2e-3
rows = T.dynamic("rows")


def rmsnorm_of(cols=4096, threads=128):
    loads, warps = cols // (threads * 8), threads // 32
    assert cols == loads * threads * 8, "a row is a whole number of 16-byte loads for each thread"

    @T.function
    def rmsnorm(
        X: T.Tensor((rows, cols), "float16", align=16),
        Weight: T.Tensor((cols,), "float16", align=16),
        Y: T.Tensor((rows, cols), "float16", align=16),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=threads))
        row, tx = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
        x = T.alloc_local((loads, 8), "float16", align=16)
        for step in T.unroll(loads):
            for v in T.vectorized(8):
                x[step, v] = X[row, (step * threads + tx) * 8 + v]

        squares: T.float32 = 0.0
        for step in T.unroll(loads):
            for v in T.unroll(8):
                squares += T.float32(x[step, v]) * T.float32(x[step, v])
        scratch = T.alloc_shared((warps,), "float32")
        scale = T.rsqrt(T.cuda.cta_sum(squares, warps, scratch.data) / cols + EPSILON)

        for step in T.unroll(loads):
            first = (step * threads + tx) * 8
            for v in T.vectorized(8):
                Y[row, first + v] = T.float32(x[step, v]) * scale * T.float32(Weight[first + v])

    return rmsnorm


kernel = rmsnorm_of()


def example(rng):
    x, weight = (rng.standard_normal(shape).astype(np.float16) for shape in [(5, 4096), 4096])
    wide = x.astype(np.float64)
    want = wide / np.sqrt((wide * wide).mean(axis=1, keepdims=True) + EPSILON) * weight
    return [x, weight, np.zeros_like(x)], {2: want}
