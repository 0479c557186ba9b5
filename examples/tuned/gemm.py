"""C = A @ B.T on tensor cores: `cp.async` fills a ring of tiles, `ldmatrix` feeds `mma.sync`."""

import numpy as np

from tirx.script import tirx as T

TILE, DEPTH = 128, 32  # a block makes TILE x TILE of C, taking DEPTH of K at a time
RTOL = ATOL = 1e-3
mma = T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"]
ldmatrix = T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"]


def chunk_at(tiles, stage, row, chunk):
    """The address of 16 bytes. The swizzle spreads any eight rows over all the banks."""
    return tiles.ptr_to([stage, row, (chunk ^ (row >> 1 & 3)) * 8])


def gemm_of(M=256, N=128, K=128, stages=3):
    assert M % TILE == N % TILE == K % DEPTH == 0, "the matrices are whole tiles"
    steps = K // DEPTH

    @T.function
    def gemm(
        A: T.Tensor((M, K), "float16", align=16),
        B: T.Tensor((N, K), "float16", align=16),
        C: T.Tensor((M, N), "float32", align=16),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=(N // TILE, M // TILE), block=128))
        tx, lane, warp = T.cuda.thread_idx("x"), T.cuda.lane_id(), T.cuda.warp_id()
        top, left = T.cuda.block_idx("y") * TILE, T.cuda.block_idx("x") * TILE
        warp_top, warp_left = warp // 2 * 64, warp % 2 * 64  # each warp makes 64 x 64
        a_tiles = T.alloc_shared((stages, TILE, DEPTH), "float16", align=128)
        b_tiles = T.alloc_shared((stages, TILE, DEPTH), "float16", align=128)

        @T.inline
        def fetch(step):
            if step < steps:
                for part in T.unroll(4):
                    row, chunk = part * 32 + tx // 4, tx % 4
                    k = step * DEPTH + chunk * 8
                    a_to = chunk_at(a_tiles, step % stages, row, chunk)
                    b_to = chunk_at(b_tiles, step % stages, row, chunk)
                    T.ptx.cp.async_.cg.shared.global_(a_to, A.ptr_to([top + row, k]), 16)
                    T.ptx.cp.async_.cg.shared.global_(b_to, B.ptr_to([left + row, k]), 16)
            T.ptx.cp.async_.commit_group()  # even an empty one, so that the count stays right

        a, b = T.alloc_local((4, 4), "uint32"), T.alloc_local((4, 4), "uint32")
        c = T.alloc_local((4, 8, 4), "float32")
        for i in T.unroll(128):
            c[i // 32, i // 4 % 8, i % 4] = 0.0

        for step in T.unroll(stages - 1):
            fetch(step)
        for step in range(steps):
            T.ptx.cp.async_.wait_group(stages - 2)
            T.cuda.cta_sync()  # this step's tiles have landed, and the last step's are free
            fetch(step + stages - 1)
            for half in T.unroll(2):
                for i in T.unroll(4):
                    a_row, a_chunk = warp_top + i * 16 + lane % 16, half * 2 + lane // 16
                    b_row = warp_left + i * 16 + lane // 16 * 8 + lane % 8
                    b_chunk = half * 2 + lane // 8 % 2
                    a_from = chunk_at(a_tiles, step % stages, a_row, a_chunk)
                    b_from = chunk_at(b_tiles, step % stages, b_row, b_chunk)
                    ldmatrix(a[i, 0], a[i, 1], a[i, 2], a[i, 3], a_from)
                    ldmatrix(b[i, 0], b[i, 1], b[i, 2], b[i, 3], b_from)
                for i in T.unroll(4):
                    for j in T.unroll(8):
                        sums = [c[i, j, r] for r in range(4)]
                        of_b = [b[j // 2, j % 2 * 2 + r] for r in range(2)]
                        mma(*sums, *[a[i, r] for r in range(4)], *of_b, *sums)

        for i in T.unroll(8):
            for j in T.unroll(8):
                row = top + warp_top + i * 8 + lane // 4
                for v in T.vectorized(2):
                    C[row, left + warp_left + j * 8 + lane % 4 * 2 + v] = c[
                        i // 2, j, i % 2 * 2 + v
                    ]

    return gemm


kernel = gemm_of()


def example(rng):
    a, b = (rng.standard_normal((rows, 128)).astype(np.float16) for rows in (256, 128))
    want = a.astype(np.float64) @ b.astype(np.float64).T
    return [a, b, np.zeros((256, 128), np.float32)], {2: want}
