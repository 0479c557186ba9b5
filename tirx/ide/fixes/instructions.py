"""Fixes for the name of a PTX instruction."""

import ast
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tirx.backend.cuda.ptx.form import spelling_of
from tirx.backend.cuda.ptx.script import word_of
from tirx.diagnostics import Diagnostic, Fix, Location, TirxError
from tirx.diagnostics.facts import Facts, NearestForm, Suggestion
from tirx.diagnostics.source import source_line
from tirx.ide.fixes.site import Site
from tirx.script.parser.source import locate

_AS_IN_PTX = re.compile(r"\bptx((?:\.\w+(?:::\w+)*)+)")


@dataclass(frozen=True)
class _Word:
    text: str
    loc: Location
    is_attribute: bool


@dataclass
class _Name:
    """An instruction's name, as a call writes it."""

    call: ast.Call
    words: list[_Word] = field(default_factory=list)  # those that are not computed
    root: ast.expr | None = None  # `T.ptx`, if all the words follow it, and none is computed
    has_trailing: bool = False  # some are strings after the operands

    @property
    def text(self) -> str:
        return ".".join(word.text for word in self.words)


def _name_at(site: Site) -> _Name | None:
    """The diagnostic is on a call, or on a part of its name."""
    nodes = reversed(site.nodes)
    call = next((n for n in nodes if isinstance(n, ast.Call | ast.stmt)), None)
    if not isinstance(call, ast.Call):
        return None
    name, node, is_plain = _Name(call), call.func, True
    while isinstance(node, ast.Attribute | ast.Subscript) and getattr(node, "attr", "") != "ptx":
        if isinstance(node, ast.Attribute):
            name.words.insert(0, _Word(word_of(node.attr), site.last_word(node), True))
        else:
            name.words[:0] = _words_in(site, node.slice)
            is_plain &= isinstance(node.slice, ast.Constant)
        node = node.value
    strings = [arg for arg in call.args if isinstance(arg, ast.Constant)]
    trailing = [word for each in strings for word in _words_in(site, each)]
    name.words += trailing
    name.has_trailing = bool(trailing)
    if is_plain and ast.unparse(node).rpartition(".")[2] == "ptx":
        name.root = node
    return name


def _words_in(site: Site, node: ast.expr) -> Iterator[_Word]:
    loc = locate(site.path, node)
    is_text = isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)
    if is_text and loc.line == loc.end_line:
        for found in re.finditer(r"""(?<=[."'])[\w:]+(?=[."'])""", site.text(node)):
            start, end = (loc.column + at for at in found.span())
            yield _Word(found[0], replace(loc, column=start, end_column=end), False)


def _facts(site: Site, name: _Name) -> Facts | None:
    """TVM says only what it refuses. Our table knows what is near."""
    from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

    if site.found.facts is None and name.root and name.words:
        try:
            forms(name.text)
        except TirxError as problem:
            return problem.diagnostics[0].facts
    return site.found.facts


def _culprit(name: _Name, facts: Facts | None) -> _Word | None:
    """Of a modifier that is written twice, the second is at fault."""
    match facts:
        case NearestForm(stray=text) | Suggestion(written=text):
            return next((word for word in reversed(name.words) if word.text == text), None)
    return None


def bad_word(site: Site) -> Location | None:
    word = (name := _name_at(site)) and _culprit(name, _facts(site, name))
    return word.loc if word else None


def legal_form(site: Site) -> Iterator[Fix]:
    if (name := _name_at(site)) is None:
        return
    word = _culprit(name, facts := _facts(site, name))
    if isinstance(facts, Suggestion) and word:
        yield from _one_word(word, facts.name, facts.name)
    elif isinstance(facts, NearestForm) and name.root and not name.has_trailing:
        is_string = isinstance(name.call.func, ast.Subscript)
        spelling = f'["{facts.opcode}"]' if is_string else spelling_of(facts.opcode)
        edit = locate(site.path, name.call.func), site.text(name.root) + spelling
        yield Fix(f"Change to `{facts.opcode}`", (edit,), writes_ptx=True)
    elif isinstance(facts, NearestForm) and word:
        written, meant = set(facts.written.split(".")), set(facts.opcode.split("."))
        if written - meant == {word.text} and len(meant - written) == 1:
            yield from _one_word(word, min(meant - written), facts.opcode)


def _one_word(word: _Word, meant: str, title: str) -> Iterator[Fix]:
    text = spelling_of(meant).removeprefix(".") if word.is_attribute else meant
    if text.isidentifier() or not word.is_attribute:
        yield Fix(f"Change to `{title}`", ((word.loc, text),), writes_ptx=True)


def with_python_spelling(found: Diagnostic) -> Diagnostic:
    """For a syntax error that comes of writing an instruction as PTX does: `T.ptx.ld.global`."""
    if (loc := found.loc) is None:
        return found
    for name in _AS_IN_PTX.finditer(source_line(loc.path, loc.line)):
        start, end = name.start(1) + 1, name.end(1) + 1
        words = name[1].split(".")[1:]
        bad = next((w for w in words if keyword.iskeyword(w) or not w.isidentifier()), None)
        if bad is None or end < loc.column:
            continue
        spelling = spelling_of(".".join(map(word_of, words)))
        whole = Location(loc.path, loc.line, start, loc.line, end)
        column = start + f"{name[1]}.".index(f".{bad}.") + 1
        why = "is a Python keyword" if keyword.iskeyword(bad) else "is not a name in Python"
        return replace(
            found,
            message=f"`{bad}` {why}, so it cannot follow a dot",
            loc=replace(whole, column=column, end_column=column + len(bad)),
            help=f"write `ptx{spelling}`",
            fixes=(Fix(f"Change to `ptx{spelling}`", ((whole, spelling),), writes_ptx=True),),
        )
    return found
