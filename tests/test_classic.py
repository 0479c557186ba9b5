import textwrap

import numpy as np
import pytest

import tirx
from support import assert_refused, check_every_stage, failure, run_clean
from tirx.script import from_source

HEAD = "import tvm\nfrom tvm.script import tir as T\n"
MATRIX_TO_ROW = 'A: T.Buffer((6, 10), "float32"), B: T.Buffer[(6,), "float32"]'


def text_of(body, params=MATRIX_TO_ROW):
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f"{HEAD}@T.prim_func\ndef f({params}):\n{lines}\n"


def matrix():
    return np.arange(60, dtype="float32").reshape(6, 10) % 7


def assert_rows(body, want):
    """At every stage. Gives the text of each."""
    stages = check_every_stage(
        from_source(text_of(body)),
        lambda: [matrix(), np.full(6, np.nan, "float32")],
        lambda args: np.testing.assert_array_equal(args[1], want),
    )
    return {stage.name: stage.text for stage in stages}


@pytest.mark.parametrize("block", ["block", "sblock"])
def test_init_runs_where_all_reduction_axes_begin(block):
    body = f"""
        for ki, i, ko in T.grid(4, 6, 3):
            with T.{block}("B"):
                vi = T.axis.spatial(6, i)
                vk = T.axis.reduce(10, ko * 4 + ki)
                T.where(ko * 4 + ki < 10)
                T.reads(A[vi, 0:10])
                T.writes([B[vi]])
                with T.init():
                    B[vi] = A[vi, 9]
                B[vi] += A[vi, vk]
    """
    assert_rows(body, matrix().sum(1) + matrix()[:, 9])


@pytest.mark.parametrize("threads", [3, 10, 32])
def test_a_reduction_axis_on_threads_is_an_all_reduce(threads):
    body = f"""
        for i in T.thread_binding(6, thread="blockIdx.x"):
            for ko in range({-(-10 // threads)}):
                for t in T.thread_binding({threads}, thread="threadIdx.x"):
                    with T.block("B"):
                        vi = T.axis.spatial(6, i)
                        vk = T.axis.reduce(10, ko * {threads} + t)
                        T.where(ko * {threads} + t < 10)
                        with T.init():
                            B[vi] = T.float32(1)
                        B[vi] = B[vi] + A[vi, vk]
    """
    assert_rows(body, matrix().sum(1) + 1)


def test_buffers_shrink_and_barriers_appear_as_passes():
    body = """
        S = T.alloc_buffer((6, 10), scope="shared")
        L = T.alloc_buffer((6, 10), scope="local")
        for b in T.thread_binding(3, thread="blockIdx.x"):
            for r in range(2):
                for t in T.thread_binding(10, thread="threadIdx.x"):
                    L[b * 2 + r, t] = A[b * 2 + r, t]
                    S[b * 2 + r, t] = L[b * 2 + r, t] * 2
                B[b * 2 + r] = S[b * 2 + r, 3] - S[b * 2 + r, 9]
    """
    texts = assert_rows(body, 2 * (matrix()[:, 3] - matrix()[:, 9]))
    assert "(1, 10)" in texts["shrink_buffers"] and "(1, 1)" in texts["shrink_buffers"]
    assert [
        texts[name].count("storage_sync") for name in ("shrink_buffers", "insert_barriers")
    ] == [0, 2]


def test_a_tile_shrinks_though_each_virtual_thread_reads_only_a_part():
    body = """
        S = T.alloc_buffer((6, 4096), scope="shared.tile")
        for b in T.thread_binding(1, thread="blockIdx.x"):
            for half in T.thread_binding(2, thread="vthread.x"):
                for t in T.thread_binding(3, thread="threadIdx.x"):
                    for r in range(2):
                        S[t * 2 + r, b * 2] = A[t * 2 + r, 4]
                    B[half * 3 + t] = S[half * 3 + t, b * 2]
    """
    assert "alloc_buffer((6, 1)" in assert_rows(body, matrix()[:, 4])["shrink_buffers"]


