"""How an instruction is described."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product

from tirx.diagnostics import error

Modifiers = Mapping[str, str]  # by slot name; "" where an optional one is left out
Tokens = tuple[str, ...]  # the same, in slot order


@dataclass(frozen=True)
class ModifierSlot:
    name: str
    choices: tuple[str, ...]
    optional: bool = False


@dataclass(frozen=True)
class OperandSlot:
    """`rw` is "r" for a source and "w" for a destination.

    `dtype` is a PTX type, or a function of the modifiers; by default it is the `type` modifier.
    """

    name: str
    rw: str = "r"
    dtype: str | Callable[[Modifiers], str] | None = None

    def ptx_type(self, modifiers: Modifiers) -> str:
        return self.dtype(modifiers) if callable(self.dtype) else self.dtype or modifiers["type"]


@dataclass(frozen=True, eq=False, kw_only=True)
class InstructionEntry:
    """One arrangement of an instruction's operands. Several entries can share a mnemonic."""

    name: str
    mnemonic: str
    operands: tuple[OperandSlot, ...]
    slots: tuple[ModifierSlot, ...]
    doc: str = ""
    cert_arch: str = "sm_90"  # a target that has every form
    check: Callable[[Modifiers], str | None] = lambda modifiers: None  # why a form is illegal
    since: Callable[[Modifiers], int] = lambda modifiers: 0  # the first sm_NN that has a form

    @property
    def op_name(self) -> str:
        return f"tirx.ptx.{self.name}"

    def modifiers(self, tokens: Tokens) -> Modifiers:
        return {slot.name: token for slot, token in zip(self.slots, tokens, strict=True)}

    def combinations(self) -> Iterator[Tokens]:
        """Every way to fill the slots, legal or not."""
        return product(*(("",) * slot.optional + slot.choices for slot in self.slots))

    def legal_tokens(self) -> Iterator[Tokens]:
        return (each for each in self.combinations() if not self.check(self.modifiers(each)))

    def problem(self, tokens: Tokens) -> str | None:
        """Why these modifiers are illegal, if they are."""
        for slot, token in zip(self.slots, tokens, strict=True):
            if token not in slot.choices and (token or not slot.optional):
                return f"it needs one of {' '.join(f'.{choice}' for choice in slot.choices)}"
        return self.check(self.modifiers(tokens))


def opcode(entry: InstructionEntry, tokens: Tokens) -> str:
    return ".".join(filter(None, (entry.mnemonic, *tokens)))


def tokens_for(entry: InstructionEntry, **modifiers: str) -> Tokens:
    """Check modifiers given by slot name, and put them in slot order."""
    if unknown := modifiers.keys() - {slot.name for slot in entry.slots}:
        raise error("ptx-form", f"`{entry.name}` has no modifier called `{min(unknown)}`")
    tokens = tuple(modifiers.get(slot.name, "") for slot in entry.slots)
    if reason := entry.problem(tokens):
        raise error("ptx-form", f"`{opcode(entry, tokens)}` is not an instruction: {reason}")
    return tokens
