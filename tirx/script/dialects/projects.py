"""Where a file's own modules are, judged from the folders around it. Nothing is run."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", ".git")
_SOURCE_FOLDERS = ("src", "python")
_STANDARD_LIBRARY = Path(os.__file__).parent  # `sysconfig` imports, and is asked during imports
_DEEPEST_GAP = 4  # folders between a file and a package, where nothing marks its project
_OURS = {"tirx", "tirx_jupyter", "tirx_lsp", "tvm", "tvm_ffi", "tvm_tirx"}
NOT_HELPERS = {*_OURS, "gt4py"} | sys.stdlib_module_names


@dataclass(frozen=True)
class Home:
    """A file's place in its project."""

    package: str = ""  # empty for a script
    first: tuple[Path, ...] = ()  # searched before what is installed: a package has only its root
    folders: tuple[Path, ...] = ()  # that it is in

    @cached_property
    def last(self) -> list[Path]:
        """Where the project's other modules may be, if they are not installed."""
        return list(dict.fromkeys(each for own in self.folders for each in _source_roots(own)))


def home_of(file: Path, levels: int = 0) -> Home:
    """`levels` is how many packages up the file's relative imports go."""
    # With symbolic links it has two folders. Its own is the one that is deeper in a package.
    real = file.resolve().parent
    beside = (*dict.fromkeys([file.parent, real] if file.is_symlink() else [real, file.parent]),)
    folder = max(beside, key=lambda each: len(each.relative_to(_package_root(each, 0)).parts))
    root = _package_root(folder, levels)
    package = ".".join(folder.relative_to(root).parts)
    if not package or package.partition(".")[0] in _OURS:  # as TVM names a folder of its tests
        return Home("", tuple(dict.fromkeys([real, file.parent])), beside)
    return Home(package, (root,), beside)


def _is_package(folder: Path) -> bool:
    return folder.name.isidentifier() and (folder / "__init__.py").is_file()


def _up_to_project(folder: Path) -> list[Path]:
    """It and the folders around it, as far as its project's, or else its outermost package's."""
    around = [folder, *folder.parents]
    for at, each in enumerate(around):
        if any((each / marker).exists() for marker in _MARKERS):
            return around[: at + 1]
    packages = [at for at, each in enumerate(around[:_DEEPEST_GAP]) if _is_package(each)]
    return around[: max(packages, default=-1) + 2]


def _source_roots(folder: Path) -> list[Path]:
    around = _up_to_project(folder)
    own = list(takewhile(lambda each: not _is_shared(each), around))
    return [*own, *(each / name for each in own[-1:] for name in _SOURCE_FOLDERS)]


def _is_shared(folder: Path) -> bool:
    """Whether anyone may put files there, as in `/tmp`. We guess no module from such a folder."""
    with suppress(OSError):
        return bool(folder.stat().st_mode & stat.S_ISVTX)
    return False


def _package_root(folder: Path, levels: int) -> Path:
    """A package needs no `__init__.py` if a relative import counts on it, or if it is in `src`."""
    root = folder
    while root != root.parent and "." not in root.name and (levels > 0 or _is_package(root)):
        root, levels = root.parent, levels - 1
    if root == folder:
        return root
    inside = _up_to_project(folder)[:-1]
    return inside[-1] if root in inside and inside[-1].name in _SOURCE_FOLDERS else root


def is_installed(file: Path) -> bool:
    """Whether it is a library's, which nobody edits. An editable install's files are not."""
    is_in_site = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
    return is_in_site or file.is_relative_to(_STANDARD_LIBRARY)


def may_hold_source(folder: str) -> bool:
    """By its name: whether a search of a project goes into it."""
    return folder[0] != "." and folder not in ("__pycache__", "node_modules", "site-packages")


def version_of(path: str) -> object:
    """Another value once the file has been written, made or deleted."""
    with suppress(OSError):
        status = os.stat(path)
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def files_of(name: str, importer: Path, folder: Path) -> Iterator[Path]:
    """The source files that importing `name` would run. `folder` is that of the main file."""
    parts = name.lstrip(".").split(".")
    for root in _roots(name, importer, folder):
        # With strings, as this is asked at every key and `Path` is slow.
        stems = (os.path.join(root, *parts[: depth + 1]) for depth in range(len(parts)))
        candidates = (file for s in stems for file in (f"{s}/__init__.py", f"{s}.py"))
        if files := list(filter(os.path.isfile, candidates)):
            yield from map(Path, files)
            return


def _roots(name: str, importer: Path, folder: Path) -> Iterator[Path | str]:
    top = name.partition(".")[0]
    if level := len(name) - len(name.lstrip(".")):
        for each in (importer.parent.resolve() / importer.name, importer.resolve()):
            yield from list(each.parents)[level - 1 : level]
    elif top not in NOT_HELPERS:
        homes = [home_of(each) for each in dict.fromkeys([importer, folder / importer.name])]
        yield from (root for home in homes for root in home.first)
        yield from filter(None, sys.path)
        yield from _editable_root(top)
        yield from (root for home in homes for root in home.last)


def _editable_root(package: str) -> Iterator[Path]:
    """setuptools puts no folder on the path for a flat project. It installs a finder."""
    for finder in sys.meta_path:
        if "editable" in getattr(finder, "__module__", ""):
            if (spec := finder.find_spec(package, None)) and spec.origin:
                yield Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
