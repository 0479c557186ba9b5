"""The parser's hooks that differ from TIRx's."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from types import SimpleNamespace
from typing import Any, cast

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.ir import classic
from tirx.ir.node import set_field
from tirx.script.ir_builder import control, frames
from tirx.script.ir_builder import parser_protocol as protocol
from tirx.script.ir_builder.builder import (
    current_builder,
    report,
)
from tirx.script.ir_builder.classic.buffers import Allocation, Handle, handle
from tirx.script.ir_builder.classic.threads import ThreadLaunch

VARIANT = "classic"
UNCHECKED = "classic_unchecked"  # for `check_well_formed=False`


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
    IS_CHECKED = True

    def __init__(self, private: bool = False) -> None:
        super().__init__()  # a private function lacks only a symbol, and can still be run
        self.attrs[classic.CLASSIC] = True
        self.undefined: list[ir.Tensor] = []  # buffers with no storage, as `T.realize` takes

    def finish(self, body: ir.SeqStmt) -> None:
        recovery = current_builder().recovery
        for param in (each for each in self.params if each.ty is ir.VOID):
            if recovery and recovery.failures:  # its match may be what failed
                recovery.has_signature = False
            else:
                message = f"a handle with no buffer, as `{param}` is, is not supported"
                report(error("not-supported", message, param.loc, help="use `T.match_buffer`"))
        function = ir.Function("", tuple(self.params), body)
        unbound = set(ir.free_vars(function)) - set(function.dynamic_vars)
        if unbound and recovery and recovery.failures:  # what failed may have given them values
            recovery.has_signature = False
        elif unbound and not self.IS_CHECKED:
            names = ", ".join(sorted(f"`{var}`" for var in unbound))
            raise error("not-supported", f"leaving {names} undefined is not supported", self.loc)
        else:
            for buffer in (each for each in self.undefined if each in unbound):
                hint = "allocate with `T.alloc_buffer`"
                raise error("bad-call", "this is only a type", buffer.loc, help=hint)
        super().finish(body)


class _UncheckedFrame(_FunctionFrame):
    IS_CHECKED = False


def _arg(name: str, annotation: Any) -> Any:
    if annotation is not handle:
        return protocol.arg_(name, annotation)
    params = frames.function_frame().params
    params.append(ir.Var(name, ir.VOID))
    return protocol.constant_(name, Handle(len(params) - 1))


def _emit(value: Any) -> Any:
    if not isinstance(value, ThreadLaunch):
        return protocol.emit_(value)
    value.closes_with_parent = True
    return value.__enter__()


class _GridFrame(frames.ForFrame):
    """`for index in T.grid(m, n)` gives the variables as one tuple."""

    name = ""

    def __enter__(self) -> Any:
        return protocol.constant_(self.name, super().__enter__())


def _for(iterable: Any, names: str | tuple[str, ...]) -> frames.ForFrame:
    if not (isinstance(names, str) and len(getattr(iterable, "ranges", ())) > 1):
        return protocol.for_(iterable, names)
    grid = _GridFrame(iterable.ranges, iterable.kind)
    grid.name = names
    return protocol.for_(grid, tuple(f"{names}_{at}" for at in range(len(grid.ranges))))


def _bind(value: Any, name: str) -> Any:
    if isinstance(value, Allocation):
        set_field(value.tensor, "name", value.tensor.name or name)
        return protocol.constant_(name, value.tensor.data)
    if isinstance(value, ir.TensorType):
        value = ir.Tensor("", value, loc=value.loc)
        cast(_FunctionFrame, frames.function_frame()).undefined.append(value)
    return protocol.bind_(_emit(value) if isinstance(value, ThreadLaunch) else value, name)


def _declare(annotation: Any, *value: Any, name: str) -> Any:
    """Nothing is mutable here: `x: T.int32 = 0` is a binding."""
    if not value:
        raise error("type-mismatch", f"`{name}` needs a value")
    if isinstance(annotation, ir.DType) and not isinstance(value[0], ThreadLaunch):
        return protocol.declare_(protocol.Let(annotation), *value, name=name)
    return _bind(value[0], name)


_HOOKS = {"arg_": _arg, "emit_": _emit, "bind_": _bind, "declare_": _declare, "for_": _for}
protocol.register(VARIANT, SimpleNamespace(function_=_FunctionFrame, **_HOOKS))
protocol.register(UNCHECKED, SimpleNamespace(function_=_UncheckedFrame, **_HOOKS))
