"""The `tirx` command, run as a user runs it."""

import json

import numpy as np
import pytest

from support import EXAMPLES, FRONT_ENDS, TRANSPOSE, TUNED, command
from tirx.driver.samples import Sample

KERNEL = """\
from tvm_tirx.script import tirx as T
n = T.dynamic("n")
@T.function
def fill(A: T.Tensor((n,), "int32")):
    # größe
    for i in range(n):
        A[i] = i
"""
BROKEN = KERNEL.replace("A[i] = i", "größe = 1; A[i, 0] = i")


def checked(folder, *paths):
    done = command("check", "--format", "json", *paths, cwd=folder)
    return done.returncode, json.loads(done.stdout)


def test_the_examples_are_clean():
    done = command("check", "examples")
    count = len([*EXAMPLES, *TUNED, *FRONT_ENDS, TRANSPOSE])
    assert done.returncode == 0 and done.stdout.startswith(f"No errors in {count} files with")


def test_the_summary_tells_checked_from_partly_checked_and_strict_fails_on_that(tmp_path):
    (tmp_path / "whole.py").write_text(KERNEL, "utf-8")
    (tmp_path / "part.py").write_text(KERNEL.replace("A[i] = i", "A[A[i]] = i"), "utf-8")
    whole = command("check", "--strict", "whole.py", cwd=tmp_path)
    assert whole.returncode == 0 and whole.stdout.endswith("Everything was checked.\n")
    lenient = command("check", ".", cwd=tmp_path)
    assert lenient.returncode == 0 and "1 file was only partly checked" in lenient.stdout
    strict = command("check", "--strict", ".", cwd=tmp_path)
    assert strict.returncode == 1 and "hint[not-checked]" in strict.stdout


def test_an_error_as_a_code_frame_and_as_json(tmp_path):
    (tmp_path / "[red]k.py").write_text(BROKEN, "utf-8")
    assert command("check", ".", cwd=tmp_path).stdout.startswith(
        "error[rank-mismatch]: `A` has 1 axis but is given 2 indices\n"
        "  --> [red]k.py:7:20\n"
        " 7 |         größe = 1; A[i, 0] = i\n"
        "   |                    ^^^^^^^^^^^\n"
    )
    status, (item,) = checked(tmp_path, ".")
    assert status == 1 and item == {
        "path": "[red]k.py",
        "line": 7,
        "column": 20,
        "end_line": 7,
        "end_column": 31,
        "severity": "error",
        "code": "rank-mismatch",
        "message": "`A` has 1 axis but is given 2 indices",
    }


def test_each_function_is_checked_and_follow_on_errors_are_dropped(tmp_path):
    second = KERNEL.split("\n", 2)[2].replace("fill", "other").replace("= i\n", "= j\n")
    (tmp_path / "k.py").write_text(BROKEN + "print(fill)\n" + second, "utf-8")
    assert [item["code"] for item in checked(tmp_path, "k.py")[1]] == [
        "rank-mismatch",
        "undefined-name",
    ]


def test_what_is_real_but_unsupported_is_not_an_error(tmp_path):
    (tmp_path / "k.py").write_text(
        KERNEL.replace("= i\n", "= T.vscale()\n").replace("tvm_tirx", "tirx"), "utf-8"
    )
    status, (item,) = checked(tmp_path, "k.py")
    assert (status, item["severity"], item["code"]) == (0, "info", "not-analysed")


def test_a_file_that_prints_or_dies_costs_one_diagnostic_and_others_are_not_run(tmp_path):
    (tmp_path / "a.py").write_text(
        "T = print('[') or __import__('os')._exit(3)\n" + KERNEL, "utf-8"
    )
    (tmp_path / "b.py").write_text(BROKEN, "utf-8")
    (tmp_path / "c.py").write_text("open('witness', 'w')")
    found = [(item["path"], item["code"], item["line"]) for item in checked(tmp_path, ".")[1]]
    assert found == [("a.py", "not-finished", 1), ("b.py", "rank-mismatch", 7)]
    assert not (tmp_path / "witness").exists()


