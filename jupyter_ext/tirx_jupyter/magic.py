"""The `%%tirx` cell magic."""

import __future__

import argparse
from dataclasses import replace
from typing import Any, NoReturn

import tirx
from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.collection import collecting
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.lowering import as_module, target_for
from tirx.driver.samples import named_size
from tirx.ir.function import is_broken
from tirx.script.parser.source import compile_statements, parse_file
from tirx.view.explorer import Explorer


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


def run_cell(shell: Any, line: str, cell: str) -> Explorer | None:
    """Run the cell with `T` imported, and explore the last kernel that it builds.

    It takes `--arch sm_80`, `--device sim` and `--size n=1000`. The errors of all the cell's
    kernels are shown together.
    """
    options = _Options().parse_args(line.split())
    shell.user_ns.setdefault("tirx", tirx)
    shell.user_ns.setdefault("T", tirx.script.tirx)
    text = "\n" + cell  # so that lines count as they do on the screen
    path = shell.compile.cache(text, shell.execution_count - 1, raw_code=text)
    with collecting() as found:
        try:
            body = parse_file(path, text).tree.body
            exec(
                compile_statements(body, path, __future__.annotations.compiler_flag), shell.user_ns
            )
        except Exception as problem:
            found.problems += diagnose(problem, whole_line(path, 2))
    if errors := [each for each in found.problems if each.severity == "error"]:
        for name in [name for name, value in shell.user_ns.items() if _is_broken(value)]:
            del shell.user_ns[name]
        raise TirxError(*errors)
    if not found.built:
        return None
    module = as_module(found.built[-1].program)
    target = target_for(module)
    if options.arch and target.kind == "cuda":
        target = ir.Target.of(str(replace(target, arch=options.arch)))
    return tirx.explore(module, target=target, device=options.device, sizes=dict(options.size))
