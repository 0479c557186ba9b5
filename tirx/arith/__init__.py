"""Integer reasoning. It is exact for wrapping arithmetic: it never assumes there is no overflow."""

from tirx.arith.constants import evaluate
from tirx.arith.facts import Facts
from tirx.arith.numbering import Numbering
from tirx.arith.simplify import simplify

__all__ = ["Facts", "Numbering", "evaluate", "simplify"]
