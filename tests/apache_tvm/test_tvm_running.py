"""Running TVM's programs. The oracle for our model of one is the PTX that TVM's CUDA becomes."""

import random

import numpy as np
import pytest

import tirx
from support import TRANSPOSE, failure, seeds
from tvm_support import KERNELS, assert_example, kernel, line_of, loaded

pytestmark = pytest.mark.tvm
LAYOUTS = "from tvm.tirx.layout import ComposeLayout, S, TileLayout\n"


@pytest.mark.parametrize("device", ["sim", "ptx"])
@pytest.mark.parametrize(
    "path",
    [TRANSPOSE, pytest.param(KERNELS / "tile_mma_heads.py", marks=pytest.mark.newer_tvm)],
    ids=lambda path: path.stem,
)
def test_a_program_gives_numpys_answer(path, device):
    assert_example(tirx.load(path), device)


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["t", "x", "y", "X[t]", "t - 40"])
    a, b = (f"({random_expression(rng, depth - 1)})" for _ in range(2))
    k = rng.choice([2, 3, 7, -5, 16])
    return rng.choice(
        [
            *(f"{a} {symbol} {b}" for symbol in "+-&|^"),
            *(f"{a} {symbol} {k}" for symbol in ("//", "%", "*")),
            f"{a} >> {abs(k) % 5}",
            f"T.truncdiv({a}, {k})",
            f"T.max({a}, {b})",
            f"T.if_then_else({a} < {b} and t != 3, {a}, {k})",
            f'T.cast(T.cast({a}, "{rng.choice(["int8", "uint8", "uint16"])}"), "int32")',
            f'T.cast(T.round(T.cast({a} % 64, "float32") * 0.5), "int32")',
            f'T.cast(T.popcount(T.cast({a}, "uint32")), "int32")',
        ]
    )


def random_layout(rng):
    tile = rng.choice(
        ["(8, 16) : (16, 1)", "(8, 16) : (1, 8)", "(2, 4, 4, 4) : (16, 4, 32, 1)", "(128,) : (1,)"]
    )
    if rng.random() < 0.4:
        return f"TileLayout(S[{tile}])"
    return f"ComposeLayout({rng.randint(0, 2)}, {rng.randint(1, 2)}, 2, TileLayout(S[{tile}]))"


@pytest.mark.parametrize("seed", seeds(12))
def test_the_model_computes_what_the_ptx_does(seed, tmp_path):
    """A tile is written through a layout and read as raw words, so where each element is counts."""
    rng = random.Random(seed)
    body = f"""
        pool = T.SMEMPool()
        skipped = pool.alloc(({rng.choice([1, 4, 48])},), "int32")
        pool.move_base_to({(base := rng.choice([256, 272, 1024]))})
        tile = pool.alloc((8, 16), "int32", layout={random_layout(rng)})
        pool.move_base_to({base})
        raw = pool.alloc((128,), "int32")
        pool.commit()
        x: T.int32 = X[t]
        y: T.int32 = T.tvm_warp_shuffle_xor(0xFFFFFFFF, x, {rng.randint(1, 31)}, 32, 32)
        for i in T.serial({rng.randint(0, 2)}, {rng.randint(6, 12)}, step={rng.randint(1, 3)}):
            if (x + i) % 5 == 0:
                continue
            x = ({random_expression(rng, 2)}) % 1000 + i
        while y > 3:
            y = y // 2
            if y % 7 == 0:
                break
        tile[t // 16, t % 16] = {random_expression(rng, 3)}
        T.cuda.cta_sync()
        Y[t] = raw[t] + T.cuda.warp_sum(y)
    """
    params = 'X: T.Buffer((128,), "int32"), Y: T.Buffer((128,), "int32")'
    program = loaded(tmp_path, kernel(body, params, LAYOUTS, threads=128)).kernel
    x, outputs = np.random.default_rng(seed).integers(-500, 500, 128, np.int32), []
    for device in ("sim", "ptx"):
        result = tirx.run(program, x, y := np.zeros_like(x), device=device)
        assert (result.device, result.findings) == (device, [])
        outputs.append(y)
    np.testing.assert_array_equal(*outputs)
    tirx.compile(program)  # which raises any error of the checker's


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_findings_have_the_users_line_and_names(tmp_path, device):
    text = kernel(
        """
        pool = T.SMEMPool()
        first = pool.alloc((8,), "int32")
        second = pool.alloc((8, 8), "int32")
        pool.commit()
        second[t // 8, t % 8] = t
        A[B[t // 8, t % 8]] = second[t % 8, t // 8]
        """
    )
    case, indices = loaded(tmp_path, text), np.arange(1, 65, dtype=np.int32).reshape(8, 8)
    found = tirx.run(case.kernel, np.zeros(64, np.float32), indices, device=device).findings
    said = {each.code: each.message for each in found}
    assert "`second[" in said["data-race"] and "`A[64]`" in said["out-of-bounds"]
    assert {each.line for each in found} == {line_of(text, "A[B[") + 2}


