"""Kernels with searches, early exits, integer division, 64-bit sizes and local arrays."""

from tvm_tirx.script import tirx as T

FULL = 0xFFFFFFFF
n, m, k = T.dynamic("n"), T.dynamic("m"), T.dynamic("k")
long_n = T.dynamic("long_n", "int64")


@T.function
def search_sorted(
    Edges: T.Tensor((m,), "float32"), X: T.Tensor((n,), "float32"), Out: T.Tensor((n,), "int32")
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if i < n:
        x = X[i]
        low: T.int32 = 0
        high: T.int32 = m
        while low < high:
            middle = (low + high) // 2
            if Edges[middle] < x:
                low = middle + 1
            else:
                high = middle
        Out[i] = low


@T.function
def mandelbrot(Out: T.Tensor((m, n), "int32"), scale: T.float32):
    T.device_entry(
        launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 16), T.ceildiv(m, 16)), block=(16, 16))
    )
    x = T.cuda.block_idx("x") * 16 + T.cuda.thread_idx("x")
    y = T.cuda.block_idx("y") * 16 + T.cuda.thread_idx("y")
    if x < n and y < m:
        re: T.float32 = 0.0
        im: T.float32 = 0.0
        count: T.int32 = 0
        for turn in range(256):
            if re * re + im * im > 4.0:
                break
            following = re * re - im * im + T.float32(x - n // 2) * scale
            im = 2.0 * re * im + T.float32(y - m // 2) * scale
            re = following
            count += 1
        Out[y, x] = count


@T.function
def permute_axes(X: T.Tensor((n, m, k), "float16"), Y: T.Tensor((k, n, m), "float16")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=528, block=256))
    for i in range(T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x"), n * m * k, 528 * 256):
        b, a, c = i % m, i // m % n, i // m // n
        Y[c, a, b] = X[a, b, c]


@T.function
def long_swiglu(X: T.Tensor((long_n, 2048), "bfloat16"), Y: T.Tensor((long_n, 1024), "bfloat16")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.int32(long_n), block=256))
    row = T.int64(T.cuda.block_idx("x"))
    for j in T.unroll(4):
        c = j * 256 + T.cuda.thread_idx("x")
        gate, up = T.float32(X[row, c]), T.float32(X[row, 1024 + c])
        Y[row, c] = T.cast(gate * T.sigmoid(gate) * up, "bfloat16")


@T.function
def top_four(X: T.Tensor((n, 64), "float32"), Where: T.Tensor((n, 4), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 128), block=128))
    row = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")
    best = T.alloc_local((4,), "float32")
    where = T.alloc_local((4,), "int32")
    if row < n:
        for j in T.unroll(4):
            best[j] = -1e30
            where[j] = 0
        for c in range(64):
            x: T.float32 = X[row, c]
            at: T.int32 = c
            for j in T.unroll(4):
                if x > best[j]:
                    lower, its_place = best[j], where[j]
                    best[j] = x
                    where[j] = at
                    x = lower
                    at = its_place
        for j in T.unroll(4):
            Where[row, j] = where[j]


@T.function
def quantize_rows(
    X: T.Tensor((n, 1024), "float32"),
    Q: T.Tensor((n, 1024), "int8"),
    Scales: T.Tensor((n,), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=128))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    scratch = T.alloc_shared((4,), "float32")
    held = T.alloc_local((8,), "float32")
    peak: T.float32 = 1e-8
    for j in T.unroll(8):
        held[j] = X[row, tid * 8 + j]
        peak = T.max(peak, T.abs(held[j]))
    scale = T.cuda.cta_max(peak, 4, scratch.ptr_to([0])) / 127.0
    for j in T.unroll(8):
        Q[row, tid * 8 + j] = T.cast(T.round(held[j] / scale), "int8")
    if tid == 0:
        Scales[row] = scale


