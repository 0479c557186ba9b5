"""`tirx check`."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import closing

from tirx.cli import terminal
from tirx.diagnostics import Diagnostic, Location, Severity, TirxError, error
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import display_path
from tirx.ide import Supervisor, has_tvmscript

_SECONDS_PER_FILE = 60
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages"}


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if not os.path.exists(path):
            raise error("no-file", f"there is no file or folder `{path}`")
        if path.endswith(".ipynb"):
            raise error("bad-usage", f"`{path}` is a notebook; `tirx check` takes Python files")
        if not os.path.isdir(path):
            yield path
        for folder, inside, names in os.walk(path):
            inside[:] = sorted(n for n in inside if not n.startswith(".") and n not in _NOT_SOURCE)
            yield from (
                os.path.join(folder, name) for name in sorted(names) if name.endswith(".py")
            )


def _record(path: str, found: Diagnostic) -> dict[str, object]:
    loc = found.loc or Location(path, 1, 1, 1, 1)
    return {
        "path": display_path(loc.path),
        "line": loc.line,
        "column": loc.column,
        "end_line": loc.end_line,
        "end_column": loc.end_column,
        "severity": found.severity,
        "code": found.code,
        "message": found.message,
    }


def check(paths: Sequence[str], style: str) -> int:
    files = dict.fromkeys(map(os.path.abspath, _files(paths)))
    console = terminal.console()
    reported: dict[Diagnostic, str] = {}  # once, though several files may import the faulty one
    checked = 0
    with closing(Supervisor(_SECONDS_PER_FILE)) as supervisor:
        for path in files:
            try:
                text = read_source(path)
                found, checked = supervisor.check(path, text), checked + has_tvmscript(text)
            except TirxError as problem:
                found = list(problem.diagnostics)
            found = [each for each in found if each not in reported]
            reported |= dict.fromkeys(found, path)
            if style == "text":
                terminal.print_diagnostics(console, found)
    errors = sum(each.severity is Severity.ERROR for each in reported)
    if style == "json":
        print(json.dumps([_record(path, each) for each, path in reported.items()], indent=2))
    else:
        summary = (
            f"{errors or 'No'} error{'s' * (errors != 1)} in {checked} file{'s' * (checked != 1)}"
        )
        console.print(f"{summary} with TVMScript.", style="error" if errors else "good")
    return int(errors > 0)
