"""What an editor draws of a file's kernels: their symbols, and the colours of their names."""

import ast
from dataclasses import dataclass

from tirx.diagnostics import Location
from tirx.ide.names import Outline
from tirx.ide.syntax import name_location
from tirx.script.parser.source import locate


@dataclass(frozen=True)
class Token:
    loc: Location
    kind: str  # of the name's definition
    is_parameter: bool
    is_definition: bool


@dataclass(frozen=True)
class Symbol:
    name: str
    detail: str
    whole: Location
    loc: Location  # of its name
    inside: tuple["Symbol", ...] = ()


def tokens(outline: Outline) -> list[Token]:
    pairs = ((each, outline.definition(each) or each) for each in outline.occurrences)
    return [
        Token(each.loc, defined.kind, isinstance(defined.statement, ast.arg), defined is each)
        for each, defined in pairs
        if not isinstance(defined.statement, ast.FunctionDef)
    ]


def symbols(outline: Outline) -> list[Symbol]:
    """Each function, with its tensors, parameters and mutable scalars."""
    found = []
    for script in outline.scripts:
        own = (each for each in outline.occurrences if each.owner is script and each.is_store)
        inside = (Symbol(e.name, e.kind, e.loc, e.loc) for e in own if e.kind != "binding")
        places = locate(outline.path, script), name_location(outline.path, script)
        found.append(
            Symbol(
                script.name,
                "".join(map(ast.unparse, script.decorator_list[-1:])),
                *places,
                (*inside,),
            )
        )
    return found
