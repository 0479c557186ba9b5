"""Thread scopes, tile operations and the `T.cuda` library."""

import pickle

import numpy as np
import pytest

import tirx
from support import ROOT, check_every_stage, failure, kernel, run_clean
from tirx import ir
from tirx.script import from_source
from tirx.script import tirx as T

MATRICES = 'A: T.Tensor((128, 4), "float32"), B: T.Tensor((128, 4), "float32")'
LOAD, STORE = 'T.ptx["ld.global.v4.b32"]', 'T.ptx["st.global.v4.b32"]'
LANES = "T.TileLayout(T.S[(32, 4) : (1 @ T.Axis.laneid, 1)])"


def everywhere(program, make_args, check):
    check_every_stage(program, make_args, check)
    check(run_clean(program, make_args(), "ptx"))


def test_scopes_are_canonical_and_ordered_within_a_backend():
    warp = T.ThreadScope("cuda.warp")
    assert warp is T.cuda.ThreadScope("warp") is T.cuda.ThreadScope(warp)
    assert warp is pickle.loads(pickle.dumps(warp))
    assert T.cuda.ThreadScope("kernel") < T.cuda.ThreadScope("cta") <= warp
    assert max(warp, T.cuda.ThreadScope("thread")).rank == 4
    message = failure(lambda: warp >= T.trn.ThreadScope("thread")).message
    assert "cuda" in message and "trn" in message
    assert "cta" in failure(T.cuda.ThreadScope, "block").help
    assert failure(T.cuda.ThreadScope, "trn.thread").code == "thread-scope"


@pytest.mark.parametrize("scope", ['"warp"', '"cuda.warp"', 'T.cuda.ThreadScope("warp")'])
def test_a_scope_is_resolved_when_the_call_is_made(scope):
    body = f"R = T.alloc_local((32, 4), layout={LANES})\n"
    program = kernel(MATRICES, body + f"T.cuda.tile.apply({LOAD}, R, A[0:32], scope={scope})")
    (call,) = (node for node in ir.walk(program) if isinstance(node, ir.Call))
    assert call.attrs.scope is T.ThreadScope("cuda.warp")


@pytest.mark.parametrize(
    ("guard", "scope", "group", "axes", "rows"),
    [
        ("t < 128", "cta", (4, 32), ("warpid", "laneid"), 128),
        ("t >= 128", "warpgroup", (4, 32), ("wid_in_wg", "laneid"), 128),
        ("warp == 5", "warp", (32,), ("laneid",), 32),
        ("warp == 2 and t % 32 >= 16 and n > 0", "warp", (16,), ("laneid",), 16),
        ("not (warp < 3 or warp > 4)", "cta", (2, 32), ("warpid", "laneid"), 64),
        ("t == 77", "thread", (), (), 1),
    ],
)
def test_a_group_is_the_threads_that_its_guard_lets_in(guard, scope, group, axes, rows):
    strides = "".join(f"1 @ T.Axis.{axis}, " for axis in axes)
    shape = (*group, 4)
    program = kernel(
        f"{MATRICES}, n: T.int32",
        f"""
        t, warp = T.cuda.thread_idx("x"), T.cuda.warp_id()
        R = T.alloc_local({shape}, layout=T.TileLayout(T.S[{shape} : ({strides}1,)]))
        if {guard}:
            T.cuda.tile.apply({LOAD}, R, A.sub[0:{rows}].view{shape}, scope="{scope}")
            words = R.view(*{shape}, 1)
            T.cuda.tile.apply(T.ptx.fma.rn.f32, words, words, 2.0, words, scope="{scope}")
            T.cuda.tile.apply({STORE}, B.sub[0:{rows}].view{shape}, R, scope="{scope}")
        """,
        block=256,
    )
    a = np.arange(512, dtype=np.float32).reshape(128, 4)

    def check(got):
        np.testing.assert_array_equal(got[1], a * 3 * (np.arange(128) < rows)[:, None])

    everywhere(program, lambda: [a, a * 0, 1], check)


