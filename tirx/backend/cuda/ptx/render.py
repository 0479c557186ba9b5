"""The CUDA helper that wraps one form of an instruction."""

import re
from collections.abc import Sequence

from tirx import ir
from tirx.backend.c_expressions import C_TYPES, short_name
from tirx.backend.cuda.ptx.entry import InstructionEntry, Tokens
from tirx.backend.cuda.ptx.forms import Form
from tirx.backend.cuda.ptx.registers import accepted_dtypes, constraint

CUDA_TYPES = C_TYPES | {"float16": "half", "bfloat16": "nv_bfloat16"}


def render_variant(
    entry: InstructionEntry, tokens: Tokens, dtypes: Sequence[ir.DType] | None = None
) -> tuple[str, str, str]:
    """The opcode, the helper's name and its source. `dtypes` are the operands' IR types."""
    form = Form(entry, tokens)
    usual = [accepted_dtypes(ptx_type)[0] for ptx_type in form.operand_types]
    dtypes = list(dtypes or usual)
    words = [
        entry.name,
        *filter(None, tokens),
        *(map(short_name, dtypes) if dtypes != usual else ()),
    ]
    helper = "tvm_builtin_ptx_" + re.sub(r"\W+", "_", "_".join(words))

    params: list[str] = []
    outputs: list[str] = []
    inputs: list[str] = []
    for operand, dtype in zip(entry.operands, dtypes, strict=True):
        written, value = operand.rw == "w", f"__{operand.name}"
        params.append(f"{CUDA_TYPES[dtype]}{'&' * written} {value}")
        if dtype.is_float and dtype.bits == 16:  # a struct, which no register can hold
            value = f"reinterpret_cast<unsigned short&>({value})"
        (outputs if written else inputs).append(f'"{"=" * written}{constraint(dtype)}"({value})')
    # Inline assembly numbers the outputs first, wherever they come in the instruction.
    order = sorted(entry.operands, key=lambda operand: operand.rw != "w")
    places = ", ".join(f"%{order.index(operand)}" for operand in entry.operands)
    source = (
        f"__forceinline__ __device__ void {helper}(\n"
        f"    {', '.join(params)}) {{\n"
        f'  asm volatile("{form.opcode} {places};"\n'
        f"               : {', '.join(outputs)} : {', '.join(inputs)});\n"
        "}"
    )
    return form.opcode, helper, source
