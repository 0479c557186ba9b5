"""The instruction families, and the shorthand that they are written in.

Modifiers are separated by spaces: `rnd=rn|rz` is required, `rnd?=rn|rz` is optional, and a bare
`sync` or `ftz?` is a slot with that one word.

Operands are separated by commas. Each is `name` or `name:type`, where the type is PTX's, a slot's
name, or a key of `derive`'s result. It can be dressed up:

    >d      written                 {d*4} {d*vec}    a vector, of a length given as the type is
    +d      read and written        [a] [a@shared]   an address; >[a] is stored to, ~[a] untouched
    |p      joined by a bar         &a               an address without brackets
    ^{c*2}  inside the brackets     #n               a constant
    ?b      optional                '128'            fixed text
    _>d     optional, else `_`      p if hint=*      present under a condition
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from tirx.backend.cuda.ptx.entry import InstructionEntry, ModifierSlot, OperandSlot
from tirx.backend.cuda.ptx.rules import Modifiers, matching, parse_rules
from tirx.backend.cuda.ptx.targets import ARCHITECTURES, satisfies

Derive = Callable[[Modifiers], Mapping[str, Any]]

SCOPES = "cta|cluster|gpu|sys"
SHARED = "shared|shared::cta"
HINT, POLICY = "hint?=L2::cache_hint", "policy:b64 if hint=*"
MULTICAST = "multicast?=multicast::cluster|multicast::cluster::16b|multicast::cluster::32b"
BLOCKS = "blocks:b16 if multicast::cluster multicast=*16b, blocks:b32 if multicast=*32b"
BLACKWELL = "100f 110f 120f"
RUBIN = "107f ptx9.4"

_OPERAND = re.compile(
    r"(?P<optional>[?_]?)(?P<joins>[|^]?)(?P<rw>[>+~]?)(?P<open>[{\[&#']?)(?P<name>\w+)"
    r"(?::(?P<type>\w+))?(?:\*(?P<count>\w+))?(?:@(?P<space>[\w:]+))?[}\]']?(?: if (?P<when>.+))?"
)
_KINDS: dict[str, Any] = {"[": "addr", "&": "pointer", "#": "imm", "'": "text"}


def _slot(text: str) -> ModifierSlot:
    name, _, choices = text.partition("=")
    return ModifierSlot(
        name.rstrip("?"), tuple((choices or name.rstrip("?")).split("|")), "?" in name
    )


def _operand(parts: re.Match[str], derive: Derive | None, widens: bool) -> OperandSlot:
    def look_up(key: str) -> Callable[[Modifiers], Any]:
        return lambda m: m[key] if key in m else (derive(m) if derive else {}).get(key, key)

    def lanes(m: Modifiers) -> int | None:
        if parts["when"] and not matching(parts["when"], m):
            return 0
        digits = re.sub(r"\D", "", str(look_up(parts["count"])(m))) if parts["count"] else ""
        return int(digits) if digits else None

    kind = _KINDS.get(parts["open"], "reg")
    return OperandSlot(
        parts["name"],
        {">": "w", "+": "rw", "~": "", "": "r"}[parts["rw"]],
        look_up(parts["type"] or {"reg": "type", "pointer": "type", "imm": "s32"}.get(kind, "u64")),
        kind,
        lanes,
        parts["space"] and look_up(parts["space"]),
        parts["joins"],
        widens and kind == "reg" and parts["type"] in (None, "dtype", "atype"),
    )


def within(**allowed: Collection[int]) -> Callable[[Modifiers, Mapping[str, int]], str | None]:
    """An `imm_check` that lists the values of each operand."""

    def check(modifiers: Modifiers, values: Mapping[str, int]) -> str | None:
        for name, value in values.items():
            if name in allowed and value not in (good := allowed[name]):
                if isinstance(good, range):
                    steps = f" in steps of {good.step}" * (good.step > 1)
                    return f"`{name}` is from {good[0]} to {good[-1]}{steps}, not {value}"
                return f"`{name}` is {' or '.join(map(str, good))}, not {value}"
        return None

    return check


class Family:
    """Calling it adds an entry, and a variant of that for each choice of its optional operands."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.entries: list[InstructionEntry] = []

    def __call__(
        self,
        name: str,
        syntax: str,
        operands: str,
        doc: str,
        rules: str = "",
        targets: str | Mapping[str, str] = "",
        *,
        derive: Derive | None = None,
        widens: bool = False,
        **fields: Any,
    ) -> None:
        """`syntax` is the mnemonic, then the modifiers."""
        mnemonic, *slots = syntax.split()
        needed = {"": targets} if isinstance(targets, str) else dict(targets)
        needed = {condition: wanted for condition, wanted in needed.items() if wanted}
        usual = [each for when, each in needed.items() if not when or "ptx" not in each]
        able = (a for a in ARCHITECTURES if satisfies(a, ["90", *usual]))
        entry = InstructionEntry(
            name=name,
            mnemonic=mnemonic,
            operands=(),
            slots=tuple(map(_slot, slots)),
            doc=doc,
            rules=parse_rules(rules),
            targets=needed,
            cert_arch=next(able, "sm_100a"),
            **fields,
        )
        choices: list[list[tuple[str, OperandSlot | None]]] = []
        for text in filter(None, map(str.strip, operands.split(","))):
            parts = _OPERAND.fullmatch(text)
            assert parts, text
            slot = _operand(parts, derive, widens)
            if parts["optional"] == "?":
                choices.append([("", None), (f"_{slot.name}", slot)])
            elif parts["optional"]:
                choices.append([("", slot), ("_sink", OperandSlot("_", "", "b32", "text"))])
            else:
                choices.append([("", slot)])
        for chosen in product(*choices):
            suffix = "".join(word for word, _ in chosen)
            present = tuple(slot for _, slot in chosen if slot)
            self.entries.append(
                replace(
                    entry,
                    name=name + suffix,
                    operands=present,
                    variant_of=name if suffix else entry.variant_of,
                )
            )
