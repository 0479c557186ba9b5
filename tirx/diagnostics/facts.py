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
    is_after_copy: bool = False  # the other access is a copy that has been waited for
    is_loop_carried: bool = False  # they are in two iterations of the second related place, a loop


@dataclass(frozen=True, slots=True)
class LostUpdate:
    """A race in which several threads each read one element, and then write it."""

    dtype: str
    scope: str


@dataclass(frozen=True, slots=True)
class OutsideKernel:
    """Host code does what only a kernel can."""

    what: Literal["operator", "access", "allocation"]


@dataclass(frozen=True, slots=True)
class Suggestion:
    """What was probably meant by a name or a string."""

    written: str
    name: str


@dataclass(frozen=True, slots=True)
class Respelling:
    """What follows `T.` in this dialect, for a name of CUDA's or of another dialect's."""

    text: str


@dataclass(frozen=True, slots=True)
class NearestForm:
    """The legal instruction that is closest to an illegal one."""

    written: str
    opcode: str
    stray: str  # the modifier that is at fault; empty if one is missing


@dataclass(frozen=True, slots=True)
class WrongArchitecture:
    """The engine names an architecture as its reason, so another one may do."""


@dataclass(frozen=True, slots=True)
class NeedsMutable:
    """A name would have to be a mutable scalar of this type."""

    name: str
    dtype: str


Facts = (
    OutOfBounds
    | Race
    | LostUpdate
    | OutsideKernel
    | Suggestion
    | Respelling
    | NearestForm
    | WrongArchitecture
    | NeedsMutable
)
