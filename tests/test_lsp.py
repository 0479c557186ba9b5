"""The language server's diagnostics, workers and trust."""

import json
import sys
import time
from pathlib import Path

import pytest

from lsp_client import editor
from tirx.ide import Document, Supervisor

KERNEL = """\
from tirx.script import tirx as T
@T.function
def fill(A: T.Tensor((4,), "int32")):
    A[0] = 1
"""
BROKEN = KERNEL.replace("A[0] = 1", 'note = "🥶é"; A[0] = oops')


EVERYWHERE = {"start": {"line": 0, "character": 0}, "end": {"line": 99, "character": 0}}


def needing(value):
    return f"N = {value}\n" + KERNEL.replace("= 1", "= N")


def codes(found):
    return [each["code"] for each in found]


@pytest.mark.parametrize(("encoding", "start"), [("utf-32", 24), ("utf-16", 25), ("utf-8", 28)])
def test_an_error_appears_on_its_range_and_goes_when_fixed(tmp_path, encoding, start):
    with editor(tmp_path, "--trust", encoding=encoding) as client:
        (found,) = client.edit("# \f\u2028\r\n" + BROKEN.replace("\n", "\r\n"))
        assert (found["code"], found["severity"]) == ("undefined-name", 1)
        assert found["range"] == {
            "start": {"line": 4, "character": start},
            "end": {"line": 4, "character": start + 4},
        }
        assert client.edit(KERNEL) == []


def test_the_last_of_many_quick_edits_wins(tmp_path):
    with editor(tmp_path, "--trust") as client:
        for length in range(len(KERNEL) - 30, len(KERNEL)):
            client.type(KERNEL[:length])
        assert [found["code"] for found in client.edit(BROKEN)] == ["undefined-name"]


def test_an_error_in_an_imported_helper_is_shown_on_the_call(tmp_path):
    helper = tmp_path / "helpers.py"
    helper.write_text("def first(A):\n    return A[0, 0]\n")
    text = "from helpers import first\n" + KERNEL.replace("= 1", "= first(A)")
    with editor(tmp_path, "--trust") as client:
        (found,) = client.edit(text)
        assert found["range"]["start"] == {"line": 4, "character": 11}
        assert found["relatedInformation"][0]["location"]["uri"] == helper.as_uri()
        helper.write_text("def first(A):\n    return A[0]\n")
        assert client.edit(text) == []


def test_code_that_exits_or_prints_does_not_stop_the_server(tmp_path):
    with editor(tmp_path, "--trust") as client:
        assert [found["code"] for found in client.edit(needing("__import__('os')._exit(1)"))] == [
            "not-finished"
        ]
        assert client.edit(needing("print('Content-Length: 9') or 1")) == []
        assert len(client.edit(BROKEN)) == 1


def test_code_that_never_ends_is_stopped_on_its_line(tmp_path):
    supervisor, path = Supervisor(seconds=1), str(tmp_path / "k.py")
    (found,) = supervisor.check(Document(path, needing("sum(iter(int, 1))")))
    supervisor.close()
    assert found.line == 1 and "still running after 1 s" in found.message


def test_the_limit_is_on_work_and_what_was_found_before_it_is_kept(tmp_path):
    supervisor, path = Supervisor(seconds=0.5), str(tmp_path / "k.py")
    supervisor.ask("check", Document(path, KERNEL), seconds=30)  # which imports all that it needs
    held_up = "len([(sum(range(10**6)), __import__('time').sleep(0.1)) for _ in range(7)])"
    assert supervisor.check(Document(path, needing(held_up))) == []
    wrong = KERNEL.replace("= 1", "= nothing")
    found = supervisor.check(Document(path, wrong + needing("__import__('time').sleep(99)")))
    supervisor.close()
    assert [each.code for each in found] == ["not-finished", "undefined-name"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a worker's memory")
def test_code_that_eats_memory_costs_one_diagnostic(tmp_path):
    with editor(tmp_path, "--trust") as client:
        (found,) = client.edit(needing("len(bytes(1 << 36))"))
        assert found["range"]["start"]["line"] == 0 and "memory" in found["message"].lower()
        assert client.edit(KERNEL) == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("is_killed", [False, True])
def test_no_worker_outlives_the_server(tmp_path, is_killed):
    def is_running(pid):
        status = Path(f"/proc/{pid}/status")
        return status.exists() and "(zombie)" not in status.read_text()

    with editor(tmp_path, "--trust") as client:
        client.edit(KERNEL.replace("A[0]", "A[4]"), until=bool)
        workers = client.workers()
        assert len(workers) == 4
        if is_killed:
            client.process.kill()
            client.process.wait()
    deadline = time.monotonic() + 20
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, workers))


def test_a_change_to_an_imported_file_refreshes_its_importer(tmp_path):
    (sizes := tmp_path / "sizes.py").write_text("AT = 0\n")
    with editor(tmp_path, "--trust") as client:
        document = client.type("from sizes import AT\n" + KERNEL.replace("A[0]", "A[AT]"))
        assert client.diagnostics(document) == []
        sizes.write_text("AT = 4\n")
        changes = [{"uri": sizes.as_uri(), "type": 2}]
        client.send("workspace/didChangeWatchedFiles", {"changes": changes})
        assert codes(client.diagnostics(document, until=bool)) == ["out-of-bounds"]


