"""Programs from text."""

import __future__

import re
import textwrap
import zlib
from collections.abc import Mapping
from typing import Any

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.diagnostics.source import normalize, remember
from tirx.script import ir as modules
from tirx.script import tir as classic
from tirx.script import tirx as language
from tirx.script.dialects.imports import module_builtins
from tirx.script.dialects.projects import Home
from tirx.script.parser.source import compile_statements, parse_file
from tirx.script.registry import extensions


@entry_point
def from_source(
    text: str, extra_vars: Mapping[str, Any] | None = None
) -> ir.Function | ir.IRModule:
    """Run `text` and return the last function or module that it defines. `T` needs no import."""
    text = textwrap.dedent(normalize(text))
    path = f"<script {zlib.crc32(text.encode(errors='replace')):08x}>"
    remember(path, text)
    given: dict[str, Any] = {
        "__name__": "__script__",
        "__builtins__": module_builtins(Home()),
        "I": modules,
    }
    given["T"] = classic if re.search(r"^\s*@T\.prim_func\b", text, re.MULTILINE) else language
    given |= {**extensions, **(extra_vars or {})}
    names = dict(given)
    try:
        body = parse_file(path, text).tree.body
        exec(compile_statements(body, path, __future__.annotations.compiler_flag), names)
    except Exception as problem:
        raise TirxError(*diagnose(problem, whole_line(path, 1))) from None
    for name, value in reversed(names.items()):
        if isinstance(value, ir.Function | ir.IRModule) and value is not given.get(name):
            return value
    raise error("no-program", "the text defines no `@T.function`", whole_line(path, 1))
