"""Reads the text of PTX into functions, blocks and statements."""

from __future__ import annotations

import ast
import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from tirx.backend.cuda.ptx.registers import type_bits
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.location import whole_line

Position = tuple[int, int, int]  # in the source: a file's number, a line and a column

NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.S)
_INLINE_ASM = re.compile(r"// begin inline asm.*?(?:// end inline asm|\Z)", re.S)
_PIECE = re.compile(
    rf"""\s*+(?:
        (?P<open>\{{) | (?P<close>\}}) | (?P<label>{NAME})\s*:(?!:)
      | (?P<loc>\.loc(?:\s+\d+){{3}}(?:\s*,[^\n;]*)?)
      | (?P<file>\.file\s+\d+(?:[ \t]*"[^"\n]*")+(?:\s*,\s*\w+)*)
      | (?P<setting>\.(?:version|target|address_size)\s+[\w.]+(?:\s*,\s*\w+)*)
      | (?P<section>\.section\s+[\w.]+\s*\{{[^}}]*\}})
      | (?P<header>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b
                   (?:\.pragma[^;{{]*;|[^{{;])*+)
      | (?P<statement>[^;]*+);
    )""",
    re.X,
)
_HEADER = re.compile(
    r"(?:\.\w+\s+)*?\.(?P<kind>entry|func)\s*(?:\.attribute\s*\((?:[^()]|\([^)]*\))*\)\s*)?"
    rf"(?:\((?P<results>[^)]*)\))?\s*(?P<name>{NAME})\s*(?:\((?P<params>[^)]*)\))?"
    r"(?P<directives>(?:\s*\.[^.()]*)*+)\s*"
)
_DECLARATION = re.compile(
    r"(?:\.(?:extern|visible|weak|common)\s*)*\.(?P<space>reg|param|shared|local|global|const)\b"
    r"(?P<words>(?:\s*\.(?:attribute\s*\((?:[^()]|\([^)]*\))*\)|align\s+\w+|\w+))++)"
    r"\s+(?P<names>[^=]+)(?:=\s*(?P<values>.+))?",
    re.S,
)
_DECLARED = re.compile(rf"\s*({NAME})\s*(?:<\s*(\d{{1,9}})\s*>|((?:\[[^]]*\]\s*)*))\s*")
_TYPE = re.compile(r"\.(pred|[bsu](?:8|16|32|64)|b128|f32|f64|b?f16(?:x2)?)\b")
_OPERAND = re.compile(r"(?:\((?:[^()]|\([^()]*\))*\)|\[[^]]*\]|\{[^}]*\}|[^,|])+")
USED_BYTES = '.pragma "used_bytes_mask'  # of the next load
_IN_CODE = (".branchtargets", USED_BYTES)
_WITHOUT_EFFECT = (".pragma", ".calltargets", ".callprototype")
_DEEPEST = 100  # blocks, one inside another


@dataclass(frozen=True, eq=False)
class Statement:
    text: str  # without its semicolon; a label keeps its colon
    line: int


@dataclass(frozen=True, eq=False)
class Variable:
    """Registers declared as `%r<8>` are one variable with `is_family` set, and a count of 8."""

    space: str
    type: str
    name: str
    line: int
    count: int | None = 1  # of elements; None if that is left to the launch
    lanes: int = 1  # in each element
    is_family: bool = False
    is_array: bool = False
    is_pointer: bool = False  # a parameter that is declared with `.ptr`
    values: tuple[str, ...] = ()

    @property
    def itemsize(self) -> int:
        return type_bits(self.type) // 8

    @property
    def storage(self) -> object:
        """Shared variables that have no size all name the bytes that the launch gives."""
        return self if self.size else None

    @property
    def size(self) -> int:
        return self.itemsize * self.lanes * (self.count or 0)


Block = list["Statement | Variable | Block"]


@dataclass
class Function:
    name: str
    line: int
    is_kernel: bool
    results: list[Variable]
    params: list[Variable]
    directives: dict[str, tuple[int, ...]]  # such as `.reqntid 128`, without the dot
    body: Block | None = None


@dataclass
class Module:
    target: str = ""
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    # For the line of each statement: where it came from, then each call that was inlined there.
    positions: dict[int, tuple[Position, ...]] = field(default_factory=dict)


def parse(ptx: str, path: str = "") -> Module:
    """`path` is the name under which errors show the text."""
    text = _INLINE_ASM.sub(_without_positions, ptx)
    return _Parser(path).parse(_COMMENT.sub(_without_comment, text))


def _without_positions(found: re.Match[str]) -> str:
    """LLVM counts each line of inline assembly as one more of the source, which it is not."""
    return re.sub(r"\n[ \t]*\.loc\s.*", "\n", found[0])


