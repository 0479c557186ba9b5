"""Watches TVM compile a module: each pass's result, and each tile call's."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, Location
from tirx.driver.lowering import Stage
from tirx.engines.tvm import errors, listings, nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.nodes import Node
from tirx.printer import Printed
from tirx.script.dialects import APACHE_TVM

_GROUPS = ("sequential", "_pipeline", "tirx.LowerTIRx")  # passes that only run others
DISPATCHER = "tvm.tirx.operator.tile_primitive.dispatcher"

_SUMMARIES = {
    "BindTarget": "Record the target in each function.",
    "TilePrimitiveDispatch": "Choose an implementation for each tile call, and bind the scope ids.",
    "TileDispatch": "Choose an implementation for each tile call.",
    "LowerTIRxCleanup": "Turn each index into an offset, by its buffer's layout.",
    "LowerTensorLayouts": "Turn each index into an offset, by its tensor's layout.",
    "UnifyThreadBinding": "Give each thread axis one variable.",
    "StmtSimplify": "Simplify arithmetic and conditions.",
    "LowerTIRxOpaque": "Turn thread bindings and loop annotations into attributes.",
    "LowerOpaqueBlock": "Replace each block by its allocations and its body.",
    "FlattenBuffer": "Give every buffer one axis.",
    "FlattenTensor": "Give every tensor one axis.",
    "NarrowDataType": "Compute indices in 32 bits where they fit.",
    "VectorizeLoop": "Turn vectorized loops into vector operations.",
    "UnrollLoop": "Write out the loops that are marked for unrolling.",
    "CommonSubexprElim": "Name the expressions that are computed more than once.",
    "VerifyMemory": "Check that the host does not touch the GPU's memory.",
    "AnnotateEntryFunc": "Mark the function that a call runs.",
    "ThreadSync": "Insert the barriers that shared memory needs.",
    "SplitHostDevice": "Move each kernel into a function of its own, which the host launches.",
    "MakePackedAPI": "Have the host function unpack and check its arguments.",
    "Filter": "Part the kernels from the host code; the later stages follow the kernels.",
    "LowerIntrin": "Replace intrinsics by what the target has.",
}


@dataclass(frozen=True, repr=False)
class TvmStage(Stage):
    engine: TvmEngine = field(kw_only=True)
    same_as: TvmStage | None = field(kw_only=True, default=None)  # the stage that made its module

    @cached_property
    def printed(self) -> Printed:
        return self.same_as.printed if self.same_as else listings.script(self.engine, self.module)


class Lowering:
    """One run of the pipeline. If it failed, `problems` says why, after the stages that it made."""

    def __init__(
        self,
        engine: TvmEngine,
        module: Node,
        target: ir.Target,
        is_schedulable: bool,
        loc: Location | None,
    ) -> None:
        self.engine, self.target, self.is_schedulable = engine, target, is_schedulable
        summary = f"The program as {engine.title} parsed it."
        self.stages = [TvmStage("source", summary, module, engine=engine)]
        self.problems: list[Diagnostic] = []
        self.built: Node = None
        self.last = module  # the very module that code is generated from
        self._running: list[tuple[str, float]] = []
        self._runs: Counter[str] = Counter()
        self._hosts, self._kernels = set(nodes.functions_of(module)), set[str]()
        self._config = dict(engine.passes.PassContext.current().config)
        context = engine.passes.PassContext(config=self._config, instruments=[self._instrument()])
        try:
            with engine.source_only(), self._watching_tile_calls(), context:
                self.built = engine.compile(module, target, is_schedulable)
        except Exception as problem:
            if not self.problems:
                self.problems.append(errors.lowering_error(problem, engine, self.last, loc))

    @cached_property
    def shipped(self) -> str:
        """The code that TVM generated: its kernels' if it has any, else the host's."""
        return str((self.built.imports[0] if self.built.imports else self.built).inspect_source())

    def rebuilt(self) -> Node:
        """The runtime module once more. This time its CUDA is compiled, so that it can run."""
        with self.engine.passes.PassContext(config=self._config):
            return self.engine.compile(self.stages[0].module, self.target, self.is_schedulable)

    def after(self, *names: str) -> Node | None:
        """The module that the first of these passes to have run made."""
        return next((s.module for name in names for s in self.stages if s.name == name), None)

    def _instrument(self) -> Node:
        lowering = self

        class Recorder:
            def run_before_pass(self, module: Node, info: Node) -> None:
                lowering._running.append((str(info.name), time.perf_counter()))

            def run_after_pass(self, module: Node, info: Node) -> None:
                lowering._record(module)

        return self.engine.instrument(Recorder)()

    def _record(self, module: Node) -> None:
        name, began = self._running.pop()
        seconds = time.perf_counter() - began
        if name in _GROUPS or any(outer not in _GROUPS for outer, _ in self._running):
            return
        if self.problems:
            raise RuntimeError("some tile calls have no implementation")
        functions = set(nodes.functions_of(module))
        self._kernels |= functions - self._hosts
        if not functions or not functions >= self._kernels:  # host code, once the two are apart
            return
        self.last, before = module, self.stages[-1]
        short = name.rpartition(".")[2]
        self._runs[short] += 1
        unique = short if self._runs[short] == 1 else f"{short}_{self._runs[short]}"
        summary = _SUMMARIES.get(short, f"`{name}`, a pass of {self.engine.title}.")
        same, module = None, module.clone()  # the next pass may change it in place
        if sys.modules["tvm_ffi"].structural_equal(before.module, module):
            same, module = before.same_as or before, before.module
        self.stages.append(
            TvmStage(unique, summary, module, seconds, engine=self.engine, same_as=same)
        )

    @contextmanager
    def _watching_tile_calls(self) -> Iterator[None]:
        if self.engine.dialect is not APACHE_TVM:  # the reference keeps the place itself
            yield
            return
        dispatcher: Any = import_module(DISPATCHER)
        theirs = dispatcher.run_dispatch

        def dispatch(call: Node, context: Node) -> Node:
            try:
                made = theirs(call, context)
            except Exception as problem:  # the pass goes on, to find the other calls that fail
                self.problems.append(errors.dispatch_error(problem, call, self.engine.title))
                return self.engine.package.tirx.PrimFunc([], self.engine.marker("failed"))
            place_at_call(self.engine, made, call, context)
            return made

        dispatcher.run_dispatch = dispatch
        try:
            yield
        finally:
            dispatcher.run_dispatch = theirs


def place_at_call(engine: TvmEngine, made: Node, call: Node, context: Node) -> None:
    """What a tile call becomes points into TVM's own files, so it is given the call's place."""
    if call.span is not None:
        elsewhere = nodes.find(context.callbacks, engine.statement_class)  # such as on the host
        for stmt in nodes.find(made, engine.statement_class):
            nodes.relocate(stmt, call.span)
        for stmt in (each for each in elsewhere if not nodes.location(each)):
            nodes.relocate(stmt, call.span)
