"""Loops, regions, levels that vary, and the functions that the core language lacks."""

import math

import numpy as np
import pytest

import tirx
from support import assert_refused, check_every_stage, failure, run_clean
from test_stencils import build, field, parallel, text_of

DEVICES = ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)]
WITH_A_GPU = [*DEVICES, pytest.param("cuda", marks=pytest.mark.gpu)]
WITH_LEVELS = "a: Field[float], n: Field[int], out: Field[float]"

COLLATZ = """
with computation(PARALLEL), interval(...):
    x = n
    steps = 0
    while x > 1:
        if x % 2 == 0:
            x = x // 2
        else:
            x = 3 * x + 1
        steps += 1  # also in the round that makes the test false
    out = steps[1, 0, 0] + a
"""


@pytest.mark.parametrize("device", WITH_A_GPU)
def test_each_point_goes_through_a_loop_by_itself(device):
    n = np.array([1, 6, 7, 1, 27]).reshape(5, 1, 1)
    args = [np.zeros((4, 1, 1)), n, np.zeros((4, 1, 1))]
    assert run_clean(build(COLLATZ, WITH_LEVELS), args, device)[2].ravel().tolist() == [
        8,
        16,
        0,
        111,
    ]


EDGES = """
with computation(PARALLEL), interval(...):
    twice = 2 * a
    out = 0
    with horizontal(region[I[0], :]):
        out = twice[1, 0, 0]
    with horizontal(region[I[-1], :], region[:, J[-1] - 1 :]):
        out += 1
"""


@pytest.mark.parametrize("device", WITH_A_GPU)
def test_a_region_that_reads_inwards_needs_no_halo(device):
    a, out = run_clean(build(EDGES), [field(3, 4, 2), np.zeros((3, 4, 2))], device)
    want = np.zeros_like(a)
    want[0] = 2 * a[1]
    want[-1] += 1
    want[:, -2:] += 1
    np.testing.assert_allclose(out, want)


def test_a_domain_too_narrow_for_a_region_is_refused():
    f, args = build(EDGES), [field(1, 4, 2), np.zeros((1, 4, 2))]
    assert "1 points along I, but needs 2" in failure(f, *args).message
    (finding,) = tirx.run(f.module(), *args, device="sim").findings
    assert "2 or more points along I" in finding.message


def test_a_region_reaches_the_halo_of_a_temporary():
    lines = "t = a", "with horizontal(region[I[0] - 1, :]):", "    t = 7", "out = t[-1, 0, 0]"
    a, out = run_clean(build(parallel(*lines)), [field(4, 2, 2), np.zeros((3, 2, 2))])
    np.testing.assert_array_equal(out, np.concatenate([np.full((1, 2, 2), 7), a[1:3]]))


GATHER = parallel("out = a[0, 0, n] if n < 9 else a.at(K=0) + K")


