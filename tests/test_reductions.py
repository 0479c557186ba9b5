"""A reduction gives what its loops would give one after another, or it is refused."""

import random
from functools import reduce

import numpy as np
import pytest

import tirx
from support import assert_refused, failure, run_clean, seeds
from tirx import te
from tirx.script import from_source


def choose(test, a, b):
    return (a if test else b) if isinstance(test, bool) else te.if_then_else(test, a, b)


# Each is its function and identity, and which changes it allows: any, to groups only, and so on.
REDUCERS = {
    "sum": (lambda a, b: a + b, 0, "any"),
    "xor": (lambda a, b: a ^ b, 0, "any"),
    "max from 3": (lambda a, b: choose(a > b, a, b), 3, "any"),
    "squares": (lambda a, b: a + b * b, 0, "order"),
    "sum from 10": (lambda a, b: a + b, 10, "order"),
    "difference": (lambda a, b: a - b, 0, "order"),
    "count": (lambda a, b: a + choose(b > 0, 1, 0), 0, "order"),
    "last odd": (lambda a, b: choose(b % 2 == 1, b, a), 0, "groups"),
    "digits": (lambda a, b: (a * 3 + b) % 1009, 0, "none"),
    "capped": (lambda a, b: choose(a + b > 20, 20, a + b), 0, "none"),
}


def rearrange(rng, s, tensor):
    """Random steps for a reduction, each of which may be refused."""
    for _ in range(rng.randint(1, 4)):
        stage = s[tensor]
        axes = [leaf for leaf in stage.leaf_iter_vars if leaf.kind == "reduce"]
        match rng.choice(["split", "split", "fuse", "reorder", "rfactor"]):
            case "split":
                stage.split(
                    rng.choice(axes), **{rng.choice(["factor", "nparts"]): rng.randint(2, 4)}
                )
            case "fuse":
                stage.fuse(*axes[:2])
            case "reorder":
                stage.reorder(*rng.sample(axes, len(axes)))
            case "rfactor":
                s.rfactor(tensor, rng.choice(axes))
    if rng.random() < 0.3:
        s[tensor].bind(s[tensor].leaf_iter_vars[-1], te.thread_axis("threadIdx.x"))


@pytest.mark.parametrize("name", REDUCERS)
def test_no_schedule_changes_what_a_reducer_gives(name):
    (combine, start, allows), refusals = REDUCERS[name], 0
    a = np.random.default_rng(1).integers(-9, 20, (2, 3, 5), "int32")
    want = [reduce(combine, row.ravel().tolist(), start) for row in a]
    for seed in seeds(8):
        A = te.placeholder(a.shape, "int32", "A")
        j, k = te.reduce_axis((0, 3), "j"), te.reduce_axis((0, 5), "k")
        own = te.comm_reducer(combine, lambda _: start)
        B = te.compute((2,), lambda i: own(A[i, j, k], axis=[j, k]), "B")  # noqa: B023
        s = te.create_schedule(B.op)
        try:
            rearrange(random.Random(f"{name}{seed}"), s, B)
        except tirx.TirxError as problem:
            assert problem.diagnostics[0].code == "bad-schedule"
            refusals += 1
        module = tirx.lower(s, [A, B])  # a step that is refused changes nothing
        assert run_clean(module, [a, np.zeros(2, "int32")])[1].tolist() == want, str(module)
    assert (refusals == 0) == (allows == "any")


HEAD = """
from tirx import te
A, k = te.placeholder((64,), "int32"), te.reduce_axis((0, 64), "k")
own = te.comm_reducer({}, lambda _: {})
B = te.compute((1,), lambda i: own(A[k], axis=k))
s = te.create_schedule(B.op)
outer, inner = s[B].split(k, factor=8)
"""
LAST = "lambda a, b: te.if_then_else(b != 0, b, a)"


@pytest.mark.parametrize(
    ("function", "start", "step"),
    [
        ("lambda x, y: x + y * y", 0, "s.rfactor(B, inner)"),
        ("lambda x, y: x + y * y", 0, "s[B].bind(inner, te.thread_axis('threadIdx.x'))"),
        ("lambda x, y: x * y", 2, "s.rfactor(B, outer)"),
        (LAST, 0, "s.rfactor(B, inner)"),
        (LAST, 0, "s[B].reorder(inner, outer)"),
    ],
)
def test_the_step_that_would_change_a_result_is_refused(function, start, step):
    assert_refused(HEAD.format(function, start) + f"«{step}»", "bad-schedule: could become")


