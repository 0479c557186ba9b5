"""TVM's expressions as ours. One that needs statements emits them before the one being built."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from tirx import ir
from tirx.diagnostics import Location, TirxError
from tirx.diagnostics.location import building_location, placed_at
from tirx.engines.tvm import nodes
from tirx.engines.tvm.model import intrinsics, pointers
from tirx.engines.tvm.model.gaps import ILL_TYPED, Gap, Untranslatable, unknown
from tirx.engines.tvm.model.tensors import c_cast, is_exact, memory_scope, number_type, value_type
from tirx.engines.tvm.nodes import Node
from tirx.ir.layout import storage_offset
from tirx.ir.ops import POINTER_CAST
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import capture, emit

_BINARY = """
    Add Sub Mul Div Mod FloorDiv FloorMod Min Max EQ NE LT LE GT GE
    BitwiseAnd BitwiseOr BitwiseXor LShift RShift
""".split()
_CALLED = {  # as 0.26 has them
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "shift_left": "LShift",
    "shift_right": "RShift",
}


class Expressions:
    def __init__(self) -> None:
        self.values: dict[Node, ir.Expr] = {}  # of TVM's variables
        self.tensors: dict[Node, ir.Tensor | Untranslatable] = {}
        self.data: dict[Node, ir.Expr] = {}  # a buffer's pointer, before its `elem_offset`
        # Of each buffer of 4-bit numbers: its type as if they were bytes, and its `elem_offset`.
        self.packed: dict[Node, tuple[ir.TensorType, ir.Expr]] = {}
        self.gaps: list[Gap] = []
        self.is_on_host = True
        self.has_users_cuda = False

    def note(self, problem: Exception, orders_threads: bool = False) -> None:
        lack = problem if isinstance(problem, Untranslatable) else Untranslatable(ILL_TYPED)
        self.gaps.append(Gap(lack.what, building_location(), orders_threads))

    def value(self, node: Node) -> ir.Expr:
        kind = nodes.kind(node)
        if kind == "Var" and (known := self.values.get(node)) is not None:
            return known
        try:
            if kind != "TensorLoad":
                return self._value(node, kind)
            with placed_at(_within_statement(node)):
                return self.element(nodes.field(node, "source", "buffer"), node.indices)
        except (Untranslatable, TirxError) as problem:
            ty = value_type(node.ty)
            self.note(problem)
            return unknown(ty)

    def _value(self, node: Node, kind: str) -> ir.Expr:
        match kind:
            case "int":
                return ir.as_expr(node)
            case "IntImm":
                dtype = number_type(node.ty)
                return ir.const(node.value if dtype.is_bool else dtype.wrap(node.value), dtype)
            case "FloatImm" if is_exact(node.ty):
                return ir.FloatImm(number_type(node.ty), node.value)
            case "StringImm":
                return ir.StringImm(str(node.value))
            case "Var" if nodes.is_tensor(node):
                return self.pointer(node)
            case _ if kind in _BINARY:
                return self.binary(kind, node.a, node.b)
            case "And" | "Or":
                return self.logical(kind, node)
            case "Not" | "BitwiseNot":
                return ~self.value(node.a)
            case "Cast" if is_exact(node.ty) and is_exact(node.value.ty):
                return c_cast(self.value(node.value), number_type(node.ty))
            case "Select":
                return self.choice(node.condition, node.true_value, node.false_value)
            case "Ramp":
                base = self.value(node.base)
                stride = ir.convert(self.value(node.stride), base.dtype)
                return ir.Ramp(base, stride, number_type(node.ty).lanes)
            case "Broadcast":
                return ir.Broadcast(self.value(node.value), number_type(node.ty).lanes)
            case "Shuffle":
                vectors, lanes = ([*map(self.value, each)] for each in (node.vectors, node.indices))
                return ir.as_expr(T.Shuffle(vectors, lanes))
            case "Let":
                self.bind(node.var, self.value(node.value))
                return self.value(node.body)
            case "Call":
                return self.call(node)
            case "Cast" | "FloatImm":
                odd = node.value.ty if kind == "Cast" and is_exact(node.ty) else node.ty
                raise Untranslatable(f"the type `{nodes.dtype_name(odd)}`")
        raise Untranslatable(f"`{nodes.name_of(node)}`" if kind == "Var" else f"a `{kind}`")

    def bind(self, var: Node, value: ir.Expr, loc: Location | None = None) -> None:
        if isinstance(value, ir.StringImm):
            self.values[var] = value
            return
        with placed_at(loc):
            self.values[var] = emit(ir.Bind(ir.Var(nodes.name_of(var), value.ty), value)).var

    def binary(self, kind: str, left: Node, right: Node) -> ir.Expr:
        a, b = self.value(left), self.value(right)
        if not is_exact(left.ty):
            raise Untranslatable(f"arithmetic on `{nodes.dtype_name(left.ty)}`")
        made: ir.Expr = getattr(ir, kind)(a, ir.convert(b, a.dtype))
        return made

    def logical(self, kind: str, node: Node) -> ir.Expr:
        first = self.value(node.a)
        statements, second = self.apart(lambda: self.value(node.b))
        if not statements.seq:
            return ir.And(first, second) if kind == "And" else ir.Or(first, second)
        sides = [(statements, second), (ir.SeqStmt(), ir.as_expr(kind == "Or"))]
        return _chosen(first, sides if kind == "And" else sides[::-1])

    def choice(self, condition: Node, *choices: Node) -> ir.Expr:
        test = ir.operators.as_condition(self.value(condition))
        sides = [self.apart(lambda each=each: self.value(each)) for each in choices]  # type: ignore[misc]
        if any(statements.seq for statements, _ in sides):
            return _chosen(test, sides)
        return ir.Select(test, sides[0][1], sides[1][1])

    @staticmethod
    def apart(translate: Callable[[], ir.Expr]) -> tuple[ir.SeqStmt, ir.Expr]:
        """An expression with the statements that it needs, for where it may not be evaluated."""
        return capture(translate, building_location())

    def tensor(self, buffer: Node) -> ir.Tensor:
        found = self.tensors.get(buffer)
        if not isinstance(found, ir.Tensor):
            raise Untranslatable(found.what if found else f"`{nodes.name_of(buffer)}`")
        return found

    def element(self, buffer: Node, indices: Node) -> ir.TensorLoad:
        tensor = self.tensor(buffer)
        return ir.TensorLoad(tensor, tuple(map(self.value, indices)) if tensor.shape else ())

    def pointer(self, buffer: Node) -> ir.Expr:
        if buffer not in self.data:
            raise Untranslatable(f"`{nodes.name_of(buffer)}`")
        return self.data[buffer]

    def address(self, node: Node) -> ir.Expr:
        if nodes.kind(node) != "TensorLoad":  # a tensor map is held as its address
            return self.tensor(node).data if nodes.is_tensor(node) else self.value(node)
        if (buffer := nodes.field(node, "source", "buffer")) in self.packed:
            ty, start = self.packed[buffer]
            offset = storage_offset(ty, [*map(self.value, node.indices)])
            return pointers.moved(self.data[buffer], (ir.INT64(start) + ir.INT64(offset)) // 2)
        load = self.element(buffer, node.indices)
        if not load.tensor.name and [*map(nodes.constant, buffer.ty.shape)] == [1] and load.indices:
            # TVM's way to write `pointer + offset`
            return pointers.advanced(load.tensor.data, load.indices[0], load.dtype)
        first = (each.base if isinstance(each, ir.Ramp) else each for each in load.indices)
        return ir.AddressOf(load.tensor, tuple(first))

    def call(self, node: Node) -> ir.Expr:
        name, args = nodes.op_name(node), list(node.args)
        match name:
            case "if_then_else":
                return self.choice(*args)
            case "address_of":
                pointer = self.address(args[0])  # TVM takes a tensor map's for a number
                is_number = value_type(node.ty) is ir.UINT64
                return _reinterpreted(pointer, ir.UINT64) if is_number else pointer
            case "buffer_data" | "tensor_data_ptr":
                return self.pointer(args[0])
            case "likely" | "thread_invariant" | "ignore_loop_partition":
                return self.value(args[0])
            case "filter" | "thread_filter":
                return ir.operators.as_condition(self.value(args[-1]))
            case "bitwise_not":
                return ~self.value(args[0])
            case _ if name in _CALLED:
                return self.binary(_CALLED[name], *args)
            case "isnullptr":
                return _reinterpreted(self.value(args[0]), ir.UINT64) == 0
            case "reinterpret":
                return _reinterpreted(
                    self.value(args[0]), value_type(node.ty), memory_scope(node.ty)
                )
            case "ptr_byte_offset" | "handle_add_byte_offset":
                return pointers.moved(self.value(args[0]), self.value(args[1]), _element(node.ty))
            case "access_ptr":
                element = number_type(args[0].ty)
                return pointers.advanced(self.value(args[1]), self.value(args[2]), element)
        return intrinsics.translate(self, node)


def _element(pointer: Node) -> ir.DType | None:
    with suppress(Untranslatable, AttributeError):
        return number_type(pointer.element_type)
    return None


def _reinterpreted(value: ir.Expr, ty: ir.DType | ir.PointerType, scope: str = "") -> ir.Expr:
    if isinstance(ty, ir.PointerType):
        return pointers.moved(value, element=ty.element, scope=scope)
    if isinstance(value, ir.Call) and value.op is POINTER_CAST and value.args[0].ty is ty:
        return value.args[0]
    return value if value.ty is ty else ir.as_expr(T.reinterpret(value, ty=ty))


def _chosen(test: ir.Expr, sides: list[tuple[ir.SeqStmt, ir.Expr]]) -> ir.Expr:
    if not isinstance(ty := sides[0][1].ty, ir.DType):
        raise Untranslatable("a choice of pointers")
    result = T.local_scalar(ty)
    cases = (ir.SeqStmt((s, ir.TensorStore(result.tensor, (), value))) for s, value in sides)
    emit(ir.If(test, *cases))
    return ir.as_expr(result)


def _within_statement(node: Node) -> Location | None:
    """A load's own span. One that was written elsewhere and named is placed at its use."""
    statement, own = building_location(), nodes.location(node)
    if not (statement and own and statement.contains(own)):
        return statement
    return replace(own, inlined_from=statement.inlined_from)
