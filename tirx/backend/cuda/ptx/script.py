"""`T.ptx`: `T.ptx.add.rn.f32(d, a, b)`, or `T.ptx["add.rn.f32"](d, a, b)`."""

from numbers import Integral, Real
from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.backend.cuda.ptx.form import Form, Operand, op_for
from tirx.backend.cuda.ptx.registers import accepted_dtypes
from tirx.diagnostics import TirxError, error
from tirx.ir.operators import as_condition
from tirx.script.ir_builder.builder import perform
from tirx.script.ir_builder.storage import address_of, local_scalar, ptr_byte_offset


class _Sink:
    """PTX's `_`: a result that is not wanted."""

    def __repr__(self) -> str:
        return "T.ptx.SINK"


class Path:
    """The part of an instruction's name that has been written so far."""

    def __init__(self, *words: str) -> None:
        self._words = words

    def __getattr__(self, name: str) -> "Path":
        if name.startswith("_"):
            raise AttributeError(name)
        return Path(*self._words, word_of(name))

    def __getitem__(self, text: str) -> "Path":
        if not isinstance(text, str):
            raise error("ptx-form", 'an instruction is named by a string, such as "add.rn.f32"')
        return Path(*self._words, *text.split("."))

    def __repr__(self) -> str:
        return ".".join(("T.ptx", *self._words))

    def __dir__(self) -> list[str]:
        from tirx.backend.cuda.ptx.lookup import continuations, split

        words = split(text_of(self)) if self._words else []
        return [word.replace("::", "__") for word in continuations(words)]

    def __call__(self, *args: Any, pred: Any = None, preserve_dst: bool = True) -> ir.Stmt:
        """Where `pred` is false the destinations keep their values, whatever `preserve_dst` is."""
        from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

        # The reference prints modifiers as trailing strings.
        values = [arg for arg in args if not isinstance(arg, str)]
        words = [*self._words, *(arg for arg in args if isinstance(arg, str) and arg)]
        form, operands = _choose(forms(".".join(words)), values)
        guard = () if pred is None else (as_condition(pred),)
        return perform(ir.Call(op_for(form, bool(guard)), (*operands, *guard), ir.VOID))


class Namespace(Path):
    """`T.ptx` itself."""

    SINK = _Sink()

    @staticmethod
    def pred(value: Any) -> ir.Expr:
        """A number as a predicate operand: true unless it is zero."""
        return as_condition(value)

    @staticmethod
    def addr(base: Any, offset: Any = 0) -> ir.Expr:
        """A pointer or an integer address, moved on by `offset` bytes."""
        start = base.data if isinstance(base, ir.Tensor) else ir.as_expr(base)
        if isinstance(start.ty, ir.PointerType):
            return ptr_byte_offset(start, offset)
        return start + ir.convert(ir.as_expr(offset), start.dtype)


def word_of(name: str) -> str:
    """The modifier that an attribute stands for, as `global_` and `shared__cta` do."""
    return name.removesuffix("_").replace("__", "::")


def text_of(path: Path) -> str:
    """Such as "add.rn". It is no method, as every attribute of a path is a modifier."""
    return ".".join(path._words)


def _choose(candidates: list[Form], values: list[Any]) -> tuple[Form, list[ir.Expr]]:
    """The first form that takes these operands."""
    failures = []
    for form in (each for each in candidates if len(each.arguments) == len(values)):
        operands: list[ir.Expr] = []
        try:
            for (name, operand), value in zip(form.arguments, values, strict=True):
                what = f"the operand `{name}` of `{form.opcode}`"
                operands.append(_operand(what, operand, value))
            form.check_constants(constants(form, operands))
        except TirxError as problem:
            failures.append((len(operands), problem))
        else:
            return form, operands
    if failures:
        raise max(failures, key=lambda failure: failure[0])[1]
    from tirx.backend.cuda.ptx.reference import signature

    shapes = " or ".join(dict.fromkeys(f"{len(f.arguments)} ({signature(f)})" for f in candidates))
    message = f"`{candidates[0].opcode}` is given {len(values)} operands, but takes {shapes}"
    hint = "it is a statement: destinations come first, and vectors are spread out"
    raise error("ptx-operand", message, help=hint)


