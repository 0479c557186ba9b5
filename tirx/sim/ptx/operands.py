"""What the operands of compiled PTX stand for: registers, variables, numbers and addresses."""

import re
from collections import ChainMap
from collections.abc import Callable

import numpy as np

from tirx.backend.cuda.ops import MERGED_BYTE
from tirx.backend.cuda.ptx.form import Form, Operand
from tirx.backend.cuda.ptx.registers import type_bits
from tirx.diagnostics import Location, TirxError, error
from tirx.sim.core.addresses import to_shared
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Label, Program, Store, Value, constant, reading
from tirx.sim.core.values import NumpyType, Values, uniform
from tirx.sim.ptx import library, syntax
from tirx.sim.ptx.site import Site, held_as, moved
from tirx.sim.ptx.syntax import NAME, Function, Variable

# A list holds the labels of a `.branchtargets`. A family of registers goes by `%r<>`.
Scope = ChainMap[str, Variable | Function | Label | list[str]]

_NAMED = re.compile(rf"{NAME}(?:\.\w+)?")
_SUM = re.compile(rf"({NAME})\s*(?:([-+].+)|\[(.+)\])", re.S)  # `a + 4`, or `a[1]`
_LANES = dict(zip("xyzwrgba", 2 * "xyzw", strict=True))
# In these spaces an address may be kept in 32 bits: a variable's number, then an offset.
_NARROW_SPACES, _OFFSET_BITS = ("param", "local", "const"), 20


