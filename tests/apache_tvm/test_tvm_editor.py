"""Files for Apache TVM in the language server, and the magic."""

import json

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from lsp_client import editor, position
from support import TRANSPOSE
from tirx.ide import Document, Supervisor
from tvm_support import IMPORTS, kernel, line_of

pytestmark = pytest.mark.tvm
TEXT = TRANSPOSE.read_text()
OURS = """\
from tirx.script import tirx as T
@T.function
def f(A: T.Tensor((1,), "int32")):
    A[0] = x
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with editor(tmp_path_factory.mktemp("tvm"), "--trust", options={"showsEngine": True}) as client:
        yield client


def codes(found):
    return [each["code"] for each in found if each["severity"] == 1]


def labels(server, typed):
    server.type(f"{TEXT[: TEXT.index('    T.cuda.cta_sync')]}    {typed}")
    end = {"line": server.text.count("\n"), "character": 4 + len(typed)}
    return {each["label"] for each in server.ask("completion", position=end)}, end


def test_squiggles_come_and_go_and_the_engine_is_named(server):
    assert codes(server.edit(TEXT.replace("tile[col, row]", "tile[col, rw]"))) == ["undefined-name"]
    racy = TEXT.replace("    T.cuda.cta_sync()\n", "")
    (race,) = (each for each in server.edit(racy, until=codes) if each["severity"] == 1)
    assert race["code"] == "data-race"
    assert codes(server.edit(TEXT)) == []
    assert codes(server.edit(OURS, "ours.py")) == ["undefined-name"]
    named = [each["params"] for each in server.others if each.get("method") == "tirx/engine"]
    engines = {each["uris"][0].rpartition("/")[2]: each["engine"] for each in named}
    assert engines["k.py"].startswith("Apache TVM 0.2") and engines["ours.py"].startswith("TIRx")


def test_hover_definition_and_lenses(server):
    layout = '"float32", layout=TileLayout(S[(TILE, TILE) : (36, 1)]))'
    text = TEXT.replace('(TILE, TILE), "float32")', f"(TILE, TILE), {layout}")
    server.edit(text.replace("import numpy as np", "from tvm.tirx.layout import S, TileLayout"))

    def hover(marker, shift=0):
        return server.ask("hover", marker, shift)["contents"]["value"]

    assert all(w in hover("tile[:, :]") for w in ("float32[32, 32]", "shared memory", "(36, 1)"))
    assert "global memory" in hover("A[y * TILE")
    assert "from 0 to 127" in hover("+ t)", 2) and "int32" in hover("+ t)", 2)
    assert "THREADS = 128" in hover("THREADS])")
    assert all(w in hover("Tx.cta.copy", 8) for w in ("Lowers to", "In CUDA", "threadIdx"))
    assert "template" not in hover("Tx.cta.copy", 8)  # a helper's source is left out
    assert "B_ptr[" in hover("= tile[col, row]")
    assert "registers" in hover("kernel(A")
    for use, defined in (("tile[:, :]", "tile = T."), ("put_turned(B, tile, y", "put_turned(B")):
        assert server.ask("definition", use)["range"]["start"] == position(server.text, defined)
    assert [each["command"]["title"] for each in server.ask("codeLens")] == [
        "Lowering",
        "PTX",
        "Run",
    ]

    server.edit(TEXT)
    where = {"uri": server.uri(), "line": line_of(TEXT, "def kernel"), "run": True}
    data = server.request("tirx/explore", where)["data"]
    assert data["run"]["passed"] and "matches" in json.dumps(data["run"])
    assert [each["title"] for each in data["code"]] == ["CUDA", "PTX", "SASS"]


def test_completion_and_signatures_are_tvms_own(server):
    names, _ = labels(server, "T.")
    assert {"prim_func", "cta_id", "SMEMPool"} <= names and "function" not in names
    assert {"copy", "gemm_async"} <= labels(server, "Tx.cta.")[0]
    assert {"tcgen05", "mbarrier"} <= labels(server, "T.ptx.")[0]
    assert "alloc" in labels(server, "T.ptx.tcgen05.")[0]
    _, end = labels(server, "T.alloc_buffer((4,), ")
    (signature,) = server.ask("signatureHelp", position=end)["signatures"]
    assert signature["label"].startswith("T.alloc_buffer(shape, dtype")
    assert signature["activeParameter"] == 1


@pytest.mark.newer_tvm
def test_its_table_of_instructions(server):
    assert "redux_sync" in labels(server, "T.ptx.")[0]
    assert labels(server, "T.ptx.popc.")[0] == {"b32", "b64"}
    assert "global" in labels(server, 'T.ptx["ld.')[0]
    _, end = labels(server, "T.ptx.add.rn.f32(x, ")
    assert "(d, a, b)" in server.ask("signatureHelp", position=end)["signatures"][0]["label"]
    server.edit(IMPORTS + kernel("T.ptx.add.rn.f32(A[t], A[t], A[t])"))
    said = server.ask("hover", "add.rn")["contents"]["value"]
    assert "T.ptx.add.rn.f32(d, a, b)" in said and "tvm_builtin_ptx_add" in said


def test_an_edit_parses_only_the_kernels_that_it_can_change(tmp_path):
    log, path = tmp_path / "log", str(tmp_path / "k.py")
    helper = f"def parsed(name):\n    open({str(log)!r}, 'a').write(name)\n    return 0\n"
    factory = "def make(n):\n" + kernel("A[t] = parsed('c') + n").replace("\n", "\n    ")
    text = (
        f"{IMPORTS}from sizes import K\nN = 1\n{helper}"
        + kernel("A[t] = parsed('a') + N", name="one")
        + kernel("A[t] = parsed('b') + K", name="two")
        + f"{factory}return kernel\nthree = make(2)\n"
    )
    (tmp_path / "sizes.py").write_text("K = 1\n")
    supervisor = Supervisor(60)

    def parsed(text):
        log.write_text("")
        problems = supervisor.ask("build", Document(path, text)).problems
        return log.read_text(), [each.code for each in problems]

    try:
        assert parsed(text) == ("abc", [])
        assert parsed("# Every line moves.\n" + text) == ("", [])
        assert parsed(broken := text.replace("+ K", "+ K + oops")) == ("b", ["undefined-name"])
        assert parsed(broken + "\n") == ("", ["undefined-name"])
        assert parsed(text := text.replace("N = 1", "N = 2")) == ("ab", [])
        assert parsed(text := text.replace("make(2)", "make(3)")) == ("c", [])
        (tmp_path / "sizes.py").write_text("K = None\n")
        assert parsed(text)[1] != []
    finally:
        supervisor.close()


def test_a_package_whose_helper_and_unused_code_lack_a_module(tmp_path):
    (package := tmp_path / "src/ops").mkdir(parents=True)
    (package / "__init__.py").write_text("from .k import kernel\n")
    (package / "sizes.py").write_text("import absent\nON = absent.on()\nFAR = 1000\n")
    head = f"{IMPORTS}import absent\nfrom .sizes import FAR, ON\n"
    supervisor = Supervisor(60)

    def found(body):
        text = f"{head}def far(x=0):\n    return absent.f(ON) if x else FAR\n{kernel(body)}"
        return [each.code for each in supervisor.check(Document(str(package / "k.py"), text))]

    try:
        assert found("A[t + far()] = 0") == ["out-of-bounds"]
        for lacking in ("far(1)", "ON", "absent.N"):
            assert found(f"A[t] = {lacking}") == ["import-error"]
    finally:
        supervisor.close()


def test_an_abort_or_a_hang_costs_one_diagnostic(tmp_path):
    supervisor = Supervisor(8)
    try:
        for doom, words in (
            ("os.abort()", "ended the process"),
            ("time.sleep(99)", "still running"),
        ):
            text = f"{IMPORTS}import os, time\n" + kernel(f"A[t] = {doom}")
            (found,) = supervisor.check(Document(str(tmp_path / "k.py"), text))
            assert (found.code, found.line) == ("not-finished", line_of(text, "def kernel"))
            assert words in found.message
        text = IMPORTS + kernel("A[t] = oops")
        (found,) = supervisor.check(Document(str(tmp_path / "k.py"), text))
        assert found.code == "undefined-name"
    finally:
        supervisor.close()


def test_untrusted_its_names_are_known_and_nothing_is_run(tmp_path):
    (tmp_path / "tvm.py").write_text(witness := f"open({str(tmp_path / 'witness')!r}, 'w')\n")
    text = IMPORTS + kernel("A[t] = T.expp(A[t]) + x", before=f"x = {witness}")
    with editor(tmp_path) as client:
        assert codes(client.edit(text)) == ["undefined-name"]
        assert "T.cta_id(" in client.ask("hover", "cta_id")["contents"]["value"]
    assert not (tmp_path / "witness").exists()


def test_the_magic_and_the_controls():
    factory = "def make(k=1):" + kernel("A[t] = k").replace("\n", "\n    ") + "return kernel\n"
    cells = [
        "%load_ext tirx_jupyter\nimport tirx_jupyter",
        f"%%tirx --arch sm_80\n{IMPORTS}{kernel('A[t] = 1')}",
        f"%%tirx{kernel('A[t] = first', name='one')}{kernel('A[t] = second')}",
        f"{factory}tirx_jupyter.controls(make, k=[3, 4])",
        f"%%tirx\n{OURS.replace('= x', '= 1')}",
        "%%tirx\nfrom tvm_tirx.script import tirx as T",
    ]
    notebook = new_notebook(cells=list(map(new_code_cell, cells)))
    NotebookClient(notebook, timeout=120, allow_errors=True).execute()
    _, shown, both, controlled, ours, refused = (json.dumps(c.outputs) for c in notebook.cells)
    assert "kernel, for cuda -arch=sm_80" in shown and "Apache TVM" in shown
    assert "`first` is not defined" in both and "`second` is not defined" in both
    assert "FlattenBuffer" in controlled and "f, for cpu" in ours
    assert "cannot be imported in a process" in refused
