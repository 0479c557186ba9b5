"""Our diagnostics as the protocol's."""

from lsprotocol import types
from pygls import uris

from tirx.diagnostics import Diagnostic, Label, Location, Severity
from tirx.diagnostics.source import source_line

_SEVERITIES = {
    Severity.ERROR: types.DiagnosticSeverity.Error,
    Severity.WARNING: types.DiagnosticSeverity.Warning,
    Severity.INFO: types.DiagnosticSeverity.Information,
    Severity.HINT: types.DiagnosticSeverity.Hint,
}
_UNITS = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}


class Converter:
    """For one version of one document, in the position encoding agreed with the client."""

    def __init__(self, uri: str, path: str, has_bom: bool, encoding: str) -> None:
        self.uri, self.path, self.has_bom = uri, path, has_bom
        self.codec, self.unit = _UNITS[encoding]

    def position(self, path: str, line: int, column: int) -> types.Position:
        before = source_line(path, line)[: column - 1]
        if self.has_bom and (path, line) == (self.path, 1):
            before = "\ufeff" + before
        return types.Position(line - 1, len(before.encode(self.codec, "replace")) // self.unit)

    def range(self, loc: Location) -> types.Range:
        start = self.position(loc.path, loc.line, loc.column)
        return types.Range(start, self.position(loc.path, loc.end_line, loc.end_column))

    def related(self, label: Label) -> types.DiagnosticRelatedInformation:
        uri = self.uri if label.loc.path == self.path else uris.from_fs_path(label.loc.path)
        place = types.Location(uri or self.uri, self.range(label.loc))
        return types.DiagnosticRelatedInformation(place, label.message)

    def diagnostic(self, found: Diagnostic) -> types.Diagnostic:
        """A problem in another file is shown on the line here that led to it."""
        here = (found.loc and found.loc.within(self.path)) or Location(self.path, 1, 1, 1, 1)
        labels = [label for label in found.labels() if label.loc != here]
        if found.loc and found.loc != here:
            labels.insert(0, Label(found.loc, "the problem is here"))
        return types.Diagnostic(
            range=self.range(here),
            message=f"{found.message}\nhelp: {found.help}" if found.help else found.message,
            severity=_SEVERITIES[found.severity],
            code=found.code,
            source="tirx",
            related_information=[self.related(label) for label in labels] or None,
        )
