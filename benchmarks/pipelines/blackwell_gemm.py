"""C = A @ B.T for sm_100a, as PTX: float16 in, float32 out, a tile of 128 by 128 for each block.

One warp fills a ring of stages by TMA, one multiplies them into tensor memory with `tcgen05.mma`,
and four write the tile out.
"""

import numpy as np

import tirx

TILE, DEPTH, STAGES = 128, 64, 4
TILE_BYTES = TILE * DEPTH * 2
# float32 from float16, with M = N = TILE.
INSTRUCTION = 1 << 4 | TILE // 8 << 17 | TILE // 16 << 24
# K-major, with the 128-byte swizzle and 1,024 bytes from one atom to the next.
MATRIX = 1024 // 16 << 32 | 1 << 46 | 2 << 61

MULTIPLY = f"""
    tcgen05.mma.cta_group::1.kind::f16 [tmem], a_desc, b_desc, {INSTRUCTION}, adds;
    setp.eq.u32 adds, 0, 0;
    add.u64 a_desc, a_desc, 2;
    add.u64 b_desc, b_desc, 2;"""
VALUES = [f"v{i}" for i in range(32)]
STORES = "".join(
    f"\n    st.global.v4.b32 [out + {4 * i}], {{{', '.join(VALUES[i : i + 4])}}};"
    for i in range(0, 32, 4)
)

PTX = f"""
.version 8.7
.target sm_100a
.address_size 64

.extern .shared .align 1024 .b8 tiles[];

.visible .entry gemm(
    .param .align 64 .b8 A[128], .param .align 64 .b8 B[128], .param .u64 C, .param .u32 size
)
{{
    .shared .align 8 .b64 full[{STAGES}];
    .shared .align 8 .b64 empty[{STAGES}];
    .shared .align 8 .b64 done;
    .shared .align 4 .b32 slot;
    .reg .pred p, adds;
    .reg .b32 t, n, row, col, k, step, stage, phase, is_full, is_empty, tile, tmem, at, v<32>;
    .reg .b64 a_map, b_map, a_desc, b_desc, out, offset;

    mov.u32 t, %tid.x;
    mov.u32 row, %ctaid.y;
    mov.u32 col, %ctaid.x;
    mul.lo.u32 row, row, {TILE};
    mul.lo.u32 col, col, {TILE};
    ld.param.u32 n, [size];
    mov.u32 step, 0;
    setp.lt.u32 p, t, 32;
    @p tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], {TILE};
    @p tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;
    setp.lt.u32 p, t, {STAGES};
    mov.u32 is_full, full;
    mov.u32 is_empty, empty;
    mad.lo.u32 is_full, t, 8, is_full;
    mad.lo.u32 is_empty, t, 8, is_empty;
    @p mbarrier.init.shared.b64 [is_full], 1;
    @p mbarrier.init.shared.b64 [is_empty], 1;
    setp.eq.u32 p, t, 0;
    @p mbarrier.init.shared.b64 [done], 1;
    fence.proxy.async;
    tcgen05.fence::before_thread_sync;
    bar.sync 0;
    tcgen05.fence::after_thread_sync;
    ld.shared.u32 tmem, [slot];
    setp.lt.u32 p, t, 128;
    @p bra WRITE;
    and.b32 at, t, 31;
    setp.ne.u32 p, at, 0;
    @p bra END;

STEP:  // for the first lanes of warps 4 and 5
    mul.lo.u32 k, step, {DEPTH};
    setp.ge.u32 p, k, n;
    @p bra LAST;
    rem.u32 stage, step, {STAGES};
    div.u32 phase, step, {STAGES};
    and.b32 phase, phase, 1;
    mov.u32 is_full, full;
    mov.u32 is_empty, empty;
    mov.u32 tile, tiles;
    mad.lo.u32 is_full, stage, 8, is_full;
    mad.lo.u32 is_empty, stage, 8, is_empty;
    mad.lo.u32 tile, stage, {2 * TILE_BYTES}, tile;
    setp.ne.u32 adds, step, 0;
    add.u32 step, step, 1;
    setp.eq.u32 p, t, 160;
    @p bra MULTIPLY;
    xor.b32 phase, phase, 1;
FILL:
    mbarrier.try_wait.parity.shared.b64 p, [is_empty], phase;
    @!p bra FILL;
    mbarrier.arrive.expect_tx.shared.b64 _, [is_full], {2 * TILE_BYTES};
    cvta.param.u64 a_map, A;
    cvta.param.u64 b_map, B;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [tile], [a_map, {{k, row}}], [is_full];
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
        [tile + {TILE_BYTES}], [b_map, {{k, col}}], [is_full];
    bra STEP;
MULTIPLY:
    mbarrier.try_wait.parity.shared.b64 p, [is_full], phase;
    @!p bra MULTIPLY;
    tcgen05.fence::after_thread_sync;
    bfe.u32 at, tile, 4, 14;
    cvt.u64.u32 a_desc, at;
    or.b64 a_desc, a_desc, {MATRIX:#x};
    add.u64 b_desc, a_desc, {TILE_BYTES // 16};{MULTIPLY * (DEPTH // 16)}
    tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [is_empty];
    bra STEP;
LAST:
    setp.eq.u32 p, t, 160;
    @p tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done];
    bra END;

WRITE:
    mbarrier.try_wait.parity.shared.b64 p, [done], 0;
    @!p bra WRITE;
    tcgen05.fence::after_thread_sync;
    and.b32 at, t, 96;
    mad.lo.u32 at, at, 0x10000, tmem;
    add.u32 row, row, t;
    mad.lo.u32 row, row, n, col;
    mul.wide.u32 offset, row, 4;
    ld.param.u64 out, [C];
    cvta.to.global.u64 out, out;
    add.u64 out, out, offset;
COLUMNS:
    tcgen05.ld.sync.aligned.32x32b.x32.b32 {{{", ".join(VALUES)}}}, [at];
    tcgen05.wait::ld.sync.aligned;{STORES}
    add.u32 at, at, 32;
    add.u64 out, out, 128;
    add.u32 step, step, 32;
    setp.lt.u32 p, step, {TILE};
    @p bra COLUMNS;

END:
    tcgen05.fence::before_thread_sync;
    barrier.sync 0;
    setp.lt.u32 p, t, 32;
    @p tcgen05.dealloc.cta_group::1.sync.aligned.b32 tmem, {TILE};
    ret;
}}
"""


def run(a, b, c):
    """The matrices are square, and their size is a multiple of `TILE`."""
    size = len(c)
    maps = [tirx.TensorMap(x, (size, size), (2 * size,), (DEPTH, TILE), 128) for x in (a, b)]
    grid, shared = (size // TILE, size // TILE), 2 * STAGES * TILE_BYTES
    return tirx.run_ptx(PTX, *maps, c, size, grid=grid, block=192, shared_bytes=shared)


def inputs(size):
    a, b = np.random.default_rng(0).standard_normal((2, size, size)).astype(np.float16)
    return a.copy(), b.copy(), np.zeros((size, size), np.float32)
