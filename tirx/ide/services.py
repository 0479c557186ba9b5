"""What a worker can be asked. It keeps the files that it built last, so that answers are quick.

What only an editor needs is imported on first use, so that `tirx check` starts sooner.
"""

from __future__ import annotations

import os
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tirx.diagnostics import Diagnostic, Location, TirxError
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.engines import engine_for
from tirx.engines.loading import fallback_of
from tirx.ide.check import CheckedFile, OnFound, OnLine, build_file, check_programs, refusals
from tirx.ide.rebuilding import CleanBuilds
from tirx.ide.static import static_diagnostics
from tirx.ide.supervisor import BuildReport, Document, Lacking
from tirx.script.dialects import Dialect
from tirx.script.dialects.detection import import_line

if TYPE_CHECKING:
    from tirx.ide.completion import Completion, Signature
    from tirx.ide.exploring import Explored
    from tirx.ide.insight import Insight
    from tirx.ide.names import Outline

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
    def __init__(self, dialect: Dialect, on_line: OnLine, on_found: OnFound) -> None:
        self._engine, self._on_line, self._on_found = engine_for(dialect), on_line, on_found
        self._files: OrderedDict[str, _Built] = OrderedDict()
        self._clean: dict[str, CleanBuilds] = {}

    def warm_up(self) -> None:
        with suppress(TirxError):  # which each request will meet again, on a line of its file
            self._engine.activate()

    def engine(self, document: Document) -> str:
        """Its name and version."""
        self._activate(document)
        return self._engine.label

    def _activate(self, document: Document) -> None:
        remember(document.path, document.text)
        self._engine.activate(whole_line(document.path, import_line(document.text)))

    def _built(
        self,
        document: Document,
        again: bool = False,
        also: tuple[str, ...] = (),
        clean: CleanBuilds | None = None,
    ) -> _Built:
        self._activate(document)
        with suppress(OSError):
            os.chdir(Path(document.path).parent)
        built = self._files.pop(document.path, None)
        if again or built is None or built.document != document or built.file.is_partial:
            path, text, settings = document.path, document.text, document.settings
            file = build_file(
                path, text, settings, self._on_line, also, self._engine, clean, self._on_found
            )
            built = _Built(document, file)
        remember(document.path, built.file.text or document.text)
        self._files[document.path] = built
        while len(self._files) > _KEPT:
            self._clean.pop(self._files.popitem(last=False)[0], None)
        self._require_able(document, built.file.problems)
        return built

    def _require_able(self, document: Document, found: list[Diagnostic]) -> None:
        if self._engine.dialect.is_native and any(each.code == "not-analysed" for each in found):
            if fallback_of(document.dialect):
                raise Lacking

    def build(self, document: Document) -> BuildReport:
        """The quick diagnostics. A slow engine is spared the kernels that an edit cannot affect."""
        is_quick = self._engine.dialect.is_native
        clean = None if is_quick else self._clean.setdefault(document.path, CleanBuilds())
        file = self._built(document, again=True, clean=clean).file
        return BuildReport(file.problems, file.imports, self._engine.dialect, self._engine.label)

    def check(self, document: Document, again: bool = False) -> list[Diagnostic]:
        """All the diagnostics."""
        found = check_programs(self._built(document, again).file, self._on_line, self._on_found)
        self._require_able(document, found)
        return found

    def refusals(self, document: Document) -> list[Diagnostic]:
        """What the engine itself objects to."""
        return refusals(self._built(document, again=True).file, self._on_line)

    def static(self, document: Document) -> list[Diagnostic]:
        """What can be said with the engine at hand, but without running the file."""
        self._activate(document)
        return static_diagnostics(document.path, document.text, self._engine.dialect, self._engine)

    def _outline(self, document: Document) -> Outline:
        from tirx.ide.names import outline_of
        from tirx.ide.syntax import language_names

        outline = outline_of(document.path, document.text)
        if self._engine.dialect.is_native:
            return outline
        self._activate(document)
        usual = {"T": self._engine.language(f"{self._engine.dialect.engine}.script.tirx")}
        return replace(outline, language=language_names(outline.tree, self._engine) or usual)

    def complete(self, document: Document, line: int, column: int) -> tuple[list[Completion], int]:
        from tirx.ide.completion import completions

        return completions(self._outline(document), document.text, line, column)

    def signatures(self, document: Document, line: int, column: int) -> list[Signature]:
        from tirx.ide.completion import signatures

        return signatures(self._outline(document), document.text, line, column)

    def hover(
        self, document: Document, line: int, column: int, builds: bool = True
    ) -> tuple[str, Location] | None:
        from tirx.ide.hover import hover

        insight = self._built(document).insight if builds else None
        return hover(self._outline(document), line, column, insight)

    def inlay_types(self, document: Document) -> list[tuple[Location, str]]:
        insight = self._built(document).insight
        return list(insight.inlay_types(self._outline(document)))

    def explore(self, document: Document, line: int, runs: bool, as_html: bool) -> Explored:
        from tirx.ide.exploring import explore

        insight = self._built(document, runs, _FOR_RUNNING * runs).insight
        return explore(insight, document.text, line, runs, as_html, self._on_line)
