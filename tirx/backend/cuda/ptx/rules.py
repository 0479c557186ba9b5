"""Rules between modifiers, as data: they check a form, word the error, and suggest the remedy."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

Modifiers = Mapping[str, str]  # by slot name; "" where an optional one is left out


@cache
def _term(text: str) -> tuple[str, str]:
    slot, _, pattern = text.rpartition("=")
    return slot, pattern


def matching(condition: str, modifiers: Modifiers) -> list[str]:
    """The modifiers that meet the first alternative of `condition` that holds, or none.

    Spaces separate alternatives and `+` joins terms. A term is `word` or `slot=word`, with `*` as a
    wildcard.
    """
    for alternative in condition.split():
        found = []
        for slot, pattern in map(_term, alternative.split("+")):
            words = (modifiers.get(slot, ""),) if slot else modifiers.values()
            if "*" in pattern:
                word = next((word for word in words if word and fnmatchcase(word, pattern)), "")
            else:
                word = pattern if pattern in words else ""
            if not word:
                break
            found.append(word)
        else:
            return found
    return []


@dataclass(frozen=True)
class Rule:
    """`<condition> needs <condition>`, or `<condition> bars <condition>`."""

    when: str
    needs: bool
    other: str

    def is_broken(self, modifiers: Modifiers) -> bool:
        applies = matching(self.when, modifiers)
        return bool(applies) and bool(matching(self.other, modifiers)) != self.needs


def parse_rules(text: str) -> tuple[Rule, ...]:
    parts = (re.split(r"\s(needs|bars)\s", each) for each in text.split(";") if each.strip())
    return tuple(Rule(when, verb == "needs", other) for when, verb, other in parts)
