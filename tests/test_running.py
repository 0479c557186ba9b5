"""Arguments, devices, native code and its cache."""

import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tirx
from support import EXAMPLES, ROOT, failure, function, kernel, run_clean
from tirx import ir
from tirx.backend.cpu.compiler import cache_folder
from tirx.ir import ops

native = pytest.mark.native
HOST_DEVICES = ["sim", pytest.param("cpu", marks=native)]
PARAMS = 'Out: T.Tensor((n,), "float32"), In: T.Tensor((n, 2), "float32"), k: T.int32'
SCALE = function(PARAMS, "for i in range(n):\n    Out[i] = In[i, 1] * k")
OUT, IN = np.zeros(3, np.float32), np.ones((3, 2), np.float32)


@pytest.mark.parametrize("device", HOST_DEVICES)
@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((OUT, IN), "takes 3 arguments (Out, In, k), not 2; `k` is missing"),
        ((OUT, IN.astype(np.float64), 1), "`In` must have dtype float32, not float64"),
        ((OUT, IN.astype(">f4"), 1), "`In` must have dtype float32, not >f4"),
        ((OUT, IN[:2], 1), "`In` must have shape (3, 2), not (2, 2)"),
        ((OUT, IN.ravel(), 1), "`In` must have shape (n, 2), not (6,)"),
        ((OUT, np.asfortranarray(IN), 1), "`In` must have strides (2, 1), in elements, not (1, 3)"),
        ((OUT[::-1], IN, 1), "`Out` must have strides (1,)"),
        ((OUT, IN.tolist(), 1), "`In` is a tensor, so it cannot be a `list`"),
        ((OUT, IN, 1.0), "`k` is int32, so it cannot be a `float`"),
        ((OUT, IN, 2**31), "`k` is int32, which cannot hold"),
        ((np.frombuffer(bytes(12), np.float32), IN, 1), "`Out` is read-only"),
    ],
)
def test_a_bad_argument_is_named_before_anything_is_written(args, words, device):
    got = failure(tirx.run, SCALE, *args, device=device)
    assert got.code == "bad-argument" and words in got.message
    assert not OUT.any()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("device", HOST_DEVICES)
def test_arrays_may_be_unaligned_empty_read_only_or_dlpack(device):
    unaligned = np.zeros(13, np.uint8)[1:].view(np.float32)
    run_clean(SCALE, [unaligned, np.frombuffer(IN.tobytes(), np.float32).reshape(3, 2), 2], device)
    out = np.zeros(3, np.float32)
    run_clean(SCALE, [OnlyDLPack(out), OnlyDLPack(IN), np.int64(2)], device)
    assert unaligned.tolist() == out.tolist() == [2, 2, 2]
    run_clean(SCALE, [OUT[:0], IN[:0], 1], device)


@pytest.mark.parametrize("device", HOST_DEVICES)
def test_a_parameter_with_a_layout_takes_an_array_with_those_strides(device):
    program = function(
        'A: T.Tensor((2, 3), "int32", layout=T.TileLayout(T.S[(2, 3):(1, n)]))',
        "for i, j in T.grid(2, 3):\n    A[i, j] = i * 10 + j",
    )
    memory = np.zeros((3, 4), np.int32)
    run_clean(program, [memory.T[:2]], device)
    assert memory.tolist() == [[0, 10, 0, 0], [1, 11, 0, 0], [2, 12, 0, 0]]


@pytest.mark.parametrize("device", HOST_DEVICES)
def test_overlapping_arrays_behave_as_in_python_unless_promised_apart(device):
    params = 'A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32")'
    body, memory = "for i in T.vectorized(4):\n    B[i] = A[i] + 1", np.zeros(5, np.int32)
    run_clean(function(params, body), [memory[:4], memory[1:]], device)
    assert memory.tolist() == [0, 1, 2, 3, 4]
    promised = function(params, 'T.func_attr({"tirx.noalias": True})\n' + body)
    assert (
        "`B` overlaps `A`"
        in failure(tirx.run, promised, memory[:4], memory[1:], device=device).message
    )


