"""A small editor, which speaks to the language server over its real standard streams."""

import itertools
import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path


def position(text, marker, shift=0):
    """Where `marker` first is in an ASCII text."""
    *before, last = text[: text.index(marker) + shift].split("\n")
    return {"line": len(before), "character": len(last)}


def edited(text, edits):
    starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
    spans = [
        (*(starts[at["line"]] + at["character"] for at in each["range"].values()), each["newText"])
        for each in edits
    ]
    for start, end, new in sorted(spans, reverse=True):
        text = text[:start] + new + text[end:]
    return text


class Client:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.inbox, self.others, self.versions = queue.Queue(), [], {}
        self.ids, self.text = itertools.count(1), ""
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        while line := self.process.stdout.readline():
            length = int(line.split(b":")[1])
            while self.process.stdout.readline().strip():
                pass
            self.inbox.put(json.loads(self.process.stdout.read(length)))

    def write(self, message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()

    def send(self, method, params=None, **extra):
        self.write({"method": method, "params": params, **extra})

    def wait_for(self, wanted):
        while not wanted(message := self.inbox.get(timeout=60)):
            self.others.append(message)
        return message

    def reply_to(self, method, params):
        self.send(method, params, id=(number := next(self.ids)))
        return self.wait_for(lambda got: got.get("id") == number and "method" not in got)

    def request(self, method, params=None):
        reply = self.reply_to(method, params)
        assert "error" not in reply, reply
        return reply["result"]

    def uri(self, name="k.py"):
        return (self.folder / name).as_uri()

    def ask(self, method, marker=None, shift=0, **more):
        """About the text that was typed last, at `marker` in it."""
        place = {"position": position(self.text, marker, shift)} if marker is not None else {}
        params = {"textDocument": {"uri": self.uri()}, **place, **more}
        return self.request(f"textDocument/{method}", params)

    def type(self, text, name="k.py"):
        uri, self.text = self.uri(name), text
        version = self.versions[uri] = self.versions.get(uri, 0) + 1
        document = {"uri": uri, "version": version}
        if version == 1:
            opened = document | {"languageId": "python", "text": text}
            self.send("textDocument/didOpen", {"textDocument": opened})
        else:
            change = {"textDocument": document, "contentChanges": [{"text": text}]}
            self.send("textDocument/didChange", change)
        return document

    def diagnostics(self, document, until=lambda found: True):
        def is_wanted(message):
            params = message.get("params") or {}
            return document.items() <= params.items() and until(params["diagnostics"])

        return self.wait_for(is_wanted)["params"]["diagnostics"]

    def edit(self, text, name="k.py", **options):
        return self.diagnostics(self.type(text, name), **options)

    def workers(self):
        """The ids of the server's descendants, on Linux: each worker and its guardian."""
        found = [self.process.pid]
        for parent in found:
            lists = Path(f"/proc/{parent}/task").glob("*/children")
            found += [int(pid) for each in lists for pid in each.read_text().split()]
        return found[1:]


@contextmanager
def editor(folder, *flags, encoding="utf-16", options=None, python=sys.executable):
    line = [python, "-m", "tirx", "lsp", *flags]
    env = os.environ | {"TIRX_CONFIG_DIR": str(folder.with_name(f"{folder.name}-config"))}
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as process:
        try:
            client = Client(process, folder)
            capabilities = {
                "general": {"positionEncodings": [encoding]},
                "notebookDocument": {"synchronization": {}},
                "textDocument": {"rename": {"prepareSupport": True}},
            }
            params = {"processId": None, "rootUri": folder.as_uri(), "capabilities": capabilities}
            client.request("initialize", params | {"initializationOptions": options})
            client.send("initialized", {})
            yield client
            if process.poll() is None:
                client.request("shutdown")
                client.send("exit")
                process.stdin.close()
                assert process.wait(30) == 0
        finally:
            process.kill()
