"""`te.sum`, `te.min`, `te.max`, and reductions of the user's own."""

from collections.abc import Callable
from typing import Any

from tirx import ir
from tirx.diagnostics import caller_location, error
from tirx.ir import Expr
from tirx.ir.operators import as_condition, binary
from tirx.script.ir_builder.arithmetic import max_value, min_value
from tirx.te.reducer import Reducer
from tirx.te.tensors import Axis, Reduction, building, several


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction like `te.sum`. It starts from `fidentity`, and takes in each value in turn.

    A schedule that would change its result, by their order or grouping, is refused.
    """

    def reduction(expr: Any, axis: Any, where: Any = None, *more: Any, init: Any = None) -> Any:
        axes = several(axis)
        is_list = isinstance(axis, tuple | list)
        if not is_list and getattr(axis, "kind", "") != "reduce" and name in ("min", "max"):
            for operand in (axis, *[where] * (where is not None), *more):
                expr = fcombine(expr, operand)
            return expr
        if init is not None or more:
            raise error("not-supported", "a reduction's `init` is not supported")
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

        if any(ir.contains(each, Axis | ir.TensorLoad) for each in (*formula, *identity)):
            raise error("not-supported", "a reducer that uses a tensor or an axis is not supported")
        reducer = Reducer(
            name, (*left,), (*right,), formula, identity, sources, (*axes,), caller_location()
        )
        how: dict[str, Any] = {"reducer": reducer, "axes": tuple(axes)}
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
