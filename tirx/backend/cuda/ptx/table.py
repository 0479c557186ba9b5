"""The instruction table, gathered from a file for each family."""

from tirx.backend.cuda.ptx.entry import InstructionEntry, ModifierSlot, OperandSlot, tokens_for
from tirx.backend.cuda.ptx.families import floating, half, integer

__all__ = ["TABLE", "InstructionEntry", "ModifierSlot", "OperandSlot", "tokens_for"]

TABLE: dict[str, InstructionEntry] = {
    entry.name: entry for family in (floating, integer, half) for entry in family.ENTRIES
}
