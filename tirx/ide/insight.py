"""What a built file says of its names, statements and functions."""

import ast
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from tirx import ir
from tirx.analysis import rewrite_with_facts
from tirx.arith import Facts
from tirx.arith.facts import is_integer
from tirx.diagnostics import Location, TirxError
from tirx.driver.executable import Executable
from tirx.driver.lowering import as_module, has_kernels, lowered
from tirx.ide.check import CheckedFile
from tirx.ide.front_ends import of_field, of_schedule_name
from tirx.ide.hover import KINDS, fenced
from tirx.ide.names import Occurrence, Outline
from tirx.ir.function import is_broken
from tirx.ir.node import defined_vars
from tirx.printer import Printed
from tirx.script.parser.source import locate
from tirx.view.model import usage_of

_MEMORY = {
    "global": "global memory",
    "shared": "shared memory, one for each block",
    "shared.dyn": "dynamic shared memory, one for each block",
    "local": "local memory, one for each thread",
}


def _is_within(loc: Location | None, place: Location) -> bool:
    return loc is not None and any(map(place.contains, loc.chain()))


class Insight:
    def __init__(self, file: CheckedFile) -> None:
        self.file = file
        self.modules = [as_module(built.program) for built in file.programs]
        self._executables: dict[ir.IRModule, Executable | None] = {}

    @cached_property
    def _variables(self) -> dict[tuple[str, int], list[tuple[ir.Var, ir.Function]]]:
        """By name and by the line that defines them. A factory or an inline function makes many."""
        found: dict[tuple[str, int], list[tuple[ir.Var, ir.Function]]] = {}
        for function in (each for module in self.modules for each in module.functions):
            for var in (
                *function.params,
                *(v for s in ir.statements(function) for v in defined_vars(s)),
            ):
                lines = (
                    {at.line for at in var.loc.chain() if at.path == self.file.path}
                    if var.loc
                    else ()
                )
                for line in lines:
                    found.setdefault((var.name, line), []).append((var, function))
        return found

    def _defined_by(self, defined: Occurrence) -> list[tuple[ir.Var, ir.Function]]:
        is_simple = not hasattr(defined.statement, "body")
        last = (defined.statement.end_lineno or 0) if is_simple else defined.loc.line
        lines = range(defined.statement.lineno, last + 1)
        return [each for line in lines for each in self._variables.get((defined.name, line), ())]

    def inlay_types(self, outline: Outline) -> Iterator[tuple[Location, str]]:
        """For each name that is bound without an annotation."""
        for each in outline.occurrences:
            if each.is_store and isinstance(each.statement, ast.Assign) and each.kind != "mutable":
                types = dict.fromkeys(_brief(var) for var, _ in self._defined_by(each))
                called = ast.unparse(each.statement.value).partition("(")[0]
                if types and "alloc" not in called and "buffer" not in called.lower():
                    yield each.loc, " | ".join(list(types)[:3])

    def of_name(self, used: Occurrence, defined: Occurrence) -> list[str]:
        if isinstance(used.owner, ast.FunctionDef):
            programs = (built.program for built in self.file.programs)
            if field := of_field(programs, used.name, locate(self.file.path, used.owner)):
                return field
        if not (found := self._defined_by(defined)):
            is_whole = not any(map(is_broken, self.modules))
            is_built = any(
                self._variables.get((o.arg, o.lineno))
                for o in ast.walk(used.owner)
                if isinstance(o, ast.arg)
            )
            if is_whole and is_built:
                return self.of_outer_name(used.name, used.owner) or [
                    fenced(used.name),
                    "A build-time value, which leaves no variable in the IR.",
                ]
            return []
        var, function = found[0]
        parts = [fenced(f"{var.name}: {_brief(var)}")]
        if isinstance(var, ir.Tensor) and not var.shape:
            parts.append(
                KINDS["mutable"] + " The block shares it." * var.scope.startswith("shared")
            )
        elif isinstance(var, ir.Tensor):
            aligned = f", aligned to {var.ty.align} bytes" * bool(var.ty.align)
            parts.append(
                f"A tensor in {_MEMORY[var.scope]}{aligned}." + " Row-major." * (var.layout is None)
            )
            parts += [fenced(str(var.layout))] * (var.layout is not None)
        else:
            kind = (
                "A loop variable."
                if isinstance(defined.statement, ast.For)
                else KINDS["parameter" if var in set(function.params) else "binding"]
            )
            parts += [kind, _range(var, function, used.loc)]
        return parts + [f"As first built, of {len(found)} times."] * (len(found) > 1)

    def of_outer_name(self, name: str, script: ast.AST) -> list[str]:
        names = self.file.environments.get(getattr(script, "lineno", 0), self.file.names)
        value: Any = names.get(name, self)
        if isinstance(value, ir.Var):
            return [
                fenced(f"{name}: {value.dtype}"),
                "A dynamic size: each call takes it from the shapes of its arguments.",
            ]
        if isinstance(value, int | float | str | tuple | list | dict | ir.Layout | ir.TensorType):
            shown = str(value) if isinstance(value, ir.Node) else reprlib.repr(value)
            return [fenced(f"{name} = {shown}"), "A build-time value."]
        return []

    def of_schedule_name(self, name: str) -> list[str]:
        return of_schedule_name(name, self.file.names.get(name))

    def _executable(self, module: ir.IRModule) -> Executable | None:
        if module not in self._executables:
            self._executables[module] = None
            if not is_broken(module):
                with suppress(TirxError):
                    self._executables[module] = Executable(
                        lowered(module, self.file.target_of(module))
                    )
        return self._executables[module]

    def modules_at(self, place: Location) -> list[ir.IRModule]:
        """The programs that have code from `place`."""
        runnable = (
            m for m in self.modules if not all(function.is_private for function in m.functions)
        )
        return [
            m
            for m in runnable
            if any(_is_within(n.loc, place) for n in (*m.functions, *ir.statements(m)))
        ]

    def of_statement(self, place: Location) -> list[str]:
        executable = next(filter(None, map(self._executable, self.modules_at(place)[:1])), None)
        if executable is None:
            return []

        def lines(printed: Printed) -> str:
            return "\n".join(
                text
                for text, loc in zip(printed.lines, printed.origins, strict=True)
                if _is_within(loc, place) and text.startswith(" ")
            )

        kind = executable.kinds[0]
        last, code = lines(executable.trace.stages[-1].printed), lines(executable.listing(kind))
        if not last:
            return ["Nothing is left of this after lowering."]
        return [
            "Lowers to",
            fenced(last),
            *[f"In {kind.upper()}", fenced(code, "cpp")] * bool(code),
        ]

    def of_function(self, script: ast.FunctionDef) -> list[str]:
        for module in self.modules_at(locate(self.file.path, script))[:1]:
            launches = [s.launch for s in ir.statements(module) if isinstance(s, ir.DeviceEntry)]
            parts = [fenced(str(launch)) for launch in launches]
            parts += ["It runs on the host."] * (not has_kernels(module))
            executable = self._executable(module)
            with suppress(TirxError):
                for usage, room in usage_of(executable) if executable else ():
                    figures = [
                        f"{usage.registers} registers",
                        f"{usage.shared_bytes:,} B of shared memory",
                        f"{usage.spilled_bytes} B spilled",
                        *([f"{room.warps / room.most_warps:.0%} occupancy"] if room else []),
                    ]
                    arch = self.file.target_of(module).arch
                    parts.append(f"`{usage.kernel}` on {arch}: {', '.join(figures)}.")
            return parts
        return []


