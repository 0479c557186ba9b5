"""`T.cuda`, and the GPU operators directly under `T`."""

import re
from collections.abc import Callable
from typing import Any

from tirx import ir
from tirx.backend.cuda import BackendConfig, ops
from tirx.backend.cuda.launch import (
    AccessPolicyWindow,
    KernelAttributes,
    LaunchCompletionEvent,
    LaunchConfig,
    MemSyncDomainMap,
    ProgrammaticEvent,
)
from tirx.diagnostics import error
from tirx.ir import INT32, UINT32, VOID, Call, Expr
from tirx.ir.expr import number_type
from tirx.ir.formats import conversions, passed_as
from tirx.ir.operators import as_condition
from tirx.script.ir_builder.builder import current_builder, perform
from tirx.script.ir_builder.frames import RegionFrame, function_frame
from tirx.script.registry import registered

__all__ = [
    "AccessPolicyWindow",
    "BackendConfig",
    "KernelAttributes",
    "LaunchCompletionEvent",
    "LaunchConfig",
    "MemSyncDomainMap",
    "ProgrammaticEvent",
    "any_sync",
    "atomic_add",
    "atomic_cas",
    "ballot_sync",
    "block_dim",
    "block_idx",
    "cta_sync",
    "cvta_generic_to_shared",
    "func_call",
    "grid_dim",
    "grid_sync",
    "lane_id",
    "linear_thread_id",
    "mbarrier_wait",
    "mov_sreg",
    "printf",
    "syncthreads_and",
    "syncthreads_or",
    "thread_fence",
    "thread_idx",
    "thread_rank",
    "warp_id",
    "warp_sync",
]


def _along(op: ir.Op, axis: str) -> Expr:
    if not isinstance(axis, str) or axis not in ops.AXES:
        raise error("bad-call", f'the axis of `{op}` is "x", "y" or "z"')
    return ops.along(op, axis)


def thread_idx(axis: str) -> Expr:
    """This thread's position in its block."""
    return _along(ops.THREAD_IDX, axis)


def block_idx(axis: str) -> Expr:
    """This block's position in the grid."""
    return _along(ops.BLOCK_IDX, axis)


def block_dim(axis: str) -> Expr:
    return _along(ops.BLOCK_DIM, axis)


def grid_dim(axis: str) -> Expr:
    return _along(ops.GRID_DIM, axis)


def linear_thread_id() -> Expr:
    """This thread's number in its block, with x counting fastest."""
    return Call(ops.LINEAR_THREAD_ID, (), INT32)


thread_rank = linear_thread_id


def lane_id() -> Expr:
    return Call(ops.LANE_ID, (), INT32)


def warp_id() -> Expr:
    return Call(ops.WARP_ID, (), INT32)


def cta_sync() -> ir.Stmt:
    """Wait for every thread of the block."""
    return perform(Call(ops.CTA_SYNC, (), VOID))


def grid_sync() -> ir.Stmt:
    """Wait for every thread of the grid. The launch has to be `cooperative`."""
    return perform(Call(ops.GRID_SYNC, (), VOID))


def warp_sync() -> ir.Stmt:
    """Wait for every thread of the warp."""
    return perform(Call(ops.WARP_SYNC, (), VOID))


def thread_fence() -> ir.Stmt:
    """Make this thread's writes so far visible to the whole GPU before its later ones."""
    return perform(Call(ops.THREAD_FENCE, (), VOID))


def syncthreads_and(predicate: Any) -> Expr:
    """`cta_sync`, giving 1 if `predicate` holds in every thread."""
    return Call(ops.SYNCTHREADS_AND, (as_condition(predicate),), INT32)


def syncthreads_or(predicate: Any) -> Expr:
    """`cta_sync`, giving 1 if `predicate` holds in any thread."""
    return Call(ops.SYNCTHREADS_OR, (as_condition(predicate),), INT32)


