"""Row sums in classic TVMScript. A reduction axis that is bound to threads is an all-reduce."""

import numpy as np

from tirx.script import tir as T


@T.prim_func
def row_sums(x: T.handle, sums: T.handle):
    n = T.int32()
    X = T.match_buffer(x, (n, 256), "float32")
    Sums = T.match_buffer(sums, (n,), "float32")
    for row in T.thread_binding(n, thread="blockIdx.x"):
        for step in range(8):
            for lane in T.thread_binding(32, thread="threadIdx.x"):
                with T.block("sum"):
                    i = T.axis.spatial(n, row)
                    k = T.axis.reduce(256, step * 32 + lane)
                    with T.init():
                        Sums[i] = T.float32(0)
                    Sums[i] += X[i, k]


def example(rng):
    x = rng.random((5, 256), "float32")
    return [x, np.zeros(5, "float32")], {1: x.sum(axis=1)}
