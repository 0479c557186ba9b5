from itertools import count

from tirx import ir
from tirx.analysis import storage_roots
from tirx.analysis.accesses import full_launch, pointer_base
from tirx.ir import Tensor, Var
from tirx.ir.dtype import TENSOR_MAP
from tirx.ir.function import FUSES
from tirx.ir.node import defined_vars, inherit_location
from tirx.ir.ops import POINTER_CAST
from tirx.transform.base import module_pass


@module_pass
def split_host_device(module: ir.IRModule) -> ir.IRModule:
    """Move each device region into a kernel of its own, which the host launches."""
    taken = {function.name for function in module.functions}
    functions = [made for function in module.functions for made in _split(function, taken)]
    return (
        module if len(functions) == len(module.functions) else module.replace(functions=functions)
    )


def _split(host: ir.Function, taken: set[str]) -> list[ir.Function]:
    kernels: list[ir.Function] = []
    roots = storage_roots(host)
    defined = [*host.params, *host.dynamic_vars]
    defined += [var for stmt in ir.statements(host) for var in defined_vars(stmt)]
    order: dict[object, int] = {var: at for at, var in enumerate(defined)}
    keeping = (call for call in ir.find(host, ir.Call) if call.op.keeps_pointer)
    behind_maps = [[roots[pointer_base(arg)] for arg in call.args[:2]] for call in keeping]
    hides_addresses = _hides_addresses(host)

    def position(var: Var) -> tuple[int, int]:
        """Parameters keep the host's order; a view goes where its storage does."""
        return order[roots.get(var, var)], order[var]

    def rule(region: ir.Node) -> ir.Node:
        if not isinstance(region, ir.DeviceEntry):
            return region
        names = (f"{host.name}_kernel{f'_{n}' if n else ''}" for n in count())
        name = next(name for name in names if name not in taken)
        taken.add(name)
        needed = sorted(_needs(region.body), key=position)
        views = {var: _view_at(var) for var in needed if isinstance(var.ty, ir.PointerType)}
        kernel, args = _kernel(name, region, needed, views)
        storage = [roots[var] for var in needed if var in roots and not _is_host_scalar(var)]
        storage += {held for holder, held in behind_maps if holder in set(storage)}
        attrs = {key: host.attrs[key] for key in ("target", FUSES) if key in host.attrs}
        attrs["tirx.kernel"] = True
        if all(isinstance(extent, ir.IntImm) for extent in region.launch.block):
            attrs["tirx.block"] = tuple(map(int, region.launch.block))
        if region.launch.cluster and region.launch.has_fixed_cluster:
            attrs["tirx.cluster"] = region.launch.cluster
        attrs |= {f"tirx.{name}": value for name, value in region.launch.limits}
        if len(set(storage)) == len(storage) and not hides_addresses:
            attrs["tirx.noalias"] = True
        kernels.append(inherit_location(kernel.replace(attrs=attrs), region.loc))
        declared = (ir.DeclTensor(view, pointer) for pointer, view in views.items())
        return ir.SeqStmt((*declared, ir.Launch(name, full_launch(region), args)))

    return [ir.rewrite(host, rule, ir.DeviceEntry), *kernels]


def _hides_addresses(host: ir.Function) -> bool:
    """Whether host code makes a number of a pointer. A kernel may then reach its memory twice."""
    if not ir.contains(host, ir.DeviceEntry):
        return False
    pending: list[ir.Node] = [host.body]
    while pending:
        node = pending.pop()
        if isinstance(node, ir.Call) and node.op is POINTER_CAST and isinstance(node.ty, ir.DType):
            return True
        if not isinstance(node, ir.DeviceEntry):
            pending += (part for part in node.under if ir.contains(part, ir.Call))
    return False


def _is_host_scalar(var: Var) -> bool:
    return isinstance(var, Tensor) and var.scope == "local"


def _needs(body: ir.SeqStmt) -> set[Var]:
    """What the kernel takes from the host, with the sizes that its indexing depends on."""
    needed = set(ir.free_vars(body))
    for tensor in [var for var in needed if isinstance(var, Tensor)]:
        layout = () if tensor.ty.layout is None else (tensor.shape[0], tensor.ty.layout)
        for part in (*tensor.shape[1:], *layout):
            needed.update(ir.free_vars(part))
    return needed


def _view_at(pointer: Var) -> Tensor:
    """A kernel takes only tensors and numbers, so a pointer goes as a view of where it points."""
    shape = () if pointer.dtype is TENSOR_MAP else (ir.as_expr(1),)
    return Tensor(pointer.name, ir.TensorType(shape, pointer.dtype))


def _kernel(
    name: str, region: ir.DeviceEntry, needed: list[Var], views: dict[Var, Tensor]
) -> tuple[ir.Function, tuple[ir.Expr, ...]]:
    """The kernel and its arguments. A mutable scalar of the host goes by value."""
    copies = {v: Var(v.name, v.dtype, loc=v.loc) for v in needed if _is_host_scalar(v)}

    def rule(node: ir.Node) -> ir.Node:
        return copies.get(node.tensor, node) if isinstance(node, ir.TensorLoad) else node

    needed = [views.get(var, var) for var in needed]
    params = tuple(copies.get(var, var) for var in needed)
    args = tuple(v[()] if isinstance(v, Tensor) and v in copies else v for v in needed)
    body = ir.rewrite(region.body, rule, ir.TensorLoad) if copies else region.body
    if views:
        body = ir.substitute(body, {pointer: view.data for pointer, view in views.items()})
    return ir.Function(name, params, body, loc=region.loc), args