@pytest.mark.parametrize("device", HOST_DEVICES)
@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("A[i * 100000000] = 1", "out-of-bounds"),
        ("A[i] = 1 // A[i]", "division-by-zero"),
        ("assert i < 2", "assertion-failed"),
    ],
)
@pytest.mark.parametrize("loop", ["range", "T.parallel"])
def test_a_fault_in_host_code_is_a_finding_and_not_a_crash(loop, body, code, device):
    program = function(
        'A: T.Tensor((n,), "int32")',
        f"for i in {loop}(n):\n    big = T.alloc_local((n,), 'int32')\n"
        f"    big[0] = i\n    A[big[0]] = 0\n    {body}",
    )
    (found,) = tirx.run(program, np.zeros(8, np.int32), device=device).findings
    assert (found.code, found.line) == (code, 7)
    assert failure(tirx.compile(program, "llvm"), np.zeros(8, np.int32)).code == code


@pytest.mark.parametrize("device", HOST_DEVICES)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_math_functions(dtype, device):
    plain = vars(math) | {
        "exp10": lambda x: 10**x,
        "rsqrt": lambda x: x**-0.5,
        "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
        "round": round,
        "acosh": lambda x: math.nan,
        "nextafter": lambda x, y: np.nextafter(np.dtype(dtype).type(x), np.dtype(dtype).type(y)),
        "fma": lambda x, y, z: x * y + z,
    }
    calls = dict.fromkeys((*ops.UNARY_MATH, *ops.FLOAT_TESTS, "fabs"), "x")
    calls |= dict.fromkeys(ops.BINARY_MATH, "x, x + 1") | {"fma": "x, x, 3", "ldexp": "x, 3"}
    if dtype == "float16":
        del calls["nextafter"]
    body = "x = A[0]\n" + "".join(
        f"A[{at}] = T.{name}({args})\n" for at, (name, args) in enumerate(calls.items())
    )
    params = f'A: T.Tensor((n,), "{dtype}")'
    got = run_clean(function(params, body), [np.full(len(calls), 0.625, dtype)], device)[0]
    want = [eval(f"{name}({args})", plain | {"x": 0.625}) for name, args in calls.items()]
    np.testing.assert_allclose(got, want, rtol=2 * np.finfo(dtype).eps)
    assert tirx.compile(kernel(params, body, block=1)).resources  # and CUDA has them all


def test_the_wrong_device_or_target_is_refused():
    launching = kernel('A: T.Tensor((n,), "int32")', "A[0] = 1")
    assert failure(tirx.compile, launching, "cpu").line == 3
    assert failure(tirx.run, launching, device="cpu").code == "wrong-side"
    assert failure(tirx.run, SCALE, device="tpu").code == "bad-call"
    for target in ("metal", {"kind": "cuda", "arch": "90"}, {"kind": "cuda", "colour": 1}):
        assert failure(tirx.compile, launching, target).code == "bad-target"
    assert failure(tirx.compile(launching, "cuda -arch=sm_11").source, "ptx").code == "bad-target"


def test_with_no_c_compiler_auto_simulates_and_cpu_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    program = function('A: T.Tensor((n,), "int32")', "A[0] = 1")
    assert tirx.run(program, np.zeros(1, np.int32)).device == "sim"
    assert "gcc" in failure(tirx.run, program, np.zeros(1, np.int32), device="cpu").help


SCRIPT = """
import numpy as np, tirx
f = tirx.script.from_source('''
@T.function
def f(A: T.Tensor((1,), "int32")):
    while A[0] < %s:
        A[0] = 41
''')
a = np.zeros(1, np.int32)
compiled = tirx.compile(f)
compiled(np.full(1, 99, np.int32))
print("ready", flush=True)
print(compiled(a).device, a[0])
"""


