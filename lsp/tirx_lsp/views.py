"""One version of a file or a notebook, and positions in it as the client counts them."""

from collections.abc import Mapping

from lsprotocol import types
from pygls import uris

from tirx.diagnostics import Diagnostic, Fix, Label, Location, Severity, TirxError
from tirx.diagnostics.source import normalize, source_line
from tirx.ide import Document
from tirx.ide.notebooks import Notebook
from tirx.ide.settings import Settings, settings_for
from tirx_lsp.documents import characters_in, units_in

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.INFO: types.DiagnosticSeverity.Information,
    Severity.HINT: types.DiagnosticSeverity.Hint,
}


class View:
    """`parts` has the text and version of the file, or of each cell, by its URI."""

    def __init__(
        self,
        uri: str,
        path: str,
        parts: Mapping[str, tuple[str, int | None]],
        encoding: str,
        arch: str,
    ) -> None:
        self.uri, self.versions = uri, {part: version for part, (_, version) in parts.items()}
        self.path, self.texts = path, parts
        self._encoding = encoding
        # A byte order mark is a character to the client, and none to Python.
        self._lines = {
            part: ("\ufeff" * raw.startswith("\ufeff") + normalize(raw)).split("\n")
            for part, (raw, _) in parts.items()
        }
        texts = [raw for raw, _ in parts.values()]
        is_file = uri in parts and not self.path.endswith(".ipynb")  # JupyterLab joins the cells
        self._notebook = None if is_file else Notebook(self.path, list(parts), texts)
        self.text = self._notebook.text if self._notebook else normalize(texts[0])
        self._arch = arch
        # Those that are not in `text`.
        self.problems = list(self._notebook.flag_problems()) if self._notebook else []

    def document(self) -> Document:
        try:
            settings = settings_for(self.path)
        except TirxError as problem:
            settings = Settings()
            self.problems += problem.diagnostics
        return Document(self.path, self.text, settings.with_arch(self._arch))

    def place(self, uri: str, position: types.Position) -> tuple[int, int]:
        """A client's position as a line and column of the whole text."""
        text = "".join(self._lines[uri][position.line : position.line + 1])
        before = characters_in(text, position.character, self._encoding)
        place = position.line + 1, max(before - text.startswith("\ufeff"), 0) + 1
        return self._notebook.place_of(uri, *place) if self._notebook else place

    def located(self, loc: Location) -> types.Location:
        loc = self._notebook.in_cell(loc) if self._notebook else loc
        uri = self.uri if loc.path == self.path else loc.path

        def position(line: int, column: int) -> types.Position:
            own = self._lines.get(uri)
            text = "".join(own[line - 1 : line]) if own else source_line(loc.path, line)
            before = text[: column - 1 + text.startswith("\ufeff")]
            return types.Position(line - 1, units_in(before, self._encoding))

        span = types.Range(position(loc.line, loc.column), position(loc.end_line, loc.end_column))
        return types.Location(
            uri if uri in self._lines else uris.from_fs_path(loc.path) or self.uri, span
        )

    def diagnostic(self, found: Diagnostic) -> tuple[str, types.Diagnostic]:
        """With its part's URI. A problem in another file is shown on the line that led to it."""
        places = (
            loc and loc.within(self.path)
            for loc in (found.loc, *(each.loc for each in found.related))
        )
        here = next(filter(None, places), Location(self.path, 1, 1, 1, 1))
        labels = [label for label in found.labels() if label.loc != here]
        if found.loc and found.loc != here:
            labels.insert(0, Label(found.loc, "the problem is here"))
        related = [
            types.DiagnosticRelatedInformation(self.located(each.loc), each.message)
            for each in labels
        ]
        place = self.located(here)
        return place.uri, types.Diagnostic(
            range=place.range,
            message=f"{found.message}\nhelp: {found.help}" if found.help else found.message,
            severity=_SEVERITIES[found.severity],
            code=found.code,
            source="tirx",
            related_information=related or None,
        )

    def edit(self, fix: Fix) -> types.WorkspaceEdit:
        changes: dict[str, list[types.TextEdit]] = {}
        for loc, text in fix.edits:
            place = self.located(loc)
            changes.setdefault(place.uri, []).append(types.TextEdit(place.range, text))
        return types.WorkspaceEdit(changes=dict(changes))
