"""Loads compiled PTX as the machine's instructions. A call is loaded in place."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tirx.arith.arrays import Values
from tirx.backend.cuda.ptx.form import Form, Operand
from tirx.diagnostics import Location, TirxError, error
from tirx.sim.core.machine import Group
from tirx.sim.core.memory import to_shared
from tirx.sim.core.program import Label, Program, Store, Value, constant, end_threads, reading
from tirx.sim.ptx import library, syntax
from tirx.sim.ptx.site import NumpyType, Site, held_as, load, moved
from tirx.sim.ptx.syntax import Block, Statement, Variable

Scope = ChainMap[str, Any]  # to a Variable, a Label, or the labels of a `.branchtargets`
Origins = Callable[[int], Location | None]  # of a line of PTX, by its number

_AHEAD = -1  # the counter of a label that has not been reached
_INSTRUCTION = re.compile(
    r"(?:@(?P<guard>!?\s*[\w$%]+)\s+)?(?P<opcode>[\w.:]+)\s*(?P<operands>.*)", re.S
)


@dataclass(frozen=True)
class _Call:
    """A function that is being loaded."""

    name: str
    loc: Location | None
    done: Label | None  # where `ret` goes; None for the kernel


class PtxLoader(Program):
    def __init__(
        self,
        module: syntax.Module,
        origins: Origins,
        address_of: Callable[[Variable], Values],
    ) -> None:
        super().__init__({})
        self.module, self.origins, self.address_of = module, origins, address_of
        self.initial: dict[int, Values] = {}  # a register that is never set reads as zero
        self.globals: Scope = ChainMap({each.name: each for each in module.variables})
        self.calls: list[_Call] = []
        self.loc: Location | None = None

    def kernel(self, function: syntax.Function, loc: Location | None) -> None:
        self.loc = loc
        self.function(function, function.params)

    def initial_value(self, text: str) -> float:
        if (value := syntax.number(text)) is None:
            raise self.unsupported(f"the initial value `{text}`")
        return value

    def function(
        self, function: syntax.Function, args: list[Variable], done: Label | None = None
    ) -> None:
        """`args` are the caller's variables for the function's results and parameters."""
        names = (each.name for each in function.results + function.params)
        self.calls.append(_Call(function.name, self.loc, done))
        self.block(function.body or [], self.globals.new_child(dict(zip(names, args, strict=True))))
        self.calls.pop()
        if done is None:
            self.emit(end_threads, None)

    def block(self, block: Block, outer: Scope) -> None:
        labels = [s.text[:-1] for s in block if isinstance(s, Statement) and s.text.endswith(":")]
        scope, label = outer.new_child({name: Label(_AHEAD) for name in labels}), ""
        for item in block:
            if isinstance(item, list):
                self.block(item, scope)
            elif isinstance(item, Variable):
                scope[item.name + "<>" * item.is_family] = item
            elif item.text.endswith(":"):
                self.place(self.label(label := item.text[:-1], scope))
            elif item.text.startswith(".branchtargets"):
                scope[label] = re.findall(r"[\w$%]+", item.text)[1:]
            elif not item.text.startswith("."):
                self.loc = self.origins(item.line) or self.calls[-1].loc or self.loc
                self.statement(item.text, scope)

    def unsupported(self, what: str) -> TirxError:
        message = f"the simulator cannot run {what}, which is in this line's PTX"
        return error("not-supported", message, self.loc)

    def statement(self, text: str, scope: Scope) -> None:
        if (parts := _INSTRUCTION.fullmatch(text)) is None:
            raise self.unsupported(f"`{text}`")
        opcode, operands = parts["opcode"], syntax.split_operands(parts["operands"])
        head, skipped = opcode.partition(".")[0], Label()
        if head in ("bra", "brx", "call") and not operands:
            raise self.unsupported(f"`{text}`")
        if guard := parts["guard"]:
            if head == "bra" and (target := self.label(operands[0], scope)).pc == _AHEAD:
                opposite = guard[1:] if guard.startswith("!") else f"!{guard}"
                self.jump_unless(self.source(opposite, "pred", scope), target, self.loc)
                return
            self.jump_unless(self.source(guard, "pred", scope), skipped, self.loc)
        if head == "bra":
            self.jump(self.label(operands[0], scope), self.loc)
        elif head == "brx":
            if not isinstance(names := scope.get(operands[-1]), list):
                raise self.unsupported(f"`{text}`")
            targets = [self.label(name, scope) for name in names]
            self.switch(self.source(operands[0], "u32", scope), targets)
        elif head == "ret" and (done := self.calls[-1].done):
            self.jump(done, self.loc)
        elif head == "ret":
            self.emit(end_threads, None)
        elif head == "call":
            self.call(operands, scope)
        else:  # parameters are kept in memory, as local variables are
            self.instruction(
                re.sub(r"^(ld|st)\.param(::\w+)?", r"\1.local", opcode), operands, scope
            )
        self.place(skipped)

    def label(self, name: str, scope: Scope) -> Label:
        if not isinstance(found := scope.get(name), Label):
            raise self.unsupported(f"a jump to `{name}`")
        return found

    def switch(self, index: Value, targets: list[Label]) -> None:
        for case, target in enumerate(targets):
            other = Label()
            self.jump_unless(_equals(index, case), other, self.loc)
            self.jump(target, self.loc)
            self.place(other)

    def call(self, operands: list[str], scope: Scope) -> None:
        name = next((each for each in operands if not each.startswith("(")), "")
        lists = (each for each in operands if each.startswith("("))
        args: list[Any] = [
            scope.get(each) for listed in lists for each in re.findall(r"[\w$%]+", listed)
        ]
        function = self.module.functions.get(name)
        if not all(isinstance(each, Variable) for each in args):
            raise self.unsupported(f"these arguments of `{name}`")
        if name in library.FUNCTIONS:
            addresses = [self.address_of(each) for each in args]
            self.emit(library.FUNCTIONS[name](addresses, self.loc), self.loc)
        elif function is None or function.body is None:
            raise self.unsupported(
                f"a call of `{name}`" if function else "a call through a pointer"
            )
        elif any(call.name == name for call in self.calls):
            raise self.unsupported("a recursive function")
        else:
            self.function(function, args, done := Label())
            self.place(done)

    def instruction(self, opcode: str, texts: list[str], scope: Scope) -> None:
        from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

        try:
            candidates = forms(opcode)
        except TirxError:
            candidates = []
        if candidates and any(each.slot.joins == "^" for each in candidates[0].operands):
            texts = [part for text in texts for part in _map_and_coordinates(text)]
        if (
            form := next((each for each in candidates if self.fits(each, texts, scope)), None)
        ) is None:
            raise self.unsupported(f"`{opcode}`")
        site = Site(form, self.loc)
        for operand, text in zip(form.operands, texts, strict=True):
            items = syntax.split_operands(text.strip("[]{}"))
            if (operand.slot.kind == "reg" and len(items) != (operand.lanes or 1)) or not items:
                raise self.unsupported(f"the operand `{text}`")
            if operand.is_result:
                site.results[operand.slot.name] = [self.result(each, scope) for each in items]
            elif operand.slot.kind == "addr":
                site.sources[operand.slot.name] = [self.address(items[0], scope)]
            elif operand.slot.kind != "text":
                site.sources[operand.slot.name] = [
                    self.source(e, operand.type, scope) for e in items
                ]
        load(self, site)

    def fits(self, form: Form, texts: list[str], scope: Scope) -> bool:
        def matches(operand: Operand, text: str) -> bool:
            if text.startswith("{"):
                return text.count(",") + 1 == (operand.lanes or 1) and operand.slot.kind == "reg"
            if text.startswith("[") != (operand.slot.kind == "addr") or (operand.lanes or 1) > 1:
                return False
            if operand.slot.name == "_":
                return text == "_"
            variable = self.variable(text.lstrip("! "), scope)
            return variable is None or (variable.type == "pred") == (operand.type == "pred")

        return len(form.operands) == len(texts) and all(map(matches, form.operands, texts))

    def variable(self, name: str, scope: Scope) -> Variable | None:
        for names in scope.maps:
            found = names.get(name) or names.get(name.rstrip("0123456789") + "<>")
            if isinstance(found, Variable):
                return found
        return None

    def held(self, name: str, variable: Variable) -> tuple[int, NumpyType]:
        """A register holds unsigned bits, whatever its declared type."""
        dtype = held_as(variable.type)
        dtype = dtype if dtype.kind == "b" else held_as(f"b{8 * dtype.itemsize}")
        register = self.register((variable, name))
        self.initial[register] = np.zeros(1, dtype)[0]
        return register, dtype

    def result(self, name: str, scope: Scope) -> Store:
        if (variable := self.variable(name, scope)) is None:  # `_`
            return lambda group, values: None
        register, dtype = self.held(name, variable)
        return lambda group, values: group.write(register, moved(values, dtype))

    def source(self, text: str, ptx_type: str, scope: Scope) -> Value:
        if text.startswith("!"):
            opposite = self.source(text[1:].strip(), ptx_type, scope)
            return lambda group: ~opposite(group)
        if (variable := self.variable(text, scope)) and variable.space == "reg":
            return reading(self.held(text, variable)[0])
        if variable:
            address = self.address_of(variable)
            return constant(to_shared(address) if variable.space == "shared" else address)
        if (value := syntax.number(text)) is not None:
            return constant(library.literal(value, held_as(ptx_type)))
        if special := library.special_register(text):
            return special
        if re.fullmatch(r"[\w$%]+\s*\+\s*-?\w+", text):
            return self.address(text, scope)
        raise self.unsupported(f"`{text}`")

    def address(self, text: str, scope: Scope) -> Value:
        name, _, rest = text.partition("+")
        base, offset = self.source(name.strip(), "u64", scope), syntax.number(rest.strip() or "0")
        if not isinstance(offset, int):
            raise self.unsupported(f"the address `{text}`")

        def compute(group: Group) -> Values:
            return base(group).astype(np.int64) + offset

        return compute


def _map_and_coordinates(text: str) -> list[str]:
    """`[map, {x, y}]` is two operands."""
    found = re.fullmatch(r"\[([^,]+),\s*(\{.*\})\s*\]", text, re.S)
    return [f"[{found[1]}]", found[2]] if found else [text]


def _equals(index: Value, case: int) -> Value:
    return lambda group: index(group) == case
