from tirx import ir
from tirx.ir import Expr, SeqStmt, Stmt
from tirx.ir.classic import BLOCK_AXES, CLASSIC, FROM_SCHEDULE, THREAD_AXES, ThreadLoop, is_launched
from tirx.ir.function import BROKEN
from tirx.ir.node import inherit_location
from tirx.ir.traversal import with_children
from tirx.script.ir_builder.builder import capture
from tirx.script.registry import registered
from tirx.transform.classic.common import classic_pass, is_barrier, with_blocks


@classic_pass
def to_tirx(function: ir.Function) -> ir.Function:
    """Turn each nest of thread loops into a launch. From here on, the program is TIRx."""
    attrs = {
        "tirx.noalias" if key == "tir.noalias" else key: value
        for key, value in function.attrs.items()
        if key not in (CLASSIC, FROM_SCHEDULE, "global_symbol", "target")
    }
    made = function.replace(body=ir.rewrite(_host(function.body), _barrier), attrs=attrs)
    if BROKEN not in attrs:
        ir.verify(made)
    return made


def _barrier(stmt: ir.Node) -> ir.Node:
    return capture(registered["cuda"].cta_sync, stmt.loc)[0] if is_barrier(stmt) else stmt


def _host(block: SeqStmt) -> SeqStmt:
    stmts = [_kernel(s) if is_launched(s) else with_blocks(s, _host) for s in block.seq]
    return with_children(block, stmts)


def _kernel(outermost: Stmt) -> Stmt:
    cuda, body = registered["cuda"], SeqStmt((outermost,))
    extents: dict[str, Expr] = {}
    binds = []
    while len(body.seq) == 1 and isinstance(loop := body.seq[0], ThreadLoop):
        index = (cuda.block_idx if loop.thread in BLOCK_AXES else cuda.thread_idx)(loop.thread[-1])
        binds.append(inherit_location(ir.Bind(loop.var, loop.var.dtype(index)), loop.loc))
        extents[loop.thread], body = loop.end, loop.body
    grid, block = (
        tuple(extents.get(axis, ir.as_expr(1)) for axis in axes)
        for axes in (BLOCK_AXES, THREAD_AXES)
    )
    region = ir.DeviceEntry(ir.LaunchConfig(grid, block), SeqStmt((*binds, body)))
    return inherit_location(region, outermost.loc)
