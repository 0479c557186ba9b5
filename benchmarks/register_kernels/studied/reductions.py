"""Reductions, norms and scans."""

from tvm_tirx.script import tirx as T

FULL = 0xFFFFFFFF
n, rows, cols = T.dynamic("n"), T.dynamic("rows"), T.dynamic("cols")


@T.function
def dot(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32"), Out: T.Tensor((1,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=120, block=256))
    tid = T.cuda.thread_idx("x")
    total: T.float32 = 0.0
    for i in range(T.cuda.block_idx("x") * 256 + tid, n, 120 * 256):
        total += X[i] * Y[i]
    for level in T.unroll(5):
        total += T.gpu_warp_shuffle_down(FULL, total, 16 >> level, 32, 32)
    if tid % 32 == 0:
        T.cuda.atomic_add(Out.ptr_to([0]), total)


@T.function
def column_sums(X: T.Tensor((rows, cols), "float32"), Sums: T.Tensor((cols,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(cols, 128), block=128))
    c = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")
    if c < cols:
        total: T.float32 = 0.0
        for r in range(rows):
            total += X[r, c]
        Sums[c] = total


@T.function
def rms_norm(
    X: T.Tensor((rows, 4096), "float16"),
    W: T.Tensor((4096,), "float16"),
    Y: T.Tensor((rows, 4096), "float16"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=256))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    scratch = T.alloc_shared((8,), "float32")
    squares: T.float32 = 0.0
    for j in range(16):
        x = T.float32(X[row, j * 256 + tid])
        squares += x * x
    scale = T.rsqrt(T.cuda.cta_sum(squares, 8, scratch.ptr_to([0])) / 4096.0 + 1e-6)
    for j in range(16):
        c = j * 256 + tid
        Y[row, c] = T.float16(T.float32(X[row, c]) * scale * T.float32(W[c]))


@T.function
def online_softmax(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(rows, 4), block=(32, 4)))
    lane = T.cuda.thread_idx("x")
    row = T.cuda.block_idx("x") * 4 + T.cuda.thread_idx("y")
    if row < rows:
        top: T.float32 = -1e30
        total: T.float32 = 0.0
        for c in range(lane, cols, 32):
            x = X[row, c]
            higher = T.max(top, x)
            total = total * T.exp(top - higher) + T.exp(x - higher)
            top = higher
        for level in T.unroll(5):
            their_top = T.gpu_warp_shuffle_xor(FULL, top, 1 << level, 32, 32)
            their_total = T.gpu_warp_shuffle_xor(FULL, total, 1 << level, 32, 32)
            higher = T.max(top, their_top)
            total = total * T.exp(top - higher) + their_total * T.exp(their_top - higher)
            top = higher
        for c in range(lane, cols, 32):
            Y[row, c] = T.exp(X[row, c] - top) / total


@T.function
def batch_norm_statistics(
    X: T.Tensor((n, 64, 196), "float32"),
    Mean: T.Tensor((64,), "float32"),
    Variance: T.Tensor((64,), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=64, block=256))
    channel, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    sums = T.alloc_shared((256,), "float32")
    squares = T.alloc_shared((256,), "float32")
    s1: T.float32 = 0.0
    s2: T.float32 = 0.0
    for i in range(tid, n * 196, 256):
        x = X[i // 196, channel, i % 196]
        s1 += x
        s2 += x * x
    sums[tid] = s1
    squares[tid] = s2
    T.cuda.cta_sync()
    half: T.int32 = 128
    while half > 0:
        if tid < half:
            sums[tid] += sums[tid + half]
            squares[tid] += squares[tid + half]
        T.cuda.cta_sync()
        half = half // 2
    if tid == 0:
        mean = sums[0] / T.float32(n * 196)
        Mean[channel] = mean
        Variance[channel] = squares[0] / T.float32(n * 196) - mean * mean


@T.function
def cross_entropy(
    Logits: T.Tensor((rows, 1000), "float32"),
    Labels: T.Tensor((rows,), "int32"),
    Loss: T.Tensor((rows,), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=128))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    for_max = T.alloc_shared((4,), "float32")
    for_sum = T.alloc_shared((4,), "float32")
    top: T.float32 = -1e30
    for c in range(tid, 1000, 128):
        top = T.max(top, Logits[row, c])
    peak = T.cuda.cta_max(top, 4, for_max.ptr_to([0]))
    part: T.float32 = 0.0
    for c in range(tid, 1000, 128):
        part += T.exp(Logits[row, c] - peak)
    total = T.cuda.cta_sum(part, 4, for_sum.ptr_to([0]))
    if tid == 0:
        Loss[row] = T.log(total) + peak - Logits[row, Labels[row]]


@T.function
def blelloch_scan(X: T.Tensor((rows, 512), "int32"), Y: T.Tensor((rows, 512), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=rows, block=256))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    tree = T.alloc_shared((512,), "int32")
    tree[tid] = X[row, tid]
    tree[tid + 256] = X[row, tid + 256]
    for level in range(9):
        T.cuda.cta_sync()
        if tid < 256 >> level:
            right = (2 * tid + 2 << level) - 1
            tree[right] += tree[right - (1 << level)]
    if tid == 0:
        tree[511] = 0
    for step in range(9):
        T.cuda.cta_sync()
        if tid < 1 << step:
            right = (2 * tid + 2) * (256 >> step) - 1
            left = tree[right - (256 >> step)]
            tree[right - (256 >> step)] = tree[right]
            tree[right] += left
    T.cuda.cta_sync()
    Y[row, tid] = tree[tid]
    Y[row, tid + 256] = tree[tid + 256]


@T.function
def row_cumsum(X: T.Tensor((rows, cols), "float32"), Y: T.Tensor((rows, cols), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(rows, 8), block=256))
    lane = T.cuda.lane_id()
    row = T.cuda.block_idx("x") * 8 + T.cuda.warp_id()
    if row < rows:
        carry: T.float32 = 0.0
        for chunk in range(T.ceildiv(cols, 32)):
            c = chunk * 32 + lane
            x: T.float32 = X[row, c] if c < cols else 0.0
            for level in T.unroll(5):
                below = T.gpu_warp_shuffle_up(FULL, x, 1 << level, 32, 32)
                if lane >= 1 << level:
                    x += below
            if c < cols:
                Y[row, c] = carry + x
            carry += T.gpu_warp_shuffle(FULL, x, 31, 32, 32)
