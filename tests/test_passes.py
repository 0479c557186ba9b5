"""What each pass does, and passes written by users."""

import numpy as np
import pytest

import tirx
from support import (
    EXAMPLES,
    assert_same_values,
    check_every_stage,
    failure,
    function,
    kernel,
    run_clean,
)
from tirx import ir
from tirx.transform import default_pipeline, function_pass

PAIR = 'A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32")'
THREAD = 't = T.cuda.thread_idx("x")\n'


def pair():
    return [np.arange(256, dtype=np.float32), np.zeros(256, np.float32)]


def lowered(program, stage, make_args=pair):
    """One stage, after checking that every stage computes what the source does."""
    want = run_clean(program, make_args())
    stages = check_every_stage(program, make_args, lambda got: assert_same_values(got, want))
    return next(each for each in stages if each.name == stage)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_every_stage_of_each_example_gives_the_expected_result(path):
    file = tirx.load(path)
    (program,) = (value for value in vars(file).values() if isinstance(value, ir.Function))
    ((position, want),) = file.example(np.random.default_rng(1))[1].items()
    stages = check_every_stage(
        program,
        lambda: file.example(np.random.default_rng(1))[0],
        lambda got: np.testing.assert_allclose(got[position], want, rtol=1e-4, atol=1e-5),
    )
    assert all(stage.summary.endswith(".") for stage in stages)
    assert {node.loc.path for node in ir.walk(stages[-1].module)} == {str(path)}
    source = tirx.compile(program).source()
    assert tirx.compile(stages[-1].module).source() == source


def test_layouts_become_offsets():
    program = function(
        PAIR,
        "V = T.decl_tensor(A.data, ty_args=[T.Tensor((4, 8), 'float32', "
        "layout=T.TileLayout(T.S[(4, 8):(1, 4)] + 2))])\n"
        "W = T.decl_tensor(B.data, ty_args=[T.Tensor((4, 8), 'float32', "
        "layout=T.TileLayout(T.S[(2, 2, 2, 4):(16, 4, 8, 1)]))])\n"
        "for i, j in T.grid(4, 8):\n    W[i, j] = V[i, j]",
    )
    assert "= V[i + j * 4 + 2]" in lowered(program, "lower_layouts").text
    view = np.arange(2, 34).reshape(8, 4).T
    assert (
        run_clean(program, pair())[1][:32].tolist()
        == view.reshape(2, 2, 2, 4).transpose(0, 2, 1, 3).ravel().tolist()
    )


def test_offsets_into_a_huge_tensor_are_widened():
    program = kernel(
        'A: T.Tensor((70000, 70000), "int8")', 'A[T.cuda.block_idx("x"), 1] = 1', grid=70000
    )
    assert "A[(long long)(int)blockIdx.x * 70000ll + 1ll]" in tirx.compile(program).source()


def test_64_bit_indices_are_narrowed_only_where_they_fit():
    program = kernel(
        PAIR + ", far: T.int64",
        "for i in range(T.int64(8)):\n    B[i * 2] = A[i + far]",
        block=1,
    )
    text = lowered(program, "narrow_indices", lambda: [*pair(), 3]).text
    assert "for i in range(8):" in text and "B[i * 2] = A[T.int64(i) + far]" in text


def test_a_vectorized_loop_in_a_kernel_moves_16_bytes_at_a_time():
    program = kernel(
        PAIR, THREAD + "for v in T.vectorized(8):\n    B[t * 8 + v] = A[t * 8 + v] * 2"
    )
    assert "B[T.Ramp(t * 8, 1, 8)]" in lowered(program, "vectorize").text
    ptx = tirx.compile(program).source("ptx")
    assert (ptx.count("ld.global.nc.v4"), ptx.count("st.global.v4")) == (2, 2)


def test_a_vector_that_may_be_misaligned_is_moved_in_pieces():
    program = kernel(
        PAIR, THREAD + "for v in T.vectorized(4):\n    B[t * 4 + v] = A[t * 4 + v + 1]"
    )
    lowered(program, "lower_vectors")
    ptx = tirx.compile(program).source("ptx")
    assert "ld.global.nc.v" not in ptx and "st.global.v4" in ptx


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("B[v + 1] = B[v] + 1", "one iteration may use what another writes"),
        ("B[0] += B[v]", "may write the same element"),
        ("if v > 1:\n        B[v] = 1", "a branch depends on the loop variable"),
        ("B[v] = A[v]", "tirx.noalias"),
    ],
)
def test_a_loop_that_cannot_be_vectorized_says_why(body, reason):
    (remark,) = lowered(
        function(PAIR, f"for v in T.vectorized(4):\n    {body}"), "vectorize"
    ).remarks
    assert reason in remark.message and remark.line == 3


