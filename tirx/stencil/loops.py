"""Writes a stencil out as a TIRx function: loops for the CPU, or kernels for a GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.ir import Expr, ForKind, SeqStmt, Stmt
from tirx.ir.function import FUSES
from tirx.ir.layout import strided
from tirx.ir.node import inherit_location
from tirx.stencil.formulas import checked, written_out
from tirx.stencil.fusion import Fusion, Group
from tirx.stencil.language import Order
from tirx.stencil.model import (
    POSITION,
    SIZE,
    Assign,
    Interval,
    Level,
    Offset,
    Program,
    Storage,
    conjunction,
    units,
)
from tirx.transform.classic.all_reduce import stores
from tirx.transform.classic.common import guarded

# By the number of axes. The last axis of an array is the first here.
_BLOCKS = {0: (), 1: (128,), 2: (32, 8), 3: (32, 4, 2)}
_Range = tuple[ir.Var, Expr, Expr]


def _plus(value: Expr, amount: int) -> Expr:
    match value:
        case ir.IntImm():
            return ir.as_expr(value.value + amount)
        case ir.Add(b=ir.IntImm(value=more)):
            return _plus(value.a, amount + more)
        case ir.Sub(b=ir.IntImm(value=less)):
            return _plus(value.a, amount - less)
    return value + amount if amount > 0 else value - -amount if amount else value


@dataclass(frozen=True)
class Binding:
    """How the arguments of a call differ from packed arrays of the domain and its halos."""

    scattered: tuple[tuple[str, bool], ...] = ()  # those with strides, and whether the last has
    margins: tuple[tuple[tuple[str, str], tuple[int, int]], ...] = ()  # by name and axis
    sizes: tuple[tuple[str, int], ...] = ()  # of the axes that no array has
    omitted: frozenset[str] = frozenset()  # parameters that are not used
    extra_levels: int = 0  # at the top of the domain, which no array has and nothing uses
    is_interleaved: bool = False  # as `q[..., 0]` and `q[..., 1]` are
    is_checked: bool = False  # the domain is known to be large enough


class Writer:
    def __init__(self, program: Program, kind: str, binding: Binding = Binding()) -> None:
        self.program, self.on_gpu, self.fusion = program, kind == "cuda", Fusion(program)
        self.binding, self.margins = binding, dict(binding.margins)
        self.tensors: dict[Storage, ir.Tensor] = {}
        self.domain = {axis: ir.Var(f"n{axis.lower()}", ir.INT32) for axis in "IJK"}
        self.head: list[Stmt] = []
        arguments = [each for each in program.fields.values() if each.is_argument]
        lengths: dict[tuple[Storage, str], Expr] = {
            (each, axis): ir.Var(f"{each.name}_{axis.lower()}", ir.INT32)
            for each in arguments
            for axis in each.axes
        }
        # Each array is just the domain and its own halo, so no point of one can be left out.
        for axis, size in self.domain.items():
            least = program.fewest_points[axis] + binding.extra_levels * (axis == "K")
            used = (each for each in arguments if axis in each.axes and self.fusion.users[each])
            halos = {each: sum(self.halo(each, axis)) for each in used}
            points: Expr = size
            if not halos:
                self.head.append(ir.Bind(size, ir.as_expr(dict(binding.sizes).get(axis, least))))
            elif all(halos.values()):  # no array has the domain's size, so the first gives it
                first = next(iter(halos))
                points = _plus(lengths[first, axis], -halos[first])
                self.head.append(ir.Bind(size, points))
            lengths |= {(each, axis): _plus(points, halo) for each, halo in halos.items()}
            if binding.is_checked:
                least = program.fewest_levels if axis == "K" else 1
            message = f"besides its halo, each array needs {least} or more points along {axis}"
            self.head.append(ir.AssertStmt(size >= least, message))
        for each in arguments:
            shape = [lengths[each, axis] for axis in each.axes]
            self.tensors[each] = self.tensor(each, shape, dict(binding.scattered).get(each.name))

    def halo(self, storage: Storage, axis: str) -> tuple[int, int]:
        """What its array has beyond the domain. A negative one is what it lacks of the domain."""
        if not storage.is_argument:
            return storage.halo(axis)
        low, high = self.margins.get((storage.name, axis), storage.halo(axis))
        return low, high - self.binding.extra_levels * (axis == "K")

    def tensor(
        self, storage: Storage, lengths: Sequence[Expr], last_is_strided: bool | None = None
    ) -> ir.Tensor:
        shape = (*lengths, *map(ir.as_expr, storage.data))
        ty = ir.TensorType(shape, storage.tensor.dtype)
        if last_is_strided is not None:
            steps: list[Expr] = [
                ir.Var(f"{storage.name}_step{at}", ir.INT32) for at in range(len(shape))
            ]
            steps[-1] = steps[-1] if last_is_strided else ir.as_expr(1)
            ty = ty.replace(layout=strided(shape, tuple(steps)))
        return inherit_location(ir.Tensor(storage.name, ty), storage.tensor.loc)

    def function(self) -> ir.Function:
        program = self.program
        body = [
            inherit_location(self.interval(interval, computation.order), interval.loc)
            for computation in program.computations
            for interval in computation.intervals
        ]
        kept = (tensor for storage, tensor in self.tensors.items() if not storage.is_argument)
        allocations = [inherit_location(ir.AllocTensor(each), each.loc) for each in kept]
        params = tuple(
            self.tensors[program.fields[p]] if p in program.fields else p
            for p in program.params
            if p.name not in self.binding.omitted
        )
        # The halos, and a check where an offset varies, keep every index inside its array.
        attrs = {"tirx.noalias": True, "tirx.in_bounds": True}
        if self.binding.is_interleaved:
            del attrs["tirx.noalias"]
        if program.follows_gt4py:  # NumPy rounds each product
            attrs[FUSES] = False
        made = ir.Function(program.name, params, SeqStmt((*self.head, *allocations, *body)), attrs)
        return written_out(inherit_location(made, program.loc))

    def level(self, level: Level) -> Expr:
        return _plus(self.domain["K"] if level.from_top else ir.as_expr(0), level.offset)

    def interval(self, interval: Interval, order: Order) -> Stmt:
        start, end = self.level(interval.start), self.level(interval.end)
        groups = self.fusion.groups(interval, order)
        if order is Order.PARALLEL:
            nests = [self.nest(group, (start, end)) for group in groups]
        elif len(groups) == 1 and self.is_by_column(groups[0]):
            nests = [self.nest(groups[0], (start, end), order)]
        else:
            k = ir.Var("k", ir.INT32)
            nests = [_sweep((k, start, end), order, *(self.nest(group, k) for group in groups))]
        reach = abs(interval.start.offset) + abs(interval.end.offset)
        may_be_empty = (
            interval.start.from_top != interval.end.from_top and reach >= self.program.fewest_levels
        )
        return guarded([start < end] * may_be_empty, *nests)

    def is_by_column(self, group: Group) -> bool:
        written = {stmt.target for stmt in group.body} - group.private
        reads = (each for stmt in group.body for each in self.fusion.reads[stmt])
        return not any(read in written and (i or j) for read, (i, j, _) in reads)

    def nest(
        self, group: Group, levels: tuple[Expr, Expr] | ir.Var, order: Order = Order.PARALLEL
    ) -> Stmt:
        point = {axis: ir.Var(axis.lower(), ir.INT32) for axis in "IJK"}
        halos = {"I": group.extent[:2], "J": group.extent[2:]}
        ranges = [
            (point[axis], ir.as_expr(-low), _plus(self.domain[axis], high))
            for axis, (low, high) in halos.items()
            if axis in group.axes
        ]
        if isinstance(levels, ir.Var):
            point["K"] = levels
        elif "K" in group.axes and order is Order.PARALLEL:
            ranges.append((point["K"], *levels))
        body: Stmt = _Point(self, group, point).statements()
        if isinstance(levels, tuple) and order is not Order.PARALLEL:
            body = _sweep((point["K"], *levels), order, body)
        return _kernel(ranges, body) if self.on_gpu else _loops(ranges, body)

    def stored(self, storage: Storage) -> ir.Tensor:
        if storage not in self.tensors:
            lengths = [_plus(self.domain[axis], sum(storage.halo(axis))) for axis in storage.axes]
            self.tensors[storage] = self.tensor(storage, lengths)
        return self.tensors[storage]


def _sweep(levels: _Range, order: Order, *body: Stmt) -> Stmt:
    k, start, end = levels
    bounds = (start, end) if order is Order.FORWARD else (_plus(end, -1), _plus(start, -1))
    return ir.For(k, *bounds, ir.as_expr(order.value), SeqStmt(body))


def _loops(ranges: Sequence[_Range], body: Stmt) -> Stmt:
    for at, (var, begin, end) in reversed(list(enumerate(ranges))):
        kind = ForKind.SERIAL if at or len(ranges) == 1 else ForKind.PARALLEL
        body = ir.For(var, begin, end, ir.as_expr(1), SeqStmt((body,)), kind)
    return body


def _kernel(ranges: Sequence[_Range], body: Stmt) -> Stmt:
    grid, block = [ir.as_expr(1)] * 3, [ir.as_expr(1)] * 3
    binds: list[Stmt] = []
    for at, ((var, begin, end), size) in enumerate(
        zip(ranges[::-1], _BLOCKS[len(ranges)], strict=True)
    ):
        thread, own = (cuda.along(op, cuda.AXES[at]) for op in (cuda.THREAD_IDX, cuda.BLOCK_IDX))
        is_known = isinstance(begin, ir.IntImm)
        length = _plus(end, -int(begin)) if is_known else end - begin
        grid[at], block[at] = _plus(length, size - 1) // size, ir.as_expr(size)
        index = own * size + thread
        binds.insert(0, ir.Bind(var, _plus(index, int(begin)) if is_known else index + begin))
    inside = guarded([var < end for var, _, end in ranges], body)
    return ir.DeviceEntry(ir.LaunchConfig(tuple(grid), tuple(block)), SeqStmt((*binds, inside)))


class _Point:
    """What a group does at one point."""

    def __init__(self, writer: Writer, group: Group, point: Mapping[str, ir.Var]) -> None:
        self.writer, self.group, self.point = writer, group, point
        self.scalars: dict[tuple[Storage, Offset, tuple[int, ...]], ir.Tensor] = {}
        self.fresh: list[Stmt] = []

    def statements(self) -> SeqStmt:
        done: list[Stmt] = []
        for unit in units(self.group.body):
            for offset in self.group.offsets[unit[0]]:
                made = self.unit(unit, offset, 0)
                done.append(inherit_location(SeqStmt((*self.fresh, made)), unit[0].loc))
                self.fresh = []
        return SeqStmt(tuple(done))

    def unit(self, body: list[Assign], offset: Offset, depth: int) -> Stmt:
        """One statement, or one loop, that is inside `depth` others."""
        if len(body[0].loops) == depth:
            return inherit_location(self.statement(body[0], offset), body[0].loc)
        loop = body[0].loops[depth]
        test = self.placed(conjunction(loop.conditions), offset)
        inner = (self.unit(each, offset, depth + 1) for each in units(body, depth + 1))
        return inherit_location(ir.While(test, SeqStmt(tuple(inner))), loop.loc)

    def placed(self, root: Any, offset: Offset) -> Any:
        """`root` at this point, moved by `offset`."""
        moves = dict(zip("IJK", (*offset, 0), strict=True))
        known = {POSITION[axis]: _plus(self.point[axis], moves[axis]) for axis in "IJK"}
        known |= {SIZE[axis]: size for axis, size in self.writer.domain.items()}

        def rule(node: Any) -> Any:
            if isinstance(node, ir.TensorLoad):
                return self.access(node, offset)
            return known.get(node, node) if isinstance(node, ir.Var) else node

        return ir.rewrite(root, rule)

    def statement(self, stmt: Assign, offset: Offset) -> Stmt:
        settled = len(stmt.loops[-1].conditions) if stmt.loops else 0
        mask = conjunction(stmt.conditions[settled:])
        masks = [] if mask is None else [self.placed(mask, offset)]
        values = [self.placed(value, offset) for value in stmt.values]
        places = [self.placed(place, offset) for place in stmt.places]
        if any(load.tensor is stmt.target.tensor for load in stmt.reads):
            made = stores(places, values)
        else:
            made = [stores([at], [value])[0] for at, value in zip(places, values, strict=True)]
        checks = [self.placed(check, offset) for check in stmt.checks]
        return SeqStmt((*checks, guarded(masks, *made)))

    def access(self, load: Any, offset: Offset) -> Expr:
        storage = self.writer.program.fields[load.tensor]
        i, j, k = storage.offsets(load)
        shifts = {"I": i + offset[0], "J": j + offset[1], "K": k or 0}
        data = load.indices[len(storage.axes) :]
        if storage not in self.group.private:
            along = [
                _plus(self.point[axis], shifts[axis] + self.writer.halo(storage, axis)[0])
                for axis in storage.axes
            ]
            if k is None:
                along[-1] = self.level(storage, load.indices[len(along) - 1])
            return ir.TensorLoad(self.writer.stored(storage), (*along, *data))
        key = storage, (shifts["I"], shifts["J"]), tuple(map(int, data))
        if key not in self.scalars:
            moves = [f"{axis.lower()}{'mp'[n > 0]}{abs(n)}" for axis, n in shifts.items() if n]
            name = "_".join([storage.name, *map(str, key[2]), *moves])
            self.scalars[key] = ir.Tensor(name, ir.TensorType((), storage.tensor.dtype, "local"))
            self.fresh.append(ir.AllocTensor(self.scalars[key]))
        return ir.TensorLoad(self.scalars[key], ())

    def level(self, storage: Storage, offset: Expr) -> Expr:
        """The index along K for an offset that varies."""
        low, high = self.writer.halo(storage, "K")
        level = ir.convert(self.point["K"], ir.INT64) + ir.convert(offset, ir.INT64)
        name = (storage.shadow_of or storage).name
        message = f"`{name}` is used at level {{}}, but has only levels {{}} to {{}}"
        return _plus(checked(level, -low, _plus(self.writer.domain["K"], high - 1), message), low)
