"""What a worker can be asked. It keeps the files that it built last, so that answers are quick."""

import os
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from tirx.diagnostics import Diagnostic
from tirx.diagnostics.source import remember
from tirx.ide.check import CheckedFile, OnLine, build_file, check_programs
from tirx.ide.supervisor import Document

_KEPT = 8


class Services:
    def __init__(self, on_line: OnLine) -> None:
        self._on_line = on_line
        self._files: OrderedDict[str, tuple[Document, CheckedFile]] = OrderedDict()

    def _file(self, document: Document, again: bool = False) -> CheckedFile:
        with suppress(OSError):
            os.chdir(Path(document.path).parent)
        known, file = self._files.pop(document.path, (None, None))
        if again or file is None or known != document:
            file = build_file(document.path, document.text, document.settings, self._on_line)
        remember(file.path, file.text or document.text)
        self._files[document.path] = document, file
        while len(self._files) > _KEPT:
            self._files.popitem(last=False)
        return file

    def build(self, document: Document) -> tuple[list[Diagnostic], list[str]]:
        """The quick diagnostics, and the files that they depend on."""
        file = self._file(document, again=True)
        return file.problems, file.imports

    def check(self, document: Document) -> list[Diagnostic]:
        """All the diagnostics."""
        return check_programs(self._file(document), self._on_line)
