"""Splits code into lines of classified tokens, which each view colours in its own way."""

import re
from functools import cache, lru_cache
from typing import Any, ClassVar

from pygments import token
from pygments.lexer import Lexer, RegexLexer
from pygments.lexers import get_lexer_by_name

Line = tuple[tuple[str, str], ...]  # (kind, text); plain text has the kind ""

_KINDS = (
    (token.Comment.Preproc, "keyword"),
    (token.Comment, "comment"),
    (token.Keyword.Type, "type"),
    (token.Keyword, "keyword"),
    (token.Operator.Word, "keyword"),
    (token.String, "string"),
    (token.Number, "number"),
    (token.Name.Function, "function"),
    (token.Name.Class, "function"),
    (token.Name.Decorator, "function"),
    (token.Name.Builtin, "type"),
)

KINDS = ["", *dict.fromkeys(kind for _, kind in _KINDS)]


class _PtxLexer(RegexLexer):
    """Pygments' own PTX lexer splits opcodes and marks current syntax as errors."""

    tokens: ClassVar = {
        "root": [
            (r"//.*", token.Comment),
            (r"\$\w+:?", token.Name.Function),
            (r"(?<=[\t ])[a-z]\w*(\.[\w:]+)+|(?<=[\t ])(bra|ret|trap|exit)\b", token.Keyword),
            (r"%\w+(\.[xyz])?|[A-Za-z_]\w*", token.Name),
            (r"\.\w+", token.Keyword.Type),
            (r"\d[\w.]*", token.Number),
            (r"\s+|.", token.Text),
        ]
    }


class _SassLexer(RegexLexer):
    tokens: ClassVar = {
        "root": [
            (r"^\S+:", token.Name.Function),
            (r"@!?U?P\w+", token.Keyword.Type),
            (r"(U?[RP]\d+|U?RZ|U?PT|SR_[\w.]+)(\.\w+)*", token.Name),
            (r"[A-Z][\w.]*", token.Keyword),
            (r"-?(0x[\da-f]+|\d[\w.+-]*)", token.Number),
            (r"\s+|\w+|.", token.Text),
        ]
    }


@cache
def _lexer(language: str) -> Lexer:
    own = {"ptx": _PtxLexer, "sass": _SassLexer}
    return own[language]() if language in own else get_lexer_by_name(language)


@cache
def _kind(of: Any) -> str:
    return next((kind for parent, kind in _KINDS if of in parent), "")


def highlight(text: str, language: str) -> list[Line]:
    """One `Line` for each line of `text`. `language` is "python", "cuda", "c", "ptx" or "sass"."""
    if language == "python" and not re.search(r"\"\"\"|'''|\\\n", text):  # no token spans lines
        return list(map(_python_line, text.split("\n")))
    return _lines(text, language)


def _python_line(line: str) -> Line:
    indent, tokens = line[: len(line) - len(line.lstrip())], _python_tokens(line.lstrip())
    if tokens and not tokens[0][0]:
        indent, tokens = indent + tokens[0][1], tokens[1:]
    return (("", indent), *tokens) if indent else tokens


@lru_cache(maxsize=20_000)
def _python_tokens(line: str) -> Line:
    """Stages share most of their lines, and lexing them is most of an exploration's time."""
    return _lines(line, "python")[0]


def _lines(text: str, language: str) -> list[Line]:
    lines: list[list[tuple[str, str]]] = [[]]
    for _, of, value in _lexer(language).get_tokens_unprocessed(text + "\n"):
        for number, piece in enumerate(value.split("\n")):
            if number:
                lines.append([])
            line, kind = lines[-1], _kind(of)
            if line and line[-1][0] == kind:
                piece = line.pop()[1] + piece
            line += [(kind, piece)] * bool(piece)
    return [tuple(line) for line in lines[:-1]]
