"""TVMScript: `from tirx.script import tirx as T`."""

from tirx.script import tirx
from tirx.script.strings import from_source

__all__ = ["from_source", "tirx"]
