"""The text of an `asm` statement, as calls of our table's instructions."""

import re
from collections.abc import Iterator
from functools import cache

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import Form, Operand, op_for
from tirx.backend.cuda.ptx.registers import type_bits
from tirx.backend.cuda.script import mov_sreg
from tirx.diagnostics import TirxError
from tirx.diagnostics.location import building_location
from tirx.engines.tvm.model import pointers
from tirx.engines.tvm.model.gaps import Untranslatable
from tirx.ir.operators import as_condition
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import capture, emit
from tirx.sim.ptx import syntax
from tirx.sim.ptx.site import has_semantics

_INSTRUCTION = re.compile(r"(?:@(!?)\s*([\w%]+)\s+)?([a-z][\w.:]*)(?:\s+(.*))?", re.S)
_REGISTERS = re.compile(r"\.reg\s*\.(\w+)\s+([\w%,\s]+)")
_LABEL = re.compile(r"([\w$%=]+)\s*:(?!:)")
_BRANCH = re.compile(r"(?:@(!?)\s*([\w%]+)\s+)?bra(?:\.uni)?\s+([\w$%=]+)")

Registers = dict[str, ir.Expr]


def emit_assembly(text: str, operands: list[ir.Expr]) -> None:
    registers = {f"%{at}": value for at, value in enumerate(operands)}
    _emit_all(list(_statements(text)), registers, {})


def _statements(text: str) -> Iterator[str]:
    """Without the braces of scopes. A label is one, with its colon."""
    for part in text.split(";"):
        part = part.lstrip(" {}")
        while label := _LABEL.match(part):
            yield f"{label[1]}:"
            part = part[label.end() :].lstrip(" {}")
        if part := part.strip():
            yield part


def _emit_all(statements: list[str], registers: Registers, jumps: dict[str, ir.Stmt]) -> None:
    """Branches must nest as loops and `if`s do. `jumps` is what one to each outer label becomes."""
    at = 0
    while at < len(statements):
        statement, rest = statements[at], statements[at + 1 :]
        at += 1
        if statement.endswith(":"):
            back = [n for n, each in enumerate(rest) if _target(each) == statement]
            if back:
                count = back[-1] + 1
                after = dict.fromkeys(rest[count : count + 1], ir.Break())
                body = _block(rest[:count], registers, after | {statement: ir.Continue()})
                emit(ir.While(ir.as_expr(True), ir.SeqStmt((body, ir.Break()))))
                at += count
        elif branch := _BRANCH.fullmatch(statement):
            taken, target = _guard(branch[1], branch[2], registers), _target(statement)
            if target in jumps:
                emit(_guarded(taken, jumps[target].replace()))
            elif target in rest:
                count = rest.index(target)
                skipped = _block(rest[:count], registers, jumps)
                emit(ir.SeqStmt() if taken is None else _guarded(~taken, skipped))
                at += count
            else:
                raise Untranslatable(f"`{statement}`")
        elif declared := _REGISTERS.fullmatch(statement):
            bits = 32 if declared[1] == "pred" else type_bits(declared[1])
            for name in declared[2].split(","):
                registers[name.strip()] = T.local_scalar(f"uint{bits}", 0 if bits <= 64 else None)
        elif parts := _INSTRUCTION.fullmatch(statement):
            negated, guard, opcode, operands = parts.groups()
            made = _instruction(opcode, _operands(operands or ""), registers)
            emit(_guarded(_guard(negated, guard, registers), made))
        else:
            raise Untranslatable(f"`{statement}`")


def _block(statements: list[str], registers: Registers, jumps: dict[str, ir.Stmt]) -> ir.SeqStmt:
    return capture(lambda: _emit_all(statements, dict(registers), jumps), building_location())[0]


def _target(statement: str) -> str:
    branch = _BRANCH.fullmatch(statement)
    return f"{branch[3]}:" if branch else ""


def _guard(negated: str, name: str | None, registers: Registers) -> ir.Expr | None:
    return as_condition(_source(negated + name, None, registers)) if name else None


def _guarded(test: ir.Expr | None, stmt: ir.Stmt) -> ir.Stmt:
    return stmt if test is None else ir.If(test, ir.SeqStmt((stmt,)), ir.SeqStmt())


def _operands(text: str) -> list[str]:
    """`[map, {x, y}]` is two operands."""
    return syntax.split_operands(re.sub(r"\[([^],]+),([^]]*)\]", r"[\1],\2", text))


