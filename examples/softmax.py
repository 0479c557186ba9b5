"""Row softmax, one warp to a row. Try `tirx explore examples/softmax.py`."""

import numpy as np

from tirx.script import tirx as T

WARP, ROWS_PER_BLOCK, ALL_LANES = 32, 4, 0xFFFFFFFF
rows, cols = T.dynamic("rows"), T.dynamic("cols")


@T.function
def softmax(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
    blocks = T.ceildiv(rows, ROWS_PER_BLOCK)
    T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=ROWS_PER_BLOCK * WARP))
    lane = T.cuda.lane_id()
    row = T.cuda.block_idx("x") * ROWS_PER_BLOCK + T.cuda.warp_id()
    if row < rows:
        # Subtracting the row's largest value keeps exp from overflowing.
        peak: T.float32 = T.min_value(ty="float32")
        for c in range(lane, cols, WARP):
            peak = T.max(peak, X[row, c])
        for step in T.unroll(5):
            peak = T.max(peak, T.gpu_warp_shuffle_xor(ALL_LANES, peak, 16 >> step, WARP, WARP))

        total: T.float32 = 0.0
        for c in range(lane, cols, WARP):
            total += T.exp(X[row, c] - peak)
        for step in T.unroll(5):
            total += T.gpu_warp_shuffle_xor(ALL_LANES, total, 16 >> step, WARP, WARP)

        for c in range(lane, cols, WARP):
            Y[row, c] = T.exp(X[row, c] - peak) / total


def example(rng):
    x = rng.standard_normal((22, 60)).astype(np.float32)
    e = np.exp(x.astype(np.float64))
    return [x, np.zeros_like(x)], {1: e / e.sum(axis=1, keepdims=True)}
