"""What holds for all sizes, arguments and data, and so needs no run.

A dynamic size is taken to be at least 1, and a tensor of dynamic size to have few enough elements
for int32. Any other arithmetic that reaches an index must be shown not to overflow.
"""

from collections.abc import Callable, Iterator
from math import prod

from tirx import ir
from tirx.analysis import Access, rewrite_with_facts
from tirx.analysis.accesses import UNKNOWN, full_launch
from tirx.analysis.guards import MAX_GRID
from tirx.arith import Facts
from tirx.arith.polynomial import Poly
from tirx.backend.cuda.ops import AXES, MAX_THREADS
from tirx.checks.arguments import variables_of
from tirx.checks.calls import is_warpgroup_product, positions
from tirx.checks.dependence import DATA, SCALARS, SIZES, Dependence
from tirx.checks.indices import Indices
from tirx.checks.inequalities import is_below, is_non_negative
from tirx.checks.initialization import doubtful_reads
from tirx.checks.ownership import KernelOwnership, Ownership
from tirx.checks.touches import TOUCHING, Touch, ends_of
from tirx.ir import INT32, INT64, Effect, Expr, Tensor
from tirx.ir.layout import product
from tirx.ir.node import class_bits
from tirx.ir.sizes import storage_bytes
from tirx.sim.ir import overflow

_ROOM = 1 << 20  # for rounding a size up to whole blocks
_OF_INTEREST = class_bits(TOUCHING | ir.Division | ir.RShift)
_CHOICE = ir.Select | ir.And | ir.Or


