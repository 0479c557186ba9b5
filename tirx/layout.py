"""Layouts, which are also under `T`."""

from tirx.ir import Layout
from tirx.script.ir_builder.layouts import Axis, ComposeLayout, R, S, TileLayout
from tirx.script.ir_builder.layouts import Digit as Iter

__all__ = ["Axis", "ComposeLayout", "Iter", "Layout", "R", "S", "TileLayout", "m"]

m = Axis.get("m")  # memory, which a stride with no axis steps along
