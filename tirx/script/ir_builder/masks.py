"""Loads and stores of some lanes of a vector. The others touch no memory."""

from collections.abc import Callable
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.ir.expr import access_type, number_type
from tirx.ir.node import set_field
from tirx.ir.operators import as_indices, binary
from tirx.script.ir_builder import frames
from tirx.script.ir_builder.arithmetic import Ramp
from tirx.script.ir_builder.builder import named
from tirx.script.ir_builder.control import unroll
from tirx.script.ir_builder.storage import alloc_local, assign


def get_active_lane_mask(base: Any, limit: Any, *, ty: Any) -> ir.Expr:
    """True in each lane `i` of the type `ty` for which `base + i < limit`."""
    return binary(ir.LT, Ramp(base, 1, ir.as_dtype(ty).lanes), limit)


def _lanes_of(vector: ir.Expr, name: str) -> Callable[[ir.Expr], ir.Expr]:
    """A ramp and a comparison of one stay arithmetic, so that the checker can see the guard."""
    match vector:
        case _ if vector.dtype.lanes == 1:
            held = named(name, vector) if vector.effects else vector
            return lambda lane: held
        case ir.Broadcast():
            return _lanes_of(vector.value, name)
        case ir.Ramp() | ir.Compare():
            first, second = (_lanes_of(part, name) for part in vector.under)
            if isinstance(vector, ir.Compare):
                return lambda lane: type(vector)(first(lane), second(lane))
            return lambda lane: first(lane) + lane * second(lane)
    array = _array(name, vector)
    return lambda lane: array[lane]


def _array(name: str, vector: ir.Expr) -> ir.Tensor:
    array = alloc_local((vector.dtype.lanes,), vector.dtype.element)
    set_field(array, "name", name)
    assign(array[Ramp(0, 1, vector.dtype.lanes)], vector)
    return array


def _each_chosen(
    tensor: Any, args: tuple[Any, ...], move: Callable[[ir.Expr, ir.TensorLoad], object]
) -> None:
    """`args` are the indices, and then the mask."""
    *indices, mask = as_indices(args)
    if number_type(mask, None) is not ir.BOOL.with_lanes(lanes := _type_at(tensor, args).lanes):
        raise error("type-mismatch", f"the mask of {lanes} lanes is boolx{lanes}, not {mask.dtype}")
    is_chosen, at = _lanes_of(mask, "mask"), [_lanes_of(each, "index") for each in indices]
    with unroll(lanes) as lane, frames.IfFrame(is_chosen(lane)), frames.CaseFrame(True):
        move(lane, tensor[tuple(index(lane) for index in at)])


def _type_at(tensor: Any, args: tuple[Any, ...]) -> ir.DType:
    if not isinstance(tensor, ir.Tensor) or len(args) < 2:
        raise error("bad-call", "a masked access takes a tensor, its indices and then a mask")
    ty = access_type(tensor, as_indices(args[:-1]), None)
    if ty.lanes == tensor.dtype.lanes:
        raise error("type-mismatch", "the last index of a masked access is a vector, as a ramp is")
    return ty


def masked_load(tensor: Any, *args: Any, ty: Any = None) -> ir.Expr:
    """A vector, given its indices and then a mask. The lanes that are not loaded are zero."""
    if (loaded := _type_at(tensor, args)) is not ir.as_dtype(ty or loaded):
        raise error("type-mismatch", f"this loads a {loaded}, not a {ty}")
    array = _array(f"{tensor.name}_lanes", ir.const(0, loaded))
    _each_chosen(tensor, args, lambda lane, element: assign(array[lane], element))
    return array[Ramp(0, 1, loaded.lanes)]


def masked_store(tensor: Any, value: Any, *args: Any) -> ir.Stmt:
    """Store the lanes of `value` that the mask chooses. It comes after the indices."""
    array = _array("stored", ir.convert(value, _type_at(tensor, args)))
    _each_chosen(tensor, args, lambda lane, element: assign(element, array[lane]))
    return ir.SeqStmt()
