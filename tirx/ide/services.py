"""What a worker can be asked. It keeps the files that it built last, so that answers are quick.

What only an editor needs is imported on first use, so that `tirx check` starts sooner.
"""

from __future__ import annotations

import os
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tirx.diagnostics import Diagnostic, Location
from tirx.diagnostics.source import remember
from tirx.ide.check import CheckedFile, OnLine, build_file, check_programs
from tirx.ide.supervisor import Document

if TYPE_CHECKING:
    from tirx.ide.exploring import Explored
    from tirx.ide.insight import Insight

_KEPT = 8
_FOR_RUNNING = ("example", "RTOL", "ATOL")


@dataclass
class _Built:
    document: Document
    file: CheckedFile

    @cached_property
    def insight(self) -> Insight:
        from tirx.ide.insight import Insight

        return Insight(self.file)


class Services:
    def __init__(self, on_line: OnLine) -> None:
        self._on_line = on_line
        self._files: OrderedDict[str, _Built] = OrderedDict()

    def _built(self, document: Document, again: bool = False, also: tuple[str, ...] = ()) -> _Built:
        with suppress(OSError):
            os.chdir(Path(document.path).parent)
        built = self._files.pop(document.path, None)
        if again or built is None or built.document != document:
            file = build_file(document.path, document.text, document.settings, self._on_line, also)
            built = _Built(document, file)
        remember(document.path, built.file.text or document.text)
        self._files[document.path] = built
        while len(self._files) > _KEPT:
            self._files.popitem(last=False)
        return built

    def build(self, document: Document) -> tuple[list[Diagnostic], list[str]]:
        """The quick diagnostics, and the files that they depend on."""
        file = self._built(document, again=True).file
        return file.problems, file.imports

    def check(self, document: Document, again: bool = False) -> list[Diagnostic]:
        """All the diagnostics."""
        return check_programs(self._built(document, again).file, self._on_line)

    def hover(self, document: Document, line: int, column: int) -> tuple[str, Location] | None:
        from tirx.ide.hover import hover
        from tirx.ide.names import outline_of

        insight = self._built(document).insight
        return hover(outline_of(document.path, document.text), line, column, insight)

    def inlay_types(self, document: Document) -> list[tuple[Location, str]]:
        from tirx.ide.names import outline_of

        insight = self._built(document).insight
        return list(insight.inlay_types(outline_of(document.path, document.text)))

    def explore(self, document: Document, line: int, runs: bool, as_html: bool) -> Explored:
        from tirx.ide.exploring import explore

        insight = self._built(document, runs, _FOR_RUNNING * runs).insight
        return explore(insight, document.text, line, runs, as_html, self._on_line)
