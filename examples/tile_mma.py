"""One warp multiplies float16 matrices by tile operations: cp.async, ldmatrix and mma.sync."""

import numpy as np

from tirx.backend.cuda.axis import laneid
from tirx.script import tirx as T

M, N, K = 32, 16, 32
RTOL = ATOL = 1e-3

WORDS = K // 2  # each holds two float16
A_FRAGMENTS = T.TileLayout(T.S[(2, 2, 4, 8, 4) : (8, 4, 1, 4 @ laneid, 1 @ laneid)])
B_FRAGMENTS = T.TileLayout(T.S[(2, 2, 2, 8, 4) : (4, 2, 1, 4 @ laneid, 1 @ laneid)])
SUMS = T.TileLayout(T.S[(2, 2, 2, 8, 4, 2) : (8, 4, 2, 4 @ laneid, 1 @ laneid, 1)])


@T.function
def matmul(
    A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N), "float32")
):
    """`C = A @ B.T`."""
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    a_tile = T.alloc_shared((M, WORDS), "uint32", align=16, layout="default")
    b_tile = T.alloc_shared((N, WORDS), "uint32", align=16, layout="default")
    copy = T.ptx["cp.async.cg.shared.global"]
    a_to, a_from = a_tile.view("uint8").view(32, 4, 16), A.view("uint8").view(32, 4, 16)
    b_to, b_from = b_tile.view("uint8").view(32, 2, 16), B.view("uint8").view(32, 2, 16)
    T.cuda.tile.apply(copy, a_to, a_from, chunk_bytes=16, scope="warp")
    T.cuda.tile.apply(copy, b_to, b_from, chunk_bytes=16, scope="warp")
    T.ptx.cp.async_.wait_all()
    T.cuda.warp_sync()

    a = T.alloc_local((2, 2, 4, 8, 4), "uint32", layout=A_FRAGMENTS)
    b = T.alloc_local((2, 2, 2, 8, 4), "uint32", layout=B_FRAGMENTS)
    a_rows = a_tile.rearrange("(m h r) (k q w) -> m k (q h) r w", h=2, r=8, q=2, w=4)
    b_rows = b_tile.rearrange("(n r) (k q w) -> n k q r w", r=8, q=2, w=4)
    T.cuda.tile.apply(T.ptx["ldmatrix.sync.aligned.m8n8.x4.shared.b16"], a, a_rows, scope="warp")
    T.cuda.tile.apply(T.ptx["ldmatrix.sync.aligned.m8n8.x2.shared.b16"], b, b_rows, scope="warp")

    c = T.alloc_local((2, 2, 16, 8), "float32", layout=SUMS)
    T.cuda.tile.apply(
        T.ptx["mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"],
        c,
        a.rearrange("m k (q h) r w -> m k (h r) (q w)", h=2),
        b.rearrange("n k q r w -> n k r (q w)"),
        T.float32(0),
        scope="warp",
    )
    T.cuda.tile.apply(
        T.ptx["st.global.v2.b32"],
        C.rearrange("(m h r) (n w p) -> (r w) m n h p", h=2, r=8, w=4, p=2),
        c.rearrange("m n (h r) (w p) -> (r w) m n h p", r=8, p=2),
        scope="warp",
    )


def example(rng):
    a, b = (rng.standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
    return [a, b, np.zeros((M, N), np.float32)], {2: a.astype(np.float32) @ b.astype(np.float32).T}
