"""The helpers of GT4Py's that files of stencils use."""

from typing import Any

import numpy as np

from tirx.diagnostics import error
from tirx.driver.arrays import copies, is_array

__all__ = ["Registry", "cpu_copy"]


class Registry(dict[str, Any]):
    @property
    def names(self) -> list[str]:
        return list(self)

    def register(self, name: str, item: Any) -> Any:
        if name in self:
            raise error("bad-call", f"`{name}` is registered already")
        self[name] = item
        return item


def cpu_copy(array: Any) -> Any:
    """A NumPy copy, wherever the array is."""
    return (
        np.array(array)
        if isinstance(array, np.ndarray) or not is_array(array)
        else copies([array])[0]
    )
