"""A clean answer is earned: a fault is found, or the line says why it was not checked."""

import numpy as np
import pytest

import tirx
from mutants import check
from support import kernel
from test_checks import ANY, COVERING, FIXED, HUGE, MATRIX, marked, text_of
from tirx.engines import compilation_of

COUNTED = 'A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32"), k: T.int32'
LONG = 'A: T.Tensor((1 << 30,), "float32"), B: T.Tensor((1 << 30,), "float32")'
SOME = 'A: T.Tensor((1 << 16,), "float32"), B: T.Tensor((1 << 16,), "float32")'
TURN = "T.cuda.cta_sync()\n    x = S[127 - t]\n    T.cuda.cta_sync()\n    S[t] = x"
WGMMA = "T.ptx.wgmma.fence.sync.aligned()"
RAW = 'T.cuda.func_call("f", "__device__ void f() { __syncthreads(); }")'


def said(case, tmp_path):
    text = text_of(*case)
    found = check(tmp_path / "k.py", text)
    shown = [each for each in found if each.severity == "error" or each.leaves_unchecked]
    return text, sorted(shown, key=lambda each: each.line)


@pytest.mark.parametrize(
    "case",
    [
        # After long loops, and in the middle of them.
        (f"S[t] = 0.0\nfor r in range(9999):\n    {TURN}\nB[i] = S[t ^ 1]  # data-race",),
        (
            f"S[t] = 0.0\nr: T.int32 = 9999\nwhile r > 0:\n    {TURN}\n    r -= 1\n"
            "B[i + 1 + r] = S[t]  # out-of-bounds",
        ),
        (
            f"S[t] = 0.0\nj: T.int32 = 0\nfor r in range(5001):\n    {TURN}\n    j = 1 - j\n"
            "B[i + j] = S[t]  # out-of-bounds",
        ),
        (
            f"S[t] = 0.0\nj: T.int32 = 1\nwhile j != 0:\n    {TURN}\n    j = j * 5 + 1\n"
            "S[t] = A[i]\nB[i] = S[t ^ 1]  # data-race",
        ),
        ("for r in range(1000):\n    if r == 500:\n        B[i + 1] = 0.0  # out-of-bounds",),
        ("for r in range(1000):\n    B[i] += A[r * (999 - r) // 970]  # out-of-bounds",),
        (
            "for r in range(200):\n    S[t] = A[i]\n    if r != 77:\n        T.cuda.cta_sync()\n"
            "    B[i] += S[127 - t]  # data-race\n    T.cuda.cta_sync()",
        ),
        # In large grids and tensors.
        ("B[i] = B[i + 1 - i // (1 << 29) * 2]  # data-race", LONG, 1 << 23),
        ("B[i // 4096, i % 4096 // 2] = A[i // 4096, i % 4096]  # data-race", HUGE, 4096 * 32),
        ("B[i if i != 30000 else 50000] = A[i]  # data-race", SOME, 512),
        ("if i // 128 == 300:\n    S[t + 1] = 0.0  # out-of-bounds", SOME, 512),
        ("for j in range(i, 1 << 16, 3 * 128):\n    B[j] += 1.0  # data-race", SOME, 4),
        ("assert t < 4, f'{A[0]}'  # assertion-failed",),
        ("assert t < 64  # assertion-failed", ANY, COVERING),
        # After, and beside, what is not simulated.
        (f"S[t] = A[i]\n{WGMMA}\nB[i] = S[127 - t]  # data-race",),
        (f"if t < 128:\n    {RAW}\nS[t] = A[i]\nB[i] = S[127 - t]  # data-race",),
        # With the sizes and arguments that the program allows.
        ("if i * 2 < n:\n    B[i * 2 + 1] = 0.0  # out-of-bounds", ANY, "T.ceildiv(n, 256)"),
        ("for j in range(t * 4, n, 512):\n    B[j : j + 4] = 0.0  # out-of-bounds", ANY, 1),
        ("for j in range(t, n, 128):\n    S[j] = A[j]  # out-of-bounds", ANY, 1),
        ("assert n % 384 == 0 and n > 5000\nB[i + 1] = 0.0  # out-of-bounds", ANY, "n // 128"),
        ("assert n <= 200\nif t < n - 72:\n    S[t + 1] = 0.0  # out-of-bounds", ANY, 1),
        ("assert m == 2 * n\nif t == 0:\n    B[n - 1, 2 * n] = 0.0  # out-of-bounds", MATRIX, 1),
        ("assert 0 <= k and k <= 8\nif i < 249:\n    B[i] = A[i + k]  # out-of-bounds",),
        ("assert k <= n\nif i <= k:\n    B[i] = 0.0  # out-of-bounds", COUNTED, "k // 128 + 1"),
        ("S[t] = A[i]\nB[i] = S[(t + k) % 128]  # data-race",),
        # Behind another error.
        ("j: T.int32\nx = A[j]  # uninitialized-read\nB[i] = x\nA[i + 1] = 0.0  # out-of-bounds",),
        ("if t > 127:\n    return  # unsupported-syntax\nB[i + 1] = 0.0  # out-of-bounds",),
        ("if T.constexpr(nope):  # undefined-name\n    pass\nB[i + 1] = 0.0  # out-of-bounds",),
        (
            "B[i + 1] = 0.0  # out-of-bounds",
            FIXED + ', C: T.Tensor((1,), "flat")  # type-mismatch\n',
        ),
        (
            "if t < 32:\n    T.ptx.bar.sync(1, 64)  # deadlock\nelse:\n    T.cuda.cta_sync()\n"
            "B[i + 1] = 0.0  # out-of-bounds",
        ),
    ],
)
def test_a_fault_that_needs_no_data_is_found(case, tmp_path):
    text, found = said(case, tmp_path)
    assert [(each.code, each.line) for each in found if each.severity == "error"] == marked(text)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (("B[i] = A[T.int32(A[i])]  # not-checked",), "bounds and alignment: it depends on"),
        (("B[T.int32(A[i]) % 256] = 1.0  # not-checked",), "races: it depends on"),
        (("if A[i] > 0:\n    B[i + 1] = 1.0  # not-checked",), "whether it runs depends on"),
        (("if A[i] > 0:\n    T.cuda.cta_sync()  # not-checked",), "divergence"),
        (("B[i] = T.float32(t // T.int32(A[i]))  # not-checked",), "the divisor"),
        (("B[i] = A[T.int32(A[i]) * 96 % 250]  # not-checked",), "bounds"),
        (
            ("x: T.float32\nif A[i] > 0:\n    x = 1.0\nB[i] = x  # not-checked",),
            "unwritten elements",
        ),
        (("while T.cuda.atomic_add(A.data, 0.0) == 0:  # not-checked\n    pass",), "deadlock"),
        (("while t >= 0:  # not-checked\n    pass",), "budget"),
        (
            ("j = T.int32(A[i])\nT.assume(j >= 0 and j < 256)  # not-checked\nB[i] = A[j]",),
            "on trust",
        ),
        (("assert A[i] > 0  # not-checked",), "only a run has"),
        (("B[i] = A[i + k]  # not-checked",), "only for some sizes and arguments"),
        (("B[t] = 0.0  # not-checked", ANY, 1), "with `n` = 8"),
        (("if n > 1 << 20:\n    S[t + 1] = 0.0  # not-checked", ANY, 1), "were tried comes here"),
        (("T.assume(n % 128 == 0)  # not-checked\nB[i] = A[i]", ANY, COVERING), "on trust"),
        (("if i < n:\n    B[i] = A[i * i % n]  # not-checked", ANY, COVERING), "not all need be"),
        (
            (
                "for j in range(1, n):\n    S[t] = 0.0\nif t == 0:\n    B[0] = S[0]  # not-checked",
                ANY,
                1,
            ),
            "with `n` = 1",
        ),
        ((f"{RAW}  # not-checked",), "cannot simulate CUDA C++"),
        (("B[i if i != 1 << 29 else 0] = 0.0  # not-checked", LONG, 1 << 23), "edges of the grid"),
        (
            ("for r in range(1 << 24):\n    if r == 999:\n        S[t + 1] = 0.0  # not-checked",),
            "tried",
        ),
    ],
)
def test_what_is_left_out_has_a_hint_with_the_reason(case, reason, tmp_path):
    text, found = said(case, tmp_path)
    assert [(each.code, each.line) for each in found] == marked(text)
    assert reason in found[0].message


