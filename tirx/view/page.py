"""The explorer as self-contained HTML: its data, its stylesheet and its script."""

import html
import json
from dataclasses import asdict
from importlib import resources
from typing import Any

from tirx.diagnostics import Diagnostic
from tirx.view.highlight import Line
from tirx.view.model import Exploration, Listing

FORMAT = 1  # a saved page or notebook carries the script that reads its own version

_MOUNT = """
for (const host of document.querySelectorAll(".tirx-explorer:not([data-mounted])")) {
  const data = JSON.parse(host.querySelector("script")?.textContent ?? "null");
  if (data?.format === %d) render(host, data);
}"""


def page_data(found: Exploration) -> dict[str, Any]:
    """What `explorer.js` draws. Stages share most of their lines, so each is stored once."""
    pool: dict[Line, int] = {}

    def listing(each: Listing) -> dict[str, Any]:
        lines = [pool.setdefault(line, len(pool)) for line in each.lines]
        return {"title": each.title, "first": each.first, "lines": lines, "origins": each.origins}

    def note(diagnostic: Diagnostic) -> dict[str, Any]:
        return {"severity": diagnostic.severity, "text": str(diagnostic)}

    steps = [
        {
            "name": step.stage.name,
            "summary": step.stage.summary,
            "ms": round(step.stage.seconds * 1e3, 2),
            "added": step.count("+"),
            "removed": step.count("-"),
            "remarks": [note(remark) for remark in step.stage.remarks],
            "listing": listing(step.listing),
            "rows": step.rows if step.count(" ") < len(step.rows) else [],
        }
        for step in found.steps
    ]
    run = found.run and {
        "device": found.run.result.device,
        "summary": str(found.run.result),
        "inputs": found.run.inputs,
        "passed": found.run.passed,
        "findings": [note(finding) for finding in found.run.result.findings],
        "tensors": [asdict(tensor) for tensor in found.run.tensors],
    }
    return {
        "format": FORMAT,
        "name": found.name,
        "target": " ".join(filter(None, (found.target.kind, found.target.arch))),
        "source": listing(found.source),
        "steps": steps,
        "code": [listing(each) for each in found.code],
        "resources": [asdict(each) for each in found.resources],
        "problems": [note(problem) for problem in found.problems],
        "run": run,
        "lines": list(pool),
        "css": _asset("explorer.css"),
    }


def _asset(name: str) -> str:
    return resources.files("tirx.view").joinpath(name).read_text(encoding="utf-8")


def fragment(found: Exploration, fallback: str) -> str:
    """HTML for a notebook cell. Where scripts may not run, it shows the text `fallback`."""
    # With no "<" in the data, nothing in it can end its element or open a comment.
    data = json.dumps(page_data(found), separators=(",", ":")).replace("<", "\\u003c")
    return (
        f'<div class="tirx-explorer"><pre>{html.escape(fallback)}</pre>'
        f'<script type="application/json">{data}</script></div>\n'
        f'<script type="module">\n{_asset("explorer.js")}{_MOUNT % FORMAT}\n</script>'
    )


def document(found: Exploration, fallback: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{html.escape(found.name)} · TIRx Studio</title>
<style>body {{ margin: 0 }} .tirx-explorer {{ --height: 100dvh; --frame: 0; --radius: 0 }}</style>
{fragment(found, fallback)}
</html>
"""
