"""The `%%tirx` cell magic."""

import argparse
import os
from importlib import import_module
from typing import Any, NoReturn

import tirx
from tirx import ir
from tirx.diagnostics import Diagnostic, TirxError, error
from tirx.diagnostics.collection import Collection, collecting
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.lowering import as_module
from tirx.driver.samples import at_random, named_size
from tirx.engines import Engine, compilation_of, engine_for
from tirx.ide.evaluation import Evaluation
from tirx.ide.syntax import defines_program
from tirx.ir.function import is_broken
from tirx.script.dialects import Dialect, dialect_of
from tirx.script.dialects.detection import import_line
from tirx.script.parser.source import parse_file
from tirx.view.explorer import Explorer, add_run
from tirx.view.model import examine


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__("%%tirx", add_help=False)
        self.add_argument("--arch")
        self.add_argument("--device", default="auto")
        self.add_argument("--size", type=named_size, action="append", default=[], metavar="NAME=N")

    def error(self, message: str) -> NoReturn:
        raise error("bad-usage", message, help=self.format_usage().strip())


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
    options, names = _Options().parse_args(line.split()), shell.user_ns
    text = "\n" + cell  # so that lines count as they do on the screen
    path = shell.compile.cache(text, shell.execution_count - 1, raw_code=text)
    engine = _engine(shell, path, text)
    names.setdefault("tirx", tirx)
    names.setdefault("T", import_module(f"{engine.dialect.engine}.script").tirx)
    try:
        tree = parse_file(path, text).tree
    except SyntaxError as problem:
        raise TirxError(*diagnose(problem, whole_line(path, 2))) from None
    with collecting() as found, engine.recovering():
        evaluation = Evaluation(path, tree, engine, names, found, is_for_real=True)
        for stmt in tree.body:
            # After a kernel that fails, the others are still built, but nothing else is run.
            if defines_program(stmt) or not _errors(found):
                evaluation.run(stmt)
    if errors := _errors(found):
        for name in [name for name, value in names.items() if _is_broken(value)]:
            del names[name]
        raise TirxError(*errors)
    if not found.built:
        return None
    compilation = compilation_of(found.built[-1].program, arch=options.arch or "")
    shown, sizes = examine(compilation), dict(options.size)
    add_run(shown, compilation, lambda: at_random(compilation.model.entry, sizes), options.device)
    return Explorer(shown)


def _errors(found: Collection) -> list[Diagnostic]:
    return [each for each in found.problems if each.severity == "error"]