@native
def test_the_cache_survives_racing_processes_and_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRX_CACHE_DIR", str(tmp_path))

    def run(_=None):
        return subprocess.run(
            [sys.executable, "-c", SCRIPT % 9], capture_output=True, text=True
        ).stdout

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(run, range(4))) == {"ready\ncpu 41\n"}
    (entry,) = cache_folder().iterdir()
    written = entry.stat().st_mtime_ns
    assert run() == "ready\ncpu 41\n" and entry.stat().st_mtime_ns == written
    entry.write_bytes(entry.read_bytes()[:3000])
    assert run() == "ready\ncpu 41\n"
    monkeypatch.setenv("TIRX_CACHE_DIR", str(entry))  # a file, so nothing can be kept there
    assert run() == "ready\ncpu 41\n"


@native
def test_ctrl_c_stops_an_endless_native_loop():
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT % 50
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


@native
def test_the_gpu_path_passes_views_scalars_and_workspaces(emulated_gpu):
    entry = "with T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=1)):"
    program = function(
        'A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), gain: T.float16, far: T.int64',
        "W = T.alloc_tensor(ty_args=[T.Tensor((n + 1,), 'float32')])\n"
        "V = T.decl_tensor(W.ptr_to([1]), ty_args=[T.Tensor((n,), 'float32')])\n"
        f'{entry}\n    i = T.cuda.block_idx("x")\n    V[i] = A[i] * gain\n'
        f'{entry}\n    i = T.cuda.block_idx("x")\n    B[i] = W[n - i] + (far >> 40)',
    )
    compiled, both = tirx.compile(program), np.arange(3, dtype=np.float32)
    result = compiled(both, both, 0.5, 2**42)
    assert both.tolist() == [5, 4.5, 4]
    assert (compiled.target.arch, result.device, result.seconds) == ("sm_80", "cuda", 0.004)
    assert compiled(both[:0], both[:0], 1, 1).seconds == 0  # an empty grid is not launched


@pytest.mark.gpu
@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_on_a_gpu(path, on_gpu):
    import cupy

    file = tirx.load(path)
    (program,) = (value for value in vars(file).values() if isinstance(value, ir.Function))
    args, expected = file.example(np.random.default_rng(1))
    args = [cupy.asarray(arg) for arg in args] if on_gpu else args
    result = tirx.run(program, *args)
    assert result.device == "cuda" and result.seconds > 0
    for position, want in expected.items():
        np.testing.assert_allclose(cupy.asnumpy(args[position]), want, rtol=1e-4, atol=1e-4)


def test_the_generated_cuda_and_its_way_back_to_the_source():
    compiled = tirx.compile(tirx.load(ROOT / "examples/ptx_add.py").add, "cuda -arch=sm_90")
    assert compiled.source("cuda").endswith("""
extern "C" __global__ void __launch_bounds__(128)
add_kernel(const float* __restrict__ A, const float* __restrict__ B, float* __restrict__ C, int n) {
  const int i = (int)blockIdx.x * 128 + (int)threadIdx.x;
  if (i < n) {
    float result;
    tvm_builtin_ptx_add_rn_f32(result, A[i], B[i]);
    C[i] = result;
  }
}
""")
    ptx = compiled.listing("ptx")
    origins = {
        line.split()[0]: loc.line for line, loc in zip(ptx.lines, ptx.origins, strict=True) if loc
    }
    assert (origins["add.rn.f32"], origins["st.global.f32"]) == (18, 19)
    assert "FADD" in compiled.source("sass")


def test_names_and_messages_cannot_break_the_cuda():
    program = tirx.script.from_source(
        "@T.function\n"
        'def 核(float: T.Tensor((4,), "bfloat16"), threadIdx: T.Tensor((4,), "float16")):\n'
        "    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=4))\n"
        '    half = T.cuda.thread_idx("x")\n    expf = T.exp(float[half])\n    __x = expf\n'
        "    assert half < 4, '%s \"\\n*/ ??/'\n    threadIdx[half] = T.max(__x, -expf)\n"
    )
    assert tirx.compile(program).resources[0].kernel == "u6838_kernel"


def test_fast_math_is_off_unless_asked_for():
    program = kernel('A: T.Tensor((n,), "float32")', "A[0] = A[1] / A[2]")
    assert "div.rn.f32" in tirx.compile(program).source("ptx")
    assert "div.approx" in tirx.compile(program, {"kind": "cuda", "fast_math": True}).source("ptx")
