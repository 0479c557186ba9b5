"""`tirx.debug`: breakpoints, steps either way, threads, findings and expressions."""

import sys
import threading

import numpy as np
import pytest

import tirx
from random_programs import ORACLE, ROWS, Program
from support import ROOT, assert_same_values, failure, kernel, seeds
from tirx.script import from_source

THREAD = 't = T.cuda.thread_idx("x")\n'
PAIR = 'A: T.Tensor((64,), "int32"), B: T.Tensor((64,), "int32")'
HELPERS = """
@T.inline
def twice(x):
    doubled = x * 2
    return doubled

@T.inline
def put(tile, at, value):
    tile[at] = twice(value)
    tile[at] += 1

@T.function
def reverse(A: T.Tensor((128,), "int32"), B: T.Tensor((128,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=64))
    b, t = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    tile = T.alloc_shared((64,), "int32")
    put(tile, t, A[b * 64 + t])
    T.cuda.cta_sync()
    total: T.int32 = 0
    for i in range(3):
        total += tile[63 - t] * i
    B[b * 64 + t] = total
"""


@pytest.fixture
def reverse():
    a = np.arange(128, dtype="int32")
    return tirx.debug(from_source(HELPERS), a, np.zeros_like(a))


def python_trace(made, thread):
    """Each line that plain Python gets to in one round of the outer loop, with its variables."""
    names, trace = dict(ORACLE), []
    exec(made.python, names)

    def note(frame, event, _):
        if event == "line" and frame.f_lineno > 2 and frame.f_locals["t"] == thread:
            trace.append((frame.f_lineno + 4, dict(frame.f_locals)))
        return note

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: note if frame.f_code.co_name == "program" else None)
    try:
        with np.errstate(all="ignore"):
            names["program"](*made.inputs())
    finally:
        sys.settrace(before)
    return trace


@pytest.mark.parametrize("seed", seeds(8))
def test_a_thread_steps_as_plain_python_does_and_back(seed):
    made, thread = Program(seed, on_device=True), seed % ROWS
    text = made.tirx.split("\n")
    run = tirx.debug(from_source(made.tirx), *made.inputs())
    run._session.stops_at_findings = False  # these programs overflow on purpose
    run.break_at(7, f"t == {thread}").resume().clear()
    trace = python_trace(made, thread)[:40]

    def check(line, variables):
        assert run.line == line
        for name in (each for each in variables if each[0] == "v" and each[1:].isdigit()):
            if name in text[line - 1].replace(f"{name} =", "").replace(f"{name}:", "").split():
                if not text[line - 1].lstrip().startswith("for"):
                    np.testing.assert_equal(run[name], np.asarray(variables[name]).item(), name)

    for line, variables in trace[:-1]:
        check(line, variables)
        run.step()
    check(*trace[-1])
    depth = min(len(trace) - 1, 12)
    for line, variables in trace[-depth - 1 : -1][::-1]:
        run.step_back()
        check(line, variables)
    while run.line:
        run.resume()
    names = [each.split(":")[0] for each in made.python.split("(")[1].split(", s,")[0].split(", ")]
    assert_same_values([run[each] for each in names], made.expected()[:-1])


def test_steps_into_out_of_and_over_helpers(reverse):
    reverse.break_at("put(tile, t,", "b == 1 and t == 5").resume().clear()
    assert (reverse.step_in().line, reverse["at"], reverse["value"]) == (9, 5, 69)
    assert (reverse.step_in().line, reverse["x"]) == (4, 69)
    assert (reverse.step_out().line, reverse["tile[at]"] != 138) == (9, True)
    assert (reverse.step().line, reverse["tile[at]"]) == (10, 138)
    assert [reverse.step().line for _ in range(5)] == [18, 19, 20, 21, 20]
    assert [reverse.step_back().line for _ in range(5)] == [21, 20, 19, 18, 17]
    assert "unwritten" in repr(reverse.why("tile[t]"))


def test_a_breakpoint_stops_each_round_and_reverses(reverse):
    reverse.break_at("total +=", "b == 1 and t == 40")
    assert [(reverse.resume()["i"], reverse["total"]) for _ in range(3)] == [
        (0, 0),
        (1, 0),
        (2, 175),
    ]
    assert reverse.reverse()["i"] == 1
    assert reverse.across("t") == [*range(32, 64)]
    assert reverse["blockIdx.x * blockDim.x + threadIdx.x, warp_id, lane_id"] == (104, 1, 8)
    assert reverse.choose(block=0, warp=0, thread=3)["tile[63 - t]"] == 121
    assert reverse.clear().resume().line is None
    assert "no findings" in repr(reverse) and reverse["B[104]"] == 525
    assert reverse.step_back().line == 22


def test_log_points_print_for_the_chosen_threads(reverse, capsys):
    reverse.break_at("B[b", "t < 2", log="{b}.{t}: {total + 1} {{}}").resume()
    assert capsys.readouterr().out == "0.0: 382 {}\n0.1: 376 {}\n1.0: 766 {}\n1.1: 760 {}\n"
    assert reverse.line is None


def test_a_watch_stops_in_the_thread_that_writes(reverse):
    reverse.break_at("put(tile, t,", "b == 1").resume().clear().watch("tile[40]")
    assert "Thread 40 of block 1 has set `tile[40]` to 208" in repr(reverse.resume())
    assert (reverse.resume().line, reverse["tile[40]"]) == (10, 209)
    reverse.clear().break_at("for i").resume().clear().watch("total").watch("B[3:5]")
    assert [reverse.resume()["total"] for _ in range(3)] == [0, 175, 525]
    assert "Thread 3 of block 0 has set `B[3]`" in repr(reverse.resume())
    assert "`total`" in repr(reverse.reverse())


