"""Tensor expressions: the printed form, refusals, and that no schedule changes a result."""

import random
import textwrap

import numpy as np
import pytest

import tirx
from support import assert_refused, check_every_stage, command, failure, run_clean, seeds
from tirx import te


def tiled_copy(fuse):
    m, n = te.var("m"), te.var("n")
    A = te.placeholder((m, n), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j], name="B")
    s = te.create_schedule(B.op)
    _, _, xi, yi = s[B].tile(B.op.axis[0], B.op.axis[1], x_factor=10, y_factor=5)
    if fuse:
        s[B].fuse(xi, yi)
    return tirx.lower(s, [A, B], simple_mode=True)


def test_a_tiled_copy_prints_in_the_classic_spelling():
    text = str(tiled_copy(fuse=False))
    assert (
        'A_1 = T.match_buffer(A, (m, n), strides=("stride", "stride"), buffer_type="auto")' in text
    )
    loops = textwrap.dedent(text[text.index("        for") :]).split("\n")
    assert [line.strip() for line in loops[:7]] == [
        "for i_outer, j_outer, i_inner in T.grid((m + 9) // 10, (n + 4) // 5, 10):",
        "if T.likely(i_outer * 10 + i_inner < m):",
        "for j_inner in range(5):",
        "if T.likely(j_outer * 5 + j_inner < n):",
        "cse_var_2: T.int32 = j_outer * 5 + j_inner",
        "cse_var_1: T.int32 = i_outer * 10 + i_inner",
        'B_2 = T.Buffer((B_1.strides[0] * m,), data=B_1.data, buffer_type="auto")',
    ]


def test_each_primitive_is_a_stage_and_any_strides_will_do():
    module, source = tiled_copy(fuse=True), np.arange(21 * 13, dtype="float32").reshape(13, 21).T
    stages = check_every_stage(
        module,
        lambda: [source, np.zeros((21, 26), "float32")[:, ::2]],
        lambda args: np.testing.assert_array_equal(args[1], source),
    )
    assert [stage.name for stage in stages[:4]] == ["source", "tile", "fuse", "flat_aliases"]
    assert stages[1].summary == "B: tile i and j, 10 by 5."
    assert "tile" in repr(tirx.explore(module))


