"""The builder for classic TVMScript: buffers, blocks, threads, and the hooks that differ."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from tirx import ir
from tirx.arith import evaluate, simplify
from tirx.diagnostics import TirxError, error, nearest
from tirx.ir import classic
from tirx.ir.expr import Region, access_type
from tirx.ir.layout import strided
from tirx.ir.node import set_field
from tirx.ir.operators import as_condition, as_indices
from tirx.script.ir_builder import control, frames, storage
from tirx.script.ir_builder import parser_protocol as protocol
from tirx.script.ir_builder.builder import (
    Frame,
    current_builder,
    current_frame,
    emit,
    perform,
    report,
)
from tirx.script.ir_builder.scopes import Scope

VARIANT = "classic"


def _type(
    shape: Any,
    dtype: Any = "float32",
    *,
    strides: Any = None,
    scope: str = "global",
    align: int = 0,
    buffer_type: str = "",
    elem_offset: Any = None,
    offset_factor: int = 0,
    axis_separators: Any = None,
) -> ir.TensorType:
    if str(scope).startswith(("warp", "wmma", "m16n8k8")):
        raise error("not-supported", f"buffers in `{scope}` memory are not supported")
    if elem_offset is not None and evaluate(ir.as_expr(elem_offset), {}) != 0:
        raise error("not-supported", "`elem_offset` is not supported")
    if buffer_type not in ("", "default", "auto", "auto_broadcast"):
        raise error("bad-call", f'`buffer_type` is "default" or "auto", not `{buffer_type}`')
    ty = storage.with_known_sizes(storage.Tensor(shape, dtype, scope or "global", align))
    is_auto = buffer_type.startswith("auto")
    if not (strides := list(strides or ["stride"] * len(ty.shape) * is_auto)):
        return ty
    if len(strides) != len(ty.shape):
        raise error("rank-mismatch", f"there are {len(strides)} strides for {len(ty.shape)} axes")
    steps = as_indices([ir.Var(s, ir.INT32) if isinstance(s, str) else s for s in strides])
    for step in (each for each in steps if isinstance(each, ir.Var) and not each.name):
        set_field(step, "name", "stride")
    return ty.replace(layout=strided(ty.shape, steps, broadcasts=is_auto))


class _Buffer:
    """The type of a buffer: `T.Buffer(shape, dtype)` or `T.Buffer[shape, dtype]`.

    With `data=`, it declares another name for that storage.
    """

    def __call__(self, shape: Any, dtype: Any = "float32", data: Any = None, **options: Any) -> Any:
        if data is None:
            return _type(shape, dtype, **options)
        return decl_buffer(shape, dtype, data, **options)

    def __getitem__(self, key: Any) -> ir.TensorType:
        parts = key if isinstance(key, tuple) else (key,)
        if isinstance(parts[0], tuple | list) or (len(parts) == 2 and isinstance(parts[1], str)):
            return _type(*parts)
        return _type(parts)


Buffer = _Buffer()


def handle(dtype: Any = None, storage_scope: str = "global") -> Any:
    """A parameter that `T.match_buffer` gives a shape and a type."""
    return handle


@dataclass(eq=False)
class Handle:
    position: int  # among the parameters


def match_buffer(source: Any, shape: Any = None, dtype: Any = None, **options: Any) -> ir.Tensor:
    """The buffer behind a `T.handle` parameter, or a name for a region of another buffer."""
    if isinstance(source, Region | ir.TensorLoad | ir.Tensor):
        return _match_region(source, shape, dtype)
    params = frames.function_frame().params
    if not isinstance(source, Handle) or shape is None:
        raise error("bad-call", "`T.match_buffer` takes a `T.handle` parameter and a shape")
    if isinstance(earlier := params[source.position], ir.Tensor):
        related = [(earlier.loc, "it is matched here")]
        raise error("bad-call", "a handle is matched only once", related=related)
    params[source.position] = tensor = ir.Tensor("", _type(shape, dtype or "float32", **options))
    return tensor


def _bounds(part: Any) -> tuple[ir.Tensor, list[tuple[ir.Expr, ir.Expr]]]:
    """A region's buffer, and its start and extent along each axis."""
    tensor = getattr(part, "tensor", part)
    if not isinstance(tensor, ir.Tensor):
        raise error("type-mismatch", "a region of a buffer is needed here, such as `A[i, 0:4]`")
    whole = (slice(None),) * len(tensor.shape)
    key = part.key if isinstance(part, Region) else getattr(part, "indices", whole)
    starts = as_indices(
        [(0 if k.start is None else k.start) if isinstance(k, slice) else k for k in key]
    )
    access_type(tensor, starts, None)
    stops = (
        (size if k.stop is None else k.stop) if isinstance(k, slice) else start + 1
        for k, start, size in zip(key, starts, tensor.shape, strict=True)
    )
    return tensor, [(a, simplify(b - a)) for a, b in zip(starts, stops, strict=True)]


