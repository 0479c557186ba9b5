"""The requests about a place in a document. Outside TVMScript each gives nothing."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from lsprotocol import types
from pygls.exceptions import JsonRpcContentModified

from tirx.diagnostics import Location, TirxError
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import normalize
from tirx.ide import completion
from tirx.ide.highlights import Symbol, Token, symbols, tokens
from tirx.ide.hover import hover
from tirx.ide.names import Outline
from tirx.ide.outlines import by_part, outline_near
from tirx_lsp import navigation
from tirx_lsp.server import Open, Server
from tirx_lsp.views import View

_Kind = types.CompletionItemKind
_COMPLETIONS = {
    "function": _Kind.Function,
    "type": _Kind.Class,
    "module": _Kind.Module,
    "modifier": _Kind.EnumMember,
    "value": _Kind.Value,
    "keyword": _Kind.Property,
    "field": _Kind.Field,
}
_LEGEND = types.SemanticTokensLegend(
    ["variable", "parameter"], ["declaration", "readonly", "mutable", "tensor"]
)
_MODIFIERS = {"binding": 2, "parameter": 2, "mutable": 4, "tensor": 8}
_SYMBOLS = {
    "tensor": types.SymbolKind.Array,
    "parameter": types.SymbolKind.Variable,
    "mutable": types.SymbolKind.Variable,
}
_Placer = Callable[[Location], types.Location]
Item = TypeVar("Item", Symbol, Token)


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _outline(opened: Open, line: int) -> Outline:
    return outline_near(opened.view.path, opened.parts, line)


async def _from_worker(server: Server, opened: Open, service: str, *more: object) -> Any:
    """What needs the file built. A slow engine must not hold up the next edit's errors."""
    if server.may_run(opened) and not opened.is_stuck:
        with suppress(TirxError):
            return await (server.quick if opened.dialect.is_native else server.deep).ask(
                service,
                opened.document,
                *more,
                is_wanted=lambda: server.is_current(opened) and not opened.is_stuck,
            )
    return None


async def _from_engine(server: Server, opened: Open, service: str, *more: object) -> Any:
    """What needs only the names of another engine. Nothing of the file is run."""
    with suppress(TirxError):
        return await server.quick.ask(service, opened.document, *more, is_wanted=lambda: True)
    return None


async def _hover(server: Server, opened: Open, params: types.HoverParams) -> types.Hover | None:
    place = opened.view.place(params.text_document.uri, params.position)
    outline = _outline(opened, place[0])
    may_know = outline.script_at(place[0]) or outline.has_schedules
    found = may_know and await _from_worker(server, opened, "hover", *place)
    if not found and opened.document.dialect.is_native:
        found = hover(outline, *place, None)
    elif not found:
        found = await _from_engine(server, opened, "hover", *place, False)
    return types.Hover(_markdown(found[0]), opened.view.located(found[1]).range) if found else None


async def _inlay_hints(server: Server, opened: Open, params: types.InlayHintParams) -> Any:
    uri, ends = params.text_document.uri, (params.range.start, params.range.end)
    first, last = (opened.view.place(uri, each)[0] for each in ends)
    found = (
        (opened.view.located(loc), text)
        for loc, text in await _from_worker(server, opened, "inlay_types", first, last) or ()
    )
    return [
        types.InlayHint(at.range.end, f": {text}", types.InlayHintKind.Type)
        for at, text in found
        if at.uri == params.text_document.uri
        and params.range.start <= at.range.end <= params.range.end
    ]


async def _complete(server: Server, opened: Open, params: types.CompletionParams) -> Any:
    line, column = opened.view.place(params.text_document.uri, params.position)
    if opened.document.dialect.is_native:
        outline = _outline(opened, line)
        choices, typed = completion.completions(outline, opened.view.text, line, column)
    else:
        choices, typed = await _from_engine(server, opened, "complete", line, column) or ([], 0)
    span = opened.view.located(Location(opened.view.path, line, column - typed, line, column)).range
    return [
        types.CompletionItem(
            each.label,
            kind=_COMPLETIONS[each.kind],
            detail=each.detail or None,
            documentation=_markdown(each.doc) if each.doc else None,
            text_edit=types.TextEdit(span, each.label),
        )
        for each in choices
    ]


async def _signature_help(server: Server, opened: Open, params: types.SignatureHelpParams) -> Any:
    place = opened.view.place(params.text_document.uri, params.position)
    if opened.document.dialect.is_native:
        found = completion.signatures(_outline(opened, place[0]), opened.view.text, *place)
    else:
        found = await _from_engine(server, opened, "signatures", *place) or []

    def converted(each: completion.Signature) -> types.SignatureInformation:
        parameters = []
        end = each.label.rfind("(", 0, len(each.label) - len(", ".join(each.params)))
        for name, doc in zip(each.params, each.param_docs, strict=True):
            end = each.label.index(name, end) + len(name)
            parameters.append(types.ParameterInformation((end - len(name), end), doc or None))
        return types.SignatureInformation(each.label, _markdown(each.doc), parameters, each.active)

    fitting = next((at for at, each in enumerate(found) if each.active < len(each.params)), 0)
    return (
        types.SignatureHelp(list(map(converted, found)), fitting, found[fitting].active)
        if found
        else None
    )


