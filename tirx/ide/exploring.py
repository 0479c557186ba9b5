"""The explorer of the program at a line of a file, for an editor."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

from tirx.diagnostics import Diagnostic, Location, error
from tirx.driver.samples import at_random, from_example
from tirx.ide.check import OnLine
from tirx.ide.insight import Insight
from tirx.ide.names import outline_of
from tirx.ir.function import is_broken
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
    modules = chain(
        (each for each in insight.modules if each.history and _is_at(each.loc, line)),
        (each for script in nearest for each in insight.modules_at(locate(file.path, script))),
    )
    module = next(modules, None) or next(iter(insight.modules), None)
    if module is None or is_broken(module):
        reason = next((each for each in file.problems if each.severity == "error"), None)
        raise error(
            "no-program",
            reason.message if reason else "this file builds no kernel",
            reason.loc if reason else None,
        )
    on_line(module.loc.line if module.loc and module.loc.path == file.path else line)
    found = examine(module, file.target_of(module))
    if runs:
        is_only = sum(not all(f.is_private for f in m.functions) for m in insight.modules) == 1
        is_main = getattr(file.names.get("kernel"), "loc", None) == module.loc
        example = file.names.get("example") if is_only or is_main else None
        add_run(
            found,
            module,
            lambda: (
                from_example(example, file.names)
                if callable(example)
                else at_random(module.entry, {})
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
