"""Reads the bounds of an `interval` and of a `region`."""

import ast
from collections.abc import Callable
from functools import reduce
from numbers import Integral

from tirx import ir
from tirx.diagnostics import Location, error
from tirx.stencil.expressions import Expressions
from tirx.stencil.formulas import checked
from tirx.stencil.language import Point
from tirx.stencil.model import BOTTOM, POSITION, SIZE, TOP, Interval, Level, Region


def _level(reader: Expressions, node: ast.expr | None, axis: str) -> Level | None:
    """A negative number counts from the top."""
    value = None if node is None else reader.constant(node)
    if node is None or value is None:
        return None
    if isinstance(value, Integral):
        return Level(int(value) < 0, int(value))
    if isinstance(value, Point) and value.axis == axis:
        return Level(value.from_top, value.offset)
    message = f"a bound along {axis} is an integer, or counts from `{axis}[0]` or `{axis}[-1]`"
    raise error("type-mismatch", message, reader.locate(node))


def interval(
    reader: Expressions, args: list[ast.expr], loc: Location, hold: Callable[[ir.Expr], ir.Expr]
) -> tuple[Interval, list[ir.Expr]]:
    """With a test for each bound that is known only as it runs. `hold` reads such a bound once."""
    if len(args) == 1 and reader.is_constant(args[0]):
        if reader.constant(args[0]) is ...:
            return Interval(BOTTOM, TOP, loc), []
        if only := _level(reader, args[0], "K"):
            return Interval(only, only.shifted(1), loc), []
    if len(args) != 2:
        raise error("bad-call", "write `interval(start, end)` or `interval(...)`")
    levels, tests = [BOTTOM, TOP], []
    for side, node in enumerate(args):
        if reader.is_constant(node):
            levels[side] = _level(reader, node, "K") or levels[side]
            continue
        with reader.at(node):
            message = "this bound is {}, but the domain's are {} and {}"
            bound = hold(checked(reader.single(node), 0, SIZE["K"], message))
            tests.append(POSITION["K"] < bound if side else POSITION["K"] >= bound)
    start, end = levels
    if start >= end:
        raise error("bad-stencil", "this interval has no levels", help="the top is `None`")
    if start < BOTTOM or end > TOP:
        raise error("bad-stencil", "this interval reaches outside the domain")
    return Interval(start, end, loc, is_varying=bool(tests)), tests


def regions(reader: Expressions, args: list[ast.expr]) -> list[tuple[Region, ir.Expr]]:
    """Each with the test of whether a point is in it."""
    if not args:
        raise error("bad-call", "write `horizontal(region[I[0], :])`, with one or more regions")
    found = []
    for node in args:
        match node:
            case ast.Subscript(value=name, slice=ast.Tuple(elts=[i, j])) if (
                ast.unparse(name).rpartition(".")[2] == "region"
            ):
                region = {"I": _span(reader, i, "I"), "J": _span(reader, j, "J")}
                with reader.at(node):
                    found.append((region, _test(region)))
            case _:
                hint = "one is `region[I[0], :]`, or `region[: I[0] + 2, J[-1] - 1 :]`"
                message = "a region has a place or a slice along each of I and J"
                raise error("bad-call", message, reader.locate(node), help=hint)
    return found


def _span(reader: Expressions, node: ast.expr, axis: str) -> tuple[Level | None, Level | None]:
    if not isinstance(node, ast.Slice):
        only = _level(reader, node, axis)
        return only, only and only.shifted(1)
    if node.step:
        raise error("bad-call", "a region has no step", reader.locate(node.step))
    return _level(reader, node.lower, axis), _level(reader, node.upper, axis)


def _test(region: Region) -> ir.Expr:
    def place(level: Level, axis: str) -> ir.Expr:
        if not level.from_top:
            return ir.as_expr(level.offset)
        return SIZE[axis] - -level.offset if level.offset < 0 else SIZE[axis] + level.offset

    tests: list[ir.Expr] = []
    for axis, (start, end) in region.items():
        if start:
            tests.append(POSITION[axis] >= place(start, axis))
        if end:
            tests.append(POSITION[axis] < place(end, axis))
    return reduce(ir.And, tests) if tests else ir.as_expr(True)
