"""What the names of a stopped kernel, or of a helper in it, mean.

A variable of the program is read from the machine. A name that only Python had, such as a
helper's parameter, a constant or a `T.meta_var`, is read from the source that gave it its value.
"""

import ast
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import evaluate_all
from tirx.debugger.moment import Moment
from tirx.debugger.storage import Region, Scalar
from tirx.debugger.symbols import Calls, Definition, Symbols
from tirx.debugger.syntax import Scope, Source, argument, assigned_value, callee, last_name
from tirx.debugger.tiles import TENSOR_MEMORY, Tile, tile_of
from tirx.diagnostics import Location, TirxError, error, nearest
from tirx.diagnostics.ipython import ipython_shell
from tirx.diagnostics.location import whole_line
from tirx.sim.core.allocation import Allocation
from tirx.sim.core.values import Values
from tirx.sim.ptx.tensor_memory import COLUMN_BYTES, lane_and_column


@dataclass(frozen=True)
class Surroundings:
    """Of a program's `def`: the calls of the factories that built it, and its file's names."""

    callers: tuple[Location, ...] = ()
    names: Mapping[str, Any] | None = None

    @staticmethod
    def of(
        program: object, path: str, names: Mapping[str, Any], use: Location | None = None
    ) -> "Surroundings":
        """In a file that gives the program a name, or that builds it where it is used."""
        source = Source(path)
        bindings = source.bindings(source.tree)
        own = (bindings.get(name, []) for name, value in names.items() if value is program)
        callers = tuple(whole_line(path, each[0].lineno) for each in own if len(each) == 1)
        return Surroundings(callers or ((use,) if use else ()), names)


@dataclass(frozen=True, eq=False)
class Written:
    """A name stands for this expression. Unless it `is_lazy`, that was evaluated earlier."""

    node: ast.expr
    frame: "Frame"
    is_lazy: bool


@dataclass(frozen=True, eq=False)
class Members:
    """An object of which only the variables are left, as `state` is of `state.stage`."""

    name: str
    definitions: dict[str, Definition]
    frame: "Frame"

    def get(self, member: str) -> "Scalar | Region | Members":
        name = f"{self.name}.{member}"
        if (found := self.frame.among(self.definitions, name)) is None:
            raise error("undefined-name", f"`{name}` is not a variable of the kernel")
        return found


