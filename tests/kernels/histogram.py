"""A histogram in shared memory, whose indices come from the data."""

import numpy as np

from tirx.script import tirx as T


@T.function
def histogram(Keys: T.Tensor((200,), "int32"), Counts: T.Tensor((16,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=128))
    t = T.cuda.thread_idx("x")
    i = T.cuda.block_idx("x") * 128 + t
    ours = T.alloc_shared((16,), "int32")
    if t < 16:
        ours[t] = 0
    T.cuda.cta_sync()
    if i < 200:
        T.cuda.atomic_add(ours.ptr_to([Keys[i]]), 1)
    T.cuda.cta_sync()
    if t < 16:
        T.cuda.atomic_add(Counts.ptr_to([t]), ours[t])


def example(rng):
    keys = rng.integers(0, 16, 200, np.int32)
    return [keys, np.zeros(16, np.int32)], {1: np.bincount(keys, minlength=16)}
