"""Elements whose writing stops a run."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tirx.debugger.moment import Moment
from tirx.debugger.movements import OWNER_SHIFT, Pieces, key_of
from tirx.debugger.storage import Region, Scalar
from tirx.diagnostics import error
from tirx.sim.core.values import Values

_MOST_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Watch:
    """It is on one block's shared memory or one thread's variable, in any launch."""

    value: Scalar | Region
    places: Values  # each element's owner above its offset

    @staticmethod
    def on(value: object) -> "Watch":
        if isinstance(value, Scalar):
            return Watch(value, value.threads[:1] << OWNER_SHIFT)
        if not isinstance(value, Region):
            hint = "name a variable, an element such as `tile[3, 5]`, or a slice"
            raise error("bad-call", "this is not stored anywhere, so nothing writes it", help=hint)
        if not 0 < prod(value.shape) <= _MOST_ELEMENTS:
            raise error("too-large", f"a watch is on 1 to {_MOST_ELEMENTS:,} elements")
        owners, offsets = value.locations()
        return Watch(value, owners << OWNER_SHIFT | offsets)

    @cached_property
    def key(self) -> object:
        return self.value.var if isinstance(self.value, Scalar) else key_of(self.value.allocation)

    @property
    def is_register(self) -> bool:
        return isinstance(self.value, Scalar)

    @property
    def is_private(self) -> bool:
        return isinstance(self.value, Scalar) or self.value.allocation.owner == "thread"

    @cached_property
    def _rising(self) -> Values:
        return np.sort(self.places, axis=None)

    def name_at(self, place: int) -> str:
        if isinstance(self.value, Scalar) or not self.value.shape:
            return self.value.name
        return self.value[tuple(np.argwhere(self.places == place)[0])].name

    def hit_by(self, pieces: Pieces, size: int) -> tuple[int, int] | None:
        """The first of its places that a store has, and the last thread to store there."""
        assert isinstance(self.value, Region)
        starts, width = pieces.places, self.value.tile.dtype.itemsize
        nearest = self._rising.take(self._rising.searchsorted(starts - width + 1), mode="clip")
        if not (hits := (starts < nearest + width) & (nearest < starts + size)).any():
            return None
        place = int(nearest[hits][0])
        return place, int(pieces.threads[hits & (nearest == place)][-1])


class Write(NamedTuple):
    watch: Watch
    place: int
    thread: int
    pc: int

    def value_in(self, moment: Moment) -> Any:
        value = self.watch.value
        owner, offset = (np.array([each]) for each in divmod(self.place, 1 << OWNER_SHIFT))
        if isinstance(value, Scalar):
            return np.asarray(moment.register(value.var, owner))[..., 0]
        memory = next(a for a in moment.memory.allocations if key_of(a) is self.watch.key)
        return moment.read(memory, owner, offset, value.tile.dtype)[0][0]
