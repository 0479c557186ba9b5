"""`T.assume`: verified by a run, and free in compiled code."""

import numpy as np
import pytest

import tirx
from support import check_every_stage, failure, function, kernel, run_clean
from tirx.script import from_source

VECTOR = 'A: T.Tensor((n,), "int32")'
INDEX = 'i = T.cuda.block_idx("x") * 32 + T.cuda.thread_idx("x")\n'


def findings(program, array, device="sim"):
    return [(f.code, f.loc.line) for f in tirx.run(program, array, device=device).findings]


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_an_assumption_about_sizes_is_verified_unless_the_grid_is_empty(device):
    f = kernel(VECTOR, f"{INDEX}rest = n % 32\nT.assume(rest == 0)\nA[i] = 1", grid="n // 32")
    assert findings(f, np.zeros(40, np.int32), device) == [("assertion-failed", 6)]
    assert findings(f, np.zeros(64, np.int32), device) == []
    assert findings(f, np.zeros(8, np.int32), device) == []


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_an_assumption_that_is_not_reached_is_not_verified(device):
    f = kernel(VECTOR, "if n > 99:\n  T.assume(n < 0)\nif n < 9:\n  return 0\nT.assume(n < 0)")
    assert findings(f, np.zeros(8, np.int32), device) == []


def test_an_assumption_about_data_is_simulated_and_leaves_the_cuda_as_it_was():
    body = INDEX + "for j in T.vectorized(4):\n  {}\n  A[i * 4 + j] = i"
    f, plain = (kernel(VECTOR, body.format(s)) for s in ("T.assume(A[i * 4 + j] == 0)", "pass"))
    assert findings(f, np.ones(128, np.int32)) == [("assertion-failed", 6)]
    assert tirx.compile(f).source() == tirx.compile(plain).source()

    def check(args):
        assert args[0][-1] == 31

    check_every_stage(f, lambda: [np.zeros(128, np.int32)], check)


def test_the_host_may_make_a_promise_about_a_kernels_data():
    launch = "T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))"
    f = function(VECTOR, f"T.evaluate(T.assume(A[0] == 0))\n{launch}\nA[0] = 1")
    assert findings(f, np.ones(1, np.int32)) == [("assertion-failed", 3)]
    assert run_clean(f, [np.zeros(1, np.int32)], "ptx")[0] == 1


@pytest.mark.native
def test_a_broken_promise_removes_no_check_on_the_cpu():
    f = function(VECTOR, "T.assume(n > 1)\nfor i in range(9):\n  T.assume(i < n)\n  A[i] = 1")
    assert findings(f, np.zeros(1, np.int32), "cpu") == [("assertion-failed", 3)]
    assert findings(f, np.zeros(4, np.int32), "cpu") == [("out-of-bounds", 6)]


def test_the_other_promises():
    f = function(VECTOR, "T.evaluate(T.assume_aligned(A, 16))\nT.assume_always(n > 4)")
    assert findings(f, np.zeros(4, np.int32)) == [("assertion-failed", 4)]
    assert "T.assume(n > 4)" in from_source(f.script()).script()
    assert failure(function, VECTOR, "T.assume_aligned(A, 12)").code == "bad-call"
    assert failure(kernel, VECTOR, "T.assume(T.atomic_add(A.data, 1) > 0)").code == "bad-call"
