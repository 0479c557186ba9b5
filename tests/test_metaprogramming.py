"""Inline functions, build-time parameters, builders, calls and extensions."""

import typing

import numpy as np
import pytest

import tirx
from support import ROOT, assert_marked, check_every_stage, command, failure, run_clean
from tirx import ir
from tirx.script import builder_program, from_source
from tirx.script import tirx as T
from tirx.script.ir_builder import parser_protocol

HOSTS = ["sim", pytest.param("cpu", marks=pytest.mark.native)]

CALLEES = """
@T.function(private=True)
def first_above(A: T.Tensor((n,), "int32"), limit: T.int32) -> T.int32:
    for i in range(n):
        for j in range(2):
            if A[i] + j > limit:
                return i * 2 + j
    if limit > 100:
        if limit > 200:
            return -2
        limit_ = limit
    return -1

@T.function(private=True)
def sign(x: T.int32) -> T.int32:
    if x < 0:
        return -1
    elif x == 0:
        return 0
    return 1

@T.function(private=True)
def take(counter: T.Ptr("int32")) -> T.int32:
    cell = T.decl_tensor(counter, ty_args=[T.Tensor((1,), "int32")])
    cell[0] += 1
    return cell[0]
"""


def calling(body):
    head = '@T.function\ndef f(A: T.Tensor((4,), "int32"), B: T.Tensor((1,), "int32")):\n'
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return from_source(f'n = T.dynamic("n")\n{CALLEES}\n{head}{lines}')


@pytest.mark.parametrize("device", HOSTS)
@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("B[0] = first_above(A, 5)", 3),
        ("B[0] = first_above(A, 150) * 10 + first_above(A, 250)", -12),
        ("B[0] = first_above(A.view(2, 2).sub[0].view(2, layout='default'), 6)", -1),
        ("B[0] = sign(-A[0]) * 100 + sign(0) * 10 + sign(sign(A[1]))", -99),
        ("B[0] = A[0] * 100 + take(A.data) * 10 + A[0]", 122),
        ("B[0] = take(A.data) if A[0] > 1 else 7\nB[0] += A[0]", 8),
        ("if A[0] > 1 and take(A.data) > 0:\n    pass\nB[0] = A[0]", 1),
        ("if A[0] > 1 or take(A.data) > 0:\n    B[0] = A[0]", 2),
        ("while take(A.data) < 5:\n    if A[0] == 3:\n        continue\n    B[0] += A[0]", 6),
        ("for i in range(take(A.data)):\n    B[0] += take(A.data)", 7),
        ("A[take(A.data)] = A[0]\nB[0] = A[2]", 1),
    ],
)
def test_calls_happen_in_pythons_order(body, want, device):
    def args():
        return [np.array([1, 5, 7, 9], np.int32), np.zeros(1, np.int32)]

    def check(got):
        assert got[1][0] == want

    program = calling(body)
    check(run_clean(program, args(), device))
    if device == "sim":
        check_every_stage(program, args, check)
        ir.assert_structural_equal(from_source(program.script()), program)


def test_a_fault_in_a_callee_is_on_its_line_with_the_call():
    program = calling("B[0] = take(A.ptr_to([4]))")
    finding = tirx.run(
        program, np.zeros(4, np.int32), np.zeros(1, np.int32), device="sim"
    ).findings[0]
    lines = [tirx.diagnostics.source.source_line(at.path, at.line) for at in finding.loc.chain()]
    assert [line.strip() for line in lines] == ["cell[0] += 1", "B[0] = take(A.ptr_to([4]))"]


def test_a_modules_functions_call_each_other_and_launch_twice():
    @T.ir_module
    class Module:
        @T.function
        def main(A: T.Tensor((32,), "float32")):
            Module.step(A, 2.0)
            Module.step(A, 3.0)

        @T.function
        def step(A: T.Tensor((32,), "float32"), by: T.float32):
            with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=32)):
                t = T.cuda.thread_idx("x")
                if t == 31:
                    return 0
                A[t] = Module.scaled(A[t], by)

        @T.function(private=True)
        def scaled(x: T.float32, by: T.float32) -> T.float32:
            return x * by + 1.0

    def check(got):
        assert got[0].tolist() == [10] * 31 + [1]

    check_every_stage(Module, lambda: [np.ones(32, np.float32)], check)
    check(run_clean(Module, [np.ones(32, np.float32)], "ptx"))


