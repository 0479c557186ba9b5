"""Names for the buffers that TVM's classes make, such as `tiles.m_idx` or `operands.full`.

TVM leaves most of them unnamed. But the statements that use one say whose member it is.
"""

import re
from collections.abc import Iterable

from tirx.diagnostics.source import source_line
from tirx.engines.tvm import nodes
from tirx.engines.tvm.nodes import Node

_METHOD_CALL = re.compile(r"([A-Za-z_][\w.]*)\.\w+\(")
_BARRIER_CALL = re.compile(r"([A-Za-z_][\w.]*)\.(?:init|wait|arrive)\(")
_MEMBER = re.compile(r"self(\.\w+)\s*=")


def member_names(statements: Iterable[Node], load_class: type) -> dict[Node, str]:
    names: dict[Node, str] = {}
    for stmt in statements:
        if (kind := nodes.kind(stmt)) == "TensorStore":
            buffer = nodes.field(stmt, "buffer", "dest")
            if not (nodes.name_of(buffer) or buffer in names):
                member = _MEMBER.match(nodes.innermost_text(stmt))
                if member and (call := _METHOD_CALL.match(_users_text(stmt))):
                    names[buffer] = call[1] + member[1]
        elif kind == "Evaluate" and (call := _BARRIER_CALL.match(_users_text(stmt))):
            for load in nodes.find(stmt, load_class):
                if _is_barrier(buffer := nodes.field(load, "source", "buffer")):
                    names.setdefault(buffer, call[1])
    return names


def _users_text(stmt: Node) -> str:
    loc = nodes.origin(stmt)
    return source_line(loc.path, loc.line)[loc.column - 1 :] if loc else ""


def _is_barrier(buffer: Node) -> bool:
    name, ty = nodes.name_of(buffer), buffer.ty
    is_member = not name or name.endswith("_buf")
    return is_member and nodes.dtype_name(ty) == "uint64" and "shared" in nodes.scope_of(ty)
