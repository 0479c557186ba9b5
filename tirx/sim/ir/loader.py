"""Loads IR statements as the machine's instructions."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from tirx import ir
from tirx.analysis.accesses import full_launch, register_scalars
from tirx.analysis.loops import has_own_jump
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.limits import grid_barrier_in, least_target
from tirx.ir import INT64, SeqStmt, Stmt, Tensor
from tirx.ir.sizes import byte_offset, storage_bytes
from tirx.sim.core.allocation import Allocation, Part, unwritten
from tirx.sim.core.findings import HOPELESS_ROUNDS
from tirx.sim.core.machine import Component, Group, Machine
from tirx.sim.core.program import Label, Value, comparing, constant, end_threads, reading
from tirx.sim.core.values import Values, uniform
from tirx.sim.ir import overflow
from tirx.sim.ir.accumulators import AccumulatorLoader
from tirx.sim.ir.expressions import Variables
from tirx.sim.ir.launches import Kernel, Launcher
from tirx.sim.sanitizers.unwritten import forget_local
from tirx.sim.sync.collectives import Action

_ENDLESS_ROUNDS = 2000


def known_shape(tensor: Tensor) -> tuple[int, ...] | None:
    """The shape by which to name an element of its storage, if that is plain."""
    is_plain = tensor.ty.layout is None and all(isinstance(n, ir.IntImm) for n in tensor.shape)
    return tuple(map(int, tensor.shape)) if is_plain else None


def parts_of(root: ir.Node) -> dict[Tensor, tuple[Part, ...]]:
    """For each allocation of dynamic shared memory, the views at constant places in it."""
    starts: dict[Tensor, tuple[Tensor, int]] = {}
    parts: dict[Tensor, tuple[Part, ...]] = {}

    def place(pointer: ir.Expr) -> tuple[Tensor, int] | None:
        match pointer:
            case ir.TensorData(tensor=tensor):
                return starts.get(tensor)
            case ir.AddressOf(tensor=tensor, indices=(ir.IntImm() as at,)) if not tensor.layout:
                base, distance = starts.get(tensor), int(byte_offset(at, tensor.dtype))
            case ir.Call(op=ir.ops.PTR_BYTE_OFFSET, args=(inner, ir.IntImm(value=distance))):
                base = place(inner)
            case _:
                return None
        return base and (base[0], base[1] + distance)

    for stmt in ir.find(root, ir.AllocTensor | ir.DeclTensor):
        if (tensor := stmt.tensor).scope != "shared.dyn":
            continue
        if isinstance(stmt, ir.AllocTensor):
            starts[tensor] = tensor, 0
        elif found := place(stmt.data):
            starts[tensor] = pool, start = found
            size, itemsize = storage_bytes(tensor.ty, INT64), tensor.dtype.bytes
            if tensor.name and isinstance(size, ir.IntImm):
                part = Part(tensor.name, start, size.value, itemsize, known_shape(tensor), tensor)
                parts[pool] = (*parts.get(pool, ()), part)
    return parts


class _Allocated(Component):
    """Each allocation is made once for all of a machine's threads, however they get to it."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.addresses: dict[Tensor, Values] = {}


def variables_of(module: ir.IRModule, sanitize: bool) -> Variables:
    scalars = set[ir.Var](register_scalars(module))
    if not sanitize:
        return Variables(scalars, set(), set(), False)
    initialized = {
        store.tensor
        for block in ir.find(module, SeqStmt)
        for alloc, store in pairwise(block.seq)
        if isinstance(alloc, ir.AllocTensor) and isinstance(store, ir.TensorStore)
        if store.tensor is alloc.tensor and store.tensor not in set(ir.free_vars(store.value))
    }
    carriers = {v for v in overflow.carriers(module) if v in scalars or not isinstance(v, Tensor)}
    return Variables(scalars, scalars - initialized, carriers, True)