def pipeline(rng):
    """Padding, a blur, a contraction and an elementwise tail, with ragged sizes."""
    rows, cols, depth = (rng.randint(2, 9) for _ in range(3))
    is_symbolic = rng.random() < 0.25
    m = te.var("m") if is_symbolic else rows
    X, W = te.placeholder((m, depth), "int32", "X"), te.placeholder((depth, cols), "int32", "W")
    pad = te.compute(
        (m + 2, depth),
        lambda i, k: te.if_then_else(te.all(i >= 1, i <= m), X[i - 1, k], 0),
        "pad",
    )
    blur = te.compute((m, depth), lambda i, k: pad[i, k] + 2 * pad[i + 2, depth - 1 - k], "blur")
    k = te.reduce_axis((1, depth), "k")
    dot = te.compute((m, cols), lambda i, j: te.sum(blur[i, k] * W[k, j], axis=k), "dot")
    out = te.compute((m, cols), lambda i, j: dot[i, j] - dot[i, j // 2], "out")
    data = np.random.default_rng(rng.randrange(99))
    x, w = (data.integers(-9, 9, shape, "int32") for shape in ((rows, depth), (depth, cols)))
    padded = np.pad(x, ((1, 1), (0, 0)))
    product = (padded[:-2] + 2 * padded[2:, ::-1])[:, 1:] @ w[1:]
    want = product - product[:, np.arange(cols) // 2]
    return [X, W, out], [pad, blur, dot], [x, w], want, is_symbolic


def shuffle_loops(rng, stage):
    for _ in range(rng.randint(0, 3)):
        leaves = stage.leaf_iter_vars
        at = rng.randrange(len(leaves))
        match rng.choice(["factor", "factor", "nparts", "fuse", "reorder"]):
            case "fuse" if at and leaves[at - 1].kind == leaves[at].kind:
                stage.fuse(leaves[at - 1], leaves[at])
            case "reorder":
                stage.reorder(*rng.sample(leaves, len(leaves)))
            case "factor" | "nparts" as how:
                stage.split(leaves[at], **{how: rng.randint(1, 5)})


def random_schedule(seed, on_gpu):
    rng = random.Random(seed)
    args, (pad, blur, dot), arrays, want, is_symbolic = pipeline(rng)
    s, scopes = te.create_schedule(args[2].op), ["global", "local", *["shared"] * 2 * on_gpu]
    chain = [pad, blur, dot, args[2]]  # each is read only by the next
    if rng.random() < 0.3:
        chain.insert(2, s.cache_read(blur, rng.choice(scopes), [dot]))
    if rng.random() < 0.3:
        chain.insert(-2, s.cache_write(dot, rng.choice(scopes)))
    elif rng.random() < 0.3:
        halves = s[dot].split(dot.op.reduce_axis[0], factor=rng.randint(1, 4))
        chain.insert(-2, s.rfactor(dot, rng.choice(halves), rng.randint(0, 2)))
    reader, in_kernel = None, False
    for tensor in reversed(chain):
        stage = s[tensor]
        if reader and not stage.op.reduce_axis and rng.random() < 0.25:
            stage.compute_inline()
            continue
        shuffle_loops(rng, stage)
        leaves, is_root = stage.leaf_iter_vars, not reader or rng.random() < 0.3
        is_root |= is_symbolic and on_gpu  # a kernel cannot allocate a length that is not known
        spatial = [leaf for leaf in leaves if leaf.kind == "spatial"]
        free = list(leaves)
        if is_root:
            in_kernel = on_gpu
            if on_gpu:
                stage.reorder(spatial[0], *(leaf for leaf in leaves if leaf is not spatial[0]))
                stage.bind(spatial[0], te.thread_axis("blockIdx.x"))
                free = [leaf for leaf in leaves if leaf is not spatial[0]]
                for axis in "xy"[: rng.randint(0, 2) * (not is_symbolic)][: len(free)]:
                    stage.bind(
                        free.pop(rng.randrange(len(free))), te.thread_axis(f"threadIdx.{axis}")
                    )
            elif rng.random() < 0.4:
                stage.parallel(rng.choice(spatial))
        else:
            stage.compute_at(reader, rng.choice(reader.leaf_iter_vars))
            stage.set_scope(scope := rng.choice(scopes))
            if in_kernel and scope == "shared" and rng.random() < 0.7:
                at = next(n for n, leaf in enumerate(free) if leaf is spatial[-1])
                stage.bind(free.pop(at), te.thread_axis("threadIdx.x"))
        if free and not is_symbolic and rng.random() < 0.3:
            last = free[-1]
            (stage.vectorize if last.kind == "spatial" and rng.random() < 0.6 else stage.unroll)(
                last
            )
        reader = stage
    return tirx.lower(s, args), lambda: [*arrays, np.full_like(want, -99)], want


@pytest.mark.parametrize("seed", seeds(20))
@pytest.mark.parametrize("on_gpu", [False, True], ids=["cpu", "gpu"])
def test_a_random_schedule_leaves_the_result_unchanged(seed, on_gpu):
    module, make_args, want = random_schedule(seed, on_gpu)
    tirx.ir.assert_structural_equal(tirx.script.from_source(str(module)), module)
    for device in ["sim", "ptx" if on_gpu else "cpu"][: 1 + (seed % 4 == 0)]:
        np.testing.assert_array_equal(run_clean(module, make_args(), device)[2], want, str(module))


@pytest.mark.parametrize("seed", seeds(12))
def test_an_argument_is_whole_wherever_it_is_computed(seed):
    """The stage is attached before its reader's loops are split and fused."""
    rng = random.Random(seed)
    X = te.placeholder((6, 5), "int32", "X")
    mid = te.compute(X.shape, lambda i, j: X[i][j] * 3, "mid")
    step = rng.choice([1, 1, 2])
    out = te.compute((6 / step, 5), lambda i, j: mid[i * step if step > 1 else i, j] - 1, "out")
    s = te.create_schedule(out.op)
    if rng.random() < 0.25:
        s[mid].compute_inline()
    else:
        s[mid].compute_at(s[out], rng.choice(out.op.axis))
    shuffle_loops(rng, s[out])
    if rng.random() < 0.3:
        s[out].parallel(s[out].leaf_iter_vars[0])
    x = np.arange(30, dtype="int32").reshape(6, 5)
    for tensors, want in (([out], [x[::step] * 3 - 1]), ([out, mid], [x[::step] * 3 - 1, x * 3])):
        got = run_clean(tirx.lower(s, [X, *tensors]), [x, *map(np.zeros_like, want)])
        for a, b in zip(got[1:], want, strict=True):
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize("where", ["host", "attached", "threads"])
def test_a_scan_reads_the_rows_so_far(where):
    m = te.var("m")
    X, state = te.placeholder((m, 5), "int32", "X"), te.placeholder((m, 5), "int32", "state")
    first = te.compute((2, 5), lambda t, i: X[t, i], "first")
    mixed = te.compute((m, 5), lambda t, i: state[t - 1, 4 - i] - state[t - 2, i], "mixed")
    later = te.compute((m, 5), lambda t, i: mixed[t, i] + X[t, i], "later")
    out = te.scan(first, later, state) * 2
    s = te.create_schedule(out.op)
    outer, inner = s[later].split(later.op.axis[1], factor=2)
    if where != "host":
        s[mixed].compute_at(s[later], inner)
    if where == "threads":
        s[later].bind(outer, te.thread_axis("blockIdx.x"))
        s[later].bind(inner, te.thread_axis("threadIdx.x"))
    x = np.random.default_rng(0).integers(-9, 9, (6, 5), "int32")
    want = x.copy()
    for t in range(2, 6):
        want[t] += want[t - 1, ::-1] - want[t - 2]
    got = run_clean(tirx.lower(s, [X, out]), [x, np.zeros_like(x)])[1]
    np.testing.assert_array_equal(got, want * 2)


def test_python_can_ask_about_shapes_that_are_known():
    n = te.var("n")
    A, B = te.placeholder((8, n)), te.placeholder((8, n + 1))
    assert A.shape[0] == B.shape[0] and A.shape[1] == B.shape[1] - 1 and not A.shape[0] > 8
    assert [*range(A.shape[0] // 4)] == [0, 1] and max(A.shape[0], 9) == 9
    assert failure(bool, A.shape[1] == 8).code == "type-mismatch"


def test_only_what_is_read_of_a_stage_is_computed():
    X = te.placeholder((7,), "int32", "X")
    before = te.compute((8,), lambda i: X[i - 1], "before")  # its first element would overrun
    out = te.compute((7,), lambda i: before[i + 1] * 2, "out")
    x, module = np.arange(7, dtype="int32"), tirx.lower(te.create_schedule(out.op), [X, out])
    np.testing.assert_array_equal(run_clean(module, [x, 0 * x])[1], x * 2)


def test_whole_tensors_broadcast_and_an_output_may_be_left_out():
    A, B = te.placeholder((3, 1), name="A"), te.placeholder((4,), "int32", "B")
    C, unused = 1 - A * B.astype("float32") / 2, A + 1
    a, b = np.arange(3, dtype="float32")[:, None], np.arange(4, dtype="int32")
    module = tirx.lower(te.create_schedule([C.op, unused.op]), [A, B, C])
    got = run_clean(module, [a, b, np.zeros((3, 4), "float32")])[2]
    np.testing.assert_array_equal(got, 1 - a * b / 2)


@pytest.mark.parametrize("across_threads", [False, True])
def test_a_reduction_of_pairs(across_threads):
    def larger(a, b):
        wins = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return te.if_then_else(wins, a[0], b[0]), te.if_then_else(wins, a[1], b[1])

    argmax = te.comm_reducer(larger, lambda _, ty: (-1, te.min_value(ty)), "argmax")
    A, k = te.placeholder((5, 37), name="A"), te.reduce_axis((0, 37), "k")
    where, top = te.compute((5,), lambda i: argmax((k.var, A[i, k]), axis=k), "best")
    s = te.create_schedule(where.op)
    if across_threads:
        s[where].bind(s[where].split(k, factor=12)[1], te.thread_axis("threadIdx.x"))
        s[where].bind(where.op.axis[0], te.thread_axis("threadIdx.y"))
    a = np.random.default_rng(0).standard_normal((5, 37), "float32")
    args = run_clean(
        tirx.lower(s, [A, where, top]), [a, np.zeros(5, "int32"), np.zeros(5, "float32")]
    )
    np.testing.assert_array_equal(args[1:], [a.argmax(1), a.max(1)])


def test_types_ragged_sums_and_broadcasting():
    m, n = te.var("m"), te.var("n")
    A, H = te.placeholder((m,), name="A"), te.placeholder((n,), "float16", "H")
    assert te.compute((n,), lambda i: H[i] * 2.0).dtype == "float16"

    def running(i):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(A[k], axis=k)

    B = te.compute((n,), running, "B")
    f = tirx.build(te.create_schedule(B.op), [A, B], "llvm")
    for a in (np.arange(6, dtype="float32"), np.ones(1, "float32")):
        f(a, b := np.zeros(6, "float32"))
        np.testing.assert_array_equal(b, np.cumsum(np.broadcast_to(a, 6)))


TUTORIAL = """
import numpy as np
import tvm
import tvm.testing
from tvm import te

n = te.var("n")
A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
C = te.compute(A.shape, lambda i: tvm.tir.Select(A[i] > 0, A[i], te.exp(B[i])), name="C")
s = te.create_schedule(C.op)
outer, inner = s[C].split(C.op.axis[0], factor=4)
s[C].parallel(outer)
s[C].vectorize(inner)
target = tvm.target.Target("llvm -mcpu=core-avx2")
add = tvm.build(s, [A, B, C], target=target, name="add")
dev = tvm.device(target.kind.name, 0)
a, b = (tvm.nd.array(np.linspace(-1, 1, 11).astype(A.dtype), dev) for _ in "ab")
c = tvm.nd.empty((11,), "float32", tvm.cpu())
add(a, b, c)
want = np.where(a.asnumpy() > 0, a.numpy(), np.exp(b.numpy()))
tvm.testing.assert_allclose(c.numpy(), want, 1e-6)
timing = add.time_evaluator(add.entry_name, dev, number=2)(a, b, c)
code = add.get_source()
"""


@pytest.mark.native
def test_a_usual_tutorial_runs(tmp_path):
    (path := tmp_path / "tutorial.py").write_text(TUTORIAL)
    file = tirx.load(path)
    assert file.timing.device == "cpu" and file.timing.mean > 0 and "omp parallel" in file.code


HEAD = """
from tirx import te, lower
n = te.var("n")
A = te.placeholder((n, 8), name="A")
k = te.reduce_axis((0, 8), name="k")
B = te.compute((n, 8), lambda i, j: A[i, j] + 1, name="B")
C = te.compute((n,), lambda i: te.sum(B[i, k], axis=k), name="C")
D = te.compute((n, 8), lambda i, j: C[i] * B[i, j], name="D")
s = te.create_schedule(D.op)
i, j = D.op.axis
"""
REFUSED = [
    ("s[C].compute_inline()", "bad-schedule: is a reduction"),
    ("s[D].compute_inline()", "bad-schedule: is an output"),
    ("s[A].compute_inline()", "bad-schedule: is an input"),
    ("te.compute((n,), lambda i: 1 + «te.sum(A[i, k], axis=k)»)", "bad-call: the whole of"),
    ("s[D].split(i, 2); «s[D].split(i, 2)»", "bad-schedule: has been split"),
    ("s[D].split(B.op.axis[0], 2)", "bad-schedule: not an axis of `D`"),
    ("o, _ = s[D].split(i, 2); «s[D].fuse(o, j)»", "bad-schedule: next to each other"),
    ("s[C].fuse(C.op.axis[0], k)", "bad-schedule: cannot be fused"),
    ("s[C].vectorize(k)", "bad-schedule: reduction axis"),
    ("s[C].parallel(k)", "bad-schedule: reduction axis"),
    ("s[C].bind(k, te.thread_axis('blockIdx.x'))", "bad-schedule: reduction axis"),
    ("«s[D].vectorize(i)»; lower(s, [A, D])", "bad-schedule: length is a constant"),
    ("lower(s, [D])", "bad-call: `A` is an input"),
    ("te.compute((n,), lambda i: «i / 2»)", "type-mismatch: ambiguous"),
    ("te.compute((n,), lambda i: «A[i]»)", "rank-mismatch: 2 axes"),
    ("te.compute((n,), lambda i: A[i, k])", "out-of-scope: reduce over it"),
    ("te.compute((n,), lambda i, j: 0)", "rank-mismatch: takes 2"),
    ("te.placeholder((8 / 3,))", "type-mismatch: an extent is an integer"),
    ("A + te.placeholder((3,))", "rank-mismatch: broadcast"),
    ("s[D].split(i, 0)", "bad-schedule: positive"),
    ("s[D].reorder(i, i)", "bad-schedule: twice"),
    ("«s[B].compute_at(s[D], j)»; lower(s, [A, D])", "bad-schedule: `C` reads `B` outside"),
    (
        "«s[B].compute_at(s[C], k)»; s.cache_write(C, 'local'); lower(s, [A, D])",
        "bad-schedule: no longer",
    ),
    ("«s[C].compute_at(s[B], B.op.axis[0])»; lower(s, [A, D])", "bad-schedule: come after"),
    (
        "x = te.thread_axis('threadIdx.x'); S = s.cache_read(B, 'shared', [C, D]); "
        "t = s[D].split(i, 2)[1]; s[D].bind(t, x); [s[e].compute_at(s[D], t) for e in (B, S, C)]; "
        "«s[S].bind(S.op.axis[1], x)»; lower(s, [A, D])",
        "bad-schedule: only 2 compute their own",
    ),
    ("s.cache_read(A, 'shared', [C])", "bad-schedule: does not read"),
    ("s.rfactor(C, C.op.axis[0])", "bad-schedule: not a reduction axis"),
    ("te.thread_axis('threadidx.x')", "bad-call: threadIdx.x"),
    ("«s[D].vectorise»(j)", "undefined-name: vectorize"),
]


@pytest.mark.parametrize(("line", "says"), REFUSED)
def test_an_illegal_step_is_refused_on_its_line(line, says):
    assert_refused(HEAD + (line if "«" in line else f"«{line}»"), says)


def test_the_checker_reads_schedules_and_runs_nothing_else(tmp_path):
    (path := tmp_path / "k.py").write_text(
        "import tvm\nfrom tvm import te\n"
        "A = te.placeholder((16,), name='A')\n"
        "B = te.compute((16,), lambda i: A[i + 1], name='B')\n"
        "s = te.create_schedule(B.op)\n"
        "_, inner = s[B].split(B.op.axis[0], factor=4)\n"
        "s[B].unroll(B.op.axis[0])\n"
        "print(tvm.lower(s, [A, B]), open('witness', 'w'))\n"
    )
    out = command("check", path, cwd=tmp_path).stdout
    assert "out-of-bounds" in out and "k.py:4:33" in out and "k.py:7:1" in out
    assert not (tmp_path / "witness").exists()
