"""Completion and signature help. They read the text before the cursor, which need not parse."""

import inspect
import keyword
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tirx import ir
from tirx.backend.cuda.ptx.script import Path, text_of, word_of
from tirx.diagnostics import TirxError
from tirx.diagnostics.source import split_lines
from tirx.ide.names import Outline
from tirx.ide.syntax import Languages, is_language
from tirx.ir.classic import BLOCK_AXES, THREAD_AXES
from tirx.ir.dtype import SCALAR_NAMES
from tirx.ir.expr import SCOPES
from tirx.script.registry import Namespace

_DOTTED = r"""(?<![\w.])\w+(?:\.\w+|\[["'][^"'\n]*["']\])*"""
_PIECES = re.compile(r"""#.*|"[^"\n]*"?|'[^'\n]*'?|[][(){},]""")
_THREAD_SCOPES = ("thread", "warp", "warpgroup", "cta", "cluster")
_OF_PTX = ("addr", "pred")
_OF_TENSORS = ("shape", "dtype", "data", "ptr_to", "view", "permute", "rearrange", "sub")


@dataclass(frozen=True)
class Completion:
    label: str
    kind: str  # "function", "type", "module", "modifier", "value", "keyword" or "field"
    detail: str = ""
    doc: str = ""


@dataclass(frozen=True)
class Signature:
    label: str
    params: list[str]
    doc: str
    active: int
    param_docs: list[str]


@dataclass(frozen=True)
class _Call:
    """The innermost call that is open at the cursor."""

    name: str
    callee: Any
    position: int
    argument: str  # as far as it has been typed


def look_up(dotted: str, names: Languages) -> Any:
    """What `T.a.b` or `T.ptx["a"]` is, or None."""
    root, *steps = re.findall(r"""\[["'][^"']*["']\]|\w+""", dotted) or [""]
    value: Any = names.get(root)
    for step in steps:
        if not (is_language(value) or isinstance(value, Namespace | Path)):
            return None
        try:
            if step.startswith("["):
                value = value[step[2:-2]] if isinstance(value, Path) else None
            else:
                value = getattr(value, step, None)
        except TirxError:
            return None
    return value


def _before(text: str, line: int, column: int) -> str:
    lines = [*split_lines(text), ""]
    return (
        "".join(lines[max(line - 30, 0) : line - 1]) + "".join(lines[line - 1 : line])[: column - 1]
    )


def _open_call(before: str, names: Languages) -> _Call | None:
    opened: list[list[int]] = []  # where each bracket and each of its arguments starts
    for piece in _PIECES.finditer(before):
        if piece[0] in "([{":
            opened.append([piece.end()])
        elif piece[0] in ")]}":
            del opened[-1:]
        elif piece[0] == "," and opened:
            opened[-1].append(piece.end())
    for starts in reversed(opened):
        if named := re.search(rf"({_DOTTED})\($", before[max(starts[0] - 200, 0) : starts[0]]):
            callee = look_up(named[1], names)
            return (
                _Call(named[1], callee, len(starts) - 1, before[starts[-1] :].lstrip())
                if callee is not None
                else None
            )
    return None


def parameters(value: Any) -> list[inspect.Parameter] | None:
    if isinstance(value, Path) or not callable(value):
        return None
    try:
        given = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        each.replace(annotation=each.empty) for each in given if each.kind is not each.VAR_KEYWORD
    ]


def written(value: Any) -> str:
    """A function's parameter list."""
    params = parameters(value)
    return "" if params is None else str(inspect.Signature(params))


def doc_of(value: Any) -> str:
    if isinstance(value, ir.DType):
        return f"The type {value}. Calling it converts."
    return "" if isinstance(value, Namespace | Path) else inspect.getdoc(value) or ""


def completions(
    outline: Outline, text: str, line: int, column: int
) -> tuple[list[Completion], int]:
    """The choices, and how many characters before the cursor they replace."""
    before, names = _before(text, line, column), outline.language
    last = before.rpartition("\n")[2]
    if spelt := re.search(r"""(?<![\w.])(\w+)\.ptx\[["']([\w.:]*)$""", last):
        done, _, typed = spelt[2].rpartition(".")
        owner = look_up(f'{spelt[1]}.ptx["{done}"]' if done else f"{spelt[1]}.ptx", names)
        found = _modifiers(owner, as_attribute=False) if isinstance(owner, Path) else ()
        return list(found), len(typed)
    unfinished = [piece[0] for piece in _PIECES.finditer(last) if piece.end() == len(last)]
    typed = re.search(r"\w*$", last)[0]  # type: ignore[index]
    if unfinished and unfinished[0][0] == "#":
        return [], 0
    call = _open_call(before, names)
    if unfinished and unfinished[0][0] in "\"'" and unfinished[0].count(unfinished[0][0]) == 1:
        strings = _strings(call) if call else ()
        return [Completion(each, "value") for each in strings], len(unfinished[0]) - 1
    if dotted := re.search(rf"({_DOTTED})\.\w*$", last):
        members = list(_members(dotted[1], outline, line))
        if call and re.fullmatch(r"launch\s*=\s*\w+\.cuda\.\w*", call.argument):
            members = [each for each in members if each.label == "LaunchConfig"] or members
        return members, len(typed)
    params = parameters(call.callee) if call and call.argument == typed else None
    named = [
        each
        for each in params or ()
        if each.kind is each.KEYWORD_ONLY or each.default is not each.empty
    ]
    keywords = [each.name for each in named] + ["pred"] * bool(
        call and call.argument == typed and isinstance(call.callee, Path)
    )
    return [Completion(f"{name}=", "keyword") for name in keywords], len(typed)