def _is_unsaved(server: Server, path: str) -> bool:
    texts = (each for each in server.workspace.text_documents.values() if each.path == path)
    try:
        return any(normalize(each.source) != read_source(path) for each in texts)
    except TirxError:
        return True


async def _quick_fixes(server: Server, opened: Open, params: types.CodeActionParams) -> Any:
    actions = []
    for found in opened.shown():
        uri, shown = opened.view.diagnostic(found)
        meets = shown.range.start <= params.range.end and params.range.start <= shown.range.end
        for fix in found.fixes if uri == params.text_document.uri and meets else ():
            # A helper module was built as it is on disk, so its fix fits only that text.
            helpers = {loc.path for loc, _ in fix.edits} - {opened.view.path}
            if any(_is_unsaved(server, path) for path in helpers):
                continue
            title, edit = fix.title.replace("`", ""), opened.view.edit(fix)
            actions.append(
                types.CodeAction(title, types.CodeActionKind.QuickFix, [shown], True, edit=edit)
            )
    return actions


def _placed(view: View, before: int, loc: Location) -> types.Location:
    lines = loc.line + before, loc.column, loc.end_line + before, loc.end_column
    return view.located(Location(view.path, *lines))


async def _in_turn(
    server: Server, opened: Open, uri: str, find: Callable[[Outline], list[Item]]
) -> AsyncIterator[tuple[Item, _Placer]]:
    """What is in one file or cell, with a way to place it. In a long file, an edit goes first."""
    for before, items in by_part(opened.parts, find):
        placed = partial(_placed, opened.view, before)
        if items and placed(items[0].loc).uri == uri:
            for each in items:
                yield each, placed
            await asyncio.sleep(0)
        if not server.is_current(opened):
            raise JsonRpcContentModified


async def _symbols(server: Server, opened: Open, params: types.DocumentSymbolParams) -> Any:
    def converted(each: Symbol, span: _Placer) -> types.DocumentSymbol:
        kind = _SYMBOLS.get(each.detail, types.SymbolKind.Function)
        whole, name = span(each.whole).range, span(each.loc).range
        inside = [converted(inner, span) for inner in each.inside]
        return types.DocumentSymbol(
            each.name, kind, whole, name, each.detail, children=inside or None
        )

    found = _in_turn(server, opened, params.text_document.uri, symbols)
    return [converted(each, span) async for each, span in found]


async def _semantic_tokens(server: Server, opened: Open, params: types.SemanticTokensParams) -> Any:
    data, last = [], types.Position(0, 0)
    async for token, span in _in_turn(server, opened, params.text_document.uri, tokens):
        start, end = (place := span(token.loc).range).start, place.end
        data += [
            start.line - last.line,
            start.character - (last.character if start.line == last.line else 0),
            end.character - start.character,
            int(token.is_parameter),
            _MODIFIERS[token.kind] | token.is_definition,
        ]
        last = start
    return types.SemanticTokens(data)


def register(server: Server) -> None:
    def offer(method: str, answer: Callable[..., Any], options: Any = None) -> None:
        async def handle(params: Any) -> Any:
            opened = server.find(params.text_document.uri)
            return await answer(server, opened, params) if opened else None

        server.feature(method, options)(handle)

    offer(types.TEXT_DOCUMENT_HOVER, _hover)
    offer(types.TEXT_DOCUMENT_INLAY_HINT, _inlay_hints)
    offer(types.TEXT_DOCUMENT_COMPLETION, _complete, types.CompletionOptions([".", '"', "'"]))
    offer(
        types.TEXT_DOCUMENT_SIGNATURE_HELP, _signature_help, types.SignatureHelpOptions(["(", ","])
    )
    offer(
        types.TEXT_DOCUMENT_CODE_ACTION,
        _quick_fixes,
        types.CodeActionOptions([types.CodeActionKind.QuickFix]),
    )
    offer(types.TEXT_DOCUMENT_DEFINITION, navigation.definition)
    offer(types.TEXT_DOCUMENT_REFERENCES, navigation.references)
    offer(types.TEXT_DOCUMENT_PREPARE_RENAME, navigation.prepare_rename)
    offer(types.TEXT_DOCUMENT_RENAME, navigation.rename)
    offer(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, _symbols)
    offer(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, _semantic_tokens, _LEGEND)
