"""Signal processing, simulation, graphs and sorting."""

from tvm_tirx.script import tirx as T

FULL = 0xFFFFFFFF
n, m = T.dynamic("n"), T.dynamic("m")


@T.function
def fft_256(X: T.Tensor((n, 256, 2), "float32"), Y: T.Tensor((n, 256, 2), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=128))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    work = T.alloc_shared((2, 256, 2), "float32")
    for half, part in T.grid(2, 2):
        work[0, half * 128 + tid, part] = X[row, half * 128 + tid, part]
    for stage in range(8):
        T.cuda.cta_sync()
        span, side = 1 << stage, stage % 2
        within = tid & span - 1
        angle = -3.14159265 * T.float32(within) / T.float32(span)
        c, s = T.cos(angle), T.sin(angle)
        re = work[side, tid + 128, 0] * c - work[side, tid + 128, 1] * s
        im = work[side, tid + 128, 0] * s + work[side, tid + 128, 1] * c
        to = (tid - within) * 2 + within
        work[1 - side, to, 0] = work[side, tid, 0] + re
        work[1 - side, to, 1] = work[side, tid, 1] + im
        work[1 - side, to + span, 0] = work[side, tid, 0] - re
        work[1 - side, to + span, 1] = work[side, tid, 1] - im
    T.cuda.cta_sync()
    for half, part in T.grid(2, 2):
        Y[row, half * 128 + tid, part] = work[0, half * 128 + tid, part]


@T.function
def black_scholes(
    Spot: T.Tensor((n,), "float32"),
    Strike: T.Tensor((n,), "float32"),
    Years: T.Tensor((n,), "float32"),
    Call: T.Tensor((n,), "float32"),
    rate: T.float32,
    sigma: T.float32,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 128), block=128))
    i = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")
    if i < n:
        spread = sigma * T.sqrt(Years[i])
        d = (T.log(Spot[i] / Strike[i]) + (rate + 0.5 * sigma * sigma) * Years[i]) / spread
        first = 0.5 + 0.5 * T.erf(d * 0.70710678)
        second = 0.5 + 0.5 * T.erf((d - spread) * 0.70710678)
        Call[i] = Spot[i] * first - Strike[i] * T.exp(-rate * Years[i]) * second


@T.function
def sobel(X: T.Tensor((m, n), "uint8"), Y: T.Tensor((m, n), "float32")):
    T.device_entry(
        launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 16), T.ceildiv(m, 16)), block=(16, 16))
    )
    tx, ty = T.cuda.thread_idx("x"), T.cuda.thread_idx("y")
    left, top = T.cuda.block_idx("x") * 16, T.cuda.block_idx("y") * 16
    tile = T.alloc_shared((18, 18), "float32")
    for e in range(ty * 16 + tx, 324, 256):
        row = T.min(T.max(top + e // 18 - 1, 0), m - 1)
        col = T.min(T.max(left + e % 18 - 1, 0), n - 1)
        tile[e // 18, e % 18] = T.float32(X[row, col])
    T.cuda.cta_sync()
    if top + ty < m and left + tx < n:
        across: T.float32 = 0.0
        down: T.float32 = 0.0
        for j in T.unroll(3):
            weight = T.float32(1 + j % 2)
            across += weight * (tile[ty + j, tx + 2] - tile[ty + j, tx])
            down += weight * (tile[ty + 2, tx + j] - tile[ty, tx + j])
        Y[top + ty, left + tx] = T.sqrt(across * across + down * down)


@T.function
def tridiagonal_solve(
    Lower: T.Tensor((m, n), "float64"),
    Diagonal: T.Tensor((m, n), "float64"),
    Upper: T.Tensor((m, n), "float64"),
    X: T.Tensor((m, n), "float64"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 64), block=64))
    c = T.cuda.block_idx("x") * 64 + T.cuda.thread_idx("x")
    if c < n:
        for r in range(1, m):
            factor = Lower[r, c] / Diagonal[r - 1, c]
            Diagonal[r, c] -= factor * Upper[r - 1, c]
            X[r, c] -= factor * X[r - 1, c]
        X[m - 1, c] /= Diagonal[m - 1, c]
        for back in range(m - 1):
            r = m - 2 - back
            X[r, c] = (X[r, c] - Upper[r, c] * X[r + 1, c]) / Diagonal[r, c]


@T.function
def breadth_first_step(
    Starts: T.Tensor((n + 1,), "int32"),
    Edges: T.Tensor((m,), "int32"),
    Levels: T.Tensor((n,), "int32"),
    Next: T.Tensor((n,), "int32"),
    Count: T.Tensor((1,), "int32"),
    level: T.int32,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 256), block=256))
    node = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if node < n:
        if Levels[node] < 0:
            edge: T.int32 = Starts[node]
            last = Starts[node + 1]
            while edge < last:
                if Levels[Edges[edge]] == level:
                    place = T.cuda.atomic_add(Count.ptr_to([0]), 1)
                    Next[place] = node
                    break
                edge += 1


@T.function
def radix_counts(Keys: T.Tensor((n,), "uint32"), Counts: T.Tensor((4, 256), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 2048), block=256))
    tid = T.cuda.thread_idx("x")
    own = T.alloc_shared((4, 256), "int32")
    for digit in range(4):
        own[digit, tid] = 0
    T.cuda.cta_sync()
    for part in range(8):
        i = T.cuda.block_idx("x") * 2048 + part * 256 + tid
        if i < n:
            key = Keys[i]
            for digit in T.unroll(4):
                bucket = T.int32(key >> T.uint32(8 * digit) & T.uint32(255))
                T.cuda.atomic_add(own.ptr_to([digit, bucket]), 1)
    T.cuda.cta_sync()
    for digit in range(4):
        T.cuda.atomic_add(Counts.ptr_to([digit, tid]), own[digit, tid])


@T.function
def staged_row_sums(
    X: T.Tensor((n, 64, 64), "float32", align=16), Sums: T.Tensor((n, 64), "float32")
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=64))
    batch, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    tile = T.alloc_shared((64, 68), "float32", align=16)
    for part in T.unroll(16):
        chunk = part * 64 + tid
        r, c = chunk // 16, chunk % 16 * 4
        T.ptx.cp.async_.cg.shared.global_(tile.ptr_to([r, c]), X.ptr_to([batch, r, c]), 16)
    T.ptx.cp.async_.commit_group()
    T.ptx.cp.async_.wait_group(0)
    T.cuda.cta_sync()
    total: T.float32 = 0.0
    for c in range(64):
        total += tile[tid, c]
    Sums[batch, tid] = total


@T.function
def coarse_scan(X: T.Tensor((n, 1024), "int32"), Y: T.Tensor((n, 1024), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=256))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    lane, warp = T.cuda.lane_id(), T.cuda.warp_id()
    totals = T.alloc_shared((8,), "int32")
    held = T.alloc_local((4,), "int32")
    running: T.int32 = 0
    for j in T.unroll(4):
        running += X[row, tid * 4 + j]
        held[j] = running
    for level in range(5):
        below = T.gpu_warp_shuffle_up(FULL, running, 1 << level, 32, 32)
        if lane >= 1 << level:
            running += below
    if lane == 31:
        totals[warp] = running
    T.cuda.cta_sync()
    before: T.int32 = running - held[3]
    for earlier in range(warp):
        before += totals[earlier]
    for j in T.unroll(4):
        Y[row, tid * 4 + j] = before + held[j]
