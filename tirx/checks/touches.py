"""One description for every way of touching memory: loads, stores, atomics and instructions."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from tirx import ir
from tirx.analysis import Access, storage_roots
from tirx.analysis.accesses import UNKNOWN, pointer_base
from tirx.arith import evaluate
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.checks.calls import encodes_map, positions, steering, works_on_tiles
from tirx.ir import INT64, Effect, Expr, Tensor
from tirx.ir.layout import add, storage_offset, storage_size
from tirx.ir.node import class_bits
from tirx.ir.sizes import byte_offset
from tirx.sim.ir.footprints import footprints
from tirx.sim.ptx.tensor_maps import MAP_BYTES

TOUCHING = ir.TensorLoad | ir.TensorStore | ir.Call
_WRITING = class_bits(ir.TensorStore | ir.Call | ir.AddressOf)


@dataclass(eq=False, slots=True)
class Touch:
    """`node` touches `size` bytes of `root` at `place`, in the threads where `conditions` hold."""

    node: ir.Node
    place: Access | Expr  # an element, or a pointer
    root: Tensor
    reads: bool
    writes: bool
    size: Expr | None  # for each lane of a vector index; None if we cannot tell
    align: int = 1
    conditions: tuple[Expr, ...] = ()
    is_atomic: bool = False
    decided_by: tuple[Expr, ...] = ()  # for an indirect one: descriptors, coordinates and the like

    @property
    def operands(self) -> tuple[Expr, ...]:
        """What decides which bytes those are."""
        place, size = self.place, () if self.size is None else (self.size,)
        where = (place.tensor, *place.indices) if isinstance(place, Access) else (place,)
        return *where, *size, *self.conditions, *self.decided_by

    @property
    def is_one_element(self) -> bool:
        """Or one for each lane."""
        if not (isinstance(self.place, Access) and isinstance(self.size, ir.IntImm)):
            return False
        return self.size.value == self.place.tensor.dtype.bytes >= self.align

    @property
    def verb(self) -> str:
        return "updates" if self.is_atomic else "writes" if self.writes else "reads"

    @property
    def name(self) -> str:
        tensor = self.place.tensor if isinstance(self.place, Access) else self.root
        if self.decided_by:
            return "this tile"
        return "this address" if self.root is UNKNOWN else f"`{tensor.name or self.root.name}`"


class Touches:
    def __init__(self, function: ir.Function) -> None:
        self.roots = storage_roots(function)
        self._pointers: dict[ir.Var, Expr] = {}
        for stmt in ir.find(function, ir.DeclTensor | ir.Bind):
            if isinstance(stmt, ir.DeclTensor):
                self._pointers[stmt.tensor] = stmt.data
            elif isinstance(stmt.var.ty, ir.PointerType):
                self._pointers[stmt.var] = stmt.value
        self._sizes: dict[int, Expr] = {}
        self._by_node = {node: list(self._made_by(node)) for node in ir.find(function, TOUCHING)}
        self._written: dict[ir.Node, frozenset[Tensor]] = {}
        self.calls = [node for node in self._by_node if isinstance(node, ir.Call)]
        self.all = [touch for some in self._by_node.values() for touch in some]
        # Once an address has been a number, we cannot follow what is done with it.
        self.escaped = {self._root(each) for call in self.calls for each in _made_numbers(call)}
        self.escaped.add(UNKNOWN)

    def _size(self, size: int) -> Expr:
        if size not in self._sizes:
            self._sizes[size] = ir.as_expr(size)
        return self._sizes[size]

    def _root(self, pointer: Expr) -> Tensor:
        return self.roots[pointer_base(pointer)]

    def of(self, node: ir.Node) -> list[Touch]:
        return self._by_node.get(node, [])

    def written_in(self, root: ir.Node) -> frozenset[Tensor]:
        def own(node: ir.Node) -> list[Tensor]:
            return [each.root for each in self.of(node) if each.writes]

        return gathered(root, own, self._written)

    def _made_by(self, node: ir.TensorLoad | ir.TensorStore | ir.Call) -> Iterator[Touch]:
        if not isinstance(node, ir.Call):
            is_store, size = isinstance(node, ir.TensorStore), self._size(node.tensor.dtype.bytes)
            yield Touch(node, node, self.roots[node.tensor], not is_store, is_store, size)
            return

        op, args, root = node.op, node.args, self._root
        if isinstance(op, PtxOp):
            guard = args[-1:] * op.is_guarded
            for place in (args[at] for at in op.outputs):
                size = self._size(place.dtype.bytes)
                yield Touch(node, place, root(place), False, True, size, conditions=guard)
            is_atomic = op.form.entry.mnemonic in ("atom", "red")
            for each in footprints(node):
                reads, shape = (
                    is_atomic or not each.writes,
                    (each.size, each.align, each.conditions),
                )
                yield Touch(
                    node, each.pointer, root(each.pointer), reads, each.writes, *shape, is_atomic
                )
            if works_on_tiles(node) and not positions(node, "size"):
                known = tuple(args[at] for at in steering(node) if at not in op.outputs)
                yield Touch(node, known[0], UNKNOWN, True, True, None, decided_by=known)
        elif encodes_map(node):
            yield Touch(node, args[0], root(args[0]), False, True, ir.as_expr(MAP_BYTES), 8)
        elif op in (cuda.ATOMIC_ADD, cuda.ATOMIC_CAS):
            size, align = ir.as_expr(node.dtype.bytes), node.dtype.bytes
            yield Touch(node, args[0], root(args[0]), True, True, size, align, is_atomic=True)
        elif op is cuda.MBARRIER_WAIT:
            yield Touch(node, args[0], root(args[0]), True, False, ir.as_expr(8), 8)
        elif op is cuda.ALIGNED:
            size = ir.as_expr(args[0].dtype.bytes)
            yield Touch(node, args[0], root(args[0]), False, False, size, int(args[1]))
        elif op.effects & Effect.WRITE:
            for pointer in (arg for arg in args if not isinstance(arg.ty, ir.DType)):
                yield Touch(node, pointer, root(pointer), True, True, None)

    def view_of(self, place: Access | Expr) -> Tensor | None:
        """The tensor that an element or a pointer is in."""
        if isinstance(place, Access):
            return place.tensor
        if isinstance(base := pointer_base(place), Tensor):
            return None if base is UNKNOWN else base
        return self.view_of(self._pointers[base]) if base in self._pointers else None

    def start_of(self, var: ir.Var) -> Expr | None:
        """The offset in its root, in bytes, of a view or a pointer. None if we cannot tell."""
        if var not in self._pointers:
            return None if self.roots.get(var, UNKNOWN) is UNKNOWN else ir.const(0, INT64)
        start = self.offset_of(self._pointers[var])
        return None if start is None or start.effects & Effect.READ else start  # it was read then

    def offset_of(self, place: ir.Node) -> Expr | None:
        """The same for an element whose indices are not vectors, or for any pointer."""
        match place:
            case ir.TensorLoad() | ir.TensorStore() | ir.AddressOf():
                elements = ir.convert(storage_offset(place.tensor.ty, place.indices), INT64)
                start = self.start_of(place.tensor)
                distance = byte_offset(elements, place.tensor.dtype)
            case ir.Call(op=ir.ops.PTR_BYTE_OFFSET, args=(inner, distance)):
                start = self.offset_of(inner)
            case ir.Call(op=ir.ops.POINTER_CAST, args=(inner,)):
                return self.offset_of(inner)
            case ir.TensorData():
                return self.start_of(place.tensor)
            case _:
                return self.start_of(place) if isinstance(place, ir.Var) else None
        return None if start is None else add(start, ir.convert(distance, INT64))


def _made_numbers(call: ir.Call) -> list[Expr]:
    """The pointers that it turns into numbers, as a cast, `mapa` and a tensor map do."""
    if isinstance(call.op, PtxOp):
        given = zip(call.op.form.arguments, call.args, strict=False)
        values = (a for (_, each), a in given if each.slot.kind != "addr" and not each.is_result)
        return [value for value in values if not isinstance(value.ty, ir.DType)]
    if call.op in (cuda.TO_SHARED, ir.ops.POINTER_CAST) and isinstance(call.ty, ir.DType):
        return [call.args[0]]
    return [call.args[1]] if encodes_map(call) else []


def gathered(
    root: ir.Node,
    own: Callable[[ir.Node], Collection[Tensor]],
    memo: dict[ir.Node, frozenset[Tensor]],
) -> frozenset[Tensor]:
    """The union of `own` over all that writes under `root`. Nested blocks are visited once."""
    if not root.classes & _WRITING:
        return frozenset()
    if root not in memo:
        memo[root] = frozenset(own(root)).union(*[gathered(p, own, memo) for p in root.under])
    return memo[root]


def elements_in(tensor: Tensor) -> int:
    """0 if that is not a constant."""
    return evaluate(storage_size(tensor.ty, INT64), {}) or 0


def ends_of(index: Expr) -> list[Expr] | None:
    """The first and last lanes of an index. None for a vector that is not a ramp."""
    if isinstance(index, ir.Ramp):
        return [index.base, index.base + index.stride * (index.lanes - 1)]
    if isinstance(index, ir.Broadcast):
        return [index.value]
    return [index] if index.dtype.lanes == 1 else None
