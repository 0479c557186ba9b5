"""Reads a source file as people really save them."""

import io
import tokenize
from pathlib import Path

from tirx.diagnostics.diagnostic import error
from tirx.diagnostics.location import Location
from tirx.diagnostics.source import normalize


def read_source(path: str) -> str:
    """A file's text. It is decoded as Python would, and also if it is UTF-16 or Windows-1252."""
    try:
        data = Path(path).read_bytes()
    except OSError as problem:
        raise error("no-file", f"cannot read `{path}`: {problem.strerror}") from None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        encodings = ["utf-32" if data.startswith(b"\xff\xfe\0\0") else "utf-16"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data.startswith(b"\0") else "utf-16-le"]
    else:
        head = io.BytesIO(data.replace(b"\r", b"\n", 2) if b"\n" not in data else data)
        try:
            encodings = [tokenize.detect_encoding(head.readline)[0], "cp1252"]
        except SyntaxError:
            encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return normalize(data.decode(encoding))
        except (UnicodeError, LookupError):
            continue
    where = Location(path, 1, 1, 1, 1)
    raise error(
        "syntax-error", "the file's encoding is not recognised", where, help="save it as UTF-8"
    )
