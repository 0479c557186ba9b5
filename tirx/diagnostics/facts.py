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
    """The name that was probably meant."""

    name: str


@dataclass(frozen=True, slots=True)
class NearestForm:
    """The legal instruction that is closest to an illegal one."""

    opcode: str


@dataclass(frozen=True, slots=True)
class WrongArchitecture:
    """The engine names an architecture as its reason, so another one may do."""


@dataclass(frozen=True, slots=True)
class NeedsMutable:
    """A name would have to be a mutable scalar of this type."""

    name: str
    dtype: str


Facts = (
    OutOfBounds | Race | OutsideKernel | Suggestion | NearestForm | WrongArchitecture | NeedsMutable
)