class Loader(AccumulatorLoader):
    """Loads one body. A kernel numbers its registers as the host does, and starts from them."""

    def __init__(
        self,
        module: ir.IRModule,
        registers: dict[Hashable, int],
        variables: Variables,
        launcher: Launcher,
    ) -> None:
        super().__init__(registers, variables)
        self.module, self.launcher = module, launcher
        self.parts: dict[Tensor, tuple[Part, ...]] = {}
        self.loops: list[tuple[Label, Label]] = []  # where `continue` and `break` go

    def body(self, body: SeqStmt) -> None:
        self.parts = parts_of(body)
        self.find_accumulators(body)
        self.block(body)
        self.emit(end_threads, None)

    def block(self, block: SeqStmt) -> None:
        outer = self.current
        for stmt in block.seq:
            self.statement(stmt)
        self.current = outer

    def statement(self, stmt: Stmt) -> None:
        loc = stmt.loc
        self.start_statement(stmt)
        match stmt:
            case ir.Bind():
                if isinstance(stmt.value, ir.AddressOf) and not stmt.value.effects & ir.Effect.READ:
                    self.pointers[stmt.var] = stmt.value
                self.assign(self.register(stmt.var), self.given_to(stmt.var, stmt.value), loc)
            case ir.AllocTensor():
                self.define(stmt.tensor, self.allocation(stmt))
            case ir.DeclTensor():
                self.define(stmt.tensor, self.value(stmt.data))
            case ir.TensorStore():
                value, store = self.given_to(stmt.tensor, stmt.value), self.store(stmt)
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
                self.emit(lambda group: None, loc, 0)  # the statement starts once, not each round
                top = self.place(Label())
                is_endless = _is_endless(stmt, self.variables.in_registers)
                watch = [_giving_up(stmt)] if is_endless else []
                self.repeat(stmt, top, self.value(stmt.condition), *watch)
            case ir.For():
                self.loop(stmt)
            case ir.Break() | ir.Continue():
                self.jump(self.loops[-1][isinstance(stmt, ir.Break)], loc)
            case ir.Return():
                self.emit(end_threads, loc)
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
        if tensor in self.variables.start_unwritten:
            self.assign(self.register((tensor, "written")), constant(np.False_), stmt.loc)
        if tensor in self.variables.in_registers:
            return constant(unwritten(numpy_type(tensor.dtype)))
        needed, shape = self.value(storage_bytes(tensor.ty, INT64)), known_shape(tensor)
        itemsize = tensor.dtype.bytes

        def allocate(group: Group) -> Values:
            machine, run = group.machine, group.machine.run
            size = int(needed(group))
            if tensor.scope == "shared.dyn":
                size = machine.geometry.dynamic_bytes
            if machine.is_host:
                data = self.launcher.allocate(run, stmt, size)
                made = Allocation(tensor.name, data, size, "", itemsize, shape, is_fresh=True)
                made.tensor = tensor
                return run.memory.place(tensor, made)
            addresses, is_local = _Allocated.of(machine).addresses, tensor.scope == "local"
            if tensor in addresses:
                if is_local:
                    forget_local(group, run.memory.split(int(addresses[tensor]))[0])
            elif is_local:
                made = Allocation.per_thread(machine.size, tensor.name, size)
                made.itemsize, made.shape, made.tensor = itemsize, shape, tensor
                addresses[tensor] = run.memory.place(tensor, made)
            else:
                made = Allocation.per_block(len(machine.blocks), tensor.name, size)
                made.itemsize, made.shape, made.parts = itemsize, shape, self.parts.get(tensor, ())
                made.tensor = tensor
                addresses[tensor] = run.memory.place_shared(
                    machine.launch.shared_starts[tensor], made
                )
            return addresses[tensor] if is_local else group.in_own_block(addresses[tensor])

        return allocate

    def repeat(
        self, loop: ir.While | ir.For, top: Label, condition: Value, *advance: Action
    ) -> None:
        again, done = Label(), Label()
        self.jump_unless(condition, done, loop.loc)
        self.loops.append((again, done))
        self.block(loop.body)
        self.loops.pop()
        self.place(again)
        for action in advance:
            self.emit(action, loop.loc)
        self.jump(top, loop.loc)
        self.code[again.pc].ends_round = True
        self.place(done)

    def loop(self, loop: ir.For) -> None:
        var, left, step = self.register(loop.var), self.register(), self.register()
        bounds = [self.value(bound) for bound in (loop.begin, loop.end, loop.step)]
        runs_out = not _may_be_left(loop)

        def start(group: Group) -> None:
            begin, end, by = (bound(group) for bound in bounds)
            if not by.all():
                who, _ = group.first(by == 0)
                group.machine.run.report(
                    "zero-step", loop.loc, f"{who} gives this loop a step of 0"
                )
            group.write(var, begin)
            group.write(step, by)
            group.write(left, rounds := _iterations(begin, end, by))
            limit = group.run.max_steps if group.run.has_limit else HOPELESS_ROUNDS
            if runs_out and (most := int(rounds.max())) >= limit:
                group.machine.run.out_of_steps(loop.loc, f"this loop runs {most:,} times")

        def advance(group: Group) -> None:
            group.write(var, group.read(var) + group.read(step))
            group.write(left, group.read(left) - 1)

        self.emit(start, loop.loc)
        top = self.place(Label())
        goes_on = comparing(operator.ne, reading(left), constant(np.uint64(0)))
        self.repeat(loop, top, goes_on, advance)

    def assertion(self, stmt: ir.AssertStmt) -> None:
        condition, values = self.value(stmt.condition), [*map(self.value, stmt.values)]

        def check(group: Group) -> None:
            if not (holds := condition(group)).all():
                who = "" if group.machine.is_host else f" (in {group.first(~holds)[0]})"
                failing = group.where(~holds) if holds.any() else group
                numbers = [failing.spread(value(failing))[0] for value in values]
                group.machine.run.halt("assertion-failed", stmt.loc, stmt.failure(numbers) + who)

        self.emit(check, stmt.loc)

    def launch(
        self,
        stmt: ir.DeviceEntry | ir.Launch,
        body: SeqStmt,
        function: ir.Function | None,
        args: tuple[ir.Expr, ...],
    ) -> None:
        inner, before = (
            Loader(self.module, self.registers, self.variables, self.launcher),
            len(self.registers),
        )
        if self.launcher.interprets_kernels:
            inner.body(body)
        allocations = list(ir.find(body, ir.AllocTensor))
        config = full_launch(stmt) if isinstance(stmt, ir.DeviceEntry) else stmt.launch
        added, target = len(self.registers) - before, self.module.entry.target or least_target(body)
        kernel = Kernel(
            inner, allocations, function, added, config.cluster, target, grid_barrier_in(body)
        )
        extents = [self.value(extent) for extent in config.extents]
        options = {name: self.value(value) for name, value in config.options.items()}
        passed: dict[int, Value] = {}
        params = [self.register(param) for param in (function.params if function else ())]
        for register, param, arg in zip(
            params, function.params if function else (), args, strict=True
        ):
            passed[register] = self.value(arg)
            for axis in range(len(arg.shape) if isinstance(arg, Tensor) else 0):
                passed[self.register((param, axis))] = reading(self.register((arg, axis)))

        def launch(group: Group) -> None:
            sizes = [int(extent(group)) for extent in extents]
            registers = group.machine.registers | {r: value(group) for r, value in passed.items()}
            run = group.machine.run
            chosen = replace(kernel, options={n: each(group).item() for n, each in options.items()})
            self.launcher.launch(
                run, chosen, sizes, registers, [registers[r] for r in params], stmt.loc
            )

        self.emit(launch, stmt.loc)