def test_a_block_that_has_not_started_or_has_ended_can_be_chosen():
    body = THREAD + 'b = T.cuda.block_idx("x")\nA[b * 1024 + t] = b'
    run = tirx.debug(kernel('A: T.Tensor((102400,), "int32")', body, grid=100, block=1024))
    assert run.choose(block=99, thread=7).step().step()["b * 1024 + t"] == 101383
    assert run["A[1024]"] == 1
    assert run.choose(block=1).step().step()["b"] == 1
    assert "no block 100" in failure(run.choose, block=100).message


def test_a_race_shows_both_sides():
    body = THREAD + 'tile = T.alloc_shared((64,), "int32")\ntile[t] = A[t]\nB[t] = tile[63 - t]'
    run = tirx.debug(kernel(PAIR, body, block=64)).resume()
    assert (run.finding.code, run.line) == ("data-race", 7)
    reader = run["t"]
    assert (run.other_side().line, run["t"]) == (6, 63 - reader)
    assert run.resume().finding.code == "data-race"


def test_a_finding_stops_at_its_thread_before_the_access():
    args = np.arange(64, dtype="int32"), np.zeros(64, "int32")
    args[0][45] = 64
    run = tirx.debug(kernel(PAIR, THREAD + "at = A[t]\nB[at] = 1", block=64), *args).resume()
    assert (run.finding.code, run.line, run["t"], run["at"]) == ("out-of-bounds", 6, 45, 64)
    assert not run["B"].any()


def test_an_overflow_stops_at_the_thread_that_made_it_earlier():
    run = tirx.debug(kernel(PAIR, THREAD + "at = t * 100_000_000\nB[at % 60] = 1")).resume()
    assert (run.finding.code, run["t"]) == ("index-overflow", 22)


FACTORIES = """
from __future__ import annotations
import tirx
from tirx.script import tirx as T
BIAS = 1

def make(width):
    @T.function
    def fill(A: T.Tensor((width,), "int32")):
        A[0] = width + BIAS
    return fill

@T.jit
def scale(A: T.Tensor((N,), "int32"), *, N: T.constexpr):
    A[0] = N

named = make(4)
BIAS = 2
runs = [tirx.debug(named)]
runs.append(tirx.debug(make(width=BIAS * 4)))
runs.append(tirx.debug(scale.specialize(N=16)))
"""


def test_a_factorys_arguments_are_known_and_a_changed_constant_is_refused(tmp_path):
    (tmp_path / "k.py").write_text(FACTORIES)
    named, direct, specialized = tirx.load(tmp_path / "k.py").runs
    assert (named["width"], direct["width + BIAS"], specialized["N"]) == (4, 10, 16)
    assert "assigned again" in failure(named.__getitem__, "BIAS").message


def test_a_name_from_another_branch_has_no_value():
    body = THREAD + "if t == 0:\n    k = t + 1\n    B[k] = 0\nelse:\n    A[t] = 1"
    run = tirx.debug(kernel(PAIR, body)).break_at("A[t] = 1").resume()
    assert failure(run.__getitem__, "k").code == "undefined-name"


@pytest.mark.parametrize(
    ("expression", "says"),
    [
        ("tiel[0]", "did you mean `tile`"),
        ("t +", "is not an expression"),
        ("tile[64]", "has no index 64"),
        ("tile[0, 0]", "takes 1 indices"),
        ("tile[0.5]", "an index is an integer"),
        ("t // 0", "divides by zero"),
        ("total", "has no value yet"),
        ("9 ** 9 ** 9", "too large"),
        ("open('x', 'w')", "cannot call"),
        ("[x for x in tile]", "cannot evaluate"),
        ("(" * 500 + "1" + ")" * 500, "is not an expression"),
    ],
    ids=range(11),
)
def test_a_bad_expression_gets_a_message_and_debugging_goes_on(reverse, expression, says):
    reverse.break_at("cta_sync").resume()
    assert says in failure(reverse.__getitem__, expression).sentence
    assert reverse.step().line == 19


def test_a_bad_condition_is_reported_once(reverse, capsys):
    reverse.break_at("total +=", "nothing > 1").resume()
    assert capsys.readouterr().out.count("`nothing` is not defined") == 1
    assert "several lines" in failure(reverse.break_at, "tile").message
    assert "no line 99" in failure(reverse.break_at, 99).message


def test_the_callers_arrays_stay_and_no_thread_is_left():
    args, threads = (np.ones(64, "int32"), np.zeros(64, "int32")), set(threading.enumerate())
    run = tirx.debug(kernel(PAIR, THREAD + "B[t] = A[t]\nB[t] += 1"), *args).step().step()
    assert run["B[0]"] == 1 and not args[1].any()
    run.step_back().restart()
    del run
    for each in set(threading.enumerate()) - threads:
        each.join(30)
        assert not each.is_alive()


def test_tiles_fragments_and_mbarriers_on_hopper():
    case = tirx.load(ROOT / "benchmarks/pipelines/hopper_gemm.py")
    (a, b, *rest), _ = case.example(np.random.default_rng(0))
    run = tirx.debug(case.kernel, a, b, *rest).break_at("commit_group", "top == 128").resume()
    np.testing.assert_array_equal(run["a_tiles[stage]"], a[128:, :64])
    assert run["full[:2]"] == [(1, 0, 1, 0), (0, 1, 1, 32768)]
    shown = run.show("c").answer({})["shown"]
    row, column, text, *_ = shown["grid"]["cells"][9 * 64 + 21]
    want = a[128 + row, :64].astype(float) @ b[column, :64].astype(float)
    assert (row, column, float(text)) == (9, 21, pytest.approx(want, 1e-2))
