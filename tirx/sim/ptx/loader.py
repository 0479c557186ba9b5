"""Loads compiled PTX as the machine's instructions. A call is loaded in place."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

from tirx.backend.cuda.ptx.form import Form
from tirx.diagnostics import Location, TirxError, error
from tirx.sim.core.program import Label, Value, end_threads
from tirx.sim.core.values import Values
from tirx.sim.ptx import library, syntax
from tirx.sim.ptx.accumulators import Loaded, watch_accumulators
from tirx.sim.ptx.described import described
from tirx.sim.ptx.operands import OperandLoader, Scope
from tirx.sim.ptx.site import load
from tirx.sim.ptx.speculation import as_in_source
from tirx.sim.ptx.syntax import NAME, Block, Function, Statement, Variable

Origins = Callable[[int], Location | None]  # of a line of PTX, by its number

_AHEAD = -1  # the counter of a label that has not been reached
_MOST_INSTRUCTIONS = 500_000  # calls that are loaded in place can multiply without bound
_INSTRUCTION = re.compile(
    rf"(?:@\s*(?P<guard>!?\s*{NAME})\s+)?(?P<opcode>[a-z][\w.:]*)\s*(?P<operands>.*)", re.S
)
_CALL = re.compile(
    rf"(?:\((?P<results>[^)]*)\)\s*,\s*)?(?P<name>{NAME})\s*(?:,\s*\((?P<args>[^)]*)\)\s*)?(?:,.*)?",
    re.S,
)


@dataclass(frozen=True)
class _Call:
    """A function that is being loaded."""

    name: str
    loc: Location | None
    done: Label | None  # where `ret` goes; None for the kernel


class PtxLoader(OperandLoader):
    def __init__(
        self, module: syntax.Module, origins: Origins, address_of: Callable[[Variable], Values]
    ) -> None:
        super().__init__(address_of)
        self.origins = origins
        self.globals: Scope = ChainMap({**module.functions})
        self.globals.update({_key(each): each for each in module.variables})
        self.calls: list[_Call] = []
        self.loaded: list[Loaded] = []

    def kernel(self, function: Function, loc: Location | None) -> None:
        self.loc = loc
        self.function(function, self.globals.new_child({p.name: p for p in function.params}), None)
        self.emit(end_threads, None)
        watch_accumulators(self, self.loaded)

    def initial_value(self, text: str) -> float:
        """A number, or the address of a variable, as in `generic(table) + 4`."""
        if (value := syntax.number(text)) is not None:
            return value
        found = re.fullmatch(rf"(?:generic\()?({NAME})\)?\s*(?:\+\s*(\d{{1,18}}))?", text)
        if not found or not (variable := self.variable(found[1], self.globals)):
            raise self.unsupported(f"code with the initial value `{text}`")
        return int(self.address_of(variable)) + int(found[2] or 0)

    def function(self, function: Function, scope: Scope, done: Label | None) -> None:
        self.calls.append(_Call(function.name, self.loc, done))
        self.block(as_in_source(function.body or []), scope)
        self.calls.pop()

    def block(self, block: Block, outer: Scope) -> None:
        scope, label = outer.new_child(), ""
        for item in block:
            if isinstance(item, Statement) and item.text.endswith(":"):
                if item.text[:-1] in scope.maps[0]:
                    message = f"the label `{item.text[:-1]}` is defined twice"
                    raise error("syntax-error", message, self.origins(item.line) or self.loc)
                scope[item.text[:-1]] = Label(_AHEAD)
        for item in block:
            if isinstance(item, list):
                self.block(item, scope)
            elif isinstance(item, Variable):
                scope[_key(item)] = item
            elif item.text.endswith(":"):
                self.place(self.label(label := item.text[:-1], scope))
            elif item.text.startswith(".branchtargets"):
                scope[label] = re.findall(NAME, item.text)[1:]
            else:
                self.loc = self.origins(item.line) or self.calls[-1].loc or self.loc
                self.statement(item.text, scope)

    def malformed(self, text: str) -> TirxError:
        message = f"`{' '.join(text.split())[:60]}` is not an instruction"
        return error("syntax-error", message, self.loc)

    def statement(self, text: str, scope: Scope) -> None:
        if (parts := _INSTRUCTION.fullmatch(text)) is None:
            raise self.malformed(text)
        opcode, operands, skipped = parts["opcode"], parts["operands"], Label()
        plain = opcode.removesuffix(".uni")
        if parts["guard"]:
            guard = self.guard(parts["guard"], scope)
            if plain == "bra" and (target := self.label(operands, scope)).pc == _AHEAD:
                self.jump_unless(lambda group: ~guard(group), target, self.loc)
                return
            self.jump_unless(guard, skipped, self.loc)
        if plain == "bra":
            self.jump(self.label(operands, scope), self.loc)
        elif plain == "brx.idx":
            self.switch(operands, scope)
        elif plain == "ret" and operands:
            raise self.malformed(text)
        elif plain == "ret" and (done := self.calls[-1].done):
            self.jump(done, self.loc)
        elif plain == "ret":
            self.emit(end_threads, None)
        elif plain == "call":
            self.call(operands, scope)
        else:
            self.instruction(opcode, syntax.split_operands(operands), scope)
        self.place(skipped)

    def guard(self, text: str, scope: Scope) -> Value:
        name = text.lstrip("! ")
        if (variable := self.variable(name, scope)) is None:
            raise self.undeclared(name, scope)
        if variable.type != "pred":
            raise self.mismatch(name, variable, "pred")
        return self.source(text, "pred", scope)

    def label(self, name: str, scope: Scope) -> Label:
        if not re.fullmatch(NAME, name):
            raise self.malformed(f"bra {name}")
        if not isinstance(found := scope.get(name), Label):
            raise error("undefined-name", f"there is no label `{name}` to jump to", self.loc)
        return found

    def switch(self, text: str, scope: Scope) -> None:
        operands = syntax.split_operands(text)
        if len(operands) != 2 or not isinstance(names := scope.get(operands[1]), list):
            raise self.malformed(f"brx.idx {text}")
        index = self.source(operands[0], "u32", scope)
        for case, name in enumerate(names):
            other = Label()
            self.jump_unless(_equals(index, case), other, self.loc)
            self.jump(self.label(name, scope), self.loc)
            self.place(other)

    def call(self, text: str, scope: Scope) -> None:
        if (found := _CALL.fullmatch(text)) is None:
            raise self.malformed(f"call {text}")
        name, function = found["name"], scope.get(found["name"])
        results, args = (syntax.split_operands(found[e] or "") for e in ("results", "args"))
        if self.variable(name, scope):
            raise self.unsupported("a call through a pointer")
        if not isinstance(function, Function):
            raise error("undefined-name", f"there is no function `{name}` to call", self.loc)
        if (len(results), len(args)) != (len(function.results), len(function.params)):
            message = f"this call does not match the parameters and results of `{name}`"
            raise error("ptx-operand", message, self.loc)
        if name in library.FUNCTIONS and args:
            addresses = [self.address_of(self.passed(each, scope)) for each in args]
            self.emit(library.FUNCTIONS[name](addresses, self.loc), self.loc)
        elif function.body is None:
            raise self.unsupported(f"a call of `{name}`")
        elif any(call.name == name for call in self.calls):
            raise self.unsupported("a recursive function")
        elif len(self.code) > _MOST_INSTRUCTIONS:
            raise error("too-large", "this kernel's calls are too many to simulate", self.loc)
        else:
            self.inline(function, results, args, scope)

    def passed(self, name: str, scope: Scope) -> Variable:
        if (variable := self.variable(name, scope)) is None or variable.space != "param":
            raise self.unsupported(f"a call that passes `{name}` for a `.param`")
        return variable

    def inline(self, function: Function, results: list[str], args: list[str], scope: Scope) -> None:
        """A `.param` is the caller's own variable. A `.reg` is copied."""
        inner, loc = self.globals.new_child(), self.loc
        for param, text in zip(function.results + function.params, results + args, strict=True):
            inner[param.name] = param if param.space == "reg" else self.passed(text, scope)
        for param, text in zip(function.params, args, strict=True):
            if param.space == "reg":
                self.copy(param.type, (param.name, inner), (text, scope))
        self.function(function, inner, done := Label())
        self.place(done)
        self.loc = loc
        for param, text in zip(function.results, results, strict=True):
            if param.space == "reg":
                self.copy(param.type, (text, scope), (param.name, inner))

    def copy(self, ptx_type: str, to: tuple[str, Scope], source: tuple[str, Scope]) -> None:
        store, value = (
            self.result(to[0], ptx_type, to[1]),
            self.source(source[0], ptx_type, source[1]),
        )
        self.emit(lambda group: store(group, value(group)), self.loc)

    def instruction(self, opcode: str, texts: list[str], scope: Scope) -> None:
        candidates = self.forms(opcode)
        texts = [part for text in texts for part in _unnested(text)]
        form = next((each for each in candidates if self.fits(each, texts, scope)), None)
        if form is None:
            for text in texts:
                if "\n" in text and not text.startswith("{"):
                    raise self.undeclared(text, scope)
            wanted = (", ".join(e.slot.name for e in each.operands) for each in candidates)
            hint = "it takes " + " or ".join(f"({each})" for each in dict.fromkeys(wanted))
            raise self.unsupported(f"`{opcode}` with these operands", hint)
        start = len(self.code)
        load(self, self.site(form, texts, scope))
        for first in self.code[start : start + 1]:
            first.describe = partial(described, self, form, texts, scope)
        self.loaded.append(Loaded(self.code[start:], form, texts, scope))

    def forms(self, opcode: str) -> list[Form]:
        try:
            return _forms(opcode)
        except TirxError as problem:
            found = problem.diagnostics[0]
            hint = "\n".join(filter(None, (found.message, found.help)))
            raise self.unsupported(
                f"`{opcode}`", hint if found.code == "ptx-form" else ""
            ) from None


@lru_cache(maxsize=4096)
def _forms(opcode: str) -> list[Form]:
    from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

    # Parameters are kept in memory, as local variables are.
    return forms(re.sub(r"^(ld|st)\.param(::\w+)?", r"\1.local", opcode))


def _key(variable: Variable) -> str:
    return f"{variable.name}<>" if variable.is_family else variable.name


def _unnested(text: str) -> list[str]:
    """`[map, {x, y}]` is two operands."""
    if not (text.startswith("[") and text.endswith("]") and "," in text):
        return [text]
    first, _, others = text[1:-1].partition(",")
    return [f"[{first}]", *syntax.split_operands(others)]


def _equals(index: Value, case: int) -> Value:
    return lambda group: index(group) == case
