"""Source text, kept in `linecache` so that tracebacks and debuggers see what we see."""

import io
import linecache
import os

from tirx.diagnostics.ipython import ipython_shell


def normalize(text: str) -> str:
    """Drop a byte order mark and spell every line end as Python's compiler does."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def split_lines(text: str) -> list[str]:
    """Split at newlines only: `str.splitlines` also splits at form feeds, which Python does not."""
    return io.StringIO(text, newline="\n").readlines()


def remember(path: str, text: str) -> None:
    """Make `text` the source of `path`, whatever is on disk."""
    linecache.cache[path] = (len(text), None, split_lines(text), path)


def source_lines(path: str) -> list[str]:
    return linecache.getlines(path)


def source_line(path: str, line: int) -> str:
    return linecache.getline(path, line).rstrip("\n")


def display_path(path: str) -> str:
    """The path as its author knows it: a cell's name, or relative to the working folder."""
    shell = ipython_shell()
    if shell and (name := shell.compile.format_code_name(path)):
        return " ".join(name)
    return path.removeprefix(os.getcwd() + os.sep)
