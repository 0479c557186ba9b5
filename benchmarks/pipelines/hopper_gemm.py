"""C = A @ B.T on Hopper: one warp fills a ring of tiles by TMA, and two warpgroups run `wgmma`."""

import numpy as np

from tirx.backend.cuda.lang import SMEMPool
from tirx.script import tirx as T

TARGET = "cuda -arch=sm_90a"
TILE, DEPTH, STAGES = 128, 64, 3  # a block makes TILE x TILE of C, taking DEPTH of K at a time
TILE_BYTES = TILE * DEPTH * 2
CONSUMERS = 256
RTOL = ATOL = 1e-3
wgmma = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{TILE}k16.f32.f16.f16"]
load_box = T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"]


def replace(field, bits=32):
    return T.ptx[f"tensormap.replace.tile.{field}.global.b1024.b{bits}"]


@T.inline
def describe(at, matrix, rows, columns):
    """Make a tensor map for boxes of TILE x DEPTH, out of 128 zero bytes."""
    replace("global_address", 64)(at, T.reinterpret(matrix.ptr_to([0, 0]), ty="uint64"))
    replace("rank")(at, 1)
    replace("global_dim")(at, 0, columns)
    replace("global_dim")(at, 1, rows)
    replace("global_stride", 64)(at, 0, T.uint64(2 * columns))
    replace("box_dim")(at, 0, DEPTH)
    replace("box_dim")(at, 1, TILE)
    replace("element_stride")(at, 0, 1)
    replace("element_stride")(at, 1, 1)
    replace("elemtype")(at, 6)  # float16
    replace("swizzle_mode")(at, 3)  # 128 bytes


def descriptor(pointer):
    """For rows of 128 swizzled bytes, and so 1,024 bytes from eight rows to the next."""
    start = T.uint64(T.cuda.cvta_generic_to_shared(pointer)) >> 4
    return start | T.uint64(1 << 62 | 64 << 32 | 1 << 16)


def gemm_of(M=256, N=128, K=256):
    assert M % TILE == N % TILE == K % DEPTH == 0, "the matrices are whole tiles"
    steps = K // DEPTH

    @T.function
    def gemm(
        A: T.Tensor((M, K), "float16", align=16),
        B: T.Tensor((N, K), "float16", align=16),
        C: T.Tensor((M, N), "float32", align=16),
        maps: T.Tensor((2, 128), "uint8", align=128),
    ):
        with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1)):
            describe(maps.ptr_to([0, 0]), A, M, K)
            describe(maps.ptr_to([1, 0]), B, N, K)
            T.ptx["fence.proxy.tensormap::generic.release.gpu"]()

        T.device_entry(
            launch=T.cuda.LaunchConfig(grid=(N // TILE, M // TILE), block=CONSUMERS + 32)
        )
        t = T.cuda.thread_idx("x")
        top, left = T.cuda.block_idx("y") * TILE, T.cuda.block_idx("x") * TILE
        pool = SMEMPool()
        a_tiles = pool.alloc((STAGES, TILE, DEPTH), "float16", align=1024)
        b_tiles = pool.alloc((STAGES, TILE, DEPTH), "float16", align=1024)
        full, empty = pool.alloc((STAGES,), "uint64"), pool.alloc((STAGES,), "uint64")
        pool.commit()
        if t < STAGES:
            T.ptx.mbarrier.init.shared.b64(full.ptr_to([t]), 1)
            T.ptx.mbarrier.init.shared.b64(empty.ptr_to([t]), CONSUMERS // 32)
            T.ptx["fence.proxy.async"]()
        T.cuda.cta_sync()

        if t == CONSUMERS:
            for i in T.unroll(2):
                T.ptx["fence.proxy.tensormap::generic.acquire.gpu"](maps.ptr_to([i, 0]))
            for step in range(steps):
                stage, k = step % STAGES, step * DEPTH
                landed = full.ptr_to([stage])
                T.cuda.mbarrier_wait(empty.ptr_to([stage]), step // STAGES % 2 ^ 1)
                T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed, 2 * TILE_BYTES)
                load_box(a_tiles.ptr_to([stage, 0, 0]), maps.ptr_to([0, 0]), k, top, landed)
                load_box(b_tiles.ptr_to([stage, 0, 0]), maps.ptr_to([1, 0]), k, left, landed)

        if t < CONSUMERS:
            c = T.alloc_local((TILE // 2,), "float32")
            for step in range(steps):
                stage = step % STAGES
                T.cuda.mbarrier_wait(full.ptr_to([stage]), step // STAGES % 2)
                T.ptx.wgmma.fence.sync.aligned()
                for part in T.unroll(DEPTH // 16):
                    a = descriptor(a_tiles.ptr_to([stage, t // 128 * 64, part * 16]))
                    b = descriptor(b_tiles.ptr_to([stage, 0, part * 16]))
                    wgmma(*[c[i] for i in range(TILE // 2)], a, b, step + part > 0, 1, 1, 0, 0)
                T.ptx.wgmma.commit_group.sync.aligned()
                T.ptx.wgmma.wait_group.sync.aligned(1)  # the last step's tiles are free
                if step > 0 and t % 32 == 0:
                    T.ptx.mbarrier.arrive.shared.b64(empty.ptr_to([(step - 1) % STAGES]))
            T.ptx.wgmma.wait_group.sync.aligned(0)
            for i in T.unroll(TILE // 4):
                row, column = t // 32 * 16 + i % 2 * 8 + t % 32 // 4, i // 2 * 8 + t % 4 * 2
                for v in T.vectorized(2):
                    C[top + row, left + column + v] = c[2 * i + v]

    return gemm


kernel = gemm_of()


def example(rng, M=256, N=128, K=256):
    a, b = (rng.standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
    want = a.astype(np.float32) @ b.astype(np.float32).T
    return [a, b, np.zeros((M, N), np.float32), np.zeros((2, 128), np.uint8)], {2: want}