@pytest.mark.parametrize(
    ("loop", "scope"),
    [("range(6)", "shared.dyn"), ("T.thread_binding(6, 'threadIdx.x')", "global")],
)
def test_a_view_follows_its_storage_to_other_memory(loop, scope):
    body = f"""
        for i in {loop}:
            room = T.allocate([2, 3], "float32", "{scope}")
            V = T.decl_buffer((2, 2), data=room, strides=(3, 1))
            V[1, 1] = A[i, 2]
            B[i] = V[1, 1]
    """
    assert_rows(body, matrix()[:, 2])


def test_one_name_takes_all_the_variables_of_a_grid():
    body = """
        for at in T.grid(6, 10):
            if at[1] == 3:
                B[at[0]] = A[at]
    """
    assert_rows(body, matrix()[:, 3])


def test_a_local_buffer_shrinks_under_a_symbolic_division():
    body = """
        n = T.int32()
        A, B = T.match_buffer(a, (6, n)), T.match_buffer(b, (6, n))
        L = T.alloc_buffer((6, n), scope="local")
        for at in T.thread_binding(6 * n, thread="blockIdx.x"):
            for t in T.thread_binding(1, thread="threadIdx.x"):
                for once in range(1):
                    L[(at + t + once) // n, (at + once) % n] = A[at // n, at % n]
                B[at // n, at % n] = L[at // n, at % n]
    """
    f = from_source(text_of(body, "a: T.handle, b: T.handle"))
    np.testing.assert_array_equal(run_clean(f, [matrix(), 0 * matrix()])[1], matrix())


def test_a_slice_is_a_vector():
    body = """
        with T.decl_buffer((6,)) as held:
            for i in range(2):
                with T.block():
                    T.reads(A[1, i * 3 : i * 3 + 3])
                    part = T.match_buffer(A[2, i * 3 : i * 3 + 3], (3,))
                    larger = T.max(A[1, i * 3 : i * 3 + 3], A[0, 0:6:2])
                    held[i * 3 : i * 3 + 3] = -larger * 2 + part[:]
            B[:] = T.Select(held[:] < 99 and True, held[0:6], 0)
    """
    a = matrix()
    assert_rows(body, -np.maximum(a[1, :6], np.tile(a[0, :6:2], 2)) * 2 + a[2, :6])


def test_launch_thread_and_allocate_scope_over_the_rest():
    body = """
        t = T.env_thread("threadIdx.x")
        T.launch_thread("blockIdx.x", 1)
        data = T.allocate([6], "float32", "shared")
        S = T.Buffer((6,), data=data, scope="shared")
        flat = T.Buffer((60,), data=A.data)
        T.launch_thread(t, 6)
        S[t] = flat[t * 10 + 1]
        B[t] = S[5 - t]
    """
    assert_rows(body, matrix()[::-1, 1])


def test_a_matched_region_has_its_parents_strides():
    body = """
        for i in range(3):
            with T.block("pair"):
                vi = T.axis.remap("S", [i])
                part = T.match_buffer(A[vi * 2 : vi * 2 + 2, 4:7], (2, 3))
                for r in range(2):
                    B[vi * 2 + r] = part[r, 2]
    """
    assert_rows(body, matrix()[:, 6])


@pytest.mark.parametrize("device", ["sim", pytest.param("cpu", marks=pytest.mark.native)])
def test_strides_and_broadcasting(device):
    body = """
        m, n, one = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (m, n), strides=("stride", "stride"))
        R = T.match_buffer(r, (one, n), buffer_type="auto")
        B = T.match_buffer(b, (m, n))
        for i, j in T.grid(m, n):
            B[i, j] = A[i, j] + R[i, j]
    """
    f, a = from_source(text_of(body, "a: T.handle, r: T.handle, b: T.handle")), matrix().T[::2]
    args = run_clean(f, [a, matrix()[:1, :6], np.zeros((5, 6), "float32")], device)
    np.testing.assert_array_equal(args[2], a + args[1])
    got = failure(tirx.run, f, a, a, np.zeros((6, 5), "float32").T, device=device)
    assert got.code == "bad-argument" and "`B`" in got.message