def _integer(value: Any, dtype: ir.DType) -> Expr:
    expr = ir.as_expr(value)
    if not number_type(expr, None).is_int:
        raise error("type-mismatch", f"a mask, lane or width is an integer, not {expr.dtype}")
    return ir.convert(expr, dtype)


def ballot_sync(mask: Any, predicate: Any) -> Expr:
    """A bit for each lane of `mask` in which `predicate` holds."""
    return Call(ops.BALLOT_SYNC, (_integer(mask, UINT32), as_condition(predicate)), UINT32)


def any_sync(mask: Any, predicate: Any) -> Expr:
    """1 if `predicate` holds in any lane of `mask`."""
    return Call(ops.ANY_SYNC, (_integer(mask, UINT32), as_condition(predicate)), INT32)


def _shuffle(op: ir.Op) -> Callable[..., Expr]:
    def shuffle(mask: Any, value: Any, offset: Any, width: Any, warp_size: Any) -> Expr:
        """`value` as another lane has it. Lanes are counted within groups of `width`."""
        moved, rest = ir.as_expr(value), [_integer(x, INT32) for x in (offset, width, warp_size)]
        if number_type(moved, None).lanes > 1 or moved.dtype.is_narrow_float:
            raise error("type-mismatch", f"a shuffle moves one plain number, not a {moved.dtype}")
        if isinstance(rest[1], ir.IntImm) and rest[1].value not in (1, 2, 4, 8, 16, 32):
            raise error("bad-call", f"a shuffle's width is a power of two up to 32, not {rest[1]}")
        return Call(op, (_integer(mask, UINT32), moved, *rest), moved.dtype)

    shuffle.__name__ = shuffle.__qualname__ = op.name
    return shuffle


def _atomic(op: ir.Op, types: str, pointer: Any, *values: Any) -> Expr:
    if not isinstance(pointer, Expr) or not isinstance(pointer.ty, ir.PointerType):
        raise error("type-mismatch", f"`{op}` takes a pointer first", help="write `A.ptr_to([i])`")
    if pointer.dtype not in types.split():
        raise error(
            "type-mismatch", f"`{op}` does not apply to {pointer.dtype}", help=f"it takes {types}"
        )
    if pointer.ty.scope == "local":
        raise error("type-mismatch", "an atomic needs global or shared memory, not local")
    return Call(
        op, (pointer, *(ir.convert(value, pointer.dtype) for value in values)), pointer.dtype
    )


def atomic_add(pointer: Any, value: Any) -> Expr:
    """Add to an element in one step, and give its old value."""
    types = "int32 uint32 int64 uint64 float16 bfloat16 float32 float64"
    return _atomic(ops.ATOMIC_ADD, types, pointer, value)


def atomic_cas(pointer: Any, expected: Any, value: Any) -> Expr:
    """Store `value` if the element equals `expected`, in one step, and give its old value."""
    return _atomic(ops.ATOMIC_CAS, "int32 uint32 int64 uint64 uint16", pointer, expected, value)


def shared_pointer(op: object, pointer: Any) -> Expr:
    given = pointer.data if isinstance(pointer, ir.Tensor) else ir.as_expr(pointer)
    if not (isinstance(given.ty, ir.PointerType) and given.ty.scope.startswith("shared")):
        message = f"`{op}` takes a pointer to shared memory"
        raise error("type-mismatch", message, help="write `S.ptr_to([i])`")
    return given


def cvta_generic_to_shared(pointer: Any) -> Expr:
    """The 32-bit address that PTX uses for a place in shared memory."""
    return Call(ops.TO_SHARED, (shared_pointer(ops.TO_SHARED, pointer),), UINT32)


def mbarrier_wait(mbarrier: Any, parity: Any) -> ir.Stmt:
    """Wait until an mbarrier has completed its phase of this parity."""
    is_address = isinstance(mbarrier, Expr) and mbarrier.ty is UINT32
    place = mbarrier if is_address else shared_pointer(ops.MBARRIER_WAIT, mbarrier)
    return perform(Call(ops.MBARRIER_WAIT, (place, ir.convert(parity, INT32)), VOID))


