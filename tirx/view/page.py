"""The explorer as self-contained HTML: its data, its stylesheet and its script."""

import html
import json
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, is_dataclass
from functools import cache
from importlib import resources
from typing import Any

from tirx.debugger.pictures import Pictures
from tirx.diagnostics import Diagnostic, Label, Location, error
from tirx.diagnostics.source import display_path, source_line
from tirx.view.highlight import KINDS, Line, highlight
from tirx.view.model import Exploration, Listing
from tirx.view.origins import descendant, open_some, origin_data
from tirx.view.results import RunReport
from tirx.view.sources import Sources

FORMAT = 3  # a saved page or notebook carries the script that reads its own version

_SHARED = "dom hosts diff code notes grids origins"
_VIEWS = {  # the function that draws each, and its modules
    "explorer": ("render", "lowering linked compare verdicts results timeline pictures explorer"),
    "debugger": ("renderDebugger", "machine debugger"),
}
_MOUNT = """
for (const host of document.querySelectorAll(".tirx-explorer:not([data-mounted])")) {
  const data = JSON.parse(host.querySelector("script")?.textContent ?? "null");
  if (data?.format === %d && data.view === %s) %s(host, data);
}"""


class _Pool(dict[Any, int]):
    """Numbers each distinct value. Stages share most of their lines."""

    def number(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def page_data(found: Exploration, other: Exploration | None = None) -> dict[str, Any]:
    """What `web/explorer.js` draws; `web/dom.js` has its types."""
    encoder = _Encoder(found)
    data = {"view": "explorer", **encoder.program()}
    data["other"] = other and _Encoder(other, encoder.lines).program()
    return with_lines(data, encoder.lines)


def answer(found: Exploration, question: Mapping[str, Any]) -> dict[str, Any]:
    """What the page asks, where there is still a Python to replay the run."""
    encoder = _Encoder(found)
    if found.run is None or (inquiry := found.run.inquiry) is None:
        raise error("not-supported", "this run cannot be simulated again")
    if "block" in question:
        return encoder.pictures(inquiry.pictures(int(question["block"])))
    root = inquiry.origin(str(question["tensor"]), tuple(map(int, question["index"])))
    open_some(origin := descendant(root, question.get("path", ())), 40, replays=2)
    return origin_data(origin, encoder.row)


def with_lines(data: dict[str, Any], lines: "_Pool") -> dict[str, Any]:
    flat = [[part for kind, text in line for part in (KINDS.index(kind), text)] for line in lines]
    css = _asset("explorer.css") + _asset("pictures.css")
    return {"format": FORMAT, **data, "lines": flat, "kinds": KINDS, "css": css}


class SourceEncoder:
    """Numbers the lines of some source, and places things at its rows."""

    def __init__(self, sources: Sources, lines: _Pool | None = None) -> None:
        self.sources, self.chains = sources, _Pool({(): 0})
        self.lines = _Pool() if lines is None else lines

    def text(self, lines: list[Line]) -> list[int]:
        return [self.lines.number(line) for line in lines]

    def listing(self, each: Listing) -> dict[str, Any]:
        origins = [self.chains.number(chain) for chain in each.origins]
        lines = self.text(each.lines)
        return {"title": each.title, "lines": lines, "origins": origins, "start": each.start}

    def row(self, loc: Location | None) -> int | None:
        return next(iter(self.sources.chain(loc)), None)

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

    def source(self) -> dict[str, Any]:
        places = self.sources.places
        paths = list(dict.fromkeys(path for path, _ in places))
        listing = Listing("Source", self.sources.lines, [(row,) for row in range(len(places))])
        return {
            "source": self.listing(listing),
            "files": list(map(display_path, paths)),
            "places": [(paths.index(path), line) for path, line in places],
        }


class _Encoder(SourceEncoder):
    def __init__(self, found: Exploration, lines: _Pool | None = None) -> None:
        super().__init__(found.source, lines)
        self.found = found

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
        rows, totals = self.sources.rows, run.result.totals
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
            "totals": totals and asdict(totals) | {"intensity": totals.intensity},
            "pictures": run.pictures and self.pictures(run.pictures),
            "profile": [
                asdict(each) | {"path": "", "row": rows[each.path, each.line]}
                for each in run.result.profile
                if (each.path, each.line) in rows
            ],
        }

    def wrong(self, element: dict[str, Any]) -> dict[str, Any]:
        origin = element["origin"]
        return element | {"origin": origin and origin_data(origin, self.row)}

    def pictures(self, pictures: Pictures) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(plain, value))
            if not is_dataclass(value):
                return value
            fields = dict(vars(value))
            if "loc" in fields:
                fields["row"] = self.row(fields.pop("loc"))
            return {name: plain(each) for name, each in fields.items()}

        return dict(plain(pictures))

    def program(self) -> dict[str, Any]:
        found = self.found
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
            **self.source(),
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
def _script(view: str) -> str:
    """The modules as one, without their comments and indentation: every output carries a copy."""
    function, modules = _VIEWS[view]
    text = "\n".join(_asset(f"{name}.js") for name in f"{_SHARED} {modules}".split())
    text += _MOUNT % (FORMAT, json.dumps(view), function)
    text = re.sub(r"(?s)/\*\*.*?\*/|(?m:^import .*?;$)|(?m:^export )", "", text)
    return re.sub(r"(?m)^\s*(//.*\n\s*)*", "", text)


def fragment(data: dict[str, Any], summary: str, code: Sequence[Listing] = ()) -> str:
    """HTML for a notebook cell. Where scripts may not run, it shows a summary and the code."""
    # With no "<" in the data, nothing in it can end its element or open a comment.
    encoded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    fallback = f"<pre>{html.escape(summary)}</pre>"
    for listing in code[:1]:
        shown = "\n".join("".join(text for _, text in line) for line in listing.lines[:300])
        fallback += (
            f"<details><summary>{listing.title}</summary><pre>{html.escape(shown)}</pre></details>"
        )
    return (
        f'<div class="tirx-explorer">{fallback}'
        f'<script type="application/json">{encoded}</script></div>\n'
        f'<script type="module">\n{_script(data["view"])}\n</script>'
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
