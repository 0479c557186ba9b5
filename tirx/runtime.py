"""Arrays and devices, as programs written for the reference make them."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.target import Target

__all__ = ["Device", "Tensor", "convert", "cpu", "cuda", "device", "empty", "gpu", "tensor"]


@dataclass(frozen=True)
class Device:
    """A name only: arrays stay on the host, and a run copies them to wherever it happens."""

    kind: str
    index: int = 0
    exist = True  # the simulator stands in for a GPU

    def sync(self) -> None:
        """A run has ended by the time that it returns."""


def convert(value: Any) -> Any:
    """A number as an expression, and anything else as it is."""
    return ir.as_expr(value) if isinstance(value, Real) else value


def cpu(index: int = 0) -> Device:
    return Device("cpu", index)


def cuda(index: int = 0) -> Device:
    return Device("cuda", index)


gpu = cuda


def device(target: object, index: int = 0) -> Device:
    return Device(Target(target).kind, index)


class Tensor(np.ndarray[Any, Any]):
    def numpy(self) -> np.ndarray[Any, Any]:
        return np.array(self)

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "Tensor":
        self[...] = source
        return self

    def copyto(self, target: "Tensor | Device") -> "Tensor":
        return tensor(self) if isinstance(target, Device) else target.copyfrom(self)


def tensor(source: Any, device: Device | None = None, ctx: Device | None = None) -> Tensor:
    """A copy of `source`. `ctx` is the older name for `device`."""
    return np.array(source, order="C").view(Tensor)


def empty(
    shape: Any, dtype: object = "float32", device: Device | None = None, ctx: Device | None = None
) -> Tensor:
    return np.zeros(shape, numpy_type(ir.as_dtype(dtype))).view(Tensor)