def _match_region(part: Any, shape: Any, dtype: Any) -> ir.Tensor:
    source, bounds = _bounds(part)
    starts, extents = zip(*bounds, strict=True) if bounds else ((), ())
    ty = storage.Tensor(extents if shape is None else shape, dtype or source.dtype, source.scope)
    if ty.element is not source.dtype:
        raise error("type-mismatch", f"`{source}` holds {source.dtype}, not {ty.element}")
    padded = [*[ir.as_expr(1)] * (len(extents) - len(ty.shape)), *ty.shape]
    gaps = (evaluate(simplify(a - b), {}) for a, b in zip(padded, extents, strict=False))
    if len(padded) != len(extents) or any(gaps):
        message = f"the region's shape is {list(extents)}, not {list(ty.shape)}"
        raise error("rank-mismatch", message)
    return emit(classic.MatchRegion(ir.Tensor("", ty), source, starts)).tensor


def alloc_buffer(shape: Any, dtype: Any = "float32", **options: Any) -> ir.Tensor:
    """New storage, of the full shape. Only the part that is in use at one time is kept."""
    return storage.alloc_tensor(ty_args=[_type(shape, dtype, **options)])


def decl_buffer(shape: Any, dtype: Any = "float32", data: Any = None, **options: Any) -> ir.Tensor:
    """Another name for the storage at `data`; without it, new storage."""
    if data is None:
        return alloc_buffer(shape, dtype, **options)
    if isinstance(data, Handle):
        return match_buffer(data, shape, dtype, **options)
    pointer = ir.as_expr(data.tensor.data if isinstance(data, Allocation) else data)
    options |= {"buffer_type": "", "scope": getattr(pointer.ty, "scope", "global")}
    return storage.decl_tensor(pointer, ty_args=[_type(shape, dtype, **options)])


@dataclass(eq=False)
class Allocation:
    tensor: ir.Tensor

    def __enter__(self) -> "Allocation":
        return self

    def __exit__(self, *_: object) -> None:
        pass


def allocate(
    extents: Any, dtype: Any, scope: str = "global", condition: Any = None, annotations: Any = None
) -> Allocation:
    """Storage for `T.Buffer(..., data=)`."""
    return Allocation(alloc_buffer(extents, dtype, scope=scope))


class _BlockFrame(Frame):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def finish(self, body: ir.SeqStmt) -> None:
        emit(classic.Block(self.name, body, loc=self.loc))


class _InitFrame(Frame):
    def finish(self, body: ir.SeqStmt) -> None:
        emit(classic.Init(body, loc=self.loc))


def block(name: str = "", no_realize: bool = False) -> Frame:
    """One computation, at the point that its axes name."""
    return _BlockFrame(str(name))


def _in_block(what: str) -> None:
    recovery = current_builder().recovery
    if not isinstance(current_frame(), _BlockFrame) and not (recovery and recovery.lost_a_region):
        raise error("bad-call", f"`T.{what}` goes directly under `with T.block(...):`")


def init() -> Frame:
    """What a block does first, when all of its reduction axes are at their beginning."""
    _in_block("init")
    return _InitFrame()


