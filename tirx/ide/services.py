"""What a worker can be asked. It keeps the files that it built last, so that answers are quick.

What only an editor needs is imported on first use, so that `tirx check` starts sooner.
"""

from __future__ import annotations

import os
import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tirx.diagnostics import Diagnostic, Location, Severity, TirxError
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.engines import engine_for
from tirx.engines.loading import fallback_of
from tirx.ide.check import CheckedFile, Omitted, OnFound, OnLine, build_file, faults, refusals
from tirx.ide.dependencies import Dependencies
from tirx.ide.inputs import have_changed, watching
from tirx.ide.parts import Parts
from tirx.ide.rebuilding import Outcomes, Plan
from tirx.ide.settings import Settings
from tirx.ide.static import finished, graded, static_diagnostics, with_usable_fixes
from tirx.ide.supervisor import BuildReport, Document, Lacking, Outdated
from tirx.script.dialects import Dialect, helpers
from tirx.script.dialects.detection import import_line
from tirx.script.dialects.projects import NOT_HELPERS, home_of

if TYPE_CHECKING:
    from tirx.ide.completion import Completion, Signature
    from tirx.ide.exploring import Explored
    from tirx.ide.insight import Insight
    from tirx.ide.names import Outline
    from tirx.view.explorer import Explorer

_KEPT = 8
_MOST_CALLERS = 3  # whose types an inlay hint shows


@dataclass
class _Built:
    document: Document
    file: CheckedFile

    @cached_property
    def insight(self) -> Insight:
        from tirx.ide.insight import Insight

        return Insight(self.file)


@dataclass
class _Known:
    """Of one file, for as long as its settings and its inputs stay the same."""

    settings: Settings
    inputs: dict[str, object] = field(default_factory=dict)
    graph: Dependencies | None = None
    quick: Outcomes = field(default_factory=dict)
    deep: Outcomes = field(default_factory=dict)
    last: _Built | None = None


