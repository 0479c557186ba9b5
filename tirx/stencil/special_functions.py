"""The mathematics that the core language lacks. It is worked out in float64, on any device."""

import math

from tirx import ir
from tirx.ir import FLOAT64, INT32, Expr, SeqStmt
from tirx.ir.operators import select
from tirx.script import tirx as T
from tirx.stencil.formulas import Steps, assigned, formula

# The Taylor series of 1 / gamma(1 + t), as far as float64 needs it for |t| <= 1/2.
_RECIPROCAL_GAMMA = (
    1.0,
    0.5772156649015329,
    -0.6558780715202539,
    -0.04200263503409524,
    0.16653861138229148,
    -0.04219773455554433,
    -0.009621971527876973,
    0.0072189432466631,
    -0.0011651675918590652,
    -0.00021524167411495098,
    0.0001280502823881162,
    -2.013485478078824e-05,
    -1.2504934821426706e-06,
    1.133027231981696e-06,
    -2.056338416977607e-07,
    6.116095104481416e-09,
    5.002007644469223e-09,
    -1.18127457048702e-09,
    1.0434267116911005e-10,
    7.782263439905071e-12,
    -3.696805618642206e-12,
)
_GAMMA_STEPS = 200  # after so many, the result has overflowed or underflowed
_ERFC_TAIL, _ERFC_TERMS, _ERFC_VANISHES = 1.5, 100, 30.0


def _real(value: object) -> Expr:
    return ir.convert(value, FLOAT64)


def _loop(var: ir.Var, begin: object, end: object, step: int, body: ir.Stmt) -> ir.Stmt:
    return ir.For(var, ir.as_expr(begin), ir.as_expr(end), ir.as_expr(step), SeqStmt((body,)))


@formula
def gamma(steps: Steps, given: Expr) -> Expr:
    """From the series, by gamma(x + 1) = x gamma(x). So a factorial is exact while it can be."""
    x = steps.named("x", _real(given))
    nearest = steps.named("nearest", T.round(x))
    t = steps.named("t", select(ir.EQ(nearest, _real(0)), x, x - nearest))  # it keeps -0.0
    series = _real(_RECIPROCAL_GAMMA[-1])
    for coefficient in _RECIPROCAL_GAMMA[-2::-1]:
        series = series * t + _real(coefficient)
    result = steps.mutable("gamma", _real(1) / series)
    limited = T.max(T.min(nearest, _real(_GAMMA_STEPS)), _real(-_GAMMA_STEPS))
    count = steps.named("count", ir.convert(limited, INT32))
    up, down = ir.Var("up", INT32), ir.Var("down", INT32)
    steps.append(_loop(up, 1, count, 1, assigned(result, result * (t + _real(up)))))
    steps.append(_loop(down, 0, 1 - count, 1, assigned(result, result / (t - _real(down)))))
    is_pole = ir.And(x < _real(0), ir.EQ(x, nearest))
    value = select(
        is_pole, _real(math.nan), select(x > _real(_GAMMA_STEPS), _real(math.inf), result)
    )
    return ir.convert(value, given.dtype)


@formula
def erfc(steps: Steps, given: Expr) -> Expr:
    """In the tail `1 - erf(x)` has no digits left, so Laplace's continued fraction is used."""
    x = steps.named("x", _real(given))
    result, tail = steps.mutable("erfc", _real(1) - T.erf(x)), Steps()
    fraction, term = tail.mutable("fraction", x), ir.Var("term", INT32)
    deeper = assigned(fraction, x + _real(0.5) * _real(term) / fraction)
    tail.append(_loop(term, _ERFC_TERMS, 0, -1, deeper))
    square = tail.named("square", x * x)
    decay = T.exp(-square) * (_real(1) - T.fma(x, x, -square))  # with what `square` rounded off
    tail.append(assigned(result, decay / (fraction * _real(math.sqrt(math.pi)))))
    is_in_tail = ir.And(x > _real(_ERFC_TAIL), x < _real(_ERFC_VANISHES))
    steps.append(ir.If(is_in_tail, SeqStmt(tuple(tail)), SeqStmt()))
    return ir.convert(result, given.dtype)


@formula
def cbrt(steps: Steps, given: Expr) -> Expr:
    """1/3 is rounded, so a step of Newton's method follows, which makes a cube's root exact."""
    x = steps.named("x", _real(given))
    root = steps.named("root", T.copysign(T.pow(T.abs(x), _real(1 / 3)), x))
    better = root + (x / (root * root) - root) / _real(3)
    is_ordinary = ir.And(T.isfinite(x), ir.NE(x, _real(0)))
    return ir.convert(select(is_ordinary, better, x), given.dtype)


@formula
def round_away_from_zero(steps: Steps, x: Expr) -> Expr:
    rounded: Expr = T.copysign(T.floor(T.abs(x) + ir.const(0.5, x.dtype)), x)
    return rounded


@formula
def remainder(steps: Steps, a: Expr, b: Expr) -> Expr:
    """Of floats, with the sign of the divisor."""
    rest = steps.named("rest", T.fmod(a, b))
    return select(ir.And(rest != 0, (rest < 0) != (b < 0)), rest + b, rest)
