from tirx import ir
from tirx.analysis import rewrite_exprs
from tirx.arith import Facts
from tirx.transform.base import function_pass


@function_pass
def lower_division(function: ir.Function) -> ir.Function:
    """Replace flooring `//` and `%` by shifts, masks or C's division where they agree."""
    return rewrite_exprs(function, _rule, ir.FloorDiv | ir.FloorMod)


def _rule(expr: ir.Expr, facts: Facts) -> ir.Expr:
    if not isinstance(expr, (ir.FloorDiv, ir.FloorMod)) or expr.ty.lanes > 1:
        return expr
    a, b, divides = expr.a, expr.b, isinstance(expr, ir.FloorDiv)
    if isinstance(b, ir.IntImm) and b.value > 0 and b.value.bit_count() == 1:
        return a >> (b.value.bit_length() - 1) if divides else a & (b.value - 1)
    if facts.non_negative(a) and facts.non_negative(b):
        return ir.Div(a, b) if divides else ir.Mod(a, b)
    return expr