def func_call(name: str, *args: Any, ty: Any = None) -> Expr | ir.Stmt:
    """Call a device function. The last argument is its CUDA C++, and `ty` is what it returns."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][\w:]*(<[\w\s:,<>*-]*>)?", name):
        raise error("bad-call", "`T.cuda.func_call` takes the name of a C++ function first")
    if not args or not isinstance(args[-1], str):
        raise error("bad-call", "`T.cuda.func_call` takes the function's source last")
    values = (arg.data if isinstance(arg, ir.Tensor) else ir.as_expr(arg) for arg in args[:-1])
    operands = (ir.StringImm(name), *values, ir.StringImm(args[-1]))
    if ty in (None, "void"):
        return perform(Call(ops.FUNC_CALL, operands, VOID))
    return Call(ops.FUNC_CALL, operands, ir.as_dtype(ty))


def call_extern(name: str, *args: Any, ty: Any = None) -> Expr | ir.Stmt:
    """Call a device function that CUDA has, such as `__expf`. `ty` is what it returns."""
    frames = current_builder().frames
    in_kernel = any(isinstance(frame, RegionFrame) for frame in frames)
    if not (in_kernel or function_frame().attrs.get("tirx.private")):
        raise error("not-supported", "calling an external function on the host is not supported")
    return func_call(name, *args, "", ty=ty)


def mov_sreg(bits: int, reg_name: str) -> Expr:
    """A special register of PTX, such as "smid", of 32 or 64 bits."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*(\.[xyz])?", str(reg_name)) or int(bits) not in (32, 64):
        raise error("bad-call", '`mov_sreg` takes 32 or 64 and a name, such as "smid"')
    return Call(
        ops.SPECIAL_REGISTER, (ir.as_expr(bits), ir.StringImm(reg_name)), ir.as_dtype(f"int{bits}")
    )


def printf(fmt: str, *args: Any) -> ir.Stmt:
    """C's `printf`. Each argument is converted to what the format says that it is."""
    wanted = conversions(fmt) if isinstance(fmt, str) else None
    if wanted is None or any(each["kind"] not in tuple("aAcdeEfFgGiopsuxX") for each in wanted):
        raise error("bad-call", '`printf` takes a format first, such as "%d %f\\n"')
    if any("*" in each["flags"] for each in wanted):
        raise error("bad-call", "a width is written in the format, not given with `*`")
    if len(wanted) != len(args):
        raise error("bad-call", f"the format takes {len(wanted)} values, not {len(args)}")
    operands: list[Expr] = [ir.StringImm(fmt)]
    for conversion, arg in zip(wanted, args, strict=True):
        if isinstance(arg, str) != (conversion["kind"] == "s"):
            raise error("type-mismatch", "`%s` goes with a Python string, and with nothing else")
        if isinstance(getattr(arg, "ty", None), ir.PointerType):
            arg = Call(ir.ops.POINTER_CAST, (arg,), ir.UINT64)
        value = arg if isinstance(arg, str | float) else ir.as_expr(arg)
        operands.append(
            ir.StringImm(arg) if isinstance(arg, str) else ir.convert(value, passed_as(conversion))
        )
    return perform(Call(ops.PRINTF, tuple(operands), VOID))


def _storage_sync(storage_scope: str) -> ir.Stmt:
    if storage_scope not in ("shared", "shared.dyn", "warp"):
        raise error("bad-call", '`T.gpu_storage_sync` takes "shared" or "warp"')
    return warp_sync() if storage_scope == "warp" else cta_sync()


UNDER_T: dict[str, Callable[..., Any]] = {op.name: _shuffle(op) for op in ops.SHUFFLES.values()}
UNDER_T |= {"atomic_add": atomic_add, "gpu_storage_sync": _storage_sync}
UNDER_T |= dict.fromkeys(("call_extern", "call_pure_extern"), call_extern)


def __getattr__(name: str) -> Any:
    """The rest of `T.cuda`, which other modules define, can be imported from here too."""
    return getattr(registered.get("cuda"), name)
