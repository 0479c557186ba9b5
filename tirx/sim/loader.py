"""Loads IR statements as the machine's instructions."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tirx import ir
from tirx.arith.arrays import Values, numpy_type
from tirx.ir import INT64, SeqStmt, Stmt, Tensor
from tirx.ir.layout import storage_size
from tirx.sim.expressions import ExprLoader, Label, Value
from tirx.sim.machine import HANDED_OVER, Group, Instruction
from tirx.sim.memory import Allocation, fresh_bytes, unwritten

_ALIGNMENT = 16


@dataclass(frozen=True)
class Kernel:
    """A loaded kernel. `function` is None until the host/device split has made one."""

    code: list[Instruction]
    allocations: list[ir.AllocTensor]
    function: ir.Function | None


def bytes_of(tensor: Tensor) -> int:
    return int(storage_size(tensor.ty, INT64)) * tensor.dtype.bytes


def scalars_in_registers(module: ir.IRModule) -> set[ir.Var]:
    nodes = list(ir.walk(module))
    outputs = {n.args[at] for n in nodes if isinstance(n, ir.Call) for at in n.op.outputs}
    pointed_at = {n.tensor for n in nodes if isinstance(n, ir.AddressOf) and n not in outputs}
    allocated = (n.tensor for n in nodes if isinstance(n, ir.AllocTensor))
    return {t for t in allocated if not t.shape and t.scope == "local" and t not in pointed_at}


class Loader(ExprLoader):
    """Loads one body. A kernel numbers its registers as the host does, and starts from them."""

    def __init__(
        self, module: ir.IRModule, registers: dict[Hashable, int], scalars: set[ir.Var]
    ) -> None:
        super().__init__(registers, scalars)
        self.module = module
        self.loops: list[tuple[Label, Label]] = []  # where `continue` and `break` go
        self.allocations: list[ir.AllocTensor] = []

    def body(self, body: SeqStmt) -> list[Instruction]:
        self.block(body)
        self.emit(_end, body.loc)
        return self.code

    def block(self, block: SeqStmt) -> None:
        for stmt in block.seq:
            self.statement(stmt)

    def statement(self, stmt: Stmt) -> None:
        loc = stmt.loc
        match stmt:
            case ir.Bind():
                self.assign(self.register(stmt.var), self.value(stmt.value), loc)
            case ir.AllocTensor():
                self.define(stmt.tensor, self.allocation(stmt))
            case ir.DeclTensor():
                self.define(stmt.tensor, self.value(stmt.data))
            case ir.TensorStore():
                value, store = self.value(stmt.value), self.store(stmt)
                self.emit(lambda group: store(group, value(group)), loc)
            case ir.Evaluate():
                self.emit(_discarding(self.value(stmt.value)), loc)
            case ir.If():
                otherwise, done = Label(), Label()
                self.jump_unless(self.value(stmt.condition), otherwise, loc)
                self.block(stmt.then_case)
                if stmt.else_case.seq:
                    self.jump(done, loc)
                self.place(otherwise)
                self.block(stmt.else_case)
                self.place(done)
            case ir.While():
                top = self.place(Label())
                self.repeat(stmt, top, self.value(stmt.condition))
            case ir.For():
                self.loop(stmt)
            case ir.Break() | ir.Continue():
                self.jump(self.loops[-1][isinstance(stmt, ir.Break)], loc)
            case ir.Return():
                self.emit(_end, loc)
            case ir.AssertStmt():
                self.assertion(stmt)
            case ir.DeviceEntry():
                self.launch(stmt, stmt.body, None, ())
            case ir.Launch():
                kernel = self.module[stmt.kernel]
                self.launch(stmt, kernel.body, kernel, stmt.args)
            case _:
                raise NotImplementedError(f"the simulator does not know {type(stmt).__name__}")

    def define(self, tensor: Tensor, address: Value) -> None:
        self.assign(self.register(tensor), address, tensor.loc)
        for axis, extent in enumerate(tensor.shape):
            self.assign(
                self.register((tensor, axis)), self.value(ir.convert(extent, INT64)), tensor.loc
            )

    def allocation(self, stmt: ir.AllocTensor) -> Value:
        tensor = stmt.tensor
        if tensor in self.in_registers:
            nothing = unwritten(numpy_type(tensor.dtype))
            return lambda group: nothing
        self.allocations.append(stmt)
        elements = self.value(storage_size(tensor.ty, INT64))

        def allocate(group: Group) -> Values:
            machine, run = group.machine, group.machine.run
            size = int(elements(group)) * tensor.dtype.bytes
            if machine.is_host:
                data = run.launcher.allocate(run, stmt, size)
                return run.memory.place(tensor, Allocation(tensor.name, data, size))
            if tensor not in machine.allocated:  # once for all its threads, however they get here
                owner, count = (
                    ("block", len(machine.blocks))
                    if tensor.scope == "shared"
                    else ("thread", machine.size)
                )
                pitch = size + -size % _ALIGNMENT
                made = Allocation(tensor.name, fresh_bytes(count * pitch), size, owner, pitch)
                machine.allocated[tensor] = run.memory.place(tensor, made)
            return machine.allocated[tensor]

        return allocate

    def repeat(
        self, loop: ir.While | ir.For, top: Label, condition: Value, *advance: Instruction
    ) -> None:
        again, done = Label(), Label()
        self.jump_unless(condition, done, loop.loc)
        self.loops.append((again, done))
        self.block(loop.body)
        self.loops.pop()
        self.place(again)
        self.code += advance
        self.jump(top, loop.loc)
        self.place(done)

    def loop(self, loop: ir.For) -> None:
        var, left, step = self.register(loop.var), self.register(), self.register()
        bounds = [self.value(bound) for bound in (loop.begin, loop.end, loop.step)]

        def start(group: Group) -> None:
            begin, end, by = (bound(group) for bound in bounds)
            if not by.all():
                who, _ = group.first(by == 0)
                group.machine.run.report(
                    "zero-step", loop.loc, f"{who} gives this loop a step of 0"
                )
            group.write(var, begin)
            group.write(step, by)
            group.write(left, _iterations(begin, end, by))

        def advance(group: Group) -> None:
            group.write(var, group.read(var) + group.read(step))
            group.write(left, group.read(left) - 1)

        self.emit(start, loop.loc)
        top = self.place(Label())
        self.repeat(loop, top, lambda group: group.read(left) != 0, Instruction(advance, loop.loc))

    def assertion(self, stmt: ir.AssertStmt) -> None:
        condition = self.value(stmt.condition)

        def check(group: Group) -> None:
            if not (holds := condition(group)).all():
                message = stmt.message or "the assertion is false"
                who = "" if group.machine.is_host else f" (in {group.first(~holds)[0]})"
                group.machine.run.halt("assertion-failed", stmt.loc, message + who)

        self.emit(check, stmt.loc)

    def launch(
        self,
        stmt: ir.DeviceEntry | ir.Launch,
        body: SeqStmt,
        function: ir.Function | None,
        args: tuple[ir.Expr, ...],
    ) -> None:
        inner = Loader(self.module, self.registers, self.in_registers)
        kernel = Kernel(inner.body(body), inner.allocations, function)
        extents = [self.value(extent) for extent in stmt.launch.grid + stmt.launch.block]
        passed: dict[int, Value] = {}
        params = [self.register(param) for param in (function.params if function else ())]
        for register, param, arg in zip(
            params, function.params if function else (), args, strict=True
        ):
            passed[register] = self.value(arg)
            for axis in range(len(arg.shape) if isinstance(arg, Tensor) else 0):
                passed[self.register((param, axis))] = _reading(self.register((arg, axis)))

        def launch(group: Group) -> None:
            sizes = [int(extent(group)) for extent in extents]
            registers = group.machine.registers | {r: value(group) for r, value in passed.items()}
            run = group.machine.run
            run.launcher.launch(
                run, kernel, sizes, registers, [registers[r] for r in params], stmt.loc
            )

        self.emit(launch, stmt.loc)


def _reading(register: int) -> Value:
    return lambda group: group.read(register)


def _discarding(value: Value) -> Value:
    def run(group: Group) -> None:
        value(group)

    return run


def _end(group: Group) -> int:
    group.machine.rendezvous.end(group)
    return HANDED_OVER


def _iterations(begin: Values, end: Values, step: Values) -> Values:
    """`len(range(begin, end, step))`. Unsigned differences are right even across all of int64."""
    rising = step > 0
    runs = np.where(rising, begin < end, (step < 0) & (begin > end))
    first, last, by = (values.astype(np.uint64) for values in (begin, end, step))
    span, stride = np.where(rising, last - first, first - last), np.where(rising, by, -by)
    return np.where(runs, (span - 1) // stride + 1, 0)[()]
