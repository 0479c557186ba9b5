"""What `tirx.compile` leaves out to save time hides no fault that `tirx check` finds."""

import pytest

import tirx
from support import failure, function, kernel
from tirx import ir
from tirx.arith import Facts
from tirx.checks import check_module, trials

PAIR = 'A: T.Tensor((32, 8), "float32"), B: T.Tensor((32,), "float32")'
ROWS = """\
t = T.cuda.thread_idx("x")
tile = T.alloc_shared((32, 8), "float32")
total: T.float32 = 0.0
for turn in range(2):
    for j in range({filled}):
        tile[t, j] = A[t, j] + T.float32(turn)
    {before}
    for j in T.unroll(4):
        total += tile[31 - t, 4 + j] * tile[j, 0]
    {after}
B[t] = total
"""
SYNC = "T.cuda.cta_sync()"


def rows(filled=8, before=SYNC, after=SYNC):
    return kernel(PAIR, ROWS.format(filled=filled, before=before, after=after))


@pytest.mark.parametrize(
    ("mistake", "code"),
    [
        ({"filled": 7}, "uninitialized-read"),
        ({"before": "pass"}, "data-race"),
        ({"after": "pass"}, "data-race"),
    ],
)
def test_a_row_that_is_read_at_once_has_the_faults_of_its_elements(mistake, code):
    module, target = ir.IRModule((rows(**mistake),)), ir.Target.of("cuda -arch=sm_90")
    quick, thorough = (
        {(each.code, each.loc) for each in check_module(module, target, hints=hints)}
        for hints in (False, True)
    )
    assert code in {found for found, _ in quick}
    assert quick == {each for each in thorough if each[0] == code}


def test_only_what_is_unproved_is_run(monkeypatch):
    runs, execute = [], trials.execute

    def counted(*args, **options):
        runs.append(args[0])
        return execute(*args, **options)

    monkeypatch.setattr(trials, "execute", counted)
    tirx.compile(kernel(PAIR, 't = T.cuda.thread_idx("x")\nB[t] = A[t, 7]'))
    assert not runs
    tirx.compile(rows())
    assert "T.Ramp(4, 1, 4)" in runs[0].script()


def test_a_parallel_loop_is_checked_as_written_though_a_gpu_target_makes_it_serial():
    program = function(PAIR, "for i in T.parallel(32):\n    B[0] = A[i, 0]")
    trace = tirx.trace(program, "cuda")
    as_written = check_module(trace.program, trace.target, hints=True)
    compilation = tirx.engines.compilation_of(program, target="cuda")
    compilation.trace
    assert compilation.faults(hints=True) == as_written != []


def test_an_index_that_a_later_iteration_takes_from_data_is_not_guessed():
    body = "at: T.int32 = 0\nfor i in range(4):\n    B[at + 31] = 1.0\n    at = T.int32(A[i, 0])"
    tirx.compile(function(PAIR, body))
    wrong = body.replace("T.int32(A[i, 0])", "at + 1")
    assert failure(tirx.compile, function(PAIR, wrong)).code == "out-of-bounds"


@pytest.mark.parametrize("asks_inside", [False, True])
def test_a_fact_that_is_learnt_late_lasts_as_long_as_its_scope(asks_inside):
    x, facts = ir.Var("x", ir.INT32), Facts()
    facts.later(facts.assume, x >= 0)
    with facts.scope():
        facts.later(facts.assume, x < 8)
        with facts.scope():
            facts.later(facts.assume, x < 4)
        assert not asks_inside or facts.bounds(x) == (0, 7)
    assert facts.bounds(x) == (0, ir.INT32.highest)
