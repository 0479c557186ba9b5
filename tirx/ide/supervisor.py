"""Keeps a warm worker for each engine, and starts another when the user's code has ended one."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.sifting import distinct
from tirx.diagnostics.source import remember
from tirx.ide.settings import Settings
from tirx.ide.static import finished, graded, static_diagnostics
from tirx.script.dialects import NATIVE, Dialect, dialect_of
from tirx.script.dialects.detection import import_line

STARTING, READY = -1, 0  # what a worker reports in place of a line, around importing its engine
STARTUP_FACTOR = 3  # importing gets this many times a statement's seconds
_PATIENCE = 2.0


@dataclass(frozen=True)
class Document:
    """`text`, taken as the contents of the absolute `path`."""

    path: str
    text: str
    settings: Settings = field(default_factory=Settings)

    @cached_property
    def dialect(self) -> Dialect:
        return dialect_of(self.path, self.text)


@dataclass(frozen=True)
class BuildReport:
    problems: list[Diagnostic]
    imports: list[str]  # the files that they depend on
    dialect: Dialect  # whose engine built it, which may be the document's fallback
    engine: str  # its name and version
    has_kernels: bool


class InternalError(Exception):
    """A fault of ours in the worker, which has logged it and goes on."""


class Lacking(Exception):
    """The file uses what this worker's engine lacks, and its dialect has another."""


class Outdated(Exception):
    """A module that this worker cannot import again has changed, so a new worker is needed."""


class Supervisor:
    """Asks one thing at a time, giving each statement and each kernel `seconds` of processor."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._workers: dict[str, subprocess.Popen[bytes]] = {}
        self._busy: subprocess.Popen[bytes] | None = None
        self._overdue_at = float("inf")
        self._startup: dict[str, float] = {}  # the seconds that importing each engine took

    def start(self, dialect: Dialect = NATIVE) -> subprocess.Popen[bytes]:
        worker = self._workers.get(dialect.engine)
        if worker is None or worker.poll() is not None:
            self._stop(dialect.engine)
            # -P keeps the working folder, which may be anyone's, off the import path.
            command = [sys.executable, "-P", "-m", "tirx.ide.worker", dialect.engine]
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            self._workers[dialect.engine] = worker
        return worker

    def ask(self, service: str, document: Document, *more: object, **options: Any) -> Any:
        """The result of a method of `Services`; a `TirxError` if it could not be had."""
        dialect = document.dialect
        is_asked_for = dialect.fallback is not None and document.settings.reference
        if not is_asked_for or service in ("build", "check"):
            with suppress(Lacking):
                found = self.ask_in(dialect, service, document, *more, **options)
                if is_asked_for and service == "check" and found is not None:
                    return found + self._second_opinion(document, found, **options)
                return found
        assert dialect.fallback
        return self.ask_in(dialect.fallback, service, document, *more, **options)

    def _second_opinion(
        self, document: Document, ours: list[Diagnostic], **options: Any
    ) -> list[Diagnostic]:
        """The reference's errors, on the lines where we have none."""
        assert document.dialect.fallback
        taken = {(each.path, each.line) for each in ours if each.severity is Severity.ERROR}
        try:
            theirs = self.ask_in(document.dialect.fallback, "refusals", document, **options) or ()
        except TirxError as problem:
            return [replace(each, code="reference-error") for each in problem.diagnostics[:1]]
        remember(document.path, document.text)
        new = (replace(e, code="reference-error") for e in theirs if (e.path, e.line) not in taken)
        return finished(new, document.text, document.settings)

    def ask_in(
        self,
        dialect: Dialect,
        service: str,
        document: Document,
        *more: object,
        seconds: float = 0,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> Any:
        """As `ask`, of one engine. None if the answer ceases to be wanted."""
        self._busy = worker = self.start(dialect)
        assert worker.stdin and worker.stdout
        seconds, line, since = seconds or self.seconds, 1, time.monotonic()
        message: object = (service, (document, *more), seconds)
        so_far: list[Diagnostic] = []
        try:
            while True:
                # Ending a worker is worth it only once waiting has cost more than a new one does.
                patience = _PATIENCE + self._startup.get(dialect.engine, 0)
                self._overdue_at = float("inf") if line == STARTING else since + patience
                pickle.dump(message, worker.stdin)
                worker.stdin.flush()
                while isinstance(reply := pickle.load(worker.stdout), list):
                    so_far = reply
                if not isinstance(reply, int):
                    break
                if reply == READY:
                    self._startup[dialect.engine] = time.monotonic() - since
                line, since, message = reply or 1, time.monotonic(), is_wanted()
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            self._stop(dialect.engine)
            remember(document.path, document.text)
            kept = finished(so_far, document.text, document.settings)
            raise TirxError(_ended(document, dialect, line, since, seconds), *kept) from None
        finally:
            self._busy, self._overdue_at = None, float("inf")
        if isinstance(reply[0], Outdated):
            self._stop(dialect.engine)
            return self.ask_in(
                dialect, service, document, *more, seconds=seconds, is_wanted=is_wanted
            )
        if isinstance(reply[0], InternalError):
            said = f"TIRx Studio failed on this, which is its own fault ({reply[0]})"
            where = whole_line(document.path, line)
            raise TirxError(Diagnostic("internal-error", said, where, Severity.INFO))
        if isinstance(reply[0], TirxError | Lacking):
            raise reply[0]
        return reply[0]

    def check(self, document: Document) -> list[Diagnostic]:
        """All of a document's diagnostics, or as many as can be had."""
        found: list[Diagnostic] = []
        remember(document.path, document.text)
        try:
            found += self.ask("build", document).problems
            found = list(self.ask("check", document))
        except TirxError as problem:
            known = found or static_diagnostics(document.path, document.text, document.dialect)
            return list(distinct([*known, *map(graded, problem.diagnostics)]))
        return found

    @property
    def is_overdue(self) -> bool:
        """Whether one statement has been running for so long that it may never end."""
        return time.monotonic() > self._overdue_at

    def interrupt(self) -> None:
        """From another thread: end the request that is running."""
        if worker := self._busy:
            worker.terminate()

    def _stop(self, engine: str) -> None:
        if worker := self._workers.pop(engine, None):
            worker.terminate()  # which its guardian takes, so that no file can ignore it
            with suppress(OSError), worker:  # closes the pipes and waits
                pass

    def close(self) -> None:
        for engine in list(self._workers):
            self._stop(engine)


def _ended(
    document: Document, dialect: Dialect, line: int, since: float, seconds: float
) -> Diagnostic:
    if line == STARTING:
        seconds *= STARTUP_FACTOR
    late = time.monotonic() - since >= seconds * 0.95  # the worker's clock started a little sooner
    what = f"was still running after {seconds:g} s" if late else "ended the process"
    if line == STARTING:
        where = whole_line(document.path, import_line(document.text))
        return Diagnostic("no-engine", f"importing `{dialect.engine}` {what}", where)
    message = f"this {what}, so the rest of the file is not checked"
    hint = "it is run because a kernel depends on it"
    if not dialect.is_native:
        hint = f"it is run, and `{dialect.engine}` builds it, because a kernel depends on it"
    return Diagnostic("not-finished", message, whole_line(document.path, line), help=hint)
