"""The CUDA helper that wraps one form of an instruction."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from tirx import ir
from tirx.backend.c_expressions import C_TYPES, short_name
from tirx.backend.cuda.ptx.entry import InstructionEntry, Tokens
from tirx.backend.cuda.ptx.form import Form, Operand
from tirx.backend.cuda.ptx.registers import accepted_dtypes, constraint, type_bits
from tirx.ir import DType

CUDA_TYPES = C_TYPES | {
    "float16": "half",
    "bfloat16": "nv_bfloat16",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float8_e8m0fnu": "__nv_fp8_e8m0",
    "float6_e2m3fn": "__nv_fp6_e2m3",
    "float6_e3m2fn": "__nv_fp6_e3m2",
    "float4_e2m1fn": "__nv_fp4_e2m1",
    "uint128": "unsigned __int128",
    "int128": "__int128",
}

Passed = DType | None  # None for a pointer


def usual_types(form: Form) -> list[Passed]:
    return [None if each.takes_pointer else accepted_dtypes(each)[0] for _, each in form.arguments]


def instruction_text(form: Form, places: Iterator[str]) -> str:
    """The instruction, with the next of `places` for each argument."""
    text = ""
    for operand in form.operands:
        slot = operand.slot
        part = slot.name if slot.kind == "text" else ", ".join(next(places) for _ in operand.names)
        part = f"[{part}]" if slot.kind == "addr" else f"{{{part}}}" if operand.lanes else part
        if slot.joins == "^":
            text = f"{text[:-1]}, {part}]"
        else:
            text += (slot.joins or ", " if text else " ") + part
    return form.opcode + text


class _Helper:
    """Gathers the parts of one `asm` statement, and the C++ around it."""

    def __init__(self, guarded: bool) -> None:
        self.guard = "@guard " * guarded
        self.constants: list[str] = []
        self.params: list[str] = []
        self.outputs: list[str] = []
        self.inputs: list[str] = []
        self.before: list[str] = []  # in the assembly
        self.after: list[str] = []
        self.setup: list[str] = []  # in C++
        self.finish: list[str] = []

    def output(self, name: str, dtype: DType, keeps_value: bool) -> str:
        self.params.append(f"{CUDA_TYPES[dtype]}& {name}")
        value = _as_register(name, dtype)
        if dtype.bits == 8:
            value = f"{name}_wide"
            self.setup.append(f"{_carrier(dtype)} {value}{f' = {name}' * keeps_value};")
            self.finish.append(f"{name} = {value};")
        self.outputs.append(f'"{"+" if keeps_value else "="}{constraint(dtype)}"({value})')
        return f"%{len(self.outputs) - 1}"

    def input(self, letter: str, value: str) -> str:
        self.inputs.append(f'"{letter}"({value})')
        return f"%<{len(self.inputs) - 1}>"  # numbered after the outputs, once those are known

    def number(self, name: str, dtype: DType) -> str:
        self.params.append(f"{CUDA_TYPES[dtype]} {name}")
        value = f"({_carrier(dtype)}){name}" if dtype.bits == 8 else _as_register(name, dtype)
        return self.input(constraint(dtype), value)

    def pointer(self, name: str, operand: Operand) -> str:
        self.params.append(f"const void* {name}")
        if operand.space not in ("shared", "local"):
            return self.input("l", name)
        value = f"__cvta_generic_to_{operand.space}({name})"
        is_short = operand.space == "shared" and (operand.slot.kind, operand.type) != (
            "pointer",
            "u64",
        )
        return self.input("r", f"(unsigned){value}") if is_short else self.input("l", value)

    def argument(self, name: str, operand: Operand, dtype: Passed) -> str:
        """Declare an argument, and give what stands for it in the instruction."""
        if operand.slot.kind == "imm":
            self.constants.append(f"int __{name}")
            return self.input("n", f"__{name}")
        if dtype is None:
            return self.pointer(f"__{name}", operand)
        if operand.is_result:
            place = self.output(f"__{name}", dtype, bool(self.guard) or operand.slot.rw == "rw")
        else:
            place = self.number(f"__{name}", dtype)
        # No constraint gives a predicate or an 8-bit register, so those are made on the spot.
        if operand.type == "pred":
            kind, into, out = "pred", "setp.ne.b32 {0}, {1}, 0;", "selp.b32 {1}, 1, 0, {0};"
        elif (
            operand.slot.kind == "reg" and type_bits(operand.type) == 8 and not operand.slot.widens
        ):
            kind, into, out = "b8", "cvt.u8.u16 {0}, {1};", "cvt.u16.u8 {1}, {0};"
        else:
            return place
        held = f"{kind}_{name}"
        self.before.append(f".reg .{kind} {held};")
        if "r" in operand.slot.rw:
            self.before.append(into.format(held, place))
        if operand.is_result:
            self.after.append(self.guard + out.format(held, place))
        return held

    def source(self, name: str, instruction: str, touches_memory: bool) -> str:
        lines = [*self.before, f"{self.guard}{instruction};", *self.after]
        if len(lines) > 1:
            lines = ["{", *(f"  {line}" for line in lines), "}"]
        text = '\\n"\n               "'.join(lines)
        text = re.sub(r"%<(\d+)>", lambda found: f"%{int(found[1]) + len(self.outputs)}", text)
        lists = [", ".join(self.outputs), ", ".join(self.inputs), *['"memory"'] * touches_memory]
        constraints = " ".join(f": {each}".strip() for each in lists)
        params = f"\n{_wrapped(', '.join(self.params), 4)}" if self.params else ""
        return "\n".join(
            [
                *[f"template <{', '.join(self.constants)}>"] * bool(self.constants),
                f"__forceinline__ __device__ void {name}({params}) {{",
                *(f"  {line}" for line in self.setup),
                f'  asm volatile("{text}"',
                f"{_wrapped(constraints, 15)});",
                *(f"  {line}" for line in self.finish),
                "}",
            ]
        )


def _wrapped(text: str, indent: int) -> str:
    """Lines that break only after commas."""
    pad, glued = " " * indent, re.sub(r"(?<!,) ", "\0", text)
    lines = textwrap.fill(
        glued, 96, initial_indent=pad, subsequent_indent=pad, break_long_words=False
    )
    return lines.replace("\0", " ")


def _carrier(dtype: DType) -> str:
    return "unsigned" if dtype.is_bool else "unsigned short" if dtype.is_unsigned else "short"


def _as_register(name: str, dtype: DType) -> str:
    is_struct = dtype.is_float and dtype.bits == 16
    return f"reinterpret_cast<unsigned short&>({name})" if is_struct else name


def render_variant(
    entry: InstructionEntry,
    tokens: Tokens,
    dtypes: Sequence[Passed] | None = None,
    *,
    guarded: bool = False,
) -> tuple[str, str, str]:
    """The opcode, the helper's name and its source. Constant operands are template arguments.

    `dtypes` are the arguments' IR types. A `guarded` helper takes a predicate last.
    """
    form = Form(entry, tokens)
    usual = usual_types(form)
    dtypes = usual if dtypes is None else list(dtypes)
    # Helpers with the same name differ in their parameters, so C++ tells them apart.
    unusual = (given for given, normal in zip(dtypes, usual, strict=True) if given is not normal)
    suffixes = dict.fromkeys(short_name(each) if each else "ptr" for each in unusual)
    words = [entry.name, *filter(None, tokens), *suffixes, *["if"] * guarded]
    name = "tvm_builtin_ptx_" + re.sub(r"[\W_]+", "_", "_".join(words))

    helper = _Helper(guarded)
    places = [helper.argument(*each, ty) for each, ty in zip(form.arguments, dtypes, strict=True)]
    if guarded:
        condition = helper.number("__pred", ir.BOOL)
        helper.before += [".reg .pred guard;", f"setp.ne.b32 guard, {condition}, 0;"]
    instruction = instruction_text(form, iter(places))
    return form.opcode, name, helper.source(name, instruction, form.touches_memory)
