"""Keeps a warm worker, and starts another when the user's code has ended it."""

import pickle
import subprocess
import sys
import time
from contextlib import suppress

from tirx.diagnostics import Diagnostic, Severity
from tirx.diagnostics.location import whole_line
from tirx.ide.static import has_tvmscript, static_diagnostics


class Supervisor:
    """Checks one file at a time, giving each `seconds` to run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._worker: subprocess.Popen[bytes] | None = None

    def check(self, path: str, text: str) -> list[Diagnostic]:
        """The diagnostics of `text`, taken as the contents of the absolute `path`."""
        if not has_tvmscript(text):
            return []
        found = static_diagnostics(path, text) or self._evaluate(path, text)
        return list(dict.fromkeys(found))

    def _evaluate(self, path: str, text: str) -> list[Diagnostic]:
        if self._worker is None or self._worker.poll() is not None:
            self.close()
            # -P keeps the working folder, which may be anyone's, off the import path.
            command = [sys.executable, "-P", "-m", "tirx.ide.worker"]
            self._worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        requests, replies = self._worker.stdin, self._worker.stdout
        assert requests and replies
        found, line, start = [], 1, time.monotonic()
        try:
            pickle.dump((path, text, self.seconds), requests)
            requests.flush()
            while (reply := pickle.load(replies)) is not None:
                if isinstance(reply, int):
                    line = reply
                else:
                    found.append(reply)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self.close()
            late = time.monotonic() - start >= self.seconds
            what = f"was still running after {self.seconds:g} s" if late else "ended the process"
            found.append(
                Diagnostic(
                    "not-finished",
                    f"this {what}, so the rest of the file is not checked",
                    whole_line(path, line),
                    Severity.ERROR,
                    'code under `if __name__ == "__main__":` is not run',
                )
            )
        return found

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.kill()
            with suppress(OSError), worker:  # closes the pipes and waits
                pass
