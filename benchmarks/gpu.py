"""The tuned examples on a GPU, beside the reference's code, CuPy and cuBLAS.

Each time is the median of single launches between two events. The sizes are far over the cache's.
"""

import importlib.util
import runpy
import statistics
import sys
import tempfile
from pathlib import Path

import tirx
from common import ROOT
from tirx.backend.cuda.devices import default_arch, require_gpu

RUNS, ROWS, SIDE = 21, 32768, 4096
LEAST = {"the reference": 0.97, "a copy's bandwidth": 0.85, "cuBLAS": 0.5}
LEAST_OF = {"hopper_gemm": {"cuBLAS": 0.8}}
# They use helpers that the reference lacks.
TIED = {"hopper_gemm": "sm_90a", "blackwell_gemm": "sm_100a"}


def cases(cp, gpu):
    """Each example with its program, its arguments, and the same work in CuPy."""

    def random(*shape, dtype="float32"):
        return cp.random.standard_normal(shape, dtype="float32").astype(dtype)

    def softmax(x, y):
        cp.exp(x - x.max(axis=1, keepdims=True), out=y)
        y /= y.sum(axis=1, keepdims=True)

    def rmsnorm(x, weight, y):
        wide = x.astype("float32")
        y[...] = wide / cp.sqrt((wide * wide).mean(axis=1, keepdims=True) + 1e-6) * weight

    def halves(*shapes):
        return [random(*shape, dtype="float16") for shape in shapes]

    x, square = random(ROWS, SIDE), (SIDE, SIDE)
    total = cp.zeros(1, "float32")
    yield "reduction", lambda f: f["reduce_sum"], [x.ravel(), total], lambda x, total: x.sum()
    yield "softmax", lambda f: f["kernel"], [x, cp.empty_like(x)], softmax
    yield "rmsnorm", lambda f: f["kernel"], halves(x.shape, (SIDE,), x.shape), rmsnorm
    turned = cp.empty(x.shape[::-1], "float32")
    yield "transpose", lambda f: f["transpose"], [x, turned], lambda a, b: cp.copyto(b, a.T)
    operands = [*halves(square, square), random(*square)]
    yield "gemm", lambda f: f["gemm_of"](SIDE, SIDE, SIDE), operands, lambda a, b, c: a @ b.T
    blocks = cp.cuda.Device().attributes["MultiProcessorCount"]
    for name in (name for name, arch in TIED.items() if gpu.runs(arch)):
        yield (
            name,
            lambda f: f["gemm_of"](SIDE, SIDE, SIDE, blocks),
            halves(square, square, square),
            lambda a, b, c: a @ b.T,
        )


def on_the_reference(path, pick, folder):
    import tvm_ffi
    import tvm_tirx

    copy = Path(folder, path.name)
    copy.write_text(path.read_text().replace("from tirx.", "from tvm_tirx."))
    target = {"kind": "cuda", "arch": default_arch()}
    built = tvm_tirx.tirx.compile(pick(runpy.run_path(str(copy))), target=target)
    return built, tvm_ffi.from_dlpack


def main(folder):
    gpu, missed = require_gpu(), []
    import cupy as cp

    def timed(action, *args):
        def once():
            start, stop = cp.cuda.Event(), cp.cuda.Event()
            start.record()
            action(*args)
            stop.record()
            stop.synchronize()
            return cp.cuda.get_elapsed_time(start, stop) / 1000

        return statistics.median([once() for _ in range(RUNS + 1)][1:])

    print(gpu.name)
    source = cp.zeros(ROWS * SIDE, "float32")
    bandwidth = 2 * source.nbytes / timed(cp.copyto, cp.empty_like(source), source)
    print(f"a copy moves {bandwidth / 1e9:.0f} GB/s")
    for name, pick, args, in_cupy in cases(cp, gpu):
        path = ROOT / f"examples/tuned/{name}.py"
        # The reference uses fast math.
        built = tirx.compile(pick(vars(tirx.load(path))), {"kind": "cuda", "fast_math": True})
        times = [built.run(*args, device="cuda").seconds for _ in range(RUNS + 1)]
        ours = statistics.median(times[1:])
        if name.endswith("gemm"):
            cp.testing.assert_allclose(args[2], in_cupy(*args), rtol=1e-2, atol=0.5)
            peers = {"cuBLAS": timed(in_cupy, *args)}
        else:
            peers = {"CuPy": timed(in_cupy, *args)}
            peers["a copy's bandwidth"] = sum(arg.nbytes for arg in args) / bandwidth
        if name not in TIED and importlib.util.find_spec("tvm_tirx"):
            theirs, convert = on_the_reference(path, pick, folder)
            peers["the reference"] = timed(theirs, *map(convert, args))
        speeds = {peer: seconds / ours for peer, seconds in peers.items()}
        said = ", ".join(f"{speed:.0%} of {peer}" for peer, speed in speeds.items())
        print(f"{name}: {ours * 1e6:.0f} us; its speed is {said}", flush=True)
        least = LEAST | LEAST_OF.get(name, {})
        missed += [f"{name} ({peer})" for peer in speeds if speeds[peer] < least.get(peer, 0)]
    return f"Under its target: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            sys.exit(main(scratch))
        except tirx.TirxError as problem:
            sys.exit(str(problem))
