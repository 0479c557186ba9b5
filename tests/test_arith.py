"""The simplifier and the prover, against plain evaluation and against z3."""

import itertools
import random

import numpy as np
import pytest
import z3

import tirx
from random_programs import ORACLE, Expressions, edge_values, truncdiv, wrap
from support import function, kernel, run_clean
from tirx import ir
from tirx.arith import Facts, evaluate, simplify
from tirx.script import tirx as T

NAMES = [
    ("x", "int32"),
    ("y", "int32"),
    ("w", "int64"),
    ("u", "uint32"),
    ("b", "uint8"),
    ("h", "int16"),
]


def random_case(seed):
    """An expression, its plain twin, and variables of which some are known to lie in a range."""
    rng, facts = random.Random(seed), Facts()
    code = Expressions(seed, [(*name, False) for name in NAMES]).number("int32", 4)
    variables = {name: ir.Var(name, ir.as_dtype(dtype)) for name, dtype in NAMES}
    ranges = {}
    for var in variables.values():
        ends = sorted(rng.sample(edge_values(var.dtype), 2))
        low, high = ranges[var] = rng.choice(
            [ends, ends, (0, 7), (var.dtype.lowest, var.dtype.highest)]
        )
        facts.assume_between(var, low, high)
    built = function(
        ", ".join(f"{name}: T.{dtype}" for name, dtype in NAMES), f"result = {code.tirx}"
    )
    expr = ir.substitute(built.body.seq[0].value, {p: variables[p.name] for p in built.params})
    return expr, code.python, ranges, facts


@pytest.mark.parametrize("batch", range(10))
def test_simplifying_agrees_with_plain_evaluation(batch):
    shortened = 0
    for seed in range(batch * 60, batch * 60 + 60):
        expr, python, ranges, facts = random_case(seed)
        simple, (lowest, highest) = simplify(expr, facts), facts.bounds(expr)
        shortened += simple is not expr
        rng = random.Random(seed)
        for _ in range(12):
            values = {
                var: rng.choice([low, high, min(low + 1, high), rng.randint(low, high)])
                for var, (low, high) in ranges.items()
            }
            want = eval(python, ORACLE | {var.name: value for var, value in values.items()})
            assert evaluate(expr, values) == want, (expr, values)
            assert evaluate(simple, values) == want, (expr, simple, values)
            assert lowest <= want <= highest, (expr, values)
    assert shortened > 20


def as_z3(expr, variables):
    def combine(node, parts):
        match node:
            case ir.Var():
                return variables[node]
            case ir.IntImm():
                return (
                    z3.BoolVal(bool(node.value)) if node.ty.is_bool else z3.BitVecVal(node.value, 8)
                )
            case ir.FloorDiv():
                a, b = parts
                return z3.If(z3.And(z3.SRem(a, b) != 0, (a < 0) != (b < 0)), a / b - 1, a / b)
            case ir.Min() | ir.Max():
                return z3.If((parts[0] < parts[1]) == isinstance(node, ir.Min), *parts)
        return eval(f"a {node.SYMBOL} b", {"a": parts[0], "b": parts[1]})

    return ir.fold(expr, combine)