@dataclass(frozen=True, eq=False)
class Frame:
    """Some threads, at the last of `calls`."""

    symbols: Symbols
    surroundings: Surroundings
    moment: Moment
    threads: Values
    calls: Calls
    visible: Definition | None

    def only(self, chosen: Values) -> "Frame":
        return replace(self, threads=self.threads[chosen])

    @property
    def loc(self) -> Location:
        return self.calls[-1]

    @property
    def functions(self) -> tuple[ast.FunctionDef, ...]:
        return self.symbols.source(self.loc.path).functions(self.loc.line)

    @property
    def name(self) -> str:
        return self.functions[0].name if self.functions else self.symbols.replay.module.entry.name

    def _frame_of(self, function: ast.FunctionDef) -> "Frame | None":
        """The call of a function that this frame is, or that is around it."""
        frames = (replace(self, calls=self.calls[:n]) for n in range(len(self.calls), 0, -1))
        return next((each for each in frames if each.functions[:1] == (function,)), None)

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        """The variables of its own function, in their order."""
        callers, found = self.symbols.lines_of(self.calls[:-1]), {}
        own = self.functions[0] if self.functions else None
        for each in reversed(list(self.visible or ())):
            is_own = each.function is own and each.callers == callers
            if own and is_own and (each.is_certain or each.name not in found):
                found[each.name] = each
        return found

    def names(self) -> list[str]:
        """Those of its function that may have a value here, and then those of any around it."""
        found: dict[str, None] = {}
        for function in self.functions:
            if frame := self._frame_of(function):
                bindings = self.symbols.source(self.loc.path).bindings(function)
                lines = {name: min(each.lineno for each in bindings[name]) for name in bindings}
                known = [*frame.definitions, *(n for n in lines if lines[n] < frame.loc.line)]
                known.sort(key=lambda name: lines.get(name.partition(".")[0], 0))
                found.update(dict.fromkeys(known))
        sizes = self.symbols.replay.module.entry.dynamic_vars
        return list(found | dict.fromkeys(var.name for var in sizes))

    def generated(self) -> dict[str, Definition]:
        """The variables that a compiler has made."""
        visible = reversed(list(self.visible or ()))
        return {each.name: each for each in visible if each.name and not each.function}

    def lookup(self, name: str) -> Any:
        source = self.symbols.source(self.loc.path)
        for function in self.functions:
            if name in source.bindings(function):
                return self._in_function(function, name)
        if size := self._size(name):
            return self.value_of(size)
        if name in (names := self._globals()):
            if self._is_changed_since_built(source, name):
                message = (
                    f"`{name}` is assigned again after the kernel is built, so its value is lost"
                )
                raise error("undefined-name", message)
            return names[name]
        if written := self._assigned(source.tree, name, None):
            return written
        raw = {each.var.name: each for each in reversed(list(self.visible or ()))}
        if name in raw:
            return self.value_of(raw[name])
        if name == TENSOR_MEMORY.name and (found := self.tensor_memory()):
            return found
        raise error("undefined-name", f"`{name}` is not defined", help=nearest(name, self.names()))

    def _is_changed_since_built(self, source: Source, name: str) -> bool:
        builders = (*self.surroundings.callers, self.symbols.replay.module.entry.loc)
        line = next((each.line for each in builders if each and each.path == source.path), None)
        lines = [each.lineno for each in source.bindings(source.tree).get(name, [])]
        return line is not None and len(lines) > 1 and max(lines) > line

    def _size(self, name: str) -> Definition | None:
        """One of the program's dynamic sizes."""
        found, sizes = self.generated().get(name), self.symbols.replay.module.entry.dynamic_vars
        return found if found and found.var in set(sizes) else None

    def _globals(self) -> Mapping[str, Any]:
        path, given = self.loc.path, self.surroundings.names
        is_cell = (shell := ipython_shell()) and shell.compile.format_code_name(path)
        if given and (is_cell or given.get("__file__") == path):
            return given
        spaces = (getattr(each, "__dict__", {}) for each in reversed(list(sys.modules.values())))
        return next((names for names in spaces if names.get("__file__") == path), {})

    def _in_function(self, function: ast.FunctionDef, name: str) -> Any:
        home = self._frame_of(function)
        if home and (found := home.among(home.definitions, name)) is not None:
            return found
        if size := self._size(name):
            return self.value_of(size)
        statements = self.symbols.source(self.loc.path).bindings(function)[name]
        if statements == [function] and (given := self._argument(function, name, home)):
            return given
        if self.symbols.replay.runs_ptx and (stored := self._allocated(name)):
            return stored
        if written := self._assigned(function, name, home):
            return written
        if home and min(each.lineno for each in statements) >= home.loc.line:
            raise error("undefined-name", f"`{name}` has no value yet")
        reason = "only Python had it, or its block has ended"
        if self.symbols.replay.runs_ptx:
            reason = "this kernel runs as PTX, which has no variables"
        raise error("undefined-name", f"`{name}` has no value here: {reason}")

    def _argument(
        self, function: ast.FunctionDef, name: str, home: "Frame | None"
    ) -> Written | None:
        if home and len(home.calls) > 1:
            sites = [home.calls[:-1]]
        else:
            sites = [(each,) for each in self.surroundings.callers]
        for calls in sites:
            call = self.symbols.source(calls[-1].path).call_at(calls[-1], function)
            is_its_call = call and (len(calls) < len(self.calls) or callee(call) == function.name)
            if call and is_its_call and (node := argument(function, call, name)):
                return Written(node, replace(self, calls=calls), is_lazy=True)
        return None

    def _assigned(self, scope: Scope, name: str, home: "Frame | None") -> Written | None:
        """Only a name that is assigned once is sure to have that value."""
        match (source := self.symbols.source(self.loc.path)).bindings(scope).get(name):
            case [stmt] if node := assigned_value(stmt, name):
                if home and not source.comes_before(stmt, home.loc.line):
                    return None
                calls = (*(home.calls[:-1] if home else ()), whole_line(self.loc.path, stmt.lineno))
                is_lazy = isinstance(node, ast.Call) and last_name(node.func) == "meta_var"
                return Written(node, replace(self, calls=calls), is_lazy)
        return None

    def among(
        self, definitions: dict[str, Definition], name: str
    ) -> Scalar | Region | Members | None:
        if name in definitions:
            return self.value_of(definitions[name])
        has_members = any(each.startswith(f"{name}.") for each in definitions)
        return Members(name, definitions, self) if has_members else None

    def value_of(self, definition: Definition) -> Scalar | Region:
        var, name = definition.var, definition.name
        if isinstance(var, ir.Tensor) and (region := self._region(var, name)):
            return region
        if (values := self.moment.register(var, self.threads)) is None:
            raise error("undefined-name", f"`{name}` has no value here")
        return Scalar(name, var, self.moment, self.threads, values)

    def _region(self, tensor: ir.Tensor, name: str) -> Region | None:
        """None for a scalar that is kept in a register."""
        if tensor in self.symbols.in_registers:
            return None
        if self.symbols.replay.runs_ptx and not self.moment.launch.is_host:
            return self._allocated(tensor.name)
        tile = tile_of(self.symbols.replay, tensor, name, self._integer)
        placement = self.symbols.replay.placements.get(tensor)
        if tile and tensor.scope == "tmem":
            address = placement.address if placement else None  # if no statement declares it
            start = self._integer(tensor if address is None else address)
            if start is not None and (region := self.tensor_memory(tile, start)):
                return region
        elif tile and (addresses := self.moment.register(tensor, self.threads)) is not None:
            return Region.whole(tile, self.moment, self.threads, addresses, tensor)
        raise error("undefined-name", f"`{name}` has no memory yet")

    def _at(self, tile: Tile, allocation: Allocation, offset: int) -> Region:
        blocks = self.threads // self.moment.launch.geometry.threads
        owners, starts = blocks * bool(allocation.owner), np.full(len(blocks), offset)
        index = tuple(map(range, tile.shape))
        return Region(tile, self.moment, self.threads, allocation, owners, starts, index)

    def _allocated(self, name: str) -> Region | None:
        """A tensor of compiled PTX, which is known only by its memory."""
        for allocation in self.moment.memory.allocations:
            parts = [(each.tensor, each.start, each.shape) for each in allocation.parts]
            for tensor, start, shape in ((allocation.tensor, 0, allocation.shape), *parts):
                if tensor is not None and tensor.name == name:
                    sizes = dict(zip(tensor.shape, shape or (), strict=False))
                    if tile := tile_of(self.symbols.replay, tensor, name, sizes.get):
                        return self._at(tile, allocation, start)
        return None

    def tensor_memory(self, tile: Tile | None = None, address: int = 0) -> Region | None:
        """A tensor in it, or else its columns up to the last that the block holds."""
        block = int(self.threads[0]) // self.moment.launch.geometry.threads
        for allocation in (each for each in self.moment.memory.allocations if each.naming):
            lane, column = lane_and_column(np.asarray(address))
            start = int(column * COLUMN_BYTES + 4 * lane)
            region = self._at(tile or TENSOR_MEMORY, allocation, start)
            if tile or not (held := self.moment.columns.get(block)):
                return region
            return region[slice(None), slice(held)]
        return None

    def _integer(self, expr: ir.Expr) -> int | None:
        """For the first thread."""
        first = self.only(np.arange(1))

        def leaf(node: ir.Expr) -> Any:
            if isinstance(node, ir.TensorLoad) and node.tensor in self.symbols.definitions:
                value = first.value_of(self.symbols.definitions[node.tensor])
                if isinstance(value, Scalar):
                    return value.values
                indices = [self._integer(each) for each in node.indices]
                known = tuple(each for each in indices if each is not None)
                if len(known) == len(indices):
                    values, is_unwritten = value[known].read()
                    return None if is_unwritten.any() else values
            return self.moment.register(node, first.threads) if isinstance(node, ir.Var) else None

        try:
            found = evaluate_all(expr, leaf)
        except TirxError:
            return None
        return None if found is None else int(np.asarray(found).flat[0])
