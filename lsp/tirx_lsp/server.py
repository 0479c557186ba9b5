"""Keeps track of documents and trust, and publishes diagnostics in three tiers."""

import asyncio
import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

from tirx.diagnostics import Diagnostic, Severity, TirxError
from tirx.diagnostics.sifting import distinct
from tirx.ide import Document, has_tvmscript, static_diagnostics
from tirx.ide.dependencies import Dependencies
from tirx.ide.parts import Parts
from tirx.ide.static import finished, graded, imports_language
from tirx.ir.traversal import deep_recursion
from tirx.script.dialects import Dialect
from tirx_lsp import trust
from tirx_lsp.runs import Run
from tirx_lsp.views import View
from tirx_lsp.workers import Worker

_IDLE = 0.15  # seconds without an edit, before the deep checks start
_WHY = (
    "Checking a kernel runs parts of its file, "
    "so TIRx Studio is only reporting syntax, names and PTX forms."
)
_YES = "Trust this folder"


@dataclass
class Open:
    """One version of a document with TVMScript, and what is known of it so far."""

    view: View
    document: Document
    dialect: Dialect  # whose engine builds it
    found: list[Diagnostic] = field(default_factory=list)
    run: Run = field(default_factory=Run)  # the last one
    imports: list[str] = field(default_factory=list)
    is_stuck: bool = False  # building it does not end, so nothing else is asked of it
    has_deep_errors: bool = False
    has_kernels: bool = True
    # Of this version or of an earlier one, from which this one's are quick to make.
    last_parts: Parts | None = None
    last_graph: Dependencies | None = None

    def shown(self) -> list[Diagnostic]:
        known = {(each.code, each.line) for each in self.found}
        from_run = (each for each in self.run.shown() if (each.code, each.line) not in known)
        return [*self.view.problems, *self.found, *from_run]

    @property
    def parts(self) -> Parts:
        if self.last_parts is None or self.last_parts.text != self.view.text:
            self.last_parts = Parts(self.view.text, self.last_parts or ())
        return self.last_parts

    @property
    def graph(self) -> Dependencies:
        if self.last_graph is None or self.last_graph.parts is not self.parts:
            with deep_recursion():
                self.last_graph = Dependencies(self.view.path, self.parts, self.last_graph)
        return self.last_graph