def test_a_cluster_is_a_group_and_has_indices():
    program = from_source(
        f"""
        @T.function
        def f({MATRICES}, Where: T.Tensor((4, 2), "int32")):
            T.device_entry(
                launch=T.cuda.LaunchConfig(grid=4, block=32, cluster=2),
                kernel_attrs=T.cuda.KernelAttributes(min_blocks_per_sm=2),
            )
            b, c = T.cuda.block_idx("x"), T.cuda.cluster_id("x")
            Where[b, 0], Where[b, 1] = c, T.cuda.cluster_cta_id("x")
            spread = T.S[(2, 1, 32, 4) : (1 @ T.Axis.cbx, 1 @ T.Axis.warpid, 1 @ T.Axis.laneid, 1)]
            R = T.alloc_local((2, 1, 32, 4), layout=T.TileLayout(spread))
            T.cuda.tile.apply({LOAD}, R, A.view(2, 2, 1, 32, 4).sub[c], scope="cluster")
            T.cuda.tile.apply({STORE}, B.view(2, 2, 1, 32, 4).sub[1 - c], R, scope="cluster")
        """
    )
    a = np.arange(512, dtype=np.float32).reshape(128, 4)

    def check(got):
        np.testing.assert_array_equal(got[1], np.roll(a, 64, axis=0))
        assert got[2].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]

    everywhere(program, lambda: [a, a * 0, np.zeros((4, 2), np.int32)], check)
    ptx = tirx.compile(program, "cuda -arch=sm_90").source("ptx")
    assert ".reqnctapercluster 2, 1, 1" in ptx and ".minnctapersm 2" in ptx
    assert failure(tirx.compile, program, "cuda -arch=sm_80").code == "launch-limit"


def test_ewise_takes_branches_numbers_and_a_conversion():
    program = from_source(
        f"""
        @T.function(private=True)
        def clipped(x: T.float32, most: T.float32) -> T.float32:
            if x > most:
                return most
            return x

        @T.function
        def f(A: T.Tensor((32, 4), "float32"), B: T.Tensor((32, 4), "float16")):
            T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
            R = T.alloc_local((32, 4), layout={LANES})
            H = T.alloc_local((32, 4), "float16", layout={LANES})
            T.cuda.tile.apply({LOAD}, R, A, scope="warp")
            T.cuda.tile.ewise(clipped, R, R, 50, scope="warp")
            pairs, packed = R.view(32, 2, 2), H.view("uint32").view(32, 2, 1)
            convert = T.ptx["cvt.rn.f16x2.f32"]
            T.cuda.tile.apply(convert, packed, pairs[:, :, 1:2], pairs[:, :, 0:1], scope="warp")
            store = T.ptx["st.global.v2.b32"]
            inside = T.cuda.lane_id() < 30
            T.cuda.tile.apply(store, B.view("uint32"), H.view("uint32"), scope="warp", pred=inside)
        """
    )
    a = np.arange(128, dtype=np.float32).reshape(32, 4)

    def check(got):
        np.testing.assert_array_equal(got[1], np.minimum(a, 50) * (a < 120))

    everywhere(program, lambda: [a, np.zeros((32, 4), np.float16)], check)


def test_a_matrix_product_on_tiles_stays_in_registers():
    file = tirx.load(ROOT / "examples" / "tile_mma.py")
    args, expected = file.example(np.random.default_rng(0))

    def check(got):
        np.testing.assert_allclose(got[2], expected[2], atol=1e-4)

    everywhere(file.matmul, lambda: [a.copy() for a in args], check)
    ptx = tirx.compile(file.matmul).source("ptx")
    assert (ptx.count("mma.sync"), ptx.count("ldmatrix"), ptx.count(".local")) == (8, 8, 0)


@pytest.mark.parametrize(
    ("call", "code", "words"),
    [
        (f'{LOAD}, R, A[0:32], scope="block"', "thread-scope", "cta"),
        (f"{LOAD}, R, A[0:32]", "tile-operand", "spread over threads"),
        (f'{LOAD}, R, A, scope="warp"', "tile-operand", "(128, 4), but needs (32, ..., 4)"),
        (
            f'{LOAD}, R, A.view(4, 128).permute(1, 0)[0:32], scope="warp"',
            "tile-operand",
            "contiguous",
        ),
        (f'{LOAD}, R.view(4, 32).permute(1, 0), A[0:32], scope="warp"', "tile-operand", "laneid"),
        (f'{LOAD}, A[0:32], R, scope="warp"', "tile-operand", "local"),
        (f'{STORE.replace("global", "shared")}, A[0:32], R, scope="warp"', "ptx-operand", "shared"),
        ('T.ptx["ldmatrix.sync.aligned.m8n8.x1.shared.b16"], R, A', "thread-scope", "warp"),
        (
            'T.ptx["tcgen05.ld.sync.aligned.32x32b.x4.b32"], R, A, scope="thread"',
            "thread-scope",
            "warpgroup",
        ),
        (
            'T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"], A, R, scope="warp"',
            "thread-scope",
            '"thread"',
        ),
        ('T.ptx["prefetch.global.L2"], A, R', "not-supported", "tiles"),
    ],
)
def test_a_wrong_tile_operation_is_refused_on_its_line(call, code, words):
    problem = failure(
        kernel, MATRICES, f"R = T.alloc_local((32, 4), layout={LANES})\nT.cuda.tile.apply({call})"
    )
    assert (problem.code, problem.line) == (code, 5), str(problem)
    assert words in f"{problem.message} {problem.help}"