class Proofs:
    """Each attribute is what could *not* be proved."""

    def __init__(self, function: ir.Function, flags: Dependence, preconditions: list[Expr]) -> None:
        self.touches = flags.touches
        self.may_stray: set[Touch] = set()  # be out of bounds, misaligned or overflow
        self.may_fail: set[ir.Node] = set()  # divisions, steps and assertions
        self.may_exceed: dict[ir.Node, list[str]] = {}  # the limits that each launch may break
        self.may_race: set[Touch] = set()
        self.may_race_across_blocks: set[Touch] = set()
        self.may_race_on_host: set[Touch] = set()  # in a parallel loop
        self.may_be_unwritten = doubtful_reads(function, self.touches, flags)

        self._flags = flags
        self._arguments = [param for param in function.params if isinstance(param, Tensor)]
        self._indices = Indices(function)
        self._written = {touch.root for touch in self.touches.all if touch.writes}
        self._overflowing: set[ir.Var] = set()
        self._fitting: set[Tensor] = set()  # views that are wholly inside their root
        self._kernel: KernelOwnership | None = None
        self._loops: dict[ir.For, tuple[Poly, Ownership]] = {}
        self._parallel: dict[ir.Node, ir.For] = {}  # the outermost loop around each node
        for loop in ir.find(function, ir.For):
            if loop.kind is ir.ForKind.PARALLEL and loop not in self._parallel:
                inside = ir.find(loop.body, TOUCHING | ir.Binary | ir.For)
                self._parallel |= dict.fromkeys(inside, loop)
        facts = Facts(overflows=False)
        for condition in preconditions:
            _learn_multiple(condition, facts)
        for condition in [*(size > 0 for size in variables_of(function)[0]), *preconditions]:
            facts.assume(condition)
        rewrite_with_facts(function, expr=self._expression, stmt=self._statement, facts=facts)
        self.may_race.update(self._of_registers_in_flight(function))
        self.doubtful = self.may_stray | self.may_race | self.may_be_unwritten
        # The roots whose every access a run has to record.
        self.watched = {touch.root for touch in self.may_race | self.may_be_unwritten}

    def _of_registers_in_flight(self, function: ir.Function) -> Iterator[Touch]:
        """A `wgmma` goes on using its registers until it has been waited for."""
        products = filter(is_warpgroup_product, ir.find(function, ir.Call))
        given = (
            call.args[at] for call in products for name in "da" for at in positions(call, name)
        )
        roots = {self.touches.roots[each.tensor] for each in given if isinstance(each, Access)}
        return (touch for touch in self.touches.all if touch.root in roots)

    def _expression(self, root: Expr, facts: Facts) -> Expr:
        if facts.launch and not self._kernel:  # which is before any guard
            self._kernel = KernelOwnership(facts)
        self._ownership(root, facts)
        stack: list[ir.Node] = [root]
        seen = set()
        while stack:
            node = stack.pop()
            if not node.classes & _OF_INTEREST or node in seen:
                continue
            seen.add(node)
            parts = list(node.under)
            if isinstance(node, _CHOICE) and parts[0].ty is ir.BOOL:
                for holds, side in zip(
                    (not isinstance(node, ir.Or), False), parts[1:], strict=False
                ):
                    if side.effects & Effect.PINNED:
                        parts = [part for part in parts if part is not side or part is parts[0]]
                        with facts.scope():
                            facts.assume(parts[0], holds)
                            self._expression(side, facts)
            self._node(node, facts)
            stack += parts
        return root

    def _ownership(self, node: ir.Node, facts: Facts) -> Ownership | None:
        """That of the kernel or of the host's parallel loop that `node` is in."""
        if facts.launch or (loop := self._parallel.get(node)) is None:
            return self._kernel
        if loop not in self._loops:
            index = facts.value(loop.var)
            self._loops[loop] = index, Ownership([index], facts)
        return self._loops[loop][1]

    def _node(self, node: ir.Node, facts: Facts) -> None:
        ownership = self._ownership(node, facts)
        for touch in self.touches.of(node):
            if touch.conditions:
                with facts.scope():
                    for condition in touch.conditions:
                        facts.assume(self._plainly(condition))
                    self._touch(touch, ownership, facts)
            else:
                self._touch(touch, ownership, facts)
        if not isinstance(node, ir.Binary):
            return
        match node:
            case ir.Division(b=ir.IntImm(value=by)) if ownership and node.ty in (INT32, INT64):
                ownership.divided(node.a, by, facts)
            case ir.RShift(b=ir.IntImm(value=by)) if ownership and node.ty is INT32 and by < 31:
                ownership.divided(node.a, 1 << max(by, 0), facts)
        if node.may_trap and not _is_nonzero(node.b, facts):
            self.may_fail.add(node)

    def _touch(self, touch: Touch, ownership: Ownership | None, facts: Facts) -> None:
        if not self._is_safe(touch, facts):
            self.may_stray.add(touch)
        if ownership and not (facts.launch and touch.root.scope == "local"):
            # Where an access falls matters only if something may write there.
            spans = self._indices.spans(touch, facts) if touch.root in self._written else {}
            ownership.touched(touch, spans, facts)

    def _statement(self, stmt: ir.Stmt, facts: Facts) -> ir.Stmt:
        match stmt:
            case ir.TensorStore():
                self._node(stmt, facts)
            case ir.Bind() if self._may_overflow(stmt.value, facts):
                self._overflowing.add(stmt.var)
            case ir.DeclTensor() if self._fits(stmt.tensor, facts):
                self._fitting.add(stmt.tensor)
            case ir.AssertStmt():
                flags = self._flags.of(stmt.condition) | self._flags.control[stmt]
                is_precondition = flags and not flags & ~(SIZES | SCALARS)
                if stmt.is_assumed if is_precondition else not _holds(stmt.condition, facts):
                    self.may_fail.add(stmt)
                if stmt.is_assumed:  # the walk learns only from assertions, as passes must
                    facts.assume(stmt.condition)
            case ir.For() if not _is_nonzero(stmt.step, facts):
                self.may_fail.add(stmt)
            case ir.For() if stmt in self._loops:
                self._end_parallel_loop(stmt)
            case ir.DeviceEntry():
                self._end_kernel()
                if limits := list(self._limits_at_risk(full_launch(stmt), facts)):
                    self.may_exceed[stmt] = limits
        return stmt

    def _limits_at_risk(self, launch: ir.LaunchConfig, facts: Facts) -> Iterator[str]:
        """A grid of tiles is taken to fit: only sizes in the millions would not."""
        if prod(facts.bounds(extent)[1] for extent in launch.block) > MAX_THREADS:
            yield f"a block can have {MAX_THREADS:,} threads"
        if launch.dynamic_bytes is not None and facts.bounds(launch.dynamic_bytes)[1] >= 1 << 18:
            yield "a block's shared memory is limited"
        for axis, extent, most in list(zip(AXES, launch.grid, MAX_GRID, strict=True))[1:]:
            is_tiled = isinstance(self._indices.resolved(extent), ir.FloorDiv)
            if not is_tiled and facts.bounds(extent)[1] > most:
                yield f"the grid can be {most:,} along {axis}"

    def _end_kernel(self) -> None:
        kernel, self._kernel = self._kernel, None
        if kernel is None:
            return
        aliased = self.touches.escaped & kernel.touches.keys() if UNKNOWN in kernel.touches else ()
        for root, touches in (*kernel.conflicts(), *((r, kernel.touches[r]) for r in aliased)):
            if root in aliased or not kernel.blocks_are_apart(root):
                self.may_race_across_blocks.update(touches if root.scope == "global" else ())
            elif kernel.threads_are_apart(root) and not any(map(_is_asynchronous, touches)):
                continue
            self.may_race.update(touches)

    def _end_parallel_loop(self, loop: ir.For) -> None:
        index, ownership = self._loops[loop]
        private = {stmt.tensor for stmt in ir.find(loop, ir.AllocTensor)}
        for root, touches in ownership.conflicts():
            if root not in private and not ownership.tells(root, [index]):
                self.may_race_on_host.update(each for each in touches if each.writes)

    def _plainly(self, condition: Expr) -> Expr:
        """`c`, if this says that `size if c else 0` is not zero."""
        if not (isinstance(condition, ir.NE) and _is_zero(condition.b)):
            return condition
        value = self._indices.resolved(condition.a)
        while isinstance(value, ir.Cast):
            value = self._indices.resolved(value.value)
        if isinstance(value, ir.Select) and not value.effects & Effect.READ:
            if _is_zero(value.false_value):
                return value.condition
        return condition

    def _is_safe(self, touch: Touch, facts: Facts) -> bool:
        place = touch.place
        if touch.size is None:
            return False
        if isinstance(place, Access):
            for index, extent in zip(place.indices, place.tensor.shape, strict=True):
                if not (ends := ends_of(index)) or self._may_overflow(index, facts):
                    return False
                if not all(self._is_inside(end, extent, facts) for end in ends):
                    return False
            is_whole = place.tensor is touch.root or place.tensor in self._fitting
            if is_whole and touch.is_one_element:
                return True
            if any(index.dtype.lanes > 1 for index in place.indices):
                return False
        else:
            is_whole = False
        if (offset := self.touches.offset_of(place)) is None or facts.divisor(offset) % touch.align:
            return False
        room = _bytes(touch.root)
        if is_whole and facts.bounds(touch.size)[1] <= touch.align:
            if facts.divisor(room) % touch.align == 0:  # an aligned piece is wholly in or out
                return True
        end = facts.value(offset) + facts.value(touch.size)
        return facts.non_negative(offset) and is_non_negative(facts.value(room) - end, facts)

    def _is_inside(self, index: Expr, extent: Expr, facts: Facts) -> bool:
        low, high = facts.bounds(index, 0)
        if isinstance(extent, ir.IntImm) and low >= 0 and high < extent.value:
            return True
        is_above = is_non_negative(facts.value(index), facts)
        return is_above and is_below(index, facts.value(extent), facts, self._indices)

    def _fits(self, view: Tensor, facts: Facts) -> bool:
        if (start := self.touches.start_of(view)) is None:
            return False
        layout = view.layout
        terms = (layout.offset, *layout.strides) if isinstance(layout, ir.StridedLayout) else ()
        room = facts.value(_bytes(self.touches.roots[view])) - facts.value(start)
        return (
            all(map(facts.non_negative, (start, *terms)))
            and facts.divisor(start) % view.dtype.bytes == 0
            and is_non_negative(room - facts.value(_bytes(view)), facts)
        )

    def _may_overflow(self, root: Expr, facts: Facts) -> bool:
        for expr in _feeding(root):
            if expr in self._overflowing:
                return True
            if isinstance(expr, ir.TensorLoad) and not expr.indices and expr.ty is INT32:
                return True  # we do not follow what is stored in a mutable scalar
            flags = self._flags.of(expr)
            if flags & (DATA | SCALARS) or not flags & SIZES:
                if _grows(expr) and not _fits_int32(expr, facts):
                    return True
            elif isinstance(expr, ir.Division) and overflow.passes_on(expr):
                # What is divided can be far larger than the index that comes of it.
                steps = filter(_grows, _feeding(expr.a, self._indices.resolved))
                if not all(self._is_about_a_size(step, facts) for step in steps):
                    return True
        return False

    def _is_about_a_size(self, expr: Expr, facts: Facts) -> bool:
        """Whether it fits int32 if the number of each argument's elements does, with some room."""
        counts = (facts.value(product(each.shape)) for each in self._arguments)
        value = facts.value(expr)
        return _fits_int32(expr, facts) or any(
            is_non_negative(count * 2 + _ROOM - value, facts) for count in counts
        )


