"""What to say of the thing under the cursor, as Markdown. More is known once the file is built."""

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tirx.backend.cuda.ptx.descriptions import helper_for
from tirx.backend.cuda.ptx.script import Path, text_of
from tirx.diagnostics import Location, TirxError
from tirx.ide.completion import doc_of, written
from tirx.ide.names import Outline
from tirx.ide.static import instruction_forms, quietly_resolve
from tirx.ide.syntax import Languages, name_location, path_to
from tirx.script.parser.source import locate

if TYPE_CHECKING:
    from tirx.ide.insight import Insight

_MOST_LINES = 16


def fenced(text: str, language: str = "python") -> str:
    """With a fence longer than any in `text`, so that it stays text."""
    lines = textwrap.dedent(text).split("\n")
    shown = [line[:200] for line in lines[:_MOST_LINES]] + [
        f"... {len(lines) - _MOST_LINES} more lines"
    ] * (len(lines) > _MOST_LINES)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, *shown, fence])


def hover(
    outline: Outline, line: int, column: int, insight: "Insight | None"
) -> tuple[str, Location] | None:
    here = Location(outline.path, line, column, line, column + 1)
    nodes = [] if line in outline.stubbed else path_to(outline.tree, outline.path, here)
    for parts, loc in _answers(outline, here, nodes, insight):
        if text := "\n\n".join(filter(None, parts)):
            return text, loc
    return None


def _answers(
    outline: Outline, here: Location, nodes: list[ast.AST], insight: "Insight | None"
) -> Iterator[tuple[Iterable[str], Location]]:
    """The most particular first."""
    path, script = outline.path, outline.script_at(here.line)
    dotted = [
        n
        for n in nodes
        if isinstance(n, ast.Attribute | ast.Subscript)
        and quietly_resolve(n, outline.language) is not None
    ]
    if dotted:
        value = quietly_resolve(dotted[0], outline.language)
        call = next((n for n in nodes if isinstance(n, ast.Call) and n.func is dotted[0]), None)
        if not isinstance(value, Path):
            parts = [fenced(ast.unparse(dotted[0]) + written(value)), doc_of(value)]
        elif text_of(value):
            parts = _instruction(call or ast.Call(dotted[0], [], []), outline.language)
        else:
            parts = []
        # A call that is a statement, as a tile call is, also shows what it becomes.
        whole = next((n for n in nodes if isinstance(n, ast.Expr) and n.value is call), None)
        if whole and script and insight and type(value) is not Path:
            parts[1:1] = insight.of_statement(locate(path, whole))
        yield parts, locate(path, dotted[0])
    if script is None and insight and nodes and isinstance(last := nodes[-1], ast.Name):
        yield insight.of_schedule_name(last.id), locate(path, last)
    if script is None or not nodes:
        return
    if (name := name_location(path, script)).contains(here):
        yield insight.of_function(script) if insight else [], name
    elif (used := outline.at(here.line, here.column)) and used.loc.contains(here):
        defined = outline.definition(used) or used
        known = insight.of_name(used, defined) if insight else []
        yield known or [fenced(used.name), KINDS[defined.kind]], used.loc
    elif insight and isinstance(last := nodes[-1], ast.Name):
        yield insight.of_outer_name(last.id, script), locate(path, last)
    stmt = next((node for node in reversed(nodes) if isinstance(node, ast.stmt)), script)
    if insight and stmt is not script:
        yield insight.of_statement(locate(path, stmt)), here


KINDS = {
    "tensor": "A tensor.",
    "mutable": "A mutable scalar: assigning to it stores.",
    "parameter": "A parameter.",
    "binding": "A binding: it never changes, and it ends with its block.",
}


def _instruction(call: Any, names: Languages) -> list[str]:
    with suppress(TirxError):
        forms = instruction_forms(call, names)
        helper = helper_for(
            next((f for f in forms if len(f.arguments) == len(call.args)), forms[0])
        )
        operands = "\n".join(f"- `{name}`: {text}" for name, text in helper.operands)
        parts = [fenced(helper.call), helper.doc, operands, f"On {helper.targets}."]
        if type(quietly_resolve(call.func, names)) is Path:  # another engine has its own helper
            return [*parts, fenced(helper.source, "cpp")]
        return [fenced(ast.unparse(call.func) + helper.call[helper.call.rindex("(") :]), *parts[1:]]
    return []
