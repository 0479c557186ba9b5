"""The instruction table, gathered from a file for each family."""

from tirx.backend.cuda.ptx.entry import InstructionEntry, ModifierSlot, OperandSlot, tokens_for
from tirx.backend.cuda.ptx.families import (
    atomic,
    barriers,
    bits,
    compare,
    control,
    convert,
    copies,
    fabric,
    floating,
    half,
    integer,
    matrix,
    memory,
    tcgen05,
    tensor_copies,
    warp,
    wgmma,
)
from tirx.diagnostics import error

__all__ = ["TABLE", "InstructionEntry", "ModifierSlot", "OperandSlot", "register", "tokens_for"]

_ARITHMETIC = (floating, integer, half, bits, compare, convert)
_MEMORY = (memory, atomic, warp, barriers, copies, tensor_copies, fabric)
_THE_REST = (matrix, wgmma, tcgen05, control)
FAMILIES = [module.family for module in (*_ARITHMETIC, *_MEMORY, *_THE_REST)]

TABLE: dict[str, InstructionEntry] = {e.name: e for family in FAMILIES for e in family.entries}
BUILT_IN = frozenset(TABLE)


def register(entry: InstructionEntry) -> InstructionEntry:
    """Make an entry of your own available as `T.ptx...`. It replaces your last of that name."""
    if not isinstance(entry, InstructionEntry):
        raise error("bad-call", "`register` takes an `InstructionEntry`")
    if entry.name in BUILT_IN:
        raise error("bad-call", f"the table already has an entry called `{entry.name}`")
    untyped = [each.name for each in entry.operands if each.kind == "reg" and not each.dtype]
    if untyped and all(slot.name != "type" for slot in entry.slots):
        message = f"the operand `{untyped[0]}` needs a `dtype`, or the entry a slot called `type`"
        raise error("bad-call", message)
    TABLE[entry.name] = entry
    return entry
