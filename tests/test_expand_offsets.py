"""Offsets are multiplied out where that is exact, and cannot make C overflow."""

import random

import numpy as np
import pytest

import tirx
from support import assert_same_values, check_every_stage, kernel, run_clean, seeds

THREAD = 't = T.cuda.thread_idx("x")\n'


def cuda(shape, body, scalar=0, grid=1):
    """The code of a kernel on `A` and `B`, after checking that every stage computes the same."""
    params = f'A: T.Tensor({shape}, "int32"), B: T.Tensor({shape}, "int32"), s: T.int32'
    program = kernel(params, THREAD + body, grid)

    def make_args():
        values = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        return [values, np.zeros_like(values), scalar]

    want = run_clean(program, make_args())
    check_every_stage(program, make_args, lambda got: assert_same_values(got, want))
    return tirx.compile(program, check=False).source()


def test_neighbours_are_at_constant_distances_from_one_offset():
    body = "for j in T.unroll(3):\n    c = t * 2 + 1\n    B[t, c, j] = A[t, c + 1, j]"
    code = cuda((32, 66, 3), body)
    assert "B_index = t * 204;" in code
    assert "B[B_index + 5] = A[B_index + 8];" in code


def test_a_name_that_hides_nothing_is_kept():
    body = 'row = T.cuda.block_idx("x") * 32 + t\nB[row, t % 8] = A[row, 2]'
    assert "row * 8 + (t & 7)" in cuda((64, 8), body, grid=2)


def test_a_name_is_written_out_if_scaling_it_is_all_that_an_offset_does():
    body = 'i = T.cuda.block_idx("x") * 32 + t\nB[i, 1] = A[i, 2]'
    assert "(int)blockIdx.x * 256 + t * 8" in cuda((64, 8), body, grid=2)


def test_a_loop_variable_comes_out_of_a_division():
    body = "for step in range(4):\n    e = step * 32 + t\n    B[e] = A[e // 16]"
    assert "A[step * 2 + (t >> 4)];" in cuda((128,), body)


def test_a_common_factor_is_cancelled_from_a_division():
    assert "A[t >> 2]" in cuda((32,), "B[t] = A[(t * 16 + 2) // 64]")


@pytest.mark.parametrize(
    ("place", "offset"),
    [
        ("i // 12, i // 4 % 3, i % 4", "A[i]"),
        ("i // 12, i // 4 % 3, 0", "A[(i >> 2) * 4]"),
        ("0, i // 4 % 3, i % 4", "A[i % 12]"),
        ("i // 12, i // 3 % 3, i % 4", "A[z * 12 + y * 4 + x]"),
    ],
)
def test_the_digits_of_a_flat_index_are_joined_if_they_are_adjacent(place, offset):
    body = f"i = T.max(t + s, 0)\nz, y, x = {place}\nB[t, 0, 0] = A[z, y, x]"
    assert offset in cuda((32, 3, 4), body)


def test_a_constant_comes_out_of_a_wide_index():
    body = "row = T.int64(T.max(s, 0))\nB[0, t] = A[row, t + 3]"
    assert "A[row * 64ll + (long long)t + 3ll]" in cuda((2, 64), body)


def test_a_difference_of_large_numbers_is_not_multiplied_out():
    body = "far = s + t\nB[t, 0] = A[far - s + 1 - T.min(s, 1), 3]"
    assert "* 64 + 3]" in cuda((32, 64), body, scalar=1 << 30)


def test_a_dividend_that_may_wrap_is_left_whole():
    assert "s * 6 + t" in cuda((32,), "B[t] = A[(s * 6 + t) % 3]", scalar=(1 << 31) // 6 - 8)


def random_index(rng, names, depth):
    if not depth:
        return rng.choice(names)
    a, b = (random_index(rng, names, rng.randrange(depth)) for _ in range(2))
    c, d = (rng.choice([2, 3, 4, 8, 12, 32]) for _ in range(2))
    forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {c} + {b}", f"{a} + {c}", f"{a} - {c}"]
    forms += [f"{a} // {c}", f"{a} % {c}", f"{a} // {c} % {d} * {c} + {a} % {c}"]
    return f"({rng.choice(forms)})"


@pytest.mark.parametrize("seed", seeds(10))
def test_random_offsets_reach_the_same_elements(seed):
    rng, names, lines = random.Random(seed), ["t", "i", "j", "(s % 5)"], []
    for at in range(6):
        lines.append(f"v{at} = {random_index(rng, names, 2)}")
        names.append(f"v{at}")
        lines.append(f"B[t, i, j, {at}] = A[{random_index(rng, names, 3)} + (1 << 21)]")
    body = "for i in range(3):\n    for j in T.unroll(2):\n        " + "\n        ".join(lines)
    params = 'A: T.Tensor((1 << 22,), "int32"), B: T.Tensor((32, 3, 2, 6), "int32"), s: T.int32'
    program = kernel(params, THREAD + body)
    trace = tirx.trace(program)

    def result(module):
        args = [np.arange(1 << 22, dtype=np.int32), np.zeros((32, 3, 2, 6), np.int32), -7]
        return run_clean(module, args)[1]

    np.testing.assert_array_equal(result(trace["expand_offsets"].module), result(program))
