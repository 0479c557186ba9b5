"""Which engine a file gets, and what happens when that engine cannot be used."""

import json
import os

import pytest

from support import ROOT, TRANSPOSE, command
from tirx.ide import Document, Supervisor, has_tvmscript
from tirx.script.dialects import APACHE_TVM, NATIVE, REFERENCE_LANGUAGE, dialect_of

TEXT = TRANSPOSE.read_text()


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("from tirx.script import tirx as T", NATIVE),
        ("from tvm.script import tir as T", NATIVE),
        ("import tvm\nfrom tvm import te", NATIVE),
        ("from tvm_tirx.script import tirx as T", REFERENCE_LANGUAGE),
        ("from tvm.script import tirx as T", APACHE_TVM),
        ("import tirx\nfrom tvm.script import (\n    ir as I,\n    tirx as T,\n)", APACHE_TVM),
        ("import numpy, tvm.s_tir", APACHE_TVM),
        ("import tvm\nT = tvm.script.tirx\ndef half_typed(", APACHE_TVM),
        ("def make():\n    import tirx_kernels.tirx_lite as txl", APACHE_TVM),
        ('import tvm\n"""\nfrom tvm.script import tirx as T\n"""  # tvm.tirx', NATIVE),
    ],
)
def test_imports_choose_the_dialect(tmp_path, text, dialect):
    assert dialect_of(str(tmp_path / "k.py"), text) is dialect


def test_helper_modules_choose_it_too_and_may_import_each_other(tmp_path):
    (tmp_path / "first.py").write_text("import second\n")
    (tmp_path / "second.py").write_text("import first\n")
    path, text = str(tmp_path / "k.py"), "from first import T\n"
    assert dialect_of(path, text) is NATIVE
    (tmp_path / "second.py").write_text("import first\nfrom tvm.script import tirx as T\n")
    os.utime(tmp_path / "second.py", (1, 1))
    assert dialect_of(path, text) is APACHE_TVM


def test_a_traced_kernel_is_tvmscript():
    assert has_tvmscript("import tirx_kernels.tirx_lite as K\n@K.kernel(warps=1)\ndef f(): pass")


def stand_in(folder, source):
    """An environment in which `import tvm` runs `source`."""
    (package := folder / "site" / "tvm").mkdir(parents=True)
    (package / "__init__.py").write_text(source)
    return os.environ | {"PYTHONPATH": str(folder / "site")}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ('__version__ = "0.31.0"', "0.31.0 is a version that TIRx Studio does not know"),
        ('raise OSError("libtvm.so is missing")', "cannot be imported (libtvm.so is missing)"),
        ("import os; os.abort()", "importing `tvm` ended the process"),
    ],
)
def test_a_tvm_that_cannot_be_used_costs_one_note(tmp_path, source, words):
    (tmp_path / "a.py").write_text(TEXT)
    (tmp_path / "b.py").write_text(
        (ROOT / "examples/softmax.py").read_text().replace("/ total", "/ x")
    )
    done = command(
        "check", "a.py", "b.py", "--format", "json", cwd=tmp_path, env=stand_in(tmp_path, source)
    )
    note, ours = json.loads(done.stdout)
    assert (note["code"], note["severity"], note["line"]) == ("not-analysed", "info", 4)
    assert words in note["message"] and ours["code"] == "undefined-name"


def test_a_tvm_that_hangs_on_import_costs_one_note(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", stand_in(tmp_path, "while True: pass")["PYTHONPATH"])
    supervisor = Supervisor(1)
    try:
        (note,) = supervisor.check(Document(str(tmp_path / "k.py"), TEXT))
    finally:
        supervisor.close()
    assert note.code == "not-analysed" and "still running after 3 s" in note.message
