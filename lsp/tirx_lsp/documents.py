"""The client's texts, and columns as the client counts them."""

import re

from lsprotocol import types
from pygls.workspace import Workspace

_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}
_LINE_END = re.compile(r"\r\n|\r|\n")


def units_in(text: str, encoding: str) -> int:
    codec, size = _UNITS[encoding]
    return len(text.encode(codec, "surrogatepass")) // size


def characters_in(line: str, units: int, encoding: str) -> int:
    """How many of a line's characters its first `units` make."""
    count = len(line[:units])
    while units_in(line[:count], encoding) > units:
        count -= 1
    return count


def _offset(text: str, position: types.Position, encoding: str) -> int:
    start, end = 0, len(text)
    for number, found in enumerate(_LINE_END.finditer(text)):
        if number == position.line:
            end = found.start()
            break
        start = found.end()
    else:
        if position.line > len(_LINE_END.findall(text)):
            return end
    return start + characters_in(text[start:end], position.character, encoding)


class Documents(Workspace):
    """Applies ranged edits itself: pygls also ends a line at a form feed and at U+2028."""

    def update_text_document(
        self,
        text_doc: types.VersionedTextDocumentIdentifier,
        change: types.TextDocumentContentChangeEvent,
    ) -> None:
        text = change.text
        if isinstance(change, types.TextDocumentContentChangePartial):
            old, encoding = self.get_text_document(text_doc.uri).source, self.encoding
            start, end = (
                _offset(old, at, encoding) for at in (change.range.start, change.range.end)
            )
            text = old[:start] + text + old[end:]
        super().update_text_document(text_doc, types.TextDocumentContentChangeWholeDocument(text))

    @property
    def encoding(self) -> str:
        return self.position_encoding or "utf-16"