class Services:
    def __init__(self, dialect: Dialect, on_line: OnLine, on_found: OnFound) -> None:
        self._engine, self._on_line, self._on_found = engine_for(dialect), on_line, on_found
        self._files: OrderedDict[str, _Known] = OrderedDict()
        self._last_run: tuple[tuple[Document, int], Explorer] | None = None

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

    def _known(self, document: Document) -> tuple[_Known, Dependencies]:
        self._activate(document)
        path = document.path
        known = self._files.pop(path, None)
        if have_changed(helpers.staying) or (not known and self._has_other_copy(path)):
            raise Outdated
        if not known or known.settings != document.settings or have_changed(known.inputs):
            known = _Known(document.settings)
        self._files[path] = known
        while len(self._files) > _KEPT:
            self._files.popitem(last=False)
        if not (graph := known.graph) or graph.parts.text != document.text:
            with watching(path, known.inputs):
                parts = Parts(document.text, graph.parts if graph else ())
                known.graph = graph = Dependencies(path, parts, graph)
        return known, graph

    def _has_other_copy(self, path: str) -> bool:
        """Whether the file's package was imported from somewhere else, for another file."""
        home = home_of(Path(path))
        package = home.package.partition(".")[0]
        if not self._files or package not in sys.modules or package in NOT_HELPERS:
            return False
        folders = getattr(sys.modules[package], "__path__", ())
        return (home.first[0] / package).resolve() not in (Path(f).resolve() for f in folders)

    def _built(
        self,
        known: _Known,
        document: Document,
        omitted: Omitted = Omitted(),  # noqa: B008 (it is frozen)
        again: bool = False,
        runs: bool = False,
    ) -> _Built:
        with suppress(OSError):
            os.chdir(Path(document.path).parent)
        if again or not (built := known.last) or built.document != document:
            path, text, settings = document.path, document.text, document.settings
            with watching(path, known.inputs):
                file = build_file(
                    path, text, settings, self._on_line, runs, self._engine, omitted, self._on_found
                )
            known.last = built = _Built(document, file)
        remember(document.path, built.file.text or document.text)
        self._require_able(document, built.file.found)
        return built

    def _showing(
        self, document: Document, first: int, last: int, most_callers: int | None = None
    ) -> _Built:
        """With only the kernels that have code from some lines."""
        known, graph = self._known(document)
        text = graph.parts.only(graph.showing(first, last, most_callers))
        return self._built(known, replace(document, text=text), Omitted(graph.used))

    def _require_able(self, document: Document, found: list[Diagnostic]) -> None:
        is_lacking = any(graded(each).code == "not-analysed" for each in found)
        if is_lacking and self._engine.dialect.is_native and fallback_of(document.dialect):
            raise Lacking

    def build(self, document: Document) -> BuildReport:
        """The quick diagnostics. Kernels that no edit can have changed are not built again."""
        known, graph = self._known(document)
        plan = Plan(document.path, graph, known.quick)
        plan.record(self._built(known, replace(document, text=plan.text), plan.omitted, True).file)
        engine, inputs = self._engine, list(known.inputs)
        return BuildReport(plan.found, inputs, engine.dialect, engine.label, bool(graph.builders))

    def check(self, document: Document, again: bool = False) -> list[Diagnostic]:
        """All the diagnostics. Unless `again`, it may go on from a build of the same text."""
        known, graph = self._known(document)
        plan = Plan(document.path, graph, known.deep)
        again |= known.last is not None and known.last.file.omitted != plan.omitted
        file = self._built(known, replace(document, text=plan.text), plan.omitted, again).file
        so_far = [*plan.found, *file.found]

        def faults_at(lines: set[int]) -> Iterator[Diagnostic]:
            for each in faults(file, self._on_line, lines):
                so_far.append(each)
                if each.severity is Severity.ERROR:
                    self._on_found(so_far)
                yield each

        plan.record(file, faults_at)
        self._require_able(document, plan.found)
        return plan.found

    def refusals(self, document: Document) -> list[Diagnostic]:
        """What the engine itself objects to."""
        built = self._built(self._known(document)[0], document, again=True)
        return refusals(built.file, self._on_line)

    def static(self, document: Document) -> list[Diagnostic]:
        """What can be said with the engine at hand, but without running the file."""
        self._activate(document)
        engine = self._engine
        found = static_diagnostics(document.path, document.text, engine.dialect, engine)
        found = finished(found, document.text, document.settings)
        return [with_usable_fixes(each, engine) for each in found]

    def _outline(self, document: Document, line: int = 0) -> Outline:
        """Of what is near `line`, if that is given."""
        from tirx.ide.names import outline_of
        from tirx.ide.outlines import outline_near
        from tirx.ide.syntax import language_names

        if line:
            outline = outline_near(document.path, self._known(document)[1].parts, line)
        else:
            outline = outline_of(document.path, document.text)
        if self._engine.dialect.is_native:
            return outline
        self._activate(document)
        usual = {"T": self._engine.language(f"{self._engine.dialect.engine}.script.tirx")}
        return replace(outline, language=language_names(outline.tree, self._engine) or usual)

    def complete(self, document: Document, line: int, column: int) -> tuple[list[Completion], int]:
        from tirx.ide.completion import completions

        return completions(self._outline(document, line), document.text, line, column)

    def signatures(self, document: Document, line: int, column: int) -> list[Signature]:
        from tirx.ide.completion import signatures

        return signatures(self._outline(document, line), document.text, line, column)

    def hover(
        self, document: Document, line: int, column: int, builds: bool = True
    ) -> tuple[str, Location] | None:
        from tirx.ide.hover import hover

        if not builds:
            return hover(self._outline(document, line), line, column, None)
        built = self._showing(document, line, line)
        return hover(self._outline(built.document), line, column, built.insight)

    def inlay_types(self, document: Document, first: int, last: int) -> list[tuple[Location, str]]:
        built = self._showing(document, first, last, _MOST_CALLERS)
        return list(built.insight.inlay_types(self._outline(built.document)))

    def explore(self, document: Document, line: int, runs: bool, as_html: bool) -> Explored:
        from tirx.ide.exploring import explore

        known, graph = self._known(document)
        key, line = (document, line), graph.nearest_kernel(line)
        if runs:  # which `example` is whose depends on all the file's kernels
            built = self._built(known, document, again=True, runs=True)
        else:
            built = self._showing(document, line, line)
        text = built.document.text
        explored, explorer = explore(built.file, text, line, runs, as_html, self._on_line)
        if runs:
            self._last_run = key, explorer
        return explored

    def ask(self, document: Document, line: int, question: dict[str, Any]) -> dict[str, Any]:
        """What the page of a run asks. The run is made again if this worker does not have it."""
        from tirx.view.channel import answered

        if self._last_run is None or self._last_run[0] != (document, line):
            self.explore(document, line, True, False)
        assert self._last_run
        return answered(self._last_run[1], question)
