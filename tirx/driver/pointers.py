"""The arrays that a call gives to pointers and tensor maps.

Those have no shape to check an array against, and several may lead into one array. So each becomes
a place in an *owner*: the tensor parameter that holds its array, or else a tensor made for that.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tirx import ir
from tirx.driver.arrays import address, byte_range, is_on_gpu, strided
from tirx.ir import INT64, Tensor
from tirx.ir.dtype import TYPE_NAME


def placed(
    arrays: dict[Tensor, Any], storage: dict[Tensor, Any]
) -> dict[Tensor, tuple[Tensor, int]]:
    """The owner of each array, and its offset in bytes. New owners are added to `storage`."""
    places = {}
    for pointer, array in sorted(arrays.items(), key=lambda item: -len(byte_range(item[1]))):
        owner = next((each for each in storage if _holds(storage[each], array)), None)
        if owner is None:
            flat = _flat(array)
            owner = Tensor(pointer.name, _type_of(array, flat), loc=pointer.loc)
            storage[owner] = flat
        offset = address(array) - address(storage[owner])
        places[pointer] = owner, offset // 2 if _is_unpacked(array) else offset
    return places


def _is_unpacked(array: Any) -> bool:
    return bool(array.dtype.name.startswith("float4"))


def _holds(whole: Any, part: Any) -> bool:
    outer, inner = byte_range(whole), byte_range(part)
    is_alike = is_on_gpu(whole) == is_on_gpu(part) and _is_unpacked(whole) == _is_unpacked(part)
    if _is_unpacked(part) and (inner.start - outer.start) % 2:  # it would start in mid byte
        return False
    return is_alike and outer.start <= inner.start and inner.stop <= outer.stop


def _flat(array: Any) -> Any:
    """From its first element to its last. A type that the language lacks is seen as bytes."""
    size = len(byte_range(array))
    flat = strided(array, (-(-size // array.itemsize),), (array.itemsize,))
    if TYPE_NAME.fullmatch(array.dtype.name):
        return flat
    if is_on_gpu(flat):
        return replace(flat, shape=(size,), strides=(1,), dtype=np.dtype(np.uint8))
    return flat.view(np.uint8)


def _type_of(array: Any, flat: Any) -> ir.TensorType:
    """Findings name an element as the caller would, if the array is dense."""
    is_dense = array.flags.c_contiguous and array.dtype == flat.dtype
    shape = array.shape if is_dense else flat.shape
    return ir.TensorType(tuple(map(INT64, shape)), ir.as_dtype(flat.dtype.name))
