import random
import textwrap
import tracemalloc

import numpy as np
import pytest

import tirx
from support import assert_refused, check_every_stage, command, failure, run_clean
from tirx.script import from_source

HEAD = "from tirx.stencil import *\n"
PARAMS = "a: Field[float], out: Field[float]"


def text_of(body, params=PARAMS, before="", options=""):
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"{HEAD}{textwrap.dedent(before)}\n@stencil({options})\ndef f({params}):\n{lines}\n"


def build(*parts, **named):
    text = f"{text_of(*parts, **named)}kept.append(f)\nmodule = f.module()"
    from_source(text, {"kept": (kept := [])})
    return kept[0]


def field(*shape):
    return np.random.default_rng(shape).random(shape)


DIFFUSION = """
with computation(PARALLEL), interval(...):
    lap = a[1, 0, 0] + a[-1, 0, 0] + a[0, 1, 0] - 3 * a
    out = lap[I - 1] - lap
"""


def diffused(a):
    lap = a[2:, :-1] + a[:-2, :-1] + a[1:-1, 1:] - 3 * a[1:-1, :-1]
    return lap[:-1] - lap[1:]


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)])
def test_each_field_has_its_own_halo(device):
    a, out = run_clean(build(DIFFUSION), [field(8, 6, 3), np.zeros((5, 5, 3))], device)
    np.testing.assert_allclose(out, diffused(a))


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_every_stage_is_a_program(kind):
    check_every_stage(
        build(DIFFUSION).module(kind),
        lambda: [field(8, 6, 3), np.zeros((5, 5, 3))],
        lambda args: np.testing.assert_allclose(args[1], diffused(args[0])),
    )


@pytest.mark.parametrize("order", "CF")
def test_origin_and_domain_choose_what_is_written(order):
    f, a = build(DIFFUSION), field(9, 8, 4).copy(order)
    f(a, out := np.zeros_like(a), origin=(3, 1, 1), domain=(4, 5, 2))
    want = np.zeros_like(a)
    want[3:7, 1:6, 1:3] = diffused(a[1:8, 1:7, 1:3])
    np.testing.assert_allclose(out, want)
    f(a, out=(out := np.zeros((6, 7, 4))), origin={"a": (2, 0, 0), "_all_": (0, 0, 0)})
    np.testing.assert_allclose(out, diffused(a))


COLUMN = """
total: Field[{axes}, float] = 0.0
with computation(FORWARD), interval(...):
    total = total + a
with computation(PARALLEL), interval(...):
    out = a / total
"""


@pytest.mark.native
def test_a_temporary_with_fewer_axes_takes_less_memory():
    a, out = field(6, 5, 40), np.zeros((6, 5, 40))
    (f := build(COLUMN.format(axes="IJ")))(a, out)
    np.testing.assert_allclose(out, a / a.sum(2, keepdims=True))
    a, peaks = field(40, 40, 40), []
    for each in (f, build(COLUMN.format(axes="IJK"))):
        tirx.run(each, a, out := np.zeros_like(a), device="sim")
        tracemalloc.start()
        tirx.run(each, a, out, device="sim")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] > a.nbytes * 0.9


def test_the_whole_proposal_in_one_stencil():
    f = build(
        """
        from __externals__ import N, REAL
        m: Field[IJ, (REAL, (N, N + 1))] = -0.5
        with computation(FORWARD), interval(0, 1):
            m[[N - 1, 0]] = a
        with computation(PARALLEL), interval(...):
            out = corner(m, a) if __INLINED(N > 1) else 0
        """,
        before="""
        @function
        def corner(m, x):
            both: Field[IJK, (float, (2, 3))] = m + x
            return both[0, 0, 0][1, 0] * both[[0, 2]]
        """,
        options="externals={'N': 2, 'REAL': 'float64'}",
    )
    a, out = run_clean(f, [field(3, 4, 5), np.zeros((3, 4, 5))])
    np.testing.assert_allclose(out, (a[..., :1] + a) * (a - 0.5))


def test_a_mask_is_worked_out_before_either_branch():
    f = build("""
        with computation(PARALLEL), interval(1, -1):
            out = a
            if out > 0.5:
                out = 0
                out -= 1
            else:
                out = 2
    """)
    a, out = run_clean(f, [field(3, 4, 5), np.full((3, 4, 5), 7.0)])
    np.testing.assert_array_equal(out[..., 1:-1], np.where(a > 0.5, -1, 2)[..., 1:-1])
    assert (out[..., [0, -1]] == 7).all()


