"""An extension: one operator and one language variant, with no change to the parser."""

from tirx import ir
from tirx.script import operator
from tirx.script import tirx as T
from tirx.script.ir_builder import parser_protocol


@operator("my_ext.cmul")
def cmul(a, b):
    """The product of two complex numbers, each held as a float32x2."""
    (a_re, a_im), (b_re, b_im) = ([T.vector_lane(z, part) for part in (0, 1)] for z in (a, b))
    return T.vector_combine(a_re * b_re - a_im * b_im, a_re * b_im + a_im * b_re)


class Pythonic:
    """A variant in which `x = 0.0` declares a mutable scalar, so that a loop can update it."""

    @staticmethod
    def bind_(value, name):
        is_number = isinstance(value, int | float | ir.Expr) and not isinstance(value, ir.Tensor)
        if is_number and not parser_protocol.is_mutable(name):
            return parser_protocol.declare_(ir.as_expr(value).dtype, value, name=name)
        return parser_protocol.bind_(value, name)


parser_protocol.register("pythonic", Pythonic)
