"""A compilation as plain data, for an executable that is pickled.

Its modules are kept as TVMScript, so a later version reads them even if the IR's classes change.
"""

from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.diagnostics.location import Steps, from_steps, steps_of
from tirx.driver.lowering import Stage, Trace, as_module
from tirx.ir.node import defined_vars, set_field
from tirx.printer import Printed, print_node
from tirx.script import from_source

VERSION = 1

Written = tuple[str, list[Steps]]  # a module's text, and where each of its lines came from


def require_known(state: dict[str, Any]) -> None:
    if state["version"] != VERSION:
        message = "this executable was pickled by a later TIRx Studio"
        raise error("not-supported", message, help="upgrade, or compile it again")


def written(trace: Trace) -> dict[str, Any]:
    last = trace.stages[-1]
    return {
        "source": listing_written(print_node(trace.program)),
        "last": (last.name, last.summary, listing_written(last.printed)),
    }


def read(state: dict[str, Any]) -> Trace:
    source, (name, summary, last) = _read(*state["source"]), state["last"]
    stages = [
        Stage("source", "The program as written.", source),
        Stage(name, summary, _read(*last)),
    ]
    return Trace(ir.Target.of(state["target"]), stages, source)


def listing_written(printed: Printed) -> Written:
    return printed.text, list(map(steps_of, printed.origins))


def listing_read(text: str, origins: list[Steps]) -> Printed:
    return Printed(text.split("\n"), list(map(from_steps, origins)), [])


def _read(text: str, origins: list[Steps]) -> ir.IRModule:
    module, places = as_module(from_source(text)), list(map(from_steps, origins))
    nodes = list(ir.walk(module))
    for node in {*nodes, *(var for each in nodes for var in defined_vars(each))}:
        if node.loc and node.loc.path.startswith("<script "):
            set_field(node, "loc", places[node.loc.line - 1] or node.loc)
    return module
