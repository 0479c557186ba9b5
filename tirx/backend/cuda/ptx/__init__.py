"""Inline PTX. One table entry drives call checking, the helper and the reference page."""

from importlib import import_module
from typing import TYPE_CHECKING

from tirx.backend.cuda.ptx.entry import InstructionEntry, ModifierSlot, OperandSlot
from tirx.backend.cuda.ptx.form import Form

__all__ = ["Form", "InstructionEntry", "ModifierSlot", "OperandSlot", "register", "resolve"]

# These need the table, which is built on first use.
if TYPE_CHECKING:
    from tirx.backend.cuda.ptx.lookup import resolve
    from tirx.backend.cuda.ptx.table import register
else:

    def __getattr__(name):
        if (module := {"resolve": "lookup", "register": "table"}.get(name)) is None:
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return getattr(import_module(f"{__name__}.{module}"), name)
