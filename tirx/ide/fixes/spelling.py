"""Fixes for a name or a string that is misspelt, or is spelt as in another language."""

import ast
from collections.abc import Iterator

from tirx.diagnostics import Fix, Location
from tirx.diagnostics.facts import Respelling, Suggestion
from tirx.ide.fixes.site import Site
from tirx.ide.syntax import root_name
from tirx.ir.dtype import SCALAR_NAMES
from tirx.script.dialects import APACHE_TVM, dialect_of
from tirx.script.parser.source import locate


def nearest_name(site: Site) -> Iterator[Fix]:
    meant, last = site.found.facts, site.nodes[-1]
    if not (isinstance(meant, Suggestion) and isinstance(last, ast.Name | ast.Attribute)):
        return
    around = site.nodes[-2]
    is_argument = isinstance(around, ast.Call) and around.func is not last
    is_type = isinstance(last, ast.Attribute) and meant.name in SCALAR_NAMES
    if is_argument and is_type and dialect_of(site.path, site.source) == APACHE_TVM:
        text = f'"{meant.name}"'  # many of its functions take a type only as a string
        yield Fix(f"Change to `{text}`", ((locate(site.path, last), text),))
    else:
        yield Fix(f"Change to `{meant.name}`", ((site.last_word(last), meant.name),))


def own_spelling(site: Site) -> Iterator[Fix]:
    meant, written = site.found.facts, site.nodes[-1]
    if not (isinstance(meant, Respelling) and isinstance(written, ast.Name | ast.Attribute)):
        return
    for around in reversed(site.nodes[:-1]):
        if not isinstance(around, ast.Attribute):
            break
        written = around
    text, loc = f"{site.language}.{meant.text}", locate(site.path, written)
    if text.endswith(")") and isinstance(around, ast.Call) and around.func is written:
        if around.args or around.keywords:
            return  # a mask or a scope, which we would drop
        loc = locate(site.path, around)
    yield Fix(f"Change to `{text}`", ((loc, text),))


def nearest_string(site: Site) -> Iterator[Fix]:
    meant = site.found.facts
    if not isinstance(meant, Suggestion):
        return
    # The same slip in the rest of the statement, or of the signature, is mended with it.
    calls = (each for each in ast.walk(site.statements[-1]) if isinstance(each, ast.Call))
    places = [site.nodes[-1], *(each for each in calls if root_name(each) == site.language)]
    strings = list(dict.fromkeys(s for each in places for s in _strings(each, meant.written)))
    if not strings and len(elsewhere := _strings(site.tree, meant.written)) == 1:
        strings = elsewhere  # a constant, or the argument of a factory
    edits = tuple(
        (locate(site.path, each), text.replace(meant.written, meant.name))
        for each in strings
        if meant.written in (text := site.text(each))
    )
    if edits:
        yield Fix(f"Change to `{meant.name}`", edits)


def misspelt_string(site: Site) -> Location | None:
    if not isinstance(meant := site.found.facts, Suggestion):
        return None
    places = (locate(site.path, each) for each in _strings(site.nodes[-1], meant.written))
    return min(places, key=lambda loc: (loc.line, loc.column), default=None)


def _strings(root: ast.AST, text: str) -> list[ast.Constant]:
    return [n for n in ast.walk(root) if isinstance(n, ast.Constant) and n.value == text]