def where(condition: Any) -> None:
    """The block runs only where this holds."""
    _in_block("where")
    emit(classic.Where(as_condition(condition)))


def regions(*parts: Any) -> None:
    """What a block reads or writes. It is worked out from the block, so it may be left out."""
    for part in parts:
        regions(*part) if isinstance(part, list | tuple) else _bounds(part)


def _axis(kind: str) -> Any:
    def axis(dom: Any, binding: Any, dtype: Any = None) -> ir.Var:
        _in_block(f"axis.{kind}")
        begin, end = as_indices(dom if isinstance(dom, tuple | list) else (0, dom))
        (value,) = as_indices((binding,))
        if not all(each.dtype.is_int for each in (begin, end, value)):
            raise error("type-mismatch", "a block's axis and its extent are integers")
        begin = ir.as_expr(0) if evaluate(begin, {}) == 0 else begin
        return emit(classic.BlockAxis(ir.Var("", value.ty), value, begin, end, kind)).var

    axis.__name__ = axis.__qualname__ = kind
    axis.__doc__ = f"A {kind} axis of the block: its extent, and its value here."
    return axis


AXES = {kind: _axis(kind) for kind in ("spatial", "reduce", "scan", "opaque")}


def remap(kinds: str, bindings: Any, dtype: Any = None) -> Any:
    """An axis for each loop variable: `S` is spatial, and `R` a reduction."""
    bindings = list(bindings) if isinstance(bindings, list | tuple) else [bindings]
    if not isinstance(kinds, str) or set(kinds) - {"S", "R"} or len(kinds) != len(bindings):
        message = f"{len(bindings)} variables need {len(bindings)} letters, each `S` or `R`"
        raise error("bad-call", f"{message}, not `{kinds}`")
    loops = (frame for frame in current_builder().frames if isinstance(frame, frames.ForFrame))
    ranges = {var: at[:2] for loop in loops for var, at in zip(loop.vars, loop.ranges, strict=True)}
    for stray in (each for each in bindings if not isinstance(each, ir.Var) or each not in ranges):
        hint = "write `T.axis.spatial(extent, value)`"
        raise error("bad-call", f"`{stray}` is not the variable of a loop", help=hint)
    axes = [
        AXES["spatial" if kind == "S" else "reduce"](ranges[var], var)
        for kind, var in zip(kinds, bindings, strict=True)
    ]
    return axes[0] if len(axes) == 1 else axes


def thread_name(name: object) -> str:
    known = (*classic.BLOCK_AXES, *classic.THREAD_AXES, *classic.VIRTUAL_AXES)
    if name not in known:
        hint = nearest(str(name), known) or 'one is "threadIdx.x"'
        raise error("bad-call", f"`{name}` is not a thread axis", help=hint)
    return str(name)


class _ThreadFrame(frames.ForFrame):
    thread = ""

    def loop(self, var: ir.Var, bounds: frames.Range, body: ir.SeqStmt) -> ir.For:
        return classic.ThreadLoop(var, *bounds, body, thread=self.thread, loc=self.loc)


def thread_binding(
    start: Any, stop: Any = None, thread: Any = None, *, annotations: Any = None
) -> frames.ForFrame:
    """A loop whose iterations are the GPU's blocks or threads, such as `thread="threadIdx.x"`."""
    if isinstance(stop, str):
        stop, thread = None, stop
    frame = _ThreadFrame(control.serial(start, stop).ranges, ir.ForKind.SERIAL)
    frame.thread = thread_name(thread)
    return frame


class _EnvThread(ir.Var):
    __slots__ = ("thread",)


def env_thread(thread_tag: str, dtype: Any = "int32") -> ir.Var:
    """A variable for `T.launch_thread` to give its values."""
    var = _EnvThread("", ir.as_dtype(dtype))
    set_field(var, "thread", thread_name(thread_tag))
    return var


