"""Elementwise kernels, gathers, histograms and sorting."""

from tvm_tirx.script import tirx as T

n, m = T.dynamic("n"), T.dynamic("m")


@T.function
def adam(
    P: T.Tensor((n,), "float32"),
    G: T.Tensor((n,), "float32"),
    M: T.Tensor((n,), "float32"),
    V: T.Tensor((n,), "float32"),
    rate: T.float32,
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=264, block=256))
    first = T.cuda.block_idx("x") * T.cuda.block_dim("x") + T.cuda.thread_idx("x")
    for i in range(first, n, T.cuda.grid_dim("x") * T.cuda.block_dim("x")):
        g = G[i]
        mean = 0.9 * M[i] + 0.1 * g
        square = 0.999 * V[i] + 0.001 * g * g
        M[i] = mean
        V[i] = square
        P[i] -= rate * mean / (T.sqrt(square) + 1e-8)


@T.function
def bias_gelu(
    X: T.Tensor((n, 1024), "float32", align=16),
    Bias: T.Tensor((1024,), "float32", align=16),
    Y: T.Tensor((n, 1024), "float32", align=16),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=256))
    row, c = T.cuda.block_idx("x"), T.cuda.thread_idx("x") * 4
    x = T.alloc_local((4,), "float32", align=16)
    x[T.Ramp(0, 1, 4)] = X[row, T.Ramp(c, 1, 4)] + Bias[T.Ramp(c, 1, 4)]
    for j in T.unroll(4):
        v = x[j]
        x[j] = 0.5 * v * (1.0 + T.tanh(0.7978846 * (v + 0.044715 * v * v * v)))
    Y[row, T.Ramp(c, 1, 4)] = x[T.Ramp(0, 1, 4)]


@T.function
def rotary_embedding(
    X: T.Tensor((n, 32, 128), "float16"),
    Cos: T.Tensor((n, 64), "float32"),
    Sin: T.Tensor((n, 64), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=256))
    token = T.cuda.block_idx("x")
    for e in range(T.cuda.thread_idx("x"), 32 * 64, 256):
        head, d = e // 64, e % 64
        low, high = T.float32(X[token, head, d]), T.float32(X[token, head, d + 64])
        X[token, head, d] = T.float16(low * Cos[token, d] - high * Sin[token, d])
        X[token, head, d + 64] = T.float16(high * Cos[token, d] + low * Sin[token, d])


@T.function
def embedding_bag(
    Table: T.Tensor((m, 256), "float32"),
    Indices: T.Tensor((n, 20), "int64"),
    Out: T.Tensor((n, 256), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=256))
    bag, d = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    total: T.float32 = 0.0
    for j in range(20):
        index = Indices[bag, j]
        if index >= 0:
            total += Table[index, d]
    Out[bag, d] = total * 0.05


@T.function
def scatter_add(
    Source: T.Tensor((n, 48), "float32"),
    Rows: T.Tensor((n,), "int32"),
    Out: T.Tensor((m, 48), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n * 48, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if i < n * 48:
        T.cuda.atomic_add(Out.ptr_to([Rows[i // 48], i % 48]), Source[i // 48, i % 48])


@T.function
def float_histogram(
    X: T.Tensor((n,), "float32"), Counts: T.Tensor((1024,), "int32"), low: T.float32, by: T.float32
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=132, block=256))
    tid = T.cuda.thread_idx("x")
    own = T.alloc_shared((1024,), "int32")
    for b in range(tid, 1024, 256):
        own[b] = 0
    T.cuda.cta_sync()
    i: T.int32 = T.cuda.block_idx("x") * 256 + tid
    while i < n:
        T.cuda.atomic_add(own.ptr_to([T.min(T.max(T.int32((X[i] - low) * by), 0), 1023)]), 1)
        i += 132 * 256
    T.cuda.cta_sync()
    for b in range(tid, 1024, 256):
        T.cuda.atomic_add(Counts.ptr_to([b]), own[b])


@T.function
def bitonic_sort(X: T.Tensor((n, 512), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=512))
    row, tid = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    keys = T.alloc_shared((512,), "float32")
    keys[tid] = X[row, tid]
    T.cuda.cta_sync()
    for stage in range(1, 10):
        for step in range(stage):
            other = tid ^ 1 << stage - 1 - step
            if other > tid:
                a, b = keys[tid], keys[other]
                if (a > b) == (tid >> stage & 1 == 0):
                    keys[tid] = b
                    keys[other] = a
            T.cuda.cta_sync()
    X[row, tid] = keys[tid]


@T.function
def n_body(Places: T.Tensor((n, 4), "float32"), Forces: T.Tensor((n, 3), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 128), block=128))
    tid = T.cuda.thread_idx("x")
    i = T.min(T.cuda.block_idx("x") * 128 + tid, n - 1)
    tile = T.alloc_shared((128, 4), "float32")
    x, y, z = Places[i, 0], Places[i, 1], Places[i, 2]
    force = T.alloc_local((3,), "float32")
    for d in range(3):
        force[d] = 0.0
    for start in range(0, n, 128):
        for d in range(4):
            tile[tid, d] = Places[start + tid, d] if start + tid < n else 0.0
        T.cuda.cta_sync()
        for j in range(128):
            dx, dy, dz = tile[j, 0] - x, tile[j, 1] - y, tile[j, 2] - z
            inverse = T.rsqrt(dx * dx + dy * dy + dz * dz + 0.01)
            pull = tile[j, 3] * inverse * inverse * inverse
            force[0] += dx * pull
            force[1] += dy * pull
            force[2] += dz * pull
        T.cuda.cta_sync()
    if T.cuda.block_idx("x") * 128 + tid < n:
        for d in range(3):
            Forces[i, d] = force[d]
