"""Checks what a node cannot check alone: scoping, placement, and launches across functions."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirx.diagnostics import Diagnostic, Location, TirxError, error
from tirx.diagnostics.facts import OutsideKernel
from tirx.ir.classic import CLASSIC
from tirx.ir.dtype import INT64
from tirx.ir.expr import (
    AddressOf,
    Call,
    Expr,
    IntImm,
    PointerType,
    Tensor,
    TensorData,
    TensorLoad,
    Var,
)
from tirx.ir.function import Function, IRModule
from tirx.ir.layout import storage_size
from tirx.ir.node import Node, children, defined_vars
from tirx.ir.ops import Effect
from tirx.ir.stmt import (
    AllocTensor,
    AssertStmt,
    Break,
    Continue,
    DeviceEntry,
    For,
    ForKind,
    Launch,
    Return,
    SeqStmt,
    Stmt,
    TensorStore,
    While,
    is_unknown,
)
from tirx.ir.traversal import contains, deep_recursion, statements, walk

_START_A_KERNEL = "start a kernel first, with `T.device_entry(launch=...)`"


def verify(program: Function | IRModule) -> None:
    """Raise a `TirxError` with all that makes `program` ill-formed."""
    functions = program.functions if isinstance(program, IRModule) else (program,)
    problems: dict[object, Diagnostic] = {}
    with deep_recursion():
        for function in functions:
            _Verifier(problems).function(function)
    if problems:
        raise TirxError(*problems.values())
    if isinstance(program, IRModule):
        for stmt in statements(program):
            if isinstance(stmt, Launch):
                _check_launch(stmt, program)


@dataclass(frozen=True)
class _Place:
    on_device: bool
    loop: For | While | None = None
    in_parallel: bool = False
    is_either: bool = False  # in a private or classic function, whose side is settled later


class _Verifier:
    def __init__(self, problems: dict[object, Diagnostic]) -> None:
        self.problems = problems
        self.visible: set[Var] = set()
        self.defined: set[Var] = set()
        self.host_only: set[Var] = set()  # the host's local tensors, and pointers into them

    def function(self, function: Function) -> None:
        self.launches = contains(function, DeviceEntry | Launch)
        is_either = function.is_private or CLASSIC in function.attrs
        self.visible.update(function.dynamic_vars)
        self.arena: Tensor | None = None  # the kernel's dynamic shared memory
        self.known_to_host: set[Var] = {*function.params, *function.dynamic_vars}
        for param in function.params:
            self.define(param)
        self.block(function.body, _Place(function.is_kernel, is_either=is_either))

    def define(self, var: Var) -> None:
        if var in self.defined:
            raise error("invalid-ir", f"`{var}` is defined twice", var.loc)
        self.defined.add(var)
        self.visible.add(var)

    def block(self, block: SeqStmt, place: _Place) -> None:
        for stmt in block.seq:
            if not isinstance(stmt, Stmt):
                raise error("invalid-ir", f"`{stmt}` is not a statement", block.loc)
            self.statement(stmt, place)
        for stmt in block.seq:
            self.visible.difference_update(defined_vars(stmt))

    def check(self, stmt: Stmt, place: _Place) -> None:
        types = [var.ty for var in defined_vars(stmt) if isinstance(var, Tensor)]
        try:
            self.placement(stmt, place)
            for part in (*children(stmt), *types):
                if not isinstance(part, SeqStmt):
                    self.uses(part, stmt, place)
        except TirxError as problem:
            (found,) = problem.diagnostics
            # A missing launch is one mistake, however many statements need it.
            facts = found.facts
            cause = facts.what == "access" if isinstance(facts, OutsideKernel) else found.message
            self.problems.setdefault((self, cause), found)

    def statement(self, stmt: Stmt, place: _Place) -> None:
        if not is_unknown(stmt):
            self.check(stmt, place)
        parts = children(stmt)
        for var in defined_vars(stmt):
            if getattr(var.ty, "scope", "") == "local" and not place.on_device:
                self.host_only.add(var)
            if not place.on_device:
                self.known_to_host.add(var)
            self.define(var)
        if isinstance(stmt, DeviceEntry):
            place, self.arena = _Place(on_device=True), None
        elif isinstance(stmt, For | While):
            parallel = place.in_parallel or _is_parallel(stmt)
            place = replace(place, loop=stmt, in_parallel=parallel)
        for part in parts:
            if isinstance(part, SeqStmt):
                self.block(part, place)
        if isinstance(stmt, For):
            self.visible.remove(stmt.var)

    def uses(self, root: Node, stmt: Stmt, place: _Place) -> None:
        for node in walk(root):
            if isinstance(node, Var):
                if node not in self.visible:
                    raise _not_visible(node, stmt.loc, node in self.defined)
                if place.on_device and isinstance(node, Tensor) and node.shape:
                    self.not_the_hosts(node, stmt)
                if place.on_device and isinstance(node.ty, PointerType) and node in self.host_only:
                    message = f"`{node}` points into the host's memory, which a kernel cannot reach"
                    raise error("wrong-side", message, stmt.loc)
            elif isinstance(node, AddressOf | TensorData) and place.on_device:
                self.not_the_hosts(node.tensor, stmt)
            elif isinstance(node, TensorLoad) and not place.on_device:
                if not (isinstance(stmt, AssertStmt) and stmt.is_assumed):  # only simulated
                    self.not_the_devices(node)
            elif isinstance(node, Call) and node.op.effects & Effect.DEVICE:
                if not (place.on_device or place.is_either):
                    message = f"`{node.op}` works only inside a kernel"
                    raise error(
                        "wrong-side",
                        message,
                        node.loc,
                        help=_START_A_KERNEL,
                        facts=OutsideKernel("operator"),
                    )

    def not_the_hosts(self, tensor: Tensor, stmt: Stmt) -> None:
        if tensor in self.host_only:
            raise error(
                "wrong-side",
                f"`{tensor}` belongs to the host; a kernel can only read a host's scalars",
                stmt.loc,
                help="declare it after `T.device_entry`",
                related=[(tensor.loc, "declared here")],
            )

    def not_the_devices(self, access: TensorLoad | TensorStore) -> None:
        if self.launches and access.tensor.scope == "global":
            message = f"`{access.tensor}` is in the GPU's memory, but this runs on the host"
            raise error(
                "wrong-side",
                message,
                access.loc,
                help="move it into the kernel",
                facts=OutsideKernel("access"),
            )

    def placement(self, stmt: Stmt, place: _Place) -> None:
        match stmt:
            case Break() | Continue() if place.loop is None:
                word = type(stmt).__name__.lower()
                raise error("unsupported-syntax", f"`{word}` is outside a loop", stmt.loc)
            case Break() if _is_parallel(place.loop) and not place.on_device:
                raise error("unsupported-syntax", "`break` cannot leave a parallel loop", stmt.loc)
            case Return() if place.in_parallel and not place.on_device:
                raise error("unsupported-syntax", "`return` cannot leave a parallel loop", stmt.loc)
            case DeviceEntry() | Launch() if place.on_device:
                hint = "end the first one by writing it as `with T.device_entry(...):`"
                raise error("wrong-side", "a kernel cannot launch a kernel", stmt.loc, help=hint)
            case TensorStore(tensor=tensor) if place.on_device:
                self.not_the_hosts(tensor, stmt)
            case TensorStore():
                self.not_the_devices(stmt)
            case AllocTensor(tensor=tensor) if place.on_device and tensor.scope == "shared.dyn":
                self.dynamic_shared(tensor, stmt.loc)
            case AllocTensor(tensor=tensor) if not place.is_either:
                _check_allocation(tensor, stmt.loc, place.on_device)

    def dynamic_shared(self, tensor: Tensor, loc: Location | None) -> None:
        if self.arena is not None:
            message = "a kernel has only one allocation of dynamic shared memory"
            hint = "carve it up with `T.decl_tensor`, or with an `SMEMPool`"
            related = [(self.arena.loc, "the first is here")]
            raise error("bad-call", message, loc, help=hint, related=related)
        self.arena = tensor
        parts = list(walk(tensor.ty))
        inside = any(isinstance(part, Var) and part not in self.known_to_host for part in parts)
        if inside or any(isinstance(part, Expr) and part.effects & ~Effect.TRAP for part in parts):
            message = f"the size of `{tensor}` must be known before the kernel is launched"
            raise error("type-mismatch", message, loc, help="compute it before `T.device_entry`")


def _is_parallel(loop: Stmt | None) -> bool:
    return isinstance(loop, For) and loop.kind is ForKind.PARALLEL


def _not_visible(var: Var, loc: Location | None, was_defined: bool) -> Exception:
    if was_defined:
        message, hint = f"`{var}` is used outside the block that defines it", ""
    else:
        message = f"`{var}` has no value here"
        hint = "a dynamic size gets its value from the shape of a parameter"
    return error("out-of-scope", message, loc, help=hint, related=[(var.loc, "defined here")])


def _check_allocation(tensor: Tensor, loc: Location | None, on_device: bool) -> None:
    if tensor.scope.startswith("shared") and not on_device:
        raise error(
            "wrong-side",
            "only a kernel has shared memory",
            loc,
            help=_START_A_KERNEL,
            facts=OutsideKernel("allocation"),
        )
    if tensor.scope == "global" and on_device:
        hint = "allocate it before `T.device_entry`, or use `T.alloc_local` or `T.alloc_shared`"
        raise error("wrong-side", "a kernel cannot allocate global memory", loc, help=hint)
    if on_device and not isinstance(storage_size(tensor.ty, INT64), IntImm):
        message = f"the size of `{tensor}` must be known when the kernel is compiled"
        raise error("type-mismatch", message, loc)


def _check_launch(launch: Launch, module: IRModule) -> None:
    kernel = next((f for f in module.functions if f.name == launch.kernel and f.is_kernel), None)
    if kernel is None:
        raise error("undefined-name", f"the module has no kernel `{launch.kernel}`", launch.loc)

    def kind(value: Expr) -> object:
        return (value.dtype, len(value.shape)) if isinstance(value, Tensor) else value.ty

    if [kind(arg) for arg in launch.args] != [kind(param) for param in kernel.params]:
        message = f"the arguments do not match the parameters of `{kernel.name}`"
        raise error("bad-call", message, launch.loc, related=[(kernel.loc, "defined here")])
