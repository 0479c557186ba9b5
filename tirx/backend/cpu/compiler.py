"""Builds C into a shared library, through a disk cache that any number of processes can share."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

from tirx.diagnostics import error

_FLAGS = ["-std=c11", "-O3", "-shared", "-fPIC", "-w", "-fno-math-errno", "-fno-strict-aliasing"]
_FLAGS += ["-fwrapv", "-ffp-contract=off"]  # in the IR, integers wrap and each float step rounds
_FLAGS += ["-fno-trapping-math"]  # or else no loop with `a if c else b` of floats is vectorised
# GCC forgets `restrict` inside a parallel loop, so it has to test each pair of pointers.
_OPTIONAL_FLAGS = ("-fopenmp", "-march=native", "--param=vect-max-version-for-alias-checks=200")
_CACHE_FORMAT = "v1"  # an entry is `<key>.so`, followed in the same file by its SHA-256


def find_compiler() -> tuple[str, ...] | None:
    """The command in `$CC`, or else the first of the usual compilers on the path."""
    chosen = shlex.split(os.environ.get("CC", ""))
    for name, *arguments in [chosen] if chosen else [["cc"], ["gcc"], ["clang"]]:
        if path := shutil.which(name):
            return (path, *arguments)
    return None


def cache_folder() -> Path:
    home = os.environ.get("TIRX_CACHE_DIR") or platformdirs.user_cache_dir("tirx")
    return Path(home, "cpu", _CACHE_FORMAT)


def load_library(source: str) -> ctypes.CDLL:
    if (compiler := find_compiler()) is None:
        hint = 'install gcc or clang, or name one in `CC`; `device="sim"` needs none'
        raise error("no-compiler", "running on the CPU needs a C compiler", help=hint)
    recipe = source, _FLAGS, _OPTIONAL_FLAGS, compiler, _identity(compiler)
    key = hashlib.sha256(repr(recipe).encode()).hexdigest()
    entry = cache_folder() / f"{key[:32]}.so"
    try:
        if not _is_whole(entry):
            entry.parent.mkdir(parents=True, exist_ok=True)
            # Renaming is atomic, so nobody sees half an entry, and racing writers both succeed.
            with tempfile.TemporaryDirectory(dir=entry.parent) as scratch:
                _build(compiler, source, Path(scratch)).replace(entry)
        return ctypes.CDLL(str(entry))
    except OSError:  # the cache is read-only or full
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            return ctypes.CDLL(str(_build(compiler, source, Path(scratch))))


def _is_whole(entry: Path) -> bool:
    """Loading a damaged library can crash the process, so it is checked first."""
    data = entry.read_bytes() if entry.exists() else b""
    return hashlib.sha256(data[:-32]).digest() == data[-32:]


@cache
def _identity(compiler: tuple[str, ...]) -> str:
    """The compiler's version and this processor's features: machines can share a home folder."""
    command = [*compiler, "-march=native", "-dM", "-E", "-x", "c", os.devnull]
    macros = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return f"{platform.machine()} {os.stat(compiler[0]).st_mtime} {sorted(macros.splitlines())}"


def _build(compiler: tuple[str, ...], source: str, folder: Path) -> Path:
    (folder / "kernel.c").write_text(source, encoding="utf-8")
    # Apple's compiler has no OpenMP; parallel loops are then serial.
    for optional in (_OPTIONAL_FLAGS, _OPTIONAL_FLAGS[1:], ()):
        command = [*compiler, *_FLAGS, *optional, "kernel.c", "-o", "kernel.so", "-lm"]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if done.returncode == 0:
            library = folder / "kernel.so"
            data = library.read_bytes()
            library.write_bytes(data + hashlib.sha256(data).digest())
            return library
    log = done.stderr.decode(errors="replace").strip()
    raise error("compiler-error", f"`{compiler[0]}` could not build the generated C:\n{log}")
