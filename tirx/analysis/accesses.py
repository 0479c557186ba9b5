"""Which memory a program touches."""

from tirx import ir
from tirx.ir import Tensor
from tirx.ir.operators import binary
from tirx.ir.sizes import storage_bytes

Access = ir.TensorLoad | ir.TensorStore | ir.AddressOf  # each has `tensor` and `indices`


# The storage behind a pointer that was made from an integer. Anything may write it.
UNKNOWN = Tensor("unknown", ir.TensorType((), ir.VOID))


_NAMES_STORAGE = ir.AllocTensor | ir.DeclTensor | ir.Bind


def pointer_base(pointer: ir.Expr) -> ir.Var:
    """The tensor or the pointer variable that a pointer is made from."""
    while isinstance(pointer, ir.Call) and isinstance(pointer.ty, ir.PointerType):
        pointer = pointer.args[0]
    if isinstance(pointer, ir.AddressOf | ir.TensorData):
        return pointer.tensor
    return (
        pointer if isinstance(pointer, ir.Var) and not isinstance(pointer.ty, ir.DType) else UNKNOWN
    )


def storage_roots(function: ir.Function) -> dict[ir.Var, Tensor]:
    """For each tensor and pointer, the parameter or allocation whose storage it names."""
    roots: dict[ir.Var, Tensor] = {p: p for p in function.params if isinstance(p, Tensor)}
    pointers = [param for param in function.params if isinstance(param.ty, ir.PointerType)]
    roots |= dict.fromkeys([UNKNOWN, *pointers], UNKNOWN)

    def root(pointer: ir.Expr) -> Tensor:
        return roots[pointer_base(pointer)]

    for stmt in ir.find(function, _NAMES_STORAGE):
        match stmt:
            case ir.AllocTensor(tensor=tensor):
                roots[tensor] = tensor
            case ir.DeclTensor(tensor=tensor, data=data):
                roots[tensor] = root(data)
            case ir.Bind(var=var, value=value) if isinstance(var.ty, ir.PointerType):
                roots[var] = root(value)
    return roots


def written_tensors(function: ir.Function, module: ir.IRModule | None = None) -> set[Tensor]:
    """The parameters and allocations that may be written. A pointer given to an operator may be."""
    roots = storage_roots(function)
    written: list[ir.Expr] = [UNKNOWN]
    keeping: list[ir.Call] = []
    for node in ir.find(function, ir.TensorStore | ir.Call | ir.Launch):
        match node:
            case ir.TensorStore():
                written.append(node.tensor)
            case ir.Call() if node.op.keeps_pointer:
                keeping.append(node)
            case ir.Call(ty=ir.DType()):
                args = (arg for at, arg in enumerate(node.args) if at not in node.op.read_only)
                written += [pointer_base(a) for a in args if not isinstance(a.ty, ir.DType)]
            case ir.Launch() if module:
                kernel = module[node.kernel]
                inside = written_tensors(kernel)
                written += [a for a, p in zip(node.args, kernel.params, strict=True) if p in inside]
            case ir.Launch():
                written += node.args
    found = {roots[var] for var in written if isinstance(var, ir.Var) and var in roots}
    holders = set()
    for call in keeping:  # a tensor map's tensor is written only if a store goes through the map
        holder, held = (roots[pointer_base(arg)] for arg in call.args[:2])
        holders.add(holder)
        if holder in found and 1 not in call.op.read_only:
            found.add(held)
    return found | holders


def register_scalars(root: ir.Node) -> set[Tensor]:
    """The mutable scalars whose address is taken only to give them an instruction's result."""
    if not ir.contains(root, ir.AllocTensor):
        return set()
    outputs = {call.args[at] for call in ir.find(root, ir.Call) for at in call.op.outputs}
    pointed_at = {place.tensor for place in ir.find(root, ir.AddressOf) if place not in outputs}
    allocated = {stmt.tensor for stmt in ir.find(root, ir.AllocTensor)}
    return {each for each in allocated - pointed_at if each.scope == "local" and not each.shape}


def full_launch(region: ir.DeviceEntry) -> ir.LaunchConfig:
    """The launch, asking for as much dynamic shared memory as the kernel allocates."""
    launch = region.launch
    for stmt in ir.find(region.body, ir.AllocTensor):
        if stmt.tensor.scope == "shared.dyn":
            size = storage_bytes(stmt.tensor.ty, ir.INT32)
            asked = launch.dynamic_bytes
            return launch.replace(
                dynamic_bytes=size if asked is None else binary(ir.Max, size, asked)
            )
    return launch
