"""What can be said of a file without running any of it."""

import re

from tirx.diagnostics import Diagnostic
from tirx.diagnostics.python_errors import diagnose
from tirx.diagnostics.source import remember
from tirx.script.parser.source import parse_file

_IMPORT = re.compile(r"^[ \t]*(from|import)[ \t]+(tirx|tvm_tirx)\b", re.MULTILINE)
_DEFINITION = re.compile(r"@\s*[\w.]*\b(function|ir_module|jit)\b|\bIRBuilder\b")


def has_tvmscript(text: str) -> bool:
    """Other Python files are left alone, and above all are not run."""
    return bool(_IMPORT.search(text) and _DEFINITION.search(text))


def static_diagnostics(path: str, text: str) -> list[Diagnostic]:
    remember(path, text)
    try:
        parse_file(path, text)
    except SyntaxError as problem:
        return list(diagnose(problem, None))
    return []
