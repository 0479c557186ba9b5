"""Each quick fix is applied, and its result is checked again and run."""

import numpy as np
import pytest

import tirx
from lsp_client import edited, editor
from lsp_notebooks import open_notebook
from quick_fixes import (
    FIXED,
    OURS,
    UNFIXED,
    A,
    Case,
    assert_computes,
    assert_fixed,
    assert_only_advised,
    errors,
)
from support import failure, kernel
from tirx.ide.fixes import apply

ONLY_OURS = {
    "threadIdx": Case("B[t] = A[«threadIdx».x]", 'thread_idx("x")', A),
    "modifier-argument": Case('T.ptx.mul(B[t], A[t], 2, "«low»", "s32")', "mul.lo.s32", 2 * A),
    "modifier-subscript": Case('T.ptx.mul["«low»"].s32(B[t], A[t], 2)', "mul.lo.s32", 2 * A),
    "modifier-computed": Case(
        'T.ptx[f"mul.«low».{KIND}"](B[t], A[t], 2)', "mul.lo.s32", 2 * A, 'KIND = "s32"'
    ),
    "one-writer": Case("x = B[0]\nif t == 0:\n    B[0] = x + 1\nA[t] = x", "a barrier before", [1]),
}
HISTOGRAM = Case("B[A[t] // 1000] += 1")


@pytest.mark.parametrize("name", FIXED | ONLY_OURS)
def test_a_fix_gives_a_correct_kernel(name, tmp_path):
    assert_fixed((FIXED | ONLY_OURS)[name], OURS, tmp_path)


@pytest.mark.parametrize("name", UNFIXED)
def test_no_fix_is_offered_that_may_race_or_diverge(name, tmp_path):
    assert_only_advised(*UNFIXED[name], OURS, tmp_path)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"int32"), B: T.Tensor((128,), "int32"', '"itn32"), B: T.Tensor((128,), "itn32"'),
        ("A: T.Tensor", "A: T.Buffer"),
        ("T.function", "T.prim_func"),
    ],
)
def test_a_signature_is_fixed_in_the_files_own_name_for_the_language(right, wrong, tmp_path):
    def text(head):
        return Case("B[t] = A[t]").text(head).replace("T.", "Tx.").replace("as T", "as Tx")

    found, *_ = errors(tmp_path / "k.py", broken := text(OURS.replace(right, wrong)))
    assert apply(broken, found.fixes[0].edits) == text(OURS)


def test_an_argument_is_not_dropped_and_a_variable_is_no_barrier(tmp_path):
    (found,) = errors(tmp_path / "k.py", Case("__syncwarp(0xFFFF)").text(OURS))
    assert "T.cuda.warp_sync()" in found.help and not found.fixes
    (found,) = errors(tmp_path / "k.py", Case("B[t] = barrier").text(OURS))
    assert "cta_sync" not in str([found.help, found.fixes])


def test_a_build_outside_an_editor_gives_the_spelling_too():
    assert "T.cuda.cta_sync()" in failure(kernel, "", "T.cuda.syncthreads()").help


@pytest.mark.parametrize("update", ["A[t // 2] += 1", "if t > A[0]:\n    A[0] = t"])
def test_a_run_advises_an_atomic(update):
    program = kernel('A: T.Tensor((32,), "int32")', f't = T.cuda.thread_idx("x")\n{update}')
    (found,) = tirx.run(program, np.full(32, -1, np.int32), device="sim").findings
    assert "atomic" in found.help and "cta_sync" not in found.help


def fixed_in(client, found, uri=None):
    params = {"range": found["range"], "context": {"diagnostics": [found]}}
    uri = uri or client.uri()
    (action,) = client.request("textDocument/codeAction", {"textDocument": {"uri": uri}} | params)
    return edited(client.text, action["edit"]["changes"][uri])


def test_spelling_is_fixed_without_trust(tmp_path):
    with editor(tmp_path, options={"managesTrust": True}) as client:
        for name in "keyword", "under-cuda", "modifier", "type-attribute":
            (found,) = client.edit(FIXED[name].text(OURS))
            assert client.edit(fixed_in(client, found)) == []


def test_a_race_is_fixed_after_a_run_and_on_a_cells_last_line(tmp_path):
    def has_error(found):
        return any(each["severity"] == 1 for each in found)

    with editor(tmp_path, "--trust") as client:
        document = client.type(HISTOGRAM.text(OURS))
        assert not has_error(client.diagnostics(document))
        client.send("tirx/explore", {"uri": client.uri(), "line": 3, "run": True}, id="run")
        (found,) = (f for f in client.diagnostics(document, has_error) if f["severity"] == 1)
        (tmp_path / "run.py").write_text(fixed_in(client, found))
        assert_computes(tmp_path / "run.py", [64])

        text, _, rest = FIXED["tree"].text(OURS).partition("\n    if t == 0")
        imports, _, client.text = text.partition("\n")
        cells = open_notebook(client, "book.ipynb", [imports, client.text, "print(kernel)"])
        (found,) = client.diagnostics({"uri": cells[1]}, has_error)
        cell = fixed_in(client, found, cells[1])
        (tmp_path / "cell.py").write_text(f"{imports}\n{cell}\n    if t == 0{rest}")
        assert_computes(tmp_path / "cell.py", FIXED["tree"].want)


def test_a_helper_module_is_fixed_only_as_it_was_built(tmp_path):
    helper = "from tirx.script import tirx as T\n@T.inline\ndef count(B):\n    B[0] += 1\n"
    (tmp_path / "counts.py").write_text(helper)
    with editor(tmp_path, "--trust") as client:
        text = Case("count(B)", before="from counts import count").text(OURS)
        (found,) = client.edit(text, until=bool)
        asked = {"range": found["range"], "context": {"diagnostics": [found]}}
        (action,) = client.ask("codeAction", **asked)
        client.type(f"# not saved\n{helper}", "counts.py")
        assert client.ask("codeAction", **asked) == []
    edits = action["edit"]["changes"][client.uri("counts.py")]
    (tmp_path / "counts.py").write_text(edited(helper, edits))
    (tmp_path / "k.py").write_text(text)
    assert_computes(tmp_path / "k.py", [64])