def test_dynamic_sizes_scalars_and_two_launches(tmp_path):
    text = """
@T.prim_func
def kernel(z: T.handle, by: T.float32, a: T.handle):
    n = T.int32()
    Z = T.match_buffer(z, (n,), "float32")
    A = T.match_buffer(a, (n,), "float32")
    with T.attr(0, "tirx.device_entry", True):
        b = T.cta_id([(n + 31) // 32])
        t = T.thread_id([32])
        if b * 32 + t < n:
            Z[b * 32 + t] = A[b * 32 + t] * by
    with T.attr(0, "tirx.device_entry", True):
        c = T.cta_id([n])
        T.thread_id([1])
        A[c] = Z[n - 1 - c]
"""
    program = loaded(tmp_path, text).kernel
    for device in ("sim", "ptx"):
        a = np.arange(50, dtype=np.float32)
        assert not tirx.run(program, np.zeros_like(a), 2.0, a, device=device).findings
        np.testing.assert_array_equal(a, 2 * np.arange(50)[::-1])
    assert failure(tirx.run, program, a, 2.0, a[:9]).code == "bad-argument"


def test_raw_cuda_runs_as_ptx(tmp_path):
    source = r"\n__device__ int bits(int x) { int n = 0; while (x >> n) ++n; return n; }\n"
    call = f'T.cuda.func_call("bits", t, source_code="{source}", return_type="int32")'
    program = loaded(tmp_path, kernel(f"B[t // 8, t % 8] = {call}")).kernel
    result = tirx.run(
        program, np.zeros(64, np.float32), b := np.zeros((8, 8), np.int32), device="sim"
    )
    assert result.device == "ptx" and b.ravel().tolist() == [t.bit_length() for t in range(64)]


SUMS = """
@T.prim_func(s_tir=True)
def kernel(A: T.Buffer((8, 32), "int32"), B: T.Buffer((8,), "int32")):
    for i in {}:
        for j in {}:
            with T.sblock("sum"):
                row, col = T.axis.remap("SR", [i, j])
                with T.init():
                    B[row] = 0
                B[row] += A[row, col]
"""


@pytest.mark.parametrize(
    ("loops", "devices"),
    [
        (("range(8)", "range(32)"), ("sim", "cpu")),
        (
            ('T.thread_binding(8, "blockIdx.x")', 'T.thread_binding(32, "threadIdx.x")'),
            ("sim", "ptx"),
        ),
    ],
    ids=["cpu", "gpu"],
)
def test_a_schedulable_function(tmp_path, loops, devices):
    program, a = loaded(tmp_path, SUMS.format(*loops)).kernel, np.arange(256, dtype=np.int32)
    for device in devices:
        result = tirx.run(program, a.reshape(8, 32), b := np.ones(8, np.int32), device=device)
        assert (result.device, result.findings) == (device, [])
        np.testing.assert_array_equal(b, a.reshape(8, 32).sum(1))
    found = tirx.explore(program)._found
    assert not found.diagnostics and found.run and found.code


@pytest.mark.newer_tvm
@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_tma_copies_boxes_with_every_swizzle_and_over_the_edge(tmp_path, device):
    assert_example(tirx.load(path := KERNELS / "hopper_tma_swizzles.py"), device)
    wait = "    T.cuda.mbarrier_wait(landed.ptr_to([0]), phase)\n"
    (tmp_path / "k.py").write_text(path.read_text().replace(wait, ""))
    case = tirx.load(tmp_path / "k.py")
    args, _ = case.example(np.random.default_rng(0))
    found = tirx.run(case.kernel, *args, device=device).findings
    assert any("has not been waited for" in each.message for each in found)


@pytest.mark.newer_tvm
def test_blackwell_runs_and_is_explored():
    case = tirx.load(KERNELS / "blackwell_persistent_gemm.py")
    for device in ("sim", "ptx"):
        assert_example(case, device)
    explored = tirx.explore(case.kernel)._found
    assert not explored.diagnostics and explored.run
    assert explored.target.arch == "sm_100a" and any(explored.code[1].origins)


@pytest.mark.newer_tvm
@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_a_finding_in_one_of_tvms_classes_is_on_the_users_line(tmp_path, device):
    text = (KERNELS / "blackwell_persistent_gemm.py").read_text()
    (tmp_path / "k.py").write_text(text := text.replace("(STAGES, 1)", "(STAGES, 0)"))
    case = tirx.load(tmp_path / "k.py")
    args, _ = case.example(np.random.default_rng(0))
    (found,) = tirx.run(case.kernel, *args, device=device).findings
    lines = {found.line, *(label.loc.line for label in found.related)}
    assert found.code == "deadlock" and line_of(text, "operands.empty.wait") in lines
    assert "`operands.empty[0]`" in found.message or "`results.full[0]`" in found.message


def test_an_assumption_is_verified_by_the_simulator(tmp_path):
    """TVM compiles one only in a schedulable function."""
    head = '@T.prim_func(s_tir=True)\ndef kernel(A: T.Buffer((1,), "float32")):\n'
    program = loaded(tmp_path, f"{head}    T.assume(A[0] >= 0)\n    A[0] = T.sqrt(A[0])\n").kernel
    assert not tirx.run(program, np.ones(1, np.float32), device="sim").findings
    (found,) = tirx.run(program, -np.ones(1, np.float32), device="sim").findings
    assert (found.code, found.line) == ("assertion-failed", 5)


def test_a_float_becomes_a_byte_as_in_tvms_cuda(tmp_path):
    casts = (f'T.cast(T.cast(A[t], "{ty}"), "int32")' for ty in ("uint8", "int8"))
    program = loaded(tmp_path, kernel(f"B[t // 8, t % 8] = {' * 1000 + '.join(casts)}")).kernel
    a, results = np.linspace(-400, 400, 64, dtype=np.float32), np.zeros((2, 8, 8), np.int32)
    for device, b in zip(("sim", "ptx"), results, strict=True):
        tirx.run(program, a, b, device=device)
    assert results[0, 7, 7] == 144 * 1000 - 112
    np.testing.assert_array_equal(*results)
