"""Blocks, with their axes, conditions and initialisers."""

from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import error
from tirx.ir import classic
from tirx.ir.operators import as_condition, as_indices
from tirx.script.ir_builder import frames
from tirx.script.ir_builder.builder import (
    Frame,
    current_builder,
    current_frame,
    emit,
)
from tirx.script.ir_builder.classic.buffers import region_bounds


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
        regions(*part) if isinstance(part, list | tuple) else region_bounds(part)


def _axis(kind: str) -> Any:
    def axis(dom: Any, binding: Any, dtype: Any = None) -> ir.Var:
        _in_block(f"axis.{kind}")
        if isinstance(dom, tuple | list) and len(dom) != 2:
            raise error("bad-call", "an axis has an extent, or a `(begin, end)` pair")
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
