"""A stopped kernel's values as text, in trees that open on demand."""

import ast
import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tirx import ir
from tirx.debugger.expressions import evaluate, parse
from tirx.debugger.frames import Frame, Members
from tirx.debugger.storage import Region, Scalar
from tirx.debugger.tiles import TENSOR_MEMORY, Tile
from tirx.diagnostics import TirxError
from tirx.sim.core.values import Values

UNWRITTEN = "unwritten"
_IN_A_ROW, _IN_A_LIST = 32, 256


@dataclass(frozen=True)
class Item:
    name: str
    text: str
    type: str = ""
    children: Callable[[], list["Item"]] | None = None
    value: Any = None  # what it was made from


def number_text(number: Any) -> str:
    """With the fewest digits that tell it from others of its type."""
    number = np.asarray(number)[()]
    return number.tobytes()[::-1].hex() if number.dtype.name.startswith("void") else str(number)


def element_texts(region: Region) -> Values:
    values, is_unwritten = region.read()
    texts = np.array([number_text(each) for each in values.ravel()], object).reshape(values.shape)
    return np.where(is_unwritten, UNWRITTEN, texts)


def text_of(value: Any) -> str:
    """For the first thread."""
    match value:
        case Scalar() if value.is_unset:
            return UNWRITTEN
        case Scalar() if isinstance(value.var.ty, ir.PointerType):
            allocation, offset = value.moment.memory.split(int(value.values[0]))
            return f"&{allocation.describe(offset)}" if allocation.name else hex(value.values[0])
        case Scalar():
            return text_of(value.values)
        case Region() if not value.shape:
            return str(value.mbarrier or element_texts(value).flat[0])
        case Region() if len(value.shape) == 1:
            shown, count = value.unswizzled()[(slice(_IN_A_ROW),)], value.shape[0]
            if count and shown[(0,)].mbarrier:
                return f"{count} mbarriers" if count > 1 else text_of(shown[(0,)])
            return f"[{', '.join(element_texts(shown))}{', ...' * (count > _IN_A_ROW)}]"
        case Region():
            return type_of(value)
        case Members():
            return ", ".join(n for n in value.definitions if n.startswith(f"{value.name}."))
        case np.ndarray() if value.ndim > 1:
            return f"({', '.join(map(number_text, value[:, 0]))})"
        case np.ndarray() | np.generic():
            return number_text(np.asarray(value).flat[0])
        case tuple():
            return f"({', '.join(map(text_of, value[:_IN_A_ROW]))})"
    return reprlib.repr(value)


def type_of(value: Any) -> str:
    if isinstance(value, Scalar):
        return f"{value.var.dtype}{' pointer' * isinstance(value.var.ty, ir.PointerType)}"
    if not isinstance(value, Region):
        return str(getattr(value, "dtype", type(value).__name__))
    if not value.shape:
        return str(value.tile.dtype)
    tile, owner = value.unswizzled().tile, value.allocation.owner
    where = {"": "global memory", "block": "shared memory", "thread": "registers"}[owner]
    if value.allocation.naming:
        where = "tensor memory"
    elif tile.sharers > 1:
        where = (
            f"the registers of {min(tile.sharers, value.moment.launch.geometry.threads)} threads"
        )
    elif tile.swizzle:
        where += f", with its {tile.swizzle_bytes}-byte swizzle undone"
    return f"{tile.dtype}{list(value.shape)} in {where}"


def as_matrix(region: Region, frame: Frame) -> Tile | None:
    """The matrix that a tensor core sees in a plain local array, over several threads."""
    is_plain = region.is_whole and region.allocation.owner == "thread" and not region.tile.iters
    if not is_plain or region.tensor is None:
        return None
    return frame.symbols.accumulators.get(region.tensor)


def item_of(name: str, value: Any, frame: Frame) -> Item:
    item = Item(name, text_of(value), type_of(value), value=value)
    if isinstance(value, Members):
        return replace(item, children=lambda: list(_members(value)))
    if isinstance(value, Region) and value.shape and all(value.shape):
        return replace(item, children=lambda: list(_parts(value, frame)))
    return item


def _members(members: Members) -> Iterator[Item]:
    for name, definition in members.definitions.items():
        if name.startswith(f"{members.name}."):
            yield item_of(name, members.frame.value_of(definition), members.frame)


def _parts(region: Region, frame: Frame) -> Iterator[Item]:
    """Along its first axis, in runs if that is long."""
    if matrix := as_matrix(region, frame):
        yield item_of("as a matrix", region.seen_as(matrix), frame)
    region, count, step = region.unswizzled(), region.shape[0], 1
    first = next(axis for axis in region.index if isinstance(axis, range)).start
    while count > step * _IN_A_LIST:
        step *= _IN_A_LIST
    for at in range(0, count, step):
        if step == 1:
            yield item_of(f"[{first + at}]", region[(at,)], frame)
        else:
            name = f"[{first + at}:{first + min(at + step, count)}]"
            yield item_of(name, region[(slice(at, at + step),)], frame)


def variables(frame: Frame) -> list[Item]:
    """The frame's own names that have a value, and tensor memory once there is any."""
    items = []
    for name in (*frame.names(), TENSOR_MEMORY.name):
        try:
            value = evaluate(parse(name), frame)
        except TirxError:
            continue
        if isinstance(value, Scalar | Region | np.ndarray | np.generic | int | float):
            items.append(item_of(name, value, frame))
    return items


def generated_variables(frame: Frame) -> list[Item]:
    items = []
    for name, definition in frame.generated().items():
        try:
            items.append(item_of(name, frame.value_of(definition), frame))
        except TirxError:
            continue
    return items


def across(node: ast.expr, lanes: list[Frame | None]) -> list[str]:
    """An expression in each lane of a warp. It is empty where that has no value."""
    texts = []
    for frame in lanes:
        try:
            texts.append(text_of(evaluate(node, frame)) if frame else "")
        except TirxError:
            texts.append("")
    return texts


def lanes_item(name: str, texts: list[str]) -> Item:
    is_uniform = len(set(texts)) == 1
    text = f"{texts[0]} in every lane" if is_uniform else " ".join(each or "-" for each in texts)
    children = [Item(f"lane {lane}", each or "has no value") for lane, each in enumerate(texts)]
    return Item(name, text, children=lambda: children)