def _instruction(opcode: str, texts: list[str], registers: Registers) -> ir.Stmt:
    # How a helper makes a predicate, and reads one. The checker can follow these as plain values.
    if re.fullmatch(r"setp\.ne\.[bsu]32", opcode) and texts[2:] == ["0"]:
        return _assignment(_result(texts[0], registers), _source(texts[1], None, registers) != 0)
    if opcode.startswith("mov.") and texts[1:] == ["%%laneid"]:
        return _assignment(_result(texts[0], registers), T.cuda.lane_id())
    form = _form(opcode, tuple(re.sub(r"[^\s,{}\[\]]*[^\s,{}\[\]_]\w*", "x", t) for t in texts))
    args = [
        arg
        for operand, text in zip(form.operands, texts, strict=True)
        for arg in _arguments(operand, text, registers)
    ]
    return ir.Evaluate(ir.Call(op_for(form, False), tuple(args), ir.VOID))


def _assignment(place: ir.AddressOf, value: ir.Expr) -> ir.Stmt:
    return ir.TensorStore(place.tensor, place.indices, ir.convert(value, place.dtype))


@cache
def _form(opcode: str, shapes: tuple[str, ...]) -> Form:
    """`shapes` are the operands, with an "x" for each name or number."""
    from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

    def matches(operand: Operand, shape: str) -> bool:
        if shape.startswith("{"):
            return shape.count(",") + 1 == (operand.lanes or 1) and operand.slot.kind == "reg"
        if operand.slot.name == "_":
            return shape == "_"
        return shape.startswith("[") == (operand.slot.kind == "addr") and (operand.lanes or 1) == 1

    try:
        known = forms(opcode)
    except TirxError:
        raise Untranslatable(f"`{opcode}`", is_instruction=True) from None
    for form in filter(has_semantics, known):
        if len(form.operands) == len(shapes) and all(map(matches, form.operands, shapes)):
            return form
    raise Untranslatable(f"`{opcode}`", is_instruction=not any(map(has_semantics, known)))


def _arguments(operand: Operand, text: str, registers: Registers) -> Iterator[ir.Expr]:
    for item in syntax.split_operands(text.strip("[]{}")) if operand.names else ():
        if operand.is_result:
            yield _result(item, registers)
        elif operand.is_address:
            yield _address(item, operand, registers)
        else:
            yield _source(item, operand, registers)


def _result(text: str, registers: Registers) -> ir.AddressOf:
    place = T.local_scalar("uint64") if text == "_" else registers.get(text)
    if not isinstance(place, ir.TensorLoad):
        raise Untranslatable(f"`{text}`")
    return ir.AddressOf(place.tensor, place.indices)


def _source(text: str, operand: Operand | None, registers: Registers) -> ir.Expr:
    if text.startswith("!"):
        return ~as_condition(_source(text[1:].strip(), operand, registers))
    if text in registers:
        return registers[text]
    if text.startswith("%"):
        return mov_sreg(64 if text.endswith(("64", "timer")) else 32, text.lstrip("%"))
    number = syntax.number(text)
    if number is None or operand is None:
        raise Untranslatable(f"`{text}`")
    if isinstance(number, float):
        return ir.const(number, ir.FLOAT64 if operand.type == "f64" else ir.FLOAT32)
    dtype = ir.INT32 if operand.slot.kind == "imm" else ir.INT64
    return ir.const(dtype.wrap(number), dtype)


def _address(text: str, operand: Operand, registers: Registers) -> ir.Expr:
    name, _, rest = text.partition("+")
    base, offset = _source(name.strip(), operand, registers), syntax.number(rest.strip() or "0")
    if not isinstance(offset, int):
        raise Untranslatable(f"`{text}`")
    if operand.slot.kind == "pointer" and operand.space == "shared" and pointers.is_pointer(base):
        return ir.Call(ir.ops.POINTER_CAST, (base,), ir.UINT64)  # it stays generic, as on a GPU
    if isinstance(base, ir.Call) and base.op is cuda.TO_SHARED and operand.space == "shared":
        base = base.args[0]  # the checker can follow a pointer, but not a number
    if pointers.is_pointer(base := pointers.before_cast(base)):
        return pointers.moved(base, offset)
    return base + ir.const(base.dtype.wrap(offset), base.dtype) if offset else base