def _feeding(root: Expr, resolved: Callable[[Expr], Expr] = lambda expr: expr) -> Iterator[Expr]:
    """The parts of an index whose overflow would make it wrong."""
    stack, seen = [root], set()
    while stack:
        if (expr := resolved(stack.pop())) not in seen:
            seen.add(expr)
            yield expr
            stack += ir.children(expr) if overflow.passes_on(expr) else ()


def _grows(expr: Expr) -> bool:
    return (
        expr.ty is INT32 and isinstance(expr, overflow.GROWS | ir.Cast) and overflow.passes_on(expr)
    )


def _fits_int32(expr: Expr, facts: Facts) -> bool:
    return any(all(map(INT32.holds, facts.bounds(expr, depth))) for depth in (0, 2))


def _bytes(tensor: Tensor) -> Expr:
    return storage_bytes(tensor.ty, INT64)


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, ir.IntImm) and not expr.value


def _is_nonzero(expr: Expr, facts: Facts) -> bool:
    if expr.dtype.lanes > 1:
        return isinstance(expr, ir.Broadcast) and _is_nonzero(expr.value, facts)
    value = facts.value(expr)
    return facts.non_negative(value - 1) or facts.non_negative(-value - 1)


def _is_asynchronous(touch: Touch) -> bool:
    """A copy can race with the thread that started it."""
    return isinstance(touch.node, ir.Call) and "async" in touch.node.op.name


def _holds(condition: Expr, facts: Facts) -> bool:
    if isinstance(condition, ir.And):
        return _holds(condition.a, facts) and _holds(condition.b, facts)
    if isinstance(condition, ir.Compare) and condition.a.dtype.is_int:
        return facts.decide(condition) is True
    return isinstance(condition, ir.IntImm) and bool(condition.value)


def _learn_multiple(condition: Expr, facts: Facts) -> None:
    """After `n % 128 == 0`, `n` is 128 times something."""
    match condition:
        case ir.EQ(a=ir.FloorMod(a=ir.Var() as size, b=ir.IntImm() as by), b=ir.IntImm(value=0)):
            if by.value > 0:
                facts.bind(size, size // by * by)
