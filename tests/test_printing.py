"""`print` and an assertion's message show values. Python's own formatting is the oracle."""

import math

import numpy as np
import pytest

import tirx
from support import assert_refused, check_every_stage, function, kernel, run_clean
from tirx.script import from_source

DEVICES = ["sim", "ptx", pytest.param("cpu", marks=pytest.mark.native)]
NUMBERS = {
    "I": np.int32([0, -1, 255, -(2**31), 42, 7]),
    "U": np.uint64([0, 1, 255, 2**64 - 1, 42, 7]),
    "F": np.float32([0.1, -2.0, 1e-7, -math.inf, -math.nan, 3e38]),
    "D": np.float64([0.1, -0.0, 1e300, 123456.789, 1e-5, 2.0]),
    "H": np.float16([0.1, 3.0, 0.25, 1000.0, -1.5, 0.0]),
}
PARAMS = ", ".join(f'{name}: T.Tensor((6,), "{x.dtype}")' for name, x in NUMBERS.items())
LINES = """\
print(f"thread {t} has {F[t]}, {D[t]!r} and {H[t]}; {t > 2} {I[t]=}")
print(f"{I[t]:5}|{I[t]:<+7d}|{I[t]:08x}|{I[t]:#X}|{U[t]:#06x}|{U[t]:>4o}|{U[t]}|{t > 2:d}")
print(f"{D[t]:8.3f}|{D[t]:<+{10}.2e}|{D[t]:g}|{I[t]:.1f}")
print("%d%% %-4s|%05.1f %s %x" % (I[t], t, D[t], "é%s", I[t]), "%(t)i" % {"t": t})
print("{1} {0:03} {{{x}}}".format(t, "a", x=D[t]), end=";")
print(t, [t, (D[t],), "x"], {"k": t}, 1.5, None, sep=" | ")
print("<" + str(t) + ", ".join(f"{I[t] + 0 * j}" for j in range(2)) + format(t, "3"))
print('100% "plain" {text} \\\\n ??/ %s')
print()
"""


def looped(device, body):
    body = "for t in range(6):\n" + "".join(f"  {line}\n" for line in body.splitlines())
    return function(PARAMS, body) if device == "cpu" else kernel(PARAMS, body, block=1)


def in_python(body):
    names = {name: [eval(str(x), vars(math)) for x in array] for name, array in NUMBERS.items()}
    for t in range(6):
        exec(body, names | {"t": t})


@pytest.mark.parametrize("device", DEVICES)
def test_print_gives_what_python_does(device, capsys):
    in_python(LINES)
    want, program = capsys.readouterr().out, looped(device, LINES)
    assert not capsys.readouterr().out
    run_clean(program, [*NUMBERS.values()], device)
    assert capsys.readouterr().out == want


def test_every_stage_prints_the_same(capsys):
    body = """
        k = 2
        for j in T.unroll(k):
            print(f'{{{j}}} {T.cuda.thread_idx("x")} {T.atomic_add(A.data, 1)}', k, end="!")
        assert A[0] == 4, f"{A[0]:x} of {k * 2}%"
        print("{}")
    """

    def check(_):
        assert capsys.readouterr().out == "{0} 0 0 2!{0} 1 1 2!{1} 0 2 2!{1} 1 3 2!{}\n{}\n"

    program = kernel('A: T.Tensor((1,), "int32")', body, block=2)
    check_every_stage(program, lambda: [np.zeros(1, np.int32)], check, allowed="data-race")


@pytest.mark.parametrize("device", DEVICES)
def test_a_message_is_evaluated_only_by_a_failure(device, capsys):
    body = 'assert t < 9, f"{I[t + 9]}"\nassert I[t] >= 0, f"{t}: {I[t]} is 100% {{wrong}}, {F[t]}"'
    (found,) = tirx.run(looped(device, body), *NUMBERS.values(), device=device).findings
    assert found.code == "assertion-failed"
    said = capsys.readouterr().out if device == "ptx" else found.message
    assert "1: -1 is 100% {wrong}, -2.0" in said


def test_a_message_may_need_statements():
    text = """
        @T.inline
        def mark(A):
            A[1] += 1
            return A[1]

        @T.function
        def f(A: T.Tensor((2,), "int32")):
            assert A[0] == 0, "marked %d" % mark(A)
    """
    assert run_clean(program := from_source(text), [np.int32([0, 5])])[0].tolist() == [0, 5]
    assert tirx.run(program, np.int32([1, 5]), device="sim").findings[0].message == "marked 6"


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('print(«format(A[0], ",d")»)', "bad-call: cannot print with the format `,d`"),
        ('print(«"{:8}".format(A[0] * 0.5)»)', "bad-call: end it with `f`"),
        ("«print(A)»", "type-mismatch: is not one number"),
        ("A[0] = «{'1': 2}[str(A[0])]»", "type-mismatch: needs text"),
        ("print(«list(map(str, [A[0]]))»)", "type-mismatch: needs text"),
        ("«print(Box(x=A[0]))»", "type-mismatch: needs text"),
    ],
)
def test_a_name_is_never_given_for_a_value(line, says):
    head = "from types import SimpleNamespace as Box\n"
    assert_refused(f'{head}@T.function\ndef f(A: T.Tensor((1,), "int32")):\n    {line}\n', says)


def test_plain_python_is_given_constants_and_refused_the_rest():
    helper = "def say(x):\n  return {}\n@T.function\ndef f(n: T.int32):\n  k = 4\n  print(say({}))"
    assert 'print("v4")' in from_source(helper.format('f"v{x}"', "k")).script()
    assert_refused(helper.format("«str(x)»", "n"), "type-mismatch: `n` has no value until")