def _without_comment(found: re.Match[str]) -> str:
    if found[0].startswith('"'):
        return found[0]
    is_unclosed = found[0].startswith("/*") and not found[0].endswith("*/")
    return "/*" if is_unclosed else " " + "\n" * found[0].count("\n")


class _Parser:
    def __init__(self, path: str) -> None:
        self.path, self.line, self.module = path, 1, Module()
        self.function: Function | None = None  # the one whose body is open, or may come next
        self.blocks: list[Block] = []
        self.position: tuple[Position, ...] = ()
        self.callers: dict[Position, tuple[Position, ...]] = {}

    def error(self, message: str, help: str = "") -> TirxError:
        loc = whole_line(self.path, self.line) if self.path else None
        return error("syntax-error", message, loc, help=help)

    def parse(self, text: str) -> Module:
        at = counted = 0
        if not re.match(r"\s*\.version\b", text):
            self.line += text.count("\n", 0, len(text) - len(text.lstrip())) if text.strip() else 0
            hint = "give the text itself, as in `Path(name).read_text()`"
            raise self.error("this is not PTX, which starts with `.version`", hint)
        while (piece := _PIECE.match(text, at)) and (kind := piece.lastgroup):
            self.line += text.count("\n", counted, piece.start(kind))
            at, counted = piece.end(), piece.start(kind)
            self.read(kind, piece[kind].rstrip())
        if rest := text[at:].lstrip():
            self.line += text.count("\n", counted, len(text) - len(rest))
            what = "a comment" if rest.startswith("/*") else "a statement"
            raise self.error(f"the PTX ends in the middle of {what}")
        if self.function:
            raise self.error(f"the PTX ends before the `}}` that closes `{self.function.name}`")
        return self.module

    def read(self, kind: str, text: str) -> None:
        match kind:
            case "statement" if text:
                self.statement(text)
            case "statement" if not self.blocks:
                self.function = None  # it was only declared
            case "label" if self.blocks:
                self.blocks[-1].append(Statement(f"{text}:", self.line))
            case "label":
                raise self.error(f"the label `{text}` is outside any function")
            case "loc":
                self.loc([int(each) for each in re.findall(r"(?<![\w$+])\d{1,9}\b", text)])
            case "file":
                *folder, name = re.findall(r'"([^"]*)"', text)
                path = name if name.startswith("/") else "/".join([*folder, name])
                self.module.files[int(re.findall(r"\d{1,9}", text)[0])] = path
            case "setting":
                self.setting(*re.findall(r"[\w.]+", text)[:2])
            case "header":
                self.header(text)
            case "open":
                self.open()
            case "close" if not self.blocks:
                raise self.error("this `}` closes nothing")
            case "close":
                self.blocks.pop()
                self.function = self.function if self.blocks else None

    def setting(self, name: str, value: str) -> None:
        if name == ".target":
            self.module.target = value
        elif name == ".address_size" and value != "64":
            raise self.error(f"the simulator's addresses have 64 bits, not {value}")

    def loc(self, numbers: list[int]) -> None:
        if len(numbers) < 3:
            raise self.error("`.loc` takes a file's number, a line and a column")
        here = numbers[0], numbers[1], numbers[2]
        self.position = (here,)
        if len(numbers) >= 6:
            caller = numbers[-3], numbers[-2], numbers[-1]
            self.position += self.callers.get(caller, (caller,))[:_DEEPEST]
        self.callers[here] = self.position

    def header(self, text: str) -> None:
        if self.function:
            raise self.error(
                f"a function starts before the `}}` that closes `{self.function.name}`"
            )
        if (found := _HEADER.fullmatch(re.sub(r"\.pragma[^;]*;", "", text))) is None:
            raise self.error("this function's name and parameters are malformed or cut short")
        directives = {
            name: tuple(map(self.integer, split_operands(values)))
            for name, values in re.findall(r"\.(\w+)\s*([^.]*)", found["directives"])
        }
        results, params = self.parameters(found, "results"), self.parameters(found, "params")
        is_kernel = found["kind"] == "entry"
        self.function = Function(found["name"], self.line, is_kernel, results, params, directives)
        self.module.functions.setdefault(found["name"], self.function)
        self.position = ()

    def parameters(self, header: re.Match[str], group: str) -> list[Variable]:
        start, made = self.line, []
        for part in re.finditer(r"[^,\s][^,]*", header[group] or ""):
            self.line = start + header.string.count("\n", 0, header.start(group) + part.start())
            made += self.variables(part[0].rstrip())
        self.line = start
        return made

    def open(self) -> None:
        inner: Block = []
        if self.function is None:
            raise self.error("this `{` is outside any function")
        if len(self.blocks) >= _DEEPEST:
            raise self.error(f"blocks are nested more than {_DEEPEST} deep")
        if self.blocks:
            self.blocks[-1].append(inner)
        elif self.module.functions[self.function.name].body is not None:
            raise self.error(f"`{self.function.name}` is defined twice")
        else:
            self.function.body = inner
            self.module.functions[self.function.name] = self.function
        self.blocks.append(inner)

    def statement(self, text: str) -> None:
        if self.blocks and (not text.startswith(".") or text.startswith(_IN_CODE)):
            self.blocks[-1].append(Statement(text, self.line))
            self.module.positions[self.line] = self.position
        elif text.startswith(_WITHOUT_EFFECT):
            return
        elif self.blocks:
            self.blocks[-1] += self.variables(text)
        elif text.startswith(".alias"):
            self.alias(*re.findall(NAME, text)[1:])
        elif text.startswith("."):
            self.module.variables += self.variables(text)
        else:
            raise self.error("this statement is outside any function", "is there a `}` too many?")

    def alias(self, *names: str) -> None:
        if len(names) != 2 or names[1] not in self.module.functions:
            raise self.error("`.alias` takes a new name, and the name of a function")
        self.module.functions[names[0]] = self.module.functions[names[1]]

    def integer(self, text: str) -> int:
        if not isinstance(value := number(text.strip()), int) or value < 0:
            raise self.error(f"`{text.strip()}` should be a whole number")
        return value

    def variables(self, text: str) -> list[Variable]:
        found = _DECLARATION.fullmatch(text)
        if found is None or (ptx_type := _TYPE.search(found["words"])) is None:
            raise self.error(f"`{text.splitlines()[0][:60]}` is not a declaration that we know")
        vector = re.search(r"\.v([248])\b", found["words"])
        lanes, made = int(vector[1]) if vector else 1, []
        values = tuple(
            each.strip() for each in re.findall(r"[^\s,{}][^,{}]*", found["values"] or "")
        )
        for part in found["names"].split(","):
            if (declared := _DECLARED.fullmatch(part)) is None:
                raise self.error("this declaration is malformed", "is a `;` missing?")
            name, family, suffix = declared.groups()
            extents = re.findall(r"\[\s*([^]]*)\]", suffix or "")
            count: int | None = prod(self.integer(each) for each in extents if each)
            if family:
                count = int(family)
            elif "" in extents:
                count = len(values) // lanes or None
            if len(values) > (count or 0) * lanes:
                raise self.error(f"`{name}` is given more values than it holds")
            flags = bool(family), bool(extents), ".ptr" in found["words"]
            space = found["space"]
            made.append(Variable(space, ptx_type[1], name, self.line, count, lanes, *flags, values))
        return made


