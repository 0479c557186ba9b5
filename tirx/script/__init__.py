"""TVMScript: `from tirx.script import tirx as T`."""

from tirx.script import ir, tir, tirx
from tirx.script.ir_builder.calls import operator
from tirx.script.parser.entry import builder_program, ir_module
from tirx.script.strings import from_source

__all__ = ["builder_program", "from_source", "ir", "ir_module", "operator", "tir", "tirx"]
