"""The passes that take classic TVMScript to TIRx. They run before any other."""

from tirx import ir
from tirx.ir.classic import CLASSIC
from tirx.transform.base import Pass
from tirx.transform.classic.insert_barriers import insert_barriers
from tirx.transform.classic.lower_blocks import lower_blocks
from tirx.transform.classic.resolve_aliases import resolve_aliases
from tirx.transform.classic.shrink_buffers import shrink_buffers
from tirx.transform.classic.to_tirx import to_tirx
from tirx.transform.classic.unify_threads import unify_threads


def classic_passes(module: ir.IRModule) -> list[Pass]:
    """Those that `module` needs. Each leaves its own output as it is."""
    if not any(CLASSIC in function.attrs for function in module.functions):
        return []
    return [lower_blocks, resolve_aliases, unify_threads, shrink_buffers, insert_barriers, to_tirx]
