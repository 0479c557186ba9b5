"""The explorer as self-contained HTML: its data, its stylesheet and its script."""

import html
import json
import re
from collections.abc import Hashable
from dataclasses import asdict
from functools import cache
from importlib import resources
from typing import Any

from tirx.diagnostics import Diagnostic, Label, Location
from tirx.diagnostics.source import display_path, source_line
from tirx.view.highlight import KINDS, Line, highlight
from tirx.view.model import Exploration, Listing
from tirx.view.results import RunReport

FORMAT = 2  # a saved page or notebook carries the script that reads its own version

_SCRIPTS = "dom diff code notes lowering linked compare verdicts results explorer".split()
_MOUNT = """
for (const host of document.querySelectorAll(".tirx-explorer:not([data-mounted])")) {
  const data = JSON.parse(host.querySelector("script")?.textContent ?? "null");
  if (data?.format === %d) render(host, data);
}"""


class _Pool(dict[Any, int]):
    """Numbers each distinct value. Stages share most of their lines."""

    def number(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def page_data(found: Exploration, other: Exploration | None = None) -> dict[str, Any]:
    """What `web/explorer.js` draws; `web/dom.js` has its types."""
    lines = _Pool()
    data = {"format": FORMAT, **_Encoder(found, lines).program()}
    data["other"] = other and _Encoder(other, lines).program()
    flat = [[part for kind, text in line for part in (KINDS.index(kind), text)] for line in lines]
    return data | {"lines": flat, "kinds": KINDS, "css": _asset("explorer.css")}


class _Encoder:
    def __init__(self, found: Exploration, lines: _Pool) -> None:
        self.found, self.lines, self.chains = found, lines, _Pool({(): 0})

    def text(self, lines: list[Line]) -> list[int]:
        return [self.lines.number(line) for line in lines]

    def listing(self, each: Listing) -> dict[str, Any]:
        origins = [self.chains.number(chain) for chain in each.origins]
        lines = self.text(each.lines)
        return {"title": each.title, "lines": lines, "origins": origins, "start": each.start}

    def row(self, loc: Location | None) -> int | None:
        return next(iter(self.found.source.chain(loc)), None)

    def note(self, found: Diagnostic) -> dict[str, Any]:
        labels = [Label(found.loc, "")] if found.loc else []
        return {
            "severity": found.severity,
            "code": found.code,
            "message": found.message,
            "help": found.help,
            "row": self.row(found.loc),
            "places": list(map(self.place, labels + found.labels())),
        }

    def place(self, label: Label) -> dict[str, Any]:
        """Its line is in three parts, of which the second is what it points at."""
        loc, text = label.loc, source_line(label.loc.path, label.loc.line)
        start = loc.column - 1
        end = loc.end_column - 1 if loc.end_line == loc.line else len(text)
        return {
            "where": f"{display_path(loc.path)}:{loc.line}",
            "line": [text[:start].lstrip(), text[start:end], text[end:].rstrip()],
            "label": label.message,
            "row": self.row(loc),
        }

    def steps(self) -> list[dict[str, Any]]:
        steps = self.found.steps
        return [
            {
                "name": step.stage.name,
                "summary": step.stage.summary,
                "ms": round(step.stage.seconds * 1e3, 2),
                "remarks": list(map(self.note, step.stage.remarks)),
                "listing": None
                if at and step.listing is steps[at - 1].listing
                else self.listing(step.listing),
            }
            for at, step in enumerate(steps)
        ]

    def run(self, run: RunReport) -> dict[str, Any]:
        rows = {place: row for row, place in enumerate(self.found.source.places)}
        tensors = [
            vars(tensor) | {"wrong": list(map(self.wrong, tensor.wrong))} for tensor in run.tensors
        ]
        return {
            "device": run.result.device,
            "summary": str(run.result),
            "inputs": run.inputs,
            "passed": run.passed,
            "findings": list(map(self.note, run.result.findings)),
            "tensors": tensors,
            "timing": run.timing and asdict(run.timing),
            "profile": [
                asdict(each) | {"path": "", "row": rows[each.path, each.line]}
                for each in run.result.profile
                if (each.path, each.line) in rows
            ],
        }

    def wrong(self, element: dict[str, Any]) -> dict[str, Any]:
        writer = element["writer"]
        if not writer:
            return element
        named = {"who": writer.who, "row": self.row(writer.loc), "isLast": writer.is_one_of_many}
        return element | {"writer": named}

    def program(self) -> dict[str, Any]:
        found, places = self.found, self.found.source.places
        paths = list(dict.fromkeys(path for path, _ in places))
        source = Listing("Source", found.source.lines, [(row,) for row in range(len(places))])
        helpers = [
            asdict(helper)
            | {
                "source": self.text(highlight(helper.source, "cuda")),
                "rows": sorted({row for loc in calls if (row := self.row(loc)) is not None}),
            }
            for helper, calls in found.helpers
        ]
        return {
            "name": found.name,
            "target": " ".join(filter(None, (found.target.kind, found.target.arch)))
            + (f" · {found.engine}" if found.engine else ""),
            "source": self.listing(source),
            "files": list(map(display_path, paths)),
            "places": [(paths.index(path), line) for path, line in places],
            "builder": found.builder and self.listing(found.builder),
            "steps": self.steps(),
            "opensAt": found.opens_at,
            "culprits": found.culprits,
            "code": list(map(self.listing, found.code)),
            "helpers": helpers,
            "instructions": found.instructions,
            "resources": [
                asdict(usage) | {"occupancy": room and asdict(room)}
                for usage, room in found.resources
            ],
            "findings": list(map(self.note, found.findings)),
            "unchecked": found.coverage if found.unchecked else "",
            "problems": list(map(self.note, found.problems)),
            "run": found.run and self.run(found.run),
            "chains": list(self.chains),
        }


@cache
def _asset(name: str) -> str:
    return resources.files("tirx.view").joinpath("web", name).read_text(encoding="utf-8")


@cache
def _script() -> str:
    """The modules as one, without their comments and indentation: every output carries a copy."""
    text = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    text = re.sub(r"(?s)/\*\*.*?\*/|(?m:^import .*?;$)|(?m:^export )", "", text)
    return re.sub(r"(?m)^\s*(//.*\n\s*)*", "", text)


def fragment(data: dict[str, Any], summary: str, found: Exploration) -> str:
    """HTML for a notebook cell. Where scripts may not run, it shows a summary and the code."""
    # With no "<" in the data, nothing in it can end its element or open a comment.
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    fallback = f"<pre>{html.escape(summary)}</pre>"
    for listing in found.code[:1]:
        code = "\n".join("".join(text for _, text in line) for line in listing.lines[:300])
        fallback += (
            f"<details><summary>{listing.title}</summary><pre>{html.escape(code)}</pre></details>"
        )
    return (
        f'<div class="tirx-explorer">{fallback}'
        f'<script type="application/json">{encoded}</script></div>\n'
        f'<script type="module">\n{_script()}{_MOUNT % FORMAT}\n</script>'
    )


def document(name: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{html.escape(name)} · TIRx Studio</title>
<style>body {{ margin: 0 }} .tirx-explorer {{ --height: 100dvh; --frame: 0; --radius: 0 }}</style>
{body}
<script type="module">document.querySelector(".tirx-explorer").focus()</script>
</html>
"""