class _Launch(_ThreadFrame):
    SCOPE = Scope  # type: ignore[assignment]  # no thread runs the body twice
    declared: ir.Var | None = None

    def __enter__(self) -> Any:
        var = super().__enter__()
        set_field(var, "name", "" if self.declared is None else self.declared.name)
        return var

    def loop(self, var: ir.Var, bounds: frames.Range, body: ir.SeqStmt) -> ir.For:
        if self.declared is not None:
            body = ir.substitute(body, {self.declared: var})
        return super().loop(var, bounds, body)


def launch_thread(thread: Any, extent: Any) -> Frame:
    """As `T.thread_binding`: a `with` block, or as a statement the rest of the enclosing block."""
    is_declared = isinstance(thread, _EnvThread)
    ranges = control.serial(extent, dtype=thread.dtype if is_declared else None).ranges
    frame = _Launch(ranges, ir.ForKind.SERIAL)
    frame.thread = thread.thread if is_declared else thread_name(thread)
    frame.declared = thread if is_declared else None
    return frame


def tvm_storage_sync(scope: str = "shared") -> ir.Stmt:
    """Wait for every thread of the block."""
    if scope not in ("shared", "shared.dyn", "warp"):
        raise error("not-supported", f"a barrier for `{scope}` memory is not supported")
    return perform(ir.Call(classic.STORAGE_SYNC, (ir.StringImm("shared"),), ir.VOID))


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Set attributes of the function. Only `tir.noalias` means something to this compiler."""
    if not isinstance(attrs, Mapping):
        control.func_attr(attrs)
    for key, value in attrs.items():
        with suppress(TirxError):
            control.func_attr({key: value} if key != "target" else {})


def hint(*args: Any, **options: Any) -> AbstractContextManager[None]:
    """A note for another compiler's passes, which changes no result."""
    if "thread_extent" in [arg for arg in args if isinstance(arg, str)]:
        raise error("not-supported", "this is not supported", help="use `T.launch_thread`")
    return nullcontext()


class _FunctionFrame(frames.FunctionFrame):
    def __init__(self, private: bool = False) -> None:
        super().__init__()  # a private function lacks only a symbol, and can still be run
        self.attrs[classic.CLASSIC] = True

    def finish(self, body: ir.SeqStmt) -> None:
        recovery = current_builder().recovery
        for param in (each for each in self.params if each.ty is ir.VOID):
            if recovery and recovery.failures:  # its match may be what failed
                recovery.has_signature = False
            else:
                message = f"the handle `{param}` is never given to `T.match_buffer`"
                report(error("type-mismatch", message, param.loc))
        super().finish(body)


def _arg(name: str, annotation: Any) -> Any:
    if annotation is not handle:
        return protocol.arg_(name, annotation)
    params = frames.function_frame().params
    params.append(ir.Var(name, ir.VOID))
    return protocol.constant_(name, Handle(len(params) - 1))


def _emit(value: Any) -> Any:
    if not isinstance(value, _Launch):
        return protocol.emit_(value)
    value.closes_with_parent = True
    return value.__enter__()


def _bind(value: Any, name: str) -> Any:
    if isinstance(value, Allocation):
        set_field(value.tensor, "name", value.tensor.name or name)
        return protocol.constant_(name, value.tensor.data)
    if isinstance(value, ir.TensorType):
        raise error("bad-call", "this is only a type", help="allocate with `T.alloc_buffer`")
    return protocol.bind_(_emit(value) if isinstance(value, _Launch) else value, name)


def _declare(annotation: Any, *value: Any, name: str) -> Any:
    """Nothing is mutable here: `x: T.int32 = 0` is a binding."""
    if not value:
        raise error("type-mismatch", f"`{name}` needs a value")
    if isinstance(annotation, ir.DType) and not isinstance(value[0], _Launch):
        return protocol.declare_(protocol.Let(annotation), *value, name=name)
    return _bind(value[0], name)


protocol.register(
    VARIANT,
    SimpleNamespace(
        function_=_FunctionFrame, arg_=_arg, emit_=_emit, bind_=_bind, declare_=_declare
    ),
)
