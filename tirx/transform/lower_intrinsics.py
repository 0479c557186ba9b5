from collections.abc import Callable
from typing import Any, cast

from tirx import ir
from tirx.analysis import rewrite_with_facts
from tirx.arith import Facts
from tirx.ir import FLOAT32, Call, Effect, Expr, Op, ops
from tirx.ir.node import inherit_location
from tirx.transform.base import function_pass

# A rule uses each argument once. It is given the launch if the call is in a kernel. If it makes a
# collective of an operator with no arguments, that runs once, where every thread starts.
Lowering = Callable[[Call, ir.LaunchConfig | None], Expr]

_lowerings: dict[Op, Lowering] = {}


def lowering(op: Op) -> Callable[[Lowering], Lowering]:
    """Register how to write `op` in simpler operators."""
    return lambda rule: _lowerings.setdefault(op, rule)


@function_pass
def lower_intrinsics(function: ir.Function) -> ir.Function:
    """Write the operators that the target lacks in terms of those that it has."""
    if not any(call.op in _lowerings or _is_on_halves(call) for call in ir.find(function, Call)):
        return function
    at_start: dict[Op, ir.Bind] = {}

    def part(node: Expr, facts: Facts) -> Expr:
        new = _rule(node, facts)
        if not isinstance(node, Call) or node.args or not new.effects & ~node.effects & Effect.SYNC:
            return new
        var = ir.Var(node.op.name.rpartition(".")[2], node.ty)
        return at_start.setdefault(node.op, inherit_location(ir.Bind(var, new), node.loc)).var

    def started(kernel: Any, facts: object = None) -> Any:
        if not at_start or not isinstance(kernel, ir.DeviceEntry | ir.Function):
            return kernel
        binds = [at_start.pop(op) for op in list(at_start)]
        return kernel.replace(body=kernel.body.replace(seq=(*binds, kernel.body)))

    def whole(expr: Expr, facts: Facts) -> Expr:
        return ir.rewrite(expr, lambda node: part(node, facts), Call)

    done = rewrite_with_facts(function, expr=whole, stmt=started, only=Call)
    return cast(ir.Function, started(done))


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
