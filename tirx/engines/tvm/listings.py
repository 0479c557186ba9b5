"""TVM's IR and generated code as text, with the source line that each line came from."""

import re
import sys
from collections import Counter
from difflib import SequenceMatcher
from itertools import pairwise

from tirx.diagnostics import Location
from tirx.engines.tvm import nodes
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.nodes import Node
from tirx.printer import Printed

_COMMENT = re.compile(r"\s*# @(\d+)$")
_MARKER = re.compile(r"\s*tirx_origin_(\d+)\(\);")
_STRUCTURE = ("SeqStmt", "AttrStmt", "RegionStmt")


def script(engine: TvmEngine, module: Node) -> Printed:
    """Its printer can put a comment on each statement, which is how lines get their origins."""
    statements = nodes.find(module, engine.statement_class)
    # It refuses two comments on one line, as on an allocation and the store that starts it off.
    merged = {
        first
        for first, second in pairwise(statements)
        if nodes.kind(second) == "TensorStore" and nodes.declared_tensor(first) is not None
    }
    once = (stmt for stmt, count in Counter(statements).items() if count == 1)
    noted = [s for s in once if nodes.kind(s) not in _STRUCTURE and s not in merged]
    try:
        text = module.script(obj_to_annotate={stmt: f"@{at}" for at, stmt in enumerate(noted)})
    except ValueError:  # it has merged some others
        noted = [s for s in noted if nodes.kind(s) in ("TensorStore", "Evaluate")]
        text = module.script(obj_to_annotate={stmt: f"@{at}" for at, stmt in enumerate(noted)})
    printed, origin = Printed([], [], []), None
    for line in text.split("\n"):
        if (mark := _COMMENT.search(line)) and int(mark[1]) < len(noted):
            origin, line = nodes.origin(noted[int(mark[1])]), line[: mark.start()]
            if not line:  # the comment is above a compound statement
                continue
        printed.lines.append(line)
        printed.origins.append(origin)
        origin = None
    return printed


def generated(engine: TvmEngine, shipped: str, last: Node, target: Node) -> Printed:
    """`shipped`, which TVM generated from the module `last`.

    The origins come from generating code again with a marker before each statement. No pass runs
    after that, so the markers change next to nothing else.
    """
    marked, places = _with_markers(engine, last)
    generate = sys.modules["tvm_ffi"].get_global_func(f"target.build.{target.kind.name}")
    lines, origins = list[str](), list[Location | None]()
    origin = None
    for line in generate(marked, target).inspect_source().split("\n"):
        if mark := _MARKER.fullmatch(line):
            origin = places[int(mark[1])]
            continue
        origin = origin if line.startswith(" ") else None
        lines.append(line.strip())
        origins.append(None if line.lstrip().startswith("}") else origin)
    printed = plain(shipped)
    wanted = [line.strip() for line in shipped.split("\n")]
    blocks = [(0, 0, len(printed.lines))]
    if wanted != lines:
        blocks = list(SequenceMatcher(None, wanted, lines).get_matching_blocks())
    for to, start, size in blocks:
        printed.origins[to : to + size] = origins[start : start + size]
    del printed.origins[len(printed.lines) :]
    return printed


def plain(text: str) -> Printed:
    lines = text.rstrip("\n").split("\n")
    return Printed(lines, [None] * len(lines), [])


def _with_markers(engine: TvmEngine, module: Node) -> tuple[Node, list[Location | None]]:
    places: list[Location | None] = []
    package, statement = engine.package, engine.statement_class
    sequence = getattr(package.tirx, "SeqStmt", None) or package.ir.SeqStmt

    def mark(stmt: Node) -> Node:
        if nodes.kind(stmt) == "SeqStmt":
            return sequence([part for each in stmt.seq for part in nodes.spliced(each)])
        if not isinstance(stmt, statement) or nodes.kind(stmt) in _STRUCTURE:
            return stmt
        places.append(nodes.origin(stmt))
        return sequence([engine.marker(f"tirx_origin_{len(places) - 1}"), stmt])

    if not hasattr(package.tirx, "stmt_functor"):
        return sys.modules["tvm_ffi"].structural_map(module, (statement, mark)), places
    transform = package.tirx.stmt_functor.ir_transform  # 0.26
    functions = module.functions.items()
    marked = {var: each.with_body(transform(each.body, None, mark)) for var, each in functions}
    return package.IRModule(marked, attrs=module.attrs), places
