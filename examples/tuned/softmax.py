"""Row softmax, one block to a row. The row stays in registers, so memory is crossed once."""

import numpy as np

from tirx.script import tirx as T

rows = T.dynamic("rows")


def softmax_of(cols=4096, threads=256):
    loads, warps = cols // (threads * 4), threads // 32
    assert cols == loads * threads * 4, "a row is a whole number of 16-byte loads for each thread"

    @T.function
    def softmax(
        X: T.Tensor((rows, cols), "float32", align=16),
        Y: T.Tensor((rows, cols), "float32", align=16),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=threads))
        row, tx = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
        x = T.alloc_local((loads * 4,), "float32", align=16)
        peaks, totals = T.alloc_shared((warps,), "float32"), T.alloc_shared((warps,), "float32")
        for step in T.unroll(loads):
            for v in T.vectorized(4):
                x[step * 4 + v] = X[row, (step * threads + tx) * 4 + v]

        own_peak: T.float32 = x[0]
        for i in T.unroll(1, loads * 4):
            own_peak = T.max(own_peak, x[i])
        peak = T.cuda.cta_max(own_peak, warps, peaks.data)

        own_total: T.float32 = 0.0
        for i in T.unroll(loads * 4):
            x[i] = T.exp(x[i] - peak)
            own_total += x[i]
        scale = 1.0 / T.cuda.cta_sum(own_total, warps, totals.data)

        for step in T.unroll(loads):
            for v in T.vectorized(4):
                Y[row, (step * threads + tx) * 4 + v] = x[step * 4 + v] * scale

    return softmax


kernel = softmax_of()


def example(rng):
    x = rng.standard_normal((5, 4096)).astype(np.float32)
    e = np.exp(x.astype(np.float64))
    return [x, np.zeros_like(x)], {1: e / e.sum(axis=1, keepdims=True)}
