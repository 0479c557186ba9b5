"""The Python API that constructs IR. The parser is a thin layer over it."""

from tirx.script.ir_builder.builder import IRBuilder

__all__ = ["IRBuilder"]
