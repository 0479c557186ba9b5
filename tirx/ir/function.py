"""Functions and modules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from itertools import count
from typing import Any, ClassVar, NamedTuple

from tirx.diagnostics import TirxError, error, misspelt
from tirx.ir.dtype import INT32, TENSOR_MAP, VOID, DType
from tirx.ir.equality import structural_equal
from tirx.ir.expr import Expr, FunctionName, IntImm, PointerType, Tensor, Var
from tirx.ir.layout import keeps_axes, row_major_strides
from tirx.ir.node import Binds, Node, node, set_field
from tirx.ir.stmt import LaunchConfig, SeqStmt
from tirx.ir.target import Target
from tirx.ir.traversal import free_vars, rewrite, walk

BROKEN = "tirx.broken"  # an attribute: it has errors, which have been reported
FUSES = "tirx.fuse_multiply_add"  # an attribute: if false, each product and each sum is rounded
POINTERS = "tirx.pointers"  # an attribute: the positions of the tensors that were pointers
# An attribute, where any pointer may be given a tensor map: the positions of those that only load.
LOADED_MAPS = "tirx.loaded_maps"


class FuncType(NamedTuple):
    arg_types: tuple[Any, ...]
    ret_type: DType


class GlobalVar(str):
    """The name of a function in a module."""

    @property
    def name_hint(self) -> str:
        return str(self)


@node
class Function(Node):
    """A host function or, after the host/device split, a kernel.

    The compiler reads these attributes: `target`; `tirx.noalias`, a promise that the tensors do
    not overlap; `tirx.in_bounds`, a promise that no index needs a check; `tirx.private`;
    `tirx.fuse_multiply_add`; `tirx.pointers`; `tirx.kernel`; and a kernel's `tirx.block`,
    `tirx.cluster` and other limits, when they are constant.
    """

    name: str
    params: Binds[tuple[Var, ...]]
    body: SeqStmt
    attrs: Mapping[str, Any] = field(default_factory=dict)
    returns: DType = VOID
    helpers: tuple[Any, ...] = ()  # the functions that it calls, until it is put in a module

    # A call is built by the builder, which supplies this.
    CALL: ClassVar[Callable[..., Any]]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Inside another function, a call. To run it on arrays, use `tirx.run`."""
        return type(self).CALL(self, *args, **keywords)

    @property
    def ty(self) -> FuncType:
        return FuncType(tuple(param.ty for param in self.params), self.returns)

    @property
    def is_private(self) -> bool:
        return bool(self.attrs.get("tirx.private"))

    @property
    def dynamic_vars(self) -> list[Var]:
        """The sizes that the parameters' types mention and each call supplies implicitly."""
        types = (param.ty for param in self.params if isinstance(param.ty, Node))
        found = dict.fromkeys(part for ty in types for part in walk(ty) if isinstance(part, Var))
        explicit = set(self.params)
        return [var for var in found if var not in explicit]

    @property
    def pointers(self) -> list[Var]:
        """The parameters that take any array, or a tensor map. They say nothing of its shape."""
        tensors = self.attrs.get(POINTERS, ())
        return [
            param
            for at, param in enumerate(self.params)
            if at in tensors or isinstance(param.ty, PointerType) or param.dtype is TENSOR_MAP
        ]

    @property
    def free_strides(self) -> dict[Var, Expr]:
        """The variables that are nothing but a stride, each with its value in a dense array."""
        tensors = [param for param in self.params if isinstance(param, Tensor)]
        sizes = {var for tensor in tensors for extent in tensor.shape for var in free_vars(extent)}
        return {
            stride: dense
            for tensor in tensors
            if tensor.layout is not None and keeps_axes(tensor.ty)
            for stride, dense in zip(tensor.strides, row_major_strides(tensor.shape), strict=True)
            if isinstance(stride, Var) and stride not in sizes
        }

    @property
    def is_kernel(self) -> bool:
        return bool(self.attrs.get("tirx.kernel"))

    @property
    def target(self) -> Target | None:
        return Target.of(self.attrs["target"]) if "target" in self.attrs else None

    @property
    def known_launch(self) -> LaunchConfig | None:
        """For a kernel, its launch, with variables for what only the host knows."""
        if not self.is_kernel:
            return None

        def unknown() -> tuple[Expr, ...]:
            return tuple(Var(axis, INT32) for axis in "xyz")

        block = tuple(IntImm(INT32, extent) for extent in self.attrs.get("tirx.block", ()))
        return LaunchConfig(unknown(), block or unknown())

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        """A copy with one more attribute, or with a dict of them."""
        more = {key: value} if isinstance(key, str) else key
        return self.replace(attrs={**self.attrs, **more})

    with_attrs = with_attr

    def without_attr(self, key: str) -> Function:
        return self.replace(attrs={name: v for name, v in self.attrs.items() if name != key})

    def with_body(self, body: SeqStmt) -> Function:
        return self.replace(body=body)