def test_unrolling_handles_triangles_and_shares_shared_memory():
    program = kernel(
        PAIR,
        "for i in T.unroll(3):\n    S = T.alloc_shared((1,), 'float32')\n    S[0] = A[i]\n"
        "    for j in T.unroll(i):\n        B[j] += S[0]",
        block=1,
    )
    text = lowered(program, "unroll").text
    assert "T.unroll" not in text and text.count("+=") == 3 and text.count("alloc_shared") == 1


def test_an_enormous_unroll_is_refused_on_its_line():
    got = failure(tirx.trace, function(PAIR, "for i in T.unroll(10**9):\n    B[0] += 1"))
    assert (got.code, got.line) == ("too-large", 3)


def test_common_subexpressions_reuse_names_and_leave_divisions_under_their_guards():
    program = kernel(
        PAIR + ", d: T.int32",
        THREAD
        + "row = t * 4\nB[t * 4] = A[t * 4 + 1]\nB[row + 1] = A[(t ^ 3) * 2] + A[(t ^ 3) * 2]\n"
        "if d != 0:\n    B[row + 2] = t // d + 1\nif d > 0:\n    B[row + 3] = t // d + 1",
    )
    text = lowered(program, "common_subexpressions", lambda: [*pair(), 0]).text
    assert "B[row] = A[row + 1]" in text and "A_index = (t ^ 3) * 2" in text


def test_dead_code_goes_but_effects_stay():
    program = kernel(
        PAIR,
        "x = A[0]\ny = x + 1\nr = T.alloc_local((2,), 'float32')\nr[0] = y\n"
        "old = T.cuda.atomic_add(B.ptr_to([0]), 1)\nif x > 0:\n    z = 1",
    )
    assert lowered(program, "dead_code").text.endswith(
        "block=32))\n        T.cuda.atomic_add(T.address_of(B[0]), T.float32(1.0))"
    )


def test_each_region_becomes_a_kernel_that_takes_what_it_uses():
    entry = "with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1)):"
    program = function(
        PAIR,
        "W = T.alloc_tensor(ty_args=[T.Tensor((2, 2), 'float32')])\ngain: T.float32 = 1\n"
        f"for r in range(2):\n    gain *= 3\n    {entry}\n        W[r, 0] = A[r + 1] * gain\n"
        f"{entry}\n    B[0] = W[0, 0] + W[1, 0]",
    )
    module = lowered(program, "split_host_device").module
    params = {f.name: [param.name for param in f.params] for f in module.functions[1:]}
    assert params == {"f_kernel": ["A", "W", "gain", "r"], "f_kernel_1": ["B", "W"]}
    assert run_clean(module, pair())[1][0] == 21


@function_pass
def add_instead(function):
    """Turn products into sums."""
    return ir.rewrite(function, lambda node: node.a + node.b if isinstance(node, ir.Mul) else node)


def test_a_users_pass_shows_in_the_trace_keeps_locations_and_takes_effect():
    program, args = kernel(PAIR, "B[0] = A[3] * 5", block=1), pair()
    compiled = tirx.compile(program, pipeline=[add_instead, *default_pipeline("cuda")])
    stage = compiled.trace["add_instead"]
    assert stage.summary == "Turn products into sums."
    assert [node.loc.line for node in ir.walk(stage.module) if isinstance(node, ir.Add)] == [4]
    compiled(*args)
    assert args[1][0] == 8


def test_a_users_pass_that_breaks_the_program_is_named():
    @function_pass
    def drop_bindings(function):
        return ir.rewrite(
            function, lambda node: ir.SeqStmt() if isinstance(node, ir.Bind) else node
        )

    @function_pass
    def crash(function):
        return function.bodyy

    program = function(PAIR, "x = A[0]\nB[0] = x")
    got = failure(tirx.trace, program, pipeline=[drop_bindings])
    assert "`drop_bindings`" in got.message and got.line == 4
    assert failure(tirx.trace, program, pipeline=[crash]).path == __file__


def test_a_pipeline_without_a_needed_pass_says_which():
    program = function('M: T.Tensor((2, 2), "int32")', "M[0, 1] = 1")
    got = failure(tirx.compile, program, pipeline=[])
    assert "`flatten`" in got.message and got.line == 3