MARGIN, SHAPE = 9, (3, 4, 5)


class RandomStencil:
    """Its text, and beside it the plainest reading: each statement over whole padded arrays."""

    def __init__(self, seed):
        self.rng, self.lines, self.steps = random.Random(seed), [], []
        self.complete = ["a", "b"]  # fields that have every level
        for _ in range(self.rng.randint(1, 3)):
            self.computation(self.rng.choice(["PARALLEL", "PARALLEL", "FORWARD", "BACKWARD"]))
        self.lines += ["with computation(PARALLEL), interval(...):"]
        self.steps.append(
            (range(SHAPE[2]), [self.assign("out", [(name, 0) for name in self.complete], 1)])
        )

    def read(self, readable, is_flat=False):
        name, k = self.rng.choice(readable[-4:])
        i, j = (0 if is_flat or k else self.rng.choice([0, 0, -1, 1]) for _ in "ij")
        text = f"{name}[{i}, {j}, {k}]"
        return text, lambda env, at: np.roll(env[name][..., at + k], (-i, -j), (0, 1))

    def assign(self, name, readable, depth, is_flat=False):
        (x, first), (y, second) = (self.read(readable, is_flat) for _ in "xy")
        self.lines.append(f"{'    ' * depth}{name} = {x} - 0.5 * {y}")
        return name, lambda env, at: first(env, at) - 0.5 * second(env, at)

    def computation(self, order):
        names = [f"t{len(self.complete) + n}" for n in range(self.rng.randint(1, 2))]
        low, high, top = ("0, 1", [0]), ("-1, None", [SHAPE[2] - 1]), SHAPE[2]
        parts = {
            "PARALLEL": [(*low, 1), ("1, -1", range(1, top - 1), -1), (*high, 0)],
            "FORWARD": [(*low, 0), ("1, None", range(1, top), -1)],
            "BACKWARD": [(*high, 0), ("0, -1", range(top - 2, -1, -1), 1)],
        }[order]
        self.lines.append(f"with computation({order}):")
        for bounds, levels, k in parts if self.rng.random() < 0.6 else [("...", range(top), 0)]:
            self.lines.append(f"    with interval({bounds}):")
            readable = [(name, at) for name in self.complete for at in {0, k}]
            readable += [(name, k) for name in names[:1] if k and order != "PARALLEL"]
            body = []
            for name in names:
                body.append(self.assign(name, readable, 2))
                readable.append((name, 0))
                if self.rng.random() < 0.3:
                    body.append(self.masked(name, readable))
            self.steps.append((levels, body))
        self.complete += names

    def masked(self, name, readable):
        text, test = self.read(readable, is_flat=True)
        self.lines.append(f"        if {text} > 0.2:")
        _, value = self.assign(name, readable, 3, is_flat=True)
        return name, lambda env, at: np.where(
            test(env, at) > 0.2, value(env, at), env[name][..., at]
        )

    def expected(self, a, b):
        env = {name: np.full_like(a, np.nan) for name in [*self.complete, "out"]} | {"a": a, "b": b}
        for levels, body in self.steps:
            for at in levels:
                for name, value in body:
                    env[name][..., at] = value(env, at)
        return env["out"]


@pytest.mark.parametrize("seed", range(30))
def test_a_random_stencil_means_what_numpy_does(seed):
    made = RandomStencil(seed)
    f = build("\n".join(made.lines), "a: Field[float], b: Field[float], out: Field[float]")
    a, b = field(2, SHAPE[0] + 2 * MARGIN, SHAPE[1] + 2 * MARGIN, SHAPE[2])
    inside = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    want = np.zeros_like(a)
    want[inside] = made.expected(a, b)[inside]
    for kind in ("cpu", "cuda"):
        args = [a, b, out := np.zeros_like(a)]
        run_clean(*f.prepare(kind, args, {"origin": (MARGIN, MARGIN, 0), "domain": SHAPE}))
        np.testing.assert_allclose(out, want, err_msg="\n".join(made.lines))


def parallel(*lines):
    return "\n    ".join(["with computation(PARALLEL), interval(...):", *lines])


