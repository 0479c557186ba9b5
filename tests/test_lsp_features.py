"""The language server's answers about a place in a document."""

import re

import pytest

from lsp_client import edited, editor, position
from support import EXAMPLES, EXHAUSTIVE, FRONT_ENDS, TUNED

TEXT = """\
from tirx.script import tirx as T

THREADS = 128
n = T.dynamic("n")


@T.function
def scale(A: T.Tensor((n,), "float32"), B: T.Tensor((n,), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, THREADS), block=THREADS))
    tile = T.alloc_shared((THREADS,), "float32")
    tx = T.cuda.thread_idx("x")
    i = T.cuda.block_idx("x") * THREADS + tx
    if i < n:
        total: T.float32 = A[i]
        T.ptx.add.rn.f32(total, total, total)
        tile[tx] = total
        B[i] = tile[tx] * 3.0
"""
WHOLE = {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 0}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with editor(tmp_path_factory.mktemp("folder"), "--trust") as client:
        yield client


@pytest.fixture
def client(server):
    assert server.edit(TEXT) == []
    return server


@pytest.mark.parametrize(
    ("marker", "wanted"),
    [
        ("tile[tx] =", ["tile: float32[128]", "shared memory"]),
        ("tx] = total", ["tx: int32", "binding", "from 0 to 127"]),
        ("total, total)", ["total: float32", "mutable scalar"]),
        ("THREADS + tx", ["THREADS = 128", "build-time"]),
        ("n:", ["dynamic size"]),
        ("* 3.0", ["Lowers to", "In CUDA", "* 3.0f"]),
        ("rn.f32", ["T.ptx.add.rn.f32(d, a, b)", "- `d`:", "asm", "On "]),
        ("scale(", ["block=128", "registers", "512 B of shared memory"]),
        ("ceildiv", ["T.ceildiv("]),
    ],
)
def test_hover(client, marker, wanted):
    said = client.ask("hover", marker)["contents"]["value"]
    assert all(each in said for each in wanted), said


@pytest.mark.parametrize(
    ("typed", "offered", "absent"),
    [
        ("T.", {"ceildiv", "float32", "cuda"}, {"__name__"}),
        ("T.cuda.", {"thread_idx", "cta_sync"}, {"ceildiv"}),
        ("T.ptx.add.", {"rn", "s32", "f32"}, {"global_"}),
        ("T.ptx.add.rn.", {"ftz", "f32", "f64"}, {"s32", "rz"}),
        ("T.ptx.add.rn.ftz.", {"f32"}, {"f64"}),
        ('T.ptx["ld.', {"global", "shared::cta"}, {"rn"}),
        ('T.alloc_local((4,), "', {"float16"}, {"shared"}),
        ('T.Tensor((4,), scope="', {"shared"}, {"float16"}),
        ("T.cuda.LaunchConfig(1, 32, ", {"cluster="}, set()),
    ],
)
def test_completion(client, typed, offered, absent):
    client.type(f"{TEXT}    x = {typed}")
    labels = {each["label"] for each in client.ask("completion", "    x = ", 8 + len(typed))}
    assert offered <= labels and not absent & labels


def test_signature_help_follows_the_argument(client):
    found = client.ask("signatureHelp", "total, total, total", len("total, "))
    assert found["signatures"][0]["label"] == "T.ptx.add.rn.f32(d, a, b)"
    assert found["activeParameter"] == 1


@pytest.mark.parametrize(
    ("right", "wrong"), [("= total\n", "= totl\n"), ("i < n", "i < n + 1"), ("add.rn", "fma")]
)
def test_a_quick_fix_removes_its_error(client, right, wrong):
    text = TEXT.replace(right, wrong).replace("fma.f32(total", "fma.f32(total, total")
    found, *_ = client.edit(text, until=bool)
    action, *_ = client.ask("codeAction", range=found["range"], context={"diagnostics": [found]})
    fixed = client.edit(edited(text, action["edit"]["changes"][client.uri()]))
    assert found["message"] not in [each["message"] for each in fixed]


def test_inlay_types_tokens_and_symbols(client):
    hints = client.ask("inlayHint", range=WHOLE)
    assert [(each["position"]["line"], each["label"]) for each in hints] == [
        (10, ": int32"),
        (11, ": int32"),
    ]
    tokens = client.ask("semanticTokens/full")["data"]
    assert tokens[:5] == [7, 10, 1, 1, 0b1001]  # `A`, a parameter and a tensor, declared
    (symbol,) = client.ask("documentSymbol")
    assert symbol["name"] == "scale"
    assert [each["name"] for each in symbol["children"]] == ["A", "B", "tile", "total"]


