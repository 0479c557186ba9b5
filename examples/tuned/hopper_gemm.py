"""C = A @ B.T on Hopper. One warp fills a ring of tiles by TMA, and two warpgroups run `wgmma`.

The blocks are persistent: while the warpgroups store one tile of C, the next one is being loaded.
"""

import numpy as np

from tirx.backend.cuda.lang import ClusterPersistentScheduler2D, Pipeline, PipelineState, SMEMPool
from tirx.backend.cuda.layout import wgmma_register_layout
from tirx.script import tirx as T

ROWS, COLUMNS, DEPTH = 128, 256, 64  # a block makes ROWS x COLUMNS of C, by DEPTH of K at a time
STAGES, STRIP = 4, 64  # C goes back through shared memory in strips of this many columns
STAGE_BYTES = (ROWS + COLUMNS) * DEPTH * 2
CONSUMER_WARPS = 8  # the third warpgroup loads, and gives most of its registers to these
RTOL = ATOL = 2e-3

load = T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"]
store = T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"]
wgmma = T.ptx[f"wgmma.mma_async.sync.aligned.m64n{COLUMNS}k16.f32.f16.f16"]
apply = T.cuda.tile.apply


def gemm_of(M=256, N=512, K=320, blocks=2):
    """`blocks` is best the GPU's number of multiprocessors. N and K are multiples of 8."""
    down, across, steps = -(-M // ROWS), -(-N // COLUMNS), -(-K // DEPTH)

    @T.function
    def gemm(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        C: T.Tensor((M, N), "float16"),
    ):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=blocks, block=384))
        warp, lane = T.cuda.warp_id(), T.cuda.lane_id()
        pool = SMEMPool()
        a_tiles = pool.alloc_mma((STAGES, ROWS, DEPTH), "float16")
        b_tiles = pool.alloc_mma((STAGES, COLUMNS, DEPTH), "float16")
        strips = pool.alloc_mma((2, 2, 64, STRIP), "float16")  # two for each warpgroup
        ring = Pipeline(pool, STAGES, full="tma", empty="mbar", init_empty=CONSUMER_WARPS)
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.cta_sync()
        tile = ClusterPersistentScheduler2D("tile", down, across, blocks)
        tile.init(T.cuda.block_idx("x"))

        @T.inline
        def produce():
            at = PipelineState(STAGES, phase=1)
            while tile.valid():
                top, left = tile.m_idx * ROWS, tile.n_idx * COLUMNS
                for step in range(steps):
                    ring.empty.wait(at.stage, at.phase)
                    ring.full.arrive(at.stage, STAGE_BYTES)
                    landed = ring.full.ptr_to([at.stage])
                    apply(load, a_tiles.sub[at.stage], A, coords=(top, step * DEPTH), mbar=landed)
                    apply(load, b_tiles.sub[at.stage], B, coords=(left, step * DEPTH), mbar=landed)
                    at.advance()
                tile.next_tile()

        @T.inline
        def multiply(sums, group, at):
            """A stage is released one step late, so that the tensor cores always have work."""
            last: T.int32 = 0
            for step in range(steps):
                ring.full.wait(at.stage, at.phase)
                a, b = a_tiles.sub[at.stage, group * 64 : group * 64 + 64], b_tiles.sub[at.stage]
                T.ptx.wgmma.fence.sync.aligned()
                apply(wgmma, sums, a, b, accum=step > 0, scope="warpgroup")
                T.ptx.wgmma.commit_group.sync.aligned()
                T.ptx.wgmma.wait_group.sync.aligned(1)
                ring.empty.arrive(last, pred=step > 0 and lane == 0)
                last = at.stage
                at.advance()
            T.ptx.wgmma.wait_group.sync.aligned(0)
            ring.empty.arrive(last, pred=lane == 0)

        @T.inline
        def write_back(sums, group):
            own = sums.view(COLUMNS // STRIP, STRIP // 8, 2, 2, layout="default")
            is_leader = warp % 4 == 0 and lane == 0
            top, left = tile.m_idx * ROWS + group * 64, tile.n_idx * COLUMNS
            for part in T.unroll(COLUMNS // STRIP):
                strip = strips.sub[group, part % 2]
                if is_leader:
                    T.ptx.cp.async_.bulk.wait_group.read(1)  # the store before last has left it
                T.cuda.warpgroup_sync(1 + group)
                for j in T.unroll(STRIP // 8):
                    for i in T.unroll(2):
                        row, column = warp % 4 * 16 + i * 8 + lane // 4, j * 8 + lane % 4 * 2
                        for v in T.vectorized(2):
                            strip[row, column + v] = T.float16(own[part, j, i, v])
                T.ptx.fence.proxy.async_.shared__cta()
                T.cuda.warpgroup_sync(1 + group)
                if is_leader:
                    apply(store, C, strip, coords=(top, left + part * STRIP))
                    T.ptx.cp.async_.bulk.commit_group()

        if warp < CONSUMER_WARPS:
            T.ptx.setmaxnreg.inc.sync.aligned.u32(232)
            sums = T.alloc_local((64, COLUMNS), layout=wgmma_register_layout("D", (64, COLUMNS)))
            at = PipelineState(STAGES, phase=0)
            while tile.valid():
                multiply(sums, warp // 4, at)
                write_back(sums, warp // 4)
                tile.next_tile()
            T.ptx.cp.async_.bulk.wait_group(0)
        else:
            T.ptx.setmaxnreg.dec.sync.aligned.u32(40)
            if warp == CONSUMER_WARPS and lane == 0:
                produce()

    return gemm


kernel = gemm_of()


def example(rng, M=256, N=512, K=320):
    a, b = (rng.standard_normal((rows, K)).astype(np.float16) for rows in (M, N))
    want = a.astype(np.float32) @ b.astype(np.float32).T
    return [a, b, np.zeros((M, N), np.float16)], {2: want}
