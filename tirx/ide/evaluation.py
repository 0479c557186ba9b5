"""Runs what a file's kernels depend on, and goes on after a failure."""

import __future__

import ast
import copy
import operator
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from tirx.diagnostics import Diagnostic, Label, Location, TirxError
from tirx.diagnostics.collection import Built, Collection
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import factory_calls
from tirx.engines import Engine
from tirx.ide.magics import MAGIC
from tirx.ide.syntax import (
    BODIES,
    Definition,
    defines_program,
    imports_gt4py,
    is_script,
    mentioned_names,
    postpones_annotations,
    statements_in,
    stored_names,
)
from tirx.ide.tolerance import tolerantly
from tirx.script.parser.source import compile_statements
from tirx.script.parser.syntax import at, load, with_

_GUARD, _RECORD = "_tirx_guard_", "_tirx_record_"
# What PyTorch and TVM say on a machine that has none.
_NO_GPU = re.compile(
    "not compiled with CUDA|Found no NVIDIA driver|No CUDA GPUs|Device API cuda is not enabled"
)


class Evaluation:
    """Runs a file's top-level statements in `names`, and gathers what they build in `found`.

    If it `is_for_real`, as in a notebook, its functions outlive it and are left as they are.
    """

    def __init__(
        self,
        path: str,
        tree: ast.Module,
        engine: Engine,
        names: dict[str, Any],
        found: Collection,
        is_for_real: bool = False,
    ) -> None:
        self.path, self.tree, self.engine, self.names, self.found = path, tree, engine, names, found
        names.update({_GUARD: self._guard, _RECORD: self._record})
        # Our parser can go on after a wrong annotation. A tracer needs them as the file has them.
        # So does GT4Py, which may be given a `def` after the function that made it has returned.
        is_lazy = engine.dialect.is_native and not imports_gt4py(tree)
        is_lazy |= postpones_annotations(tree)
        self._flags = __future__.annotations.compiler_flag if is_lazy else 0
        self._is_for_real = is_for_real
        # Why each name that comes from a missing module is lost. That is no error until it is read.
        self._lacking: dict[str, Sequence[Diagnostic]] = {}

    def run(self, stmt: ast.stmt, only_binds: bool = False) -> None:
        """One that `only_binds` names makes no kernel, so what it lacks may never be missed."""
        found = self.found
        body = [stmt if self._is_for_real else _guarded(stmt)]
        is_kept = self._is_for_real and isinstance(stmt, Definition) and not defines_program(stmt)
        # Ours records what it builds by itself. But a cell may only name what was built before.
        may_name = self._is_for_real and isinstance(stmt, ast.Expr | ast.Assign)
        if may_name or not (self.engine.dialect.is_native or is_kept):
            body = _recording(body[0], is_top=True)
        built, problems, lost = len(found.built), len(found.problems), set(found.lost)

        def attempt() -> None:
            del found.built[built:], found.problems[problems:]
            exec(compile_statements(body, self.path, self._flags), self.names)

        try:
            attempt() if self._is_for_real else tolerantly(attempt)
        except (Exception, SystemExit) as problem:
            self._failed(stmt, problem, only_binds)
            lost |= stored_names(stmt)
        found.problems += self.missed()
        found.lost = lost  # without a factory's own variables, which say nothing of the next one's

    def missed(self) -> list[Diagnostic]:
        """The failed imports behind the names that have been read since this was last asked."""
        reasons = [each for name in self.found.missed for each in self._lacking.get(name, ())]
        self.found.missed.clear()
        return reasons

    def _failed(self, stmt: ast.stmt, problem: BaseException, only_binds: bool) -> None:
        found, names = self.found, stored_names(stmt)
        is_import = isinstance(stmt, ast.Import | ast.ImportFrom)
        is_idle = is_import and not names & (mentioned_names(self.tree) | {"*"})
        is_stub = isinstance(problem, ImportError) and problem.name in found.lost
        # What a file registers with TVM is still there from the last time that it ran.
        is_repeat = isinstance(stmt, ast.Expr) and "already registered" in str(problem)
        is_harmless = (is_idle or is_stub or is_repeat) and not self._is_for_real
        reasons: list[Diagnostic] = []
        if not (is_harmless or self._follows_on(problem)):
            reasons += self._diagnosed(problem, whole_line(self.path, stmt.lineno))
        if only_binds and (isinstance(problem, ImportError) or not reasons):
            self._lacking |= dict.fromkeys(names, reasons + self.missed())
        else:
            found.problems += reasons
        for name in names if not self._is_for_real or defines_program(stmt) else ():
            self.names.pop(name, None)

    def _diagnosed(self, problem: BaseException, here: Location) -> Iterator[Diagnostic]:
        if isinstance(problem, ImportError) and problem.name == MAGIC:
            yield Diagnostic("not-supported", "this magic is not run while checking", here)
            return
        for each in self.engine.diagnose(problem, here):
            if _NO_GPU.search(str(problem)) and not self._is_for_real:
                message = "this needs a GPU"
                each = Diagnostic("not-supported", message, each.loc, help="`tirx sim` runs it")
            is_elsewhere = each.loc and self.path not in {at.path for at in each.loc.chain()}
            if is_elsewhere and not any(label.loc.path == self.path for label in each.related):
                each = replace(each, related=(*each.related, Label(here, "needed here")))
            yield each

    def _follows_on(self, problem: BaseException) -> bool:
        return self.found.follows_on(self.engine.cause(problem))

    @contextmanager
    def _guard(self, lost: tuple[str, ...], kind: str) -> Iterator[None]:
        """Around a "program", an "import" or a plain "statement" in a factory."""
        try:
            yield
        except Exception as problem:
            if kind == "import" and isinstance(problem, ModuleNotFoundError):
                self._lacking |= dict.fromkeys(lost, self.engine.diagnose(problem, None))
            elif not self._follows_on(problem):
                # Any other exception may be one that the factory's caller expects.
                if not (kind == "program" or isinstance(problem, TirxError | NameError)):
                    raise
                self.found.problems += [
                    replace(p, related=p.related + factory_calls()[1:])
                    for p in self.engine.diagnose(problem, None)
                ]
            self.found.lost.update(lost)

    def _record(self, value: object, line: int = 0) -> None:
        """`line` is that of its `def`, if it has just been defined."""
        if line:
            frame = sys._getframe(1)
            self.found.environments[self.path, line] = frame.f_globals | frame.f_locals
        if type(value).__name__ == "IRBuilder":
            with suppress(Exception):  # it has built nothing yet
                value = value.get()  # type: ignore[attr-defined]
        if isinstance(value, dict):
            value = list(value.values())
        for each in value if isinstance(value, list | tuple) else [value]:
            if (program := self.engine.program_in(each)) is not None:
                is_same = getattr(program, "same_as", partial(operator.is_, program))
                if not any(is_same(known.program) for known in self.found.built):
                    self.found.built.append(Built(program, factory_calls()))


