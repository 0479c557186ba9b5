from tirx import ir
from tirx.script.ir_builder.calls import DefinedOp
from tirx.transform.base import function_pass
from tirx.transform.expansion import expand_calls


@function_pass
def expand_operators(function: ir.Function) -> ir.Function:
    """Write out library and extension operators, such as `T.cuda.warp_sum`."""
    return expand_calls(function, lambda op: isinstance(op, DefinedOp), _definition)


def _definition(call: ir.Call) -> tuple[ir.SeqStmt, ir.Expr | None]:
    assert isinstance(call.op, DefinedOp)
    return call.op.expand(call.args)
