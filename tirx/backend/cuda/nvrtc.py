"""Compiles CUDA C++ with NVRTC from its wheel: no GPU, driver or toolkit is needed."""

import ctypes
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tirx.arith import evaluate
from tirx.backend.cuda import wheels
from tirx.backend.cuda.ptx.versions import too_new
from tirx.diagnostics import Location, TirxError, error
from tirx.ir import Expr, Target
from tirx.printer import Printed

_FILE = "kernel.cu"
_LOC = re.compile(r"\s*\.loc\s+(\d+) (\d+) (\d+)(?:.*inlined_at (\d+) (\d+) (\d+))?")
# NVRTC 13.0 refuses a bound on threads beside an exact block size. Later versions drop the bound.
_BOUNDED_TWICE = re.compile(r"(__block_size__\([\d, ()]*\) __launch_bounds__\()\d+")
_LIBRARY_CONSTANT = re.compile(r"\.global .* (_ZN\w+)")  # in a namespace of NVIDIA's headers


@dataclass(frozen=True)
class Resources:
    """What one kernel uses."""

    kernel: str
    registers: int
    shared_bytes: int  # for each block, with the dynamic part if that is known
    spilled_bytes: int
    local_bytes: int  # for each thread: its arrays that are not in registers, and its spills
    dynamic_bytes: int | None = 0  # of shared memory; None if the arguments decide it

    def launched_with(self, dynamic_bytes: Expr | None) -> "Resources":
        if dynamic_bytes is None:
            return self
        size = evaluate(dynamic_bytes, {})
        return replace(self, shared_bytes=self.shared_bytes + (size or 0), dynamic_bytes=size)

    def __str__(self) -> str:
        shared = f"{self.shared_bytes:,} B of shared memory"
        if self.dynamic_bytes is None:
            shared += " and a dynamic part"
        elif self.dynamic_bytes:
            shared += f" ({self.dynamic_bytes:,} dynamic)"
        local = f"{self.local_bytes:,} B of local memory, {self.spilled_bytes:,} B spilled"
        return f"{self.registers} registers, {shared}, {local}"


@dataclass(frozen=True)
class CudaDialect:
    """What one compiler's CUDA needs of NVRTC: options, and headers by their names."""

    flags: tuple[str, ...] = ()
    headers: tuple[tuple[str, str], ...] = ()


# Our passes decide which products are fused with a sum, so that every device rounds alike.
OURS = CudaDialect(("--fmad=false",))


@dataclass(frozen=True)
class Binary:
    ptx: str
    cubin: bytes
    log: str

    @property
    def resources(self) -> list[Resources]:
        def figure(pattern: str, report: str) -> int:
            return int(found[1]) if (found := re.search(pattern, report)) else 0

        patterns = (
            r"Used (\d+) registers",
            r"(\d+) bytes smem",
            r"(\d+) bytes spill stores",
            r"(\d+) bytes stack frame",
        )
        return [
            Resources(report.partition("'")[0], *(figure(p, report) for p in patterns))
            for report in self.log.split("Compiling entry function '")[1:]
        ]


def compile_cuda(
    source: Printed, target: Target, dialect: CudaDialect = OURS, *, may_alias: bool = False
) -> Binary:
    """Compile all the way to a CUBIN: stopping at PTX would accept any inline assembly."""
    flags = ("--use_fast_math",) * target.fast_math + ("-D__restrict__=",) * may_alias
    flags += ("--device-int128",) * ("int128" in source.text) + dialect.flags
    text = _BOUNDED_TWICE.sub(r"\g<1>0", source.text) + "\n"
    binary = _compile(text, (f"-arch={target.arch}", *flags), dialect.headers)
    if binary.cubin:
        return binary
    is_unknown = "gpu-architecture" in binary.log
    refused = re.findall(r"ptxas .*line (\d+); (?:error|fatal)\s*: (.*)", binary.log)
    if refused or is_unknown:
        # The assembler cites lines of PTX, which a compilation that stops before it gives us.
        virtual = ("sm_100a" if is_unknown else target.arch).replace("sm_", "-arch=compute_")
        ptx = _compile(text, (virtual, *flags), dialect.headers).ptx
        origins = ptx_origins(ptx, source)
        if newer := dict.fromkeys(too_new(ptx, origins)):
            raise TirxError(*newer)
        if is_unknown:
            raise error("bad-target", f"this NVRTC cannot compile for `{target.arch}`")
        found = (
            error("ptx-assembler", f"ptxas refused this: {reason.strip()}", origins.get(int(line)))
            for line, reason in refused
        )
        raise TirxError(*dict.fromkeys(each.diagnostics[0] for each in found))
    raise _compile_error(source, binary.log)


