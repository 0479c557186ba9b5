"""Our simulator, sanitizers on, beside Numba's CUDA simulator. It needs the `bench` extra."""

import os
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

import tirx
from tirx.script import tirx as T

SIDE, TILE, BLOCK = 64, 16, 256
n = T.dynamic("n")


@T.function
def add(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), C: T.Tensor((n,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, BLOCK), block=BLOCK))
    i = T.cuda.block_idx("x") * BLOCK + T.cuda.thread_idx("x")
    if i < n:
        C[i] = A[i] + B[i]


Square = T.Tensor((SIDE, SIDE), "float32")


@T.function
def matmul(A: Square, B: Square, C: Square):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=(SIDE // TILE,) * 2, block=(TILE, TILE)))
    x, y = T.cuda.thread_idx("x"), T.cuda.thread_idx("y")
    row, col = T.cuda.block_idx("y") * TILE + y, T.cuda.block_idx("x") * TILE + x
    a, b = T.alloc_shared((TILE, TILE), "float32"), T.alloc_shared((TILE, TILE), "float32")
    total: T.float32 = 0.0
    for start in range(0, SIDE, TILE):
        a[y, x], b[y, x] = A[row, start + x], B[start + y, col]
        T.cuda.cta_sync()
        for k in range(TILE):
            total += a[y, k] * b[k, x]
        T.cuda.cta_sync()
    C[row, col] = total


def numba_kernels():
    global cuda  # the simulator swaps this global for its own inside a kernel
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    from numba import cuda, float32

    @cuda.jit
    def add(A, B, C):
        i = cuda.blockIdx.x * BLOCK + cuda.threadIdx.x
        if i < len(C):
            C[i] = A[i] + B[i]

    @cuda.jit
    def matmul(A, B, C):
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        row, col = cuda.blockIdx.y * TILE + y, cuda.blockIdx.x * TILE + x
        a = cuda.shared.array((TILE, TILE), float32)
        b = cuda.shared.array((TILE, TILE), float32)
        total = float32(0)
        for start in range(0, SIDE, TILE):
            a[y, x], b[y, x] = A[row, start + x], B[start + y, col]
            cuda.syncthreads()
            for k in range(TILE):
                total += a[y, k] * b[k, x]
            cuda.syncthreads()
        C[row, col] = total

    return add[16384 // BLOCK, BLOCK], matmul[(SIDE // TILE,) * 2, (TILE, TILE)]


def simulated(kernel):
    def run(*arrays):
        assert not tirx.run(kernel, *arrays, device="sim").findings

    return run


def seconds(run, shape, oracle, repeats):
    a, b = np.random.default_rng(0).random((2, *shape), np.float32)
    times = []
    for _ in range(repeats):
        c, start = np.zeros_like(a), time.perf_counter()
        run(a, b, c)
        times.append(time.perf_counter() - start)
        np.testing.assert_allclose(c, oracle(a, b), rtol=1e-4)
    return statistics.median(times)


def large_launch(threads):
    spent = seconds(simulated(add), (threads,), np.add, 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"vector add, {threads:,} threads: {spent:.2f} s, peak memory of the process {peak} MiB")


def main():
    for threads in (2**20, 2**23):  # each in a new process, for its peak memory
        subprocess.run([sys.executable, __file__, str(threads)], check=True)
    their_add, their_matmul = numba_kernels()
    for name, ours, theirs, shape, oracle in (
        ("vector add, 16,384 threads", add, their_add, (16384,), np.add),
        ("64x64 matmul in shared tiles", matmul, their_matmul, (SIDE, SIDE), np.matmul),
    ):
        fast, slow = seconds(simulated(ours), shape, oracle, 9), seconds(theirs, shape, oracle, 3)
        print(f"{name}: {fast * 1e3:.1f} ms against {slow:.2f} s, {slow / fast:.0f} times as fast")


if __name__ == "__main__":
    large_launch(int(sys.argv[1])) if sys.argv[1:] else main()
