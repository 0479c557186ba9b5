"""`te.sum`, `te.min`, `te.max`, and reductions of the user's own."""

from collections.abc import Callable, Sequence
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.ir import Expr
from tirx.ir.operators import as_condition, binary
from tirx.script.ir_builder.arithmetic import max_value, min_value
from tirx.te.tensors import Axis, Reducer, Reduction, building, several


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction like `te.sum`. `fcombine` must not mind the order or grouping of its operands."""

    def reduction(expr: Any, axis: Any, where: Any = None, *more: Any) -> Any:
        axes = several(axis)
        is_list = isinstance(axis, tuple | list)
        if not is_list and getattr(axis, "kind", "") != "reduce" and name in ("min", "max"):
            for operand in (axis, *[where] * (where is not None), *more):
                expr = fcombine(expr, operand)
            return expr
        for each in axes:
            if not isinstance(each, Axis) or each.kind != "reduce":
                message = f"`{each}` is not an axis to reduce over"
                raise error("bad-call", message, help="make one with `te.reduce_axis`")
        if len(set(axes)) != len(axes):
            raise error("bad-call", "an axis is given twice")
        sources = tuple(map(ir.as_expr, several(expr)))
        types = [source.dtype for source in sources]

        def typed(values: Any) -> tuple[Expr, ...]:
            if len(values := several(values)) != len(types):
                raise error("bad-call", f"`{name}` gives {len(values)} values for {len(types)}")
            return tuple(map(ir.convert, values, types))

        # The user's function runs now, once, so that a mistake in it is found on this line.
        left, right = ([ir.Var("x", ty) for ty in types] for _ in "ab")
        with building():
            is_tuple = isinstance(expr, tuple | list)
            formula = typed(fcombine(left, right) if is_tuple else fcombine(*left, *right))
            identity = typed(fidentity(*types))

        def combine(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
            values = dict(zip((*left, *right), (*a, *b), strict=True))
            return [ir.substitute(each, values) for each in formula]

        how: dict[str, Any] = {"reducer": Reducer(combine, identity), "axes": tuple(axes)}
        how["where"] = () if where is None else (as_condition(where),)
        results = [
            ir.Call(Reduction(name, namespace="te.", index=at, **how), sources, ty)
            for at, ty in enumerate(types)
        ]
        return tuple(results) if is_tuple else results[0]

    reduction.__name__ = reduction.__qualname__ = name
    reduction.__doc__ = f"The {name} of `expr` over `axis`, wherever `where` holds."
    return reduction


sum = comm_reducer(lambda a, b: a + b, lambda _: 0, "sum")
min = comm_reducer(lambda a, b: binary(ir.Min, a, b), max_value, "min")
max = comm_reducer(lambda a, b: binary(ir.Max, a, b), min_value, "max")
