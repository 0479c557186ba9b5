"""What observers are told of a matrix product."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tirx.sim.core.machine import Event, Group
from tirx.sim.core.values import Values


class Factors(NamedTuple):
    """Elements in memory that one sum is made from, such as a row of A."""

    addresses: Values
    element: str


@dataclass(frozen=True)
class Multiplied(Event):
    """`factors` takes a position in the group, and the row and the column of an element of D.

    In tensor memory those are a lane, counting on through a pair's second block, and a column.
    Operands that are in registers are left out.
    """

    group: Group
    operations: int  # by the whole group
    factors: Callable[[int, int, int], list[Factors]] = lambda at, row, column: []