def _recording(node: Any, is_top: bool = False) -> list[ast.stmt]:
    """`node`, made to record the programs that it defines, and any that a top-level call gives."""

    def recorded(value: ast.expr, line: int = 0) -> ast.stmt:
        args = [value, at(node, ast.Constant(line))]
        return at(node, ast.Expr(at(node, ast.Call(load(node, _RECORD), args, []))))

    if isinstance(node, Definition) and defines_program(node):
        body = [node, recorded(load(node, node.name), node.lineno)]
        if is_top:
            return body
        return [_in_guard(body, "program")]
    if is_top and isinstance(node, ast.Expr):
        return [recorded(node.value)]
    if is_top and isinstance(node, ast.Assign) and isinstance(name := node.targets[0], ast.Name):
        return [node, recorded(load(node, name.id))]
    if is_top and isinstance(node, ast.With) and defines_program(node):
        builders = (item.optional_vars for item in node.items)
        return [node, *(recorded(load(node, b.id)) for b in builders if isinstance(b, ast.Name))]
    if is_script(node):
        return [node]
    made, is_top = copy.copy(node), is_top and not isinstance(node, Definition)
    for part in BODIES:
        if isinstance(inner := getattr(node, part, None), list):
            setattr(made, part, [new for each in inner for new in _recording(each, is_top)])
    return [made]


def _guarded(node: Any) -> Any:
    """`node`, with a guard on the plain statements of each factory in it."""
    if (
        is_script(node)
        or not isinstance(node, Definition)
        or not any(map(defines_program, statements_in(node)))
    ):
        return node

    def guarded(stmt: ast.stmt) -> ast.stmt:
        is_import = isinstance(stmt, ast.Import | ast.ImportFrom)
        is_plain = is_import or isinstance(stmt, ast.Assign | ast.AnnAssign | ast.Expr)
        if isinstance(node, ast.ClassDef) or not is_plain:
            return _guarded(stmt)  # type: ignore[no-any-return]
        return _in_guard([stmt], "import" if is_import else "statement")

    made = copy.copy(node)
    made.body = node.body if defines_program(node) else list(map(guarded, node.body))
    return made


def _in_guard(body: list[ast.stmt], kind: str) -> ast.stmt:
    first = body[0]
    values: list[Any] = [tuple(stored_names(first)), kind]
    args: list[ast.expr] = [at(first, ast.Constant(each)) for each in values]
    return with_(at(first, ast.Call(load(first, _GUARD), args, [])), body)
