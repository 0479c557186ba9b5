"""Building, parsing and printing."""

import subprocess
import sys
from functools import reduce

import numpy as np
import pytest

import tirx
from support import check_every_stage, failure, function, run_clean
from tirx import ir
from tirx.script import from_source
from tirx.script import tirx as T
from tirx.script.ir_builder import IRBuilder

INTS = 'A: T.Tensor((n,), "int32")'


def make_add(value, dtype):
    n = T.dynamic("n")

    @T.function
    def add(A: T.Tensor((n,), dtype), B: T.Tensor((n,), dtype)):
        for i in range(n):
            B[i] = A[i] + value

    return add


def source_of(node):
    with open(node.loc.path, encoding="utf-8") as file:
        line = file.readlines()[node.loc.line - 1]
    return line[node.loc.column - 1 : node.loc.end_column - 1]


def test_the_builder_and_the_parser_make_the_same_function():
    n = T.dynamic("size")
    with IRBuilder() as builder, T.function_():
        T.func_name_("add")
        X = T.arg_("X", T.Tensor((n,), T.float32))
        Y = T.arg_("Y", T.Tensor((n,), T.float32))
        with T.serial(n) as i:
            T.assign(Y[i], X[i] + 1)
    ir.assert_structural_equal(builder.get(), make_add(1, "float32"))
    assert source_of(builder.get().body.seq[0].body.seq[0].value) == "X[i] + 1"


def test_inequality_names_the_first_difference():
    got = failure(ir.assert_structural_equal, make_add(1, T.int32), make_add(2, T.int32))
    assert "body.seq[0].body.seq[0].value.b.value: `1` against `2`" in got.message
    assert source_of(got) == "A[i] + value"


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("x = A[0]\ny = A[1]\nA[0] = x", "x = A[0]\ny = A[1]\nA[0] = y"),
        ("A[0] = 1", "A[0] = 1\nA[0] = 1"),
        ("x: T.let = 0.0", "x: T.let = -0.0"),
        ("for i in range(2):\n    pass", "for i in T.unroll(2):\n    pass"),
        ('B = T.alloc_local((2,), "int32")', 'B = T.alloc_local((3,), "int32")'),
    ],
)
def test_programs_that_differ(left, right):
    assert ir.structural_equal(function(INTS, left), function(INTS, left))
    assert not ir.structural_equal(function(INTS, left), function(INTS, right))


def test_each_node_has_its_exact_range_even_after_wide_characters():
    def twice(x):
        return x * 2

    @T.function
    def f(成绩: T.Tensor((4,), "int32")):
        for 课 in range(4):
            成绩[课] = 1 - twice(成绩[课])

    loop = f.body.seq[0]
    doubled = loop.body.seq[0].value.b
    assert source_of(loop) == "for 课 in range(4)"
    assert source_of(doubled.a) == "成绩[课]"
    assert source_of(doubled) == "x * 2"
    assert doubled.loc.inlined_from.line == loop.loc.line + 1


def test_underline_and_annotate():
    add = make_add(1, T.float32)
    total = add.body.seq[0].body.seq[0].value
    assert add.script(obj_to_underline=[total.a], obj_to_annotate={total: "two\nlines"}) == (
        "@T.function\n"
        "def add[n](A: T.Tensor((n,), T.float32), B: T.Tensor((n,), T.float32)):\n"
        "    for i in range(n):\n"
        "        B[i] = A[i] + T.float32(1.0)  # two lines\n"
        "               ^^^^"
    )


def test_show_highlights_with_a_style_and_is_plain_in_a_pipe(capsys):
    add = make_add(1, T.int32)
    add.show()
    assert capsys.readouterr().out == add.script() + "\n"
    add.show(style="monokai")
    assert "\x1b[" in capsys.readouterr().out


def test_both_region_spellings_are_one_program():
    entry = "T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=4))"
    block = function(INTS, f"for r in range(2):\n    with {entry}:\n        A[r] = 1")
    ir.assert_structural_equal(
        block, function(INTS, f"for r in range(2):\n    {entry}\n    A[r] = 1")
    )
    assert isinstance(block.body.seq[0].body.seq[0], ir.RegionStmt)


def test_postponed_annotations_see_every_enclosing_function(tmp_path):
    (tmp_path / "k.py").write_text(
        "from __future__ import annotations\n"
        "from tvm_tirx.script import tirx as Tx\n"
        "def outer(size):\n"
        "    def inner(dtype):\n"
        "        @Tx.function\n"
        "        def f(A: Tx.Tensor((size, k), dtype), k: Tx.int32):\n"
        "            A[0, 0] = k\n"
        "        return f\n"
        "    return inner('int64')\n"
        "kernel = outer(3)\n"
    )
    built = tirx.load(tmp_path / "k.py").kernel
    assert "def f(A: T.Tensor((3, k), T.int64), k: T.int32):" in built.script()
    assert "tvm_tirx" not in sys.modules


