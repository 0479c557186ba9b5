"""`apache-tvm-tirx` as a second engine, for what we lack. Only this module imports it."""

import ast
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from tirx import ir
from tirx.backend.cuda import nvrtc
from tirx.backend.cuda.runtime import default_arch
from tirx.diagnostics import Diagnostic, Location, TirxError, error
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.driver.lowering import Stage
from tirx.printer import Printed
from tirx.script.parser.source import compile_statements
from tirx.view.instructions import descriptions
from tirx.view.model import Exploration, step_of
from tirx.view.sources import Sources

PACKAGE, INSTALL = "tvm_tirx", "pip install --pre apache-tvm-tirx"
_GROUPS = ("sequential", "_pipeline")  # passes that only run others
_MARK = re.compile(r"\s*# @(\d+)$")


@dataclass(frozen=True, repr=False)
class _Stage(Stage):
    @property
    def printed(self) -> Printed:
        return self.module  # type: ignore[return-value]  # text is all that we have of it


def is_theirs(value: object) -> bool:
    """Whether it is a function or a module that the reference built."""
    kind = type(value)
    return kind.__module__.startswith(f"{PACKAGE}.") and kind.__name__ in ("Function", "IRModule")


def _printed(program: Any) -> Printed:
    """Its printer can put a comment on each statement, which is how lines get their origins."""
    found: list[Any] = []
    import_module("tvm_ffi").structural_walk(
        program, (import_module(PACKAGE).ir.Stmt, found.append)
    )
    found = [stmt for stmt in found if hasattr(stmt.loc, "start_line")]
    text = program.script(obj_to_annotate={stmt: f"@{at}" for at, stmt in enumerate(found)})
    printed, origin = Printed([], [], []), None
    for line in text.splitlines():
        if (mark := _MARK.search(line)) and int(mark[1]) < len(found):
            loc, line = found[int(mark[1])].loc, line[: mark.start()]
            origin = whole_line(str(loc.source_name.name), loc.start_line)
            if not line:  # the comment is above a compound statement
                continue
        if printed.lines or not (line == "" or line.startswith(("from ", "# from "))):
            printed.lines.append(line)
            printed.origins.append(origin)
        origin = None
    return printed


def _target(program: Any, asked: object, arch: str = "") -> ir.Target:
    target = ir.Target.of(asked or ("cuda" if "device_entry" in program.script() else "cpu"))
    if target.kind == "cpu":
        return target
    arch = target.arch or arch or default_arch()
    arch += "a" * (arch == "sm_90" and not target.arch)  # which has all that `sm_90` has, and more
    return replace(target, arch=arch, fast_math=True)  # as it compiles by default


def _compile(program: Any, target: ir.Target) -> Any:
    spec = {"kind": "cuda", "arch": target.arch} if target.kind == "cuda" else "c"
    return import_module(PACKAGE).tirx.compile(program, target=spec).mod


def _refusal(problem: BaseException, where: Location | None) -> Diagnostic:
    reason = str(problem).strip().partition("\n")[0] or type(problem).__name__
    loc = diagnose(problem, where)[0].loc
    return Diagnostic("reference-error", f"the reference refuses this: {reason}", loc)


def _home(source: Printed) -> Location | None:
    return next(filter(None, source.origins), None)


