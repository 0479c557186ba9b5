"""Notebooks in the language server: as VS Code sends their cells, and as JupyterLab joins them."""

import itertools
import random
import re

import pytest
from lsprotocol import types

from lsp_client import editor
from lsp_notebooks import open_notebook
from support import seeds
from tirx_lsp.documents import Documents

IMPORT = "from tirx.script import tirx as T"
KERNEL = '@T.function\ndef f(A: T.Tensor((4,), "int32")):\n    A[AT] = 1'
names = (f"n{number}.ipynb" for number in itertools.count())


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    (folder / "sizes.py").write_text("AT = 4")
    with editor(folder, "--trust") as made:
        yield made


def opened(client, texts):
    cells = open_notebook(client, name := next(names), texts)
    return {"uri": client.uri(name), "version": 1}, [{"uri": uri, "version": 1} for uri in cells]


def places(found):
    return [(each["code"], *each["range"]["start"].values()) for each in found]


def errors_by_cell(client, texts):
    """Once the last cell has any. They are published in order, so the others are current."""
    _, cells = opened(client, texts)
    last = client.diagnostics(cells[-1], until=bool)
    latest = {
        m["params"]["uri"]: m["params"] for m in client.others if "uri" in m.get("params", {})
    }
    return [*(places(latest[cell["uri"]]["diagnostics"]) for cell in cells[:-1]), places(last)]


@pytest.mark.parametrize(
    "cell",
    [
        "pip install numpy",
        "?T.exp\nT.exp??\n%pinfo T\nAT = 4",
        "%time AT = 4",
        "AT = %time 2 + 2",
        "if True:\n    !ls \\\n      -l\n    %time AT = 4",
        'text = """\n%d\n!x\n"""\nAT = (9\n% 5)',
        "files = !ls\nbest = %timeit -o pass\nAT = 4",
        "\n%%time\n%%capture out\nAT = 4",
        "  AT = 4\n  BY = 5",
        ">>> AT = 4\n>>> AT",
        "%run sizes.py",
        "%%bash\nAT=1 (",
    ],
)
def test_ipythons_syntax_is_understood(client, cell):
    first = IMPORT if "AT = " in cell or "%run" in cell else f"{IMPORT}\nAT = 4"
    assert errors_by_cell(client, [first, cell, KERNEL]) == [[], [], [("out-of-bounds", 2, 4)]]


def test_an_error_after_a_prefix_is_in_its_column(client):
    found = errors_by_cell(client, [IMPORT, "%time x = T.expp(1)", f"AT = 0\n{KERNEL} + oops"])
    assert found == [[], [("undefined-name", 0, 10)], [("undefined-name", 3, 16)]]


def test_what_a_magic_gives_is_not_guessed(client):
    assert errors_by_cell(client, [IMPORT, f"AT = !nproc\n{KERNEL}"]) == [
        [],
        [("not-analysed", 0, 0)],
    ]


def test_a_magic_cell_is_checked_with_its_flags_and_defines_names(client):
    cells = [f"%%tirx --arhc sm_80\nAT = 9\n{KERNEL}", KERNEL.replace("def f", "def g")]
    _, (magic, later) = opened(client, cells)
    found = client.diagnostics(magic, until=lambda found: len(found) == 2)
    assert places(found) == [("bad-usage", 0, 0), ("out-of-bounds", 4, 4)]
    assert "`--arch`" in found[0]["message"]
    assert places(client.diagnostics(later, until=bool)) == [("out-of-bounds", 2, 4)]


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        (f'get_ipython().run_cell_magic("tirx", "", """AT = 4\n{KERNEL}""")', 11),
        (f'get_ipython().run_line_magic("%tirx", " --device sim")\nAT = 4\n{KERNEL}', 12),
    ],
    ids=["alone", "with our extension"],
)
def test_a_notebook_as_jupyterlab_joins_it(client, cell, line):
    latex = r'get_ipython().run_cell_magic("latex", "", """\N' + '\n(""")'
    text = f"{latex}\n\npip install x\n\n\n\n\n{cell}\n\n\n{KERNEL.replace('def f', 'def g')}\n"
    found = client.edit(text, next(names), until=bool)
    assert places(found) == [("out-of-bounds", line, 4), ("out-of-bounds", line + 5, 4)]


def test_typing_in_a_cell_key_by_key(client):
    notebook, (_, cell) = opened(client, [IMPORT, f"AT = len('🥶\f\u2028')\n{KERNEL}"])
    assert client.diagnostics(cell) == []
    for version, key in enumerate(" + 1", 2):
        at = {"line": 0, "character": 14 + version}
        typed = {"range": {"start": at, "end": at}, "text": key}
        edit = {"document": cell | {"version": version}, "changes": [typed]}
        change = {"notebookDocument": notebook, "change": {"cells": {"textContent": [edit]}}}
        client.send("notebookDocument/didChange", change)
    found = client.diagnostics(cell | {"version": 5}, until=bool)
    assert places(found) == [("out-of-bounds", 3, 4)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("seed", seeds(2))
def test_ranged_edits_land_where_the_client_means(encoding, seed):
    def position(offset):
        *before, last = re.split(r"\r\n|\n", "".join(pieces[:offset]))
        size = int(encoding[4:]) // 8
        return types.Position(len(before), len(last.encode(encoding)) // size - (size > 1))

    rng, pieces = random.Random(seed), []
    documents = Documents(None, position_encoding=encoding)
    documents.put_text_document(types.TextDocumentItem("file:///k.py", "python", 0, ""))
    for version in range(200):
        start = rng.randint(0, len(pieces))
        end = min(start + rng.randrange(3), len(pieces))
        new = rng.choices(["a", "é", "🥶", "\f", "\u2028", "\n", "\r\n"], k=rng.randrange(4))
        span = types.Range(position(start), position(end))
        change = types.TextDocumentContentChangePartial(span, "".join(new))
        documents.update_text_document(
            types.VersionedTextDocumentIdentifier(version, "file:///k.py"), change
        )
        pieces[start:end] = new
        assert documents.get_text_document("file:///k.py").source == "".join(pieces)
