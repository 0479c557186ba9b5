"""Threads, their meetings, and what the simulator finds."""

import numpy as np
import pytest

import tirx
from support import function, kernel, run_clean

INTS = 'A: T.Tensor((n,), "int32")'
THREAD = 't = T.cuda.thread_idx("x")\n'


def ran(body, size=64, grid=1, block=64):
    program = kernel(INTS, THREAD + body, grid, block)
    got, compiled = (run_clean(program, [np.zeros(size, np.int32)], on)[0] for on in ("sim", "ptx"))
    assert got.tolist() == compiled.tolist()
    return got.tolist()


def finding(body, size=64, grid=1, block=64, **options):
    program = kernel(INTS, THREAD + body, grid, block)
    (found,) = tirx.run(program, np.zeros(size, np.int32), device="sim", **options).findings
    return found.code, found.line, found.message


@pytest.mark.parametrize(
    ("call", "source"),
    [
        ("shuffle(0xFFFFFFFF, t, 3, 32, 32)", lambda t: t // 32 * 32 + 3),
        ("shuffle(0xFFFFFFFF, t, t + 1, 8, 32)", lambda t: t // 8 * 8 + (t + 1) % 8),
        ("shuffle_up(0xFFFFFFFF, t, 2, 16, 32)", lambda t: t - 2 if t % 16 >= 2 else t),
        ("shuffle_down(0xFFFFFFFF, t, 5, 32, 32)", lambda t: t + 5 if t % 32 < 27 else t),
        # A lane may read an earlier group, but not a later one.
        ("shuffle_xor(0xFFFFFFFF, t, 9, 8, 32)", lambda t: t ^ 9 if t & 8 else t),
    ],
)
def test_shuffles(call, source):
    assert ran(f"A[t] = T.gpu_warp_{call}") == [source(t) for t in range(64)]


def test_lanes_meet_at_a_shuffle_from_both_sides_of_a_branch():
    shuffle = "T.gpu_warp_shuffle_xor(0xFFFFFFFF, t * {}, 1, 32, 32)"
    got = ran(f"A[t] = {shuffle.format(10)} if t % 2 == 0 else {shuffle.format(-1)}")
    assert got == [(t - 1) * 10 if t % 2 else -(t + 1) for t in range(64)]


def test_votes():
    assert ran("A[t] = T.cuda.ballot_sync(0xFFFFFFFF, t < 3 or t == 33)") == [7] * 32 + [2] * 32
    assert ran("if t % 32 < 8:\n    A[t] = T.cuda.any_sync(0xFF, t == 39)")[:33:32] == [0, 1]
    assert (
        ran("A[t] = T.cuda.syncthreads_or(t == 5) * 2 + T.cuda.syncthreads_and(t != 5)") == [2] * 64
    )


def test_lane_and_warp_in_a_block_of_three_dimensions():
    program = kernel(
        INTS,
        "A[T.cuda.linear_thread_id()] = T.cuda.warp_id() * 100 + T.cuda.lane_id()",
        block=(5, 3, 4),
    )
    for stage in tirx.trace(program).stages:
        got = run_clean(stage.module, [np.zeros(60, np.int32)])[0]
        assert got.tolist() == [t // 32 * 100 + t % 32 for t in range(60)]


def test_every_thread_gets_its_own_ticket():
    got = ran("A[1 + T.cuda.atomic_add(A.ptr_to([0]), 1)] += 1", size=193, grid=3)
    assert got == [192] + [1] * 192


def test_a_spin_lock_makes_progress():
    body = """
while T.cuda.atomic_cas(A.ptr_to([0]), 0, 1) != 0:
    pass
T.cuda.thread_fence()
A[1] += 1
T.cuda.thread_fence()
T.cuda.atomic_cas(A.ptr_to([0]), 1, 0)
"""
    assert ran(body, size=2, grid=2, block=8) == [0, 16]


def test_blocks_have_their_own_shared_memory_across_batches():
    body = """
i = T.cuda.block_idx("x") * 256 + t
S = T.alloc_shared((256,), "int32")
S[t] = i
T.cuda.cta_sync()
A[i] = S[255 - t]
"""
    got = ran(body, size=300 * 256, grid=300, block=256)
    assert got == np.arange(300 * 256).reshape(300, 256)[:, ::-1].ravel().tolist()


def test_an_overrun_names_the_thread_and_the_index():
    assert finding('A[T.cuda.block_idx("x") * 256 + t] = 1', size=1000, grid=4, block=256) == (
        "out-of-bounds",
        5,
        "thread 232 of block 3 writes `A[1000]`, and `A` has 1000 elements",
    )


def test_each_axis_is_checked_and_nothing_outside_is_written():
    memory = np.zeros((4, 4), np.int32)
    program = function(
        'M: T.Tensor((2, 4), "int32")', "M[0, 4] = 1\nM[-1, 0] = 1\nM[1, 1] = M[2, 0] + 1"
    )
    findings = tirx.run(program, memory[1:3], device="sim").findings
    assert [found.line for found in findings] == [3, 4, 5]
    assert "`M[0, 4]`, and `M` has shape (2, 4)" in findings[0].message
    assert np.flatnonzero(memory).tolist() == [9]


@pytest.mark.parametrize(
    ("body", "options", "code", "line", "words"),
    [
        ("A[t] = 6 // (t - 3)", {}, "division-by-zero", 5, "thread 3 of block 0 divides 6"),
        ("assert t < 9, 'too far'", {}, "assertion-failed", 5, "too far (in thread 9"),
        (
            "while A[0] >= 0:\n    A[t] += 1",
            {"block": 1, "max_steps": 9999},
            "step-limit",
            5,
            "still in this loop",
        ),
        ("for i in range(0, 4, A[0]):\n    pass", {}, "zero-step", 5, "a step of 0"),
        ("A[0] = 1", {"block": "n", "size": 2000}, "launch-limit", 3, "2000 along x"),
        ("S = T.alloc_shared((20000,), 'int32')", {}, "launch-limit", 5, "80,000 bytes"),
        ("T.cuda.atomic_add(A.ptr_to([t + 1]), 1)", {}, "out-of-bounds", 5, "updates `A[64]`"),
        (
            "V = T.decl_tensor(A.data, ty_args=[T.Tensor((99,), 'int64')])\nV[t] = 1",
            {},
            "out-of-bounds",
            6,
            "8 bytes at `A[64]`, and `A` has 64 elements",
        ),
    ],
)
def test_findings(body, options, code, line, words):
    got = finding(body, **options)
    assert got[:2] == (code, line) and words in got[2]
