"""Picks the helper functions, and their inline PTX, out of the CUDA that TVM generates."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from tirx.backend.cuda import nvrtc
from tirx.backend.cuda.nvrtc import Binary, CudaDialect
from tirx.backend.cuda.ptx.descriptions import Helper, constraints_in, helper_for
from tirx.backend.routines import c_functions
from tirx.diagnostics import Location, TirxError
from tirx.ir import Target
from tirx.printer import Printed
from tirx.sim.ptx.syntax import split_operands

_ASM = re.compile(r'\b(?:asm|__asm__)\b[\s\w]*\(((?:\s*"(?:\\.|[^"\\])*")+)')
_INSTRUCTION = re.compile(
    r"[\s{}]*(?:\w+:\s)?\s*(?:@!?%*\w+\s+)?([a-z][\w.:]*\w)(?:\s+(.*))?", re.S
)
_GLUE = ("setp", "selp", "mov", "cvt", "cvta", "bra")  # what a helper puts around its instruction

# What TVM's code takes from a toolkit's host headers, which NVRTC's wheels do not have.
_PRELUDE = """
#include <cuda/std/cstdint>
using cuda::std::int8_t, cuda::std::int16_t, cuda::std::int32_t, cuda::std::int64_t;
using cuda::std::uint8_t, cuda::std::uint16_t, cuda::std::uint32_t, cuda::std::uint64_t;
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
#define __asm__ asm
#define __volatile__ volatile
#define INFINITY __int_as_float(0x7f800000)
"""
DIALECT = CudaDialect(
    ("--pre-include=prelude.h", "-default-device", "--ptxas-options=--register-usage-level=10"),
    (("prelude.h", _PRELUDE), ("cuda.h", "\n"), ("cstdint", "\n")),
)


@dataclass(frozen=True)
class CudaFunction:
    name: str
    text: str
    start: int = 0  # its first line, from 0

    @cached_property
    def instructions(self) -> dict[str, int]:
        """The opcodes of its inline PTX, each with its number of operands."""
        pieces = (re.findall(r'"((?:\\.|[^"\\])*)"', each) for each in _ASM.findall(self.text))
        text = re.sub(r"\\[nt]", " ", ";".join(map("".join, pieces)))
        found = filter(None, map(_INSTRUCTION.fullmatch, text.split(";")))
        return {each[1]: len(split_operands(each[2] or "")) for each in found}

    @cached_property
    def opcodes(self) -> list[str]:
        """The one that it is there for comes first."""

        def is_glue(opcode: str) -> tuple[bool, bool]:
            head = opcode.partition(".")[0]
            return head in _GLUE, head not in self.name

        return sorted(self.instructions, key=is_glue)


def functions_in(lines: Sequence[str]) -> list[CudaFunction]:
    return [
        CudaFunction(name, "\n".join(lines[span.start : span.stop]), span.start)
        for name, span in c_functions(lines)
    ]


def calls_in(cuda: Printed) -> dict[str, list[Location | None]]:
    """For each name that a kernel calls, the origins of those calls."""
    calls: dict[str, list[Location | None]] = {}
    for line, origin in zip(cuda.lines, cuda.origins, strict=True):
        for name in re.findall(r"(\w+)\(", line) if origin else ():
            calls.setdefault(name, []).append(origin)
    return calls


def compile_generated(
    cuda: Printed, target: Target, dialect: CudaDialect, *, may_alias: bool = False
) -> Binary:
    """An error in a helper, such as one that the user wrote, is placed at its first call."""
    try:
        return nvrtc.compile_cuda(cuda, target, dialect, may_alias=may_alias)
    except TirxError:
        return nvrtc.compile_cuda(_with_helpers_placed(cuda), target, dialect, may_alias=may_alias)


def _with_helpers_placed(cuda: Printed) -> Printed:
    """The same text, where each helper's lines have the origin of its first call."""
    origins, calls = list(cuda.origins), calls_in(cuda)
    for function in (each for each in functions_in(cuda.lines) if each.name in calls):
        for at in range(function.text.count("\n") + 1):
            origins[function.start + at] = calls[function.name][0]
    return Printed(cuda.lines, origins, [])


def helpers_in(cuda: Printed) -> list[tuple[Helper, list[Location | None]]]:
    """In the order of their first calls. The text is TVM's, and the description our table's."""
    functions = {each.name: each for each in functions_in(cuda.lines) if each.opcodes}
    calls = calls_in(cuda)
    return [(_described(functions[name]), calls[name]) for name in calls if name in functions]


def _described(function: CudaFunction) -> Helper:
    from tirx.backend.cuda.ptx.lookup import resolve  # the table is built on first use

    opcode = function.opcodes[0]
    helper = Helper("", "An instruction that our table does not have.", "", [], "", [])
    with suppress(TirxError):
        helper = helper_for(resolve(opcode))
    return replace(
        helper, call=opcode, source=function.text, constraints=constraints_in(function.text)
    )
