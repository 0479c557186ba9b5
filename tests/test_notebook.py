"""The teaching notebooks and the magic, in a real IPython kernel."""

import re

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from support import ROOT, command
from tirx_jupyter.lab import copy_tour

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SAYS = {
    "01": ["error[bad-assignment]", "thread 232 of block 3"],
    "03": ["had to be rounded", "add.rn.f64"],
    "04": ["data-race", "True"],
    "05": ["`cheap_division` is the first stage that goes wrong"],
    "07": ["cache_read", "error[bad-schedule]"],
    "08": ["True", "has no K axis"],
    "09": ["TilePrimitiveDispatch", "data-race", "`factr` is not defined", "rank-mismatch"],
    "10": [
        "(0, 0, MBarrier(phase=0, arrivals=0, expected=128",
        "A[1, 208:224]",
        "with the 64-byte swizzle, but the copy on line 45 wrote it with the 128-byte swizzle",
        "C matches the expected result",
    ],
}


def executed(notebook, **options):
    where = {"metadata": {"path": ROOT / "notebooks"}}
    NotebookClient(notebook, timeout=120, resources=where, **options).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def text_of(outputs):
    parts = (
        [each.get("text", ""), *each.get("traceback", ()), *map(str, each.get("data", {}).values())]
        for each in outputs
    )
    return re.sub(r"\x1b\[[\d;]*m", "", "".join(text for part in parts for text in part))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_teaching_notebook_runs(path):
    text = "".join(map(text_of, executed(nbformat.read(path, as_version=4))))
    assert all(each in text for each in ["tirx-explorer", *SAYS.get(path.stem[:2], ())])


def test_the_magic_and_short_located_errors():
    good = '@T.function\ndef f(A: T.Tensor((2,), "int32")):\n    A[0] = 1\n'
    bad = good.replace("A[0]", "A[0, 1]")
    cells = [
        "%load_ext tirx_jupyter",
        f"%%tirx --device sim\n{good}",
        f"%%tirx\n{bad}{bad.replace('f(', 'g(')}",
        "print('f' in globals())",
        bad,
        "%%tirx --sise n=1\npass",
        "import tirx_jupyter\ntirx_jupyter.controls(3)",
    ]
    notebook = new_notebook(cells=list(map(new_code_cell, cells)))
    _, shown, both, kept, plain, misused, no_program = map(
        text_of, executed(notebook, allow_errors=True)
    )
    assert "tirx-explorer" in shown and "Simulated" in shown
    assert re.findall(r"--> Cell In\[3\]:(\d+)", both) == ["4", "3", "7", "6"]
    assert kept == "False\n"
    assert plain.startswith("error[rank-mismatch]") and plain.count("\n") < 10
    assert "--size" in misused and "a program is" in no_program
    assert "Traceback" not in both + plain + misused + no_program


def test_the_magic_says_what_to_do_with_a_bad_flag_or_no_values():
    jit = '@T.jit\ndef f(A: T.Tensor((N,), "int32"), *, N: T.constexpr):\n    A[0] = 1\n'
    again = "%%tirx --device sim  # a comment\n%time f.specialize(N=2)\nf.specialize(N=2)"
    flags = ["--sise n=1", "--arch hopper", "--device gpu", "--size n=3"]
    cells = ["%load_ext tirx_jupyter", f"%%tirx\n{jit}", f"%%tirx\n{jit.replace('= 1', '= x')}"]
    cells += [f"%%tirx\n{jit}", again, again, *(f"%%tirx {f}\nf.specialize(N=2)" for f in flags)]
    notebook = new_notebook(cells=list(map(new_code_cell, cells)))
    _, idle, wrong, _, first, second, *refused = map(text_of, executed(notebook, allow_errors=True))
    assert "`f.specialize(N=...)`" in idle and "`x` is not defined" in wrong
    assert "Simulated" in first and "Simulated" in second
    for said, flag, words in zip(
        refused, flags, ["--size", "sm_90", "cuda", "no size"], strict=True
    ):
        assert f"1 | %%tirx {flag}" in said and words in said
        assert "magic.py" not in said


def test_copying_the_tour_keeps_the_users_changes(tmp_path):
    copy_tour(tmp_path)
    (tour := tmp_path / "notebooks/01-tour.ipynb").write_text("mine")
    copy_tour(tmp_path)
    assert tour.read_text() == "mine"
    assert command("run", tmp_path / "examples/tuned/transpose.py").returncode == 0
