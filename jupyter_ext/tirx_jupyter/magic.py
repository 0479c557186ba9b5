"""The `%%tirx` cell magic, and `%tirx_sim`."""

import inspect
import os
import re
from dataclasses import replace
from importlib import import_module
from typing import Any

from IPython.display import display

import tirx
from tirx import ir, virtual_gpu
from tirx.diagnostics import Diagnostic, Location, TirxError, error
from tirx.diagnostics.collection import Built, Collection, collecting
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.lowering import as_module
from tirx.driver.samples import at_random
from tirx.engines import Engine, compilation_of, engine_for
from tirx.ide.cell_flags import USAGE, parse_flags
from tirx.ide.evaluation import Evaluation
from tirx.ide.magics import with_magics_as_calls
from tirx.ide.syntax import defines_program
from tirx.ide.unbuilt import unbuilt
from tirx.ir.function import is_broken
from tirx.script.dialects import Dialect, dialect_of
from tirx.script.dialects.detection import import_line
from tirx.script.parser.source import parse_file
from tirx.view.explorer import Explorer, add_run
from tirx.view.model import examine


def _is_broken(value: object) -> bool:
    is_program = isinstance(value, ir.Function | ir.IRModule)
    return is_program and is_broken(as_module(value))


def _engine(shell: Any, path: str, text: str) -> Engine:
    """The one that the cell imports, or else the one whose `T` the notebook has."""
    dialect = dialect_of(os.path.abspath("cell.py"), text)
    package = getattr(shell.user_ns.get("T"), "__name__", "").partition(".")[0]
    if dialect.fallback:  # a notebook imports the real package
        dialect = dialect.fallback
    elif dialect.is_native and package in ("tvm", "tvm_tirx") and "tirx.script" not in text:
        dialect = Dialect(package)
    engine = engine_for(dialect)
    engine.activate(whole_line(path, import_line(text)))
    return engine


def run_cell(shell: Any, line: str, cell: str) -> Explorer | None:
    """Run the cell with `T` imported, and explore the last kernel that it builds.

    It takes `--arch sm_80`, `--device sim` and `--size n=1000`. The errors of all the cell's
    kernels are shown together. `T` is Apache TVM's if the cell or the notebook has imported that.
    """
    # The first line is there so that lines count as they do on the screen.
    text, names = "\n" + with_magics_as_calls(cell), shell.user_ns
    path = shell.compile.cache(text, shell.execution_count - 1, raw_code=text)
    header = _header(shell, line)
    if line.split() in (["--help"], ["-h"]):
        print(f"{USAGE}\n\n{inspect.getdoc(run_cell)}")
        return None
    flags = parse_flags(line, header)
    engine = _engine(shell, path, text)
    names.setdefault("tirx", tirx)
    names.setdefault("T", import_module(f"{engine.dialect.engine}.script").tirx)
    built, notes = _run(path, text, engine, names)
    if not built:
        for note in notes:
            display({"text/html": note._repr_html_(), "text/plain": str(note)}, raw=True)
        return None
    compilation = compilation_of(built[-1].program, arch=flags.arch)
    shown, sizes = examine(compilation), dict(flags.size)
    add_run(shown, compilation, lambda: at_random(compilation.model.entry, sizes), flags.device)
    # What is wrong with the inputs or the device is placed where the run was asked for.
    shown.problems = [
        replace(each, loc=header) if each.path == __file__ else each for each in shown.problems
    ]
    return Explorer(shown)


def _header(shell: Any, line: str) -> Location:
    """The cell's first line, which IPython keeps from us."""
    text = f"%%tirx {line}\n"
    return whole_line(shell.compile.cache(text, shell.execution_count - 1, raw_code=text), 1)


def _run(
    path: str, text: str, engine: Engine, names: dict[str, Any]
) -> tuple[list[Built], list[Diagnostic]]:
    """The programs that a cell builds; and if there are none, a note for each kernel in it."""
    try:
        parsed = parse_file(path, text)
    except SyntaxError as problem:
        raise TirxError(*diagnose(problem, whole_line(path, 2))) from None
    with collecting() as found, engine.recovering():
        evaluation = Evaluation(path, parsed.tree, engine, names, found, is_for_real=True)
        for stmt in parsed.tree.body:
            # After a kernel that fails, the others are still built, but nothing else is run.
            if defines_program(stmt) or not _errors(found):
                evaluation.run(stmt)
        is_idle = not (found.built or _errors(found))
        notes = [each for _, each in unbuilt(evaluation, parsed, set())] if is_idle else []
    if errors := _errors(found):
        for name in [name for name, value in names.items() if _is_broken(value)]:
            del names[name]
        raise TirxError(*errors)
    return found.built, [each for each in notes if each.code == "not-built"]


def _errors(found: Collection) -> list[Diagnostic]:
    return [each for each in found.problems if each.severity == "error"]


def tirx_sim(line: str) -> None:
    """`%tirx_sim [--arch ARCH]` gives the notebook a simulated GPU, until its kernel restarts."""
    if not (given := re.fullmatch(r"\s*(?:--arch[\s=]+(\S+))?\s*", line)):
        raise error("bad-usage", "this is written `%tirx_sim` or `%tirx_sim --arch sm_90a`")
    gpu = virtual_gpu.enable(given[1] or "")
    print(f"The GPU is an {gpu.chip.name}. No time in this notebook is a GPU's.")
