"""Layers of neural networks, and their gradients."""

from tvm_tirx.script import tirx as T

FULL = 0xFFFFFFFF
n, m = T.dynamic("n"), T.dynamic("m")


@T.function
def layer_norm_backward(
    X: T.Tensor((n, 768), "float32"),
    Grad: T.Tensor((n, 768), "float32"),
    Gamma: T.Tensor((768,), "float32"),
    Moments: T.Tensor((n, 2), "float32"),
    Out: T.Tensor((n, 768), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=32))
    row, lane = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    mean, scale = Moments[row, 0], Moments[row, 1]
    plain: T.float32 = 0.0
    weighted: T.float32 = 0.0
    for c in range(lane, 768, 32):
        g = Grad[row, c] * Gamma[c]
        plain += g
        weighted += g * (X[row, c] - mean) * scale
    first, second = T.cuda.warp_sum(plain) / 768.0, T.cuda.warp_sum(weighted) / 768.0
    for c in range(lane, 768, 32):
        normal = (X[row, c] - mean) * scale
        Out[row, c] = (Grad[row, c] * Gamma[c] - first - normal * second) * scale


@T.function
def group_norm(X: T.Tensor((n, 32, 8, 256), "float16"), Y: T.Tensor((n, 32, 8, 256), "float16")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(n, 32), block=256))
    image, group, tid = T.cuda.block_idx("x"), T.cuda.block_idx("y"), T.cuda.thread_idx("x")
    for_mean = T.alloc_shared((8,), "float32")
    for_variance = T.alloc_shared((8,), "float32")
    held = T.alloc_local((8,), "float32")
    total: T.float32 = 0.0
    for c in T.unroll(8):
        held[c] = T.float32(X[image, group, c, tid])
        total += held[c]
    mean = T.cuda.cta_sum(total, 8, for_mean.ptr_to([0])) / 2048.0
    squares: T.float32 = 0.0
    for c in T.unroll(8):
        squares += (held[c] - mean) * (held[c] - mean)
    scale = T.rsqrt(T.cuda.cta_sum(squares, 8, for_variance.ptr_to([0])) / 2048.0 + 1e-5)
    for c in T.unroll(8):
        Y[image, group, c, tid] = T.float16((held[c] - mean) * scale)


@T.function
def lstm_cell(
    Gates: T.Tensor((n, 4, m), "float32"),
    Cell: T.Tensor((n, m), "float32"),
    Hidden: T.Tensor((n, m), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n * m, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if i < n * m:
        row, unit = i // m, i % m
        kept = T.sigmoid(Gates[row, 1, unit]) * Cell[row, unit]
        cell = kept + T.sigmoid(Gates[row, 0, unit]) * T.tanh(Gates[row, 2, unit])
        Cell[row, unit] = cell
        Hidden[row, unit] = T.sigmoid(Gates[row, 3, unit]) * T.tanh(cell)


@T.function
def causal_conv1d(
    X: T.Tensor((n, 1024), "bfloat16"),
    W: T.Tensor((1024, 4), "float32"),
    Y: T.Tensor((n, 1024), "bfloat16"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 8), 8), block=128))
    channel = T.cuda.block_idx("y") * 128 + T.cuda.thread_idx("x")
    for step in range(8):
        t = T.cuda.block_idx("x") * 8 + step
        if t < n:
            total: T.float32 = 0.0
            for j in T.unroll(4):
                if t + j >= 3:
                    total += W[channel, j] * T.float32(X[t + j - 3, channel])
            Y[t, channel] = T.cast(total, "bfloat16")


@T.function
def paged_cache_write(
    Keys: T.Tensor((n, 8, 128), "float16", align=16),
    Slots: T.Tensor((n,), "int32"),
    Cache: T.Tensor((m, 8, 16, 128), "float16", align=16),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=128))
    token, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    slot = Slots[token]
    if slot >= 0:
        head, d = tid // 16, tid % 16 * 8
        Cache[slot // 16, head, slot % 16, T.Ramp(d, 1, 8)] = Keys[token, head, T.Ramp(d, 1, 8)]


@T.function
def int8_gemm(
    A: T.Tensor((256, 512), "int8"),
    B: T.Tensor((512, 256), "int8"),
    C: T.Tensor((256, 256), "int32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(8, 8), block=(16, 16)))
    tx, ty = T.cuda.thread_idx("x"), T.cuda.thread_idx("y")
    top, left = T.cuda.block_idx("y") * 32, T.cuda.block_idx("x") * 32
    As = T.alloc_shared((32, 16), "int8")
    Bs = T.alloc_shared((16, 32), "int8")
    acc = T.alloc_local((2, 2), "int32")
    for i, j in T.grid(2, 2):
        acc[i, j] = 0
    for start in range(0, 512, 16):
        for half in T.unroll(2):
            As[half * 16 + ty, tx] = A[top + half * 16 + ty, start + tx]
            Bs[ty, half * 16 + tx] = B[start + ty, left + half * 16 + tx]
        T.cuda.cta_sync()
        for p in range(16):
            for i in T.unroll(2):
                for j in T.unroll(2):
                    acc[i, j] += T.int32(As[ty * 2 + i, p]) * T.int32(Bs[p, tx * 2 + j])
        T.cuda.cta_sync()
    for i, j in T.grid(2, 2):
        C[top + ty * 2 + i, left + tx * 2 + j] = acc[i, j]


@T.function
def attention_scores(
    Q: T.Tensor((n, 16, 32), "uint32"),
    K: T.Tensor((n, 32, 32), "uint32"),
    Scores: T.Tensor((n, 16, 32), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=32))
    head, lane = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    row, word = lane // 4, lane % 4
    s = T.alloc_local((4, 4), "float32")
    for tile, e in T.grid(4, 4):
        s[tile, e] = 0.0
    for step in range(4):
        for tile in T.unroll(4):
            T.ptx.mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32(
                *[s[tile, e] for e in range(4)],
                *[Q[head, row + e % 2 * 8, step * 8 + word + e // 2 * 4] for e in range(4)],
                *[K[head, tile * 8 + row, step * 8 + word + e * 4] for e in range(2)],
                *[s[tile, e] for e in range(4)],
            )
    for tile in T.unroll(4):
        for e in T.unroll(4):
            Scores[head, row + e // 2 * 8, tile * 8 + word * 2 + e % 2] = s[tile, e] * 0.125


@T.function
def pixel_shuffle(
    X: T.Tensor((n, 12, 64, 64), "float32"), Y: T.Tensor((n, 3, 128, 128), "float32")
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n * 48, block=256))
    for part in T.unroll(4):
        i = T.cuda.block_idx("x") * 1024 + part * 256 + T.cuda.thread_idx("x")
        x, y, c, image = i % 128, i // 128 % 128, i // 16384 % 3, i // 49152
        Y[image, c, y, x] = X[image, c * 4 + y % 2 * 2 + x % 2, y // 2, x // 2]