def examine(program: Any, asked: object = None) -> Exploration:
    """Its own pipeline, as its pass instruments report it, with its CUDA and that CUDA's PTX."""
    is_module = type(program).__name__ == "IRModule"
    whole = program if is_module else import_module(PACKAGE).ir.IRModule.from_expr(program)
    source, target, sources = _printed(whole), _target(program, asked), Sources()
    for loc in filter(None, source.origins):
        sources.add_around(loc)
    defined = re.findall(r"^\s*def (\w+)", source.text, re.MULTILINE)
    found = Exploration(f"{defined[-1] if defined else 'module'} (reference)", target, sources)
    passes, began = import_module(f"{PACKAGE}.ir.transform"), list[float]()
    hosts, kernels = set[str](), set[str]()

    def add(name: str, summary: str, printed: Any, seconds: float = 0) -> None:
        if found.steps and printed.lines == found.steps[-1].stage.printed.lines:
            printed = found.steps[-1].stage.module
        runs = sum(step.stage.name.partition(" ")[0] == name for step in found.steps)
        stage = _Stage(name + f" ({runs + 1})" * bool(runs), summary, printed, seconds)
        found.steps.append(step_of(found, stage))

    class Recorder:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if info.name not in _GROUPS:
                began.append(time.perf_counter())

        def run_after_pass(self, module: Any, info: Any) -> None:
            if info.name in _GROUPS:
                return
            seconds = time.perf_counter() - began.pop()
            names = {var.name_hint for var in module.get_global_vars()}
            hosts.update(() if hosts else names)
            kernels.update(names - hosts)
            # Near the end, host and device are lowered apart, and we follow the device.
            if not began and names and names >= kernels:
                summary = f"The reference's `{info.name}`."
                add(info.name.rpartition(".")[2], summary, _printed(module), seconds)

    add("source", "The program as the reference parsed it.", source)
    try:
        with passes.PassContext(instruments=[passes.pass_instrument(Recorder)()]):
            built = _compile(program, target)
        _generate(found, built)
    except TirxError as problem:
        found.problems += problem.diagnostics
    except Exception as problem:
        found.problems.append(replace(_refusal(problem, None), loc=_home(source)))
        found.opens_at = found.steps[-1].stage.name
    return found


def _generate(found: Exploration, built: Any) -> None:
    on_gpu = found.target.kind == "cuda" and built.imports
    lines = (built.imports[0] if on_gpu else built).inspect_source().strip().splitlines()
    code = Printed(lines, [None] * len(lines), [])
    found.code.append(found.listing("CUDA" if on_gpu else "C", code, "cuda"))
    if on_gpu:
        binary = nvrtc.compile_cuda(code, found.target)
        ptx = nvrtc.ptx_listing(binary, code)
        found.code.append(found.listing("PTX", ptx, "ptx"))
        found.instructions = descriptions(ptx.lines)
        found.resources = [(usage, None) for usage in binary.resources]


@contextmanager
def _namespace(path: str) -> Iterator[dict[str, Any]]:
    """For a file to run in as Python would run it. What it imports from beside it is forgotten."""
    if not find_spec(PACKAGE):
        message = "the reference is asked for, but is not installed"
        raise error("import-error", message, whole_line(path, 1), help=f"`{INSTALL}`")
    import_module(PACKAGE)
    module, before, folder = ModuleType("_for_the_reference"), set(sys.modules), Path(path).parent
    module.__file__, sys.modules[module.__name__] = path, module
    sys.path.insert(0, str(folder))
    try:
        yield vars(module)
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - before:
            file = getattr(sys.modules[name], "__file__", None) or ""
            if Path(file).is_relative_to(folder) and "site-packages" not in file:
                del sys.modules[name]


def load(path: str, statements: Sequence[ast.stmt]) -> dict[str, Any]:
    """The functions and modules that a file's statements build on the reference."""
    with _namespace(path) as names:
        try:
            exec(compile_statements(list(statements), path), names)
        except (Exception, SystemExit) as problem:
            raise TirxError(_refusal(problem, whole_line(path, 1))) from None
    return {name: value for name, value in names.items() if is_theirs(value)}


def _is_public(program: Any) -> bool:
    return type(program).__name__ == "IRModule" or "global_symbol" in program.attrs


def errors(
    path: str, statements: Sequence[ast.stmt], arch: str, on_line: Callable[[int], None]
) -> Iterator[Diagnostic]:
    """What the reference says of each program that the statements build. It stops at one error."""
    seen: set[int] = set()
    with _namespace(path) as names:
        for stmt in statements:
            on_line(stmt.lineno)
            try:
                exec(compile_statements([stmt], path), names)
                for program in [v for v in names.values() if is_theirs(v) and id(v) not in seen]:
                    seen.add(id(program))
                    if _is_public(program):
                        _compile(program, _target(program, None, arch))
            except NameError:
                continue  # we have reported it, or it follows from an earlier refusal
            except (Exception, SystemExit) as problem:
                yield _refusal(problem, whole_line(path, stmt.lineno))
