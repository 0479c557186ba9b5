"""Loops that are bound to threads, and barriers."""

from typing import Any

from tirx import ir
from tirx.diagnostics import error, nearest
from tirx.ir import classic
from tirx.ir.node import set_field
from tirx.script.ir_builder import control, frames
from tirx.script.ir_builder.builder import (
    Frame,
    perform,
)
from tirx.script.ir_builder.scopes import Scope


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


class ThreadLaunch(_ThreadFrame):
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
    frame = ThreadLaunch(ranges, ir.ForKind.SERIAL)
    frame.thread = thread.thread if is_declared else thread_name(thread)
    frame.declared = thread if is_declared else None
    return frame


def tvm_storage_sync(scope: str = "shared") -> ir.Stmt:
    """Wait for every thread of the block."""
    if scope not in ("shared", "shared.dyn", "warp"):
        raise error("not-supported", f"a barrier for `{scope}` memory is not supported")
    return perform(ir.Call(classic.STORAGE_SYNC, (ir.StringImm("shared"),), ir.VOID))
