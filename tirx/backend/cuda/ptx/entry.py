"""How an instruction is described."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Literal

from tirx.backend.cuda.ptx.rules import Modifiers, Rule, matching
from tirx.diagnostics import error

Tokens = tuple[str, ...]  # the modifiers in slot order; "" where an optional one is left out


@dataclass(frozen=True)
class ModifierSlot:
    name: str
    choices: tuple[str, ...]
    optional: bool = False


@dataclass(frozen=True)
class OperandSlot:
    """`rw` is "r", "w" or "rw". For an address it is what happens to the memory; "" is nothing.

    `dtype`, `lanes` and `space` may be functions of the modifiers. `dtype` is a PTX type, by
    default the `type` modifier. With `lanes` the operand is a vector in braces; 0 leaves it out.
    """

    name: str
    rw: str = "r"
    dtype: str | Callable[[Modifiers], str] | None = None
    # An "addr" goes in brackets and a "pointer" does not. "text" is written as it is named.
    kind: Literal["reg", "addr", "pointer", "imm", "text"] = "reg"
    lanes: int | Callable[[Modifiers], int | None] | None = None
    space: str | Callable[[Modifiers], str] | None = None  # by default the `space` modifier
    joins: str = ""  # "|" for a second destination; "^" inside the brackets of the one before
    widens: bool = False  # may be in a register wider than its type, as in `ld` and `cvt`


def listed(words: Iterable[str], conjunction: str = "or") -> str:
    *others, last = [f"`.{word}`" for word in dict.fromkeys(words)]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


@dataclass(frozen=True, eq=False, kw_only=True)
class InstructionEntry:
    """One arrangement of an instruction's operands. Several entries can share a mnemonic."""

    name: str
    mnemonic: str  # the words that every form starts with
    operands: tuple[OperandSlot, ...]
    slots: tuple[ModifierSlot, ...]
    doc: str = ""
    cert_arch: str = "sm_90"  # where its forms are assembled to test them
    rules: tuple[Rule, ...] = ()
    # Each gives the reason why a form, or its constant operands by name, are illegal.
    check: Callable[[Modifiers], str | None] = lambda modifiers: None
    imm_check: Callable[[Modifiers, Mapping[str, int]], str | None] = lambda m, values: None
    # Requirements, as in `targets.py`, under a condition on the modifiers; "" is for every form.
    targets: Mapping[str, str] = field(default_factory=dict)
    orders_memory: bool = False  # memory accesses must not be moved across it
    variant_of: str = ""  # the entry that it differs from only in optional operands

    @property
    def op_name(self) -> str:
        return f"tirx.ptx.{self.name}"

    def modifiers(self, tokens: Tokens) -> Modifiers:
        return {slot.name: token for slot, token in zip(self.slots, tokens, strict=True)}

    def combinations(self) -> Iterator[Tokens]:
        """Every way to fill the slots, legal or not."""
        return product(*(("",) * slot.optional + slot.choices for slot in self.slots))

    def legal_tokens(self) -> Iterator[Tokens]:
        """Every legal form. A prefix that a rule bars is not extended."""
        barring = [rule for rule in self.rules if not rule.needs]

        def extend(start: Tokens) -> Iterator[Tokens]:
            if len(start) == len(self.slots):
                yield from () if self.problem(start) else (start,)
                return
            so_far = {slot.name: token for slot, token in zip(self.slots, start, strict=False)}
            if not any(rule.is_broken(so_far) for rule in barring):
                slot = self.slots[len(start)]
                for token in ("",) * slot.optional + slot.choices:
                    yield from extend((*start, token))

        return extend(())

    def problem(self, tokens: Tokens) -> str | None:
        """Why these modifiers are illegal, if they are."""
        for slot, token in zip(self.slots, tokens, strict=True):
            if token not in slot.choices and (token or not slot.optional):
                return f"it needs {listed(slot.choices)}"
        modifiers = self.modifiers(tokens)
        for rule in self.rules:
            if rule.is_broken(modifiers):
                subject = listed(matching(rule.when, modifiers), "with")
                if rule.needs:
                    return f"{subject} needs {listed(word for _, word in self._remedies(rule))}"
                return f"{subject} cannot have {listed(matching(rule.other, modifiers), 'with')}"
        return self.check(modifiers)

    def _remedies(self, rule: Rule) -> list[tuple[int, str]]:
        """The choices, with the positions of their slots, that help to meet a `needs`."""
        terms = rule.other.replace("+", " ")
        choices = ((at, word) for at, slot in enumerate(self.slots) for word in slot.choices)
        return [(at, word) for at, word in choices if matching(terms, {self.slots[at].name: word})]

    def completed(self, tokens: Tokens) -> Tokens | None:
        """A legal form that has all of `tokens`, with as little added as its rules allow."""
        modifiers = self.modifiers(tokens)
        broken = [rule for rule in self.rules if rule.is_broken(modifiers)]
        if not all(rule.needs for rule in broken):
            return None
        empty = [at for at, slot in enumerate(self.slots) if not (tokens[at] or slot.optional)]
        if broken:
            additions = self._remedies(broken[0])
        elif empty:
            additions = [(empty[0], word) for word in self.slots[empty[0]].choices]
        elif not self.check(modifiers):
            return tokens
        else:  # `check` does not say what it wants, so one more modifier of any kind is tried
            more = (
                (*tokens[:at], word, *tokens[at + 1 :])
                for at, slot in enumerate(self.slots)
                for word in slot.choices * (not tokens[at])
            )
            return next((each for each in more if not self.problem(each)), None)
        tries = (
            (*tokens[:at], word, *tokens[at + 1 :]) for at, word in additions if not tokens[at]
        )
        return next((done for each in tries if (done := self.completed(each)) is not None), None)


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
