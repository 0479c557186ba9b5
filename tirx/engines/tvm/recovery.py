"""Has Apache TVM's parser go on after an error, so that every kernel's mistakes are reported."""

import ast
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

from tirx.diagnostics.collection import Collection, FollowOn, collection
from tirx.diagnostics.python_errors import factory_calls
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.script.parser.syntax import assigned_names


class _Recovery:
    """Of one function or module that is being parsed."""

    def __init__(self, engine: TvmEngine, parser: Any, found: Collection) -> None:
        self.engine, self.parser, self.found = engine, parser, found
        self.source = parser.diag.source
        self.has_failed = False
        self.lost: set[str] = set()  # names that a failed statement would have bound

    def visit(self, stmt: Any) -> None:
        builder = import_module("tvm.script.ir_builder").IRBuilder.current()
        table, depth = self.parser.var_table, len(builder.frames)
        try:
            self.parser.visit(stmt)
        except Exception as problem:
            self.record(problem)
            written = import_module("tvm.script.parser.core.doc").from_doc(stmt)
            self.lost |= assigned_names([written])
            self.lost.update([written.name] if isinstance(written, ast.FunctionDef) else ())
            self.parser.var_table = table  # an inline function that fails leaves its own
            while len(builder.frames) > depth:
                builder.frames[-1].__exit__(None, None, None)

    def record(self, problem: Exception) -> None:
        cause = self.engine.cause(problem)
        is_lost = isinstance(cause, NameError) and cause.name in self.lost
        if not (is_lost or self.found.follows_on(cause)):
            for found in self.engine.diagnose(problem, None):
                # TVM's own objections may be to what the earlier failure left undone.
                if not (self.has_failed and found.code == "engine-error"):
                    self.found.problems.append(replace(found, related=factory_calls()))
        self.has_failed = True


@contextmanager
def recovering(engine: TvmEngine) -> Iterator[None]:
    # The parser calls `inspect.stack()` for each inline call, which searches every module for each
    # frame that has no file. That is most of its time, unless the answer is on record.
    for name in ("<ast>", "<frozen runpy>"):
        inspect.modulesbyfile.setdefault(name, "")
    cls = import_module("tvm.script.parser.core.parser").Parser
    their_parse, their_visit_body = cls.parse, cls.visit_body
    active: dict[int, _Recovery] = {}

    def parse(parser: Any, *args: Any, **keywords: Any) -> Any:
        found = collection.get()
        # What TVM parses for itself is left alone.
        if found is None or not nodes.is_users(parser.diag.source.source_name or ""):
            return their_parse(parser, *args, **keywords)
        active[id(parser)] = recovery = _Recovery(engine, parser, found)
        try:
            result = their_parse(parser, *args, **keywords)
        except Exception:
            if not recovery.has_failed:
                raise
        finally:
            del active[id(parser)]
        if recovery.has_failed:
            raise FollowOn
        return result

    def visit_body(parser: Any, body: list[Any]) -> None:
        recovery = active.get(id(parser))
        if recovery is None or parser.diag.source is not recovery.source:
            their_visit_body(parser, body)  # an inline function fails as a whole, at its call
            return
        for stmt in body:
            recovery.visit(stmt)

    cls.parse, cls.visit_body = parse, visit_body
    try:
        yield
    finally:
        cls.parse, cls.visit_body = their_parse, their_visit_body
