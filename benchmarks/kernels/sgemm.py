"""C = A @ B in float32: two stages of shared tiles, and 4 x 4 of C in each thread's registers."""

import numpy as np

from tirx.script import tirx as T

M, N, K = 384, 320, 512
TILE, DEPTH = 64, 16


@T.inline
def fetch(a_tiles, b_tiles, A, B, top, left, step, t):
    for part in T.unroll(4):
        at = part * 256 + t
        a_tiles[step % 2, at % DEPTH, at // DEPTH] = A[top + at // DEPTH, step * DEPTH + at % DEPTH]
        b_tiles[step % 2, at // TILE, at % TILE] = B[step * DEPTH + at // TILE, left + at % TILE]


@T.function
def kernel(
    A: T.Tensor((M, K), "float32"), B: T.Tensor((K, N), "float32"), C: T.Tensor((M, N), "float32")
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(N // TILE, M // TILE), block=256))
    t = T.cuda.thread_idx("x")
    top, left = T.cuda.block_idx("y") * TILE, T.cuda.block_idx("x") * TILE
    a_tiles = T.alloc_shared((2, DEPTH, TILE + 1), "float32")
    b_tiles = T.alloc_shared((2, DEPTH, TILE), "float32")
    a, b = T.alloc_local((4,), "float32"), T.alloc_local((4,), "float32")
    c = T.alloc_local((4, 4), "float32")
    for i, j in T.grid(4, 4):
        c[i, j] = 0.0
    fetch(a_tiles, b_tiles, A, B, top, left, 0, t)
    for step in range(K // DEPTH):
        T.cuda.cta_sync()
        if step + 1 < K // DEPTH:
            fetch(a_tiles, b_tiles, A, B, top, left, step + 1, t)
        for k in range(DEPTH):
            for i in T.unroll(4):
                a[i] = a_tiles[step % 2, k, t // 16 * 4 + i]
                b[i] = b_tiles[step % 2, k, t % 16 + i * 16]
            for i, j in T.grid(4, 4):
                c[i, j] += a[i] * b[j]
    for i, j in T.grid(4, 4):
        C[top + t // 16 * 4 + i, left + t % 16 + j * 16] = c[i, j]


def example(rng):
    a, b = rng.random((M, K), np.float32), rng.random((K, N), np.float32)
    return [a, b, np.zeros((M, N), np.float32)], {2: a @ b}
