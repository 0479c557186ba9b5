"""`T.ptx`: `T.ptx.add.rn.f32(d, a, b)`, or `T.ptx["add.rn.f32"](d, a, b)`."""

from typing import Any

from tirx import ir
from tirx.backend.cuda.ptx.entry import OperandSlot
from tirx.backend.cuda.ptx.forms import Form, op_for, resolve
from tirx.backend.cuda.ptx.registers import accepted_dtypes
from tirx.diagnostics import error
from tirx.script.ir_builder.builder import perform


class Path:
    """The part of an instruction's name that has been written so far."""

    def __init__(self, *words: str) -> None:
        self._words = words

    def __getattr__(self, name: str) -> "Path":
        if name.startswith("_"):
            raise AttributeError(name)
        return Path(*self._words, name.removesuffix("_").replace("__", "::"))

    def __getitem__(self, text: str) -> "Path":
        if not isinstance(text, str):
            raise error("ptx-form", 'an instruction is named by a string, such as "add.rn.f32"')
        return Path(*self._words, *text.split("."))

    def __repr__(self) -> str:
        return ".".join(("T.ptx", *self._words))

    def __call__(self, *args: Any, pred: Any = None) -> ir.Stmt:
        # The reference prints modifiers as trailing strings.
        values = [arg for arg in args if not isinstance(arg, str)]
        words = [*self._words, *(arg for arg in args if isinstance(arg, str) and arg)]
        form = resolve(".".join(words), len(values))
        if pred is not None:
            raise error("not-supported", "`pred=` is not supported", help="use an `if`")
        slots = form.entry.operands
        if len(values) != len(slots):
            names = ", ".join(slot.name for slot in slots)
            message = f"`{form.opcode}` takes {len(slots)} operands ({names}), not {len(values)}"
            raise error(
                "ptx-operand", message, help="it is a statement, with its destination first"
            )
        operands = tuple(
            _operand(form, slot, value) for slot, value in zip(slots, values, strict=True)
        )
        return perform(ir.Call(op_for(form), operands, ir.VOID))


def _operand(form: Form, slot: OperandSlot, value: Any) -> ir.Expr:
    what = f"the operand `{slot.name}` of `{form.opcode}`"
    accepted = accepted_dtypes(slot.ptx_type(form.modifiers))
    if slot.rw == "w" and not isinstance(value, ir.TensorLoad):
        hint = f'declare one with `x = T.local_scalar("{accepted[0]}")`'
        message = f"{what} is written, so it must be a mutable scalar or a tensor element"
        raise error("ptx-operand", message, help=hint)
    if not isinstance(value, ir.Expr):
        if isinstance(value, float) and not accepted[-1].is_float:
            raise error("ptx-operand", f"{what} is {accepted[-1]}, so it cannot be {value}")
        return ir.convert(value, accepted[-1])
    if not any(value.ty is dtype for dtype in accepted):
        given = value.ty if isinstance(value.ty, ir.DType) else "a tensor or pointer"
        hint = "" if slot.rw == "w" else f"convert it with `T.{accepted[-1]}(...)`"
        raise error("ptx-operand", f"{what} is {' or '.join(accepted)}, not {given}", help=hint)
    if isinstance(value, ir.TensorLoad) and slot.rw == "w":
        return ir.AddressOf(value.tensor, value.indices)
    return value
