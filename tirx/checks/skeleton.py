"""A program's skeleton: the part of it that does not depend on the data.

It has the loops, guards, accesses and barriers that happen whatever the tensors hold, so what the
simulator finds in it happens on every input. What has to be left out is noted, so that the findings
that its absence could cause are not believed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tirx import ir
from tirx.analysis import Access, written_tensors
from tirx.analysis.accesses import UNKNOWN, pointer_base
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.checks import probes
from tirx.checks.dependence import DATA, SCALARS, THREAD, Dependence, abilities, is_simulated
from tirx.diagnostics import Location
from tirx.ir import INT64, Effect, Expr, SeqStmt, Stmt, Tensor
from tirx.ir.node import inherit_location
from tirx.ir.operators import binary, select

_INEXACT = DATA | SCALARS  # an index is checked only if it is the same for all arguments
_ENDS, _FEW, _MANY = 3, 8, 64  # a loop longer than this runs only its two ends
_ORDERING = {"acquire", "release", "acq_rel"}


@dataclass
class Doubts:
    """What the skeleton does not show."""

    written: set[Tensor] = field(default_factory=set)  # by what was left out
    in_loop: dict[Location | None, set[Tensor]] = field(default_factory=lambda: defaultdict(set))
    roots_at: dict[Location | None, set[Tensor]] = field(default_factory=lambda: defaultdict(set))
    stores: set[Location | None] = field(default_factory=set)
    order: bool = False  # something that orders threads was left out
    waits: bool = False  # or was replaced by a barrier
    uses_scalars: bool = False


def orders_threads(call: ir.Call) -> bool:
    if isinstance(call.op, PtxOp):
        form = call.op.form
        return (
            form.entry.orders_memory or ".sync" in form.opcode or bool(_ORDERING & {*form.tokens})
        )
    may = abilities(call)
    if not may:
        return bool(call.op.effects & Effect.SYNC)
    return any(word in may for word in ("sync", "protocol", "anything"))


def _pointed_at(call: ir.Call) -> list[ir.Var]:
    """What a call is given the address of. An address that is a number may be of anything."""
    found = [pointer_base(arg) for arg in call.args if not isinstance(arg.ty, ir.DType)]
    if isinstance(call.op, PtxOp):
        passed = zip(call.op.form.arguments, call.args, strict=False)
        if any(o.slot.kind == "addr" and isinstance(a.ty, ir.DType) for (_, o), a in passed):
            found.append(UNKNOWN)
    return found


def _calls(root: ir.Node) -> Iterator[ir.Call]:
    return ir.find(root, ir.Call)


class Skeleton:
    def __init__(self, function: ir.Function, untracked: set[Tensor], proven: set[ir.Node]) -> None:
        """`untracked` tensors get no memory, and `proven` accesses to those need no check."""
        self.flags, self.doubts, self.proven = Dependence(function), Doubts(), proven
        self.roots = self.flags.roots
        written = written_tensors(function)
        launches = ir.contains(function, ir.DeviceEntry)
        params = {param for param in function.params if isinstance(param, Tensor)}
        self.untracked, self.unraced = untracked, params - written if launches else params
        ptx = (call for call in _calls(function.body) if isinstance(call.op, PtxOp))
        self.has_protocol = any(
            call.op.form.entry.orders_memory for call in ptx if isinstance(call.op, PtxOp)
        )
        self.out: list[Stmt] = []
        self.control, self.on_device = 0, False
        self.function = function.replace(body=self.block(function.body), attrs={})

    def block(self, block: SeqStmt) -> SeqStmt:
        outside, self.out = (self.out, self.control), []
        for stmt in block.seq:
            self.control, start = self.flags.control[stmt], len(self.out)
            self.doubts.uses_scalars |= bool(self.control & SCALARS)
            self.leave_out(stmt) if self.control & DATA else self.statement(stmt)
            for new in self.out[start:]:
                inherit_location(new, stmt.loc)
        inside, (self.out, self.control) = self.out, outside
        return SeqStmt(tuple(inside), loc=block.loc)

    def statement(self, stmt: Stmt) -> None:
        operands = [part for part in ir.children(stmt) if not isinstance(part, SeqStmt)]
        is_known = not self.flags.of(*operands) & DATA
        match stmt:
            case ir.Evaluate():
                self.touch(stmt.value)
            case ir.AllocTensor() | ir.DeclTensor():
                self.declare(stmt)
            case ir.TensorStore() if self.flags.contents(stmt.tensor) & DATA:
                self.touch(stmt.value)
                self.access(stmt, "writes")
            case ir.Launch():
                self.leave_out(stmt)
            case _ if not is_known:
                for operand in operands if not isinstance(stmt, ir.While | ir.DeviceEntry) else ():
                    self.touch(operand)
                self.leave_out(
                    *(
                        p
                        for p in ir.children(stmt)
                        if isinstance(p, SeqStmt) or isinstance(stmt, ir.While)
                    ),
                    repeats=isinstance(stmt, ir.While),
                )
            case ir.DeviceEntry():
                self.on_device = True
                self.out.append(stmt.replace(body=self.block(stmt.body)))
                self.on_device = False
            case ir.If() | ir.For() | ir.While():
                self.note(*operands)
                blocks = [self.block(part) for part in ir.children(stmt)[len(operands) :]]
                new = ir.traversal.with_children(stmt, operands + blocks)
                if any(each.seq for each in blocks) or any(each.effects for each in operands):
                    self.out.append(self.shortened(new) if isinstance(new, ir.For) else new)
            case _:
                self.note(stmt)
                self.out.append(stmt)

    def declare(self, stmt: ir.AllocTensor | ir.DeclTensor) -> None:
        tensor = stmt.tensor
        if isinstance(stmt, ir.DeclTensor) and self.flags.of(tensor) & DATA:
            self.touch(stmt.data)
        elif self.flags.of(tensor) & DATA:
            pass
        elif tensor in self.untracked:
            null = ir.Call(
                ir.ops.POINTER_CAST,
                (ir.const(0, INT64),),
                ir.PointerType(tensor.dtype, tensor.scope),
            )
            self.out.append(ir.DeclTensor(tensor, null))
        else:
            self.out.append(stmt)

    def note(self, *nodes: ir.Node) -> None:
        """Record the accesses of what is kept as it is."""
        for node in (each for root in nodes for each in ir.walk(root)):
            if isinstance(node, Access):
                self.doubts.roots_at[node.loc].add(self.roots[node.tensor])
            if isinstance(node, ir.TensorStore) and self.control & SCALARS:
                self.doubts.written.add(self.roots[node.tensor])

    def leave_out(self, *parts: ir.Node, repeats: bool = False) -> None:
        nodes = [node for part in parts for node in ir.walk(part)]
        calls = [node for node in nodes if isinstance(node, ir.Call)]
        written: list[ir.Var] = [node.tensor for node in nodes if isinstance(node, ir.TensorStore)]
        written += [var for c in calls if c.op.effects & Effect.WRITE for var in _pointed_at(c)]
        self.doubts.written.update(self.roots[var] for var in written)
        for may in map(abilities, calls):
            if "anything" in may or "memory" in may:
                self.doubts.written.update(
                    root for root in self.roots.values() if root.shape or "anything" in may
                )
        if any(isinstance(node, ir.Launch | ir.DeviceEntry) for node in nodes):
            self.doubts.written.update(
                root for root in self.roots.values() if root.scope == "global"
            )
        if not self.on_device:
            return
        loops = [node for node in nodes if isinstance(node, ir.While)] or parts * repeats
        spins = any(call.op.effects & Effect.READ for loop in loops for call in _calls(loop))
        if spins or any(map(orders_threads, calls)):
            # A barrier in its place orders at least as much, if the whole block is sure to come.
            self.doubts.waits = True
            is_protocol = self.has_protocol or any("protocol" in abilities(c) for c in calls)
            if spins or is_protocol or self.control & THREAD:
                self.doubts.order = True
            else:
                self.out.append(ir.Evaluate(ir.Call(cuda.CTA_SYNC, (), ir.VOID)))

    def touch(self, root: Expr) -> None:
        """Do what evaluating `root` is sure to do, without its value."""
        stack: list[tuple[Expr, bool]] = [(root, False)]
        while stack:
            expr, parts_are_done = stack.pop()
            if not expr.effects & Effect.PINNED and not isinstance(expr, ir.AddressOf):
                continue
            if parts_are_done:
                self.finish(expr)
            elif not (self.flags.of(expr) & DATA or expr.effects & Effect.WRITE):
                if not isinstance(expr, ir.AddressOf):
                    self.note(expr)
                    self.out.append(ir.Evaluate(expr))
            elif isinstance(expr, ir.Select | ir.And | ir.Or):
                self.choice(expr)
            elif isinstance(expr, ir.Call) and expr.op.effects & Effect.VISIBLE:
                self.call(expr)
            else:
                stack.append((expr, True))
                stack += [
                    (p, False)
                    for p in reversed(ir.children(expr))
                    if self.flags.of(p) & DATA or not isinstance(expr, Access)
                ]

    def finish(self, expr: Expr) -> None:
        if isinstance(expr, ir.TensorLoad):
            self.access(expr, "reads")
        elif isinstance(expr, ir.Binary) and expr.may_trap and not self.flags.of(expr.b) & _INEXACT:
            self.out.append(ir.Evaluate(ir.Call(probes.DIVISOR, (expr.b,), ir.VOID, loc=expr.loc)))

    def choice(self, expr: ir.Select | ir.And | ir.Or) -> None:
        test, *sides = ir.children(expr)
        if self.flags.of(test) & DATA or test.ty is not ir.BOOL:
            self.touch(test)
            self.leave_out(*sides)
            return
        outside, blocks = (self.out, self.control), []
        self.control |= self.flags.of(test)
        self.doubts.uses_scalars |= bool(self.control & SCALARS)
        for side in sides:
            self.out = []
            self.touch(side)
            blocks.append(SeqStmt(tuple(self.out)))
        self.out, self.control = outside
        if len(blocks) == 1:
            blocks.insert(isinstance(expr, ir.And), SeqStmt())
        self.note(test)
        self.out.append(ir.If(test, *blocks))

    def access(self, access: ir.TensorLoad | ir.TensorStore | ir.AddressOf, verb: str) -> None:
        tensor, root = access.tensor, self.roots[access.tensor]
        is_store = isinstance(access, ir.TensorStore)
        is_exact = not self.flags.of(tensor, *access.indices) & _INEXACT
        for index in access.indices if is_store else ():
            if self.flags.of(index) & DATA:
                self.touch(index)
        self.doubts.roots_at[access.loc].add(root)
        has_memory = root not in self.untracked and not (root in self.unraced and tensor is root)
        if is_store and not (is_exact and has_memory and not self.control & SCALARS):
            self.doubts.written.add(root)
        if is_exact and has_memory and not isinstance(access, ir.AddressOf):
            self.note(*access.indices)
            if isinstance(access, ir.TensorStore):
                self.doubts.stores.add(access.loc)
                self.out.append(access.replace(value=self.signature(access.value.dtype)))
            else:
                self.out.append(ir.Evaluate(access))
        elif access not in self.proven and access.indices and not self.flags.of(tensor) & _INEXACT:
            known = [ir.as_expr(0) if self.flags.of(i) & _INEXACT else i for i in access.indices]
            self.note(*known)
            last = known[-1]
            ends = (
                [last.base, last.base + last.stride * (last.lanes - 1)]
                if isinstance(last, ir.Ramp)
                else [last]
            )
            for end in (each for each in ends if each.dtype.lanes == 1):
                place = ir.AddressOf(tensor, (*known[:-1], end), loc=access.loc)
                is_plain = is_exact and len(ends) == 1  # else it says nothing of coalescing
                self.out.append(
                    ir.Evaluate(
                        ir.Call(
                            probes.INDEX,
                            (place, ir.StringImm(verb)),
                            tensor.dtype if is_plain else ir.VOID,
                            loc=access.loc,
                        )
                    )
                )

    def signature(self, dtype: ir.DType) -> Expr:
        """Stands for data. Stores of one value do not race, so each thread's has to differ."""
        value = ir.Call(probes.SIGNATURE, (), dtype.element)
        return ir.Broadcast(value, dtype.lanes) if dtype.lanes > 1 else value

    def call(self, call: ir.Call) -> None:
        args, steering = list(call.args), set(_steering(call))
        roots = {self.roots[var] for var in _pointed_at(call)}
        is_exact = not self.flags.of(*(args[at] for at in steering)) & _INEXACT
        is_misplaced = call.op.effects & Effect.DEVICE and not self.on_device
        runs = is_simulated(call) and is_exact and not (is_misplaced or roots & self.untracked)
        runs &= call.op not in (cuda.PRINTF, cuda.SPECIAL_REGISTER)
        for at, arg in enumerate(args):
            if not runs or self.flags.of(arg) & DATA:
                self.touch(arg)
                if isinstance(arg.ty, ir.DType) and arg.ty is not ir.VOID:
                    args[at] = self.signature(arg.ty)
        if not runs:
            self.leave_out(call.replace(args=tuple(args)))
            return
        if self.control & SCALARS:
            self.doubts.written |= roots
        self.doubts.roots_at[call.loc] |= roots
        self.doubts.stores.add(call.loc)
        self.note(*args)
        self.out.append(ir.Evaluate(call.replace(args=tuple(args))))

    def shortened(self, loop: ir.For) -> Stmt:
        """A long loop does its first and last iterations, if no iteration depends on another."""
        inside = list(ir.statements(loop.body))
        own = {stmt.tensor for stmt in inside if isinstance(stmt, ir.AllocTensor)}
        stores = [
            stmt
            for stmt in inside
            if isinstance(stmt, ir.TensorStore) and self.roots[stmt.tensor] not in own
        ]
        calls = [
            call
            for call in _calls(loop.body)
            if call.op.effects & Effect.DEVICE and call.op.effects & Effect.VISIBLE
        ]
        if (
            not isinstance(loop.step, ir.IntImm)
            or (loop.begin.effects | loop.end.effects) & Effect.VISIBLE
            or any(not self.flags.contents(store.tensor) & DATA for store in stores)
            or any(orders_threads(call) or isinstance(call.op, PtxOp) for call in calls)
            or any(isinstance(stmt, ir.Break | ir.Return | ir.DeviceEntry) for stmt in inside)
        ):
            return loop
        step, most = loop.step.value, _FEW if any(isinstance(s, ir.For) for s in inside) else _MANY
        span = (INT64(loop.end) - INT64(loop.begin)) * (1 if step > 0 else -1)
        known = ir.Var("count", INT64)
        count = binary(ir.Max, (span + (abs(step) - 1)) // abs(step), 0)
        if (
            isinstance(loop.begin, ir.IntImm)
            and isinstance(loop.end, ir.IntImm)
            and len(range(loop.begin.value, loop.end.value, step)) <= most
        ):
            return loop
        guarded = {
            s for branch in inside if isinstance(branch, ir.If) for s in ir.statements(branch)
        }
        self.doubts.in_loop[loop.loc].update(
            self.roots[s.tensor]
            for s in stores
            if s in guarded
            or s.tensor is not self.roots[s.tensor]
            or any(not isinstance(i, ir.IntImm) for i in s.indices)
        )
        turn, is_long = ir.Var("turn", INT64), known > most
        position = select(ir.And(is_long, turn >= _ENDS), known - 2 * _ENDS + turn, turn)
        body = SeqStmt(
            (ir.Bind(loop.var, loop.var.dtype(INT64(loop.begin) + position * step)), loop.body)
        )
        skipped = ir.Evaluate(ir.Call(probes.SKIPPED, (), ir.VOID, loc=loop.loc))
        return SeqStmt(
            (
                ir.Bind(known, count),
                ir.If(is_long, SeqStmt((skipped,)), SeqStmt()),
                ir.For(
                    turn,
                    ir.const(0, INT64),
                    select(is_long, 2 * _ENDS, known),
                    ir.const(1, INT64),
                    body,
                ),
            )
        )


def _steering(call: ir.Call) -> Iterable[int]:
    """The arguments that decide what a call touches and whom it waits for."""
    if isinstance(op := call.op, PtxOp):
        operands = [operand for _, operand in op.form.arguments]
        steers = (
            op.form.entry.orders_memory
            or o.slot.kind != "reg"
            or o.is_result
            or o.slot.name == "mask"
            for o in operands
        )
        return [at for at, does in enumerate([*steers, *[True] * op.is_guarded]) if does]
    if op in cuda.SHUFFLES.values():
        return 0, 2, 3, 4
    if op in (cuda.SYNCTHREADS_AND, cuda.SYNCTHREADS_OR):
        return ()
    return range(len(call.args)) if op is cuda.MBARRIER_WAIT else range(min(len(call.args), 1))
