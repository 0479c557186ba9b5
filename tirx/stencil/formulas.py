"""Operators that stand for statements. `written_out` leaves only the core language.

Each argument is worked out once, and only where the expression around it would be.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tirx import ir
from tirx.ir import Effect, Expr, SeqStmt, Stmt
from tirx.transform.expansion import expand_calls, scalar


class Steps(list[Stmt]):
    """The statements that come before a formula's value."""

    def named(self, name: str, value: Expr) -> ir.Var:
        self.append(ir.Bind(var := ir.Var(name, value.ty), value))
        return var

    def mutable(self, name: str, value: Expr) -> ir.TensorLoad:
        tensor = scalar(name, value.dtype)
        self.extend([ir.AllocTensor(tensor), ir.TensorStore(tensor, (), value)])
        return ir.TensorLoad(tensor, ())


def assigned(place: ir.TensorLoad, value: Expr) -> Stmt:
    return ir.TensorStore(place.tensor, place.indices, value)


@dataclass(frozen=True, eq=False, repr=False)
class Formula(ir.Op):
    definition: Callable[..., Expr] = field(kw_only=True)

    def __call__(self, *args: Expr) -> Expr:
        """Its value has the type of its first argument."""
        return ir.Call(self, args, args[0].dtype)


def formula(definition: Callable[..., Expr]) -> Formula:
    """`definition` takes the `Steps` to add to, and then the arguments."""
    return Formula(definition.__name__, Effect.EXPANDS, namespace="", definition=definition)


def written_out(function: ir.Function) -> ir.Function:
    def expansion(call: Any) -> tuple[SeqStmt, Expr]:
        value = call.op.definition(steps := Steps(), *call.args)
        return SeqStmt(tuple(steps)), value

    return expand_calls(function, lambda op: isinstance(op, Formula), expansion)


@formula
def _within(steps: Steps, value: Expr, first: Expr, last: Expr, message: ir.StringImm) -> Expr:
    is_inside = ir.And(first <= value, value <= last)
    steps.append(ir.AssertStmt(is_inside, message.value, values=(value, first, last)))
    return value


def checked(value: Expr, first: object, last: object, message: str) -> Expr:
    """`value` as an int32. A run fails if it is out of range; `message` has a `{}` for each."""
    numbers = (ir.convert(each, ir.INT64) for each in (value, first, last))
    return ir.convert(_within(*numbers, ir.StringImm(message)), ir.INT32)