@pytest.mark.parametrize(
    ("function", "step", "want"),
    [
        (LAST, "s.rfactor(B, outer)", 7),
        ("lambda x, y: x + y * y", "s[B].reorder(inner, outer)", 8 * 140),
    ],
)
def test_a_step_needs_only_the_laws_that_it_uses(function, step, want):
    text = HEAD.format(function, 0) + f"{step}\nimport tirx\nf = tirx.lower(s, [A, B])"
    args = [np.arange(64, dtype="int32") % 8, np.zeros(1, "int32")]
    assert run_clean(from_source(text), args)[1] == want


@pytest.mark.parametrize("how", ["rfactor", "threads"])
def test_an_argmax_keeps_the_first_of_equal_values(how):
    def larger(a, b):
        return tuple(te.if_then_else(a[1] >= b[1], x, y) for x, y in zip(a, b, strict=True))

    argmax = te.comm_reducer(larger, lambda _, ty: (-1, te.min_value(ty)))
    A, k = te.placeholder((9, 21), name="A"), te.reduce_axis((0, 21), "k")
    where, top = te.compute((9,), lambda i: argmax((k, A[i, k]), axis=k))
    s = te.create_schedule(where.op)
    inner = s[where].split(k, factor=4)[1]
    if how == "rfactor":
        s.rfactor(where, inner)
    else:
        s[where].bind(inner, te.thread_axis("threadIdx.x"))
    a = np.random.default_rng(0).integers(0, 5, (9, 21)).astype("float32")
    args = [a, np.zeros(9, "int32"), np.zeros(9, "float32")]
    np.testing.assert_array_equal(run_clean(tirx.lower(s, [A, where, top]), args)[1], a.argmax(1))


def test_rounding_is_no_reason_to_refuse():
    def merge(a, b):
        top = te.max(a[0], b[0])
        return top, a[1] * te.exp(a[0] - top) + b[1] * te.exp(b[0] - top)

    softmax = te.comm_reducer(merge, lambda ty, _: (te.min_value(ty), 0))
    A, k = te.placeholder((30,), name="A"), te.reduce_axis((0, 30), "k")
    top, total = te.compute((1,), lambda i: softmax((A[k], 1.0), axis=k))
    s = te.create_schedule(top.op)
    s.rfactor(top, s[top].split(k, factor=4)[1])
    a = np.linspace(-3, 3, 30, dtype="float32")
    args = run_clean(tirx.lower(s, [A, top, total]), [a, *np.zeros((2, 1), "float32")])
    np.testing.assert_allclose(args[2], np.exp(a - 3).sum(), rtol=1e-5)


