"""What the explorer says of a run: tolerances, wrong elements, writers and the profile."""

import ml_dtypes
import numpy as np
import pytest

import tirx
from support import command, failure, kernel
from tirx.driver.samples import Sample
from tirx.transform import default_pipeline
from tirx.view.tensors import summarize

HALVES = [np.float16, ml_dtypes.bfloat16]
THREAD = 't = T.cuda.thread_idx("x")\n'


def passes(got, want, *inputs, **tolerances):
    return Sample([got, *inputs], "", {0: want}, **tolerances).mismatch(0) is None


def product(a, b, dtype, terms):
    """A matrix product that rounds to `dtype` after each of its first `terms` terms."""
    total = np.zeros((len(a), b.shape[1]), dtype)
    for k in range(terms):
        total = (total + np.outer(a[:, k], b[k])).astype(dtype)
    return total


@pytest.mark.parametrize("dtype", [*HALVES, np.float32])
@pytest.mark.parametrize("scale", [1 / 64, 1, 16])
def test_the_default_tolerance_allows_rounding_and_nothing_else(dtype, scale):
    rng = np.random.default_rng(0)
    a, b = (scale * rng.standard_normal((2, 64, 64))).astype(dtype).astype(np.float64)
    want = a @ b
    assert passes(want.astype(dtype), want)
    assert passes(product(a, b, dtype, 64), want)
    assert passes(product(abs(a), abs(b), dtype, 64), abs(a) @ abs(b))
    assert not passes(product(a, b, dtype, 63), want)
    for wrong in (want * 1.05, want * 0, want + 0.1 * want.std(), want.T):
        assert not passes(wrong.astype(dtype), want)


def test_a_few_large_elements_hide_no_error_in_the_rest():
    want = np.exp(np.linspace(-6, 10, 99))
    assert passes(want.astype(np.float16), want)
    assert not passes(np.where(want < 1, 0, want).astype(np.float16), want)


def test_a_result_is_judged_by_the_narrowest_type_that_it_was_computed_in():
    want = np.linspace(1, 2, 50, dtype=np.float32)
    got = want.astype(np.float16).astype(np.float32)
    assert not passes(got, want)
    assert passes(got, want, want.astype(np.float16))
    assert not passes(got, want, want.astype(ml_dtypes.float8_e4m3fn))
    assert not passes(want.astype(np.float64) + 1e-7, want.astype(np.float64))
    assert not passes(np.array([10**6]), np.array([10**6 + 1]), rtol=0.1)


def test_a_tolerance_that_is_given_is_kept_or_refused():
    want = np.linspace(1, 2, 50)
    assert not passes(want.astype(np.float16), want, rtol=1e-5)
    assert passes(want.astype(np.float16), want + 0.5, atol=0.6)
    for bad in ("tight", -1, float("nan")):
        assert "`rtol`" in failure(Sample, [], "", rtol=bad).message


@pytest.mark.parametrize("want", ["x", None, [[1], [1, 2]], 1j])
def test_an_expected_result_that_is_no_array_of_numbers_is_refused(want):
    assert failure(Sample, [np.zeros(())], "", {0: want}).code == "bad-argument"


HALF_FILE = """
import numpy as np
from tirx.script import tirx as T

@T.function
def kernel(A: T.Tensor((32, 32), "float16"), B: T.Tensor((32,), "float16")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32))
    t = T.cuda.thread_idx("x")
    B[t] = 0
    for k in range(32):
        B[t] += A[t, k]

def example(rng):
    a = rng.standard_normal((32, 32)).astype("float16")
    return [a, a[0] * 0], {1: a.sum(1, "float64")}
"""


def test_the_command_and_explore_judge_float16_alike(tmp_path):
    (path := tmp_path / "k.py").write_text(HALF_FILE)
    assert command("run", path, "--device", "sim").returncode == 0
    program = tirx.load(path).kernel
    for columns, is_right in (32, True), (31, False):
        shown = tirx.explore(
            program, device="sim", expect=lambda a, b, n=columns: a[:, :n].sum(1, "float64")
        )
        assert ("matches" in repr(shown)) == is_right


@pytest.mark.parametrize(
    ("values", "dtype", "figures"),
    [
        ([123456, 7654321], "int32", ("123456", "3888888.5", "7654321")),
        ([2**64 - 1] * 3, "uint64", (str(2**64 - 1),) * 3),
        ([-(2**62) - 1, 2**62], "int64", (str(-(2**62) - 1), "-0.5", str(2**62))),
        ([True, False], "bool", ("0", "0.5", "1")),
    ],
)
def test_integers_keep_their_digits(values, dtype, figures):
    summary = summarize("A", np.array(values, dtype), False)
    assert (summary.low, summary.mean, summary.high) == figures


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_the_writer_in_a_race_is_the_thread_whose_value_stayed(device):
    body = THREAD + 'B[t % 2] = T.cuda.block_idx("x") * 100 + t'
    program = kernel('B: T.Tensor((2,), "int32")', body, grid=3, block=50)
    run = tirx.explore(program, device=device, expect=lambda b: -b)._found.run
    assert len(run.tensors[0].wrong) == 2
    for element in run.tensors[0].wrong:
        block, thread = divmod(int(element["got"]), 100)
        assert element["origin"].who == f"thread {thread} of block {block}"
        assert element["origin"].is_one_of_many


VECTORS = 'A: T.Tensor((260,), "float32"), B: T.Tensor((260,), "float32")'


def memory_counts(profile):
    counts = ((p.line, p.global_requests, p.sectors, p.bank_conflicts) for p in profile)
    return [each for each in counts if each[1]]


@pytest.mark.parametrize(
    ("statement", "requests"),
    [
        ("S[t * 4 + v] = A[t * 4 + v] * 2", 2),
        ("S[t * 4 + v] = A[t * 4 + v + 2]", 4),  # aligned for pairs only
        ("S[t * 4 + v] = A[t * 4 + v] if A[t * 4 + v] > -9 else 0", 16),  # it stays scalar
    ],
)
def test_a_vectorized_loop_is_profiled_as_it_is_compiled(statement, requests):
    shared = 'S = T.alloc_shared((256,), "float32")\n'
    loop = f"for v in T.vectorized(4):\n    {statement}\nT.cuda.cta_sync()\nB[t] = S[255 - t]"
    program, args = kernel(VECTORS, THREAD + shared + loop, block=64), np.ones((2, 260), "f")
    profile = tirx.run(program, *args, device="sim", profile=True).profile
    assert memory_counts(profile)[0][:2] == (7, requests)
    executions = {each.line: each.executions for each in profile}
    assert executions[7] == (256 if requests == 16 else 64)
    if requests < 16:  # NVRTC shares the two loads
        compiled = tirx.run(program, *args, device="ptx", profile=True).profile
        assert memory_counts(profile) == memory_counts(compiled)


def test_a_pipeline_that_does_not_vectorize_is_profiled_lane_by_lane():
    body = THREAD + "for v in T.vectorized(4):\n    B[t * 4 + v] = A[t * 4 + v]"
    scalar = [each for each in default_pipeline() if each.name != "vectorize"]
    for pipeline, requests in (None, 4), (scalar, 16):
        shown = tirx.explore(kernel(VECTORS, body, block=64), device="sim", pipeline=pipeline)
        assert memory_counts(shown._found.run.result.profile)[0][1] == requests
