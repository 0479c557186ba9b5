"""The language server, over its real standard streams."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from tirx.ide import Document, Supervisor

KERNEL = """\
from tirx.script import tirx as T
@T.function
def fill(A: T.Tensor((4,), "int32")):
    A[0] = 1
"""
BROKEN = KERNEL.replace("A[0] = 1", 'note = "🥶é"; A[0] = oops')


def needing(value):
    return f"N = {value}\n" + KERNEL.replace("= 1", "= N")


class Client:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.inbox, self.others, self.versions = queue.Queue(), [], {}
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        while line := self.process.stdout.readline():
            length = int(line.split(b":")[1])
            while self.process.stdout.readline().strip():
                pass
            self.inbox.put(json.loads(self.process.stdout.read(length)))

    def send(self, method, params=None, **extra):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **extra}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def wait_for(self, wanted):
        while not wanted(message := self.inbox.get(timeout=60)):
            self.others.append(message)
        return message

    def type(self, text, name="k.py"):
        uri = (self.folder / name).as_uri()
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        document = {"uri": uri, "version": version}
        if version == 1:
            self.send(
                "textDocument/didOpen",
                {"textDocument": document | {"languageId": "python", "text": text}},
            )
        else:
            self.send(
                "textDocument/didChange",
                {"textDocument": document, "contentChanges": [{"text": text}]},
            )
        return document

    def edit(self, text, name="k.py"):
        document = self.type(text, name)
        published = self.wait_for(
            lambda message: document.items() <= message.get("params", {}).items()
        )
        return published["params"]["diagnostics"]


@contextmanager
def editor(folder, *flags, encoding="utf-16"):
    line = [sys.executable, "-m", "tirx", "lsp", *flags]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            client = Client(process, folder)
            capabilities = {"general": {"positionEncodings": [encoding]}}
            client.send(
                "initialize",
                {"processId": None, "rootUri": folder.as_uri(), "capabilities": capabilities},
                id=1,
            )
            client.wait_for(lambda message: message.get("id") == 1)
            client.send("initialized", {})
            yield client
            client.send("shutdown", id=2)
            client.wait_for(lambda message: message.get("id") == 2)
            client.send("exit")
            process.stdin.close()
            assert process.wait(30) == 0
        finally:
            process.kill()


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


def test_untrusted_nothing_runs_and_the_user_is_told_once(tmp_path):
    witness = tmp_path / "witness"
    with editor(tmp_path) as client:
        assert client.edit(BROKEN + f"open({str(witness)!r}, 'w')\n") == []
        assert [found["code"] for found in client.edit(KERNEL + "x = (")] == ["syntax-error"]
        assert client.edit("x = (", "plain.py") == []
    (told,) = (each for each in client.others if each.get("method") == "window/showMessage")
    assert "--trust" in told["params"]["message"] and not witness.exists()
