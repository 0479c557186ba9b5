"""Quick fixes in files for Apache TVM: each result is built by TVM again, checked and run."""

from importlib.metadata import version

import pytest

from lsp_client import edited, editor
from quick_fixes import APACHE_TVM, FIXED, UNFIXED, Case, assert_fixed, assert_only_advised, errors

pytestmark = pytest.mark.tvm


@pytest.mark.parametrize("name", FIXED)
def test_a_fix_gives_a_correct_kernel(name, tmp_path):
    """Before 0.27, `T.ptx` has functions of its own, so no fix may write an instruction."""
    case = FIXED[name]
    if version("apache-tvm").startswith("0.26") and ("ptx" in case.body or "red." in case.title):
        found = errors(tmp_path / "k.py", case.text(APACHE_TVM))
        assert found and not any(each.fixes for each in found)
    else:
        assert_fixed(case, APACHE_TVM, tmp_path)


@pytest.mark.parametrize("name", UNFIXED)
def test_no_fix_is_offered_that_may_race_or_diverge(name, tmp_path):
    assert_only_advised(*UNFIXED[name], APACHE_TVM, tmp_path)


@pytest.mark.parametrize("written", ["threadIdx.x", 'T.cuda.thread_idx("x")'])
def test_a_thread_is_named_in_tvms_own_way(written, tmp_path):
    (found,) = errors(tmp_path / "k.py", Case(f"B[t] = {written}").text(APACHE_TVM))
    assert "T.thread_id(" in found.help and not found.fixes


@pytest.mark.newer_tvm
def test_spelling_is_fixed_without_trust(tmp_path):
    with editor(tmp_path, options={"managesTrust": True}) as client:
        for name in "keyword", "under-cuda", "modifier":
            (found,) = client.edit(FIXED[name].text(APACHE_TVM))
            (action,) = client.ask("codeAction", range=found["range"], context={"diagnostics": []})
            assert client.edit(edited(client.text, action["edit"]["changes"][client.uri()])) == []
