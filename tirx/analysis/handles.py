"""The pointer parameters that are the driver's streams and events, and lead to no memory."""

from tirx import ir
from tirx.analysis.accesses import pointer_base
from tirx.ir.launch_options import FIELDS


def handles_of(function: ir.Function) -> set[ir.Var]:
    if not (pointers := set(function.pointers)):
        return set()
    bound = {stmt.var: stmt.value for stmt in ir.find(function, ir.Bind)}
    found = set()
    for launch in ir.find(function, ir.LaunchConfig):
        for value in (each for name, each in launch.options.items() if FIELDS[name].is_handle):
            while (base := pointer_base(value)) in bound:
                value = bound[base]
            found.add(base)
    return found & pointers
