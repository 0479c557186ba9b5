"""Large programs finish, and those past a limit are refused, under a cap on memory and time."""

import json
import sys

import numpy as np
import pytest

import tirx
from large_programs import HEAD, SHAPES, kernel_of
from lsp_client import editor
from support import command, run_clean

DOUBLING = "def f(x):\n    for _ in range(40):\n        x = x * 5 + x // 3\n    return x\n"
FORKING = """\
@T.inline
def f(B, t, n):
    if T.constexpr(n > 0):
        f(B, t, n - 1)
        f(B, t, n - 1)
    else:
        B[t] += 1
"""


def capped(*args):
    """The command, with 3 GiB and a minute of processor time."""

    def cap():
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    return command(*args, preexec_fn=cap if sys.platform == "linux" else None)


def after(helper, text):
    return text.replace("@T.function", f"{helper}@T.function")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_an_awkward_program_is_checked_compiled_printed_and_run(shape, tmp_path):
    text, expected = shape()
    (path := tmp_path / "large.py").write_text(text)
    assert json.loads(capped("check", path, "--format", "json").stdout) == []
    kernel = tirx.load(path).kernel
    assert "__global__" in tirx.compile(kernel, check=False).source()
    tirx.ir.assert_structural_equal(tirx.script.from_source(kernel.script()), kernel)
    a = np.arange(-3, 221, 7, dtype="int32")
    _, b = run_clean(kernel, [a, np.zeros_like(a)])
    assert b.tolist() == [expected(a.tolist(), t) for t in range(32)]


def test_the_editor_answers_in_a_long_sum(tmp_path):
    with editor(tmp_path, "--trust") as server:
        assert server.edit(SHAPES[0]()[0]) == []
        assert "int32" in server.ask("hover", "t + 1999")["contents"]["value"]
        assert (
            len(server.ask("references", "t + 1999", context={"includeDeclaration": True})) > 2000
        )


def test_an_expression_that_python_doubles_is_not_written_out():
    kernel = tirx.script.from_source(after(DOUBLING, kernel_of("B[t] = f(T.uint32(A[t]))")))
    assert len(kernel.script()) < 20_000
    a, names = np.arange(32, dtype="int32"), {}
    exec(DOUBLING, names)
    _, b = run_clean(kernel, [a, np.zeros_like(a)])
    np.testing.assert_array_equal(b, names["f"](a.astype("uint32")).astype("int32"))


TOO_LARGE = {
    "file": (kernel_of("B[t] = 1") + "# padding\n" * 500_000, 1),
    "sum": (kernel_of("B[t] = " + "+".join("t" * 100_000)), 8),
    "signs": (kernel_of("B[t] = " + "-" * 20_000 + "t"), 8),
    "unroll": (kernel_of("for i in T.unroll(10**9):\n        B[t] += i"), 8),
    "unrolled triangle": (
        kernel_of("for i in T.unroll(999):\n        for j in T.unroll(i):\n            B[t] += j"),
        9,
    ),
    "inline calls": (after(FORKING, kernel_of("f(B, t, 40)")), None),
    "guarded doubling": (after(DOUBLING, kernel_of("B[t] = f(A[t]) if t < 9 else 0")), 12),
}


@pytest.mark.parametrize("name", TOO_LARGE)
@pytest.mark.slow
def test_past_a_limit_the_answer_is_a_refusal(name, tmp_path):
    text, line = TOO_LARGE[name]
    (path := tmp_path / "large.py").write_text(text)
    (found,) = json.loads(capped("check", path, "--format", "json").stdout)
    assert (found["code"], found["line"]) == ("too-large", line or found["line"])
    done = capped("emit", path, "--to", "cuda")
    assert done.returncode == 1 and "error[too-large]" in done.stderr


ON_THE_HOST = "@T.function\ndef f():\n    r: T.int32[2 * 10**9]\n    r[0] = 1\n"
NOT_SIMULATED = {
    "loop": (kernel_of("for i in range(10**9):\n        B[t] += i"), "runs 1,000,000,000 times"),
    "endless": (kernel_of("while t < 9:\n        B[t] += 1"), "never leaves this loop"),
    "grid": (kernel_of("x = A[t]").replace("grid=1", "grid=2**31 - 1"), "blocks have yet to run"),
    "local": (kernel_of("r: T.int32[10**9]", "r[t] = 1"), "the limit is 524,288"),
    "argument": (kernel_of("B[t] = 1").replace("(32,)", "(10**11,)"), "too many to fill"),
    "allocation": (HEAD.partition("@")[0] + ON_THE_HOST, "gives up to 4 GiB"),
}


@pytest.mark.parametrize("name", NOT_SIMULATED)
def test_the_simulator_refuses_what_it_could_not_finish(name, tmp_path):
    text, words = NOT_SIMULATED[name]
    (path := tmp_path / "large.py").write_text(text)
    done = capped("run", path, "--device", "sim")
    assert done.returncode == 1 and words in " ".join((done.stdout + done.stderr).split())