def test_definition_references_and_rename(client):
    assert client.ask("definition", "tx] * 3")["range"]["start"] == position(TEXT, "tx =")
    assert len(client.ask("references", "tx =", context={"includeDeclaration": False})) == 3
    edit = client.ask("rename", "tx =", newName="lane")
    assert edited(TEXT, edit["changes"][client.uri()]) == re.sub(r"\btx\b", "lane", TEXT)
    taken = {
        "textDocument": {"uri": client.uri()},
        "position": position(TEXT, "tx ="),
        "newName": "i",
    }
    assert "`i`" in client.reply_to("textDocument/rename", taken)["error"]["message"]


def test_lenses_open_a_page_and_a_run_gives_squiggles(client):
    lenses = [each["command"] for each in client.ask("codeLens")]
    assert [each["title"] for each in lenses] == ["Lowering", "PTX", "Run"]
    client.send("workspace/executeCommand", lenses[1], id="lens")
    shown = client.wait_for(lambda message: message.get("method") == "window/showDocument")
    client.write({"id": shown["id"], "result": {"success": True}})
    assert shown["params"]["uri"].endswith(".html#Code")

    document = client.type(TEXT.replace("= A[i]", '= A[T.cast(B[i] * 1000.0, "int32")]'))
    assert client.diagnostics(document) == []
    client.send("tirx/explore", {"uri": client.uri(), "line": 9, "run": True}, id="run")
    found = client.diagnostics(document, until=lambda found: any(f["severity"] == 1 for f in found))
    assert ("out-of-bounds", 13) in [(f["code"], f["range"]["start"]["line"]) for f in found]
    client.type("")  # or the finding would stay, as a stale one


def test_plain_python_gets_nothing(client):
    client.type("import os\nos.path\n")
    assert client.ask("hover", "path") is None and client.ask("completion", "path") is None


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES + TUNED + FRONT_ENDS, ids=lambda path: path.stem)
def test_typing_an_example_in_never_breaks_the_server(tmp_path, path):
    text = path.read_text()
    # An editor asks as a word begins and after punctuation, and filters the answer from there on.
    triggers = r"(?s)." if EXHAUSTIVE else r"\b\w|[^\w\s]"
    asks_at = {found.end() for found in re.finditer(triggers, text)}
    (tmp_path / "my_ext").symlink_to(path.with_name("my_ext"))
    with editor(tmp_path, "--trust") as client:
        for length in range(1, len(text) + 1):
            client.type(text[:length])
            if length in asks_at:
                client.ask("completion", "", length)
            if length % 23 == 0:  # a hover waits for the build, and may lower it too
                client.ask("signatureHelp", "", length)
                client.ask("hover", "", length - 1)
        assert [each for each in client.edit(text) if each["severity"] < 4] == []
    published = [d for m in client.others for d in m.get("params", {}).get("diagnostics", ())]
    assert published and not [each for each in published if each["code"] == "internal-error"]


STENCIL = """\
from tirx.stencil import FORWARD, IJ, PARALLEL, Field, computation, interval, stencil


@stencil
def shares(mass: Field[float], share: Field[float]):
    total: Field[IJ, float] = 0.0
    with computation(FORWARD), interval(...):
        total += mass
    with computation(PARALLEL), interval(...):
        part = mass / total[1, 0]
        share = part - part[0, -1, 0]
"""
SCHEDULE = """\
import tvm
from tvm import te

A = te.placeholder((64,), name="A")
B = te.compute((64,), lambda i: A[i] * 2, name="B")
s = te.create_schedule(B.op)
outer, inner = s[B].split(B.op.axis[0], factor=4)
module = tvm.lower(s, [A, B])
"""


@pytest.mark.parametrize(
    ("text", "marker", "wanted"),
    [
        (STENCIL, "total[1", ["Field[IJ, float64]", "I from 0 to +1", "(ni + 1)"]),
        (STENCIL, "part[0", ["Field[IJK, float64]", "J from -1 to 0", "no memory"]),
        (SCHEDULE, "B])", ["B: float32[64]", "computed"]),
        (SCHEDULE, "inner =", ["spatial axis"]),
    ],
    ids=["IJ", "IJK", "tensor", "axis"],
)
def test_hover_in_the_other_front_ends(server, text, marker, wanted):
    assert server.edit(text) == []
    said = server.ask("hover", marker)["contents"]["value"]
    assert all(each in said for each in wanted), said