@pytest.mark.parametrize(
    "text",
    [
        """
        @T.ir_module
        class M:
            @T.function
            def f(x: T.int32) -> T.int32:
                return M.f(x)
        #              ^^^^^^ not-supported: recursive
        """,
        """
        @T.function(private=True)
        def g(A: T.Tensor((4,), "int32")):
            A[0] = 1
        @T.function
        def f(A: T.Tensor((4,), "float32")):
            g(A)
        #   ^^^^ type-mismatch: `A` of `g`
        """,
        """
        @T.jit
        def f(A: T.Tensor((N,), "int32"), *, N: T.constexpr):
            A[0] = N
        g = f.specialize(M=3)
        #   ^^^^^^^^^^^^^^^^^ bad-call: no `T.constexpr` parameter `M`
        """,
        """
        @T.function
        def f(A: T.Tensor((4,), "int32")):
            k = 3
            T.static_assert(k == 4, "k has to be 4")
        #   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ assertion-failed: k has to be 4
        """,
    ],
)
def test_misuse_is_refused_where_it_is_written(text):
    assert_marked(text)


def test_a_device_function_is_refused_on_the_host():
    program = from_source(
        """
        @T.function(private=True)
        def lane() -> T.int32:
            return T.cuda.lane_id()
        @T.function
        def f(A: T.Tensor((1,), "int32")):
            A[0] = lane()
        """
    )
    problem = failure(tirx.compile, program)
    assert (problem.code, [at.line for at in problem.loc.chain()]) == ("wrong-side", [4, 7])


@pytest.mark.parametrize("device", HOSTS)
@pytest.mark.parametrize("optional", ["T.Optional({})", "{} | None", "typing.Optional[{}]"])
def test_jit_specializes_caches_and_takes_none(optional, device):
    names = {"typing": typing, "found": []}
    from_source(
        f"""
        @T.jit
        def f(A: T.Tensor((N,), "int32"), B: {optional.format('T.Tensor((N,), "int32")')}, *,
              N: T.constexpr, by: T.constexpr = 2):
            for i in range(N):
                A[i] *= by
                if T.constexpr(B is not None):
                    A[i] += B[i]
        found.append(f)
        g = f.specialize(N=1)
        """,
        names,
    )
    (f,) = names["found"]
    assert f.specialize(N=2) is f.specialize(N=2, by=2) is not f.specialize(N=2, by=2.0)
    a = np.array([1, 2], np.int32)
    run_clean(f.specialize(N=2), [a, a + 10], device)
    without = f.specialize(N=2, by=3, B=None)
    assert run_clean(without, [a, None], device)[0].tolist() == [39, 48]
    assert "None" in failure(tirx.run, without, a, a).message
    ir.assert_structural_equal(from_source(without.script()), without)


def test_a_meta_class_holds_state_for_inline_methods():
    @T.meta_class
    class Mean:
        def __init__(self):
            self.total = T.alloc_local((1,), "float32")
            self.count = T.local_scalar("int32", 0)
            T.assign(self.total[0], 0)

        @T.inline
        def add(self, x):
            self.total[0] += x
            self.count += 1

    @T.function
    def f(A: T.Tensor((4,), "float32")):
        mean = Mean()
        for i in range(4):
            mean.add(A[i])
        A[0] = mean.total[0] / mean.count

    assert "count: T.int32 = 0" in f.script()
    assert run_clean(f, [np.array([1, 2, 3, 6], np.float32)])[0][0] == 3


def test_a_builder_function_equals_the_parsed_one():
    size = 4

    @T.function
    def parsed(A: T.Tensor((size,), "int32")):
        for i in range(size):
            A[i] = i

    @T.function.builder
    def built(A: T.Tensor((size,), "int32")):
        with T.serial(size) as i:
            T.assign(A[i], i)

    ir.assert_structural_equal(built.replace(name="parsed"), parsed)
    assert built.body.seq[0].body.seq[0].loc.line == built.loc.line + 3
    assert "with _T.for_(_T.range_(size), names='i') as i:" in builder_program(parsed)


def test_the_builder_program_can_be_emitted():
    assert (
        "_T.func_name_('softmax')"
        in command("emit", "examples/softmax.py", "--to", "builder").stdout
    )


def test_an_extension_operator_prints_parses_back_lowers_and_runs():
    file = tirx.load(ROOT / "examples" / "complex_product.py")
    assert "product = my_ext.cmul(product, " in file.row_product.script()
    args, expected = file.example(np.random.default_rng(0))

    def check(got):
        np.testing.assert_allclose(got[1], expected[1], rtol=1e-4, atol=1e-6)

    stages = check_every_stage(file.row_product, lambda: [a.copy() for a in args], check)
    assert next(s.name for s in stages if "my_ext" not in s.text) == "expand_operators"
    check(run_clean(file.row_product, args, "ptx"))


def test_a_variant_may_only_replace_hooks_that_exist():
    class Misspelt:
        bnd_ = None

    assert "bind_" in failure(parser_protocol.register, "misspelt", Misspelt).help
    assert failure(from_source, '@T.function(variant="none")\ndef f(): pass').code == "bad-call"
