"""Tells a file's dialect from its imports, and those of its helper modules. Nothing is run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tirx.diagnostics import TirxError
from tirx.diagnostics.files import read_source
from tirx.script.dialects.projects import files_of, is_installed, version_of


@dataclass(frozen=True)
class Dialect:
    """`engine` builds the file; `fallback`, if it is installed, builds what that lacks."""

    engine: str
    fallback: Dialect | None = None

    @property
    def is_native(self) -> bool:
        """Whether our compiler builds it, so that `tvm` and `tvm_tirx` mean `tirx` in it."""
        return self.engine == "tirx"


NATIVE = Dialect("tirx")  # also classic TVM, which no current TVM has
APACHE_TVM = Dialect("tvm")
REFERENCE = Dialect("tvm_tirx")
REFERENCE_LANGUAGE = Dialect("tirx", fallback=REFERENCE)

# The text may be half typed, so imports are picked out of it one at a time.
_IMPORT = re.compile(
    r"^[ \t]*(from[ \t]+[\w.]+[ \t]+import[ \t]*(?:\([^)]*\)|[^\n#;]*)|import[ \t]+[^\n#;]*)", re.M
)
_STRING_OR_COMMENT = re.compile(
    r"""#.*|(?s:'''.*?(?:'''|\Z)|\"\"\".*?(?:\"\"\"|\Z))"""
    r"""|'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
)
_NEXT_DEFINITION = re.compile(r"\n(@|def |class )")
_CURRENT_TVM = re.compile(r"(?<![\w.])(tvm\.(script\.)?(tirx|s_tir)|tvm\.backend|tirx_kernels)\b")
_MOST_HELPERS = 200


def dialect_of(path: str, text: str) -> Dialect:
    """The nearest module that names a dialect decides."""
    folder = Path(path).parent
    queue, seen = [(Path(path), _summary(text))], {Path(path)}
    for file, (dialect, imported) in queue:
        if dialect:
            return dialect
        for helper in (each for name in imported for each in files_of(name, file, folder)):
            if helper not in seen and len(seen) < _MOST_HELPERS:
                seen.add(helper)
                with suppress(OSError, TirxError):
                    found, its_imports = _summary_of(helper, version_of(str(helper)))
                    # An installed library is looked into, but not followed further.
                    queue.append((helper, (found, () if is_installed(helper) else its_imports)))
    return NATIVE


@lru_cache(maxsize=512)
def _summary_of(file: Path, version: object) -> tuple[Dialect | None, tuple[str, ...]]:
    return _summary(read_source(str(file)))


@lru_cache(maxsize=8)
def _summary(text: str) -> tuple[Dialect | None, tuple[str, ...]]:
    """The dialect that a text itself names, if it does, and all that it imports."""
    names = tuple(_imported_names(_through_imports(text)))
    packages = {name.partition(".")[0] for name in names}
    if any(map(_CURRENT_TVM.match, names)):
        return APACHE_TVM, names
    if "tvm" in packages and _CURRENT_TVM.search(_code(text)):
        return APACHE_TVM, names
    if "tvm_tirx" in packages:
        return REFERENCE_LANGUAGE, names
    return (NATIVE if "tvm.script.tir" in names else None), names


def _code(text: str) -> str:
    return _STRING_OR_COMMENT.sub("", text).replace("\\\n", " ")


def _through_imports(text: str) -> str:
    """As far as the definition after its last import. Most of a long file need not be scanned."""
    after = _NEXT_DEFINITION.search(text, max(text.rfind("import"), 0))
    return text[: after.start()] if after else text


def _imported_names(text: str) -> Iterator[str]:
    """In full: `from a import b` gives "a.b"."""
    for statement in _IMPORT.findall(_code(text)):
        with suppress(SyntaxError, ValueError):
            match ast.parse(statement).body[0]:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(module=module, names=aliases, level=level):
                    prefix = "." * level + (f"{module}." if module else "")
                    yield from (prefix + alias.name for alias in aliases)


def relative_levels(text: str) -> int:
    """How many packages up its relative imports go."""
    return max((len(name) - len(name.lstrip(".")) for name in _summary(text)[1]), default=0)


def import_line(text: str) -> int:
    """The line to blame if a file's engine cannot be used."""
    text = _through_imports(text)
    own = re.search(r"^[ \t]*(from|import)[ \t]+(tvm|tirx_kernels)", text, re.M)
    found = own or _IMPORT.search(text)
    return text.count("\n", 0, found.start()) + 1 if found else 1
