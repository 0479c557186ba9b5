"""Publishes diagnostics as documents are opened and edited."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import version

from lsprotocol import types
from pygls import uris
from pygls.lsp.server import LanguageServer

from tirx.diagnostics.source import normalize
from tirx.ide import Document, Supervisor, has_tvmscript, static_diagnostics
from tirx_lsp.convert import Converter

_SECONDS_PER_CHECK = 10
_UNTRUSTED = (
    "TIRx Studio is reporting syntax errors only, because finding the rest runs the file. "
    "Trust this workspace, or start the server with `tirx lsp --trust`."
)


class _Server(LanguageServer):
    def __init__(self, supervisor: Supervisor | None) -> None:
        # Whole documents: pygls misplaces incremental edits after a form feed or U+2028.
        sync = types.TextDocumentSyncKind.Full
        super().__init__("tirx", version("tirx-studio"), text_document_sync_kind=sync)
        self.supervisor = supervisor
        self.checker = ThreadPoolExecutor(max_workers=1)
        self.latest: dict[str, object] = {}  # for each open document, a token for its last change
        self.has_explained_trust = False

    async def refresh(self, uri: str) -> None:
        document = self.workspace.get_text_document(uri)
        text, revision = document.source, document.version
        self.latest[uri] = token = object()

        def check() -> list[types.Diagnostic]:
            return self.diagnostics(uri, text) if self.latest.get(uri) is token else []

        found = await asyncio.get_running_loop().run_in_executor(self.checker, check)
        if self.latest.get(uri) is not token:
            return  # a later edit will publish
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found, revision))
        if not self.supervisor and not self.has_explained_trust and has_tvmscript(normalize(text)):
            self.has_explained_trust = True
            self.window_show_message(types.ShowMessageParams(types.MessageType.Info, _UNTRUSTED))

    def diagnostics(self, uri: str, raw: str) -> list[types.Diagnostic]:
        text = normalize(raw)
        if not has_tvmscript(text):
            return []
        path = os.path.abspath(uris.to_fs_path(uri) or "untitled.py")
        found = (
            self.supervisor.check(Document(path, text))
            if self.supervisor
            else static_diagnostics(path, text)
        )
        encoding = self.workspace.position_encoding or "utf-16"
        converter = Converter(uri, path, raw.startswith("\ufeff"), encoding)
        return [converter.diagnostic(each) for each in found]


def serve(*, trusted: bool) -> None:
    """Serve on standard input and output. Unless `trusted`, none of the user's code is run."""
    with closing(Supervisor(_SECONDS_PER_CHECK)) as supervisor:
        server = _Server(supervisor if trusted else None)

        @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
        async def opened(params: types.DidOpenTextDocumentParams) -> None:
            await server.refresh(params.text_document.uri)

        @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
        async def changed(params: types.DidChangeTextDocumentParams) -> None:
            await server.refresh(params.text_document.uri)

        @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
        def closed(params: types.DidCloseTextDocumentParams) -> None:
            server.latest.pop(uri := params.text_document.uri, None)
            server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))

        server.start_io()
        server.latest.clear()  # so that no queued check starts another worker
