"""Which forms of the table have semantics. Run this module to print `docs/ptx-reference.md`."""

import numpy as np

from tirx.backend.cuda.ptx import reference
from tirx.backend.cuda.ptx.entry import InstructionEntry
from tirx.backend.cuda.ptx.form import Form
from tirx.diagnostics import TirxError
from tirx.sim.core.program import Program, constant
from tirx.sim.ptx.site import Site, held_as, load


def can_load(form: Form) -> bool:
    """A semantics refuses a modifier as it is loaded, so the way to know is to try."""
    site = Site(form, None)
    for name, operand in site.operands.items():
        if operand.is_result:
            site.results[name] = [lambda group, values: None for _ in operand.names]
        if operand.names and (not operand.is_result or "r" in operand.slot.rw):
            site.sources[name] = [
                constant(np.zeros(1, held_as(operand.type))[0]) for _ in operand.names
            ]
    try:
        load(Program({}), site)
    except TirxError:
        return False
    return True


def coverage(entry: InstructionEntry) -> str:
    """In words. Each modifier is judged by the plainest form that has it."""
    blank = ("",) * len(entry.slots)
    choices = [(at, word) for at, slot in enumerate(entry.slots) for word in slot.choices]
    tried = [entry.completed((*blank[:at], word, *blank[at + 1 :])) for at, word in choices]
    forms = {tokens for tokens in (entry.completed(blank), *tried) if tokens is not None}
    loaded = {tokens for tokens in forms if can_load(Form(entry, tokens))}
    if not loaded:
        return "No"
    known = {word for tokens in loaded for word in tokens}
    pairs = zip(choices, tried, strict=True)
    refused = dict.fromkeys(word for (_, word), tokens in pairs if tokens and word not in known)
    return "Not with " + ", ".join(f"`.{word}`" for word in refused) if refused else "Yes"


def page() -> str:
    return reference.page(coverage)


if __name__ == "__main__":
    print(page(), end="")
