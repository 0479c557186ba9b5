"""Matrix products and attention."""

from tvm_tirx.script import tirx as T

FULL = 0xFFFFFFFF
m, n, k = T.dynamic("m"), T.dynamic("n"), T.dynamic("k")


@T.function
def naive_gemm(
    A: T.Tensor((m, k), "float32"),
    B: T.Tensor((k, n), "float32"),
    C: T.Tensor((m, n), "float32"),
    alpha: T.float32,
    beta: T.float32,
):
    T.device_entry(
        launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 32), T.ceildiv(m, 8)), block=(32, 8))
    )
    j = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")
    i = T.cuda.block_idx("y") * 8 + T.cuda.thread_idx("y")
    if i < m and j < n:
        total: T.float32 = 0.0
        for p in range(k):
            total += A[i, p] * B[p, j]
        C[i, j] = alpha * total + beta * C[i, j]


@T.function
def register_tiled_gemm(
    A: T.Tensor((1024, 1024), "float32"),
    B: T.Tensor((1024, 1024), "float32"),
    C: T.Tensor((1024, 1024), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(8, 8), block=256))
    tid = T.cuda.thread_idx("x")
    top, left = T.cuda.block_idx("y") * 128, T.cuda.block_idx("x") * 128
    As = T.alloc_shared((8, 128), "float32")
    Bs = T.alloc_shared((8, 128), "float32")
    acc = T.alloc_local((8, 8), "float32")
    a = T.alloc_local((8,), "float32")
    b = T.alloc_local((8,), "float32")
    for i, j in T.grid(8, 8):
        acc[i, j] = 0.0
    for step in range(128):
        for part in T.unroll(4):
            e = part * 256 + tid
            As[e % 8, e // 8] = A[top + e // 8, step * 8 + e % 8]
            Bs[e // 128, e % 128] = B[step * 8 + e // 128, left + e % 128]
        T.cuda.cta_sync()
        for p in range(8):
            for i in T.unroll(8):
                a[i] = As[p, tid // 16 * 8 + i]
                b[i] = Bs[p, tid % 16 * 8 + i]
            for i in T.unroll(8):
                for j in T.unroll(8):
                    acc[i, j] += a[i] * b[j]
        T.cuda.cta_sync()
    for i in T.unroll(8):
        for j in T.unroll(8):
            C[top + tid // 16 * 8 + i, left + tid % 16 * 8 + j] = acc[i, j]


@T.function
def half_gemv(
    W: T.Tensor((m, k), "float16"), X: T.Tensor((k,), "float16"), Y: T.Tensor((m,), "float16")
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(m, 4), block=128))
    lane = T.cuda.lane_id()
    row = T.cuda.block_idx("x") * 4 + T.cuda.warp_id()
    if row < m:
        part: T.float32 = 0.0
        for p in range(lane, k, 32):
            part += T.float32(W[row, p]) * T.float32(X[p])
        total = T.cuda.warp_sum(part)
        if lane == 0:
            Y[row] = T.float16(total)


@T.function
def int4_gemv(
    Packed: T.Tensor((m, 512), "uint32"),
    Scales: T.Tensor((m, 32), "float16"),
    X: T.Tensor((4096,), "float16"),
    Y: T.Tensor((m,), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=m, block=32))
    row, lane = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    part: T.float32 = 0.0
    for step in range(16):
        word = step * 32 + lane
        bits = Packed[row, word]
        scale = T.float32(Scales[row, word // 16])
        for j in T.unroll(8):
            weight = T.int32(bits >> T.uint32(4 * j) & T.uint32(15)) - 8
            part += T.float32(weight) * scale * T.float32(X[word * 8 + j])
    total = T.cuda.warp_sum(part)
    if lane == 0:
        Y[row] = total


@T.function
def pipelined_mma_gemm(
    A: T.Tensor((512, 512), "float16", align=16),
    B: T.Tensor((512, 512), "float16", align=16),
    C: T.Tensor((512, 512), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(8, 8), block=128))
    tid, lane, warp = T.cuda.thread_idx("x"), T.cuda.lane_id(), T.cuda.warp_id()
    top, left = T.cuda.block_idx("y") * 64, T.cuda.block_idx("x") * 64
    wm, wn = warp // 2 * 32, warp % 2 * 32
    As = T.alloc_shared((2, 64, 40), "float16", align=16)
    Bs = T.alloc_shared((2, 64, 40), "float16", align=16)
    a = T.alloc_local((2, 4), "uint32")
    b = T.alloc_local((4, 2), "uint32")
    c = T.alloc_local((2, 4, 4), "float32")

    @T.inline
    def fetch(step):
        for part in T.unroll(2):
            r, col = part * 32 + tid // 4, tid % 4 * 8
            T.ptx.cp.async_.cg.shared.global_(
                As.ptr_to([step % 2, r, col]), A.ptr_to([top + r, step * 32 + col]), 16
            )
            T.ptx.cp.async_.cg.shared.global_(
                Bs.ptr_to([step % 2, r, col]), B.ptr_to([left + r, step * 32 + col]), 16
            )
        T.ptx.cp.async_.commit_group()

    for i, j, e in T.grid(2, 4, 4):
        c[i, j, e] = 0.0
    fetch(0)
    for step in range(16):
        T.ptx.cp.async_.wait_group(0)
        T.cuda.cta_sync()
        if step < 15:
            fetch(step + 1)
        for half in T.unroll(2):
            for i in T.unroll(2):
                T.ptx.ldmatrix.sync.aligned.m8n8.x4.shared.b16(
                    *[a[i, e] for e in range(4)],
                    As.ptr_to([step % 2, wm + i * 16 + lane % 16, half * 16 + lane // 16 * 8]),
                )
            for j in T.unroll(4):
                T.ptx.ldmatrix.sync.aligned.m8n8.x2.shared.b16(
                    b[j, 0],
                    b[j, 1],
                    Bs.ptr_to([step % 2, wn + j * 8 + lane % 8, half * 16 + lane // 8 % 2 * 8]),
                )
            for i in T.unroll(2):
                for j in T.unroll(4):
                    T.ptx.mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32(
                        *[c[i, j, e] for e in range(4)],
                        *[a[i, e] for e in range(4)],
                        b[j, 0],
                        b[j, 1],
                        *[c[i, j, e] for e in range(4)],
                    )
    for i in T.unroll(2):
        for j in T.unroll(4):
            for e in T.unroll(4):
                row = top + wm + i * 16 + lane // 4 + e // 2 * 8
                C[row, left + wn + j * 8 + lane % 4 * 2 + e % 2] = c[i, j, e]


@T.function
def batched_gemm(
    A: T.Tensor((n, 64, 64), "bfloat16"),
    B: T.Tensor((n, 64, 64), "bfloat16"),
    C: T.Tensor((n, 64, 64), "bfloat16"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(n, 4, 4), block=(16, 16)))
    batch, tx, ty = T.cuda.block_idx("x"), T.cuda.thread_idx("x"), T.cuda.thread_idx("y")
    i, j = T.cuda.block_idx("y") * 16 + ty, T.cuda.block_idx("z") * 16 + tx
    As = T.alloc_shared((16, 17), "float32")
    Bs = T.alloc_shared((16, 17), "float32")
    total: T.float32 = 0.0
    for step in range(4):
        As[ty, tx] = T.float32(A[batch, i, step * 16 + tx])
        Bs[ty, tx] = T.float32(B[batch, step * 16 + ty, j])
        T.cuda.cta_sync()
        for p in range(16):
            total += As[ty, p] * Bs[p, tx]
        T.cuda.cta_sync()
    C[batch, i, j] = T.cast(total, "bfloat16")


@T.function
def decode_attention(
    Q: T.Tensor((32, 128), "float16"),
    Keys: T.Tensor((n, 32, 128), "float16"),
    Values: T.Tensor((n, 32, 128), "float16"),
    Out: T.Tensor((32, 128), "float16"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=32, block=32))
    head, lane = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    q = T.alloc_local((4,), "float32")
    out = T.alloc_local((4,), "float32")
    for d in T.unroll(4):
        q[d] = T.float32(Q[head, lane * 4 + d]) * 0.0883883
        out[d] = 0.0
    top: T.float32 = -1e30
    total: T.float32 = 0.0
    for t in range(n):
        part: T.float32 = 0.0
        for d in T.unroll(4):
            part += q[d] * T.float32(Keys[t, head, lane * 4 + d])
        score = T.cuda.warp_sum(part)
        higher = T.max(top, score)
        fade, weight = T.exp(top - higher), T.exp(score - higher)
        total = total * fade + weight
        for d in T.unroll(4):
            out[d] = out[d] * fade + weight * T.float32(Values[t, head, lane * 4 + d])
        top = higher
    for d in T.unroll(4):
        Out[head, lane * 4 + d] = T.float16(out[d] / total)


@T.function
def csr_spmv(
    Starts: T.Tensor((m + 1,), "int32"),
    Columns: T.Tensor((k,), "int32"),
    Weights: T.Tensor((k,), "float32"),
    X: T.Tensor((n,), "float32"),
    Y: T.Tensor((m,), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(m, 128), block=128))
    row = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")
    if row < m:
        total: T.float32 = 0.0
        first, last = Starts[row], Starts[row + 1]
        for at in range(first, last):
            total += Weights[at] * X[Columns[at]]
        Y[row] = total
