"""Prints functions in the spelling of classic TVMScript."""

from collections import Counter
from typing import Any

from tirx import ir
from tirx.ir import Stmt
from tirx.ir.classic import (
    CLASSIC,
    FROM_SCHEDULE,
    Block,
    BlockAxis,
    Init,
    MatchRegion,
    ThreadLoop,
    Where,
)
from tirx.ir.layout import add, is_broadcast
from tirx.printer.document import Doc, joined
from tirx.printer.expressions import call, literal
from tirx.printer.names import identifier
from tirx.printer.statements import Printer, is_number


def _attribute(value: object) -> str:
    return f"T.bool({value})" if isinstance(value, bool) else literal(value)


class ClassicPrinter(Printer):
    def module(self, module: ir.IRModule, namespace: str = "I") -> None:
        self.line(None, "# from tvm.script import ir as I")
        self.line(None, "# from tvm.script import tir as T")
        self.line(None)
        super().module(module, namespace)

    def head(self, function: ir.Function) -> None:
        """A buffer whose type has variables is a handle, and is matched once they are declared."""
        tensors = [param for param in function.params if isinstance(param, ir.Tensor)]
        handles: dict[Any, ir.Var] = {}
        for tensor in (t for t in tensors if ir.free_vars(t.ty) or t.layout is not None):
            name = tensor.name if FROM_SCHEDULE in function.attrs else f"var_{tensor.name}"
            handles[tensor] = ir.Var(name, ir.VOID)
        params = []
        for param in function.params:
            ty = Doc(["T.handle"]) if param in handles else self.type(param.ty)
            params.append(Doc([self.defined(handles.get(param, param)), ": ", ty]))
        self.line(None, "@T.prim_func")
        self.definition(function, [f"def {identifier(function.name)}"], params)
        self.indent += 4
        if attrs := {k: v for k, v in function.attrs.items() if k != CLASSIC}:
            pairs = ", ".join(
                f"{literal(key)}: {_attribute(value)}" for key, value in attrs.items()
            )
            self.line(None, f"T.func_attr({{{pairs}}})")
        uses = Counter(part for t in tensors for part in (*t.shape, *t.strides * bool(t.layout)))
        strides = {var for var in function.free_strides if uses[var] == 1} - set(function.params)
        if sizes := [var for var in function.dynamic_vars if var not in strides]:
            types = ", ".join(f"T.{var.dtype}()" for var in sizes)
            self.line(function, joined(map(self.defined, sizes)), f" = {types}")
        for tensor, handle in handles.items():
            own = {axis: var for axis, var in enumerate(tensor.strides) if var in strides}
            for var in own.values():
                self.names.spell(var, literal(var.name) if var.ty is ir.INT32 else f"T.{var.ty}()")
            matched = call("T.match_buffer", [self.expr(handle), *self.buffer_arguments(tensor.ty)])
            self.line(tensor, self.defined(tensor), " = ", matched)
            for axis, var in own.items():
                self.names.spell(var, f"{self.names[tensor]}.strides[{axis}]")

    def buffer_arguments(self, ty: ir.TensorType, data: ir.Expr | None = None) -> list[Doc | str]:
        args: list[Doc | str] = [self.tuple_of(ty.shape)]
        args += [literal(str(ty.element))] * (ty.element is not ir.FLOAT32)
        args += [] if data is None else [Doc(["data=", self.expr(data)])]
        if isinstance(ty.layout, ir.StridedLayout):
            args.append(Doc(["strides=", self.tuple_of(ty.layout.strides)]))
        args += [f"scope={literal(ty.scope)}"] * (ty.scope != "global")
        args += [f"align={ty.align}"] * bool(ty.align)
        is_auto = is_broadcast(data.tensor.ty if isinstance(data, ir.TensorData) else ty)
        return args + ['buffer_type="auto"'] * is_auto

    def type(self, ty: ir.DType | ir.PointerType | ir.TensorType) -> Doc:
        if isinstance(ty, ir.TensorType):
            args = self.buffer_arguments(ty)
            return call("T.Buffer", args + ['"float32"'] * (len(args) == 1), ty)
        return super().type(ty)

    def is_scalar(self, alloc: ir.AllocTensor) -> bool:
        return False

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case BlockAxis():
                is_plain = is_number(stmt.begin, 0)
                domain = self.expr(stmt.end) if is_plain else self.tuple_of((stmt.begin, stmt.end))
                axis = call(f"T.axis.{stmt.kind}", [domain, self.expr(stmt.value)])
                self.line(stmt, self.defined(stmt.var), " = ", axis)
            case ir.Bind(var=ir.Var(ty=ir.DType() as ty)):
                value = self.expr(stmt.value)
                self.line(stmt, self.defined(stmt.var), f": T.{ty} = ", value)
            case ir.AllocTensor(tensor=tensor):
                made = call("T.alloc_buffer", self.buffer_arguments(tensor.ty))
                self.line(stmt, self.defined(tensor), " = ", made)
            case ir.DeclTensor(tensor=tensor):
                made = call("T.Buffer", self.buffer_arguments(tensor.ty, stmt.data))
                self.line(stmt, self.defined(tensor), " = ", made)
            case MatchRegion(tensor=tensor):
                kept = len(stmt.starts) - len(tensor.shape)
                parts = [self.expr(start) for start in stmt.starts[:kept]] + [
                    Doc([self.expr(start), " : ", self.expr(add(start, extent))])
                    for start, extent in zip(stmt.starts[kept:], tensor.shape, strict=True)
                ]
                region = self.element(stmt.source, parts, None)
                made = call("T.match_buffer", [region, *self.buffer_arguments(tensor.ty)])
                self.line(stmt, self.defined(tensor), " = ", made)
            case Block() | Init():
                opening = f"block({literal(stmt.name)})" if isinstance(stmt, Block) else "init()"
                self.line(stmt, f"with T.{opening}:")
                self.body(stmt.body)
            case Where():
                self.line(stmt, call("T.where", [self.expr(stmt.condition)]))
            case _:
                super().statement(stmt)

    def loop(self, loop: ir.For) -> None:
        nest = [loop]
        while _is_plain(nest[-1]) and len(nest[-1].body.seq) == 1:
            (inner,) = nest[-1].body.seq
            outer = {each.var for each in nest}
            if not (isinstance(inner, ir.For) and _is_plain(inner)):
                break
            if outer.intersection(ir.free_vars(inner.end)):
                break
            nest.append(inner)
        if isinstance(loop, ThreadLoop):
            bounds = [loop.begin, loop.end][is_number(loop.begin, 0) :]
            args: list[Doc | str] = [*map(self.expr, bounds), f"thread={literal(loop.thread)}"]
            self.nest(nest, call("T.thread_binding", args), loop.body)
        elif len(nest) > 1:
            self.nest(nest, call("T.grid", [self.expr(each.end) for each in nest]), nest[-1].body)
        else:
            super().loop(loop)


def _is_plain(loop: ir.For) -> bool:
    is_serial = type(loop) is ir.For and loop.kind is ir.ForKind.SERIAL
    return is_serial and is_number(loop.begin, 0) and is_number(loop.step, 1)
