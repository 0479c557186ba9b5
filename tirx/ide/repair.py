"""Reports each syntax error and stubs its statement out, so that the rest can be checked."""

import keyword
import re
from collections.abc import Iterator

from tirx.diagnostics import Diagnostic
from tirx.diagnostics.python_errors import SourceTooLarge, diagnose
from tirx.diagnostics.source import remember, split_lines
from tirx.ide.fixes.instructions import with_python_spelling
from tirx.script.parser.source import parse_file

HALF_TYPED = "_half_typed_"  # never defined, so a stub fails as any statement might

_MOST_ERRORS, _LONGEST_STATEMENT = 20, 40
_TARGETS = re.compile(r"(\w+(?:\s*,\s*\w+)*)\s*(?::[^=]*|[-+*/%&|^]*)=(?!=)")
_HEADER = re.compile(r"(if|elif|else|while|for|with|def|class|try|except|finally)\b")


def repaired(path: str, text: str) -> tuple[str | None, list[Diagnostic]]:
    """Text that parses, with every line where it was, or None; and the syntax errors."""
    remember(path, text)
    lines, found = split_lines(text), list[Diagnostic]()
    problem = _problem(path, lines)
    while problem:
        found += map(with_python_spelling, diagnose(problem, None))
        if isinstance(problem, SourceTooLarge):
            return None, found
        line = min(problem.lineno or 1, len(lines)) - 1
        tries = (
            (stubbed, _problem(path, stubbed), end) for stubbed, end in _candidates(lines, line)
        )
        better = next(
            (
                each
                for each in tries
                if not each[1] or (each[1].lineno or 0) > max(each[2], line + 1)
            ),
            None,
        )
        if better is None or len(found) == _MOST_ERRORS:
            return None, found
        lines, problem, _ = better
    return "".join(lines), found


def _problem(path: str, lines: list[str]) -> SyntaxError | None:
    try:
        parse_file(path, "".join(lines))
    except SyntaxError as problem:
        return problem
    return None


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _is_code(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _candidates(lines: list[str], line: int) -> Iterator[tuple[list[str], int]]:
    """Python may notice a mistake some lines after the statement that has it begins."""
    starts = [
        at for at in range(line, max(line - _LONGEST_STATEMENT, -1), -1) if _is_code(lines[at])
    ]
    for start in starts:
        pad, end = _indent(lines[start]), start + 1
        while end < len(lines) and (
            not _is_code(lines[end])
            or len(_indent(lines[end])) > len(pad)
            or lines[end].lstrip()[0] in ")]}"
        ):
            end += 1
        is_header = bool(_HEADER.match(lines[start].lstrip()))
        colon = next(
            (
                at + 1
                for at in range(start, end)
                if lines[at].partition("#")[0].rstrip().endswith(":")
            ),
            start + 1,
        )
        before = next((lines[at] for at in range(start - 1, -1, -1) if _is_code(lines[at])), "")
        usual = _indent(before) + "    " * before.partition("#")[0].rstrip().endswith(":")
        choices = [(start + 1, True, pad), (colon, True, pad)] * is_header + [
            (end, False, pad),
            (start + 1, False, usual),
        ]
        for stop, opens, padding in dict.fromkeys(choices):
            stub = padding + _stub("".join(lines[start:stop]).strip(), opens)
            first = start
            while first and lines[first - 1].lstrip().startswith("@"):
                first -= 1  # a decorator cannot stay without its definition
            yield (
                [
                    *lines[:first],
                    *["\n"] * (start - first),
                    stub + "\n",
                    *["\n"] * (stop - start - 1),
                    *lines[stop:],
                ],
                stop,
            )


def _stub(text: str, opens_block: bool) -> str:
    """It binds and mentions the same names, so what it may have done is allowed for."""
    names = [
        n
        for n in dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", text))
        if n.isidentifier() and not keyword.iskeyword(n)
    ]
    method = ".device_entry" if "device_" in text else ""
    value = f"{HALF_TYPED}{method}({', '.join(names)})"
    if named := re.match(r"(?:def|class)\s+([^\W\d]\w*)", text):
        return f"{named[1]} = {HALF_TYPED}" if not opens_block else "?"
    if opens_block:
        if loop := re.match(r"for\s+(\w+(?:\s*,\s*\w+)*)\s+in\b", text):
            return f"for {loop[1]} in {value}:"
        word = next((w for w in ("while", "with", "elif") if text.startswith(w)), "if")
        return (
            "else:"
            if text.startswith("else")
            else f"{'while' if text.startswith('for') else word} {value}:"
        )
    if text.startswith(("import", "from")):
        return f"from {HALF_TYPED} import *"
    if targets := _TARGETS.match(text):
        return f"{targets[1]} = {value}"
    return f"return {value}" if text.startswith("return") else value
