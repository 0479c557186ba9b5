"""How each PTX type is held in the IR and passed to inline assembly."""

import re
from functools import cache

from tirx import ir
from tirx.backend.cuda.ptx.form import Operand
from tirx.ir import BOOL, INT32, UINT32, UINT64, DType
from tirx.ir.dtype import INTEGER_NAMES

FLOATS = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


@cache
def type_bits(ptx_type: str) -> int:
    """The size of the register that holds a value of this type."""
    element, _, count = ptx_type.partition("x")
    plain = re.fullmatch(r"(?:[bfsu]|bf|tf)(\d+)", element)
    return (int(plain[1]) if plain else 4 if element == "e2m1" else 8) * int(count or 1)


@cache
def _dtypes(ptx_type: str, widens: bool) -> tuple[DType, ...]:
    bits = type_bits(ptx_type)
    if bits == 128:
        return ir.as_dtype("uint128"), ir.as_dtype("int128")
    integers = [ir.as_dtype(name) for name in reversed(INTEGER_NAMES)]
    floats = [ir.as_dtype(name) for name in FLOATS.values()]
    if ptx_type in FLOATS:  # 16-bit floats also travel as their bits
        names = ["uint16"] * (bits == 16) + [FLOATS[ptx_type]]
        wider = integers if widens and bits > 16 else []
    elif re.fullmatch(r"[su]\d+", ptx_type):
        names, wider = [f"{'u' * (ptx_type[0] == 'u')}int{bits}"], integers if widens else []
    else:
        is_raw = re.fullmatch(r"b\d+|tf32", ptx_type)
        names = [each for each in integers + (floats if is_raw else []) if each.bits == bits]
        wider = integers + floats if widens else []
    wider = sorted((each for each in wider if each.bits >= bits), key=lambda each: each.bits)
    return tuple(dict.fromkeys(map(ir.as_dtype, [*names, *wider])))


def accepted_dtypes(operand: Operand) -> tuple[DType, ...]:
    """The types of number that can be given for an operand. The first is the usual one."""
    if operand.slot.kind == "addr":
        short = (UINT32, INT32) * (operand.space == "shared" or not operand.takes_pointer)
        return short + (UINT64, ir.INT64) * operand.takes_pointer
    if operand.slot.kind == "imm":
        return tuple(map(ir.as_dtype, ("int32", *INTEGER_NAMES)))
    if operand.type == "pred":
        return (UINT32, INT32, BOOL) if operand.is_result else (BOOL,)
    return _dtypes(operand.type, operand.slot.widens)


def constraint(dtype: DType) -> str:
    """The letter that asks for a register of this type. There are none of 8 bits."""
    if dtype.is_float and dtype.bits > 16:
        return "f" if dtype.bits == 32 else "d"
    return "r" if dtype.is_bool else {8: "h", 16: "h", 32: "r", 64: "l", 128: "q"}[dtype.bits]