@pytest.mark.parametrize("batch", range(4))
def test_z3_finds_no_input_on_which_simplifying_under_guards_is_wrong(batch):
    """In eight bits, so that wrapping is common and z3 is quick."""
    rng = random.Random(batch)
    variables = {ir.Var(name, T.int8): z3.BitVec(name, 8) for name in "ijn"}

    def index(depth):
        if depth == 0:
            return rng.choice([*variables, *variables, T.int8(rng.randint(-4, 9))])
        a, b, k = index(depth - 1), index(rng.randrange(depth)), T.int8(rng.choice([2, 3, 4, 8]))
        return rng.choice([a + b, a - b, a * k + b, a // k, a % k, T.min(a, b), T.max(a, b), a * b])

    changed = 0
    for _ in range(120):
        facts, solver = Facts(), z3.Solver()
        guards = [var >= T.int8(0) for var in variables if rng.random() < 0.8]
        guards += [
            var < T.int8(rng.choice([2, 4, 8, 100])) for var in variables if rng.random() < 0.7
        ]
        for guard in [*guards, index(1) < index(1), index(0) <= index(1)]:
            facts.assume(guard)
            solver.add(as_z3(guard, variables))
        expr = rng.choice([index(3), index(2) < index(1), index(2) == index(1)])
        simple = simplify(expr, facts)
        changed += simple is not expr
        solver.add(as_z3(expr, variables) != as_z3(simple, variables))
        assert solver.check() == z3.unsat, (expr, simple, solver.model())
    assert changed > 30


@pytest.mark.parametrize("device", ["sim", pytest.param("cpu", marks=pytest.mark.native)])
@pytest.mark.parametrize("dtype", ["int32", "int64", "int8", "uint32"])
def test_division_floors_for_every_sign_and_at_the_limits(dtype, device):
    values = edge_values(dtype)
    divisors = [value for value in values if value]
    constant = "".join(
        f"    Out[{2 * at + 4}, i] = A[i] // T.{dtype}({by})\n"
        f"    Out[{2 * at + 5}, i] = A[i] % T.{dtype}({by})\n"
        for at, by in enumerate(divisors)
    )
    rows = 4 + 2 * len(divisors)
    program = function(
        f'A: T.Tensor((n,), "{dtype}"), B: T.Tensor((n,), "{dtype}"), '
        f'Out: T.Tensor(({rows}, n), "{dtype}")',
        "for i in range(n):\n    Out[0, i] = A[i] // B[i]\n    Out[1, i] = A[i] % B[i]\n"
        "    Out[2, i] = T.truncdiv(A[i], B[i])\n    Out[3, i] = T.truncmod(A[i], B[i])\n"
        + constant,
    )
    pairs = list(itertools.product(values, divisors))
    want = [
        [
            a // b,
            a % b,
            truncdiv(a, b),
            a - truncdiv(a, b) * b,
            *(x for by in divisors for x in divmod(a, by)),
        ]
        for a, b in pairs
    ]
    for stage in tirx.trace(program).stages[:: -len(tirx.trace(program).stages) + 1]:
        args = [*np.array(pairs, dtype).T.copy(), np.zeros((rows, len(pairs)), dtype)]
        got = run_clean(stage.module, args, device)[2]
        assert got.T.tolist() == [[wrap(dtype, x) for x in row] for row in want]


@pytest.mark.parametrize(
    ("written", "simplified"),
    [
        ("x + 1 + 2 - x", "3"),
        ("(x + 1) + 2", "x + 3"),
        ("(i * 8 + j) // 8", "i"),
        ("(i * 8 + j) % 8", "j"),
        ("(i * 16 + t) % 8", "t % 8"),
        ("T.min(j, 8)", "j"),
        ("1 if j < 8 and i >= 0 else 2", "1"),
        ('T.cuda.block_dim("x") * 2', "64"),
        ("T.int32(T.int64(x))", "x"),
        # These would change the result when the arithmetic wraps.
        ("(x * 8 + j) // 8", "(x * 8 + j) // 8"),
        ("1 if x + 1 > x else 2", "1 if x + 1 > x else 2"),
        # These would lose a fault or an effect.
        ("(j // x) * 0", "j // x * 0"),
        ("T.cuda.atomic_add(A.data, 1) * 0", "T.cuda.atomic_add(A.data, 1) * 0"),
    ],
)
def test_what_the_simplifier_does_and_leaves(written, simplified):
    body = f't = T.cuda.thread_idx("x")\nfor i, j in T.grid(4, 8):\n    A[0] = {written}'
    text = tirx.trace(kernel('A: T.Tensor((1,), "int32"), x: T.int32', body))["simplify"].text
    assert text.endswith(f"A[0] = {simplified}")


def test_float_identities_that_fail_for_nan_or_negative_zero_are_not_used():
    x = ir.Var("x", T.float32)
    for expr in (x + 0.0, x * 0.0, x - x, x / x, x == x, ir.Not(x < 1.0)):
        assert simplify(expr) is expr


def test_a_guarded_division_teaches_nothing_about_its_divisor():
    facts, x, n = Facts(), ir.Var("x", T.int32), ir.Var("n", T.int32)
    facts.assume(n >= 0)
    facts.bind(ir.Var("r", T.int32), T.if_then_else(n != 0, x % n, 0))
    assert facts.decide(n > 0) is None


@pytest.mark.parametrize(
    ("written", "simple"),
    [
        ("x // 8 * 8 + x % 8", "x"),
        ("(y + x // 8) * 24 + x % 8 * 3", "y * 24 + x * 3"),
        ("x // 8 * 8 + x % 8 - x", "0"),
        ("x // 8 * 9 + x % 8", "x // 8 * 9 + x % 8"),
        ("x // 8 * 8 + y % 8", "x // 8 * 8 + y % 8"),
    ],
)
def test_an_index_that_was_split_is_joined_again(written, simple):
    built = function("x: T.int32, y: T.int32", f"result = {written}")
    expr = built.body.seq[0].value
    assert str(simplify(expr)) == simple
    for values in itertools.product(edge_values(ir.INT32), repeat=2):
        given = dict(zip(built.params, values, strict=True))
        assert evaluate(simplify(expr), given) == evaluate(expr, given)
