"""What a built file says of its names, statements and functions."""

import ast
import re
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
from tirx.driver.lowering import has_kernels
from tirx.engines import Compilation
from tirx.engines.base import TensorDescription
from tirx.ide.check import CheckedFile
from tirx.ide.front_ends import of_field, of_schedule_name
from tirx.ide.hover import KINDS, fenced
from tirx.ide.names import Occurrence, Outline
from tirx.ir.node import defined_vars
from tirx.printer import Printed
from tirx.script.parser.source import locate
from tirx.view.model import usage_of

_MEMORY = {
    "global": "global memory",
    "shared": "shared memory, one for each block",
    "shared.dyn": "dynamic shared memory, one for each block",
    "local": "local memory, one for each thread",
    "tmem": "tensor memory, one for each block",
}


def _is_within(loc: Location | None, place: Location) -> bool:
    return loc is not None and any(map(place.contains, loc.chain()))


class Insight:
    def __init__(self, file: CheckedFile) -> None:
        self.file = file
        self.compilations = [program.compilation for program in file.programs]

    def _lines_of(self, loc: Location | None, compilation: Compilation) -> set[int]:
        """0 stands for anywhere: an engine may know of a definition only its function."""
        lines = {at.line for at in loc.chain() if at.path == self.file.path} if loc else set()
        return lines | {0} if loc == compilation.loc else lines

    @cached_property
    def _variables(self) -> dict[tuple[str, int], list[tuple[ir.Var, ir.Function]]]:
        """By name and by the line that defines them. A factory or an inline function makes many."""
        found: dict[tuple[str, int], list[tuple[ir.Var, ir.Function]]] = {}
        for compilation in self.compilations:
            with suppress(TirxError):  # it cannot be lowered as far as its model
                for function in compilation.model.functions:
                    inner = (var for stmt in ir.statements(function) for var in defined_vars(stmt))
                    for var in (*function.params, *inner):
                        for line in self._lines_of(var.loc, compilation) - {0}:
                            found.setdefault((var.name, line), []).append((var, function))
        return found

    def _tensors(self, defined: Occurrence) -> list[TensorDescription]:
        place, lines = defined.loc, {0, *_lines(defined)}
        return [
            tensor
            for compilation in self.compilations
            for tensor in compilation.tensors()
            if tensor.name == defined.name
            and (own := self._lines_of(tensor.loc, compilation)) & lines
            if own & lines != {0} or _is_around(compilation, place)
        ]

    def _defined_by(self, defined: Occurrence) -> list[tuple[ir.Var, ir.Function]]:
        places = ((defined.name, line) for line in _lines(defined))
        if isinstance(defined.statement, ast.arg):
            places = (
                (defined.name, n) for n in {defined.loc.line, getattr(defined.owner, "lineno", 0)}
            )
        return [each for place in places for each in self._variables.get(place, ())]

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
            programs = (program.value for program in self.file.programs)
            if field := of_field(programs, used.name, locate(self.file.path, used.owner)):
                return field
        if tensors := self._tensors(defined):
            return _tensor(tensors[0]) + _times(len(tensors))
        if not (found := self._defined_by(defined)):
            is_whole = not any(each.is_broken for each in self.compilations)
            is_built = any(
                self._variables.get((o.arg, line))
                for line in {getattr(used.owner, "lineno", 0), *_header_lines(used.owner)}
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
        elif not isinstance(var, ir.Tensor):
            kind = (
                "A loop variable."
                if isinstance(defined.statement, ast.For)
                else KINDS["parameter" if var in set(function.params) else "binding"]
            )
            parts += [kind, _range(var, function, used.loc)]
        return parts + _times(len(found))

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

    def compilations_at(self, place: Location) -> list[Compilation]:
        """The programs that have code from `place`."""
        return [c for c in self.compilations if not c.is_private and c.has_code_from(place)]

    def of_statement(self, place: Location) -> list[str]:
        found = self.compilations_at(place)
        if not found or found[0].is_broken:
            return []
        try:
            executable = found[0].executable
        except TirxError:
            return []

        def lines(printed: Printed) -> str:
            return "\n".join(
                text
                for text, loc in zip(printed.lines, printed.origins, strict=True)
                if _is_within(loc, place) and text.startswith(" ")
            )

        kind = executable.kinds[0]
        last, code = lines(executable.trace.stages[-1].printed), lines(executable.listing(kind))
        last = re.sub(r'source_code="(\\.|[^"\\])*"', "source_code=...", last)
        if not last:
            return ["Nothing is left of this after lowering."]
        return [
            "Lowers to",
            fenced(last),
            *[f"In {kind.upper()}", fenced(code, "cpp")] * bool(code),
        ]

    def of_function(self, script: ast.FunctionDef) -> list[str]:
        parts = []
        for compilation in self.compilations_at(locate(self.file.path, script))[:1]:
            with suppress(TirxError):
                model, engine = compilation.model, compilation.engine
                for region in ir.find(model, ir.DeviceEntry):
                    written = str(region.launch)
                    is_ours = engine.dialect.is_native  # TVM has no `LaunchConfig`
                    parts.append(fenced(written if is_ours else written.partition("(")[2][:-1]))
                parts += ["It runs on the host."] * (not has_kernels(model))
                for usage, room in () if compilation.is_broken else usage_of(compilation):
                    occupancy = f", {room.warps / room.most_warps:.0%} occupancy" if room else ""
                    arch = compilation.target.arch
                    parts.append(f"`{usage.kernel}` on {arch}: {usage}{occupancy}.")
        return parts


def _lines(defined: Occurrence) -> range:
    is_simple = not hasattr(defined.statement, "body")
    last = (defined.statement.end_lineno or 0) if is_simple else defined.loc.line
    return range(defined.statement.lineno, last + 1)


def _header_lines(owner: ast.AST) -> set[int]:
    return {each.lineno for each in ast.walk(owner) if isinstance(each, ast.arg)}


def _is_around(compilation: Compilation, place: Location) -> bool:
    lines = [
        at.line for loc in compilation.locations() for at in loc.chain() if at.path == place.path
    ]
    return bool(lines) and min(lines) <= place.line <= max(lines)


def _times(count: int) -> list[str]:
    return [f"As first built, of {count} times."] if count > 1 else []


def _tensor(tensor: TensorDescription) -> list[str]:
    memory = _MEMORY.get(tensor.scope, f"`{tensor.scope}` memory")
    aligned = f", aligned to {tensor.align} bytes" if tensor.align else ""
    parts = [fenced(f"{tensor.name}: {tensor.type}"), f"A tensor in {memory}{aligned}."]
    return (
        [*parts, fenced(tensor.layout)] if tensor.layout else [parts[0], f"{parts[1]} Row-major."]
    )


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