@pytest.mark.parametrize(
    "decorator", ["tvm.script.ir_module", "I.ir_module", "I.ir_module(check_well_formed=False)"]
)
def test_a_module_in_either_spelling(decorator):
    function = textwrap.indent(text_of("B[0] = A[1, 2]").removeprefix(HEAD), "    ")
    module = from_source(
        f"{HEAD}from tvm.script import ir as I\n@{decorator}\nclass Module:\n{function}"
    )
    assert run_clean(module, [matrix(), np.zeros(6, "float32")])[1][0] == matrix()[1, 2]


def test_a_buffer_is_passed_by_its_address():
    module = from_source("""
        @I.ir_module
        class Module:
            @T.prim_func(private=True)
            def last(Row: T.Buffer((10,)), out: T.handle("float32"), i: T.int32):
                Out = T.decl_buffer((6,), data=out)
                Out[i] = Row[9]

            @T.prim_func
            def main(A: T.Buffer((6, 10)), B: T.Buffer((6,))):
                for i in range(6):
                    Module.last(T.address_of(A[i, 0]), B.data, i)
    """)
    got = run_clean(module, [matrix(), np.zeros(6, "float32")])[1]
    np.testing.assert_array_equal(got, matrix()[:, 9])


BLOCK = "for i, k in T.grid(6, 10):\n    with T.block('B'):\n        "
REFUSED = [
    (BLOCK + "vi, vk = «T.axis.remap('S', [i, k])»", "bad-call: 2 letters"),
    (BLOCK + "vi = «T.axis.remap('S', [i + 1])»", "bad-call: not the variable of a loop"),
    (BLOCK + "T.reads(«A[i]»)", "rank-mismatch: 2"),
    (BLOCK + "P = «T.match_buffer(A[i, 0:4], (5,))»", "rank-mismatch: the region's shape"),
    ("«T.where(True)»", "bad-call: directly under"),
    ("for t in «T.thread_binding(6, thread='threadidx.x')»: B[t] = 0", "bad-call: threadIdx.x"),
    ("C = «T.alloc_buffer((16, 16), scope='wmma.matrix_a')»", "not-supported: wmma"),
    ("C = «T.Buffer((4,))»\nC[0] = 1", "bad-call: T.alloc_buffer"),
    ("j = T.int32()\n«T.LetStmt»(1, var=j)\nB[j] = 0", "not-supported: LetStmt"),
    ("C = «T.alloc_bufer»((4,))", "undefined-name: alloc_buffer"),
]


@pytest.mark.parametrize(("body", "says"), REFUSED)
def test_a_mistake_is_refused_on_its_line(body, says):
    assert_refused(text_of(body), says)


def test_a_function_that_is_declared_ill_formed_is_no_mistake():
    text = text_of("j = T.int32()\nB[j] = 0")
    assert failure(from_source, text).code == "out-of-scope"
    declared = text.replace("prim_func", "prim_func(check_well_formed=False)")
    assert failure(from_source, declared).code == "not-supported"


def test_a_local_buffer_with_a_view_stays_in_its_threads():
    body = """
        L = T.alloc_buffer((2,), scope="local")
        for i in range(2):
            for t in T.thread_binding(3, thread="threadIdx.x"):
                V = T.decl_buffer((1, 2), data=L.data)
                V[0, 1] = A[i * 3 + t, 5]
                B[i * 3 + t] = L[1]
    """
    assert_rows(body, matrix()[:, 5])


def test_a_reduction_over_blocks_is_a_race():
    body = """
        for k in T.thread_binding(10, thread="blockIdx.x"):
            with T.block("B"):
                vk = T.axis.reduce(10, k)
                B[0] += A[0, vk]
    """
    got = failure(tirx.compile, from_source(text_of(body)))
    assert (got.code, got.line) == ("data-race", 5)
