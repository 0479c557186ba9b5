"""A function of TVM's as one of ours."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.diagnostics import Location, TirxError
from tirx.diagnostics.location import building_location, placed_at
from tirx.diagnostics.source import source_line
from tirx.driver.replay import Placement
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.model import pointers, tensor_maps
from tirx.engines.tvm.model.adjustments import with_alignment_checks, without_idle_copies
from tirx.engines.tvm.model.expressions import Expressions
from tirx.engines.tvm.model.gaps import Untranslatable, anywhere, unknown
from tirx.engines.tvm.model.members import member_names
from tirx.engines.tvm.model.tensors import (
    is_exact,
    is_packed,
    memory_scope,
    number_type,
    tensor_type,
    two_to_a_byte,
    value_type,
    whole_layout,
)
from tirx.engines.tvm.nodes import Node
from tirx.ir.layout import storage_size
from tirx.ir.sizes import storage_bytes
from tirx.script.ir_builder.builder import capture, emit, named

_JUMPS: dict[str, Callable[[], ir.Stmt]] = {
    **dict.fromkeys(("Break", "break_loop"), ir.Break),
    **dict.fromkeys(("Continue", "continue_loop"), ir.Continue),
    **dict.fromkeys(("Return", "ret", "thread_return"), ir.Return),
}
_POOL_SIZES = ("tirx.dyn_smem_bytes", "tirx.pool_max_bytes")
_OBJECT = re.compile(r"\s*(\w+)(?:\s*=\s*\w+|\.init)\(")  # where a barrier is made, or set up
_VECTORIZED = 2  # a `ForKind`
_AXES = {"blockIdx": "grid", "threadIdx": "block", "clusterCtaIdx": "cluster"}


@dataclass
class Geometry:
    """A launch's extents, by names such as "grid.x"."""

    extents: dict[str, ir.Expr] = field(default_factory=dict)
    options: dict[str, ir.Expr] = field(default_factory=dict)

    def set_flags(self, tags: Iterable[object]) -> None:
        """Those of TVM's tags that have no value."""
        if "tirx.use_cooperative_launch" in map(str, tags):
            self.set("cooperative", ir.const(True, ir.BOOL))

    def set(self, name: str, extent: ir.Expr) -> None:
        """`name` may also be a thread's tag."""
        vector, _, axis = name.partition(".")
        if name in ("tirx.use_dyn_shared_memory", "dynamic_smem_bytes"):
            self.extents["shared"] = extent
        elif name == "cooperative":
            self.options[name] = ir.operators.as_condition(extent)
        else:
            self.extents.setdefault(f"{_AXES.get(vector, vector)}.{axis}", extent)

    def launch(self) -> ir.LaunchConfig:
        one = ir.as_expr(1)
        grid, block, cluster = (
            tuple(self.extents.get(f"{vector}.{axis}", one) for axis in cuda.AXES)
            for vector in _AXES.values()
        )
        sizes = tuple(each.value if isinstance(each, ir.IntImm) else 1 for each in cluster)
        launch = ir.LaunchConfig(grid, block, sizes * (max(sizes) > 1), self.extents.get("shared"))
        return launch.replace(fields=tuple(self.options), values=tuple(self.options.values()))


