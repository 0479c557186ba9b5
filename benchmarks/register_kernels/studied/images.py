"""Convolutions, stencils and resampling."""

from tvm_tirx.script import tirx as T

n, h, w = T.dynamic("n"), T.dynamic("h"), T.dynamic("w")


@T.function
def conv2d(
    X: T.Tensor((n, 16, 28, 28), "float32"),
    W: T.Tensor((32, 16, 3, 3), "float32"),
    Y: T.Tensor((n, 32, 28, 28), "float32"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=n * 98, block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    x, y, out, image = i % 28, i // 28 % 28, i // 784 % 32, i // 25088
    total: T.float32 = 0.0
    for c, dy, dx in T.grid(16, 3, 3):
        if y + dy >= 1 and y + dy < 29 and x + dx >= 1 and x + dx < 29:
            total += X[image, c, y + dy - 1, x + dx - 1] * W[out, c, dy, dx]
    Y[image, out, y, x] = T.max(total, 0.0)


@T.function
def depthwise_conv(
    X: T.Tensor((h, w, 64), "float16"),
    W: T.Tensor((3, 3, 64), "float16"),
    Y: T.Tensor((h, w, 64), "float16"),
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(T.ceildiv(w, 4), h), block=(64, 4)))
    c, y = T.cuda.thread_idx("x"), T.cuda.block_idx("y")
    x = T.cuda.block_idx("x") * 4 + T.cuda.thread_idx("y")
    if x < w:
        total: T.float32 = 0.0
        for dy in T.unroll(3):
            for dx in T.unroll(3):
                row, col = y + dy - 1, x + dx - 1
                if row >= 0 and row < h and col >= 0 and col < w:
                    total += T.float32(X[row, col, c]) * T.float32(W[dy, dx, c])
        Y[y, x, c] = T.float16(total)


@T.function
def fir_filter(
    X: T.Tensor((n,), "float32"), Taps: T.Tensor((17,), "float32"), Y: T.Tensor((n,), "float32")
):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 256), block=256))
    tid, start = T.cuda.thread_idx("x"), T.cuda.block_idx("x") * 256
    window = T.alloc_shared((272,), "float32")
    for e in range(tid, 272, 256):
        at = start + e - 8
        window[e] = X[at] if at >= 0 and at < n else 0.0
    T.cuda.cta_sync()
    total: T.float32 = 0.0
    for j in range(17):
        total += window[tid + j] * Taps[j]
    if start + tid < n:
        Y[start + tid] = total


@T.function
def heat_3d(U: T.Tensor((n, h, w), "float64"), V: T.Tensor((n, h, w), "float64"), rate: T.float64):
    T.device_entry(
        launch=T.cuda.LaunchConfig(grid=(T.ceildiv(w, 32), T.ceildiv(h, 8)), block=(32, 8))
    )
    x = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")
    y = T.cuda.block_idx("y") * 8 + T.cuda.thread_idx("y")
    if x > 0 and x < w - 1 and y > 0 and y < h - 1:
        for z in range(1, n - 1):
            across = U[z, y, x - 1] + U[z, y, x + 1] + U[z, y - 1, x] + U[z, y + 1, x]
            around = across + U[z - 1, y, x] + U[z + 1, y, x]
            V[z, y, x] = U[z, y, x] + rate * (around - T.float64(6.0) * U[z, y, x])


@T.function
def bilinear_resize(X: T.Tensor((h, w, 3), "uint8"), Y: T.Tensor((3, 224, 224), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(7, 28), block=(32, 8)))
    x = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")
    y = T.cuda.block_idx("y") * 8 + T.cuda.thread_idx("y")
    fx, fy = T.float32(x * w) / 224.0, T.float32(y * h) / 224.0
    x0, y0 = T.int32(fx), T.int32(fy)
    x1, y1 = T.min(x0 + 1, w - 1), T.min(y0 + 1, h - 1)
    u, v = fx - T.float32(x0), fy - T.float32(y0)
    for c in range(3):
        upper = T.float32(X[y0, x0, c]) * (1.0 - u) + T.float32(X[y0, x1, c]) * u
        lower = T.float32(X[y1, x0, c]) * (1.0 - u) + T.float32(X[y1, x1, c]) * u
        Y[c, y, x] = (upper * (1.0 - v) + lower * v) * 0.003921569


@T.function
def im2col(X: T.Tensor((n, h, w), "float32"), Patches: T.Tensor((n * 9, h * w), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n * h * w, 256), block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    if i < n * h * w:
        x, y, c = i % w, i // w % h, i // (h * w)
        for dy, dx in T.grid(3, 3):
            row, col = y + dy - 1, x + dx - 1
            is_inside = row >= 0 and row < h and col >= 0 and col < w
            Patches[c * 9 + dy * 3 + dx, y * w + x] = X[c, row, col] if is_inside else 0.0
