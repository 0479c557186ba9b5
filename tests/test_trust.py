"""Nothing of an untrusted folder runs, and what the user has trusted is not lost."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lsp_client import Client
from tirx_lsp import trust

# Those that Python itself imports for `-m`, such as `types`, are beyond our reach.
SHADOWED = "argparse ast dataclasses json numpy pickle typing pygls/__init__ rich/__init__"
SHADOWED += " tirx_lsp/__init__ tvm/__init__ filelock/__init__"
FOR_TVM = "from tvm.script import tirx as T\n@T.prim_func\ndef f():\n    T.evaluate(0\n"


@pytest.mark.parametrize(
    ("command", "entries"),
    [
        ([sys.executable, "-m", "tirx"], [""]),
        ([Path(sys.executable).with_name("tirx")], [".", "src"]),
    ],
    ids=["module", "script"],
)
def test_a_server_imports_nothing_from_where_it_is_started(tmp_path, command, entries):
    folder, witness = tmp_path / "theirs", tmp_path / "imported"
    for name in [*SHADOWED.split(), "src/asyncio"]:
        (module := folder / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
        module.write_text(f"print(__name__, file=open({str(witness)!r}, 'a'))\nraise SystemExit")
    path = os.pathsep.join([*entries, os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"PYTHONPATH": path, "TIRX_CONFIG_DIR": str(tmp_path / "config")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "lsp"], cwd=folder, env=env, **pipes) as server:
        try:
            client = Client(server, folder)
            client.request("initialize", {"processId": None, "capabilities": {}})
            # Another engine's names are asked of a worker, even without trust.
            if "-m" in command:
                assert "syntax-error" in [each["code"] for each in client.edit(FOR_TVM)]
        finally:
            server.kill()
    assert not witness.exists(), witness.read_text()


def test_other_programs_keep_their_import_path(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/__init__.py").write_text("import tirx")
    (tmp_path / "app/__main__.py").write_text("import neighbour")
    (tmp_path / "neighbour.py").write_text("print('found')")
    said = subprocess.check_output([sys.executable, "-m", "app", "lsp"], cwd=tmp_path, text=True)
    assert said == "found\n"


@pytest.fixture
def record(tmp_path, monkeypatch):
    monkeypatch.setenv("TIRX_CONFIG_DIR", str(tmp_path))
    return tmp_path / "trust.json"


def test_servers_that_store_at_once_keep_all_their_folders(record):
    record.write_text('{"version": 1, "folders": ["/earlier"]}')
    folders = [Path(f"/project{n}") for n in range(16)]
    with ThreadPoolExecutor(4) as servers:
        assert all(servers.map(trust.remember, folders * 2))
    stored = json.loads(record.read_text())
    assert stored["version"] == 1
    assert sorted(stored["folders"]) == sorted(["/earlier", *map(str, folders)])


def test_a_server_sees_what_another_stores_or_the_user_takes_back(record):
    trusted = trust.Folders()
    assert list(trusted) == []
    trust.remember(Path("/project"))
    assert list(trusted) == [Path("/project")]
    record.unlink()
    assert list(trusted) == []


@pytest.mark.parametrize(
    "text", ['{"version": 2, "folders": ["/a"]}', '{"version": 1, "folders": "/a"}', "[", "[]"]
)
def test_a_record_that_cannot_be_read_trusts_nothing_and_is_left_alone(record, text):
    record.write_text(text)
    assert list(trust.Folders()) == []
    assert not trust.remember(Path("/project")) and record.read_text() == text
