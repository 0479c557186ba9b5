"""The functions in generated code that the kernels call, and the source lines that call each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tirx.diagnostics import Location
from tirx.printer import Printed

_C_HEAD = re.compile(r"(?!\s*(?://|#))[^(]*?(?:__device__|static inline)[^(]*?(\w+)\s*\(")
# In assembly a routine lasts until the next one, or the next kernel, begins.
_ASSEMBLY_HEADS = {
    "ptx": re.compile(r"(?:\.\w+ +)*\.(?:func|entry) +(?:\(.*?\) *)?([\w$]+)"),
    "sass": re.compile(r"([\w$]+):"),
}


class Routine(NamedTuple):
    name: str
    lines: range


def c_functions(lines: Sequence[str]) -> Iterator[Routine]:
    """The device functions of some CUDA, or the inline ones of some C."""
    at = 0
    while at < len(lines):
        head, end = _C_HEAD.match(lines[at]), at
        if head and ("{" in lines[at] or not lines[at].rstrip().endswith(";")):
            depth, has_opened = 0, False
            for end in range(at, len(lines)):
                code = re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", lines[end])
                depth += code.count("{") - code.count("}")
                has_opened |= "{" in code
                if has_opened and depth <= 0:
                    break
            yield Routine(head[1], range(at, end + 1))
        at = end + 1


def _routines(lines: Sequence[str], kind: str) -> list[Routine]:
    if kind not in _ASSEMBLY_HEADS:
        return list(c_functions(lines))
    matches = map(_ASSEMBLY_HEADS[kind].match, lines)
    heads = [(at, head[1]) for at, head in enumerate(matches) if head]
    ends = [at for at, _ in heads[1:]] + [len(lines)]
    return [Routine(name, range(at, end)) for (at, name), end in zip(heads, ends, strict=False)]


def callers_of_lines(code: Printed, kind: str) -> dict[int, list[Location]]:
    """For each line of a routine that is called, the origins of all the calls that reach it."""
    routines = _routines(code.lines, kind)
    names = {routine.name for routine in routines}
    owners = {at: routine.name for routine in routines for at in routine.lines}
    mentions = defaultdict(list)
    for at, line in enumerate(code.lines):
        if not line.lstrip().startswith(("//", "RET")):  # a return names the kernel
            for name in names.intersection(re.findall(r"[\w$]+", line)) - {owners.get(at)}:
                mentions[name].append(at)

    def calls(name: str, seen: set[str]) -> Iterator[Location]:
        for at in mentions.get(name, ()):
            if (owner := owners.get(at, "")) not in mentions:
                yield from filter(None, [code.origins[at]])
            elif owner not in seen:
                seen.add(owner)
                yield from calls(owner, seen)

    found = {name: list(dict.fromkeys(calls(name, {name}))) for name in mentions}
    return {at: found[name] for at, name in owners.items() if found.get(name)}
