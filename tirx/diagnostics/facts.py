"""What a diagnostic says, as data. Fixes and rules read these, and never its message."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class OutOfBounds:
    indices: tuple[int, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Race:
    needs_barrier: bool  # one between the two accesses would order them
    is_with_copy: bool  # that has not been waited for


Facts = OutOfBounds | Race