@pytest.mark.parametrize("device", WITH_A_GPU)
def test_a_level_can_vary_and_is_checked_only_where_it_is_read(device):
    n = np.array([3, 99, -1, -3]).reshape(1, 1, 4)
    a, _, out = run_clean(build(GATHER, WITH_LEVELS), [field(1, 1, 4), n, field(1, 1, 4)], device)
    np.testing.assert_array_equal(out.ravel(), a.ravel()[[3, 0, 1, 0]] + [0, 1, 0, 0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("offset", [-2, 3, -(2**32)])
def test_a_level_outside_its_field_is_a_finding_on_its_line(device, offset):
    n = np.array([0, offset, 0, 0]).reshape(1, 1, 4)
    f = build(GATHER, WITH_LEVELS)
    finding = tirx.run(f, field(1, 1, 4), n, field(1, 1, 4), device=device).findings[0]
    assert (finding.code, finding.line) == ("assertion-failed", 6)
    if device != "ptx":  # which prints it
        assert f"`a` is used at level {1 + offset}, but has only levels 0 to 3" in finding.message


def test_a_level_that_varies_can_be_outside_the_domain():
    a, n, out = field(1, 1, 6), np.full((1, 1, 6), -2), np.zeros((1, 1, 6))
    n[..., 3] = 2
    build(GATHER, WITH_LEVELS)(a, n, out, origin=(0, 0, 2), domain=(1, 1, 2))
    np.testing.assert_array_equal(out.ravel(), [0, 0, a[0, 0, 0], a[0, 0, 5], 0, 0])


def test_a_sweep_can_write_at_other_levels():
    body = "with computation(FORWARD), interval(0, -1):\n    out[0, 0, 1] = out + a[0, 0, n]"
    a, n = field(2, 2, 5), np.ones((2, 2, 5), int)
    out = run_clean(build(body, WITH_LEVELS), [a, n, a.copy()])[2]
    np.testing.assert_allclose(out, a.cumsum(2))


def test_an_interval_can_end_where_a_field_says():
    body = "with computation(PARALLEL), interval(1, top):\n    out = a[0, 0, 1]"
    f = build(body, "a: Field[float], top: Field[IJ, int], out: Field[float]")
    a, top, out = run_clean(f, [field(2, 1, 4), np.array([[3], [0]]), np.zeros((2, 1, 4))])
    np.testing.assert_array_equal(out[:, 0], [[0, *a[0, 0, 2:], 0], [0] * 4])
    assert "this bound is 5" in failure(f, a, top + 2, out).message
    assert "at level 4" in failure(f, a, top + 1, out).message


@pytest.mark.parametrize(
    "lines",
    [
        ("x = n", "while x > 0:", "    t = a", "    x -= 1", "out = t"),
        (
            "x = n + 1",
            "while x > 0:",
            "    if x == 1:",
            "        out = t",
            "    t = a",
            "    x -= 1",
        ),
        ("if n > 0:", "    t = a", "x = 1", "while x > 0:", "    x = t - 1", "out = a"),
        # The second `c > 0` has another result in the second round.
        (
            *("c = n", "if c > 0:", "    t = a", "x = 2", "out = a", "while x > 0:"),
            *("    if c > 0:", "        out = t", "    c = 1", "    x -= 1"),
        ),
    ],
)
def test_what_a_loop_leaves_unset_is_found(lines):
    f, a = build("t: Field[float]\n" + parallel(*lines), WITH_LEVELS), field(2, 2, 2)
    np.testing.assert_array_equal(run_clean(f, [a, np.ones(a.shape, int), a * 0])[2], a)
    assert "nothing has written" in failure(f, a, np.zeros(a.shape, int), a * 0).message


def test_a_level_that_varies_may_be_one_that_nothing_wrote():
    body = (
        f"with computation(PARALLEL), interval(1, None):\n    t = a\n{parallel('out = t.at(K=n)')}"
    )
    f, a, n = build(body, WITH_LEVELS), field(1, 1, 3), np.full((1, 1, 3), 2)
    assert (run_clean(f, [a, n, a * 0])[2] == a[..., 2]).all()
    assert "nothing has written" in failure(f, a, n * 0, a * 0).message
    assert "`t` is used at level 4" in failure(f, a, n * 2, a * 0).message


def test_matrices_and_tables():
    f = build(
        parallel("out = m.T @ v + table.A[n]"),
        "m: Field[K, (float, (2, 3))], v: Field[(float, (2,))], table: GlobalTable[(float, (4,))], "
        "n: int, out: Field[(float, (3,))]",
    )
    args = [field(2, 2, 3), field(1, 1, 2, 2), field(4), 3, field(1, 1, 2, 3)]
    m, v, table, _, out = run_clean(f, args, "ptx")
    np.testing.assert_allclose(out, np.einsum("kab,ijka->ijkb", m, v) + table[3])
    assert "data index 4" in failure(f, m, v, table, 4, out).message


SPECIAL = """
with computation(PARALLEL):
    with interval(0, 1):
        out = gamma(a)
    with interval(1, 2):
        out = erfc(a)
    with interval(2, 3):
        out = cbrt(a)
    with interval(3, None):
        out = round_away_from_zero(a)
"""


def special(values, device):
    a = np.repeat(np.reshape(values, (-1, 1, 1)), 4, 2).astype(float)
    return run_clean(build(SPECIAL), [a, np.zeros_like(a)], device)[1][:, 0].T


@pytest.mark.parametrize("device", WITH_A_GPU)
def test_special_functions_are_accurate(device):
    x = np.concatenate([np.linspace(-4.9, 6, 200), np.linspace(-170.3, 171.6, 60), [1e-300, 26]])
    gamma, erfc, cbrt, _ = special(x, device)
    np.testing.assert_allclose(gamma, list(map(math.gamma, x)), rtol=1e-14)
    np.testing.assert_allclose(erfc, list(map(math.erfc, x)), rtol=1e-14, atol=1e-300)
    np.testing.assert_allclose(cbrt, np.cbrt(x), rtol=1e-15)


@pytest.mark.parametrize("device", ["sim", pytest.param("cpu", marks=pytest.mark.native)])
def test_special_functions_are_exact_where_that_shows(device):
    whole = np.arange(1, 23)
    assert special(whole, device)[0].tolist() == [math.factorial(n - 1) for n in whole]
    assert (special(-(np.arange(500) ** 3), device)[2] == -np.arange(500)).all()
    inf, nan = math.inf, math.nan
    gamma, erfc, cbrt, rounded = special([0.0, -0.0, -2, inf, -inf, nan, 180, -2.5, 0.5], device)
    np.testing.assert_array_equal(gamma[:7], [inf, -inf, nan, inf, nan, nan, inf])
    np.testing.assert_array_equal(erfc[[0, 3, 4, 5, 6]], [1, 0, 2, nan, 0])
    np.testing.assert_array_equal(cbrt[[0, 3, 4, 5]], [0, inf, -inf, nan])
    np.testing.assert_array_equal(rounded[-2:], [-3, 1])


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_every_stage_is_a_program(kind):
    lines = (
        "out = 0",
        "x = n",
        "while x > 0:",
        "    x -= 1",
        "    with horizontal(region[I[-1], :]):",
    )
    f = build(parallel(*lines, "        out += gamma(a.at(K=x))"), WITH_LEVELS)
    check_every_stage(
        f.module(kind),
        lambda: [np.tile([3.0, 4.0], (2, 1, 1)), np.full((2, 1, 2), 2), np.ones((2, 1, 2))],
        lambda args: np.testing.assert_array_equal(args[2].ravel(), [0, 0, 8, 8]),
    )


IN_LOOP = "t = a", "while t > 0:", "    t -= 1"
REFUSED = [
    (parallel("u = a", *IN_LOOP, "    u = «t[1, 0, 0]»", "out = u"), "bad-stencil: in one `while`"),
    (parallel(*IN_LOOP, "    «out = 0»", "n = t[1, 0, 0]"), "bad-stencil: beyond the domain"),
    (parallel("«while a > 0:»", "    a = 0", "else:", "    a = 1"), "unsupported-syntax: `else`"),
    (parallel("while a > 0:", "    «break»"), "unsupported-syntax: cannot be used"),
    (parallel("out = a[«n», 0, 0]"), "bad-stencil: only one along K"),
    (parallel("out = a[0, 0, «a»]"), "type-mismatch: an integer"),
    (parallel("out = «out[0, 0, n]»"), "bad-stencil: in one PARALLEL"),
    (parallel("«out[0, 0, 1]» = a"), "bad-stencil: FORWARD or BACKWARD"),
    (parallel("out = «a.at(J=1)»"), "bad-call: .at(K=level)"),
    (parallel("out = «I»"), "bad-stencil: only `K`"),
    (parallel("out = «a @ a»"), "rank-mismatch: cannot multiply"),
    ("t: Field[IJ, float]\n" + parallel("«t = K»"), "bad-stencil: cannot depend on K"),
    (parallel("with horizontal(«region[I[0]]»): out = a"), "bad-call: each of I and J"),
    (parallel("with horizontal(region[«J[0]», :]): out = a"), "type-mismatch: from `I[0]`"),
    (parallel("with horizontal(region[«n», :]): out = a"), "type-mismatch: until the stencil"),
    ("with «horizontal(region[:, :])»: out = a", "unsupported-syntax: cannot be used here"),
    ("compile_assert(«1 > 2»)", "assertion-failed: `1 > 2` is false"),
]


@pytest.mark.parametrize(("body", "says"), REFUSED)
def test_a_mistake_is_refused_on_its_line(body, says):
    assert_refused(text_of(body, WITH_LEVELS), says)
