"""The checks on built programs: every error has a witness, and correct programs get none."""

import textwrap

import numpy as np
import pytest

import tirx
from mutants import KERNELS, check, compare, errors, mutants
from random_programs import Program
from support import ROOT, failure, kernel
from tirx.ide import catalogue
from tirx.ide.fixes import apply

HEAD = """\
from tvm_tirx.script import tirx as T
n, m = T.dynamic("n"), T.dynamic("m")
@T.function
def f({params}):
    T.device_entry(launch=T.cuda.LaunchConfig(grid={grid}, block={block}))
    t = T.cuda.thread_idx("x")
    i = T.cuda.block_idx("x") * T.cuda.block_dim("x") + t
    S = T.alloc_shared((128,), "float32")
"""
FIXED = 'A: T.Tensor((256,), "float32"), B: T.Tensor((256,), "float32"), k: T.int32'
ANY = 'A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")'
TWO = 'A: T.Tensor((n,), "float32"), B: T.Tensor((m,), "float32")'
MATRIX = 'A: T.Tensor((n, m), "float32"), B: T.Tensor((n, m), "float32")'
HUGE = 'A: T.Tensor((4096, 4096), "float32"), B: T.Tensor((4096, 4096), "float32")'
COVERING = "T.ceildiv(n, 128)"


def text_of(body, params=FIXED, grid=2, block=128):
    return HEAD.format(params=params, grid=grid, block=block) + textwrap.indent(body, "    ") + "\n"


def marked(text):
    lines = enumerate(text.split("\n"), 1)
    return [(line.partition("# ")[2], number) for number, line in lines if "  # " in line]


@pytest.mark.parametrize("code", catalogue.CATALOGUE)
def test_each_documented_example_is_as_it_says(code):
    entry = catalogue.CATALOGUE[code]
    assert [found.code for found in catalogue.diagnostics_of(entry["wrong"], code)] == [code]
    assert catalogue.diagnostics_of(entry["right"], code) == []


def test_the_page_of_diagnostics_is_current():
    assert (ROOT / "docs" / "diagnostics.md").read_text(encoding="utf-8") == catalogue.page()


@pytest.mark.parametrize(
    "case",
    [
        ("B[i] = 1.0  # out-of-bounds", ANY, COVERING),
        ("if i < n:\n    B[i] = A[i + 1]  # out-of-bounds", ANY, COVERING),
        ("if i <= n:\n    B[i] = 0.0  # out-of-bounds", ANY, COVERING),
        (
            "for r in range(n):\n    for c in range(t, m, 128):\n"
            "        B[r, c] = A[c, r]  # out-of-bounds",
            MATRIX,
            1,
        ),
        ("for c in range(4097):\n    B[i, 0] += A[i, c]  # out-of-bounds", HUGE, 32),
        ("B[i // 4096, i % 4096] = 1.0  # out-of-bounds", HUGE, 4096 * 32 + 1),
        ("B[i] = A.view(2, 128)[T.int32(A[i]), t + 1]  # out-of-bounds",),
        ("for r in range(k):\n    S[t + 1] = A[i]  # out-of-bounds",),
        ("if i < n:\n    T.cuda.cta_sync()  # divergent-barrier", ANY, COVERING),
        (
            "for r in range(k):\n    S[t] = A[i]  # data-race\n    T.cuda.cta_sync()\n"
            "    B[i] += S[127 - t]",
        ),
        ("B[i // 2] = A[i]  # data-race",),
        ("B[t] = A[i]  # data-race",),
        ("S[t] = A[i]\nT.cuda.warp_sync()\nB[i] = S[t ^ 32]  # data-race",),
        ("x: T.float32\nfor r in range(5000):\n    x += A[r % 256]  # uninitialized-read",),
        ("S[t // 2] = 0.0\nT.cuda.cta_sync()\nB[i] = S[t]  # uninitialized-read",),
        ("B[i] = T.cuda.cta_sum(A[i], 4, S.data) + T.cuda.cta_max(A[i], 4, S.data)  # data-race",),
        ("j: T.int32\nB[j] = 1.0  # uninitialized-read",),
        ("a: T.int32 = 1\nb: T.int32 = 2\na, b = b, a  # reference-differs",),
        ("B[i] = T.uint32(t) & 0xFFFFFF00  # reference-differs",),
        ("B[i] = T.float64(A[i]) * 0.1  # reference-differs\nA[i] = T.float64(A[i]) * 0.5",),
        ("left: T.int32 = 4\nfor r in range(left):  # reference-differs\n    left -= 1",),
    ],
)
def test_a_fault_is_reported_on_its_line_and_alone(case, tmp_path):
    text = text_of(*case)
    assert [(each.code, each.line) for each in errors(tmp_path / "k.py", text)] == marked(text)