def intervals(order, first, second):
    lines = [f"with computation({order}):", f"with {first}: out = a", f"with {second}: out = -a"]
    return "\n    ".join(lines)


VECTOR = "v: Field[IJK, (float, (2,))] = 0\n"
REFUSED = [
    (parallel("«out[1, 0, 0]» = a"), "bad-stencil: written at an offset"),
    (parallel("t = a", "t = «t[1, 0, 0]»", "out = t"), "bad-stencil: from itself"),
    (parallel("out = «a[0, 1, 0]»", "a = 0"), "bad-stencil: is written, and is also read"),
    (parallel("out = a", "a = «out[0, 0, 1]»"), "bad-stencil: in one PARALLEL"),
    (parallel("out = «t»", "t = a"), "uninitialized-read: before anything writes"),
    ("t: Field[IJ, float]\n" + parallel("out = «t»"), "uninitialized-read: `t`"),
    (
        parallel("t = 0.0", "if a > 0:", "    t = a", "    out = «t[1, 0, 0]»"),
        "bad-stencil: under one `if`",
    ),
    ("with computation(PARALLEL), «interval(2, 2)»: out = a", "bad-stencil: no levels"),
    (intervals("PARALLEL", "interval(0, 2)", "«interval(1, None)»"), "bad-stencil: overlaps"),
    (intervals("FORWARD", "«interval(1, None)»", "interval(0, 1)"), "bad-stencil: lowest"),
    (intervals("BACKWARD", "«interval(0, 1)»", "interval(1, None)"), "bad-stencil: highest"),
    (parallel("out = «a[0, 0]»"), "rank-mismatch: 2 offsets"),
    (VECTOR + parallel("out = v[[«-1»]]"), "out-of-bounds: index -1"),
    (VECTOR + parallel("out = v[0, 0, 0][«2»]"), "out-of-bounds: of size 2"),
    (parallel("«t[[0]]» = a"), "rank-mismatch: declare it first"),
    (f"{parallel('t = a')}\n{parallel('out = «t[0, 0, 1]»')}", "out-of-bounds: above the domain"),
    ("t: «float» = 1.0", "type-mismatch: scalar"),
    (parallel("t: «float» = a", "out = t"), "type-mismatch: scalar"),
    ("t: Field[IJ, float]\n" + parallel("t = «a»"), "bad-stencil: has no K axis"),
    ("t: Field[IJ, float] = 0\n" + parallel("t = «t» + 1"), "bad-stencil: itself"),
    ("«from __externals__ import N»\n" + parallel("out = N"), "undefined-name: no external"),
    (parallel("out = «sqr»(a)"), "undefined-name: sqrt"),
    ("«out = a»", "unsupported-syntax: in no interval"),
]


@pytest.mark.parametrize(("body", "says"), REFUSED)
def test_a_mistake_is_refused_on_its_line(body, says):
    assert_refused(text_of(body), says)


@pytest.mark.parametrize(
    ("a", "keywords", "says"),
    [
        (field(8, 6, 3).astype("float32"), {}, "float64"),
        (field(8, 6), {}, "shape (I, J, K)"),
        (field(3, 6, 3), {}, "has 3 points along I, but needs 4"),
        (field(8, 6, 3), {"origin": (1, 0, 0)}, "read 2 below the domain along I"),
        (field(8, 6, 3), {"domain": (5, 6, 3)}, "along J"),
        (field(8, 6, 3), {"domain": (5, 5)}, "each of I, J and K"),
        (field(8, 6, 3), {"orgin": 0}, "no parameter `orgin`"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(a, keywords, says):
    got = failure(build(DIFFUSION), a, out := np.zeros((5, 5, 3)), **keywords)
    assert got.code == "bad-argument" and says in got.message and not out.any()


def test_too_few_levels_are_refused():
    f = build(intervals("FORWARD", "interval(0, 2)", "interval(-1, None)"))
    assert "along K, but needs 3" in failure(f, field(2, 2, 2), field(2, 2, 2)).message


def test_the_checker_reports_every_mistake_of_a_stencil(tmp_path):
    (path := tmp_path / "k.py").write_text(
        text_of(parallel("t = a[0, 0]", "u = t + sqr(a)", "out[1, 0, 0] = a", "out = sqr(a)"))
    )
    out = command("check", path).stdout
    assert all(f"k.py:{line}:" in out for line in (6, 8, 9))