@pytest.mark.parametrize(
    "case",
    [
        ("if i < n:\n    B[i] = A[i]", ANY, COVERING),
        ("if i < n:\n    B[i] = A[i + 1] if i + 1 < n else 0.0", ANY, COVERING),
        ("ok = i < n\nif ok:\n    B[i] = A[n - 1 - i]", ANY, COVERING),
        ("assert n % 128 == 0\nB[i] = A[i]", ANY, COVERING),
        ("j: T.int32 = i\nwhile j < n:\n    B[j] = A[j]\n    j += 512", ANY, 4),
        ("if i < n * m:\n    B[i // m, i % m] = 0.0", MATRIX, "T.ceildiv(n * m, 128)"),
        ("B[i] = A[i]", LONG, 1 << 23),
        ("for j in range(i, 1 << 30, 528 * 128):\n    B[j] += 1.0", LONG, 528),
        ("B[i // 4096, i % 4096] = 0.0", HUGE, 4096 * 32),
        (
            "b = T.cuda.block_idx('x')\nfor r in range(128):\n"
            "    B[(b // 256 * 8 + b % 8) * 128 + r, b % 256 // 8 * 128 + t] = 0.0",
            HUGE,
            1024,
        ),
        ("b = T.cuda.block_idx('x')\nB[b // 32, b % 32 * 128 + t] = 0.0", HUGE, 4096 * 32),
        ("B[i] = A[T.int32(A[i]) & 255]",),
        ("if A[i] > 0:\n    B[i] = 1.0",),
        ("x: T.float32\nif A[i] > 0:\n    x = 1.0\nelse:\n    x = 2.0\nB[i] = x",),
        ("S[t] = A[i]\nT.cuda.cta_sync()\nif t >= 100:\n    return 0\nB[i] = S[127 - t]",),
        (f"S[t] = 0.0\nfor r in range(1 << 20):\n    {TURN}\nB[i] = S[t]",),
    ],
)
def test_an_ordinary_kernel_is_fully_checked(case, tmp_path):
    assert list(map(str, said(case, tmp_path)[1])) == []