class Server(LanguageServer):
    def __init__(self, is_trusted: bool) -> None:
        python = types.NotebookDocumentFilterWithCells(cells=[types.NotebookCellLanguage("python")])
        super().__init__(
            "tirx",
            version("tirx-studio"),
            text_document_sync_kind=types.TextDocumentSyncKind.Incremental,
            notebook_document_sync=types.NotebookDocumentSyncOptions([python], save=True),
        )
        self.trusts_all, self.trusted = is_trusted, trust.Folders()
        self.options: dict[str, Any] = {}
        self.quick, self.deep = Worker(), Worker()
        self.open: dict[str, Open] = {}  # by the URI of the file or the notebook
        self._cleanup = ExitStack()
        self._asked: set[Path] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    @cached_property
    def scratch(self) -> Path:
        """Made on first use, since a server that is killed leaves it behind."""
        return Path(self._cleanup.enter_context(TemporaryDirectory(prefix="tirx-")))

    @property
    def roots(self) -> list[Path]:
        """The workspace's folders."""
        workspace = self.workspace
        paths = [workspace.root_path, *(uris.to_fs_path(f.uri) for f in workspace.folders.values())]
        return [Path(each) for each in dict.fromkeys(paths) if each]

    def find(self, uri: str) -> Open | None:
        """By the URI of a file or of a cell."""
        return next((each for each in self.open.values() if uri in each.view.versions), None)

    def is_current(self, opened: Open) -> bool:
        return self.open.get(opened.view.uri) is opened

    def may_run(self, opened: Open) -> bool:
        return self.trusts_all or not self._untrusted_folder(opened)

    def _untrusted_folder(self, opened: Open) -> Path | None:
        """A symbolic link has two. An editor that manages trust itself has the only say."""
        path = Path(opened.view.path)
        trusted = [] if self.options.get("managesTrust") else list(self.trusted)
        own = (path.parent.resolve(), path.resolve().parent)
        return next((each for each in own if not any(map(each.is_relative_to, trusted))), None)

    def edited(self, uri: str) -> None:
        """A notebook also reports a cell that has only been run, which changes nothing here."""
        before = self.open.get(uri)
        if before is None or before.view.texts != self._texts_of(uri):
            self.changed(uri)

    def changed(self, uri: str) -> None:
        """Start again on a file or a notebook, which may also have been closed."""
        before, view = self.open.pop(uri, None), self.view_of(uri)
        parts = view.texts
        if has_tvmscript(view.text) or imports_language(view.text):
            self.open[uri] = opened = Open(view, document := view.document(), document.dialect)
            if before:
                opened.imports, opened.has_deep_errors = before.imports, before.has_deep_errors
                opened.last_parts, opened.last_graph = before.last_parts, before.last_graph
                opened.run = before.run.after_edit(view.path, before.view.text, view.text)
            self._start(self._diagnose(opened))
        for gone in before.view.versions if before else ():
            if gone not in parts or uri not in self.open:
                revision = parts[gone][1] if gone in parts else None
                self.text_document_publish_diagnostics(
                    types.PublishDiagnosticsParams(gone, [], revision)
                )

    def file_changed(self, uri: str) -> None:
        """On disk. Whatever imported it, or failed to, is checked again."""
        path = Path(uris.to_fs_path(uri) or "").resolve()  # it may have two names, by a symlink
        for key, opened in list(self.open.items()):
            lacks_import = any(each.code == "import-error" for each in opened.found)
            is_imported = any(Path(each).resolve() == path for each in opened.imports)
            if is_imported or lacks_import or path.name == "pyproject.toml":
                self.changed(key)

    def view_of(self, uri: str) -> View:
        """A file that has no path yet is taken to be in the workspace's folder."""
        name = uri.rpartition(":")[2].strip("/") or "untitled"
        path = uris.to_fs_path(uri) or os.path.join(self.workspace.root_path or "", name)
        encoding, arch = self.workspace.position_encoding or "utf-16", self.options.get("arch")
        return View(uri, os.path.abspath(path), self._texts_of(uri), encoding, str(arch or ""))

    def _texts_of(self, uri: str) -> dict[str, tuple[str, int | None]]:
        """The text and version of a file, or of each cell of a notebook, by its URI."""
        documents = self.workspace.text_documents
        notebook = self.workspace.get_notebook_document(notebook_uri=uri)
        wanted = (
            [c.document for c in notebook.cells if c.kind == types.NotebookCellKind.Code]
            if notebook
            else [uri]
        )
        known = ((each, documents.get(each) or documents.get(unquote(each))) for each in wanted)
        return {each: (text.source, text.version) for each, text in known if text is not None}

    def _start(self, work: Any) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    def publish(self, opened: Open) -> None:
        if not self.is_current(opened):
            return
        by_part: dict[str, list[types.Diagnostic]] = {uri: [] for uri in opened.view.versions}
        for found in opened.shown():
            uri, converted = opened.view.diagnostic(found)
            by_part[uri].append(converted)
        for uri, diagnostics in by_part.items():
            self.text_document_publish_diagnostics(
                types.PublishDiagnosticsParams(uri, diagnostics, opened.view.versions[uri])
            )

    async def _diagnose(self, opened: Open) -> None:
        def is_wanted() -> bool:
            return self.is_current(opened)

        def static() -> list[Diagnostic]:
            return finished(
                static_diagnostics(document.path, document.text, document.dialect),
                document.text,
                document.settings,
            )

        document = opened.document
        if not self.may_run(opened):
            opened.found = static() if opened.dialect.is_native else await self._static(opened)
            self.publish(opened)
            await self._ask_for_trust(opened)
            return
        self._give_verdict(opened, is_done=False)
        try:
            if (built := await self.quick.ask("build", document, is_wanted=is_wanted)) is None:
                return
            self.deep.warm_up(built.dialect)
            opened.found, opened.imports, opened.dialect = (
                built.problems,
                built.imports,
                built.dialect,
            )
            opened.has_kernels = built.has_kernels
            self._name_engine(opened, built.engine)
            # An error that the deep checks found would blink at every key if we cleared it now.
            if opened.found or not opened.has_deep_errors:
                self.publish(opened)
            await asyncio.sleep(_IDLE)
            if (found := await self.deep.ask("check", document, True, is_wanted=is_wanted)) is None:
                return
            is_new = found != opened.found or opened.has_deep_errors
            opened.has_deep_errors = any(each not in opened.found for each in found)
            opened.found = found
        except TirxError as problem:
            is_new = opened.is_stuck = True
            opened.found = (
                list(distinct([*(opened.found or static()), *map(graded, problem.diagnostics)]))
                if is_wanted()
                else []
            )
            if problem.diagnostics[0].code == "no-engine":
                self._name_engine(opened, "", problem.diagnostics[0].message)
        if is_new:
            self.publish(opened)
        self._give_verdict(opened, is_done=True)

    async def _static(self, opened: Open) -> list[Diagnostic]:
        """Another engine's names are known only to it, so a worker is asked. It runs no file."""
        document = opened.document
        try:
            found = await self.quick.ask(
                "static", document, is_wanted=lambda: self.is_current(opened)
            )
        except TirxError as problem:
            found = static_diagnostics(document.path, document.text, document.dialect)
            return finished([*found, *problem.diagnostics], document.text, document.settings)
        return found or []

    def _name_engine(self, opened: Open, engine: str, problem: str = "") -> None:
        self._tell_status(opened, "tirx/engine", {"engine": engine, "problem": problem})

    def _give_verdict(self, opened: Open, is_done: bool) -> None:
        found = (*opened.view.problems, *opened.found)
        errors = sum(each.severity is Severity.ERROR for each in found)
        places = (opened.view.diagnostic(each)[1] for each in opened.found if each.leaves_unchecked)
        gaps = [f"Line {each.range.start.line + 1}: {each.message}" for each in places]
        verdict = {"isDone": is_done, "errors": errors, "unchecked": gaps}
        verdict["hasKernels"] = opened.has_kernels
        self._tell_status(opened, "tirx/verdict", verdict)

    def _tell_status(self, opened: Open, method: str, news: dict[str, Any]) -> None:
        """For our extension's status item."""
        if self.options.get("showsEngine") and self.is_current(opened):
            self.protocol.notify(method, {"uris": [opened.view.uri, *opened.view.versions], **news})

    async def _ask_for_trust(self, opened: Open) -> None:
        if (path := self._untrusted_folder(opened)) is None:
            return
        around = (root for each in self.roots if path.is_relative_to(root := each.resolve()))
        folder = Path() if self.options.get("managesTrust") else next(around, path)
        if folder in self._asked:
            return
        self._asked.add(folder)
        if self.options.get("managesTrust"):
            self.window_show_message(
                types.ShowMessageParams(
                    types.MessageType.Info, f"{_WHY} Trust the workspace to get the rest."
                )
            )
            return
        question = (
            f"{_WHY} Trust {folder} to get the rest, or start the server with `tirx lsp --trust`."
        )
        choices = [types.MessageActionItem(_YES), types.MessageActionItem("Not now")]
        answer = await self.window_show_message_request_async(
            types.ShowMessageRequestParams(types.MessageType.Info, question, choices)
        )
        if answer and answer.title == _YES:
            self.trusted.add(folder)
            trust.remember(folder)
            for uri in list(self.open):
                self.changed(uri)

    def close(self) -> None:
        self.quick.close()
        self.deep.close()
        self._cleanup.close()
