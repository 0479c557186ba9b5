"""Takes back the reads that a compiler has added to those of the source.

It widens a load over bytes that nothing uses, and it loads shared memory in every thread where only
some will select the value. Neither changes a result, so neither may give a finding.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tirx.sim.ptx.syntax import NAME, USED_BYTES, Block, Statement, number, split_operands

_WORD = re.compile(NAME)
_LOAD = re.compile(
    r"(?P<opcode>(?:@\S+\s+)?ld\S*?)(?:\.v\d)?\.(?P<kind>[bsuf])(?P<bits>\d+)\s+"
    r"\{?(?P<results>[^}\[]*)\}?\s*,\s*\[(?P<base>[^+\]]+)(?:\+(?P<offset>-?\w+))?\](?P<rest>.*)",
    re.S,
)
_PLAIN_LOAD = re.compile(r"ld\.shared(::cta)?\.[bsuf]\d+")
_PURE = frozenset(
    "abs add and cvt cvta fma mad max min mov mul neg not or prmt selp setp shl shr sub xor".split()
)


def as_in_source(body: Block) -> Block:
    texts = list(_texts(body))
    if not any(text.startswith((USED_BYTES, "selp")) for text in texts):
        return body
    return _rewritten(body, Counter(word for text in texts for word in _WORD.findall(text)))


def _texts(block: Block) -> Iterator[str]:
    for item in block:
        if isinstance(item, list):
            yield from _texts(item)
        elif isinstance(item, Statement):
            yield item.text


@dataclass(eq=False)
class _Step:
    """An instruction that changes nothing but its registers."""

    statement: Statement
    opcode: str
    results: list[str]
    sources: list[str]


def _step(statement: Statement) -> _Step | None:
    opcode, *rest = statement.text.split(None, 1)
    is_pure = opcode.partition(".")[0] in _PURE and ".cc" not in opcode
    if not rest or not (is_pure or opcode.startswith("ld.param") or _PLAIN_LOAD.fullmatch(opcode)):
        return None
    result, *sources = split_operands(rest[0])
    is_pair = "|" in rest[0]  # of predicates, which `split_operands` parts
    results = _WORD.findall(" ".join([result, *sources[:is_pair]]))
    return _Step(statement, opcode, results, _WORD.findall(" ".join(sources)))


def _rewritten(block: Block, mentions: Counter[str]) -> Block:
    done: Block = []
    run: list[_Step] = []  # the last instructions, among which a load may move
    used = None
    for item in block:
        if isinstance(item, Statement) and item.text.startswith(USED_BYTES):
            used = number(item.text.removeprefix(USED_BYTES).strip(' "'))
            continue
        if isinstance(item, Statement) and not used and (step := _step(item)):
            if step.opcode.startswith("selp") and len(split_operands(item.text)) == 4:
                _load_when_selected(run, item, mentions)
            run.append(step)
            continue
        done += [each.statement for each in run]
        if isinstance(item, Statement) and isinstance(used, int):
            done += [Statement(text, item.line) for text in _narrowed(item.text, used)]
        else:
            done.append(_rewritten(item, mentions) if isinstance(item, list) else item)
        run, used = [], None
    return done + [each.statement for each in run]


def _load_when_selected(run: list[_Step], select: Statement, mentions: Counter[str]) -> None:
    """Moves what only one side of `select` uses to the end of `run`, and guards its loads."""
    _, chosen, other, condition = split_operands(select.text)
    if not _WORD.fullmatch(condition):
        return
    for side, guard in ((chosen, condition), (other, f"!{condition}")):
        wanted, moved, overwritten = {side}, list[_Step](), set[str]()
        for step in reversed(run):
            # A register that is named twice is written once, and read once.
            is_private = all(name in wanted and mentions[name] == 2 for name in step.results)
            if step.results and is_private and overwritten.isdisjoint(step.sources):
                wanted.update(step.sources)
                moved.insert(0, step)
            else:
                overwritten.update(step.results)
        if loads := [step for step in moved if _PLAIN_LOAD.fullmatch(step.opcode)]:
            run[:] = [step for step in run if step not in moved] + moved
            for step in loads:
                step.statement = Statement(f"@{guard} {step.statement.text}", step.statement.line)
                mentions.update([condition, *step.results])  # so that neither moves again


def _narrowed(text: str, used: int) -> Iterator[str]:
    """A load for each element, of the least aligned piece that has its bytes in the mask `used`."""
    load = _LOAD.fullmatch(text)
    if not load or not isinstance(offset := number(load["offset"] or "0"), int):
        yield text
        return
    size = int(load["bits"]) // 8
    for lane, result in enumerate(split_operands(load["results"])):
        bytes_used = [at for at in range(size) if used >> lane * size + at & 1]
        if not bytes_used:
            continue
        width = size if load["kind"] in "sf" else 1 << (bytes_used[0] ^ bytes_used[-1]).bit_length()
        start = bytes_used[0] // width * width
        place = f"[{load['base']}+{offset + lane * size + start}]{load['rest']}"
        yield f"{load['opcode']}.{load['kind']}{8 * width} {result}, {place}"
        if start:
            yield f"shl.b{load['bits']} {result}, {result}, {8 * start}"
