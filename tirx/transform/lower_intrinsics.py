from collections.abc import Callable

from tirx import ir
from tirx.analysis import rewrite_exprs
from tirx.arith import Facts
from tirx.ir import FLOAT32, Call, Expr, Op, ops
from tirx.transform.base import function_pass

# A rule uses each argument once. It is given the launch if the call is in a kernel.
Lowering = Callable[[Call, ir.LaunchConfig | None], Expr]

_lowerings: dict[Op, Lowering] = {}


def lowering(op: Op) -> Callable[[Lowering], Lowering]:
    """Register how to write `op` in simpler operators."""
    return lambda rule: _lowerings.setdefault(op, rule)


@function_pass
def lower_intrinsics(function: ir.Function) -> ir.Function:
    """Write the operators that the target lacks in terms of those that it has."""
    if any(call.op in _lowerings or _is_on_halves(call) for call in ir.find(function, Call)):
        return rewrite_exprs(function, _rule, Call)
    return function


def _rule(call: Expr, facts: Facts) -> Expr:
    if not isinstance(call, Call):
        return call
    if _is_on_halves(call):
        args = tuple(_single(arg) if arg.dtype.is_float else arg for arg in call.args)
        wide = call.replace(args=args, ty=args[0].dtype if call.dtype.is_float else call.ty)
        return ir.convert(_rule(wide, facts), call.ty)
    return _lowerings[call.op](call, facts.launch) if call.op in _lowerings else call


def _is_on_halves(call: Call) -> bool:
    return call.op in ops.FLOAT_FUNCTIONS and call.args[0].dtype.bits == 16


def _single(value: Expr) -> Expr:
    return ir.convert(value, FLOAT32.with_lanes(value.dtype.lanes))


@lowering(ops.UNARY_MATH["sigmoid"])
def _sigmoid(call: Call, launch: ir.LaunchConfig | None) -> Expr:
    return 1 / (1 + call.replace(op=ops.UNARY_MATH["exp"], args=(-call.args[0],)))
