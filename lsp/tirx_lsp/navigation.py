"""Definitions, references and renaming, across the files and notebooks of a workspace."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException

from tirx.diagnostics import Location, TirxError, error
from tirx.ide.definitions import Project
from tirx.ide.notebooks import Notebook
from tirx.ide.renaming import symbol_at
from tirx_lsp.server import Open, Server
from tirx_lsp.views import View


class _Request:
    """About a place. It sees each open file and notebook as the editor has it, saved or not."""

    def __init__(self, server: Server, opened: Open, params: Any) -> None:
        self.server, self.view = server, opened.view
        self.views = {each.path: each for each in (*_other_views(server), opened.view)}
        texts = {path: each.text for path, each in self.views.items()}
        self.project = Project(Path(self.view.path).parent, texts)
        self.source = self.project.source(self.view.path)
        self.place = self.view.place(params.text_document.uri, params.position)

    @property
    def roots(self) -> list[Path]:
        """The workspace's folders, and the file's own if it is outside them."""
        roots = self.server.roots
        is_inside = any(self.project.folder.resolve().is_relative_to(r.resolve()) for r in roots)
        return roots if is_inside else [*roots, self.project.folder]

    def is_in_closed_notebook(self, loc: Location) -> bool:
        return loc.path.endswith(".ipynb") and loc.path not in self.views

    def located(self, places: Iterable[Location]) -> list[types.Location]:
        reachable = (loc for loc in places if not self.is_in_closed_notebook(loc))
        return [self.views.get(loc.path, self.view).located(loc) for loc in reachable]

    def refusal(self, problem: TirxError) -> JsonRpcException:
        found = problem.diagnostics[0]
        message = f"{self._named(found.loc)}: {found.message}" if found.loc else found.message
        return JsonRpcException(message, types.LSPErrorCodes.RequestFailed)

    def _named(self, loc: Location) -> str:
        if self.is_in_closed_notebook(loc):
            loc = Notebook.read(loc.path).in_cell(loc)
        cell, line = "", loc.line
        if view := self.views.get(loc.path):
            place = view.located(loc)
            line = place.range.start.line + 1
            if place.uri != view.uri:
                cell = f", code cell {list(view.versions).index(place.uri) + 1}"
        path = Path(loc.path)
        root = next((each for each in self.roots if path.is_relative_to(each)), None)
        return f"{path.relative_to(root) if root else path}{cell}, line {line}"


def _other_views(server: Server) -> Iterable[View]:
    workspace = server.workspace
    files = (each.uri for each in workspace.text_documents.values() if each.uri.startswith("file:"))
    for uri in (*files, *(each.uri for each in workspace.notebook_documents.values())):
        if uri.endswith((".py", ".ipynb")):
            yield server.view_of(uri)


async def definition(server: Server, opened: Open, params: types.DefinitionParams) -> Any:
    request = _Request(server, opened, params)
    outline = request.source.outline
    if (used := outline.at(*request.place)) and (defined := outline.definition(used)):
        found = request.located([defined.loc])
    else:
        found = request.located(request.project.definitions_at(request.source, *request.place))
    return found[0] if len(found) == 1 else found or None


async def references(server: Server, opened: Open, params: types.ReferenceParams) -> Any:
    request = _Request(server, opened, params)
    if (symbol := symbol_at(request.project, request.source, *request.place)) is None:
        return None
    try:
        return request.located(symbol.references(request.roots, params.context.include_declaration))
    except TirxError as problem:
        raise request.refusal(problem) from None


async def prepare_rename(server: Server, opened: Open, params: types.PrepareRenameParams) -> Any:
    request = _Request(server, opened, params)
    symbol = symbol_at(request.project, request.source, *request.place)
    return opened.view.located(symbol.at).range if symbol else None


async def rename(server: Server, opened: Open, params: types.RenameParams) -> Any:
    request = _Request(server, opened, params)
    if (symbol := symbol_at(request.project, request.source, *request.place)) is None:
        return None
    try:
        places = symbol.renamed(request.roots, params.new_name)
        for loc in filter(request.is_in_closed_notebook, places):
            raise error("bad-name", "this passes it by keyword; open the notebook first", loc)
    except TirxError as problem:
        raise request.refusal(problem) from None
    changes: dict[str, list[types.TextEdit]] = {}
    for place in request.located(places):
        changes.setdefault(place.uri, []).append(types.TextEdit(place.range, params.new_name))
    return types.WorkspaceEdit(changes=dict(changes))