def _discarding(value: Value) -> Action:
    def run(group: Group) -> None:
        value(group)

    return run


def _iterations(begin: Values, end: Values, step: Values) -> Values:
    """`len(range(begin, end, step))`. Unsigned differences are right even across all of int64."""
    if not (begin.ndim or end.ndim or step.ndim) and step:
        return uniform(np.uint64(max(-((int(begin) - int(end)) // int(step)), 0)))
    rising = step > 0
    runs = np.where(rising, begin < end, (step < 0) & (begin > end))
    first, last, by = (values.astype(np.uint64) for values in (begin, end, step))
    span, stride = np.where(rising, last - first, first - last), np.where(rising, by, -by)
    return np.where(runs, (span - 1) // stride + 1, 0)[()]


def _may_be_left(loop: ir.For | ir.While) -> bool:
    """Early. Besides the jumps, an instruction may end the thread."""
    ends = any(call.op.name.endswith(("exit", "trap")) for call in ir.find(loop.body, ir.Call))
    return ends or ir.contains(loop.body, ir.Return | ir.AssertStmt) or has_own_jump(loop, ir.Break)


def _is_endless(loop: ir.While, scalars: set[ir.Var]) -> bool:
    """Whether a thread that enters it never leaves: nothing in it can change its condition."""
    read = {load.tensor for load in ir.find(loop.condition, ir.TensorLoad)}
    changed = {each.tensor for each in ir.find(loop.body, ir.TensorStore | ir.AddressOf)}
    is_fixed = read <= scalars - changed and not ir.contains(loop.condition, ir.Call)
    return is_fixed and not _may_be_left(loop)


def _giving_up(loop: ir.While) -> Action:
    """Some rounds are run first, in case they show a fault that says more."""
    rounds = count()

    def check(group: Group) -> None:
        if next(rounds) > _ENDLESS_ROUNDS:
            who = group.machine.describe(int(group.ids[0]))
            message = f"{who} never leaves this loop: nothing in it changes its condition"
            group.machine.run.halt("step-limit", loop.loc, message)

    return check
