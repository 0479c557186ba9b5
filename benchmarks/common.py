"""What the benchmarks share."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests"))


def seconds(action, *args, **options):
    start = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - start


def median(action, runs=5):
    return statistics.median(seconds(action) for _ in range(runs))


def python(*args):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, check=False)


def kernel_text(statements, package="tirx", last="acc"):
    """A kernel of bindings, loads, branches and loops, with about so many lines."""
    head = f"""\
from {package}.script import tirx as T


@T.function
def kernel(A: T.Tensor((4096,), "float32"), B: T.Tensor((4096,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=16, block=256))
    i = T.cuda.block_idx("x") * 256 + T.cuda.thread_idx("x")
    acc: T.float32 = 0.0
"""
    parts = (
        f"""\
    j{n} = (i + {n}) % 4096
    x{n} = A[j{n}] * {n}.5
    if j{n} < {n + 9}:
        acc += x{n}
    acc = T.max(acc, x{n})
"""
        for n in range((statements - 9) // 5 + 1)
    )
    return f"{head}{''.join(parts)}    B[i] = {last}\n"
