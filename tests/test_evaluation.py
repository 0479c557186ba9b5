"""Expressions are evaluated once, and in Python's order."""

import numpy as np
import pytest

from random_orders import Program
from support import assert_marked, check_every_stage, run_clean, seeds
from tirx import ir
from tirx.script import from_source
from tirx.script import tirx as T

HELPERS = """
def take(A):
    return T.cuda.atomic_add(A.ptr_to([0]), 1)

def only_take(A):
    take(A)

def swap(a, b):
    old = a + 0
    T.assign(a, b)
    T.assign(b, old)

@T.inline
def double(d):
    T.ptx.add.s32(d, d, d)
    return d

@T.inline
def store_if(A, test, value):
    if test:
        A[3] = value

@T.inline
def apply(function):
    x: T.int32 = 50
    return function() + x
"""


def outcome(body, devices=("sim",)):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    program = from_source(
        f'{HELPERS}\n@T.function\ndef f(A: T.Tensor((4,), "int32")):\n'
        f"    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))\n{lines}"
    )
    ir.assert_structural_equal(from_source(program.script()), program)
    (values,) = {tuple(run_clean(program, [np.int32([1, 2, 3, 4])], d)[0]) for d in devices}
    return list(values)


@pytest.mark.parametrize("seed", seeds(16))
def test_random_programs_do_what_they_do_as_python(seed):
    made = Program(seed, on_device=bool(seed % 2))
    program, want = from_source(made.text), made.expected()

    def check(got):
        assert [each.tolist() for each in got] == want

    check(run_clean(program, made.inputs()))
    if seed == 1:
        check_every_stage(program, made.inputs, check)
    elif seed == 3:
        check(run_clean(program, made.inputs(), "ptx"))


@pytest.mark.native
@pytest.mark.parametrize("seed", seeds(1, first=100))
def test_generated_cuda_leaves_no_order_to_the_compiler(seed, emulated_gpu):
    made = Program(seed, on_device=True)
    got = run_clean(from_source(made.text), made.inputs(), "cuda")
    assert [each.tolist() for each in got] == made.expected()


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("only_take(A)", [2, 2, 3, 4]),
        ("swap(A[0], A[1])", [2, 1, 3, 4]),
        ("A[3] = double(A[1]) + double(A[1])", [1, 8, 3, 12]),
        ("r = [A[0], A[1]]\nfor _ in range(3):\n    T.ptx.add.s32(r[0], *r)", [7, 2, 3, 4]),
        ("r = [A[0]]\nfor i in range(3):\n    A[i + 1] = r[0]\n    double(r[0])", [8, 1, 2, 4]),
        ("k: T.int32 = 1\nr = [A[k]]\nk = 2\ndouble(r[0])", [1, 4, 3, 4]),
        ("r = [A[take(A)]]\ndouble(r[0])\ndouble(r[0])", [2, 8, 3, 4]),
        ("store_if(A, A[0] > 1, A[A[0] + 9])", [1, 2, 3, 4]),
        ("store_if(A, take(A) > 0, T.if_then_else(A[1] > 2, A[A[1] + 9], 0))", [2, 2, 3, 0]),
        ("A[1] = T.if_then_else(A[1] > 2, take(A), 0)", [1, 0, 3, 4]),
        ("x: T.int32 = 1\nA[0] = apply(lambda: x)", [51, 2, 3, 4]),
        ("for i, j in T.grid(2, A[1]):\n    A[1] += 1", [1, 6, 3, 4]),
        ("r = T.serial(A[1])\nA[1] = 0\nfor i in r:\n    A[0] += 1", [3, 0, 3, 4]),
        ("A[T.Ramp(2, 1, 2)] = T.Broadcast(A[0], 2) + take(A)", [2, 2, 2, 2]),
        ("v = [A[T.Ramp(0, 1, 2)]]\nA[0] = 9\nA[T.Ramp(2, 1, 2)] = v[0]", [9, 2, 1, 2]),
        ("r = [T.local_scalar('int32', 5)]\nold = r[0]\nr[0] = 6\nA[0] = old", [5, 2, 3, 4]),
        (
            "if A[0] > 0:\n    r = [0, 0]\n    r[1] = A[2]\n    A[2] = 0\n    A[0] = r[1]",
            [3, 2, 0, 4],
        ),
        (
            "k: T.int32 = 1\nV = A.view(2, layout=T.TileLayout(T.S[2:1] + k))\nk = 2\nV[0] = 9",
            [1, 9, 3, 4],
        ),
    ],
)
def test_destinations_guards_and_ranges(body, want):
    assert outcome(body) == want


def test_c_does_not_choose_the_order_of_operands():
    assert outcome("A[take(A)] = A[0] * 10 + take(A)", ("sim", "ptx")) == [3, 2, 11, 4]


def test_a_value_that_is_doubled_many_times_is_still_read_in_its_turn():
    @T.function.builder
    def f(A: T.Tensor((2,), "int32")):
        x = A[0]
        for _ in range(16):
            x = x + x
        T.assign(A[0], 0)
        T.assign(A[1], x)

    assert run_clean(f, [np.int32([3, 0])])[0].tolist() == [0, 3 << 16]


@pytest.mark.parametrize(
    "text",
    [
        """
        @T.function
        def f(A: T.Tensor((4,), "int32")):
            total = [0]
            for i in range(4):
                total[0] += A[0]
        #       ^^^^^^^^^^^^^^^^ bad-assignment: this changes `total` once
            A[1] = total[0]
        """,
        """
        @T.function
        def f(A: T.Tensor((4,), "int32")):
            found = []
            if A[0] > 0:
                found.append(1)
        #       ^^^^^^^^^^^^^^^ bad-assignment: this changes `found` once
            A[1] = len(found)
        """,
    ],
)
def test_the_kernel_cannot_change_a_list(text):
    assert_marked(text)
