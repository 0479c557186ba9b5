"""C = A @ B.T on Blackwell. One warp loads by TMA, one runs `tcgen05.mma`, and four store C.

Tensor memory holds two tiles of sums, so one is made while the one before it is stored.
"""

import numpy as np

from tirx.backend.cuda.axis import tid_in_wg
from tirx.backend.cuda.lang import (
    ClusterPersistentScheduler2D,
    Pipeline,
    PipelineState,
    SMEMPool,
    TMEMPool,
)
from tirx.script import tirx as T

ROWS, COLUMNS, DEPTH = 128, 256, 64  # a block makes ROWS x COLUMNS of C, by DEPTH of K at a time
STAGES, STRIP = 4, 64  # C goes back through shared memory in strips of this many columns
STAGE_BYTES = (ROWS + COLUMNS) * DEPTH * 2
LOADER, MULTIPLIER = 4, 5  # warps; the first four store
RTOL = ATOL = 2e-3

load = T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"]
store = T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"]
mma = T.ptx["tcgen05.mma.cta_group::1.kind::f16"]
to_registers = T.ptx[f"tcgen05.ld.sync.aligned.32x32b.x{STRIP}.b32"]
ROW_TO_A_THREAD = T.TileLayout(T.S[(ROWS, STRIP) : (1 @ tid_in_wg, 1)])
apply = T.cuda.tile.apply


def gemm_of(M=384, N=512, K=320, blocks=2):
    """`blocks` is best the GPU's number of multiprocessors. N and K are multiples of 8."""
    down, across, steps = -(-M // ROWS), -(-N // COLUMNS), -(-K // DEPTH)

    @T.function
    def gemm(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        C: T.Tensor((M, N), "float16"),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=192))
        thread, warp = T.cuda.thread_idx("x"), T.cuda.warp_id()
        pool = SMEMPool()
        a_tiles = pool.alloc_mma((STAGES, ROWS, DEPTH), "float16")
        b_tiles = pool.alloc_mma((STAGES, COLUMNS, DEPTH), "float16")
        strips = pool.alloc_mma((2, ROWS, STRIP), "float16")
        operands = Pipeline(pool, STAGES, full="tma", empty="tcgen05")
        results = Pipeline(pool, 2, full="tcgen05", empty="mbar", init_empty=ROWS)
        T.ptx.fence.proxy.async_.shared__cta()
        tmem = TMEMPool(pool, 2 * COLUMNS)  # the block meets here, so the barriers are ready too
        sums = tmem.alloc((ROWS, 2 * COLUMNS)).view(ROWS, 2, COLUMNS)
        tile = ClusterPersistentScheduler2D("tile", down, across, blocks)
        tile.init(T.cuda.block_idx("x"))

        @T.inline
        def fetch(at):
            top, left = tile.m_idx * ROWS, tile.n_idx * COLUMNS
            for step in range(steps):
                operands.empty.wait(at.stage, at.phase)
                operands.full.arrive(at.stage, STAGE_BYTES)
                landed = operands.full.ptr_to([at.stage])
                apply(load, a_tiles.sub[at.stage], A, coords=(top, step * DEPTH), mbar=landed)
                apply(load, b_tiles.sub[at.stage], B, coords=(left, step * DEPTH), mbar=landed)
                at.advance()

        @T.inline
        def multiply(at, into):
            results.empty.wait(into.stage, into.phase)
            for step in range(steps):
                operands.full.wait(at.stage, at.phase)
                T.ptx.tcgen05.fence__after_thread_sync()
                a, b = a_tiles.sub[at.stage], b_tiles.sub[at.stage]
                apply(mma, sums.sub[:, into.stage], a, b, accum=step > 0)
                operands.empty.arrive(at.stage)  # when the product has read the stage
                at.advance()
            results.full.arrive(into.stage)
            into.advance()

        @T.inline
        def write_back(done):
            top, left = tile.m_idx * ROWS, tile.n_idx * COLUMNS
            held = T.alloc_local((ROWS, STRIP), layout=ROW_TO_A_THREAD)
            own = held.view(STRIP, layout="default")
            results.full.wait(done.stage, done.phase)
            T.ptx.tcgen05.fence__after_thread_sync()
            for part in T.unroll(COLUMNS // STRIP):
                first, strip = part * STRIP, strips.sub[part % 2]
                cells = sums.sub[:, done.stage, first : first + STRIP]
                apply(to_registers, held, cells, scope="warpgroup")
                T.ptx.tcgen05.wait__ld.sync.aligned()
                if thread == 0:
                    T.ptx.cp.async_.bulk.wait_group.read(1)  # the store before last has left it
                T.cuda.warpgroup_sync(1)
                for j in T.unroll(STRIP // 8):
                    for v in T.vectorized(8):
                        strip[thread, j * 8 + v] = T.float16(own[j * 8 + v])
                T.ptx.fence.proxy.async_.shared__cta()
                T.cuda.warpgroup_sync(1)
                if thread == 0:
                    apply(store, C, strip, coords=(top, left + first))
                    T.ptx.cp.async_.bulk.commit_group()
            T.ptx.tcgen05.fence__before_thread_sync()
            results.empty.arrive(done.stage)
            done.advance()

        if warp < LOADER:
            done = PipelineState(2, phase=0)
            while tile.valid():
                write_back(done)
                tile.next_tile()
            T.ptx.cp.async_.bulk.wait_group(0)
        elif thread == 32 * LOADER:
            at = PipelineState(STAGES, phase=1)
            while tile.valid():
                fetch(at)
                tile.next_tile()
        elif thread == 32 * MULTIPLIER:
            at, into = PipelineState(STAGES, phase=0), PipelineState(2, phase=1)
            while tile.valid():
                multiply(at, into)
                tile.next_tile()
        tmem.dealloc()

    return gemm


kernel = gemm_of()


def example(rng, M=384, N=512, K=320):
    a, b = (rng.standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
    want = a.astype(np.float32) @ b.astype(np.float32).T
    return [a, b, np.zeros((M, N), np.float16)], {2: want}
