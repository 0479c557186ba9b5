"""Reads a source file as Python does, and says why if Python would refuse it."""

import codecs
import os
from importlib.util import decode_source
from pathlib import Path

from tirx.diagnostics.diagnostic import TirxError, error
from tirx.diagnostics.location import Location, whole_line
from tirx.diagnostics.source import remember

_SAVE = "save the file as UTF-8"


def read_source(path: str) -> str:
    """A file's text, with every line end a newline."""
    try:
        data = Path(path).read_bytes()
    except OSError as problem:
        raise error("no-file", f"cannot read `{path}`: {problem.strerror}") from None
    # Python's compiler does this before it looks for a coding line; `decode_source` does it after.
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        if b"\0" not in data:
            return decode_source(data)
        cause = None
    except (SyntaxError, UnicodeError, LookupError) as problem:
        cause = problem.__context__ if isinstance(problem.__context__, UnicodeError) else problem
    raise _refusal(os.path.abspath(path), data.removeprefix(codecs.BOM_UTF8), cause)


def _refusal(path: str, data: bytes, cause: BaseException | None) -> TirxError:
    """`cause` is what decoding raised, or None for a NUL byte."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:2]:
        message = "this file is saved as UTF-16 or UTF-32, which Python cannot read"
        return error("syntax-error", message, Location(path, 1, 1, 1, 1), help=_SAVE)
    remember(path, data.decode(errors="replace"))  # for the code frame
    if cause is None:
        where = _byte_location(path, data, data.index(0))
        return error("syntax-error", "Python cannot read a NUL byte", where, help="delete it")
    if isinstance(cause, UnicodeDecodeError):
        at = data.find(cause.object) + cause.start  # it may have decoded only one line
        encoding = "UTF-8" if cause.encoding == "utf-8" else "the encoding in the coding line"
        message = f"the byte {data[at]:#04x} is not valid in {encoding}"
        hint = f"{_SAVE}, or begin it with a line that names its encoding, as `# coding: cp1252`"
        return error("syntax-error", message, _byte_location(path, data, at), help=hint)
    where = whole_line(path, 1 if b"coding" in data.partition(b"\n")[0] else 2)
    reason = str(cause).partition(";")[0]  # the rest is advice for the caller of a codec
    if reason == "encoding problem: utf-8":
        reason = "the file has a UTF-8 byte order mark, so only `utf-8` is allowed"
    message = f"Python cannot use this coding line: {reason}"
    return error("syntax-error", message, where, help=f"delete the line and {_SAVE}")


def _byte_location(path: str, data: bytes, offset: int) -> Location:
    *above, start = data[:offset].decode(errors="replace").split("\n")
    line, column = len(above) + 1, len(start) + 1
    return Location(path, line, column, line, column + 1)