class OperandLoader(Program):
    def __init__(self, address_of: Callable[[Variable], Values]) -> None:
        super().__init__({})
        self.address_of = address_of
        self.loc: Location | None = None
        self.initial: dict[int, Values] = {}  # a register that is never set reads as zero
        self.shared: set[Variable] = set()
        self._narrowed: list[int] = []  # the variables whose address has been put in 32 bits

    def unsupported(self, what: str, help: str = "") -> TirxError:
        return error("not-supported", f"the simulator cannot run {what}", self.loc, help=help)

    def undeclared(self, text: str, scope: Scope) -> TirxError:
        if isinstance(scope.get(text), Function):
            return self.unsupported(f"code that takes the address of the function `{text}`")
        if text.startswith(("%reserved_smem_", "%aggr_smem_size", "%current_graph_exec")):
            return self.unsupported(f"code that reads `{text}`")
        if _NAMED.fullmatch(text):
            return error("undefined-name", f"no register or variable is named `{text}`", self.loc)
        shown = " ".join(text.split())[:60]
        hint = "is a `;` missing?" if "\n" in text else ""
        return error("syntax-error", f"`{shown}` is not an operand", self.loc, help=hint)

    def variable(self, name: str, scope: Scope) -> Variable | None:
        """`%r3` may be one of a family, and `v.x` is a lane of a vector."""
        name, _, lane = name.partition(".")
        stem = name.rstrip("0123456789")
        index = name[len(stem) :]
        for names in scope.maps:
            found = names.get(name)
            if found is None and 0 < len(index) < 10:
                found = names.get(f"{stem}<>")
                if isinstance(found, Variable) and int(index) >= (found.count or 0):
                    continue
            if isinstance(found, Variable):
                is_lane = lane in _LANES and _LANES[lane] in "xyzw"[: found.lanes]
                return found if not lane or (is_lane and found.lanes > 1) else None
        return None

    def items(self, text: str, scope: Scope) -> list[str]:
        """The lanes of an operand, or what is in its brackets."""
        if text[:1] + text[-1:] in ("{}", "[]"):
            return syntax.split_operands(text[1:-1])
        found = self.variable(text, scope)
        if found and found.space == "reg" and found.lanes > 1 and "." not in text:
            return [f"{text}.{lane}" for lane in "xyzw"[: found.lanes]]
        return [text]

    def fits(self, form: Form, texts: list[str], scope: Scope) -> bool:
        def matches(operand: Operand, text: str) -> bool:
            if operand.slot.kind == "text":
                name = operand.slot.name
                return text == name or (name.isdigit() and syntax.number(text) == int(name))
            if text.startswith("[") != (operand.slot.kind == "addr"):
                return False
            items = self.items(text, scope)
            if len(items) != (operand.lanes or 1):
                return False
            if operand.slot.kind == "imm":
                return isinstance(syntax.number(text), int)
            found = self.variable(items[0].lstrip("! "), scope)
            return found is None or (found.type == "pred") == (operand.type == "pred")

        return len(form.operands) == len(texts) and all(map(matches, form.operands, texts))

    def site(self, form: Form, texts: list[str], scope: Scope) -> Site:
        site = Site(form, self.loc, may_read_unwritten=texts[:1] == [MERGED_BYTE])
        for operand, text in zip(form.operands, texts, strict=True):
            slot, items = operand.slot, self.items(text, scope)
            if operand.is_result:
                site.results[slot.name] = [self.result(e, operand.type, scope) for e in items]
            if operand.is_address:
                site.sources[slot.name] = [self.address(items[0], operand.space, scope)]
            elif slot.kind != "text" and (not operand.is_result or "r" in slot.rw):
                site.sources[slot.name] = [self.source(e, operand.type, scope) for e in items]
            if slot.kind == "imm":
                form.check_constants({slot.name: int(syntax.number(text) or 0)}, self.loc)
        return site

    def held(self, name: str, variable: Variable, ptx_type: str) -> tuple[int, NumpyType]:
        """A register holds unsigned bits, whatever its declared type."""
        if "b128" in (variable.type, ptx_type) and variable.type != ptx_type:
            raise self.mismatch(name, variable, ptx_type)
        dtype = held_as("pred" if variable.type == "pred" else f"b{8 * variable.itemsize}")
        name, _, lane = name.partition(".")
        register = self.register((variable, name, _LANES.get(lane)))
        if register not in self.initial:
            self.initial[register] = np.zeros(1, dtype)[0]
        return register, dtype

    def mismatch(self, name: str, variable: Variable, ptx_type: str) -> TirxError:
        message = f"`{name}` is declared `.{variable.type}`, and this operand is `.{ptx_type}`"
        return error("ptx-operand", message, self.loc)

    def result(self, name: str, ptx_type: str, scope: Scope) -> Store:
        if name == "_":
            return lambda group, values: None
        variable = self.variable(name, scope)
        if variable is None and syntax.number(name) is None and not library.special_register(name):
            raise self.undeclared(name, scope)
        if variable is None or variable.space != "reg":
            raise error(
                "ptx-operand", f"a result goes to a register, and not to `{name}`", self.loc
            )
        if type_bits(variable.type) < type_bits(ptx_type):
            raise self.mismatch(name, variable, ptx_type)
        register, dtype = self.held(name, variable, ptx_type)
        return lambda group, values: group.write(register, moved(values, dtype))

    def source(self, text: str, ptx_type: str, scope: Scope) -> Value:
        variable = self.variable(text, scope)
        if variable and variable.space == "reg":
            return reading(self.held(text, variable, ptx_type)[0])
        if ptx_type == "b128":
            raise error("ptx-operand", f"`{text}` is not a `.b128` register", self.loc)
        if variable and variable.space == "shared":
            return self.shared_location(variable)
        if variable:
            return constant(self.location(variable, ptx_type))
        if text.startswith("!") and ptx_type == "pred":
            opposite = self.source(text.lstrip("! "), ptx_type, scope)
            return lambda group: ~opposite(group)
        if (value := syntax.number(text)) is not None:
            return constant(library.literal(value, held_as(ptx_type)))
        if text == "%total_smem_size":
            return self.total_shared_bytes
        if special := library.special_register(text):
            return special
        if found := _SUM.fullmatch(text):
            return self.sum(found, ptx_type, scope)
        raise self.undeclared(text, scope)

    @property
    def shared_bytes(self) -> int:
        """Of each block, before the launch adds its own."""
        return sum(each.size for each in self.shared)

    def shared_location(self, variable: Variable) -> Value:
        """It depends on the block, and on how much dynamic memory the launch has."""
        self.address_of(variable)
        self.shared.add(variable)

        def locate(group: Group) -> Values:
            start = group.machine.launch.shared_starts[variable.storage]
            return to_shared(group.own_shared(uniform(np.int64(start))))

        return locate

    def total_shared_bytes(self, group: Group) -> Values:
        return uniform(np.int64(self.shared_bytes + group.machine.geometry.dynamic_bytes))

    def location(self, variable: Variable, ptx_type: str) -> Values:
        """A variable's address in its own space."""
        address = self.address_of(variable)
        if variable.space not in _NARROW_SPACES or type_bits(ptx_type) == 64:
            return address
        if address not in self._narrowed:
            self._narrowed.append(int(address))
        return uniform(np.int64(self._narrowed.index(int(address)) + 1 << _OFFSET_BITS))

    def sum(self, found: re.Match[str], ptx_type: str, scope: Scope) -> Value:
        name, added, index = found.groups()
        base, offset = self.source(name, ptx_type, scope), syntax.number((added or index).strip())
        if not isinstance(offset, int):
            raise self.undeclared(found[0], scope)
        if index and (array := self.variable(name, scope)):
            offset *= array.itemsize * array.lanes
        distance = library.literal(offset, np.dtype(np.int64))
        if not distance:
            return base
        return lambda group: base(group).astype(np.int64) + distance

    def address(self, text: str, space: str, scope: Scope) -> Value:
        given = self.source(text, "u64", scope)
        if space not in _NARROW_SPACES:
            return given
        narrowed = self._narrowed

        def widened(group: Group) -> Values:
            addresses = given(group).astype(np.int64)
            if not narrowed:
                return addresses
            numbers = (addresses >> _OFFSET_BITS) - 1
            bases = np.take(narrowed, numbers, mode="clip")
            is_narrow = (numbers >= 0) & (numbers < len(narrowed))
            return np.where(is_narrow, bases + addresses % (1 << _OFFSET_BITS), addresses)[()]

        return widened
