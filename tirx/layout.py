"""Layouts, which are also under `T`."""

from tirx.ir import Layout
from tirx.script.ir_builder.layouts import Axis, ComposeLayout, R, S, TileLayout

__all__ = ["Axis", "ComposeLayout", "Layout", "R", "S", "TileLayout"]