def split_operands(text: str) -> list[str]:
    """At the commas and bars that are outside brackets."""
    return [part.strip() for part in _OPERAND.findall(text)]


def number(text: str) -> int | float | None:
    """A float written as its bits gives those bits if they are 32, and its value if they are 64."""
    if re.fullmatch(r"0[fF][0-9a-fA-F]{8}", text):
        return int(text[2:], 16)
    if re.fullmatch(r"0[dD][0-9a-fA-F]{16}", text):
        return float(struct.unpack(">d", bytes.fromhex(text[2:]))[0])
    if found := re.fullmatch(
        r"([-+]?)\s*(0[xX][0-9a-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d{,19})U?", text
    ):
        is_octal = re.fullmatch(r"0[0-7]+", found[2])
        return int(found[1] + found[2], 8 if is_octal else 0)
    if re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", text):
        return float(text)
    if re.fullmatch(r"[-+~(\d][-+*/%&|^~<>()\w\s]{,200}", text):
        return _constant_expression(text)
    return None


_OPERATORS: dict[type, Callable[..., int]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // b if a * b >= 0 else -(-a // b),
    ast.Mod: lambda a, b: a % 2**64 % (b % 2**64),
    ast.LShift: lambda a, b: a << b % 64,
    ast.RShift: lambda a, b: a >> b % 64,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}


def _constant_expression(text: str) -> int | None:
    """Arithmetic on integers, such as `4 * 8`. These operators bind in PTX as they do in Python."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(value=int(literal)):
                return literal
            case ast.UnaryOp(op=op, operand=operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](value(left), value(right))
        raise KeyError(node)

    words = re.sub(r"(?<=[\da-fA-F])U\b", "", " ".join(text.split()))
    try:
        return value(ast.parse(words, mode="eval").body)
    except (KeyError, SyntaxError, ZeroDivisionError):
        return None
