"""TVM's host code after the split, as host code of ours that launches its compiled kernels."""

from collections.abc import Iterator

from tirx import ir
from tirx.analysis import storage_roots, written_tensors
from tirx.analysis.accesses import UNKNOWN, pointer_base
from tirx.backend.cuda.tensor_maps import EncodeTiled, encoder
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.model import pointers, tensor_maps
from tirx.engines.tvm.model.gaps import unknown
from tirx.engines.tvm.model.statements import Geometry, Translator
from tirx.engines.tvm.nodes import Node
from tirx.script.ir_builder.builder import emit


class HostTranslator(Translator):
    """`model` is the same function before the split. It knows the names, and what is written."""

    def __init__(self, engine: TvmEngine, functions: dict[str, Node], model: ir.Function) -> None:
        super().__init__(engine, {})
        self.functions, self.kernels = functions, dict[str, ir.Function]()
        self.regions = ir.find(model, ir.DeviceEntry)
        self.roots = storage_roots(model)
        unwritten = {p for p in model.params if isinstance(p, ir.Tensor)} - written_tensors(model)
        self.unwritten = {tensor.name for tensor in unwritten}
        self.owners: dict[ir.Var, ir.Var] = {}

    def view(self, buffer: Node, data: ir.Expr) -> None:
        super().view(buffer, data)
        if isinstance(tensor := self.tensors[buffer], ir.Tensor):
            self.owners[tensor] = self.owner(data)

    def owner(self, pointer: ir.Expr) -> ir.Var:
        return self.owners.get(base := pointer_base(pointer), base)

    def evaluate(self, node: Node) -> None:
        op = nodes.op_name(node)
        is_call = op in ("call_ffi_kernel", "call_packed")
        name = str(getattr(node.args[0], "value", "")) if is_call else ""
        if name in self.functions:
            self.launch(name, node)
        elif (call := tensor_maps.encoding(node, self.value)) is not None:
            assert isinstance(call.op, EncodeTiled)
            is_constant = self.owner(call.args[1]).name in self.unwritten
            emit(ir.Evaluate(call.replace(op=encoder(call.op.options, is_constant))))
        else:
            super().evaluate(node)

    def launch(self, name: str, node: Node) -> None:
        theirs, geometry = self.functions[name], Geometry()
        values = [self.value(arg) for arg in node.args[1:]]
        count = len(theirs.params)
        tags = getattr(node.attrs, "launch_fields", None) or getattr(
            node.attrs, "launch_params", ()
        )
        tags = tags or nodes.attribute(theirs, "tirx.kernel_launch_params")
        geometry.set_flags(tags)
        valued = (tag for tag in map(str, tags) if "tirx.use_" not in tag or "memory" in tag)
        for tag, extent in zip(valued, values[count:], strict=False):
            geometry.set(tag, extent)
        args = tuple(map(self.argument, values[:count]))
        params = tuple(
            arg.replace() if isinstance(arg, ir.Tensor) else ir.Var("", arg.ty) for arg in args
        )
        written = (p for p in params if isinstance(p, ir.Tensor) and p.name not in self.unwritten)
        body = (*self.shared_memory(), ir.Evaluate(unknown(ir.VOID, *written)))
        self.kernels[name] = ir.Function(name, params, ir.SeqStmt(body), {"tirx.kernel": True})
        emit(ir.Launch(name, geometry.launch(), args))

    def argument(self, value: ir.Expr) -> ir.Expr:
        if not pointers.is_pointer(value):
            return value
        name = self.owner(value).name
        return emit(ir.DeclTensor(ir.Tensor(name, ir.TensorType((), value.dtype)), value)).tensor

    def shared_memory(self) -> Iterator[ir.Stmt]:
        """The next kernel's declarations, which give findings names in place of offsets."""
        region = next(self.regions, None)
        for stmt in ir.statements(region) if region else ():
            if isinstance(stmt, ir.AllocTensor | ir.DeclTensor):
                if (
                    stmt.tensor.scope.startswith("shared")
                    and self.roots[stmt.tensor] is not UNKNOWN
                ):
                    yield stmt
