"""A function or a module of TVM's, on its way through TVM's pipeline."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from tirx import ir
from tirx.backend.cuda.ptx import targets
from tirx.backend.cuda.ptx.descriptions import Helper
from tirx.checks import check_module
from tirx.diagnostics import Diagnostic, Location, Severity, TirxError, error, not_checked
from tirx.diagnostics.facts import WrongArchitecture
from tirx.diagnostics.sifting import distinct, is_ignored
from tirx.driver.lowering import Stage, Trace
from tirx.engines.base import Compilation, Options, TensorDescription
from tirx.engines.tvm import cuda_source, nodes
from tirx.engines.tvm.architecture import lacking, needs_of, targets_to_try
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.executable import TvmExecutable
from tirx.engines.tvm.lowering import Lowering
from tirx.engines.tvm.model import Model, model_of
from tirx.engines.tvm.nodes import Node


class TvmCompilation(Compilation):
    engine: TvmEngine

    def __init__(self, engine: TvmEngine, program: Node, options: Options) -> None:
        if options.pipeline is not None:
            raise error(
                "bad-call", f"{engine.title} lowers this, so it takes no `pipeline` of ours"
            )
        self.engine, self._options = engine, options
        self._module = program
        if nodes.kind(program) != "IRModule":
            self._module = engine.package.ir.IRModule.from_expr(program)
        functions = nodes.functions_of(self._module)
        public = [n for n, f in functions.items() if nodes.attribute(f, "global_symbol")]
        self.is_private = not public
        self.name = "main" if "main" in public else next(iter(public or functions))
        self._functions = sorted(
            functions.values(), key=lambda f: not f.same_as(functions[self.name])
        )
        self._is_schedulable = any(nodes.attribute(f, "s_tir") for f in self._functions)

    @cached_property
    def loc(self) -> Location | None:  # type: ignore[override]
        return nodes.definition(self.engine.statement_class, self._functions[0])

    @cached_property
    def _statements(self) -> list[Node]:
        return [s for f in self._functions for s in nodes.find(f, self.engine.statement_class)]

    @cached_property
    def _lowering(self) -> Lowering:
        """For the first architecture that has the program's instructions."""
        needs = needs_of(self.engine, self._module)
        if needs.other_backend:
            message = f"the backend `{needs.other_backend}` is not supported"
            raise error("not-supported", message, self.loc)
        tried: list[Lowering] = []
        choices = targets_to_try(needs, self._options)
        while choices:
            target = choices.pop(0)
            made = Lowering(self.engine, self._module, target, self._is_schedulable, self.loc)
            tried.append(made)
            if made.problems:
                if not any(isinstance(p.facts, WrongArchitecture) for p in made.problems):
                    break
            elif choices:
                cuda = made.shipped.split("\n")
                if not any(lacking(cuda, target.arch)):
                    return made
                choices = [each for each in choices if not any(lacking(cuda, each.arch))]
        return next((each for each in reversed(tried) if not each.problems), tried[0])

    @property
    def target(self) -> ir.Target:  # type: ignore[override]
        return self._lowering.target

    def stages(self) -> Iterator[Stage]:
        yield from self._lowering.stages
        if self._lowering.problems:
            raise TirxError(*self._lowering.problems)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.target, list(self.stages()), self._module)

    @cached_property
    def executable(self) -> TvmExecutable:
        return TvmExecutable(self.trace, self._lowering, lambda: self._model)

    @cached_property
    def _model(self) -> Model:
        lowering = self._lowering
        if not self._is_schedulable:  # with its tile calls written out, but its buffers as declared
            stage = lowering.after("TilePrimitiveDispatch", "TileDispatch")
        elif self.target.kind == "cuda":  # with the barriers and reductions that passes add
            stage = lowering.after("LowerThreadAllreduce")
        else:
            stage = lowering.after("LowerOpaqueBlock")
        if stage is None:
            raise TirxError(*lowering.problems)
        return model_of(self.engine, stage, self._declared, self.name, self.loc, self.target)

    @cached_property
    def _declared(self) -> dict[Node, Location]:
        """Where each variable is defined. Dispatch binds the scope ids anew, and forgets that."""
        found = {}
        for stmt in self._statements:
            defined = list(getattr(stmt, "def").def_ids) if hasattr(stmt, "def") else []
            defined += [t] if (t := nodes.declared_tensor(stmt)) is not None else []
            if defined and (loc := nodes.origin(stmt)):
                found.update(dict.fromkeys(defined, loc))
        return found

    @property
    def model(self) -> ir.IRModule:
        return self._model.module

    def require_runnable(self, device: str) -> None:
        self.executable.device_for(device)

    def faults(self, *, hints: bool = False, round_sizes: bool = False) -> list[Diagnostic]:
        if self._lowering.problems:
            return []
        found = list(self._missing_instructions())
        # Of those on one line the first is kept, so those that cost the most come first.
        gaps = sorted(self._model.gaps, key=lambda gap: not gap.orders_threads)
        for gap in gaps if hints else ():
            message = f"the checker cannot simulate {gap.what} yet, so {gap.consequence}"
            found.append(not_checked(message, gap.loc))
        found += check_module(self.model, self.target, hints=hints, round_sizes=round_sizes)
        return [each for each in distinct(found) if not is_ignored(each)]

    def _missing_instructions(self) -> Iterator[Diagnostic]:
        """TVM does not assemble. Our table may be behind, so the assembler has to agree with it."""
        arch = self.target.arch
        if not arch or not (missing := list(lacking(self._lowering.shipped.split("\n"), arch))):
            return
        if not self._assembler_errors():
            return
        calls = cuda_source.calls_in(self.executable.listing("cuda"))
        for name, form in missing:
            message = f"{arch} does not have this form of `{form.opcode}`"
            hint = f"it is on {targets.describe(form.requirements)}"
            yield from (
                Diagnostic("ptx-arch", message, at, help=hint) for at in calls.get(name, ())
            )

    def _assembler_errors(self) -> list[Diagnostic]:
        try:
            self.executable.listing("ptx")
        except TirxError as problem:
            found = [
                each for each in problem.diagnostics if each.code not in ("no-nvrtc", "bad-target")
            ]
            return [replace(each, loc=each.loc or self.loc) for each in found]
        return []

    def diagnostics(self) -> list[Diagnostic]:
        if self.is_private:
            message = "this has no `global_symbol`, so it is neither lowered nor checked"
            return [not_checked(message, self.loc)]
        try:
            problems = self._lowering.problems
        except TirxError as problem:
            return list(problem.diagnostics)
        if problems and self._is_schedulable:  # it may be waiting for its schedule
            message = f"this is not checked, as it does not compile as it is. {problems[0].message}"
            return [not_checked(message, self.loc)]
        found = problems or self.faults(hints=True)
        is_clean = all(each.severity is not Severity.ERROR for each in found)
        if is_clean and self.target.kind == "cuda" and self._model.needs_nvrtc:
            found += self._assembler_errors()
        return found

    def locations(self) -> Iterator[Location]:
        yield from filter(None, (self.loc, *map(nodes.origin, self._statements)))

    def tensors(self) -> Iterator[TensorDescription]:
        params = [p for function in self._functions for p in function.params if nodes.is_tensor(p)]
        declared = (nodes.declared_tensor(stmt) for stmt in self._statements)
        for tensor in (*params, *(each for each in declared if each is not None)):
            ty, scope = tensor.ty, nodes.scope_of(tensor.ty)
            if scope == "local" and list(map(nodes.constant, ty.shape)) == [1]:
                continue  # how it keeps a mutable scalar
            written = f"{nodes.dtype_name(ty)}[{', '.join(map(_expression, ty.shape))}]"
            layout = "" if ty.layout is None or ty.layout.is_trivial() else str(ty.layout)
            loc = self._declared.get(tensor, self.loc)
            yield TensorDescription(nodes.name_of(tensor), loc, written, scope, layout)

    def helpers(self) -> list[tuple[Helper, list[Location | None]]]:
        is_cuda = self.target.kind == "cuda"
        return cuda_source.helpers_in(self.executable.listing("cuda")) if is_cuda else []

    def as_file(self, stage: Stage) -> str:
        return re.sub(r"(?m)^# (?=from tvm)", "", stage.text)


def _expression(node: Node) -> str:
    """Its printer declares an expression's variables first."""
    return str(node).strip().rpartition("\n")[2]
