"""The explorer in an editor: code lenses, the commands that they run, and `tirx/explore`."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsprotocol import types

from tirx.diagnostics import Location, TirxError, error
from tirx.ide.names import Outline
from tirx.ide.outlines import by_part
from tirx_lsp.runs import Run
from tirx_lsp.server import Open, Server

if TYPE_CHECKING:
    from tirx.ide.exploring import Explored

_LENSES = {"lowering": "Lowering", "ptx": "PTX", "run": "Run"}
_SECONDS = 60


async def _ask(server: Server, uri: str, line: int, service: str, *args: Any) -> tuple[Open, Any]:
    """About the kernel at a line."""
    if (opened := server.find(uri)) is None:
        raise error("no-program", "this file has no TVMScript")
    if not server.may_run(opened):
        raise error("untrusted", "this runs parts of the file, so its folder has to be trusted")
    answer = await server.deep.ask(
        service,
        opened.document,
        opened.view.place(uri, types.Position(line, 0))[0],
        *args,
        is_wanted=lambda: server.is_current(opened),
        seconds=_SECONDS,
    )
    if answer is None or not server.is_current(opened):
        raise error("outdated", "the file has changed")
    return opened, answer


async def _explore(
    server: Server, uri: str, line: int, runs: bool, as_html: bool
) -> "tuple[Open, Explored]":
    opened, explored = await _ask(server, uri, line, "explore", runs, as_html)
    if runs:
        opened.run = Run(tuple(explored.findings))
        server.publish(opened)
    return opened, explored


def _programs(outline: Outline) -> list[tuple[int, int]]:
    """The line that each one's lens is over, and that of its name."""
    return [(top, name.line) for top, name in outline.programs()]


def register(server: Server) -> None:
    @server.feature(types.TEXT_DOCUMENT_CODE_LENS)
    def lenses(params: types.CodeLensParams) -> list[types.CodeLens] | None:
        if (opened := server.find(uri := params.text_document.uri)) is None:
            return None
        found, graph = [], opened.graph
        # Only our extension can start the debugger, and only on a file.
        debugs = server.options.get("debugs") and uri.startswith("file:")
        titles = _LENSES | ({"debug": "Debug"} if debugs else {})
        defined = by_part(graph.parts, _programs)
        wanted = {top + before: name + before for before, own in defined for top, name in own}
        for top, name in sorted(({at: at for at in graph.factory_calls()} | wanted).items()):
            place, named = (
                opened.view.located(Location(opened.view.path, at, 1, at, 1)) for at in (top, name)
            )
            line = named.range.start.line
            for view, title in titles.items() if place.uri == uri else ():
                found.append(
                    types.CodeLens(
                        place.range, types.Command(title, "tirx.lens", arguments=[uri, line, view])
                    )
                )
        return found

    @server.feature("tirx/explore")
    async def explore(params: Any) -> dict[str, Any]:
        """`{uri, line, run}` gives `{data, places}` for the web view, or `{code, message}`."""
        try:
            opened, explored = await _explore(server, params.uri, params.line, params.run, False)
        except TirxError as problem:
            return {"code": problem.diagnostics[0].code, "message": problem.diagnostics[0].message}
        places = (opened.view.located(Location(path, n, 1, n, 1)) for path, n in explored.places)
        return {
            "data": explored.data,
            "places": [{"uri": at.uri, "line": at.range.start.line} for at in places],
        }

    @server.feature("tirx/ask")
    async def ask(params: Any) -> dict[str, Any]:
        """`{uri, line, question}`, with the question of a run's page as JSON text."""
        try:
            question = json.loads(params.question)
            return dict((await _ask(server, params.uri, params.line, "ask", question))[1])
        except TirxError as problem:
            return {"problem": problem.diagnostics[0].sentence}

    @server.command("tirx.lens")
    async def open_in_browser(uri: str, line: int, view: str) -> None:
        """For editors that cannot host the explorer themselves."""
        try:
            _, explored = await _explore(server, uri, line, view == "run", view != "run")
        except TirxError as problem:
            server.window_show_message(
                types.ShowMessageParams(types.MessageType.Warning, problem.diagnostics[0].message)
            )
            return
        if view == "run":
            server.window_show_message(
                types.ShowMessageParams(types.MessageType.Info, explored.summary)
            )
            return
        page = Path(server.scratch, f"{hashlib.sha256(uri.encode()).hexdigest()[:12]}.html")
        page.write_text(explored.page, "utf-8", "replace")
        server.window_show_document(
            types.ShowDocumentParams(page.as_uri() + "#Code" * (view == "ptx"), external=True)
        )
