"""How each PTX type is held in the IR and passed to inline assembly."""

from tirx import ir


def accepted_dtypes(ptx_type: str) -> tuple[ir.DType, ...]:
    """The IR types that can be an operand of this type. The first is the usual one."""
    kind = ptx_type.rstrip("0123456789x")
    bits = int(ptx_type.removeprefix(kind).removesuffix("x2"))
    if ptx_type.endswith("x2"):
        names = [f"uint{2 * bits}"]
    elif kind in ("f", "bf"):
        # 16-bit floats also travel as their bits.
        names = ["uint16"] * (bits == 16) + [f"{kind.removesuffix('f')}float{bits}"]
    else:
        names = {"s": [f"int{bits}"], "u": [f"uint{bits}"]}[kind]
    return tuple(map(ir.as_dtype, names))


def constraint(dtype: ir.DType) -> str:
    """The letter that asks for a register of this type."""
    if dtype.is_float and dtype.bits > 16:
        return "f" if dtype.bits == 32 else "d"
    return {16: "h", 32: "r", 64: "l"}[dtype.bits]
