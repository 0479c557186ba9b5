"""Classic TVMScript: `from tirx.script import tir as T`. A name that is not here is TIRx's."""

# ruff: noqa: F401  (every name here is part of the language)

from collections.abc import Callable as _Callable
from functools import wraps as _wraps
from typing import Any as _Any

from tirx import ir as _ir
from tirx.diagnostics import error as _error
from tirx.ir import ops as _ops
from tirx.script import registry as _registry
from tirx.script import tirx as _tirx
from tirx.script.ir_builder.classic import blocks as _blocks
from tirx.script.ir_builder.classic import buffers as _buffers
from tirx.script.ir_builder.classic import variant as _variant
from tirx.script.ir_builder.classic.blocks import block, init, where
from tirx.script.ir_builder.classic.buffers import alloc_buffer, allocate, decl_buffer, match_buffer
from tirx.script.ir_builder.classic.threads import (
    env_thread,
    launch_thread,
    thread_binding,
    tvm_storage_sync,
)
from tirx.script.ir_builder.classic.variant import func_attr

# These stand in annotations, where a type checker takes no function.
Buffer: _Any = _buffers.Buffer
handle: _Any = _buffers.handle
Ptr: _Any = _buffers.Ptr

sblock, sblock_alloc_buffer = block, alloc_buffer
buffer = buffer_decl = Buffer
reads = writes = _blocks.regions
attr = block_attr = sblock_attr = target = _variant.hint
axis = _registry.Namespace(
    "T.axis",
    **_blocks.AXES,
    S=_blocks.AXES["spatial"],
    R=_blocks.AXES["reduce"],
    remap=_blocks.remap,
)
_RENAMED = {"indexdiv": "floordiv", "indexmod": "floormod", "all": "And", "any": "Or"}
_RENAMED |= {"power": "pow", "ret": "return_", "Assert": "assert_"}
_RENAMED |= {f"tvm_warp_{op}": f"gpu_warp_{op}" for op in ("shuffle", "shuffle_up", "shuffle_down")}
_RENAMED |= {"tvm_warp_activemask": "gpu_warp_activemask", "tvm_thread_invariant": "meta_var"}


def prim_func(function: _Any = None, /, *, s_tir: bool = True, **options: _Any) -> _Any:
    """Build a function from the source of a Python one, in classic TVMScript."""
    variant = _variant.VARIANT if options.get("check_well_formed", True) else _variant.UNCHECKED
    decorate = _tirx.function(variant=variant, **options)
    return decorate if function is None else decorate(function)


def var(dtype: _Any, name: str = "") -> _ir.Var:
    """A size that each call supplies through the shapes of its arguments."""
    return _ir.Var(name, _ir.as_dtype(dtype))


def likely(condition: _Any, dtype: _Any = None) -> _ir.Expr:
    """`condition`, which usually holds."""
    return _ir.Call(_ops.LIKELY, (_tirx.likely(condition),), _ir.BOOL)


def evaluate(value: _Any) -> None:
    """Evaluate an expression for its effects. `T.ret` is such an expression here."""
    if value is not None and not isinstance(value, _buffers.Handle):
        _tirx.evaluate(value)


def reinterpret(*args: _Any, ty: _Any = None, dtype: _Any = None) -> _Any:
    """`T.reinterpret(dtype, value)`: the same bits as another type of the same size."""
    return _tirx.reinterpret(args[-1], ty=ty or dtype or args[0])


def call_extern(*args: _Any, dtype: _Any = None) -> _Any:
    """`T.call_extern(dtype, name, ...)`, for the C library's mathematics and for `atomicAdd`."""
    dtype, name, *operands = args if dtype is None else (dtype, *args)
    if name == "atomicAdd":
        return _tirx.atomic_add(*operands)
    known = {*_ops.UNARY_MATH, *_ops.BINARY_MATH, "fma", "fabs", "fmin", "fmax"}
    for plain in (bare := str(name).removeprefix("__"), bare.removesuffix("f")):
        if plain in known:
            function = getattr(
                _tirx, plain.removeprefix("f") if plain[1:] in ("min", "max") else plain
            )
            return _ir.convert(function(*operands), dtype)
    raise _error("not-supported", f"calling the external function `{name}` is not supported")


call_pure_extern = call_extern


def _with_dtype(function: _Callable[..., _Any]) -> _Callable[..., _Any]:
    """Older scripts give every call its result type, as in `T.exp(x, dtype="float32")`."""

    @_wraps(function)
    def call(*args: _Any, dtype: _Any = None) -> _Any:
        return function(*args)

    return call


_TYPED = {*_ops.UNARY_MATH, *_ops.BINARY_MATH, *_ops.FLOAT_TESTS, *_RENAMED}
_TYPED |= {"if_then_else", "abs", "fabs", "popcount", "address_of", "shift_left", "shift_right"}
_TYPED |= {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not", "nearbyint", "clz"}


def __getattr__(name: str) -> _Any:
    if not name.startswith("__") and hasattr(_tirx, _RENAMED.get(name, name)):
        found = getattr(_tirx, _RENAMED.get(name, name))
        return _with_dtype(found) if name in _TYPED else found
    raise _registry.missing("T", name, __dir__(), is_classic=True)


def __dir__() -> list[str]:
    return [*globals(), *_RENAMED, *dir(_tirx)]