def test_a_cell_sees_the_cells_before_it(tmp_path):
    head, _, rest = KERNEL.partition("\n")
    texts = [f"%pip list\n{head}\nAT = 4", rest.replace("A[0]", "A[AT]")]
    cells = [{"uri": f"vscode-notebook-cell:/n.ipynb#{n}", "version": 1} for n in range(2)]
    with editor(tmp_path, "--trust") as client:
        notebook = {"uri": client.uri("n.ipynb"), "version": 1}
        listed = [{"kind": 2, "document": cell["uri"]} for cell in cells]
        opened = {
            "notebookDocument": notebook | {"notebookType": "jupyter-notebook", "cells": listed},
            "cellTextDocuments": [
                cell | {"languageId": "python", "text": text}
                for cell, text in zip(cells, texts, strict=True)
            ],
        }
        client.send("notebookDocument/didOpen", opened)
        (found,) = client.diagnostics(cells[1], until=bool)
        assert (found["code"], found["range"]["start"]["line"]) == ("out-of-bounds", 2)
        edit = {"document": cells[0] | {"version": 2}, "changes": [{"text": f"{head}\nAT = 3"}]}
        change = {"cells": {"textContent": [edit]}}
        client.send(
            "notebookDocument/didChange",
            {"notebookDocument": notebook | {"version": 2}, "change": change},
        )
        assert client.diagnostics(cells[1]) == []


def test_the_target_can_be_changed(tmp_path):
    text = (Path(__file__).parents[1] / "examples/tile_mma.py").read_text()
    with editor(tmp_path, "--trust", options={"arch": "sm_75"}) as client:
        document = client.type(text)
        assert "ptx-arch" in codes(client.diagnostics(document, until=bool))
        client.send("workspace/didChangeConfiguration", {"settings": {"tirx": {"arch": "sm_80"}}})
        assert "ptx-arch" not in codes(client.diagnostics(document))


def is_question(message):
    return message.get("method") == "window/showMessageRequest"


def test_untrusted_nothing_runs_and_the_user_is_asked_once(tmp_path):
    witness = tmp_path / "witness"
    text = needing(f"open({str(witness)!r}, 'w').write('x')")
    (tmp_path / "pyproject.toml").write_text("[tool.tirx]\n")
    with editor(tmp_path) as client:
        assert client.edit(text) == []
        assert client.ask("hover", "A[0]") and client.ask("inlayHint", range=EVERYWHERE) == []
        explored = client.request("tirx/explore", {"uri": client.uri(), "line": 3, "run": True})
        assert explored["code"] == "untrusted"
        assert codes(client.edit(text + "    T.expp(1)\n")) == ["undefined-name"]
        assert codes(client.edit(text + "    T.ptx.add.rq.f32(a, b, c)\n")) == ["ptx-form"]
        assert codes(client.edit(text + "x = (")) == ["syntax-error"]
        assert client.edit("x = (") == []
    (asked,) = filter(is_question, client.others)
    assert "--trust" in asked["params"]["message"] and not witness.exists()


def test_a_yes_is_remembered_outside_the_folder(tmp_path):
    with editor(tmp_path) as client:
        document = client.type(BROKEN)
        asked = client.wait_for(is_question)
        client.write({"id": asked["id"], "result": asked["params"]["actions"][0]})
        assert codes(client.diagnostics(document, until=bool)) == ["undefined-name"]
    record = json.loads(Path(f"{tmp_path}-config/trust.json").read_text())
    assert record == {"version": 1, "folders": [str(tmp_path)]} and not list(tmp_path.iterdir())
    with editor(tmp_path) as client:
        assert codes(client.edit(BROKEN)) == ["undefined-name"]
    with editor(tmp_path, options={"managesTrust": True}) as client:
        assert client.edit(BROKEN) == []


def test_a_link_to_a_trusted_file_does_not_bring_its_own_folder_in(tmp_path):
    for name in ("ours", "theirs", "theirs-config"):
        (tmp_path / name).mkdir()
    record = {"version": 1, "folders": [str(tmp_path / "ours")]}
    (tmp_path / "theirs-config/trust.json").write_text(json.dumps(record))
    (tmp_path / "ours/k.py").write_text(text := "from sizes import N\n" + KERNEL.replace("1", "N"))
    (tmp_path / "theirs/k.py").symlink_to(tmp_path / "ours/k.py")
    (tmp_path / "theirs/sizes.py").write_text(f"N = open({str(tmp_path / 'ran')!r}, 'w')")
    with editor(tmp_path / "theirs") as client:
        assert client.edit(text) == []
        assert str(tmp_path / "theirs") in client.wait_for(is_question)["params"]["message"]
    assert not (tmp_path / "ran").exists()


def test_a_new_file_has_completion_before_its_first_kernel_and_runs_nothing(tmp_path):
    (tmp_path / "sizes.py").write_text("AT = 4\n")
    head = KERNEL.partition("\n")[0]
    setup = f"import os\nos.environ['A'] = open({str(tmp_path / 'ran')!r}, 'w').name\n"
    with editor(tmp_path, "--trust", options={"showsEngine": True}) as client:
        client.type(f"{head}\n{setup}n = T.dyn")
        assert "dynamic" in [each["label"] for each in client.ask("completion", "T.dyn", 5)]
        done = client.wait_for(lambda message: message.get("params", {}).get("isDone"))
        assert not done["params"]["hasKernels"] and not (tmp_path / "ran").exists()

        client.uri = lambda name: "untitled:Untitled-1"  # which is in the workspace's folder
        text = "from sizes import AT\n" + KERNEL.replace("A[0]", "A[AT]")
        assert codes(client.edit(text, until=bool)) == ["out-of-bounds"]