def _brief(var: ir.Var) -> str:
    if isinstance(var, ir.Tensor) and var.shape:
        return f"{var.dtype}[{', '.join(map(str, var.shape))}]"
    return f"{var.dtype}*" if isinstance(var.ty, ir.PointerType) else str(var.dtype)


def _range(var: ir.Var, function: ir.Function, use: Location) -> str:
    """What the guards around a use, or else the definition, say of an integer."""
    if not is_integer(var) or var.dtype.is_bool:
        return ""
    at_use: list[tuple[int, int]] = []
    defined: list[tuple[int, int]] = []

    def note(stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        if isinstance(stmt, ir.Bind) and stmt.var is var:
            defined.append(facts.bounds(stmt.value))
        elif isinstance(stmt, ir.For) and stmt.var is var:
            with facts.scope():
                facts.enter_loop(stmt)
                defined.append(facts.bounds(var))
        elif stmt.loc and any(at.contains(use) for at in stmt.loc.chain()):
            at_use.append(facts.bounds(var))
        return stmt

    rewrite_with_facts(function, stmt=note)
    low, high = next(iter(at_use + defined), (var.dtype.lowest, var.dtype.highest))
    # A bound that comes only from the type, or from the largest grid, says nothing.
    has_low, has_high = low > -(2**30), high < 2**30
    if has_low and has_high:
        return f"It is {low:,} here." if low == high else f"It is from {low:,} to {high:,} here."
    return (
        f"It is at least {low:,} here." if has_low else f"It is at most {high:,} here." * has_high
    )
