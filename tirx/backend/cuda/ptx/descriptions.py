"""What the table says of the PTX in a program."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from tirx import ir
from tirx.backend.cuda.ptx import targets
from tirx.backend.cuda.ptx.form import Form, PtxOp
from tirx.backend.cuda.ptx.render import render_variant
from tirx.diagnostics import Location, TirxError

_OPCODE = re.compile(r"^\s*(?:\{\s*)?(?:@!?%?\w+\s+)?([a-z][\w.:]*)[\s;]")
_REGISTERS = {
    "h": "16-bit",
    "r": "32-bit",
    "l": "64-bit",
    "q": "128-bit",
    "f": "float32",
    "d": "float64",
}
_ACCESS = {"": "read from", "=": "written to", "+": "read from and written to"}
# The compiler writes these, and kernels cannot, so the table lacks them.
_CONTROL = {
    "bra": "Jump to a label, in the threads whose predicate holds.",
    "ret": "Return; in a kernel, end the thread.",
    "call": "Call a function.",
    "ld.param": "Read one of the kernel's arguments.",
    "st.param": "Set an argument of the next call.",
}


@dataclass(frozen=True)
class Helper:
    """A form of an instruction, and the C++ function that a call of it becomes."""

    call: str
    doc: str
    targets: str
    operands: list[tuple[str, str]]
    source: str
    constraints: list[tuple[str, str]]


def helper_for(form: Form, is_guarded: bool = False) -> Helper:
    # Imported late, as the table is slow to build.
    from tirx.backend.cuda.ptx.reference import operand_text, signature

    source = render_variant(form.entry, form.tokens, guarded=is_guarded)[2]
    return Helper(
        f"T.ptx{form.spelling}({signature(form)})",
        form.entry.doc,
        targets.describe(form.requirements),
        [(each.slot.name, operand_text(each)) for each in form.operands if each.names],
        source,
        constraints_in(source),
    )


def constraints_in(source: str) -> list[tuple[str, str]]:
    """What each constraint of some inline assembly asks for."""
    constraints = {
        f'"{mode}{letter}"': f"{_ACCESS[mode]} a {_REGISTERS[letter]} register"
        if letter != "n"
        else "a constant"
        for mode, letter in re.findall(r'"([=+]?)([hrlqfdn])"\s*\(', source)
    }
    if '"memory"' in source:
        constraints['"memory"'] = "the compiler must not move accesses to memory across it"
    return list(constraints.items())


def helpers_in(module: ir.IRModule) -> list[tuple[Helper, list[Location | None]]]:
    """Each form that the module uses, with its calls."""
    calls: dict[PtxOp, list[Location | None]] = {}
    for node in ir.walk(module):
        if isinstance(node, ir.Call) and isinstance(node.op, PtxOp):
            calls.setdefault(node.op, []).append(node.loc)
    return [(helper_for(op.form, op.is_guarded), places) for op, places in calls.items()]


def descriptions(ptx: Iterable[str]) -> dict[str, str]:
    """A sentence for each opcode of a listing."""
    from tirx.backend.cuda.ptx.lookup import resolve

    found = {}
    for opcode in {match[1] for line in ptx if (match := _OPCODE.match(line))}:
        if known := next(
            (text for start, text in _CONTROL.items() if f"{opcode}.".startswith(f"{start}.")), None
        ):
            found[opcode] = known
        else:
            with suppress(TirxError):
                found[opcode] = resolve(opcode).entry.doc
    return found
