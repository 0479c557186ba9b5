"""Masked accesses, `T.launch_thread`, CUDA's own functions, and the markers for profilers."""

import runpy

import numpy as np
import pytest

import tirx
from support import check_every_stage, failure, function, kernel, run_clean
from tirx import ir
from tirx.checks import check_module

PAIR = 'A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32")'
MASKED = """
at = T.Ramp(4 * t, 1, 4)
inside = T.get_active_lane_mask(4 * t, n, ty="boolx4")
v = T.masked_load(A, T.Ramp(4 * t, 1, 4), inside, ty="int32x4")
T.masked_store(B, v + 1, at, T.logical_and(inside, v % 3 != 0))
"""


def found_in(program):
    found = check_module(ir.IRModule((program,)), ir.Target.of("cuda -arch=sm_90"), hints=True)
    return [each.code for each in found]


def pair():
    return [np.arange(10, dtype=np.int32), np.zeros(10, np.int32)]


def assert_masked(args):
    assert args[1].tolist() == [0, 2, 3, 0, 5, 6, 0, 8, 9, 0]


def test_masked_lanes_touch_no_memory():
    program = kernel(PAIR, 't = T.cuda.thread_idx("x")' + MASKED)
    check_every_stage(program, pair, assert_masked)
    assert_masked(run_clean(program, pair(), "ptx"))
    assert set(found_in(program)) <= {"not-checked", "uncoalesced"}
    for wrong, says in (("0, True", "is a vector"), ("T.Ramp(0, 1, 4), True", "boolx4")):
        assert says in failure(kernel, PAIR, f"v = T.masked_load(A, {wrong})").message


@pytest.mark.native
def test_masked_accesses_run_on_the_cpu():
    program = function(PAIR, "for t in range(3):" + MASKED.replace("\n", "\n    "))
    assert_masked(run_clean(program, pair(), "cpu"))


THREADS = """
b = T.launch_thread("blockIdx.x", T.ceildiv(n, 4))
tile = T.smem((4,), "int32")
with T.launch_thread("threadIdx.x", 4) as t:
    if T.gpu_thread_filter(t, b * 4 + t < n):
        tile[t] = A[b * 4 + t] + T.undef() * 0
        B[b * 4 + t] = tile[t] + b
"""


@pytest.mark.parametrize("entry", ["T.device_entry()", ""])
def test_launch_thread_gives_a_kernel_its_extents(entry):
    def check(args):
        assert args[1].tolist() == [at + at // 4 for at in range(10)]

    program = function(PAIR, entry + THREADS)
    check_every_stage(program, pair, check)
    assert "LaunchConfig(grid=(n + 3) // 4, block=4)" in program.script()
    assert found_in(program) == []


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("T.device_entry()\nA[0] = 0", "`T.launch_thread` in the kernel"),
        ('T.launch_thread("threadIdx.x", 4)\nT.launch_thread("threadIdx.x", 8)', "the extent `4`"),
        ('T.launch_thread("threadidx.x", 4)', "threadIdx.x"),
        ('A[0] = T.call_extern("abs", A[0], ty="int32")', "on the host"),
    ],
)
def test_a_launch_that_is_missing_or_at_odds_is_refused(body, says):
    found = failure(function, PAIR, body)
    assert says in f"{found.message} {found.help}"


def test_a_function_of_cudas_is_called_by_name():
    body = 'A[0] = T.call_pure_extern("__brev", A[1], ty="int32")\n'
    body += 'A[2] = T.call_extern("__habs", T.float16(-A[3]), ty="float16")'
    a, _ = run_clean(kernel(PAIR, body, block=1), pair())
    assert a[:3].tolist() == [-(2**31), 1, 3]
    wrong = kernel(PAIR, 'T.call_extern("no_such_function")')
    assert failure(tirx.run, wrong, *pair()).line == 4


def test_tensor_indices_splits_a_flat_index():
    program = function('A: T.Tensor((2, 3), "int32")', "A[T.tensor_indices(A, 5)] = 1")
    assert run_clean(program, [np.zeros((2, 3), np.int32)])[0].tolist() == [[0, 0, 0], [0, 0, 1]]


TIMED = """\
from enum import Enum
from {package}.script import tirx as T

Event = Enum("Event", {{"load": 5}})

@T.function
def f(P: T.Tensor((16,), "uint64")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=64))
    tag, offset = T.alloc_local((1,), "uint64"), T.alloc_local((1,), "uint32")
    leads = T.cuda.lane_id() == 0
    T.cuda.timer_init(P.data, tag.data, offset.data, 2, T.cuda.warp_id())
    T.cuda.timer_start(Event.load, P.data, tag.data, offset.data, 4, leads)
    T.cuda.timer_end(Event.load, P.data, tag.data, offset.data, 4, leads)
    T.cuda.timer_finalize(P.data, tag.data, offset.data, 4, leads)
"""


@pytest.mark.parametrize("package", ["tirx", pytest.param("tvm_tirx", marks=pytest.mark.slow)])
def test_timers_write_the_records_that_the_reference_does(tmp_path, package):
    def check(args):
        (head, *tags), times = args[0].astype(np.uint32).tolist(), args[0] >> 32
        assert (head, times[0]) == (2, 2) and (times[1:5] < times[5:9]).all()
        assert tags == [g << 12 | kind for kind in (20, 21, 3) for g in range(4)] + [0] * 3

    (path := tmp_path / "k.py").write_text(TIMED.format(package=package))
    program = runpy.run_path(str(path))["f"]
    check(run_clean(program, [np.zeros(16, np.uint64)], "ptx"))
    if package == "tirx":
        check_every_stage(program, lambda: [np.zeros(16, np.uint64)], check)
        assert set(found_in(program)) <= {"not-checked"}


def test_iket_markers_leave_the_code_as_it_is():
    body = """
    from tirx.backend.cuda.iket import IketProfiler
    profiler = IketProfiler()
    profiler.range_push("all")
    token = T.cuda.iket.range_start("store")
    A[0] = 1
    T.cuda.iket_mark("stored", A[0])
    T.cuda.iket.range_end(token)
    profiler.range_pop()
    """
    marked, plain = (tirx.compile(kernel(PAIR, each, block=1)) for each in (body, "A[0] = 1"))
    assert marked.source() == plain.source()
    assert failure(kernel, PAIR, body + "profiler.compile()").code == "not-supported"
