"""`tirx.TensorMap`: the simulator's own, over any library's array."""

from typing import Any

from tirx.diagnostics import error
from tirx.driver.arrays import is_array, is_on_gpu
from tirx.driver.dlpack import shared
from tirx.sim.ptx import tensor_maps


class TensorMap(tensor_maps.TensorMap):
    __doc__ = tensor_maps.TensorMap.__doc__

    def _taken(self, array: Any) -> tuple[Any, Any]:
        if not is_array(array):
            return super()._taken(array)
        try:
            described = shared(array)
        except BufferError as problem:
            message = f"a tensor map's array cannot be shared through DLPack: {problem}"
            raise error("bad-argument", message) from None
        # One on a GPU stays its library's, which each call asks for the current stream.
        return array if is_on_gpu(described) else described, described
