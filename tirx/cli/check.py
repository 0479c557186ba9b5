"""`tirx check`."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing

from tirx.diagnostics import Diagnostic, Location, Severity, TirxError, error
from tirx.diagnostics.files import read_source
from tirx.diagnostics.source import display_path
from tirx.ide import Document, Supervisor, has_tvmscript
from tirx.ide.notebooks import Notebook
from tirx.ide.settings import Settings, settings_for
from tirx.ir import Target
from tirx.script.dialects.projects import may_hold_source

_SECONDS = 60  # for each statement, and for checking each kernel
_SOURCE = (".py", ".ipynb")


def _files(paths: Sequence[str]) -> Iterator[str]:
    for path in paths:
        if not os.path.exists(path):
            raise error("no-file", f"there is no file or folder `{path}`")
        if not os.path.isdir(path):
            yield os.path.abspath(path)
        for folder, inside, names in os.walk(os.path.abspath(path)):
            inside[:] = sorted(filter(may_hold_source, inside))
            files = (os.path.join(folder, n) for n in sorted(names) if n.endswith(_SOURCE))
            yield from filter(os.path.isfile, files)


def _record(path: str, found: Diagnostic) -> dict[str, object]:
    loc = found.loc or Location(path, 1, 1, 1, 1)
    cell = re.fullmatch(r"(.*\.ipynb)\[cell (\d+)\]", loc.path)
    return {
        "path": display_path(cell[1] if cell else loc.path),
        **({"cell": int(cell[2])} if cell else {}),
        "line": loc.line,
        "column": loc.column,
        "end_line": loc.end_line,
        "end_column": loc.end_column,
        "severity": found.severity,
        "code": found.code,
        "message": found.message,
    }


def _annotation(path: str, found: Diagnostic) -> str:
    """A workflow command of GitHub Actions."""

    def escaped(text: object, more: str = "") -> str:
        return "".join(f"%{ord(c):02X}" if c in f"%\r\n{more}" else c for c in str(text))

    record = _record(path, found)
    message = found.message + f"\nhelp: {found.help}" * bool(found.help)
    fields = {"file": record["path"], "title": found.code}
    if "cell" in record:  # its lines are not the file's
        message = f"cell {record['cell']}, line {record['line']}: {message}"
    else:
        fields |= {"line": record["line"], "endLine": record["end_line"]}
        if record["line"] == record["end_line"]:
            fields |= {"col": record["column"], "endColumn": record["end_column"]}
    level = found.severity if found.severity in (Severity.ERROR, Severity.WARNING) else "notice"
    properties = ",".join(f"{key}={escaped(value, ',:')}" for key, value in fields.items())
    return f"::{level} {properties}::{escaped(message)}"


def _check_file(supervisor: Supervisor, path: str, settings: Settings) -> list[Diagnostic] | None:
    """None if it has no TVMScript."""
    try:
        notebook = Notebook.read(path) if path.endswith(".ipynb") else None
        text = notebook.text if notebook else read_source(path)
    except TirxError as problem:
        return list(problem.diagnostics)
    if not has_tvmscript(text):
        return None
    found = supervisor.check(Document(path, text, settings))
    found += notebook.flag_problems() if notebook else ()
    found.sort(
        key=lambda each: (each.path or "", each.line or 0, each.loc.column if each.loc else 0)
    )
    return list(map(notebook.placed, found)) if notebook else found


def check(options: Namespace) -> int:
    Target.of({"kind": "cuda", "arch": options.arch or ""})
    with closing(Supervisor(_SECONDS)) as supervisor:
        supervisor.start()
        return _check_all(supervisor, options)


def _check_all(supervisor: Supervisor, options: Namespace) -> int:
    from tirx.cli import terminal  # while the worker starts

    console = terminal.console()
    reported: dict[object, tuple[str, Diagnostic]] = {}  # once, though several files import it
    checked, partly, excluded = 0, 0, 0
    named = set(map(os.path.abspath, options.paths))

    def show(path: str, found: Diagnostic) -> None:
        if options.format == "github":
            print(_annotation(path, found))
        else:
            terminal.print_diagnostics(console, [found])

    for path in dict.fromkeys(_files(options.paths)):
        if (settings := settings_for(path)).excludes(path):  # even by name, as pre-commit gives it
            excluded += path in named
            continue
        found = _check_file(supervisor, path, settings.with_arch(options.arch))
        checked += found is not None
        partly += any(each.leaves_unchecked for each in found or ())
        for each in found or ():
            if (key := (each.code, each.loc, each.message)) in reported:
                continue
            reported[key] = path, each
            is_asked_for = options.hints or (options.strict and each.leaves_unchecked)
            if options.format != "json" and (is_asked_for or each.severity is not Severity.HINT):
                show(path, each)
    errors, warnings, hints = (
        sum(each.severity is severity for _, each in reported.values())
        for severity in (Severity.ERROR, Severity.WARNING, Severity.HINT)
    )
    unchecked = sum(each.code == "not-checked" for _, each in reported.values())
    if options.format == "json":
        print(json.dumps([_record(*each) for each in reported.values()], indent=2))
    elif options.format == "text":
        counts = _some(errors, "error") + f" and {_some(warnings, 'warning')}" * bool(warnings)
        console.print(
            f"{counts} in {_some(checked, 'file').lower()} with TVMScript.",
            style="error" if errors else "" if partly else "good",
        )
        if excluded:
            said = f"`exclude` in `[tool.tirx]` left out {_some(excluded, 'file')} that you named."
            console.print(said, style="warning", markup=False)
        if partly:
            said = f"{_some(partly, 'file')} {'was' if partly == 1 else 'were'} only partly checked"
            if unchecked and not (options.hints or options.strict):
                said += f": `--hints` shows {_some(unchecked, 'place')}"
            console.print(f"{said}.", style="warning")
        elif checked and not (errors or excluded):
            console.print("Everything was checked.", style="good")
        if (hints := hints - unchecked) and not options.hints:
            console.print(f"`--hints` shows {_some(hints, 'hint')} about speed.", style="comment")
    return int(errors > 0 or (options.strict and partly > 0))


def _some(count: int, noun: str) -> str:
    return f"{count or 'No'} {noun}{'s' * (count != 1)}"
