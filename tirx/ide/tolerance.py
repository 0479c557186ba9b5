"""Imports a helper module in spite of its statements that fail, such as a missing `torch`.

What such a statement would have set raises the failure when it is read. So it is an error only
for a kernel that depends on it.
"""

import __future__

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import NoReturn

from tirx.ide.changes import Changes
from tirx.ide.slicing import one_name_each
from tirx.ide.syntax import Definition, postpones_annotations
from tirx.script.dialects import helpers
from tirx.script.dialects.imports import Builtins
from tirx.script.parser.source import compile_statements, parse_file


def tolerantly(action: Callable[[], None]) -> None:
    """Where a helper's import ends `action`, do it again with that helper run as far as it can."""
    while True:
        try:
            return action()
        except (Exception, SystemExit) as problem:
            if not (failed := _helpers_in(problem) - helpers.runners.keys()):
                raise
            helpers.runners.update(dict.fromkeys(failed, _run_what_can))


def _helpers_in(problem: BaseException) -> set[str]:
    frames = (frame for frame, _ in walk_tb(problem.__traceback__))
    return {
        frame.f_code.co_filename
        for frame in frames
        if frame.f_code.co_name == "<module>"
        and frame.f_globals.get("__spec__")  # which the file that is being checked has not
        and isinstance(frame.f_builtins, Builtins)
    }


def _run_what_can(module: ModuleType, text: str) -> None:
    path, names = str(module.__file__), vars(module)
    tree = parse_file(path, text).tree
    changes, lost = Changes(tree, Path(path)), dict[str, Callable[[], NoReturn]]()
    flags = __future__.annotations.compiler_flag if postpones_annotations(tree) else 0

    def read_lost(name: str) -> NoReturn:
        if name in lost:
            lost[name]()
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    for name, inner in list(sys.modules.items()):  # those that the first try imported
        if name.rpartition(".")[0] == module.__name__:
            names[name.rpartition(".")[2]] = inner
    for stmt in (each for whole in tree.body for each in one_name_each(whole)):
        try:
            tolerantly(partial(exec, compile_statements([stmt], path, flags), names))
        except (Exception, SystemExit) as problem:
            changed = {stmt.name} if isinstance(stmt, Definition) else changes.of(stmt)
            for name in changed:
                names.pop(name, None)
                lost[name] = names["__builtins__"].lost[name] = _raising(problem)
    names.setdefault("__getattr__", read_lost)
    if "__all__" in names:
        names["__all__"] = [name for name in names["__all__"] if name not in lost]


def _raising(problem: BaseException) -> Callable[[], NoReturn]:
    where = problem.__traceback__

    def again() -> NoReturn:
        raise problem.with_traceback(where)

    return again
