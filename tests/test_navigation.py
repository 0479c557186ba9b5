"""Definitions, references and renaming across a project. The server is not trusted to run it."""

import json
import re
import subprocess
import sys

import pytest

from lsp_client import edited, editor, position
from lsp_notebooks import open_notebook

IMPORT = "from tirx.script import tirx as T\n"
HELPERS = f"""\
{IMPORT}
factor = 2


@T.inline
def scale(A, i, factor=factor):
    A[i] = A[i] * factor


@T.meta_class
class Tile:
    SIDE = 8

    def __init__(self, A):
        self.data = A

    @T.inline
    def fill(self, i, value):
        self.data[i] = value


class Wide(Tile):
    pass
"""
PROJECT = {
    "pyproject.toml": "",
    "src/filters/__init__.py": "from . import sizes\nfrom .helpers import scale as scaled\n",
    "src/filters/helpers.py": HELPERS,
    "src/filters/sizes.py": "BLOCK = 16\nBLOCK = 32\nOPTIONS = {}\n_HIDDEN = 1\n",
    "src/filters/loop.py": "from .loop import *\nfrom .loop import again\n",
    "src/filters/more/kinds.py": '__all__ = ["KIND"]\nKIND = "int32"\nOTHER = 1\n',
}
KERNEL = f"""\
{IMPORT}import filters.helpers as tools
import filters
from filters import scaled
from .helpers import Tile, Wide
from .more.kinds import *
from .sizes import *
from .sizes import OPTIONS


@T.function(**OPTIONS)
def kernel(A: T.Tensor((BLOCK,), KIND)):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=filters.sizes.BLOCK))
    t = T.cuda.thread_idx("x")
    tile = Wide(A)
    tile.fill(t, value=Tile.SIDE)
    tools.scale(tile.data, t, factor=3)
    scaled(A, t, factor=4)
"""
JIT = f"""\
{IMPORT}
@T.jit
def fill(A: T.Tensor((N,), "int32"), *, N: T.constexpr):
    for i in range(N):
        A[i] = N

"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with editor(tmp_path_factory.mktemp("project"), options={"managesTrust": True}) as client:
        yield client


@pytest.fixture
def client(server):
    write(server, PROJECT)
    yield server
    for uri in server.versions:
        server.send("textDocument/didClose", {"textDocument": {"uri": uri}})
    server.versions.clear()
    for file in [*server.folder.rglob("*.py"), *server.folder.rglob("*.ipynb")]:
        file.unlink()


def write(client, files):
    for name, text in files.items():
        (client.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (client.folder / name).write_text(text)


def reply(client, method, name, text, marker, **more):
    client.type(text, name)
    place = {"textDocument": {"uri": client.uri(name)}, "position": position(text, marker)}
    return client.reply_to(f"textDocument/{method}", place | more)


def renamed(client, name, text, marker, new_name):
    """Makes the edits on disk, and gives the new text of each file that had any."""
    write(client, {name: text})
    answer = reply(client, "rename", name, text, marker, newName=new_name)
    assert "error" not in answer, answer
    names = {client.uri(each): each for each in map(str, client.folder.rglob("*.py"))}
    changed = {
        names[uri]: edited((client.folder / names[uri]).read_text(), edits)
        for uri, edits in answer["result"]["changes"].items()
    }
    write(client, changed)
    return {name.rpartition("/")[2]: text for name, text in changed.items()}


def python(client, code):
    line = [sys.executable, "-c", f"import sys; sys.path.insert(0, 'src'); {code}"]
    return subprocess.run(
        line, cwd=client.folder, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    ("marker", "file", "target"),
    [
        ("BLOCK,)", "sizes.py", "BLOCK = 32"),
        ("BLOCK))", "sizes.py", "BLOCK = 32"),
        ("OPTIONS)", "sizes.py", "OPTIONS"),
        ("KIND)", "more/kinds.py", "KIND ="),
        ("sizes.BLOCK", "sizes.py", ""),
        ("tools.scale", "helpers.py", ""),
        ("scale(tile", "helpers.py", "scale("),
        ("scaled(A", "helpers.py", "scale("),
        ("scaled\n", "helpers.py", "scale("),
        ("factor=4", "helpers.py", "factor=factor"),
        ("SIDE)", "helpers.py", "SIDE"),
        ("fill(", "helpers.py", "fill("),
        ("data,", "helpers.py", "data = A"),
    ],
)
def test_a_definition_in_another_file(client, marker, file, target):
    found = reply(client, "definition", "src/filters/k.py", KERNEL, marker)["result"]
    assert found["uri"] == client.uri(name := f"src/filters/{file}")
    assert found["range"]["start"] == position(PROJECT[name], target)


@pytest.mark.parametrize("name", ["again", "_HIDDEN", "OTHER", "T.ceildiv", "nowhere.x"])
def test_what_has_no_definition_gives_none(client, name):
    text = f"from .loop import again\n{KERNEL}    A[0] = {name} + 1\n"
    assert reply(client, "definition", "src/filters/k.py", text, " + 1")["result"] is None


def test_a_definition_is_in_the_text_that_is_not_saved(client):
    client.type("# \N{SNAKE}\n\nx = (\nBLOCK = 64\n", "src/filters/sizes.py")
    found = reply(client, "definition", "src/filters/k.py", KERNEL, "BLOCK,)")["result"]
    assert found["range"]["start"] == {"line": 3, "character": 0}


def test_renaming_a_parameter_keeps_the_project_the_same_program(client):
    other = "def scale(factor): ...\nscale(factor=1)\n"
    write(client, {"src/filters/k.py": KERNEL, "other.py": other, ".venv/x.py": KERNEL})
    show = "from filters.k import kernel; print(kernel)"
    before = python(client, show)
    name = "src/filters/helpers.py"
    uses = reply(
        client, "references", name, HELPERS, "factor=", context={"includeDeclaration": False}
    )
    assert sorted(each["uri"].rpartition("/")[2] for each in uses["result"]) == [
        "helpers.py",
        "k.py",
        "k.py",
    ]
    assert renamed(client, name, HELPERS, "factor=", "by") == {
        "helpers.py": HELPERS.replace("factor=", "by=").replace("* factor", "* by"),
        "k.py": KERNEL.replace("factor=", "by="),
    }
    from_caller = renamed(
        client, "src/filters/k.py", KERNEL.replace("factor=", "by="), "value=", "x"
    )
    assert "i, x):" in from_caller["helpers.py"] and "x=Tile" in from_caller["k.py"]
    assert python(client, show) == before


@pytest.mark.parametrize(
    "callers",
    [
        "k = fill.specialize(N=4)",
        "alias = fill\nbuild = alias.specialize\nk = build(N=4)",
        "def make():\n    return fill\nk = make().specialize(N=4)",
        "from functools import partial\nk = partial(fill.specialize, N=4)()",
        "import tirx_jupyter\ntirx_jupyter.controls(fill, N=[4, 8])",
        "import tirx\ntirx.run(fill.specialize(N=4))\ndef bench(f, **more):\n    f(N = 1, **more)",
        "k = fill.specialize(N=4)\ndef fill(N ): ...\nfill(N = 1)\ndict(N = 2)",
    ],
)
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_keyword_is_renamed_where_it_is_for_the_function(client, callers, is_apart):
    files = (
        {"k.py": JIT, "use.py": f"from k import *\n{callers}"}
        if is_apart
        else {"k.py": JIT + callers}
    )
    write(client, files)
    wanted = {name: re.sub(r"\bN\b(?! )", "SIZE", text) for name, text in files.items()}
    assert renamed(client, "k.py", files["k.py"], "N: T", "SIZE") == wanted


@pytest.mark.parametrize(
    ("callers", "reason"),
    [
        ("sizes = {}\nk = fill.specialize(**sizes)", "`**`"),
        ("import tirx_jupyter\ntirx_jupyter.controls(fill, sizes={'N': 4})", "string"),
        ("for f in [fill]:\n    f.specialize(N=4)", "may call"),
        ("def build(f):\n    return f.specialize(N=4)\nbuild(fill)", "may call"),
        ("import tuner\ntuner.tune(fill, N=4)", "to another"),
        ("f = fill if input() else input()\nf.specialize(N=4)", "another function"),
        ("import tirx\ntirx.load('k.py').fill.specialize(N=4)", "may call"),
        ("import elsewhere.k\nelsewhere.k.fill.specialize(N=4)", "may call"),
        ("\nfill.specialize(N=4", "syntax error"),
        ("\nfill.specialize(N=4, SIZE=1)", "already"),
    ],
)
def test_a_caller_that_cannot_be_followed_is_named(client, callers, reason):
    write(client, {"k.py": JIT, "tools/use.py": f"from k import fill\n{callers}\n"})
    message = reply(client, "rename", "k.py", JIT, "N: T", newName="SIZE")["error"]["message"]
    assert re.match(r"tools.use\.py, line 3: ", message) and reason in message


def test_a_method_keeps_the_keywords_of_its_override(client):
    text = HELPERS.replace("    pass", "    def fill(self, i, value): ...")
    answer = reply(client, "rename", "k.py", text, "value)", newName="x")
    assert answer["error"]["message"].startswith("k.py, line 24: ")


def test_names_that_are_defined_by_each_other_are_no_trap(client):
    steps = "".join(f"    x = x.step{n}(N=1)\n" for n in range(200))
    text = f"{JIT}for x in ():\n{steps}"
    assert renamed(client, "k.py", text, "N: T", "SIZE")["k.py"].endswith(steps)


def test_a_spread_that_cannot_have_the_parameter_is_no_obstacle(client):
    text = JIT + "fill.specialize(**{})\n"
    assert renamed(client, "k.py", text, "A: T", "Out") == {"k.py": re.sub(r"\bA\b", "Out", text)}


def test_callers_in_notebooks(client):
    write(client, {"k.py": JIT})
    texts = ["from k import fill", "%time k = fill.specialize(N=4)"]
    saved = {"cells": [{"cell_type": "code", "source": [each]} for each in texts]}
    write(client, {"book.ipynb": json.dumps(saved)})
    refusal = reply(client, "rename", "k.py", JIT, "N: T", newName="SIZE")["error"]["message"]
    assert refusal.startswith("book.ipynb[cell 2], line 1: ") and "open the notebook" in refusal

    cells = open_notebook(client, "book.ipynb", texts)
    changes = reply(client, "rename", "k.py", JIT, "N: T", newName="SIZE")["result"]["changes"]
    assert edited(texts[1], changes[cells[1]]) == texts[1].replace("N=", "SIZE=")

    texts = [JIT, "fill.specialize(N=1)", JIT, "fill.specialize(N=2)"]
    cells = open_notebook(client, "twice.ipynb", texts)
    place = {"textDocument": {"uri": cells[3]}, "position": position(texts[3], "N=")}
    edit = client.request("textDocument/rename", place | {"newName": "SIZE"})
    assert sorted(edit["changes"]) == cells[2:]
    assert client.request("textDocument/definition", place)["uri"] == cells[2]