@pytest.mark.parametrize(
    "case",
    [
        # What the caller has to see to.
        ("B[i] = A[i]", ANY, "n // 128"),
        ("B[t] = A[t]", ANY, 1),
        ("if i < n:\n    B[i] = A[i]", TWO, COVERING),
        ("if i < m:\n    B[i] = A[i] + A[i + 2]", TWO, "T.ceildiv(m, 128)"),
        (
            'R = T.alloc_shared((512,), "float32")\nfor j in range(t, n, 128):\n    R[j] = A[j]',
            ANY,
            1,
        ),
        (
            "assert n % 4 == 0\nfor j in range(t * 4, n, 512):\n"
            "    B[j : j + 4] = A[T.Ramp(j, 1, 4)]",
            ANY,
            1,
        ),
        ("assert n % 128 == 0\nB[i] = A[i]", ANY, COVERING),
        ("B[t] = A[t] * T.cuda.warp_sum(A[t])", ANY, 1, "n"),
        ("B[i] = A[i + k] + A[k - 2]",),
        ("B[i + k] = B[i]",),
        (
            "if t < width:\n    B[i // 128 * pitch + t] = A[t]",
            TWO + ", pitch: T.int32, width: T.int32",
            "T.ceildiv(width, 16)",
        ),
        ("if i < k:\n    B[i] = A[i]", FIXED, "T.ceildiv(k, 128)"),
        ("if t < k:\n    T.cuda.cta_sync()",),
        ("for r in range(k):\n    S[t] = A[i]\nB[i] = S[t]",),
        # What the data sees to.
        ("if A[i] > 0:\n    B[i + 1] = 0.0",),
        ("if A[i] > 0:\n    return 0\nB[i + 1] = 0.0",),
        ("for j in range(999):\n    if A[j % 256] > 0:\n        break\n    B[j] = 0.0",),
        ("S[T.int32(A[i])] = 1.0\nT.cuda.cta_sync()\nB[i] = S[t]",),
        ("S[t] = A[i]\nwhile A[0] > B[0]:\n    T.cuda.cta_sync()\nB[i] = S[127 - t]",),
        ("j: T.int32 = -1\nif A[i] > 0:\n    j = t\nif j >= 0:\n    B[i] = A[j]",),
        # The same value from several threads.
        ("B[i // 32] = T.cuda.warp_sum(A[i])",),
        ("B[i // 2] = A[i // 2]",),
        # What is not simulated.
        (
            'S[t] = A[i]\nT.cuda.func_call("f", "__device__ void f() { __syncthreads(); }")\n'
            "B[i] = S[127 - t]",
        ),
        ("S[t] = A[i]\nT.cuda.cluster_sync()\nB[i] = S[127 - t]",),
        ("for j in range(1000):\n    if j == 500:\n        S[t] = 0.0\nB[i] = S[t]",),
        (
            "for j in range(128):\n    if t == 0:\n        S[j] = 0.0\n"
            "T.cuda.cta_sync()\nB[i] = S[t]",
        ),
        ("if t < 0:\n    B[-1] = A[1 // (t - t)]",),
        ("B[i + 1] = 0.0  #tirx: ignore[data-race, out-of-bounds]",),
    ],
)
def test_what_may_be_right_is_not_reported(case, tmp_path):
    found = check(tmp_path / "k.py", text_of(*case))
    assert [str(each) for each in found if each.severity != "hint"] == []