def test_a_parallel_loop_is_clean_only_if_its_iterations_are_apart(tmp_path):
    text = (
        "from tirx.script import tirx as T\n@T.function\n"
        'def f(A: T.Tensor((64,), "int32")):\n    for i in T.parallel(8):\n'
        "        for j in range(8):\n            A[i * {} + j] += 1\n"
    )
    assert check(tmp_path / "k.py", text.format(8)) == []
    assert [each.code for each in check(tmp_path / "k.py", text.format(7))] == ["not-checked"]


def test_a_grid_that_a_size_can_make_too_tall_is_not_called_clean(tmp_path):
    text = text_of("S[t] = 0.0", MATRIX, "(1, n)")
    assert [(each.code, each.line) for each in check(tmp_path / "k.py", text)] == [
        ("not-checked", 5)
    ]
    bounded = text.replace("    T.device_entry", "    assert n <= 65535\n    T.device_entry")
    assert check(tmp_path / "k.py", bounded) == []


def test_the_shared_limit_is_the_targets(tmp_path):
    text = text_of('D = T.alloc_shared((120 * 256,), "float32", scope="shared.dyn")')
    assert check(tmp_path / "k.py", text, arch="sm_80") == []
    (found,) = check(tmp_path / "k.py", text, arch="sm_86")
    assert found.code == "launch-limit" and "on sm_86 it can have 101,376" in found.message


def test_a_bulk_copy_has_no_bank_conflicts_in_a_hint_or_in_a_profile():
    program = kernel(
        'A: T.Tensor((1024,), "float32")',
        """
        S = T.alloc_shared((1024,), "float32", align=16)
        for j in range(T.cuda.thread_idx("x"), 1024, 32):
            S[j] = 1.0
        T.ptx["fence.proxy.async"]()
        T.cuda.cta_sync()
        if T.cuda.thread_idx("x") == 0:
            T.ptx["cp.async.bulk.global.shared::cta.bulk_group"](A.data, S.data, 4096)
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)
        """,
    )
    assert compilation_of(program).faults(hints=True) == []
    profile = tirx.run(program, np.zeros(1024, "f"), device="sim", profile=True).profile
    assert sum(line.shared_requests for line in profile) == 32
    assert not any(line.bank_conflicts for line in profile)
