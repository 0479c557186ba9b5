"""Tells legal PTX that is too new for the installed NVRTC from PTX that is wrong."""

import re
from collections.abc import Iterator, Mapping

from tirx.backend.cuda.ptx.targets import OLDEST_ISA, cuda_version
from tirx.diagnostics import Diagnostic, Location

_OPCODE = re.compile(r"(?:^|[{;])\s*(?:@!?%?\w+\s+)?([a-z][\w.:]*)(?=[\s;])")
_VERSION = re.compile(r"^\.version (\d+)\.(\d+)", re.MULTILINE)


def too_new(ptx: str, origins: Mapping[int, Location | None]) -> Iterator[Diagnostic]:
    """An error for each instruction that is newer than the NVRTC that wrote `ptx`."""
    from tirx.backend.cuda.ptx.lookup import known_forms  # the table is built on first use

    installed = tuple(map(int, found.groups())) if (found := _VERSION.search(ptx)) else OLDEST_ISA
    for number, line in enumerate(ptx.split("\n"), 1):
        for opcode in _OPCODE.findall(line):
            needed = min((form.isa_version for form in known_forms(opcode)), default=OLDEST_ISA)
            if needed > installed:
                release = cuda_version(needed)
                message = f"`{opcode}` needs NVRTC {release} (PTX {needed[0]}.{needed[1]}) or later"
                message += f", and {cuda_version(installed)} is installed"
                hint = f'upgrade it with `pip install "nvidia-cuda-nvrtc>={release}"`'
                yield Diagnostic("no-nvrtc", message, origins.get(number), help=hint)
