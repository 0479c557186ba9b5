"""`te.scan`: a recurrence along the first axis."""

from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point
from tirx.te.tensors import Recurrence, Tensor, operation, several


@entry_point
def scan(
    init: Any,
    update: Any,
    state_placeholder: Any,
    inputs: Any = None,
    name: str = "scan",
    tag: str = "",
    attrs: Any = None,
) -> Any:
    """`init`, and then each later row of `update`, for which the placeholder is the rows so far.

    Each of the three may be a list, for several results.
    """
    parts = [tuple(several(each)) for each in (init, update, state_placeholder)]
    if len({len(part) for part in parts}) != 1 or not all(
        isinstance(tensor, Tensor) and tensor.shape for part in parts for tensor in part
    ):
        raise error(
            "bad-call", "`scan` takes as many tensors for each of its first three arguments"
        )
    how = Recurrence(*parts)
    for first, later, state in zip(*parts, strict=True):
        if state.op.body or not (first.op.body and later.op.body):
            raise error("bad-call", "`scan` takes two computed tensors, and then a placeholder")
        wanted = [(first, how.inits[0].shape[0]), (later, how.states[0].shape[0])]
        for tensor, rows in [*wanted, (state, how.states[0].shape[0])]:
            shape = (rows, *state.shape[1:])
            gaps = (evaluate(a - b, {}) for a, b in zip(tensor.shape, shape, strict=False))
            if tensor.ndim != state.ndim or tensor.dtype is not state.dtype or any(gaps):
                message = f"`{tensor.name}` has to be {state.dtype}, of the shape {list(shape)}"
                raise error("type-mismatch", message)
    # Its body only says what it depends on.
    body = tuple(each[(0,) * each.ndim] for each in (*how.inits, *how.updates))
    types: list[ir.TensorType] = [state.ty for state in how.states]
    outputs = operation(str(name), types, body=body, recurrence=how).outputs
    return outputs if len(outputs) > 1 else outputs[0]
