"""Prints IR as TVMScript that parses back, and records where each node went."""

from tirx import ir
from tirx.ir import classic
from tirx.ir.traversal import deep_recursion, few_collections
from tirx.printer.classic import ClassicPrinter
from tirx.printer.document import Printed, Span
from tirx.printer.highlight import as_html, show
from tirx.printer.statements import Printer

__all__ = ["Printed", "Span", "as_html", "print_node", "show"]


def print_node(node: ir.Node) -> Printed:
    printer = ClassicPrinter() if _is_classic(node) else Printer()
    with deep_recursion(), few_collections():
        printer.any(node)
    return printer.out


def _is_classic(node: ir.Node) -> bool:
    if isinstance(node, ir.Function | ir.IRModule):
        return any(classic.CLASSIC in each.attrs for each in getattr(node, "functions", [node]))
    parts = ir.statements(node) if isinstance(node, ir.Stmt) else ()
    return any(type(part).__module__ == classic.__name__ for part in parts)