def test_a_file_can_import_its_neighbours(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "fills.py").write_text(KERNEL, "utf-8")
    (tmp_path / "k.py").write_text("from lib.fills import fill\n")
    assert "A[i] = i" in command("emit", tmp_path / "k.py", "--to", "c").stdout


@pytest.mark.parametrize("path", EXAMPLES + FRONT_ENDS, ids=lambda path: path.stem)
def test_run_compares_with_the_example(path):
    done = command("run", path, "--device", "sim")
    assert done.returncode == 0 and "matches the" in done.stdout and "Simulated in" in done.stdout


def test_run_reports_a_wrong_result_and_a_finding(tmp_path):
    example = (
        "import numpy as np\ndef example(rng):\n    return [np.zeros(3, 'int32')], {0: [0, 1, 5]}\n"
    )
    (tmp_path / "k.py").write_text(KERNEL + example, "utf-8")
    done = command("run", "k.py", cwd=tmp_path)
    assert done.returncode == 1 and "differs in 1 of 3" in done.stdout
    (tmp_path / "k.py").write_text(KERNEL.replace("A[i]", "A[i + 1]"), "utf-8")
    done = command("run", "k.py::fill", "--size", "n=7", "--device", "sim", cwd=tmp_path)
    assert done.returncode == 1 and "`A[7]`, and `A` has 7 elements" in done.stdout


def test_an_emitted_stage_is_a_file_that_compiles_to_the_same_code(tmp_path):
    stage = command("emit", "examples/softmax.py", "--to", "split_host_device").stdout
    (tmp_path / "stage.py").write_text(stage)
    direct = command("emit", "examples/softmax.py", "--to", "cuda").stdout
    assert "softmax_kernel" in direct
    assert command("emit", tmp_path / "stage.py", "--to", "cuda").stdout == direct
    assert (
        ".target sm_80"
        in command("emit", "examples/ptx_add.py", "--to", "ptx", "--arch", "sm_80").stdout
    )


def test_explore_in_the_terminal():
    done = command("explore", "examples/tiled_matmul.py", "--device", "sim")
    assert done.returncode == 0
    for piece in ("T.fma(a_tile[y * 16 + 15]", "PTX beside source", "bar.sync", "matches the"):
        assert piece in done.stdout


@pytest.mark.parametrize("device", ["sim", pytest.param("cpu", marks=pytest.mark.native)])
@pytest.mark.parametrize("flags", [(), ("-o", "page.html")])
def test_explore_gives_a_fault_once_whether_or_not_the_device_notices_it(tmp_path, device, flags):
    (tmp_path / "k.py").write_text(
        "from tirx.script import tirx as T\n"
        "@T.function\n"
        'def kernel(A: T.Tensor((1,), "float32")):\n'
        '    unset = T.alloc_local((4,), "float32")\n'
        "    A[0] = unset[1]\n"
    )
    done = command("explore", "k.py", "--device", device, *flags, cwd=tmp_path)
    assert done.returncode == 1 and done.stdout.count("error[uninitialized-read]") == 1


@pytest.mark.parametrize(
    ("dtype", "got", "want"),
    [("uint32", 2**32 - 2, 2**32 - 1), ("int64", 2**62, 2**62 + 1), ("float64", 1.0, 1 + 1e-12)],
)
def test_a_mismatch_is_written_with_the_digits_that_differ(dtype, got, want):
    sample = Sample([np.array([got], dtype)], "", {0: np.array([want], dtype)}, rtol=0, atol=0)
    assert sample.mismatch(0).endswith(f"it is {got}, not {want}")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("check missing.py", "no file or folder"),
        ("run missing.py", "cannot read"),
        ("run examples/softmax.py::softmx", "did you mean `softmax`?"),
        ("emit examples/softmax.py --to flaten", "did you mean `flatten`?"),
        ("emit examples/softmax.py --to ptx --arch hopper", "not an architecture"),
        ("run examples/softmax.py --size rows", "NAME=NUMBER"),
        ("explore examples/ptx_add.py -o README.md/page.html", "cannot write"),
    ],
)
def test_misuse_has_status_2_and_says_why(args, words):
    done = command(*args.split())
    assert done.returncode == 2 and words in done.stderr and not done.stdout