def _kind(value: Any) -> str:
    if isinstance(value, ir.DType):
        return "type"
    if isinstance(value, Namespace | Path):
        return "module"
    return "function" if callable(value) else "value"


def _members(dotted: str, outline: Outline, line: int) -> Iterator[Completion]:
    owner = look_up(dotted, outline.language)
    if isinstance(owner, Path):
        yield from _modifiers(owner, as_attribute=True)
        for name in _OF_PTX * (not text_of(owner)):
            yield Completion(
                name, "function", written(getattr(owner, name)), doc_of(getattr(owner, name))
            )
    elif is_language(owner) or isinstance(owner, Namespace):
        for name in dir(owner):
            if not name.startswith("_") or (name.startswith("__") and not name.endswith("__")):
                value = getattr(owner, name, None)
                kind = _kind(value)
                yield Completion(name, kind, written(value) * (kind == "function"), doc_of(value))
    elif script := outline.script_at(line):
        own = (each for each in outline.occurrences if each.owner is script and each.is_store)
        if any(each.name == dotted and each.kind == "tensor" for each in own):
            yield from (
                Completion(name, "field", doc=doc_of(getattr(ir.Tensor, name)))
                for name in _OF_TENSORS
            )


def _modifiers(owner: Path, as_attribute: bool) -> Iterator[Completion]:
    """Only those that can still lead to a legal form."""
    from tirx.backend.cuda.ptx import lookup  # the table is built on first use

    done = text_of(owner)
    for name in (name for name in owner.__dir__() if done or name not in _OF_PTX):
        word = word_of(name)
        label = word.replace("::", "__") + "_" * keyword.iskeyword(word) if as_attribute else word
        if label.isidentifier() or not as_attribute:
            form = next(iter(lookup.extensions(lookup.split(f"{done}.{word}".lstrip(".")))), None)
            yield Completion(
                label, "modifier", form.opcode if form else "", form.entry.doc if form else ""
            )


def _active(call: _Call, params: list[inspect.Parameter]) -> int:
    named = re.match(r"(\w+)\s*=(?!=)", call.argument)
    rest = next(
        (at for at, each in enumerate(params) if each.kind is each.VAR_POSITIONAL), len(params)
    )
    if named:
        return next((at for at, each in enumerate(params) if each.name == named[1]), len(params))
    return min(call.position, rest)


def _strings(call: _Call) -> tuple[str, ...]:
    params = parameters(call.callee) or []
    name = params[at].name if (at := _active(call, params)) < len(params) else ""
    if call.name.endswith("ThreadScope") or (name == "scope" and ".tile." in call.name):
        prefix = "cuda." * (call.name.endswith("ThreadScope") and call.name.count(".") == 1)
        return tuple(prefix + scope for scope in _THREAD_SCOPES)
    choices = dict.fromkeys(("dtype", "ty", "element_type"), SCALAR_NAMES)
    return {
        **choices,
        "scope": SCOPES,
        "axis": ("x", "y", "z"),
        "op": ("sum", "max", "min"),
        "layout": ("default",),
        "thread": BLOCK_AXES + THREAD_AXES,
    }.get(name, ())


def signatures(outline: Outline, text: str, line: int, column: int) -> list[Signature]:
    if (call := _open_call(_before(text, line, column), outline.language)) is None:
        return []
    if isinstance(call.callee, Path):
        with suppress(TirxError):
            return list(_instruction_signatures(call))
    if (params := parameters(call.callee)) is None:
        return []
    label, names = call.name + written(call.callee), list(map(str, params))
    return [Signature(label, names, doc_of(call.callee), _active(call, params), [""] * len(names))]


def _instruction_signatures(call: _Call) -> Iterator[Signature]:
    from tirx.backend.cuda.ptx.lookup import forms
    from tirx.backend.cuda.ptx.reference import operand_text

    for form in forms(text_of(call.callee)):
        names = [name for name, _ in form.arguments]
        docs = [operand_text(o) for _, o in form.arguments]
        yield Signature(
            f"{call.name}({', '.join(names)})", names, form.entry.doc, call.position, docs
        )
