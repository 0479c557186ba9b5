"""`from tirx.script import ir as I`, for `@I.ir_module`."""

from tirx.script.parser.entry import ir_module

__all__ = ["ir_module"]
