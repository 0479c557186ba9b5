"""Calls of TVM's operators.

Those that we have under the same name are ours. For the rest, TVM is asked for the CUDA function
that it would generate, and that is read. So `T.ptx` needs no table here, in any version.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.checks.dependence import is_simulated
from tirx.diagnostics import TirxError
from tirx.engines.tvm import nodes
from tirx.engines.tvm.cuda_source import CudaFunction
from tirx.engines.tvm.model import inline_cuda, pointers
from tirx.engines.tvm.model.gaps import Untranslatable, anywhere, unknown
from tirx.engines.tvm.model.tensors import value_type
from tirx.engines.tvm.nodes import Node
from tirx.script import tirx as T
from tirx.script.ir_builder.builder import emit
from tirx.sim.ptx.library import special_register

if TYPE_CHECKING:
    from tirx.engines.tvm.model.expressions import Expressions

_NOTHING = ir.StringImm("")  # the value of what has none
_NO_EFFECT = re.compile(r"assume\w*|cuda\.iket_\w+|type_annotation|prefetch|\w+_profile_intrinsic")
_MATHEMATICS = {*ir.ops.UNARY_MATH, *ir.ops.BINARY_MATH, *ir.ops.FLOAT_TESTS, "fma", "ldexp"}
_RENAMED = {
    "fabs": "abs",
    "nearbyint": "round",
    "popcount": "popcount",
    "clz": "clz",
    "dp4a": "gpu_dp4a",
    "atomic_add": "atomic_add",
    "warp_activemask": "gpu_warp_activemask",
    "ptx.elect_sync": "cuda.elect_sync",  # as 0.26 has these two
    "ptx.mbarrier_try_wait": "cuda.mbarrier_wait",
    **{f"warp_shuffle{end}": f"gpu_warp_shuffle{end}" for end in ("", "_up", "_down", "_xor")},
}
_MAY_ORDER = re.compile(r"\basm\b|__asm__|sync|fence|atomic|barrier|volatile|nvshmem")


def translate(outer: Expressions, node: Node) -> ir.Expr:
    name, ty = nodes.op_name(node), value_type(node.ty)
    if _NO_EFFECT.fullmatch(name):
        return ir.const(0, ty) if isinstance(ty, ir.DType) and ty is not ir.VOID else _NOTHING
    if name == "storage_sync":
        return _attempt(outer, ty, lambda: T.gpu_storage_sync(str(node.args[0].value)))
    lack = Untranslatable(_spelling(node))
    # From 0.27, `T.ptx.elect_sync` is the bare instruction.
    if (ours := _ours(name)) and not (name == "ptx.elect_sync" and len(node.args) > 0):
        with suppress(Untranslatable, TirxError, TypeError):
            return _attempt(outer, ty, lambda: ours(*_operands(outer, node.args)))
    if (helper := _helper(node)) is None:
        is_pure = name == "call_pure_extern" or outer.is_on_host
        return _opaque(outer, lack, ty, list(node.args), None, may_order=not is_pure)
    function, args = helper
    if name == "cuda.func_call" and not function.name.startswith("tvm_builtin"):
        outer.has_users_cuda, lack = True, Untranslatable(f"the CUDA function `{function.name}`")
    try:
        return _attempt(outer, ty, lambda: inline_cuda.call(function, [*map(outer.value, args)]))
    except (Untranslatable, TirxError) as problem:
        if function.opcodes and name != "cuda.func_call":
            lack = Untranslatable(f"`{function.opcodes[0]}`")
        if isinstance(problem, Untranslatable) and problem.is_instruction:
            lack = problem
    return _opaque(outer, lack, ty, args, function, _may_order(function))


def _spelling(node: Node) -> str:
    name = nodes.op_name(node)
    first = getattr(next(iter(node.args), None), "value", "")
    if "tensormap" in f"{name} {first if isinstance(first, str) else ''}".lower():
        return "a tensor map"
    return f"`T.{name}`" if name else f"a call of `{nodes.name_of(node.op)}`"


@cache
def _ours(name: str) -> Callable[..., Any] | None:
    is_shared = name in _MATHEMATICS or (name.startswith("cuda.") and name != "cuda.func_call")
    if not (is_shared or name in _RENAMED):
        return None
    found: Any = T
    for part in _RENAMED.get(name, name).split("."):
        found = getattr(found, part, None)
    return inspect.unwrap(found) if callable(found) else None  # written out, not called


def _operands(outer: Expressions, args: Node) -> Iterator[object]:
    for value in map(outer.value, args):
        yield value.value if isinstance(value, ir.StringImm) else value


def _attempt(outer: Expressions, ty: Any, build: Callable[[], Any]) -> ir.Expr:
    """What `build` makes, if all of it can be simulated. Otherwise it leaves nothing."""
    known = len(outer.gaps)
    try:
        statements, result = outer.apart(build)
        made = [statements, *([result] if isinstance(result, ir.Node) else [])]
        for call in (each for root in made for each in ir.find(root, ir.Call)):
            _require_simulated(call)
    except Exception:
        del outer.gaps[known:]
        raise
    for stmt in statements.seq:
        emit(stmt)
    if not isinstance(result, ir.Expr):
        is_number = isinstance(ty, ir.DType) and ty is not ir.VOID
        return ir.const(0, ty) if is_number else _NOTHING
    is_converted = (
        isinstance(ty, ir.DType) and ty is not ir.VOID and isinstance(result.ty, ir.DType)
    )
    return ir.convert(result, ty) if is_converted else result


def _require_simulated(call: ir.Call) -> None:
    if call.op is cuda.SPECIAL_REGISTER:
        if special_register(name := f"%{getattr(call.args[1], 'value', '')}") is None:
            raise Untranslatable(f"`{name}`", is_instruction=True)
    elif call.op is not ir.ops.UNKNOWN and not is_simulated(call):
        raise Untranslatable(f"`{call.op}`", is_instruction=True)


def _helper(node: Node) -> tuple[CudaFunction, list[Node]] | None:
    """The function that TVM calls for an operator, and the arguments that it passes."""
    if nodes.op_name(node) and nodes.op_name(node) != "cuda.func_call":
        with suppress(Exception):  # as when an operand is constant only after unrolling
            if generate := nodes.cuda_generator(node):
                node = generate(node.args)[0]
    if nodes.op_name(node) != "cuda.func_call":
        return None
    name, *args, source = node.args
    return _function(str(name.value), str(source.value)), args


_function = cache(CudaFunction)


def _may_order(function: CudaFunction) -> bool:
    from tirx.backend.cuda.ptx.lookup import resolve  # the table is built on first use

    if not function.opcodes:
        return bool(_MAY_ORDER.search(function.text))
    with suppress(TirxError):
        forms = map(resolve, function.opcodes)
        return any(each.touches_memory or ".sync" in each.opcode for each in forms)
    return True


def _opaque(
    outer: Expressions,
    lack: Untranslatable,
    ty: ir.DType | ir.PointerType,
    args: list[Node],
    function: CudaFunction | None,
    may_order: bool,
) -> ir.Expr:
    """A call that may change all that it is given by pointer or by reference."""
    known = len(outer.gaps)
    references = inline_cuda.references(function) if function else None
    touched = [anywhere()] if may_order else []
    for at, arg in enumerate(args):
        with suppress(Untranslatable, TirxError, AttributeError):
            is_place = nodes.kind(arg) == "TensorLoad" and (references is None or at in references)
            value = outer.address(arg) if is_place else outer.value(arg)
            # A macro may set a register before it evaluates an argument that reads it.
            reads = {load.tensor.scope for load in ir.find(value, ir.TensorLoad)}
            if pointers.is_pointer(value) or value.effects & ir.Effect.VISIBLE or reads - {"local"}:
                touched.append(value)
    del outer.gaps[known:]
    outer.note(lack, may_order)
    may = "protocol" if may_order else "compute"
    exits = function is not None and "exit" in function.opcodes
    return unknown(ty, *touched, may=f"{may} jump" if exits else may)
