"""The explorer of the program at a line of a file, for an editor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tirx.diagnostics import Diagnostic, error
from tirx.engines.examples import sample_for
from tirx.ide.check import CheckedFile, OnLine, Program
from tirx.ide.names import outline_of
from tirx.ide.syntax import first_line
from tirx.script.parser.source import locate
from tirx.view.explorer import Explorer, add_run
from tirx.view.model import examine
from tirx.view.page import document as as_page
from tirx.view.page import page_data


@dataclass(frozen=True)
class Explored:
    """`places` has the path and line of each row of the source in `data`."""

    data: dict[str, Any]
    page: str
    places: list[tuple[str, int]]
    findings: list[Diagnostic]
    summary: str


def _programs_at(file: CheckedFile, text: str, line: int) -> Iterator[Program]:
    """Best first: what a call there builds, what has code from there, and what is nearest."""
    public = [each for each in file.programs if not each.compilation.is_private]
    for each in public:
        own = [each.compilation.loc] if each.compilation.is_scheduled else []
        calls = (*own, *(label.loc for label in each.callers))
        if any(at and at.path == file.path and at.line <= line <= at.end_line for at in calls):
            yield each
    for script in sorted(
        outline_of(file.path, text).scripts,
        key=lambda s: (first_line(s) > line, abs(line - s.lineno)),
    ):
        yield from (e for e in public if e.compilation.has_code_from(locate(file.path, script)))
    yield from (*public, *file.programs)


def program_at(file: CheckedFile, text: str, line: int) -> Program:
    """The one at `line`, or else the nearest one before it."""
    program = next(_programs_at(file, text, line), None)
    if program is None or program.compilation.is_broken:
        reason = next((each for each in file.problems if each.severity == "error"), None)
        raise error(
            "no-program",
            reason.message if reason else "this file builds no kernel",
            reason.loc if reason else None,
        )
    return program


def explore(
    file: CheckedFile, text: str, line: int, runs: bool, as_html: bool, on_line: OnLine
) -> tuple[Explored, Explorer]:
    program = program_at(file, text, line)
    chosen = program.compilation
    on_line(chosen.loc.line if chosen.loc and chosen.loc.path == file.path else line)
    found = examine(chosen)
    if runs:
        add_run(found, chosen, lambda: sample_for(chosen, program.value, file.names), "auto")
    explorer = Explorer(found)
    page = as_page(found.name, explorer.html()) if as_html else ""
    wrong = (
        [f" `{t.name}` {t.verdict}." for t in found.run.tensors if t.verdict] if found.run else []
    )
    summary = (
        str(found.run.result) + "".join(wrong)
        if found.run
        else "".join(p.message for p in found.problems[:1])
    )
    findings = file.finished(found.run.result.findings) if found.run else []
    return Explored(page_data(found), page, found.source.places, findings, summary), explorer
