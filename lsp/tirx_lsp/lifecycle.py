"""The notifications that open, change and close documents."""

from typing import Any

from lsprotocol import types

from tirx_lsp.documents import Documents
from tirx_lsp.server import Server


def register(server: Server) -> None:
    @server.feature(types.INITIALIZE)
    def initialize(params: types.InitializeParams) -> None:
        options = params.initialization_options
        server.options = dict(options) if isinstance(options, dict) else {}
        usual = server.workspace
        folders = list(usual.folders.values())
        server.protocol._workspace = Documents(  # pygls has no other way to choose the class
            usual.root_uri, workspace_folders=folders, position_encoding=usual.position_encoding
        )

    @server.feature(types.INITIALIZED)
    def watch_files(_: Any) -> None:
        workspace = server.client_capabilities.workspace
        if (
            workspace
            and (files := workspace.did_change_watched_files)
            and files.dynamic_registration
        ):
            watchers = [types.FileSystemWatcher(glob) for glob in ("**/*.py", "**/pyproject.toml")]
            options = types.DidChangeWatchedFilesRegistrationOptions(watchers)
            wish = types.Registration("files", types.WORKSPACE_DID_CHANGE_WATCHED_FILES, options)
            server.client_register_capability(types.RegistrationParams([wish]))

    @server.feature(types.WORKSPACE_DID_CHANGE_CONFIGURATION)
    def configured(params: types.DidChangeConfigurationParams) -> None:
        ours = params.settings.get("tirx") if isinstance(params.settings, dict) else None
        if isinstance(ours, dict):
            server.options["arch"] = ours.get("arch")
            for uri in list(server.open):
                server.changed(uri)

    @server.feature(types.WORKSPACE_DID_CHANGE_WATCHED_FILES)
    def files_changed(params: types.DidChangeWatchedFilesParams) -> None:
        for change in params.changes:
            server.file_changed(change.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def saved(params: types.DidSaveTextDocumentParams) -> None:
        server.file_changed(params.text_document.uri)

    for event in (
        types.TEXT_DOCUMENT_DID_OPEN,
        types.TEXT_DOCUMENT_DID_CHANGE,
        types.TEXT_DOCUMENT_DID_CLOSE,
    ):
        server.feature(event)(lambda params: server.changed(params.text_document.uri))
    for event in (
        types.NOTEBOOK_DOCUMENT_DID_OPEN,
        types.NOTEBOOK_DOCUMENT_DID_CHANGE,
        types.NOTEBOOK_DOCUMENT_DID_CLOSE,
    ):
        server.feature(event)(lambda params: server.edited(params.notebook_document.uri))
