"""Joins a program to its source: where a run can stop, and which variables are the user's.

One line may become many statements, and one statement may hold the code of several helpers. So a
statement has any number of stops, as an instruction has in a debugger that steps inlined code.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby

from tirx import ir
from tirx.analysis.accesses import register_scalars
from tirx.backend.cuda.tensor_maps import EncodeTiled
from tirx.debugger.syntax import Source
from tirx.debugger.tiles import Tile, accumulators
from tirx.diagnostics import Location, error
from tirx.driver.replay import Replay
from tirx.ir.node import defined_vars
from tirx.ir.stmt import operands_of
from tirx.ir.traversal import deep_recursion
from tirx.sim.core.machine import Instruction

Line = tuple[str, int]  # a path, and the first line of a statement
Calls = tuple[Location, ...]  # a place in the kernel, then one in each helper that is called


@dataclass(frozen=True)
class Stop:
    calls: Calls
    line: Line
    is_return: bool = False  # a helper has ended, and the statement that called it goes on

    @property
    def depth(self) -> int:
        return len(self.calls) - 1


@dataclass(frozen=True, eq=False)
class Definition:
    """A variable. Those that are visible at a statement are a list, the latest first."""

    var: ir.Var
    name: str  # as the user would write it
    function: ast.FunctionDef | None = None  # whose name it is; None if the compiler made it up
    callers: tuple[Line, ...] = ()  # of that function
    is_certain: bool = True  # its very statement binds that name
    earlier: "Definition | None" = None

    def __iter__(self) -> Iterator["Definition"]:
        each: Definition | None = self
        while each:
            yield each
            each = each.earlier


def calls_of(loc: Location | None) -> Calls:
    return tuple(loc.chain())[::-1] if loc else ()


def assigned_by(stmt: ir.Stmt) -> list[ir.Var]:
    """The numbers and scalars that a statement sets."""
    match stmt:
        case ir.Bind() | ir.For():
            return [stmt.var]
        case ir.TensorStore(indices=()):
            return [stmt.tensor]
        case ir.Evaluate(value=ir.Call() as call):
            outputs = (call.args[at] for at in call.op.outputs)
            return [e.tensor for e in outputs if isinstance(e, ir.AddressOf) and not e.indices]
    return []


class Symbols:
    def __init__(self, replay: Replay) -> None:
        self.replay, self.source = replay, cache(Source)
        self.visible: dict[ir.Stmt, Definition | None] = {}
        self.definitions: dict[ir.Var, Definition] = {}
        self.in_registers = register_scalars(replay.module)
        self.lines: set[Line] = set()  # that have a stop
        self._stops: dict[ir.Stmt, tuple[Stop, ...]] = {}
        self._rounds: dict[ir.Stmt, tuple[Stop, ...]] = {}  # as a loop goes back to its head
        self._bound_at = cache(lambda path, line: self.source(path).bound_at(line))
        entry = replay.module.entry
        self.parameters = self._signature(entry)
        for tensor, placement in replay.placements.items():
            if placement.address is not None:  # no statement declares a tensor in tensor memory
                self.parameters = self._define(tensor, tensor.loc, self.parameters)
        with deep_recursion():
            for function in replay.module.functions:
                visible = self.parameters if function is entry else self._signature(function)
                self._declare(function.body, visible)
                self._mark(function.body, ())

    @cached_property
    def accumulators(self) -> dict[ir.Tensor, Tile]:
        return accumulators(self.replay.module)

    def line_of(self, loc: Location) -> Line:
        return loc.path, self.source(loc.path).first_line(loc.line)

    def lines_of(self, calls: Calls) -> tuple[Line, ...]:
        return tuple(map(self.line_of, calls))

    def name_of(self, var: ir.Var) -> str:
        return self.definitions[var].name if var in self.definitions else var.name

    def is_users(self, var: ir.Var | None) -> bool:
        return var in self.definitions and self.definitions[var].function is not None

    def visible_at(self, instruction: Instruction | None) -> Definition | None:
        if instruction is None or (stmt := instruction.statement) is None:
            return self.parameters
        is_in_loop = isinstance(stmt, ir.For) and not instruction.starts_statement
        return self.definitions[defined_vars(stmt)[0]] if is_in_loop else self.visible[stmt]

    def stops_in(self, code: Sequence[Instruction]) -> dict[Instruction, tuple[Stop, ...]]:
        found: dict[Instruction, tuple[Stop, ...]] = {}
        before: Calls = ()
        for each in code:
            if each.statement is None:  # compiled PTX, which has only its lines
                if calls := self._calls(each.loc):
                    found[each], before = self._between(before, [calls]), calls
            elif each.starts_statement or each.ends_round:
                table = self._stops if each.starts_statement else self._rounds
                found[each] = table.get(each.statement, ())
        return {each: stops for each, stops in found.items() if stops}

    def line_for(self, path: str, line: int) -> Line:
        """Where a breakpoint goes: the first line with a stop from there on, in that function."""
        source = self.source(path)
        function = source.function(line)
        first = line if source.is_between_statements(line) else source.first_line(line)
        if self.replay.runs_ptx and function:  # whose lines are known only once it is loaded
            return path, first
        later = sorted(at for file, at in self.lines if file == path and at >= first)
        for at in (each for each in later if source.function(each) is function):
            if function or at == first:
                return path, at
        raise error("bad-call", f"`{self.replay.module.entry.name}` has no code from line {line}")

    def _signature(self, function: ir.Function) -> Definition | None:
        visible = None
        for var in function.dynamic_vars:
            visible = self.definitions[var] = Definition(var, var.name, earlier=visible)
        own = self.source(loc.path).function(loc.line) if (loc := function.loc) else None
        for var in function.params:
            visible = self.definitions[var] = Definition(var, var.name, own, earlier=visible)
        return visible

    def _declare(self, block: ir.SeqStmt, visible: Definition | None) -> None:
        for stmt in block.seq:
            self.visible[stmt], inner = visible, visible
            for var in defined_vars(stmt):
                inner = self._define(var, stmt.loc, inner)
            for part in stmt.under:
                if isinstance(part, ir.SeqStmt):
                    self._declare(part, inner)
            if not isinstance(stmt, ir.For):
                visible = inner

    def _define(self, var: ir.Var, loc: Location | None, earlier: Definition | None) -> Definition:
        """TVM's `state_stage` is the member `state.stage`, where the statement binds `state`."""
        lines = self.lines_of(calls_of(loc))
        roots = [var.name[: found.start()] for found in re.finditer(r"[._]|$", var.name)][::-1]
        is_tensor = isinstance(var, ir.Tensor) and bool(var.shape)
        made = Definition(var, var.name, earlier=earlier)
        for is_certain, depth in ((c, d) for c in (True, False) for d in range(len(lines))[::-1]):
            path, line = lines[depth]
            if (function := self.source(path).function(line)) is None:
                continue
            if is_certain:
                is_header = line == function.lineno
                root = next((r for r in roots if r in self._bound_at(path, line)), None)
                root = None if is_header else root
            else:  # TVM declares a barrier where it is first used
                root = re.split(r"\.", var.name)[0]
                root = root if is_tensor and root in self.source(path).bindings(function) else None
            if root:
                member = var.name[len(root) + 1 :].lstrip("_")
                name = f"{root}.{member}" if member else root
                made = Definition(var, name, function, lines[:depth], is_certain, earlier)
                break
        self.definitions[var] = made
        return made

    def _calls(self, loc: Location | None) -> Calls:
        """Empty for what a compiler has added, and has placed at the `def`."""
        if loc is None or isinstance(self.source(loc.path).statement(loc.line), ast.FunctionDef):
            return ()
        return calls_of(loc)

    def _mark(self, block: ir.SeqStmt, before: Calls) -> None:
        hoisted = self._hoisted(block)
        for stmt in block.seq:
            calls = () if stmt in hoisted else self._calls(stmt.loc)
            if calls:
                self._stops[stmt] = self._between(before, [*self._helpers(stmt, calls), calls])
                self.lines.update(each.line for each in self._stops[stmt] if not each.is_return)
                before = calls
            for part in stmt.under:
                if isinstance(part, ir.SeqStmt):
                    self._mark(part, before)
            if calls and isinstance(stmt, ir.For | ir.While) and self._is_users_loop(stmt, calls):
                self._rounds[stmt] = (Stop(calls, self.line_of(calls[-1])),)

    def _is_users_loop(self, loop: ir.For | ir.While, calls: Calls) -> bool:
        """Not one that a tile call has become, nor an outer one of a `T.grid`."""
        written = self.source(calls[-1].path).statement(calls[-1].line)
        has_stops = any(self._stops.get(each) for each in loop.body.seq)
        return has_stops and isinstance(written, ast.For | ast.While)

    def _helpers(self, stmt: ir.Stmt, calls: Calls) -> Iterator[Calls]:
        """Where the statement's expressions are written in helpers that it calls, in order."""
        own = self.lines_of(calls)

        def places(node: ir.Node) -> Iterator[Location]:
            if node.under and not isinstance(node, ir.Var):
                for part in node.under:
                    yield from places(part)
                if node.loc and node.loc.inlined_from:
                    yield node.loc

        for loc in (each for operand in operands_of(stmt) for each in places(operand)):
            if len(inner := calls_of(loc)) > len(calls) and self.lines_of(inner)[: len(own)] == own:
                yield inner

    def _between(self, before: Calls, places: list[Calls]) -> tuple[Stop, ...]:
        """The stops on the way from one place through some others."""
        stops: list[Stop] = []
        for calls in places:
            old, new = self.lines_of(before), self.lines_of(calls)
            same = next(
                (at for at, line in enumerate(new) if at >= len(old) or old[at] != line), len(new)
            )
            stops += [Stop(calls[: at + 1], new[at]) for at in range(same, len(new))]
            if same == len(new) < len(old):
                stops.append(Stop(calls, new[-1], is_return=True))
            before = calls
        return tuple(stops)

    def _hoisted(self, block: ir.SeqStmt) -> set[ir.Stmt]:
        """What a compiler sets up early for a later line, such as the tensor map of a copy."""
        found: set[ir.Stmt] = set()
        later: set[tuple[Line, ...]] = set()
        runs = groupby(block.seq[::-1], lambda stmt: self.lines_of(calls_of(stmt.loc)))
        for lines, run in ((lines, list(run)) for lines, run in runs):
            if lines in later and all(map(self._is_setting_up, run)):
                found.update(run)
            for stmt in run:
                inner = {each.loc for each in ir.statements(stmt)}
                later.update(self.lines_of(calls_of(loc)) for loc in inner)
        return found

    def _is_setting_up(self, stmt: ir.Stmt) -> bool:
        match stmt:
            case ir.Evaluate(value=ir.Call(op=op)):
                return isinstance(op, EncodeTiled)
            case ir.Bind(var=var) | ir.AllocTensor(tensor=var) | ir.DeclTensor(tensor=var):
                return not (self.is_users(var) and self.definitions[var].is_certain)
            case ir.TensorStore(tensor=tensor, indices=()):
                return not self.is_users(tensor)
        return False
