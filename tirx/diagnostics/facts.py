"""What a diagnostic says, as data. Fixes and rules read these, and never its message."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class OutOfBounds:
    indices: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Race:
    needs_barrier: bool  # one between the two accesses would order them
    is_with_copy: bool  # that has not been waited for


@dataclass(frozen=True, slots=True)
class OutsideKernel:
    """Host code does what only a kernel can."""

    what: Literal["operator", "access", "allocation"]


@dataclass(frozen=True, slots=True)
class Suggestion:
    """The name or the instruction that was probably meant."""

    text: str
    is_whole_form: bool = False  # of an instruction, with its modifiers


@dataclass(frozen=True, slots=True)
class NeedsMutable:
    """A name would have to be a mutable scalar of this type."""

    name: str
    dtype: str


Facts = OutOfBounds | Race | OutsideKernel | Suggestion | NeedsMutable
