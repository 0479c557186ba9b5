"""A program's skeleton: the part of it that does not depend on the data.

It has the loops, guards, accesses and barriers that happen whatever the tensors hold, so what the
simulator finds in it happens on every input. What has been proved right is left out to save time.
What else has to be left out is noted, so that the findings that its absence could cause are not
believed, and so that the user can be told.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache

from tirx import ir
from tirx.analysis import Access
from tirx.analysis.accesses import UNKNOWN
from tirx.checks import probes
from tirx.checks.calls import (
    abilities,
    encodes_map,
    is_handshake,
    is_matrix_product,
    is_protocol,
    is_spinning,
    is_warpgroup_product,
    matters,
    orders_threads,
    positions,
    steering,
)
from tirx.checks.dependence import DATA, SCALARS, THREAD, Dependence
from tirx.checks.doubts import Doubts
from tirx.checks.proofs import Proofs
from tirx.checks.rows import with_whole_rows
from tirx.checks.shortening import Loop, Shortener
from tirx.checks.touches import TOUCHING, Touch, elements_in, ends_of
from tirx.diagnostics import Location
from tirx.ir import INT64, Effect, Expr, SeqStmt, Stmt, Tensor
from tirx.ir.node import defined_vars, inherit_location

Definition = ir.Bind | ir.DeclTensor | ir.AllocTensor

_RISKY = TOUCHING | ir.Division
_CHOICE = ir.Select | ir.And | ir.Or
_MOST_ELEMENTS = {"local": 1 << 14, "shared": 1 << 18}  # in a kernel; more get no memory
_OUTSIDE = ir.as_expr(1 << 30)  # a coordinate at which a box has nothing of its tensor


class Detail(IntEnum):
    COUNTERS = 0  # only the values that later iterations need
    BOUNDS = 1  # and what each thread can get wrong alone; nothing waits, so nothing can hang
    FULL = 2


@dataclass(frozen=True)
class Plan:
    detail: Detail = Detail.FULL
    whole_loops: frozenset[Loop] = frozenset()  # which are not to be shortened
    unknown: frozenset[Tensor] = frozenset()  # local tensors whose contents are taken for data
    profiles: bool = False  # so it keeps the accesses that have been proved right, too


class Skeleton:
    def __init__(
        self, function: ir.Function, proofs: Proofs, flags: Dependence, plan: Plan
    ) -> None:
        self.proofs, self.flags, self.plan, self.detail = proofs, flags, plan, plan.detail
        self.touches, self.roots, self.watched = proofs.touches, flags.roots, proofs.watched
        self.doubts = Doubts(self.touches.escaped, written=self.with_stores_dropped())
        self.shortener = Shortener(flags)
        self.oversized: set[Tensor] = set()
        self.has_protocol = any(map(is_protocol, self.touches.calls))
        self.keeps_handshakes = False  # while a pipelined loop coasts
        self.out: list[Stmt] = []
        self.loc: Location | None = None
        self.control, self.on_device, self.loop_depth = 0, False, 0
        self.whole = function.replace(attrs={})
        self.function = self.whole.replace(body=self.block(function.body))

    @property
    def is_idle(self) -> bool:
        """Whether it only starts kernels that have nothing left to do, so no run could fail."""
        return all(
            isinstance(stmt, ir.DeviceEntry)
            and not (stmt.body.seq or stmt.launch.fields or self.needs_run(stmt))
            for stmt in self.function.body.seq
        )

    def with_stores_dropped(self) -> set[Tensor]:
        """The roots that hold data, and that no run has to watch."""
        kept = {call for call in self.touches.calls if encodes_map(call)}
        written = {each.root for each in self.touches.all if each.writes and each.node not in kept}
        return {
            root for root in written - self.watched - {UNKNOWN} if self.flags.contents(root) & DATA
        }

    def block(self, block: SeqStmt) -> SeqStmt:
        outside, self.out = (self.out, self.control, self.loc), []
        for stmt in block.seq:
            self.control, self.loc, start = self.flags.control[stmt], stmt.loc, len(self.out)
            self.doubts.uses_scalars |= bool(self.control & SCALARS)
            self.doubts.position += not self.loop_depth
            if self.control & DATA:
                self.leave_out(stmt)
            else:
                self.statement(stmt)
            for new in self.out[start:]:
                inherit_location(new, stmt.loc)
        inside, (self.out, self.control, self.loc) = self.out, outside
        return SeqStmt(tuple(self.without_unused(inside)), loc=block.loc)

    def without_unused(self, stmts: list[Stmt]) -> list[Stmt]:
        if not any(isinstance(stmt, Definition) for stmt in stmts):
            return stmts
        kept: list[Stmt] = []
        used: set[ir.Node] = set()
        for stmt in reversed(stmts):
            if (
                not isinstance(stmt, Definition)
                or defined_vars(stmt)[0] in used
                or self.needs_run(stmt)
            ):
                kept.append(stmt)
                used.update(ir.find(stmt, ir.Var))
                if ir.contains(stmt, ir.AllocTensor | ir.DeclTensor):
                    used.update(ir.walk(stmt))  # for the sizes in their types
        return kept[::-1]

    def needs_run(self, root: ir.Node) -> bool:
        """Whether evaluating it does anything, or may go wrong."""
        proofs = self.proofs
        for node in ir.find(root, _RISKY):
            if isinstance(node, ir.Call) and node.op.effects & Effect.VISIBLE:
                return True
            touches = self.touches.of(node)
            if node in proofs.may_fail or not proofs.doubtful.isdisjoint(touches):
                return True
        return False

    def statement(self, stmt: Stmt) -> None:
        operands = [part for part in stmt.under if not isinstance(part, SeqStmt)]
        is_known = not self.flags.of(*operands) & DATA
        match stmt:
            case ir.Evaluate():
                self.touch(stmt.value)
                if isinstance(stmt.value, ir.Call) and "jump" in abilities(stmt.value):
                    self.doubts.may_order()  # we cannot tell where the threads that come here go
                    self.out.append(ir.Return())
            case ir.AllocTensor() | ir.DeclTensor():
                self.declare(stmt)
            case ir.TensorStore() if self.flags.contents(stmt.tensor) & DATA:
                self.touch(stmt.value)
                for index in stmt.indices:
                    if self.flags.of(index) & DATA:
                        self.touch(index)
                self.access(*self.touches.of(stmt))
            case ir.AssertStmt() if not is_known and not self.flags.of(stmt.condition) & DATA:
                self.note(stmt.condition)
                self.out.append(stmt.replace(message="", values=()))
            case ir.Launch():
                self.leave_out(stmt)
            case ir.While() | ir.DeviceEntry() if not is_known:
                self.leave_out(stmt)
            case _ if not is_known:
                for operand in operands:
                    self.touch(operand)
                self.doubts.omitted.add(stmt)
                self.leave_out(*ir.children(stmt)[len(operands) :])
            case ir.DeviceEntry():
                self.note(stmt.launch)
                self.on_device, depth, self.loop_depth = True, self.loop_depth, 0
                self.doubts.start_kernel()
                self.out.append(stmt.replace(body=self.block(stmt.body)))
                self.on_device, self.loop_depth = False, depth
            case ir.If() | ir.For() | ir.While():
                self.compound(stmt, operands)
            case _:
                self.note(stmt)
                self.out.append(stmt)

    def compound(self, stmt: ir.If | Loop, operands: list[ir.Node]) -> None:
        self.note(*operands)
        self.loop_depth += (is_loop := not isinstance(stmt, ir.If))
        blocks = [self.block(part) for part in ir.children(stmt)[len(operands) :]]
        new = ir.traversal.with_children(stmt, operands + blocks)
        is_needed = stmt in self.proofs.may_fail or any(map(self.needs_run, operands))
        if is_needed or isinstance(stmt, ir.While) or any(each.seq for each in blocks):
            is_whole = stmt in self.plan.whole_loops or self.detail is Detail.COUNTERS
            kept: Stmt = new
            if isinstance(new, ir.For) and not is_needed and self.is_plainly_read(stmt):
                kept = with_whole_rows(new)
            if isinstance(stmt, Loop) and isinstance(kept, Loop) and not is_whole:
                kept = self.shortener.shortened(stmt, kept, self.control, self.coasting)
            self.out.append(kept)
        self.loop_depth -= is_loop

    def is_plainly_read(self, loop: Stmt) -> bool:
        """Whether only races and unwritten elements are looked for in a loop's accesses."""
        if self.plan.profiles or not self.on_device or ir.contains(loop.under[-1], ir.For):
            return False
        touches = (touch for node in ir.find(loop, TOUCHING) for touch in self.touches.of(node))
        return self.proofs.may_stray.isdisjoint(touches)

    def declare(self, stmt: ir.AllocTensor | ir.DeclTensor) -> None:
        tensor = stmt.tensor
        most = _MOST_ELEMENTS.get(tensor.scope) if self.on_device else None
        if self.flags.of(tensor) & DATA:
            if isinstance(stmt, ir.DeclTensor):
                self.touch(stmt.data)
        elif isinstance(stmt, ir.AllocTensor) and most and elements_in(tensor) > most:
            self.oversized.add(tensor)
            self.doubts.written.add(tensor)
            pointer = ir.PointerType(tensor.dtype, tensor.scope)
            null = ir.Call(ir.ops.POINTER_CAST, (ir.const(0, INT64),), pointer)
            self.out.append(ir.DeclTensor(tensor, null))
        else:
            self.out.append(stmt)

    def note(self, *kept: ir.Node) -> None:
        """Record what is kept as it is."""
        for node in [each for root in kept for each in ir.find(root, _RISKY)]:
            self.doubts.runs_at.setdefault(node, self.loc)
            for touch in self.touches.of(node):
                self.doubts.touched(node.loc, touch.root)

    def leave_out(self, *parts: ir.Node) -> None:
        nodes = [node for part in parts for node in ir.walk(part)]
        self.doubts.omitted.update(nodes)
        touches = (touch for node in nodes for touch in self.touches.of(node))
        self.doubts.written.update(touch.root for touch in touches if touch.writes)
        if any(isinstance(node, ir.Launch | ir.DeviceEntry) for node in nodes):
            self.doubts.written.update(r for r in self.roots.values() if r.scope == "global")
        spins = any(is_spinning(node) for node in nodes if isinstance(node, ir.While))
        self.stand_in([node for node in nodes if isinstance(node, ir.Call)], spins)

    def stand_in(self, calls: list[ir.Call], spins: bool = False) -> None:
        """For what calls that are left out might have done besides their own accesses."""
        for may in map(abilities, calls):
            if "anything" in may or "memory" in may:
                roots = self.roots.values()
                self.doubts.written.update(r for r in roots if r.shape or "anything" in may)
        ordering = list(filter(orders_threads, calls))
        if not self.on_device or self.detail < Detail.FULL or not (spins or ordering):
            return
        # A barrier in its place orders at least as much, if the whole block is sure to come.
        self.doubts.waits = True
        if spins or self.has_protocol or self.control & THREAD:
            self.doubts.may_order()
        else:
            self.out.append(probes.barrier())

    def touch(self, root: Expr) -> None:
        """Do what evaluating `root` is sure to do, without its value."""
        stack: list[tuple[Expr, bool]] = [(root, False)]
        while stack:
            expr, parts_are_done = stack.pop()
            if not expr.effects & Effect.PINNED:
                continue
            if parts_are_done:
                self.finish(expr)
            elif isinstance(expr, ir.Call) and expr.op.effects & Effect.VISIBLE:
                self.call(expr)
            elif not (self.flags.of(expr) & DATA or expr.effects & Effect.WRITE):
                if self.detail > Detail.COUNTERS and self.needs_run(expr):
                    self.note(expr)
                    self.out.append(ir.Evaluate(expr))
            elif isinstance(expr, _CHOICE):
                self.choice(expr)
            else:
                stack.append((expr, True))
                stack += [
                    (p, False)
                    for p in reversed(ir.children(expr))
                    if self.flags.of(p) & DATA or not isinstance(expr, ir.TensorLoad)
                ]

    def finish(self, expr: Expr) -> None:
        if isinstance(expr, ir.TensorLoad):
            self.access(*self.touches.of(expr))
        elif isinstance(expr, ir.Binary) and expr in self.proofs.may_fail:
            if self.flags.of(expr.b) & DATA:
                self.doubts.omitted.add(expr)
            elif self.detail > Detail.COUNTERS:
                self.out.append(probes.call(probes.DIVISOR, expr.b, loc=expr.loc))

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
        if any(block.seq for block in blocks) or self.needs_run(test):
            self.note(test)
            self.out.append(ir.If(test, *blocks))

    def access(self, touch: Touch) -> None:
        """One element of data, or a vector of them."""
        place, root, loc = touch.place, touch.root, touch.node.loc
        assert isinstance(place, Access)
        if self.detail is Detail.COUNTERS:
            return
        self.doubts.touched(loc, root)
        if self.flags.of(*touch.operands) & DATA or root in self.oversized:
            self.omit(touch)
            return
        is_full = self.detail is Detail.FULL
        is_profiled = is_full and self.plan.profiles and self.on_device and root.scope != "local"
        is_watched = is_full and root in self.watched
        is_probed = is_profiled or touch in self.proofs.may_stray
        if not (is_watched or is_probed or any(map(self.needs_run, place.indices))):
            return
        element = ir.TensorLoad(place.tensor, place.indices, loc=loc)
        if is_watched and touch.writes:
            self.doubts.stores.add(loc)
            value = probes.signature(element.dtype)
            self.out.append(ir.TensorStore(place.tensor, place.indices, value, loc=loc))
        elif is_watched:
            self.out.append(ir.Evaluate(element, loc=loc))
        else:
            self.out.append(probes.call(probes.ELEMENT, element, touch.verb, loc=loc))
        self.note(*place.indices)

    def omit(self, touch: Touch) -> None:
        """Its indices are still checked, on the axes where they are known."""
        place, loc = touch.place, touch.node.loc
        self.doubts.omitted.add(touch.node)
        if touch.writes:
            self.doubts.written.add(touch.root)
        if touch not in self.proofs.may_stray or touch.conditions or touch.size is None:
            return
        if not (isinstance(place, Access) and place.indices) or self.flags.of(place.tensor) & DATA:
            return
        known = [ir.as_expr(0) if self.flags.of(i) & DATA else i for i in place.indices]
        self.note(*known)
        for end in ends_of(known[-1]) or ():
            element = ir.TensorLoad(place.tensor, (*known[:-1], end), loc=loc)
            self.out.append(probes.call(probes.INDEX, element, touch.verb, loc=loc))

    def call(self, call: ir.Call) -> None:
        args, touches = list(call.args), self.touches.of(call)
        outputs, others = touches[: len(call.op.outputs)], touches[len(call.op.outputs) :]
        can_run = self.can_run(call)
        gives_data = all(self.flags.contents(touch.root) & DATA for touch in outputs)
        is_wanted = (self.detail is Detail.FULL and matters(call)) or (
            self.keeps_handshakes and is_handshake(call)
        )
        runs = can_run and (is_wanted or not gives_data)
        in_flight = runs and is_warpgroup_product(call)  # so its own registers have to be there
        corner = positions(call, "coordinates")
        for at, arg in enumerate(args):
            if in_flight and isinstance(arg, Access) and not self.flags.of(*arg.indices) & DATA:
                continue
            if not runs or self.flags.of(arg) & DATA:
                self.touch(arg)
                if isinstance(arg.ty, ir.DType) and arg.ty is not ir.VOID:
                    args[at] = _OUTSIDE if at in corner else probes.signature(arg.ty)
                if runs and at in corner:  # only its side in shared memory is left
                    self.doubts.omitted.add(call)
                    self.doubts.written |= {r for r in self.doubts.escaped if r.scope == "global"}
        for touch in touches:
            self.doubts.touched(call.loc, touch.root)
        is_apart = gives_data and not in_flight and not any(touch.conditions for touch in outputs)
        apart = outputs if is_apart else []
        if runs:
            scratch = cache(self.scratch)
            for at in call.op.outputs if apart else ():
                args[at] = scratch(args[at].dtype)
            self.doubts.ran(call)
            self.note(*args)
            self.out.append(ir.Evaluate(call.replace(args=tuple(args)), loc=call.loc))
        else:
            for touch in others + (outputs if not apart else []):
                self.footprint(touch, is_omitted=not can_run or self.detail is Detail.FULL)
            if not can_run:
                self.doubts.omitted.add(call)
                self.stand_in([call])
            elif self.detail is Detail.FULL and is_matrix_product(call):
                self.out.append(probes.call(probes.WHOLE_WARP, loc=call.loc))
        for touch in apart:
            self.access(touch)

    def can_run(self, call: ir.Call) -> bool:
        steers = set(steering(call)).difference(positions(call, "coordinates"))
        flags = self.flags.of(*(call.args[at] for at in steers)) | self.flags.of_map(call)
        is_misplaced = call.op.effects & Effect.DEVICE and not self.on_device
        has_memory = not any(touch.root in self.oversized for touch in self.touches.of(call))
        return not (flags & DATA or is_misplaced) and has_memory and self.flags.runs(call)

    def scratch(self, dtype: ir.DType) -> Expr:
        """A register for a result that nothing will read."""
        register = Tensor("", ir.TensorType((), dtype, "local"))
        self.out.append(ir.AllocTensor(register))
        return ir.AddressOf(register, ())

    def footprint(self, touch: Touch, is_omitted: bool) -> None:
        """The bounds of what a call that is not run would have touched."""
        place, loc = touch.place, touch.node.loc
        if self.detail is Detail.COUNTERS:
            return
        is_pointer = isinstance(place, Expr) and isinstance(place.ty, ir.PointerType)
        is_known = is_pointer and not self.flags.of(*touch.operands) & DATA
        if touch.size is None or not is_known or touch.root in self.oversized:
            self.omit(touch)
            return
        if is_omitted and touch.writes:
            self.doubts.written.add(touch.root)
        if touch in self.proofs.may_stray and isinstance(place, Expr):
            align = ir.as_expr(touch.align)
            checks = [probes.call(probes.BYTES, place, touch.size, align, touch.verb, loc=loc)]
            if isinstance(place, ir.AddressOf):
                element = ir.TensorLoad(place.tensor, place.indices, loc=loc)
                checks.insert(0, probes.call(probes.INDEX, element, touch.verb, loc=loc))
            for condition in reversed(touch.conditions):
                checks = [ir.If(condition, SeqStmt(tuple(checks)), SeqStmt())]
            self.note(*touch.operands)
            self.out += checks

    def coasting(self, loop: Loop, keeps_handshakes: bool) -> SeqStmt:
        before = self.detail, self.doubts
        self.detail, self.doubts = Detail.COUNTERS, Doubts(set())
        self.keeps_handshakes = keeps_handshakes
        body = self.block(loop.body)
        (self.detail, self.doubts), self.keeps_handshakes = before, False
        return body
