"""The table in words."""

from collections.abc import Callable, Iterator

from tirx.backend.cuda.ptx import targets
from tirx.backend.cuda.ptx.entry import InstructionEntry, ModifierSlot
from tirx.backend.cuda.ptx.form import Form, Operand
from tirx.backend.cuda.ptx.registers import accepted_dtypes
from tirx.backend.cuda.ptx.table import FAMILIES

_MEMORY = {"r": "read", "w": "written", "rw": "read and written", "": "not accessed"}


def _slot(slot: ModifierSlot) -> str:
    words = slot.choices if len(slot.choices) < 17 else (*slot.choices[:2], "...", slot.choices[-1])
    text = "|".join(words)
    return f"[.{text}]" if slot.optional else f".({text})" if len(words) > 1 else f".{text}"


def syntax(entry: InstructionEntry) -> str:
    """Every modifier of an entry; square brackets are optional."""
    return entry.mnemonic + "".join(map(_slot, entry.slots))


def signature(form: Form) -> str:
    groups = (operand.names for operand in form.operands if operand.names)
    return ", ".join(f"{n[0]} ... {n[-1]}" if len(n) > 2 else ", ".join(n) for n in groups)


def operand_text(operand: Operand) -> str:
    """What a call gives for an operand."""
    accepted = accepted_dtypes(operand)
    types = " or ".join(dtype for dtype in accepted if dtype.bits == accepted[0].bits)
    if operand.slot.kind == "imm":
        return "an integer that is known when the kernel is compiled"
    if operand.slot.kind == "addr":
        given = f"a pointer, or an address as {accepted[0]}" if operand.takes_pointer else types
        return f"{given}; {operand.space} memory, {_MEMORY[operand.slot.rw]}"
    wider = ", or wider" * (accepted[-1].bits > accepted[0].bits)
    role = f"{_MEMORY[operand.slot.rw]}: " if operand.is_result else ""
    return f"{role}{'a pointer or ' * operand.is_address}{types}{wider}"


def availability(entry: InstructionEntry) -> str:
    """Where an entry's forms exist, to the extent that its row has room."""
    always = [entry.targets[""]] if "" in entry.targets else []
    text = targets.describe(always) + "; some forms need more" * (len(entry.targets) > len(always))
    newest = targets.isa_version(entry.targets.values())
    if newest > targets.isa_version(always):
        text += f", up to CUDA {targets.cuda_version(newest)}"
    return text


def _operands(entry: InstructionEntry) -> str:
    def marked(name: str, kind: str) -> str:
        return {"addr": f"[{name}]", "imm": f"#{name}"}.get(kind, name)

    names = (marked(e.name, e.kind) for e in entry.operands if e.kind != "text")
    return ", ".join(dict.fromkeys(names))


def _page(coverage: Callable[[InstructionEntry], str]) -> Iterator[str]:
    yield "# PTX reference\n"
    yield "Generated from the table by `python -m tirx.sim.ptx.coverage`."
    yield "[Inline PTX](ptx.md) explains how to call these, and `tirx ptx FORM` shows one in full."
    yield "In the syntax, square brackets are optional. Among the operands, `[a]` is an address and"
    yield "`#n` a constant; a modifier can make an operand a vector, or leave it out."
    yield "The last column says whether the simulator runs it. It refuses the rest by name."
    for family in FAMILIES:
        yield f"\n## {family.title}\n"
        yield "| Syntax | Operands | Does | Targets | Simulated |\n|---|---|---|---|---|"
        for entry in (each for each in family.entries if not each.variant_of):
            variants = [e for e in family.entries if entry.name in (e.name, e.variant_of)]
            operands = "<br>".join(
                f"`{text}`" for text in dict.fromkeys(map(_operands, variants)) if text
            )
            cells = f"`{syntax(entry)}`", operands, entry.doc, availability(entry), coverage(entry)
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def page(coverage: Callable[[InstructionEntry], str]) -> str:
    """`coverage` says how much of an entry the simulator runs."""
    return "\n".join(_page(coverage)) + "\n"