@lru_cache(maxsize=64)
def _compile(
    text: str, flags: tuple[str, ...], headers: tuple[tuple[str, str], ...] = ()
) -> Binary:
    nvrtc, program = _library(), ctypes.c_void_p()
    names, texts = (_strings([header[at] for header in headers]) for at in (0, 1))
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), text.encode(), _FILE.encode(), len(headers), texts, names
    )

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        if size.value:
            getattr(nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    # With a driver present, NVRTC's own cache would swallow the assembler's report.
    options = [*flags, "-std=c++17", "-lineinfo", "--ptxas-options=-v", "--no-cache", "-w"]
    try:
        if headers or "#include" in text:
            options += [f"-I{folder}" for folder in wheels.include_folders()]
        has_failed = nvrtc.nvrtcCompileProgram(program, len(options), _strings(options))
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if has_failed:
            return Binary("", b"", log)
        return Binary(fetch("PTX").rstrip(b"\0").decode(errors="replace"), fetch("CUBIN"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@cache
def _library() -> ctypes.CDLL:
    path = wheels.nvrtc_library()
    for builtins in path.parent.glob("*nvrtc-builtins*13*"):  # which it asks the loader for by name
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def _strings(texts: list[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def _compile_error(source: Printed, log: str) -> TirxError:
    """Put NVRTC's complaint on the Python line that the CUDA line came from."""
    problems = [line for line in log.splitlines() if "error" in line] or [log.strip()]
    if found := re.match(rf"{_FILE}\((\d+)\)", problems[0]):
        line = min(int(found[1]), len(source.lines)) - 1
    else:
        marker = "__shared__" if "shared data" in problems[0] else "__global__"
        line = next((at for at, text in enumerate(source.lines) if marker in text), 0)
    code = "launch-limit" if "shared data" in problems[0] else "compiler-error"
    origin = source.origins[min(line, len(source.origins) - 1)]
    shown = f"the CUDA line is `{source.lines[line].strip()}`" if found else ""
    reason = problems[0].partition("error")[2].lstrip(" :") or problems[0]
    return error(code, f"NVRTC refused this: {reason}", origin, help=shown)


def ptx_origins(ptx: str, source: Printed) -> dict[int, Location | None]:
    """The Python origin of each line of PTX, by its number."""
    files = re.findall(r'\.file\s+(\d+) "([^"]*)"', ptx)
    ours = next((number for number, path in files if path.endswith(_FILE)), "1")
    callers: dict[tuple[str, ...], Location | None] = {}
    origins, origin = {}, None
    for number, text in enumerate(ptx.split("\n"), 1):
        if found := _LOC.match(text):
            here, caller = found.groups()[:3], found.groups()[3:]
            if caller[0]:  # a helper's lines belong to whatever called it
                origin = callers[here] = callers.get(caller)
            elif here[0] == ours and 0 < int(here[1]) <= len(source.origins):
                origin = callers[here] = source.origins[int(here[1]) - 1]
        elif text.startswith((".visible", ".entry", ".func")):
            origin = None
        origins[number] = origin
    return origins


def ptx_listing(binary: Binary, source: Printed) -> Printed:
    """The PTX without its debugging directives, with the Python origin of each line."""
    origins, listing = ptx_origins(binary.ptx, source), Printed([], [], [])
    for number, text in enumerate(binary.ptx.split("\t.file")[0].rstrip().split("\n"), 1):
        if _LOC.match(text) or text.rstrip().endswith(("// begin inline asm", "// end inline asm")):
            continue
        if (constant := _LIBRARY_CONSTANT.match(text)) and binary.ptx.count(constant[1]) == 1:
            continue
        if text.strip() or (listing.lines and listing.lines[-1]):
            listing.lines.append(re.sub(r"(?<=\S) *\t *", " ", text.rstrip()).expandtabs(2))
            listing.origins.append(origins[number] if text.strip(" \t}") else None)
    return listing


@lru_cache(maxsize=16)
def _disassemble(cubin: bytes) -> str:
    """The SASS of a CUBIN, with its lines of CUDA in comments."""
    tool = wheels.disassembler()
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        done = subprocess.run(
            [tool, "-c", "-gi", path], capture_output=True, text=True, check=False
        )
    if done.returncode:
        raise error("compiler-error", f"nvdisasm failed: {done.stderr.strip()}")
    return done.stdout


def sass_listing(binary: Binary, source: Printed) -> Printed:
    """The instructions and labels, with the Python origin of each."""
    listing, origin = Printed([], [], []), None
    for text in _disassemble(binary.cubin).splitlines():
        # Of the comments before an instruction, the last is for the outermost call.
        if place := re.fullmatch(rf'\s*//## File ".*{_FILE}", line (\d+)', text):
            origin = source.origins[min(int(place[1]), len(source.origins)) - 1]
        elif found := re.match(r"\s*/\*[0-9a-f]{4,}\*/\s*(.*?)\s*;", text):
            if found[1] != "NOP":  # which pads the end
                listing.lines.append(f"  {found[1]};")
                listing.origins.append(origin)
        elif re.fullmatch(r"(?!\.text)\S+:", text):
            listing.lines.append(text)
            listing.origins.append(None)
    return listing
