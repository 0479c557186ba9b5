"""Reads the PTX that NVRTC writes into functions, blocks and statements."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field

from tirx.backend.cuda.ptx.registers import type_bits

_NOISE = re.compile(
    r"//[^\n]*|/\*.*?\*/|^[ \t]*\.(?:loc|file|version|target|address_size)\s[^\n]*", re.S | re.M
)
_PIECE = re.compile(
    r"""\s*(?:
        (?P<open>\{) | (?P<close>\}) | (?P<label>[\w$%]+)\s*:(?!:)
      | (?P<header>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{;]*)
      | (?P<statement>[^;]*);
    )""",
    re.X,
)
_HEADER = re.compile(
    r"[^(]*?\.(?:entry|func)\s*(?:\.attribute\(.*?\)\s*)?(?:\((?P<results>[^)]*)\))?"
    r"\s*(?P<name>[\w$%]+)\s*(?:\((?P<params>[^)]*)\))?"
)
_DECLARATION = re.compile(
    r"(?P<extern>\.extern\s+)?(?:\.(?:visible|weak)\s+)?\.(?P<space>reg|param|shared|local|global|const)"
    r"\s*(?:\.attribute\(.*?\)\s*)?(?:\.align\s+\d+\s*)?\.(?P<type>\w+)"
    r"(?:\s*\.ptr(?:\s*\.[a-z]+(?:\s+\d+)?)*)?\s+(?P<names>[^=]+)(?:=\s*(?P<values>.*))?",
    re.S,
)


@dataclass(frozen=True, eq=False)
class Statement:
    text: str  # without its semicolon; a label keeps its colon
    line: int


@dataclass(frozen=True, eq=False)
class Variable:
    """Registers declared as `%r<8>` are one variable with `is_family` set."""

    space: str
    type: str
    name: str
    count: int | None = 1  # of elements; None if that is left to the launch
    is_family: bool = False
    values: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return type_bits(self.type) // 8 * (self.count or 0)


Block = list["Statement | Variable | Block"]


@dataclass
class Function:
    name: str
    results: list[Variable]
    params: list[Variable]
    body: Block | None = None


@dataclass
class Module:
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)


def _variables(text: str) -> list[Variable]:
    if (found := _DECLARATION.fullmatch(text.strip())) is None:
        return []
    values, made = tuple(re.findall(r"[^\s,{}]+", found["values"] or "")), []
    for name, suffix in re.findall(r"([\w$%]+)\s*((?:<\d+>|\[\d*\])*)", found["names"]):
        count: int | None = 1
        for extent in re.findall(r"\[(\d*)\]", suffix):
            count = (count or 0) * int(extent) if extent else len(values) or None
        made.append(Variable(found["space"], found["type"], name, count, "<" in suffix, values))
    return made


def parse(ptx: str) -> Module:
    text = _NOISE.sub(lambda found: "\n" * found[0].count("\n"), ptx.partition("\t.section")[0])
    module, function = Module(), None
    blocks: list[Block] = []
    at = counted = 0
    line = 1
    while (piece := _PIECE.match(text, at)) and (kind := piece.lastgroup):
        line += text.count("\n", counted, piece.start(kind))
        at, counted = piece.end(), piece.start(kind)
        if kind == "header" and (header := _HEADER.match(piece[kind])):
            results, params = (
                [each for part in (header[group] or "").split(",") for each in _variables(part)]
                for group in ("results", "params")
            )
            function = module.functions[header["name"]] = Function(header["name"], results, params)
        elif kind == "open":
            inner: Block = []
            if blocks:
                blocks[-1].append(inner)
            elif function:
                function.body = inner
            blocks.append(inner)
        elif kind == "close":
            del blocks[-1:]
        elif not blocks:
            module.variables += _variables(piece[kind])
        elif content := piece[kind].strip():
            blocks[-1] += _variables(content) or [
                Statement(content + ":" * (kind == "label"), line)
            ]
    return module


def split_operands(text: str) -> list[str]:
    """At the commas and bars that are outside brackets."""
    return [part.strip() for part in re.findall(r"(?:\([^)]*\)|\[[^]]*\]|\{[^}]*\}|[^,|])+", text)]


def number(text: str) -> int | float | None:
    """A float written as its bits gives those bits if they are 32, and its value if they are 64."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}", text):
        return int(text[2:], 16)
    if re.fullmatch(r"0[dD][0-9a-fA-F]{16}", text):
        return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
    if found := re.fullmatch(r"([-+]?)\s*(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)U?", text):
        is_octal = re.fullmatch(r"0[0-7]+", found[2])
        return int(found[1] + found[2], 8 if is_octal else 0)
    return float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text) else None
