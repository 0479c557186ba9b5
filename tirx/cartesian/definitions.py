"""What a stencil says of its parameters, in `field_info`, `parameter_info` and `domain_info`."""

from dataclasses import dataclass
from enum import IntFlag
from typing import Any

import numpy as np

from tirx.cartesian.boundaries import Boundary

__all__ = ["AccessKind", "DomainInfo", "FieldInfo", "ParameterInfo"]


class AccessKind(IntFlag):
    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 3


@dataclass(frozen=True)
class ParameterInfo:
    access: AccessKind
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class FieldInfo:
    access: AccessKind
    boundary: Boundary
    axes: tuple[str, ...]
    data_dims: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.axes) + len(self.data_dims)


@dataclass(frozen=True)
class DomainInfo:
    min_sequential_axis_size: int
    parallel_axes: tuple[str, ...] = ("I", "J")
    sequential_axis: str = "K"
    ndim: int = 3
