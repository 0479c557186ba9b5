"""Makes a shared library for Linux, with no compiler, whose functions are Python's.

Each function is a jump through a table, and the table is filled in once the library is loaded.
"""

import atexit
import ctypes
import os
import platform
import struct
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

_PAGE, _SLOT = 1 << 16, 8  # bytes: the largest page, and one jump or one pointer
_TABLE = "tirx_function_table"
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_EXECUTE, _WRITE, _READ = 1, 2, 4
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _SONAME = 1, 4, 5, 6, 10, 11, 14
_GLOBAL_OBJECT, _GLOBAL_FUNCTION = 0x11, 0x12
_HEADER, _SEGMENT, _SYMBOL = (
    struct.Struct(f) for f in ("<16sHHIQQQIHHHHHH", "<IIQQQQQQ", "<IBBHQQ")
)

# ELF's number for each processor, and its jump to the pointer that is some bytes further on.
_PROCESSORS: dict[str, tuple[int, Callable[[int], bytes]]] = {
    "x86_64": (62, lambda ahead: struct.pack("<2si2x", b"\xff\x25", ahead - 6)),  # jmp *slot
    "aarch64": (183, lambda ahead: struct.pack("<II", 0x58000010 | ahead << 3, 0xD61F0200)),
}


def is_possible() -> bool:
    return sys.platform == "linux" and platform.machine() in _PROCESSORS


def is_loaded(soname: str) -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL(soname, os.RTLD_NOLOAD))
    return False


def image(soname: str, functions: Sequence[str], needed: Sequence[str], processor: str) -> bytes:
    """The first page has the symbols and the jumps, and the second the table."""
    machine, jump = _PROCESSORS[processor]
    strings = bytearray(1)

    def string(text: str) -> int:
        strings.extend(os.fsencode(text) + b"\0")
        return len(strings) - len(os.fsencode(text)) - 1

    code_at = _HEADER.size + 4 * _SEGMENT.size
    code = jump(_PAGE - code_at) * len(functions)
    symbols = bytes(_SYMBOL.size) + _SYMBOL.pack(string(_TABLE), _GLOBAL_OBJECT, 0, 1, _PAGE, 0)
    for number, name in enumerate(functions):
        symbols += _SYMBOL.pack(string(name), _GLOBAL_FUNCTION, 0, 1, code_at + number * _SLOT, 0)
    total = len(functions) + 2
    # One bucket, whose chain runs from the last symbol to the first.
    hashes = struct.pack(f"<{total + 3}I", 1, total, total - 1, 0, *range(total - 1))
    entries = [(_SONAME, string(soname)), *((_NEEDED, string(each)) for each in needed)]
    symbols_at = code_at + len(code)
    hashes_at = symbols_at + len(symbols)
    entries += [(_SYMTAB, symbols_at), (_SYMENT, _SYMBOL.size), (_HASH, hashes_at)]
    entries += [(_STRTAB, hashes_at + len(hashes)), (_STRSZ, len(strings)), (0, 0)]
    dynamic = b"".join(struct.pack("<qQ", *entry) for entry in entries)
    table = bytes(_SLOT * len(functions))

    def segment(kind: int, flags: int, start: int, size: int, alignment: int) -> bytes:
        return _SEGMENT.pack(kind, flags, start, start, start, size, size, alignment)

    sizes = _HEADER.size, _SEGMENT.size, 4, 0, 0, 0
    first = b"".join(
        [
            _HEADER.pack(b"\x7fELF\2\1\1", 3, machine, 1, 0, _HEADER.size, 0, 0, *sizes),
            segment(_LOAD, _READ | _EXECUTE, 0, _PAGE, _PAGE),
            segment(_LOAD, _READ | _WRITE, _PAGE, len(table) + len(dynamic), _PAGE),
            segment(_DYNAMIC, _READ | _WRITE, _PAGE + len(table), len(dynamic), 8),
            segment(_STACK, _READ | _WRITE, 0, 0, 16),
            *(code, symbols, hashes, strings),
        ]
    )
    return first.ljust(_PAGE, b"\0") + table + dynamic


def load(soname: str, functions: Mapping[str, Any], needed: Sequence[str] = ()) -> ctypes.CDLL:
    """From then on, whatever asks for `soname` gets this.

    The libraries in `needed` that are not loaded yet look for their symbols in the earlier ones.
    """
    with tempfile.NamedTemporaryFile(suffix=f"-{soname}") as file:
        file.write(image(soname, list(functions), needed, platform.machine()))
        file.flush()
        library = ctypes.CDLL(file.name, os.RTLD_LOCAL | os.RTLD_DEEPBIND)
    table = (ctypes.c_void_p * len(functions)).in_dll(library, _TABLE)
    table[:] = [ctypes.cast(each, ctypes.c_void_p).value for each in functions.values()]

    @atexit.register
    def disconnect() -> None:
        """C++ destructors run after Python has gone, so they get a function that only gives 0."""
        table[:] = [ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value] * len(table)

    return library