@T.function
def philox_dropout(
    X: T.Tensor((n * 4,), "float32"), Y: T.Tensor((n * 4,), "float32"), seed: T.uint32
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    state = T.alloc_local((4,), "uint32")
    if i < n:
        for j in T.unroll(4):
            state[j] = T.uint32(i if j == 0 else 0)
        for turn in T.unroll(7):
            first = T.uint64(state[0]) * T.uint64(0xD2511F53)
            second = T.uint64(state[2]) * T.uint64(0xCD9E8D57)
            key = seed + T.uint32(turn) * T.uint32(0x9E3779B9)
            state[0] = T.uint32(second >> T.uint64(32)) ^ state[1] ^ key
            state[1] = T.uint32(second)
            state[2] = T.uint32(first >> T.uint64(32)) ^ state[3] ^ key
            state[3] = T.uint32(first)
        for j in T.unroll(4):
            Y[i * 4 + j] = X[i * 4 + j] * 1.25 if state[j] > T.uint32(858993459) else 0.0


@T.function
def nearest_centre(
    Points: T.Tensor((n, 16), "float32"),
    Centres: T.Tensor((k, 16), "float32"),
    Labels: T.Tensor((n,), "int32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 128), block=128))
    i = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x")
    if i < n:
        least: T.float32 = 1e30
        label: T.int32 = 0
        for c in range(k):
            distance: T.float32 = 0.0
            for d in range(16):
                gap = Points[i, d] - Centres[c, d]
                distance += gap * gap
            if distance < least:
                least = distance
                label = c
        Labels[i] = label


@T.function
def selective_scan(
    U: T.Tensor((n, 512), "float32"),
    Steps: T.Tensor((n, 512), "float32"),
    A: T.Tensor((512, 8), "float32"),
    B: T.Tensor((n, 8), "float32"),
    C: T.Tensor((n, 8), "float32"),
    Y: T.Tensor((n, 512), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=8, block=64))
    channel = T.cuda.block_idx("x") * 64 + T.cuda.thread_idx("x")
    state = T.alloc_local((8,), "float32")
    for s in T.unroll(8):
        state[s] = 0.0
    for t in range(n):
        step, u = Steps[t, channel], U[t, channel]
        y: T.float32 = 0.0
        for s in T.unroll(8):
            state[s] = T.exp2(step * A[channel, s]) * state[s] + step * B[t, s] * u
            y += state[s] * C[t, s]
        Y[t, channel] = y


@T.function
def periodic_life(Old: T.Tensor((m, n), "uint8"), New: T.Tensor((m, n), "uint8")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(T.ceildiv(n, 128), m), block=128))
    x, y = T.cuda.block_idx("x") * 128 + T.cuda.thread_idx("x"), T.cuda.block_idx("y")
    if x < n:
        alive: T.int32 = 0
        for dy, dx in T.grid(3, 3):
            alive += T.int32(Old[(y + dy - 1 + m) % m, (x + dx - 1 + n) % n])
        New[y, x] = T.cast(alive == 3 or alive - T.int32(Old[y, x]) == 3, "uint8")


@T.function
def max_pool(X: T.Tensor((n, 112, 112), "float32"), Y: T.Tensor((n, 56, 56), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n * 3136, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if i < n * 3136:
        plane, y, x = i // 3136, i // 56 % 56, i % 56
        top: T.float32 = -1e30
        for dy, dx in T.grid(3, 3):
            top = T.max(top, X[plane, T.max(y * 2 + dy - 1, 0), T.max(x * 2 + dx - 1, 0)])
        Y[plane, y, x] = top


@T.function
def tiled_attention(
    Q: T.Tensor((n, 32), "float32"),
    K: T.Tensor((m, 32), "float32"),
    V: T.Tensor((m, 32), "float32"),
    Out: T.Tensor((n, 32), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 64), block=64))
    tid = T.cuda.thread_idx("x")
    row = T.cuda.block_idx("x") * 64 + tid
    keys = T.alloc_shared((16, 32), "float32")
    values = T.alloc_shared((16, 32), "float32")
    q = T.alloc_local((32,), "float32")
    out = T.alloc_local((32,), "float32")
    for d in T.unroll(32):
        q[d] = Q[T.min(row, n - 1), d]
        out[d] = 0.0
    top: T.float32 = -1e30
    total: T.float32 = 0.0
    for start in range(0, m, 16):
        for part in T.unroll(8):
            e = part * 64 + tid
            source = T.min(start + e // 32, m - 1)
            keys[e // 32, e % 32] = K[source, e % 32]
            values[e // 32, e % 32] = V[source, e % 32]
        T.cuda.cta_sync()
        for j in range(T.min(16, m - start)):
            score: T.float32 = 0.0
            for d in T.unroll(32):
                score += q[d] * keys[j, d]
            higher = T.max(top, score)
            fade, weight = T.exp2(top - higher), T.exp2(score - higher)
            total = total * fade + weight
            for d in T.unroll(32):
                out[d] = out[d] * fade + weight * values[j, d]
            top = higher
        T.cuda.cta_sync()
    if row < n:
        for d in T.unroll(32):
            Out[row, d] = out[d] / total
