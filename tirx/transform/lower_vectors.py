import math

from tirx import ir
from tirx.analysis import rewrite_with_facts
from tirx.arith import Facts, simplify
from tirx.ir import INT32, Effect, Expr, IntImm, Ramp, Stmt
from tirx.ir.traversal import with_children
from tirx.transform.base import function_pass, targets_cpu

WIDEST_ACCESS = 16  # bytes; a kernel's tensors start at a multiple of this


@function_pass
def lower_vectors(function: ir.Function) -> ir.Function:
    """Keep vectors for wide, aligned copies only, and do their arithmetic lane by lane."""
    if not any(map(_handles_vector, ir.statements(function))):
        return function
    return rewrite_with_facts(function, stmt=_Lowering(function).statement)


def _handles_vector(stmt: Stmt) -> bool:
    return isinstance(stmt, ir.Bind | ir.TensorStore) and stmt.value.dtype.lanes > 1


class _Lowering:
    def __init__(self, function: ir.Function) -> None:
        self.any_alignment = targets_cpu(function)
        self.arrays: dict[ir.Var, ir.Tensor] = {}  # what each vector variable became
        self.unaligned: set[ir.Tensor] = set()
        for stmt in ir.statements(function):
            if isinstance(stmt, ir.DeclTensor) and stmt.tensor.ty.align < WIDEST_ACCESS:
                if not isinstance(stmt.data, ir.TensorData) or stmt.data.tensor in self.unaligned:
                    self.unaligned.add(stmt.tensor)

    def statement(self, stmt: Stmt, facts: Facts) -> Stmt:
        if not isinstance(stmt, ir.Bind | ir.TensorStore) or not _handles_vector(stmt):
            return stmt
        self.facts = facts
        self.out: list[Stmt] = []
        if isinstance(stmt, ir.Bind):
            self.arrays[stmt.var] = self.compute(stmt.value, stmt.var.name)
            return ir.SeqStmt(tuple(self.out))
        place, value = stmt.tensor[stmt.indices], stmt.value
        if (
            isinstance(value, ir.TensorLoad)
            and self.width(place) == self.width(value) == value.ty.lanes
        ):
            return stmt
        # Every lane is computed before any is stored, since a store may change what they read.
        self.copy(place, _whole(self.compute(value, f"{stmt.tensor.name}_lanes")))
        return ir.SeqStmt(tuple(self.out))

    def width(self, access: ir.TensorLoad) -> int:
        """How many lanes of `access` one instruction can move."""
        match access.indices:
            case (Ramp(stride=IntImm(value=1)) as ramp,) if not ramp.effects & Effect.PINNED:
                element = access.tensor.dtype
                if access.tensor.ty.layout is None and self.any_alignment and not element.is_packed:
                    return ramp.lanes
                if access.tensor.ty.layout is None and access.tensor not in self.unaligned:
                    most = 8 * WIDEST_ACCESS // element.bits
                    return math.gcd(self.facts.divisor(ramp.base), ramp.lanes, most)
        return 1

    def compute(self, value: Expr, name: str) -> ir.Tensor:
        """A local array that holds the lanes of `value`."""
        if isinstance(value, ir.Var):
            return self.arrays[value]
        shape = (ir.as_expr(value.dtype.lanes),)
        array = ir.Tensor(name, ir.TensorType(shape, value.dtype.element, "local"))
        if not isinstance(value, ir.TensorLoad):
            value = self.load_ahead(value)
        self.out.append(ir.AllocTensor(array))
        self.copy(_whole(array), value)
        return array

    def load_ahead(self, value: Expr) -> Expr:
        """Do now the wide loads, and the effects, that `value` is sure to do."""
        ahead: dict[ir.Node, Expr] = {}
        stack = [value]
        while stack:
            part = stack.pop()
            if part in ahead:
                continue
            if part.dtype.lanes == 1:
                if part.effects & Effect.VISIBLE:
                    ahead[part] = var = ir.Var("held", part.ty)
                    self.out.append(ir.Bind(var, part))
            elif isinstance(part, ir.TensorLoad) and self.width(part) > 1:
                if part.tensor.scope != "local":
                    ahead[part] = _whole(self.compute(part, f"{part.tensor.name}_lanes"))
            elif not (isinstance(part, ir.Select) and part.condition.dtype.lanes == 1):
                stack += reversed(ir.children(part))

        def combine(node: ir.Node, parts: list[ir.Node]) -> ir.Node:
            return ahead[node] if node in ahead else with_children(node, parts)

        return ir.fold(value, combine)  # type: ignore[return-value]

    def copy(self, place: ir.TensorLoad, value: Expr) -> None:
        lanes = place.ty.lanes
        width = min(self.width(place), self.width(value)) if isinstance(value, ir.TensorLoad) else 1
        if width > 1:
            assert isinstance(value, ir.TensorLoad)
            for first in range(0, lanes, width):
                index, source = (self.piece(each, first, width) for each in (place, value))
                self.out.append(ir.TensorStore(place.tensor, (index,), value.tensor[source]))
            return
        lane = ir.Var("lane", INT32)
        indices = tuple(self.lane(index, lane) for index in place.indices)
        body = ir.SeqStmt((ir.TensorStore(place.tensor, indices, self.lane(value, lane)),))
        begin, end, step = map(ir.as_expr, (0, lanes, 1))
        self.out.append(ir.For(lane, begin, end, step, body, ir.ForKind.UNROLLED))

    def piece(self, access: ir.TensorLoad, first: int, width: int) -> Ramp:
        ramp = access.indices[0]
        assert isinstance(ramp, Ramp)
        return ramp.replace(base=simplify(ramp.base + first, self.facts), lanes=width)

    def lane(self, vector: Expr, lane: ir.Var) -> Expr:
        def combine(expr: Expr, parts: list[Expr]) -> Expr:
            if expr.dtype.lanes == 1:
                return expr
            match expr:
                case ir.Var():
                    return self.arrays[expr][lane]
                case Ramp():
                    return expr.base + ir.convert(lane, expr.ty.element) * expr.stride
                case ir.Broadcast():
                    return expr.value
                case ir.Cast():
                    return expr.replace(ty=expr.ty.element, value=parts[0])
                case ir.Call():
                    return expr.replace(ty=expr.ty.element, args=tuple(parts))
            return with_children(expr, parts)

        return simplify(ir.fold(vector, combine), self.facts)


def _whole(array: ir.Tensor) -> ir.TensorLoad:
    return array[Ramp(ir.as_expr(0), ir.as_expr(1), int(array.shape[0]))]
