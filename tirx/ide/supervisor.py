"""Keeps a warm worker, and starts another when the user's code has ended it."""

import pickle
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.ide.settings import Settings
from tirx.ide.static import static_diagnostics


@dataclass(frozen=True)
class Document:
    """`text`, taken as the contents of the absolute `path`."""

    path: str
    text: str
    settings: Settings = field(default_factory=Settings)


class InternalError(Exception):
    """A fault of ours in the worker, which has logged it and goes on."""


class Supervisor:
    """Asks one thing at a time, giving each `seconds` to run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._worker: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            # -P keeps the working folder, which may be anyone's, off the import path.
            command = [sys.executable, "-P", "-m", "tirx.ide.worker"]
            self._worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self._worker

    def ask(self, service: str, document: Document, *more: object, seconds: float = 0) -> Any:
        """The result of a method of `Services`; a `TirxError` if it could not be had."""
        worker, seconds = self.start(), seconds or self.seconds
        assert worker.stdin and worker.stdout
        line, start = 1, time.monotonic()
        try:
            pickle.dump((service, (document, *more), seconds), worker.stdin)
            worker.stdin.flush()
            while isinstance(reply := pickle.load(worker.stdout), int):
                line = reply
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.close()
            remember(document.path, document.text)
            late = time.monotonic() - start >= seconds
            what = f"was still running after {seconds:g} s" if late else "ended the process"
            message = f"this {what}, so the rest of the file is not checked"
            hint = "it is run because a kernel depends on it"
            raise TirxError(
                Diagnostic("not-finished", message, whole_line(document.path, line), help=hint)
            ) from None
        if isinstance(reply[0], InternalError):
            message = f"TIRx Studio failed on this, which is its own fault ({reply[0]})"
            raise TirxError(
                Diagnostic(
                    "internal-error", message, whole_line(document.path, line), Severity.INFO
                )
            )
        if isinstance(reply[0], TirxError):
            raise reply[0]
        return reply[0]

    def check(self, document: Document) -> list[Diagnostic]:
        """All of a document's diagnostics, or as many as can be had."""
        found: list[Diagnostic] = []
        remember(document.path, document.text)
        try:
            found += self.ask("build", document)[0]
            found = list(self.ask("check", document))
        except TirxError as problem:
            return [
                *(found or static_diagnostics(document.path, document.text)),
                *problem.diagnostics,
            ]
        return found

    def interrupt(self) -> None:
        """From another thread: end the request that is running."""
        if worker := self._worker:
            worker.kill()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            with suppress(OSError), worker:  # closes the pipes and waits
                pass