def constants(form: Form, operands: list[ir.Expr]) -> dict[str, int]:
    """The values of those integer operands that have one already."""
    named = ((name, each) for (name, _), each in zip(form.arguments, operands, strict=False))
    values = {name: evaluate(each, {}) for name, each in named if not each.effects}
    return {name: value for name, value in values.items() if value is not None}


def _operand(what: str, operand: Operand, value: object) -> ir.Expr:
    accepted = accepted_dtypes(operand)
    if isinstance(value, _Sink) and operand.is_result:
        value = local_scalar(accepted[0])
    elif isinstance(value, _Sink) and operand.lanes:
        raise error("not-supported", "leaving an element out of a source is not supported")
    if operand.is_result and not isinstance(value, ir.TensorLoad):
        hint = f'declare one with `x = T.local_scalar("{accepted[0]}")`'
        message = f"{what} is written, so it must be a mutable scalar or a tensor element"
        raise error("ptx-operand", message, help=hint)
    if not isinstance(value, ir.Expr):
        return literal_operand(what, operand, value)
    if operand.is_address and isinstance(value, ir.Tensor):
        value = value.data
    if operand.is_address and isinstance(value.ty, ir.PointerType):
        if operand.space not in ("generic", "const", "param", value.ty.scope.partition(".")[0]):
            message = f"{what} is in {operand.space} memory, but this points to {value.ty.scope}"
            raise error("ptx-operand", message)
        return value
    if not any(value.ty is dtype for dtype in accepted):
        raise _mismatch(what, operand, value)
    if operand.slot.kind == "imm" and value.effects:
        raise error("ptx-operand", f"{what} must be known when the kernel is compiled")
    if isinstance(value, ir.TensorLoad) and operand.is_result:
        return address_of(value)
    return value


def literal_operand(what: str, operand: Operand, value: Any) -> ir.Expr:
    """A Python number takes the operand's type."""
    accepted = accepted_dtypes(operand)
    if not isinstance(value, Real):
        hint = "spread a vector out, as in `*registers`" * isinstance(value, list | tuple)
        raise error("ptx-operand", f"{what} cannot be a `{type(value).__name__}`", help=hint)
    floats = [dtype for dtype in accepted if dtype.is_float and dtype.bits == accepted[0].bits]
    if floats and (not isinstance(value, Integral) or "f" in operand.type):
        return ir.convert(value, floats[0])
    if not isinstance(value, Integral) or accepted[0].bits > 64:
        raise error("ptx-operand", f"{what} is {accepted[0]}, so it cannot be {value}")
    dtype, number = accepted[0], int(value)
    fits_as_bits = dtype.is_int and -(1 << dtype.bits - 1) <= number < 1 << dtype.bits
    return ir.const(dtype.wrap(number) if fits_as_bits else number, dtype)


def _mismatch(what: str, operand: Operand, value: ir.Expr) -> TirxError:
    accepted = accepted_dtypes(operand)
    given = value.ty if isinstance(value.ty, ir.DType) else "a tensor or pointer"
    wanted = " or ".join(dtype for dtype in accepted if dtype.bits == accepted[0].bits)
    if operand.slot.kind == "addr":
        wanted, hint = "an address", "take one with `A.ptr_to([i])`"
    elif operand.is_result:
        hint = ""
    elif operand.type == "pred":
        hint = "compare it, or write `T.ptx.pred(x)`"
    else:
        hint = f"convert it with `T.{accepted[-1] if 'f16' in operand.type else accepted[0]}(...)`"
    return error("ptx-operand", f"{what} is {wanted}, not {given}", help=hint)
