"""One warp hands rows to another through a buffer that two mbarriers guard."""

import numpy as np

from tirx.script import tirx as T


@T.function
def handoff(X: T.Tensor((4, 32), "float32"), Y: T.Tensor((4, 32), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
    lane = T.cuda.lane_id()
    row = T.alloc_shared((32,), "float32")
    bars = T.alloc_shared((2,), "uint64")
    if T.cuda.thread_idx("x") < 2:
        T.ptx.mbarrier.init.shared.b64(bars.ptr_to([lane]), 32)
    T.cuda.cta_sync()
    for step in range(4):
        if T.cuda.warp_id() == 0:
            if step > 0:
                T.cuda.mbarrier_wait(bars.ptr_to([1]), (step - 1) % 2)
            row[lane] = X[step, lane]
            T.ptx.mbarrier.arrive.shared.b64(bars.ptr_to([0]))
        else:
            T.cuda.mbarrier_wait(bars.ptr_to([0]), step % 2)
            Y[step, lane] = row[31 - lane]
            T.ptx.mbarrier.arrive.shared.b64(bars.ptr_to([1]))


def example(rng):
    x = rng.random((4, 32), np.float32)
    return [x, np.zeros_like(x)], {1: x[:, ::-1]}
