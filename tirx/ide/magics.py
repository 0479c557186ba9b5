"""A notebook cell as plain Python, with each line where it was.

IPython turns its own syntax into calls of `get_ipython()`, and so does jupyterlab-lsp before it
sends a notebook. No such call is run here: each becomes what it means for the names in the cell.
"""

import ast
import keyword
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from tirx.diagnostics.source import split_lines
from tirx.ide.syntax import stored_names
from tirx.script.parser.source import parse_file

MAGIC = "_ipython_magic_"  # a module that does not exist: what a magic defines is imported from it

_RUN_AS_PYTHON = {"tirx", "time", "capture", "prun", "debug"}
_DEFINE_NAMES = {"run", "store", "pylab", "aimport"}
_HEADER = re.compile(r"%%(\w+)(?!\S)(.*)")
_JOINED_CELL = re.compile(
    r'^get_ipython\(\)\.run_cell_magic\("(\w+)", "(.*?)", """((?s:.*?))"""\)$', re.MULTILINE
)
_AUTOMAGIC = re.compile(r"(?:\A\n?|\n\n)(([a-z_]+) +[-\w'\"~./$].*)(?=\n\n|\n?\Z)")


@dataclass(frozen=True)
class PlainCell:
    lines: tuple[str, ...]
    flags: dict[int, str]  # what follows each `%%tirx`, by the index of its line


@lru_cache(maxsize=1024)
def plain_cell(text: str) -> PlainCell:
    """`text` is a cell, or all the cells as jupyterlab-lsp joins them."""
    flags: dict[int, str] = {}

    def unwrapped(call: re.Match[str]) -> str:
        if call[1] == "tirx":
            flags[text.count("\n", 0, call.start())] = call[2]
        if call[1] in _RUN_AS_PYTHON:
            return call[3].replace(r"\"\"\"", '"""')
        return "\n" * call[3].count("\n")

    lines = _JOINED_CELL.sub(unwrapped, text).split("\n")
    for at, line in enumerate(lines):
        if header := _HEADER.match(line):
            if header[1] not in _RUN_AS_PYTHON:
                return PlainCell(("",) * len(lines), flags)
            if header[1] == "tirx":
                flags[at] = header[2]
            lines[at] = ""
        elif line.strip():
            break
    lines = with_magics_as_calls("\n".join(lines)).split("\n")
    for at, line in enumerate(lines):
        if "get_ipython()." in line:
            lines[at], name, argument = _interpreted(line)
            if name == "%tirx":  # jupyterlab-lsp takes the header of a cell for a line magic
                flags[at] = argument
    return PlainCell(tuple(lines), flags)


def _parsed(text: str) -> ast.Module | None:
    with suppress(SyntaxError):
        return parse_file("<cell>", text).tree
    return None


def with_magics_as_calls(text: str) -> str:
    """What IPython would run, but with as many lines as `text` has."""
    if _parsed(text):
        return text
    from IPython.core import inputtransformer2 as ipython  # slow, and most cells do without it

    lines = split_lines(_AUTOMAGIC.sub(_with_percent_sign, text) + "\n")
    for clean in (ipython.leading_indent, ipython.classic_prompt, ipython.ipython_prompt):
        if len(cleaned := clean(lines)) == len(lines):
            lines = cleaned
    manager = ipython.TransformerManager()
    with suppress(SyntaxError):  # which the parser will report
        for _ in range(len(lines)):
            _, new = manager.do_one_token_transform(lines)
            if new == lines:
                break
            after = 1 + next(at for at, line in enumerate(new) if line != lines[at])
            joined = len(lines) - len(new)  # those that a backslash continued
            lines = [*new[:after], *["\n"] * joined, *new[after:]]
    return "".join(lines)[:-1]


def _with_percent_sign(found: re.Match[str]) -> str:
    """`pip install x` is a magic too, when it stands alone."""
    line, word = found.groups()
    if keyword.iskeyword(word) or keyword.issoftkeyword(word) or _parsed(line):
        return found[0]
    return f"{found[0].removesuffix(line)}%{line}"


def _interpreted(line: str) -> tuple[str, str, str]:
    """What stands for a line that may call a magic; and that magic's name and argument."""
    tree, indent = _parsed(line.strip()), line[: len(line) - len(line.lstrip())]
    stmt = tree.body[0] if tree and len(tree.body) == 1 else None
    call = stmt.value if isinstance(stmt, ast.Expr | ast.Assign) else None
    if not (isinstance(call, ast.Call) and ast.unparse(call.func).startswith("get_ipython().")):
        return line, "", ""
    name = argument = ""
    if getattr(call.func, "attr", "") == "run_line_magic" and len(call.args) == 2:
        name, argument = (str(getattr(each, "value", "")).strip() for each in call.args)
    if name == "time" and _parsed(argument):
        before = line[: line.index("get_ipython()")]
        padding = " " * len("%time ") if isinstance(stmt, ast.Assign) else ""
        return before + padding + argument, name, argument
    if isinstance(stmt, ast.Assign) and (targets := sorted(stored_names(stmt))):
        meaning = f"from {MAGIC} import {', '.join(targets)}"
    elif name in _DEFINE_NAMES and (name != "store" or argument.startswith("-r")):
        script = PurePath(argument).with_suffix("").parts if argument.endswith(".py") else ()
        is_module = script and all(map(str.isidentifier, script))
        meaning = f"from {'.'.join(script) if is_module else MAGIC} import *"
    else:
        meaning = "pass"
    return indent + meaning, name, argument
