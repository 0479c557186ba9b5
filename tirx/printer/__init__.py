"""Prints IR as TVMScript that parses back, and records where each node went."""

from tirx.printer.document import Printed, Span
from tirx.printer.highlight import as_html, show
from tirx.printer.statements import print_node

__all__ = ["Printed", "Span", "as_html", "print_node", "show"]
