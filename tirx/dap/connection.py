"""The protocol's messages, on a pair of streams."""

import http.client
import io
import itertools
import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

Json = dict[str, Any]


class Connection:
    def __init__(self, reader: io.BufferedReader, writer: io.BufferedWriter) -> None:
        self._reader, self._writer = reader, writer
        self._numbers, self._lock = itertools.count(1), threading.Lock()

    def requests(self) -> Iterator[Json]:
        """Until the client goes, or sends what is not the protocol."""
        with suppress(http.client.HTTPException, ValueError):
            while length := http.client.parse_headers(self._reader)["Content-Length"]:
                match json.loads(self._reader.read(int(length))):
                    case {"type": "request", "seq": _, "command": str()} as request:
                        yield request

    def _send(self, message: Json) -> None:
        with self._lock, suppress(BrokenPipeError):
            body = json.dumps({"seq": next(self._numbers), **message}).encode()
            self._writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
            self._writer.flush()

    def respond(self, request: Json, body: Json | None = None, problem: str = "") -> None:
        about = {"type": "response", "request_seq": request["seq"], "command": request["command"]}
        result = {"message": problem, "body": {}} if problem else {"body": body or {}}
        self._send(about | {"success": not problem} | result)

    def event(self, name: str, /, **body: Any) -> None:
        self._send({"type": "event", "event": name, "body": body})

    def output(self, text: str, category: str = "console") -> None:
        self.event("output", category=category, output=text)


class Console(io.TextIOBase):
    """A stream that leads to the editor's debug console."""

    encoding = "utf-8"

    def __init__(self, connection: Connection, category: str) -> None:
        self._connection, self._category = connection, category

    def write(self, text: str) -> int:
        self._connection.output(text, self._category)
        return len(text)
