"""An editor's side of the Debug Adapter Protocol, over a real `tirx dap`."""

import itertools
import json
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager

REVERSE = """import numpy as np
from tirx.script import tirx as T
print("loading")
@T.inline
def put(tile, at, value):
    tile[at] = value * 2

@T.function
def reverse(A: T.Tensor((128,), "int32"), B: T.Tensor((128,), "int32")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=2, block=64))
    b, t = T.cuda.block_idx("x"), T.cuda.thread_idx("x")
    tile = T.alloc_shared((64,), "int32")
    put(tile, t, A[b * 64 + t])
    # The halves meet.
    T.cuda.cta_sync()
    B[b * 64 + t] = tile[63 - t]

def example(rng):
    a = np.arange(128, dtype="int32")
    return [a, np.zeros_like(a)], {1: 2 * a.reshape(2, 64)[:, ::-1].ravel()}
"""


class Refused(Exception):
    pass


class Client:
    def __init__(self, process):
        self.process, self.output, self.thread = process, "", 1
        self._numbers, self._responses, self._events = (
            itertools.count(1),
            queue.Queue(),
            queue.Queue(),
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        while header := self.process.stdout.readline():
            self.process.stdout.readline()
            message = json.loads(self.process.stdout.read(int(header.split(b":")[1])))
            if message.get("event") == "output":
                self.output += message["body"]["output"]
            else:
                (self._events if message["type"] == "event" else self._responses).put(message)

    def request(self, command, /, **arguments):
        message = {"seq": next(self._numbers), "type": "request", "command": command}
        body = json.dumps(message | {"arguments": arguments}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self.process.stdin.flush()
        response = self._responses.get(timeout=120)
        if not response["success"]:
            raise Refused(response["message"])
        return response["body"]

    def wait(self):
        """The next stop, or else the exit."""
        while (message := self._events.get(timeout=120))["event"] not in ("stopped", "exited"):
            pass
        self.thread = message["body"].get("threadId")
        return message["body"]

    def start(self, path, *breakpoints, **launch):
        self.request("initialize", adapterID="tirx")
        self.request("launch", program=str(path), **launch)
        source = {"path": str(path)}
        self.placed = self.request("setBreakpoints", source=source, breakpoints=breakpoints)
        self.request("configurationDone")
        return self.wait()

    def move(self, command):
        self.request(command, threadId=self.thread)
        return self.wait()

    def stack(self, thread=None):
        return self.request("stackTrace", threadId=thread or self.thread)["stackFrames"]

    def lines(self, thread=None):
        return [each["line"] for each in self.stack(thread)]

    def children(self, parent):
        found = self.request("variables", variablesReference=parent["variablesReference"])
        return {each["name"]: each for each in found["variables"]}

    def scope(self, name="Variables", depth=0):
        scopes = self.request("scopes", frameId=self.stack()[depth]["id"])["scopes"]
        return next(each for each in scopes if each["name"] == name)

    def values(self, name="Variables", depth=0):
        return {k: each["value"] for k, each in self.children(self.scope(name, depth)).items()}

    def console(self, expression):
        return self.request("evaluate", expression=expression, context="repl")


@contextmanager
def adapter():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "tirx", "dap"], **pipes) as process:
        try:
            yield (client := Client(process))
            client.request("disconnect")
            assert process.wait(60) == 0
            assert b"Traceback" not in (said := process.stderr.read()), said.decode()
        finally:
            process.kill()