def random_block(rng):
    """A classic reduction. Its `THREADS(n)` and `BLOCKS(n)` can as well be serial loops."""
    scope, has_init = rng.choice(["local", "shared", "global"]), rng.random() < 0.5
    shape = rng.choice(["total", "total", "each", "indexed", "read inside", "fused"])
    at = {"indexed": "t", "fused": "t // 4"}.get(shape, "0")
    place = f"Y[vi, {at}]" if scope == "global" and shape != "each" else f"acc[{at}]"
    update = rng.choice(["{} + x", "{} + x", "T.max(x, {})", "{} + x * x", "{} * 2 + x"])
    guard = rng.choice(["True", "i < 2", "k * 8 + t < 21"])
    outer, inner = rng.sample(["t in THREADS(8)", "k in range(3)"], 2)
    if shape in ("each", "read inside"):
        outer, inner = "t in THREADS(8)", "k in range(3)"
        scope = "local" if scope == "shared" and shape == "each" else scope
    has_init = shape == "read inside" or (has_init and shape == "total")
    own, clear = place.replace("vi", "i"), not has_init and shape != "each"
    lines = [
        (1, f"acc = T.alloc_buffer((8,), 'int32', scope='{scope}')"),
        (1, "for i in BLOCKS(3):"),
        (2, "for t in THREADS(8):" * (clear and at != "0")),
        (2 + (at != "0"), f"{own.replace(' // 4', '')} = 1" * clear),
        (2, f"for {outer}:"),
        (3, f"{own} = 1" * (shape == "each")),
        (3, f"for {inner}:"),
        (4, f"if {guard}:"),
        (5, "with T.block('sum'):"),
        (6, "vi, vk = T.axis.spatial(3, i), T.axis.reduce(24, k * 8 + t)"),
        (6, f"with T.init(): {place} = 5" * has_init),
        (6, "x = X[vi, vk]"),
        (6, rng.choice(["{} = {}", "y = {1}; {0} = y"]).format(place, update.format(place))),
        (3, f"Y[i, t] = {own}" * (shape == "each")),
        (3, f"Z[i, t] = {own}" * (shape == "read inside")),
        (2, f"if i < 2: Y[i, 0] = {own}" * (shape == "total")),
        (2, f"for t in THREADS(8): Y[i, t] = {own}" * (shape == "indexed")),
    ]
    types = [
        f"{n}: T.Buffer((3, {size}), 'int32')" for n, size in zip("XYZ", (24, 8, 8), strict=True)
    ]
    head = f"@T.prim_func\ndef f({', '.join(types)}):\n"
    is_sound = shape in ("each", "indexed") or (shape == "total" and "2" not in update)
    return head + "".join(f"{'    ' * n}{line}\n" for n, line in lines if line), is_sound


REPORTED = ("not-supported", "data-race", "uninitialized-read")


@pytest.mark.parametrize("seed", seeds(40))
def test_threads_give_what_serial_loops_give(seed):
    text, is_sound = random_block(random.Random(seed))
    x = np.random.default_rng(seed).integers(-9, 9, (3, 24), "int32")

    def run(threads, blocks):
        args = [x, *np.full((2, 3, 8), -7, "int32")]
        program = from_source(text.replace("THREADS(8", threads).replace("BLOCKS(3", blocks))
        return tirx.run(program, *args, device="sim").findings, args[1:]

    try:
        findings, got = run("T.thread_binding(8, 'threadIdx.x'", "T.thread_binding(3, 'blockIdx.x'")
    except tirx.TirxError as problem:
        findings = problem.diagnostics
    if findings:
        assert not is_sound and findings[0].code in REPORTED, text
    else:
        np.testing.assert_array_equal(got, run("range(8", "range(3")[1], text)


@pytest.mark.parametrize("loop", ["range(8)", "T.thread_binding(8, 'threadIdx.x')"])
def test_init_comes_before_names_that_hold_the_results(loop):
    text = f"""
        @T.prim_func
        def f(X: T.Buffer((8,), "int32"), Sum: T.Buffer((), "int32"), Top: T.Buffer((), "int32")):
            for k in {loop}:
                with T.block("both"):
                    vk = T.axis.reduce(8, k)
                    with T.init():
                        Sum[()] = 0
                        Top[()] = 0
                    total: T.int32 = Sum[()] + X[vk]
                    top: T.int32 = T.max(Top[()], X[vk])
                    Sum[()] = total
                    Top[()] = top
    """
    args = [np.arange(8, dtype="int32"), np.array(99, "int32"), np.array(99, "int32")]
    assert run_clean(from_source(text), args)[1:] == [28, 7]


def test_blocks_may_each_sum_a_part_of_a_reduction_axis():
    text = """
        @T.prim_func
        def f(X: T.Buffer((32,), "int32"), Parts: T.Buffer((4,), "int32")):
            for b in T.thread_binding(4, thread="blockIdx.x"):
                for t in T.thread_binding(8, thread="threadIdx.x"):
                    with T.block("part"):
                        vk = T.axis.reduce(32, b * 8 + t)
                        Parts[b] += X[vk]
    """
    x = np.arange(32, dtype="int32")
    parts = run_clean(from_source(text), [x, np.ones(4, "int32")])[1]
    np.testing.assert_array_equal(parts, x.reshape(4, 8).sum(1) + 1)
    raced = failure(tirx.compile, from_source(text.replace("Parts[b]", "Parts[b // 2]")))
    assert raced.code == "data-race"
