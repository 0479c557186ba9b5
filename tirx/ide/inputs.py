"""The files that a build reads: helper modules, and any data that its kernels depend on."""

import builtins
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tirx
from tirx.script.dialects import helpers
from tirx.script.dialects.projects import is_installed, version_of

_NOT_INPUTS = ("/proc/", "/sys/", "/dev/", os.path.dirname(tirx.__file__) + os.sep)


@contextmanager
def watching(main: str, versions: dict[str, object]) -> Iterator[None]:
    """Notes the version of each file that is opened for reading inside, other than `main`."""
    usual = io.open

    def open_(file: Any, mode: str = "r", *args: Any, **keywords: Any) -> Any:
        if isinstance(file, str | os.PathLike) and "r" in mode:
            path = os.path.abspath(os.fsdecode(file))
            if not (path == main or path.startswith(_NOT_INPUTS) or is_installed(Path(path))):
                versions.setdefault(path, version_of(path))
        return usual(file, mode, *args, **keywords)

    builtins.open = io.open = open_
    try:
        yield
    finally:
        builtins.open = io.open = usual
        versions.update(helpers.staying)


def have_changed(versions: Mapping[str, object]) -> bool:
    return any(version_of(path) != version for path, version in versions.items())