def test_with_no_source_the_error_says_what_to_do():
    text = "from tirx.script import tirx as T\n@T.function\ndef f(x: T.int32):\n    pass"
    done = subprocess.run([sys.executable], input=text, capture_output=True, text=True)
    assert "error[no-source]" in done.stderr and "from_source" in done.stderr
    assert "entry.py" not in done.stderr


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("x = A[0]\nA[0] = 9\nA[1] = x", [9, 1, 3, 4]),
        ("A[0], A[1] = A[1], A[0]", [2, 1, 3, 4]),
        ("a: T.int32 = 5\nb: T.int32 = 6\na, b = b, a + b\nA[0], A[1] = a, b", [6, 11, 3, 4]),
        ("A[0] = A[1] = A[0] + 10", [11, 11, 3, 4]),
        ("for i in range(3, -1, -1):\n    A[0] = i", [0, 2, 3, 4]),
        ("for i in range(A[1]):\n    A[1] += 1", [1, 4, 3, 4]),
        ("d = A[0] - 1\nif d != 0 and 8 // d > 2:\n    A[0] = 0", [1, 2, 3, 4]),
        ("A[0] = A[9] if n > 9 else 7", [7, 2, 3, 4]),
        ("if 1 < A[1] <= A[2] < 4:\n    A[0] = 0", [0, 2, 3, 4]),
        ("A[0] = (T.uint32(A[0] - 2) & 0xFFFFFFFF) >> 28", [15, 2, 3, 4]),
        ("A[0] = T.float64(A[0]) * 0.1 == T.float64(0.1)", [1, 2, 3, 4]),
        ("A[0] = sum([A[j] for j in range(4) if j != 1])", [8, 2, 3, 4]),
        ("k = 2\nr = T.alloc_local((k,), 'int32')\nr[1] = 5\nA[0] = r[1]", [5, 2, 3, 4]),
        ("r: T.int32[2]\nr[0] = 5.9\nA[0] = r[0]", [5, 2, 3, 4]),
        ("x = 1\nif n > 9:\n    x = 2\n    A[0] = x\nelse:\n    A[1] = x", [1, 1, 3, 4]),
        ("x = 7\nif n > 9:\n    x = 2\n    return 0\nA[0] = x", [7, 2, 3, 4]),
        (
            "if T.constexpr(len('ab') == 2):\n    x = 8\nelse:\n    x = nothing\nA[0] = x",
            [8, 2, 3, 4],
        ),
        ("for i, j in T.grid(2, 2):\n    if j == 1:\n        break\n    A[i] = 0", [0, 0, 3, 4]),
        ("A[0] = T.round(T.float32(A[3]) / 1.6) + T.floor(A[1])", [4, 2, 3, 4]),
        ("A[0] = T.uint8(255) + A[0] + T.popcount(A[2]) + T.clz(A[3])", [287, 2, 3, 4]),
        ("int = A[0]\nfloat = int + 1\nNULL = float\n_T0 = NULL\nA[0] = _T0", [2, 2, 3, 4]),
        ("pass", [1, 2, 3, 4]),
    ],
)
@pytest.mark.parametrize("device", ["sim", pytest.param("cpu", marks=pytest.mark.native)])
def test_a_python_reader_can_predict_the_result(body, want, device):
    built = function(INTS, body)
    assert run_clean(built, [np.arange(1, 5, dtype=np.int32)], device)[0].tolist() == want
    ir.assert_structural_equal(from_source(built.script()), built)


def test_a_plain_helper_can_place_a_barrier():
    def exchange(tile, t):
        T.cuda.cta_sync()
        return tile[63 - t]

    @T.function
    def f(A: T.Tensor((64,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
        tile = T.alloc_shared((64,), "int32")
        t = T.cuda.thread_idx("x")
        tile[t] = t
        A[t] = exchange(tile, t)

    assert "T.cuda.cta_sync()\n    A[t] = tile[63 - t]" in f.script()


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("A[0] = " + " + ".join(["A[1]"] * 1200), 2400),
        (
            "if A[1] == 150:\n    A[0] = 1\n"
            + "".join(f"elif A[1] == {150 - k}:\n    A[0] = {k}\n" for k in range(1, 150)),
            148,
        ),
        (
            "".join(f"{' ' * k}if A[1] > {-k}:\n{' ' * k} x{k} = {k}\n" for k in range(40))
            + " " * 40
            + "A[0] = x3 + x39",
            42,
        ),
        (
            "x = A[1]\n" + "x = (x * 5 + x // 3) % 1021\n" * 30 + "A[0] = x",
            reduce(lambda x, _: (x * 5 + x // 3) % 1021, range(30), 2),
        ),
    ],
    ids=["long sum", "long elif", "deep nest", "chained bindings"],
)
def test_large_shapes_of_program_survive_every_stage(body, want):
    def check(args):
        assert args[0][0] == want

    check_every_stage(function(INTS, body), lambda: [np.array([0, 2], np.int32)], check)


def test_awkward_names_and_strings_print_and_parse_back():
    with IRBuilder() as builder, T.function_():
        T.func_attr({"note": 'a "quote", a \\ and a\nline 🥶', "sizes": [1, (2,)]})
        names = ("T", "for", "a b", "range", "1st", "a b")
        params = [T.arg_(name, T.Tensor((1,), "float32")) for name in names]
        T.assert_(params[0][0] > float("-inf"), "it's \x00 */ bad")
        for param in params:
            T.assign(param[0], float("nan"))
    ir.assert_structural_equal(from_source(builder.get().script()), builder.get())


def test_a_starred_loop_target_takes_the_axes_that_are_left():
    program = function(
        'A: T.Tensor((2, 3, 4), "int32"), B: T.Tensor((2, 3), "int32")',
        "for *spatial, r in T.grid(2, 3, 4):\n    B[tuple(spatial)] += A[(*spatial, r)]",
    )
    a, b = np.arange(24, dtype="int32").reshape(2, 3, 4), np.zeros((2, 3), "int32")
    tirx.run(program, a, b, device="sim")
    np.testing.assert_array_equal(b, a.sum(2))
