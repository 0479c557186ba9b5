"""Where findings go: to the terminal, and to a log that all the processes of one run share."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from tirx.diagnostics import Diagnostic
from tirx.diagnostics.ipython import in_notebook, ipython_shell

LOG, ARCH = "TIRX_SIM_LOG", "TIRX_SIM_ARCH"  # the variables that `tirx sim` sets


@dataclass(frozen=True)
class Entry:
    """A launch, a finding, or word that pytest has answered for the findings of a test."""

    kind: str
    test: str = ""
    text: str = ""


def current_test() -> str:
    """With its phase. A process that a test starts inherits it."""
    return os.environ.get("PYTEST_CURRENT_TEST", "")


class LogReader:
    def __init__(self, path: str) -> None:
        self._path, self._offset = Path(path), 0

    def new_entries(self) -> Iterator[Entry]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole = file.read().rpartition(b"\n")
        self._offset += len(whole[0]) + len(whole[1])
        return (Entry(**json.loads(line)) for line in whole[0].splitlines())


class Reporter:
    def __init__(self) -> None:
        self.is_quiet_in_tests = False  # as pytest shows them itself
        self.log_path = os.environ.get(LOG)  # a test may clear the environment
        self._seen: set[object] = set()

    def log(self, entry: Entry) -> None:
        if self.log_path:
            with open(self.log_path, "ab", buffering=0) as file:  # one write, so lines do not mix
                file.write(json.dumps(asdict(entry)).encode() + b"\n")

    def forget(self) -> None:
        self._seen.clear()

    def findings(self, found: Iterable[Diagnostic]) -> None:
        """Each is told once for a test or a cell, however many launches have it."""
        for each in found:
            if (key := (current_test(), _current_cell(), each.code, each.loc)) not in self._seen:
                self._seen.add(key)
                self.log(Entry("finding", current_test(), str(each)))
                if not (self.is_quiet_in_tests and current_test()):
                    _show(each)

    def note(self, text: str) -> None:
        if text not in self._seen:
            self._seen.add(text)
            print(f"tirx sim: {text}", file=sys.stderr)


def _current_cell() -> int:
    return getattr(ipython_shell(), "execution_count", 0)


def _show(found: Diagnostic) -> None:
    if in_notebook():
        sys.modules["IPython"].display.display(found)
    else:
        sys.stdout.flush()
        print(f"{found}\n", file=sys.stderr)
