"""Watches the registers of compiled PTX for a use while a `wgmma` has them.

Compilers copy accumulators that are in flight, between products and round loops, and the assembler
drops those copies. So a `mov` is no use: its result is in flight too. Nor is a spill to local
memory, before which the assembler puts a wait of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tirx.backend.cuda.ptx.form import Form
from tirx.sim.core.machine import Group, Instruction
from tirx.sim.core.values import Values
from tirx.sim.ptx.in_flight import InFlight, Marks, is_product, warps_of
from tirx.sim.ptx.operands import OperandLoader, Scope
from tirx.sim.ptx.syntax import Variable

Register = tuple[Variable, str]  # its declaration, which may be of a family, and its name


class Loaded(NamedTuple):
    """A statement of PTX, and what it became."""

    code: list[Instruction]
    form: Form
    operands: list[str]
    scope: Scope


@dataclass(frozen=True)
class _Use:
    instruction: Instruction
    read: list[Register]
    written: list[Register]
    is_product: bool
    is_move: bool


def watch_accumulators(loader: OperandLoader, statements: list[Loaded]) -> None:
    """Make each instruction that could meet an accumulator look for one first."""
    if not any(is_product(each.form) for each in statements):
        return
    uses = [_use(loader, each) for each in statements if each.code]
    rows = _reached(uses)
    names = [name for _, name in rows]
    for use in uses:
        read, written = (
            np.array([rows[each] for each in registers if each in rows], np.intp)[:, None]
            for registers in (use.read, use.written)
        )
        if read.size or written.size:
            _watch(use, read, written, names)


def _use(loader: OperandLoader, statement: Loaded) -> _Use:
    """A product only writes its accumulator, as it may add to one that is in flight."""
    code, form, texts, scope = statement
    is_spill = form.entry.mnemonic == "st" and form.modifiers.get("space") == "local"
    use = _Use(code[0], [], [], is_product(form), form.entry.mnemonic == "mov")
    for operand, text in zip(form.operands, texts, strict=True):
        for name in loader.items(text, scope):
            if (variable := loader.variable(name, scope)) and not is_spill:
                (use.written if operand.is_result else use.read).append((variable, name))
    return use


def _reached(uses: list[_Use]) -> dict[Register, int]:
    """A number for each accumulator, and for every register that one can be moved to."""
    copies: dict[Register, list[Register]] = {}
    for use in uses:
        for source in use.read if use.is_move else ():
            copies.setdefault(source, []).extend(use.written)
    waiting = [each for use in uses if use.is_product for each in use.written]
    rows: dict[Register, int] = {}
    while waiting:
        rows.setdefault(register := waiting.pop(), len(rows))
        waiting += copies.pop(register, ())
    return rows


def _watch(use: _Use, read: Values, written: Values, names: list[str]) -> None:
    run, loc = use.instruction.run, use.instruction.loc

    def name(row: int) -> str:
        return f"the accumulator `{names[row]}`"

    def checked(group: Group) -> int | None:
        flying = InFlight.of(group)
        if not group.run.sanitizer or (flying.is_idle and not use.is_product):
            return run(group)
        marks, warps = flying.marks(watch_accumulators, len(names)), warps_of(group)
        if use.is_move:  # the copy may be the one that lives on
            marks.until_written[read, warps] = 0
        elif read.size:
            flying.check(group, marks, read, False, loc, name)
        if use.is_product:
            flying.issue(group, marks, written, is_written=True)
        elif written.size:
            flying.check(group, marks, written, True, loc, name)
            if use.is_move and read.size:
                _pass_on(marks, read, written, warps)
            else:
                marks.until_read[written, warps] = 0
        return run(group)

    use.instruction.run = checked


def _pass_on(marks: Marks, sources: Values, results: Values, warps: Values) -> None:
    """The results can be read once all of `sources` can."""
    latest = sources[marks.until_read[sources, warps].argmax(axis=0), 0]
    marks.until_read[results, warps] = marks.until_read[latest, warps]
    marks.pc[results, warps] = marks.pc[latest, warps]
