"""The explorer of the program at a line of a file, for an editor."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from tirx.diagnostics import Diagnostic, Location, error
from tirx.driver.samples import at_random, from_example
from tirx.engines import compilation_of, program_in
from tirx.ide.check import OnLine
from tirx.ide.insight import Insight
from tirx.ide.names import outline_of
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


def _is_at(loc: Location | None, line: int) -> bool:
    return loc is not None and loc.line <= line <= loc.end_line


def explore(
    insight: Insight, text: str, line: int, runs: bool, as_html: bool, on_line: OnLine
) -> Explored:
    """The program at `line`, or else the nearest one before it."""
    file, scripts = insight.file, outline_of(insight.file.path, text).scripts
    nearest = sorted(
        scripts,
        key=lambda s: (min(d.lineno for d in s.decorator_list) > line, abs(line - s.lineno)),
    )
    every = insight.compilations
    candidates = chain(
        (each for each in every if each.is_scheduled and _is_at(each.loc, line)),
        (each for script in nearest for each in insight.compilations_at(locate(file.path, script))),
    )
    chosen = next(candidates, None) or next(iter(every), None)
    if chosen is None or chosen.is_broken:
        reason = next((each for each in file.problems if each.severity == "error"), None)
        raise error(
            "no-program",
            reason.message if reason else "this file builds no kernel",
            reason.loc if reason else None,
        )
    on_line(chosen.loc.line if chosen.loc and chosen.loc.path == file.path else line)
    found = examine(chosen)
    if runs:
        is_only = sum(not each.is_private for each in every) == 1
        main = program_in(file.names.get("kernel"))
        is_main = main is not None and compilation_of(main).loc == chosen.loc
        example = file.names.get("example") if is_only or is_main else None
        add_run(
            found,
            chosen,
            lambda: (
                from_example(example, file.names)
                if callable(example)
                else at_random(chosen.model.entry, {})
            ),
            "auto",
        )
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
    return Explored(
        page_data(found),
        page,
        found.source.places,
        found.run.result.findings if found.run else [],
        summary,
    )