def test_scattered_threads_are_no_group():
    body = f"R = T.alloc_local((32, 4), layout={LANES})\nif T.cuda.lane_id() % 2 == 0:\n"
    problem = failure(
        kernel, MATRICES, body + f'    T.cuda.tile.apply({LOAD}, R, A[0:32], scope="warp")'
    )
    assert (problem.code, problem.line) == ("thread-scope", 6)


X = np.random.default_rng(0).integers(-99, 99, 96).astype(np.float32)
BITS = X.view(np.uint32)


def groups(reduce, width):
    return np.repeat(reduce(X.reshape(-1, width), axis=1), width)


@pytest.mark.parametrize(
    ("expression", "want"),
    [
        ("T.cuda.warp_sum(x)", groups(np.sum, 32)),
        ("T.cuda.warp_max(x, width=8) - T.cuda.warp_min(x, 1)", groups(np.max, 8) - X),
        (
            'T.cuda.warp_reduce(x, "min", 16) if t < 32 else x',
            np.r_[groups(np.min, 16)[:32], X[32:]],
        ),
        ("T.cuda.cta_sum(x, 3, S.ptr_to([0]))", groups(np.sum, 96)),
        ("T.cuda.cta_max(-abs(x) - 1, 3, S.data)", np.full(96, (-abs(X) - 1).max())),
        ("T.cuda.__shfl_xor_sync(T.cuda.__activemask(), x, 1)", X.reshape(-1, 2)[:, ::-1].ravel()),
        ("T.cuda.warp_sum(T.cuda.elect_sync())", np.ones(96)),
        ("T.cuda.reduce_min_sync_u32(0xFFFFFFFF, t)", np.arange(96) // 32 * 32),
        ("T.cuda.ffs_u32(t)", [(t & -t).bit_length() for t in range(96)]),
        ('T.cuda.mov_sreg(32, "laneid") + T.cuda.warp_in_warpgroup() * 32', np.arange(96)),
        ("T.cuda.fdividef(x, 4)", X / 4),
        (
            "T.cuda.float2_y(T.cuda.fmul2_rn(T.cuda.make_float2(1, x), T.cuda.make_float2(x, 3)))",
            X * 3,
        ),
        (
            "T.cuda.float2_x(T.cuda.bfloat1622float2("
            "T.cuda.hmax2(T.cuda.float22bfloat162_rn(x, 0), T.cuda.float22bfloat162_rn(5, 0))))",
            np.maximum(X, 5),
        ),
        (
            "T.cuda.fp8x4_e4m3_from_float4(1, 2, -1, 0) >> t % 4 * 8 & 255",
            [0x38, 0x40, 0xB8, 0] * 24,
        ),
        (
            'T.decl_tensor(T.reinterpret(T.reinterpret(A.data, ty="uint64") + 4, '
            'ty=T.Ptr("float32")), ty_args=[T.Tensor((1,))])[0]',
            np.full(96, X[1]),
        ),
    ],
)
def test_the_library_computes_what_numpy_does(expression, want):
    program = kernel(
        'A: T.Tensor((96,), "float32"), B: T.Tensor((96,), "float32")',
        f'S = T.alloc_shared((3,))\nt = T.cuda.thread_idx("x")\nx = A[t]\nB[t] = {expression}',
        block=96,
    )
    everywhere(program, lambda: [X, X * 0], lambda got: np.testing.assert_array_equal(got[1], want))


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_printf_converts_its_arguments(device, capsys):
    values = '"é", T.cuda.thread_idx("x"), T.float16(1.5), 255'
    body = f'T.cuda.printf("%s %d: %5.2f%% \\"%llx\\"\\n", {values})'
    program = kernel("", body, block=2)
    run_clean(from_source(program.script()), [], device)
    assert capsys.readouterr().out == 'é 0:  1.50% "ff"\né 1:  1.50% "ff"\n'
    assert failure(kernel, "", 'T.cuda.printf("%d %n", 1, 2)').code == "bad-call"
