"""Arrays, as tutorials for classic TVM make them."""

from tirx.runtime import Tensor as NDArray
from tirx.runtime import cpu, cuda, device, empty, gpu
from tirx.runtime import tensor as array

__all__ = ["NDArray", "array", "cpu", "cuda", "device", "empty", "gpu"]