@pytest.mark.parametrize(
    ("case", "title"),
    [
        (("B[i] = A[i]", ANY, COVERING), "if i < A.shape[0]:"),
        (("x = A[i - 1]\ny = x * x\nB[i] = y",), "if i - 1 >= 0:"),
        (("S[t] = A[i]\nif t > 0:\n    B[i] = S[t - 1]",), "barrier"),
        (
            ("for r in range(2):\n    S[t] = A[i]\n    T.cuda.cta_sync()\n    B[i] += S[127 - t]",),
            "barrier",
        ),
        (("total = 0.0\nfor r in range(4):\n    total = total + A[r]\nB[i] = total",), "mutable"),
        (("x: T.let = A[i]\nif x > 1:\n    x = T.float32(1)\nB[i] = x",), "mutable"),
        (("if t > 0:\n    x = A[i]\nelse:\n    x = B[i]\nB[i] = x",), "mutable"),
        (("größe = A[i]\nB[i] = ('é' and größ)",), "größe"),
        (("T.cuda.cta_synch()",), "cta_sync"),
        (("T.ptx.div.f32(B[i], A[i], 2.0)",), "div."),
        (('T.ptx["cvt.f32.s32"](B[i], t)',), "cvt.rn.f32.s32"),
        (("T.ptx.exp2.approx.f32(B[i], A[i])",), "ex2"),
        (("if t > 3:\n    return",), "Return 0"),
    ],
)
@pytest.mark.parametrize("indent", ["    ", "\t"])
def test_a_fix_removes_its_diagnostic(case, title, indent, tmp_path):
    text = text_of(*case).replace("    ", indent)
    (found,) = errors(tmp_path / "k.py", text)
    (fix,) = found.fixes
    assert title in fix.title
    assert errors(tmp_path / "k.py", fixed := apply(text, fix.edits)) == [], fixed


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_a_broken_kernel_gets_true_errors_and_is_never_called_clean(path, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    assert errors(path, path.read_text()) == []
    for number, text in enumerate(mutants(path, seed=1, count=10)):
        result = compare(tmp_path / f"mutant{number}.py", text)
        assert not result.unconfirmed, f"{result.unconfirmed[0]}\n{text}"
        assert not (result.findings and result.is_called_clean), f"{result.findings[0]}\n{text}"


def test_the_checker_foresees_most_of_what_the_simulator_finds(tmp_path):
    texts = list(mutants(ROOT / "tests" / "kernels" / "block_sums.py", seed=2, count=20))
    results = [compare(tmp_path / f"mutant{n}.py", text) for n, text in enumerate(texts)]
    faulty = [each for each in results if each.findings]
    assert len(faulty) >= 7 and all(each.foreseen for each in faulty)


@pytest.mark.parametrize("seed", range(400, 424))
def test_random_correct_programs_get_no_error(seed, tmp_path):
    text = Program(seed, on_device=seed % 2).tirx.replace("program[n]", "program")
    head = 'from tirx.script import tirx as T\nn = T.dynamic("n")\n'
    found = check(tmp_path / "k.py", head + text)
    assert {each.code for each in found if each.severity != "hint"} <= {"index-overflow"}


def test_compile_raises_what_is_sure_to_happen_unless_told_not_to():
    sure = kernel('A: T.Tensor((31,), "float32")', 'A[T.cuda.thread_idx("x")] = 0.0')
    assert "thread 31 of block 0" in failure(tirx.compile, sure).message
    assert failure(tirx.compile(sure, check=False), np.zeros(31, "f")).code == "out-of-bounds"
    body = 'A[T.cuda.block_idx("x") * 32 + T.cuda.lane_id()] = 1.0'
    ragged = kernel('A: T.Tensor((n,), "float32")', body, grid="T.ceildiv(n, 32)")
    tirx.compile(ragged)(a := np.zeros(64, "f"))
    assert a.all()