@node
class IRModule(Node):
    """Functions that are compiled together. It can be made from a dict of names to functions."""

    functions: tuple[Function, ...] = ()
    # If a schedule made it: gives the name, summary and module of each step on the way.
    history: Callable[[], Iterable[tuple[str, str, IRModule]]] | None = field(
        default=None, init=False
    )

    def __post_init__(self) -> None:
        given: Iterable[Function] | Mapping[str, Function] = self.functions
        if isinstance(given, Mapping):
            given = [function.replace(name=str(name)) for name, function in given.items()]
        functions = list(given)
        if any(function.helpers for function in functions):
            functions = _with_helpers(functions)
        set_field(self, "functions", tuple(functions))
        if self.loc is None and self.functions:
            set_field(self, "loc", self.functions[0].loc)

    def __getitem__(self, name: str) -> Function:
        for function in self.functions:
            if function.name == name:
                return function
        names = (function.name for function in self.functions)
        raise TirxError(misspelt(f"the module has no function `{name}`", name, names))

    def __setitem__(self, name: str, function: Function) -> None:
        hint = "make another, with `IRModule({...})`"
        raise error("not-supported", "changing a module is not supported", help=hint)

    def __contains__(self, name: object) -> bool:
        return any(function.name == name for function in self.functions)

    @staticmethod
    def from_expr(function: Function) -> IRModule:
        return IRModule((function.replace(name="main"),))

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar(self[name].name)

    def get_global_vars(self) -> list[GlobalVar]:
        return [GlobalVar(function.name) for function in self.functions]

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        return list(zip(self.get_global_vars(), self.functions, strict=True))

    @property
    def entry(self) -> Function:
        """The function that a call runs: the only host function, or else `main`."""
        hosts = [each for each in self.functions if not (each.is_kernel or each.is_private)]
        if len(hosts) > 1:
            called = {node.name for node in walk(self) if isinstance(node, FunctionName)}
            hosts = [each for each in hosts if each.name not in called]
        chosen = hosts if len(hosts) == 1 else [host for host in hosts if host.name == "main"]
        if not chosen:
            hint = 'name one of them `main`, or pick one with `module["name"]`'
            raise error("bad-call", "the module has no single function to run", self.loc, help=hint)
        return chosen[0]


def is_broken(module: IRModule) -> bool:
    """Whether any of it could not be built."""
    return any(BROKEN in function.attrs for function in module.functions)


def _with_helpers(functions: list[Function]) -> list[Function]:
    """Helpers become private members, under new names where they must."""
    members = {function.name: function for function in functions}
    for function in functions:
        names: dict[str, str] = {}
        for helper in function.helpers:  # callees come first
            helper = renaming_callees(helper, names).with_attr("tirx.private", True)
            name = next(
                name
                for name in (helper.name + f"_{n}" * bool(n) for n in count())
                if name not in members or structural_equal(members[name], helper.replace(name=name))
            )
            names[helper.name], members[name] = name, helper.replace(name=name)
        members[function.name] = renaming_callees(function, names).replace(helpers=())
    return list(members.values())


def renaming_callees(function: Function, names: Mapping[str, str]) -> Function:
    def rule(node: Node) -> Node:
        if isinstance(node, FunctionName) and node.name in names:
            return node.replace(name=names[node.name])
        return node

    return rewrite(function, rule) if any(old != new for old, new in names.items()) else function
