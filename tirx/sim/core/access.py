"""What an instruction does with memory."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum
from functools import cached_property

from tirx import ir
from tirx.diagnostics import Location
from tirx.sim.core.values import NumpyType

ACCESS_COST = 15  # steps, for working out and checking an address


class Kind(Enum):
    READ = "read"
    WRITE = "write"
    UPDATE = "update"


READ, WRITE, UPDATE = Kind


class Scope(IntEnum):
    """With whom a strong access or a fence synchronises. A plain access is `WEAK`."""

    WEAK = 0
    BLOCK = 1
    CLUSTER = 2
    DEVICE = 3


@dataclass(frozen=True)
class Access:
    verb: str
    dtype: NumpyType
    loc: Location | None
    lanes: int = 0  # a vector of this many elements at each address; the lanes are the first axis
    align: int = 0  # if that is not its whole size
    kind: Kind = READ
    scope: Scope = Scope.WEAK  # atomic, volatile and ordered accesses have one
    acquires: bool = False
    releases: bool = False
    is_blind: bool = False  # an update whose thread does not get the old value
    skips_cache: bool = False  # a weak read that cannot be served from a stale line
    goes_to_registers: bool = False  # of the very thread that reads it
    may_be_unwritten: bool = False
    is_bulk: bool = False  # some engine makes it, and not the lanes of a warp
    is_async_proxy: bool = False
    operation: str = ""  # what findings call the asynchronous work that it is part of
    follows: str = ""  # the name of a queue whose earlier work it is in order with
    swizzle: int = 0  # the bytes in a line of the swizzle that an engine applies
    moves_data: bool = True  # or it is only there to be checked, or reads a tensor map
    subject: ir.TensorLoad | ir.TensorStore | ir.AddressOf | None = field(
        default=None, compare=False
    )

    @cached_property
    def size(self) -> int:
        return self.dtype.itemsize * max(self.lanes, 1)
