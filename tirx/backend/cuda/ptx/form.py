"""A table entry with its modifiers chosen, and the IR operator that stands for it."""

import keyword
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from tirx import ir
from tirx.backend.cuda.ptx import targets
from tirx.backend.cuda.ptx.entry import InstructionEntry, OperandSlot, Tokens, opcode
from tirx.backend.cuda.ptx.rules import Modifiers, matching
from tirx.diagnostics import Location, error
from tirx.ir import Effect


@dataclass(frozen=True)
class Operand:
    """An operand slot under one choice of modifiers."""

    slot: OperandSlot
    type: str
    lanes: int | None
    space: str  # of an address: "global", "shared", "generic" and so on

    @property
    def is_address(self) -> bool:
        return self.slot.kind in ("addr", "pointer")

    @property
    def takes_pointer(self) -> bool:
        """An address in tensor memory, or of an endpoint of the fabric, is only a number."""
        return self.slot.kind == "addr" and self.space not in ("tmem", "fabric")

    @property
    def is_result(self) -> bool:
        return self.slot.kind == "reg" and "w" in self.slot.rw

    @property
    def names(self) -> list[str]:
        """A name for each argument that a call gives for it."""
        name = self.slot.name
        if self.slot.kind == "text":
            return []
        return [name] if self.lanes is None else [f"{name}{lane}" for lane in range(self.lanes)]


@dataclass(frozen=True)
class Form:
    entry: InstructionEntry
    tokens: Tokens

    @property
    def opcode(self) -> str:
        return opcode(self.entry, self.tokens)

    @cached_property
    def modifiers(self) -> Modifiers:
        return self.entry.modifiers(self.tokens)

    @cached_property
    def operands(self) -> list[Operand]:
        m = self.modifiers

        def value(given: Any) -> Any:
            return given(m) if callable(given) else given

        found = []
        for slot in self.entry.operands:
            if (lanes := value(slot.lanes)) != 0:
                usual = m.get("type", "") if slot.kind == "reg" else "u64"
                space = value(slot.space) or m.get("space") or "generic"
                found.append(
                    Operand(slot, value(slot.dtype) or usual, lanes, space.partition("::")[0])
                )
        return found

    @cached_property
    def arguments(self) -> list[tuple[str, Operand]]:
        """What a call takes: vectors are spread out, and fixed text is left out."""
        return [(name, operand) for operand in self.operands for name in operand.names]

    @property
    def requirements(self) -> list[str]:
        needed = self.entry.targets.items()
        return [wanted for when, wanted in needed if not when or matching(when, self.modifiers)]

    @property
    def isa_version(self) -> tuple[int, ...]:
        return targets.isa_version(self.requirements)

    def exists_on(self, arch: str) -> bool:
        return targets.satisfies(arch, self.requirements)

    @property
    def touches_memory(self) -> bool:
        accessed = (each.slot.kind == "addr" and each.slot.rw for each in self.operands)
        return self.entry.orders_memory or any(accessed)

    @property
    def spelling(self) -> str:
        return spelling_of(self.opcode)

    def check_constants(self, values: Mapping[str, int], loc: Location | None = None) -> None:
        if reason := self.entry.imm_check(self.modifiers, values):
            raise error("ptx-operand", f"in `{self.opcode}`, {reason}", loc)


def spelling_of(opcode: str) -> str:
    """How it is written after `T.ptx`: as attributes where Python allows that."""
    words = opcode.replace("::", "__").split(".")
    if not all(word.isidentifier() for word in words):
        return f'["{opcode}"]'
    return "".join(f".{word}_" if keyword.iskeyword(word) else f".{word}" for word in words)


@dataclass(frozen=True, eq=False, repr=False)
class PtxOp(ir.Op):
    form: Form = field(kw_only=True)

    @property
    def is_guarded(self) -> bool:
        """Whether its last argument is `pred=`."""
        return bool(self.keywords)

    def exists_on(self, arch: str) -> bool:
        return self.form.exists_on(arch)

    def is_new_since(self, arch: str) -> bool:
        from tirx.backend.cuda.ptx.table import TABLE  # which is built by now

        if self.form.isa_version > targets.OLDEST_ISA:  # nobody writes one of these by a slip
            return not self.exists_on(arch)
        head = self.form.entry.mnemonic.partition(".")[0]
        family = (each for each in TABLE.values() if each.mnemonic.partition(".")[0] == head)
        return not self.exists_on(arch) and not any(
            "" not in each.targets or targets.satisfies(arch, [each.targets[""]]) for each in family
        )

    def check_target(self, call: ir.Call, target: ir.Target) -> None:
        if target.arch and not self.exists_on(target.arch):
            where = targets.describe(self.form.requirements)
            message = f"{target.arch} does not have this form of `{self.form.opcode}`"
            raise error("ptx-arch", message, call.loc, help=f"it is on {where}")


@cache
def op_for(form: Form, guarded: bool) -> PtxOp:
    """There is one operator for each form, so operators compare by identity."""
    operands = list(enumerate(operand for _, operand in form.arguments))
    return PtxOp(
        f"ptx{form.spelling}",
        Effect.DEVICE | Effect.WRITE | (Effect.READ | Effect.SYNC) * form.touches_memory,
        outputs=tuple(at for at, each in operands if each.is_result),
        read_only=tuple(at for at, each in operands if _is_only_read(form, each)),
        keywords=("pred",) * guarded,
        form=form,
    )


def _is_only_read(form: Form, operand: Operand) -> bool:
    """A store through a tensor map counts as a write of the map, which leads to its tensor."""
    if operand.slot.name == "map" and form.modifiers.get("to") == "global":
        return False
    return operand.slot.kind == "addr" and "w" not in operand.slot.rw