class Translator(Expressions):
    """For one function. `declared` has the places of variables whose statements have none."""

    def __init__(self, engine: TvmEngine, declared: Mapping[Node, Location]) -> None:
        super().__init__()
        self.engine, self.declared = engine, declared
        self.held_as_bytes: set[str] = set()  # the parameters whose floats we lack
        self.geometry = Geometry()
        self.scalars: set[Node] = set()
        self.pool_bytes = 0
        self.launch_tags: Iterable[object] = ()
        self.members: dict[Node, str] = {}
        self.placements: dict[ir.Tensor, Placement] = {}

    def function(self, function: Node, name: str, loc: Location | None) -> ir.Function:
        package = self.engine.package
        load = nodes.field(package.ir, "TensorLoad") or package.tirx.BufferLoad
        self.scalars = self._scalars(function, load)
        self.launch_tags = nodes.attribute(function, "tirx.kernel_launch_params") or ()
        self.members = member_names(nodes.find(function.body, self.engine.statement_class), load)

        def whole() -> tuple[ir.Var, ...]:
            for size in self._sizes(function):
                self.values[size] = ir.Var(nodes.name_of(size), value_type(size.ty))
            params = tuple(map(self.parameter, function.params))
            self.statement(function.body)
            return params

        body, params = capture(whole, loc)
        return ir.Function(name, params, without_idle_copies(body), loc=loc)

    def _sizes(self, function: Node) -> list[Node]:
        """The variables of its signature."""
        tensors = [param.ty for param in function.params if nodes.is_tensor(param)]
        parts = [e for ty in tensors for e in (*ty.shape, *getattr(ty, "strides", ()))]
        return nodes.find(parts, self.engine.package.ir.Var)

    def _scalars(self, function: Node, load: type) -> set[Node]:
        """TVM keeps a mutable scalar in a local buffer of one element; we give it no axis."""
        found, indexed = set(), set()
        for node in nodes.find(function.body, (self.engine.statement_class, load)):
            if nodes.kind(node) in ("TensorLoad", "TensorStore"):
                if [nodes.constant(index) for index in node.indices] != [0]:
                    indexed.add(nodes.field(node, "source", "buffer", "dest"))
            elif _allocates(node) and (tensor := nodes.declared_tensor(node)) is not None:
                is_one = [nodes.constant(extent) for extent in tensor.ty.shape] == [1]
                if is_one and nodes.scope_of(tensor.ty) == "local":
                    found.add(tensor)
        return found - indexed

    def parameter(self, param: Node) -> ir.Var:
        """One that is neither a number nor a tensor that we can hold is a pointer."""
        name, any_pointer = nodes.name_of(param), ir.PointerType(ir.as_dtype("uint8"))
        if nodes.is_tensor(param):
            try:
                return self.tensor_parameter(param)
            except Untranslatable as problem:
                self.tensors[param], self.data[param] = problem, (made := ir.Var(name, any_pointer))
                return made
        ty: ir.DType | ir.PointerType = ir.VOID
        with suppress(Untranslatable):
            ty = value_type(param.ty)
        value = self.values.setdefault(param, ir.Var(name, any_pointer if ty is ir.VOID else ty))
        assert isinstance(value, ir.Var)
        return value

    def tensor_parameter(self, param: Node) -> ir.Tensor:
        """TVM takes a dense array, unless the buffer has strides, and then applies its layout."""
        ty, name = tensor_type(param.ty, self.value), nodes.name_of(param)
        if ty.scope != "global":
            raise Untranslatable(f"a tensor in {ty.scope} memory")
        if ty.element.lanes > 1:
            raise Untranslatable(f"a tensor of `{nodes.dtype_name(param.ty)}`")
        if not is_exact(param.ty):
            self.held_as_bytes.add(name)
        is_strided = param.ty.layout is None or param.ty.layout.is_trivial()
        ty = ty.replace(layout=ty.layout if is_strided else None)
        made = ir.Tensor(name, two_to_a_byte(ty) if is_packed(param.ty) else ty)
        self.tensors[param], self.data[param] = made, ir.TensorData(made)
        offset = nodes.field(param.ty, "elem_offset")
        if nodes.kind(offset) == "Var":
            self.values[offset] = ir.const(0, value_type(offset.ty))
        if not is_strided or is_packed(param.ty):
            self.view(param, ir.TensorData(made))
        return made

    def block(self, body: Node | None) -> ir.SeqStmt:
        if body is None:
            return ir.SeqStmt()
        return capture(lambda: self.statement(body), building_location())[0]

    def statement(self, node: Node) -> None:
        kind = nodes.kind(node)
        if kind == "SeqStmt":
            for each in node.seq:
                self.statement(each)
            return
        is_wrapper = kind == "AttrStmt"  # its span, if it has one, is not that of what follows
        with placed_at(None if is_wrapper else nodes.origin(node)):
            try:
                self._statement(node, kind)
            except (Untranslatable, TirxError) as problem:
                is_simple = kind in ("TensorStore", "Bind")
                self.note(problem, orders_threads=not is_simple)
                target = self.data.get(nodes.field(node, "buffer", "dest"), anywhere())
                may = "compute" if is_simple else "protocol anything"
                emit(ir.Evaluate(unknown(ir.VOID, target, may=may)))

    def _statement(self, node: Node, kind: str) -> None:
        if (tensor := nodes.declared_tensor(node)) is not None:
            with placed_at(self.declared.get(tensor)):
                self.declare(node, tensor)
            return
        match kind:
            case "Bind" if tensor_maps.allocates(node.value):
                self.values[node.var] = tensor_maps.allocate(nodes.name_of(node.var))
            case "Bind":
                self.bind(node.var, self.value(node.value), self.declared.get(node.var))
            case "TensorStore":
                value = self.value(node.value)
                place = self.element(nodes.field(node, "buffer", "dest"), node.indices)
                emit(ir.TensorStore(place.tensor, place.indices, ir.convert(value, place.ty)))
            case "Evaluate":
                self.evaluate(node.value)
            case "If":
                test = ir.operators.as_condition(self.value(node.condition))
                emit(ir.If(test, self.block(node.then_case), self.block(node.else_case)))
            case "For":
                self.loop(node)
            case "While":
                before, test = self.apart(
                    lambda: ir.operators.as_condition(self.value(node.condition))
                )
                body = self.block(node.body)
                if before.seq:
                    leave = ir.If(~test, ir.SeqStmt((ir.Break(),)), ir.SeqStmt())
                    test, body = ir.as_expr(True), ir.SeqStmt((before, leave, body))
                emit(ir.While(test, body))
            case "AssertStmt":
                message = "".join(str(part.value) for part in node.message_parts)
                emit(ir.AssertStmt(ir.operators.as_condition(self.value(node.condition)), message))
            case "AttrStmt" if node.attr_key == "thread_extent":
                self.thread(node, node.node.var, str(node.node.thread_tag), node.value)
            case "AttrStmt":
                self.statement(node.body)
            case "RegionStmt" if nodes.op_name(node) in ("device_scope", "device_entry"):
                geometry = Geometry()
                for name, extent in zip(node.attrs["cuda.launch_fields"], node.args, strict=False):
                    geometry.set(str(name), self.value(extent))
                self.kernel(node, geometry, lambda: self.statement(node.body))
            case _ if kind in _JUMPS:
                emit(_JUMPS[kind]())
            case _:
                raise Untranslatable(f"a `{nodes.op_name(node) or kind}`")

    def evaluate(self, node: Node) -> None:
        if jump := _JUMPS.get(nodes.op_name(node)):
            emit(jump())
        elif nodes.op_name(node) in ("assume", "assume_always"):
            self.assumption(node.args[0])
        elif (call := tensor_maps.encoding(node, self.value)) is not None:
            emit(ir.Evaluate(call))
        elif (value := self.value(node)).effects:
            emit(ir.Evaluate(value))

    def assumption(self, claim: Node) -> None:
        """One that cannot be translated is left out: the program does the same without it."""
        known = len(self.gaps)
        with suppress(Untranslatable, TirxError):
            before, test = self.apart(lambda: ir.operators.as_condition(self.value(claim)))
            if not before.seq and len(self.gaps) == known:
                emit(ir.AssertStmt(test, "", is_assumed=True))
        del self.gaps[known:]

    def declare(self, node: Node, buffer: Node) -> None:
        is_allocated = _allocates(node)
        data = None if is_allocated else node.data if hasattr(node, "data") else node.value.args[0]
        try:
            if nodes.scope_of(buffer.ty) == "tmem":  # which has no pointer
                self.place_in_tensor_memory(buffer, data)
                raise Untranslatable("tensor memory")
            if not is_allocated:
                self.view(buffer, self.value(data))
                return
            ty = tensor_type(buffer.ty, self.value)
            if is_packed(buffer.ty):
                ty = two_to_a_byte(ty.replace(shape=(storage_size(ty, ir.INT32),), layout=None))
            if buffer in self.scalars:
                ty = ty.replace(shape=(), layout=None)
            elif ty.scope == "shared.dyn":
                ty = self.dynamic_shared(ty)
            elif not self.is_on_host and ty.scope == "global":  # in a kernel, it is each thread's
                ty = ty.replace(scope="local")
            name = self.name_of(buffer) or ("shared memory" if "shared" in ty.scope else "")
            tensor = emit(ir.AllocTensor(ir.Tensor(name, ty))).tensor
            self.note_holders(buffer, tensor)
            self.tensors[buffer], self.data[buffer] = tensor, tensor.data
            if is_packed(buffer.ty):
                self.view(buffer, tensor.data)
        except Untranslatable as problem:  # which is noted where the buffer is used
            self.tensors[buffer] = problem
            self.data.setdefault(buffer, anywhere())

    def dynamic_shared(self, ty: ir.TensorType) -> ir.TensorType:
        """A pool is declared empty, and an attribute gives its size."""
        if self.pool_bytes and [nodes.constant(extent) for extent in ty.shape] == [0]:
            ty = ty.replace(shape=(ir.as_expr(self.pool_bytes // ty.element.bytes),), layout=None)
        size = storage_bytes(ty, ir.INT32)
        known = self.geometry.extents.get("shared")
        self.geometry.extents["shared"] = size if known is None else ir.Max(size, known)
        return ty

    def view(self, buffer: Node, data: ir.Expr) -> None:
        self.data[buffer] = data = pointers.moved(data, scope=memory_scope(buffer.ty))
        ty = tensor_type(buffer.ty, self.value)
        offset = self.value(getattr(buffer.ty, "elem_offset", 0))
        if is_packed(buffer.ty):
            self.packed[buffer] = ty, offset
            self.tensors[buffer] = Untranslatable(f"the type `{nodes.dtype_name(buffer.ty)}`")
            return
        start = pointers.advanced(data, offset, ty.element)
        assert isinstance(start.ty, ir.PointerType)
        name = self.name_of(buffer) or _object_name(building_location())
        tensor = ir.Tensor(name, ty.replace(scope=start.ty.scope))
        self.tensors[buffer] = emit(ir.DeclTensor(tensor, start)).tensor
        self.note_holders(buffer, tensor)

    def name_of(self, buffer: Node) -> str:
        return self.members.get(buffer) or nodes.name_of(buffer)

    def note_holders(self, buffer: Node, tensor: ir.Tensor) -> None:
        if tensor.layout and buffer.ty.layout is not None and not is_packed(buffer.ty):
            if (layout := whole_layout(buffer.ty.layout, self.value)).is_spread:
                self.placements[tensor] = Placement(layout)

    def place_in_tensor_memory(self, buffer: Node, data: Node | None) -> None:
        """Apache TVM has the address in the type. The reference has it as the buffer's data."""
        ty = buffer.ty
        if not (given := [*getattr(ty, "allocated_addr", ())]) and data is not None:
            start = named(nodes.name_of(buffer), ir.convert(self.value(data), ir.UINT32))
            self.data[buffer] = pointers.moved(start)
        if ty.layout is None or not (given or data is not None):
            return
        known = len(self.gaps)  # only the debugger uses the rest, so it can leave no gap
        with suppress(Untranslatable, TirxError):
            before, address = self.apart(lambda: self.value(given[0]) if given else start)
            shape = tuple(map(self.value, ty.shape))
            tensor = ir.Tensor(nodes.name_of(buffer), ir.TensorType(shape, number_type(ty), "tmem"))
            if not before.seq and len(self.gaps) == known:
                self.placements[tensor] = Placement(whole_layout(ty.layout, self.value), address)
        del self.gaps[known:]

    def loop(self, node: Node) -> None:
        theirs = nodes.field(node, "loop_var", "var")
        if (thread := getattr(node, "thread_binding", None)) is not None:
            self.thread(node, theirs, str(thread.thread_tag), node.extent)
            return
        dtype = value_type(theirs.ty)
        counter = dtype if isinstance(dtype, ir.DType) and dtype.bits >= 32 else ir.INT32
        begin = ir.convert(self.value(nodes.field(node, "min", "begin")), counter)
        end = ir.convert(self.value(nodes.field(node, "extent", "end")), counter)
        end = ir.layout.add(begin, end) if hasattr(node, "extent") else end
        step = ir.convert(1 if node.step is None else self.value(node.step), counter)
        var = ir.Var(nodes.name_of(theirs), counter)
        self.values[theirs] = ir.convert(var, dtype)
        body = self.block(node.body)
        read = {load.tensor for part in (end, step) for load in ir.find(part, ir.TensorLoad)}
        if read and any(store.tensor in read for store in ir.find(body, ir.TensorStore)):
            raise Untranslatable("a loop that changes its own bound")  # which C reads each time
        kind = ir.ForKind.VECTORIZED if int(node.kind) == _VECTORIZED else ir.ForKind.SERIAL
        emit(ir.For(var, begin, end, step, body, kind))

    def thread(self, node: Node, var: Node, tag: str, extent: Node) -> None:
        """The outermost of these starts a kernel."""
        if self.is_on_host:
            self.kernel(node, Geometry(), lambda: self.thread(node, var, tag, extent))
            return
        size = self.value(extent)
        self.geometry.set(tag, size)
        vector, _, axis = tag.partition(".")
        if vector in _AXES:
            index = cuda.along(cuda.THREAD_IDX if vector == "threadIdx" else cuda.BLOCK_IDX, axis)
            position = index % size if vector == "clusterCtaIdx" else index
            self.bind(var, ir.convert(position, value_type(var.ty)))
        else:
            self.values[var] = unknown(value_type(var.ty))
        self.statement(node.body)

    def kernel(self, node: Node, geometry: Geometry, translate: Callable[[], None]) -> None:
        attributes = nodes.find(node, self.engine.statement_class)
        sizes = (s.value for s in attributes if getattr(s, "attr_key", "") in _POOL_SIZES)
        self.pool_bytes = max((nodes.constant(size) or 0 for size in sizes), default=0)
        if "cuda.smem_required" in (getattr(node, "attrs", None) or ()):
            self.pool_bytes = int(node.attrs["cuda.smem_required"])
        geometry.set_flags(self.launch_tags)
        self.geometry, self.is_on_host = geometry, False
        try:
            body, _ = capture(translate, building_location())
        finally:
            self.is_on_host = True
        emit(ir.DeviceEntry(geometry.launch(), with_alignment_checks(body)))


def _allocates(stmt: Node) -> bool:
    with suppress(AttributeError):
        return nodes.kind(stmt) == "AllocBuffer" or nodes.op_name(stmt.value) == "alloc_tensor"
    return False


def _object_name(loc: Location | None) -> str:
    """A buffer that one of TVM's classes makes has no name, but the user's object has."""
    found = _OBJECT.match(source_line(loc.path, loc.line)) if loc else None
    return found[1] if found else ""
