"""Loads and stores of elements that are half a byte. In C, such a tensor is an array of bytes."""

from tirx import ir
from tirx.backend.c_expressions import call
from tirx.backend.c_statements import CStatements
from tirx.ir.sizes import storage_bytes
from tirx.printer.document import Doc

_BYTE = ir.as_dtype("uint8")
_LOAD = """\
{inline} unsigned char tirx_load_nibble(const void* bytes, long long index) {{
  return ((const unsigned char*)bytes)[index >> 1] >> 4 * (index & 1) & 15;
}}"""
_STORE = """\
{inline} void tirx_store_nibble(void* bytes, long long index, unsigned char bits) {{
  unsigned char* const both = (unsigned char*)bytes + (index >> 1);
  *both = index & 1 ? (*both & 15) | bits << 4 : (*both & 240) | (bits & 15);
}}"""


class PackedElements(CStatements):
    def _is_half_byte(self, access: ir.TensorLoad | ir.TensorStore) -> bool:
        if not access.tensor.dtype.is_packed or access.tensor in self.scalars:
            return False
        return all(index.dtype.lanes == 1 for index in access.indices)

    def nibble(self, load: ir.TensorLoad, indices: list[Doc]) -> list[Doc]:
        """A pointer, and how many half bytes from it the element is."""
        self.element(load, indices)  # which refuses a tensor that is not flat
        return [Doc([self.names.of[load.tensor]]), *(indices or [Doc(["0"])])]

    def load(self, load: ir.TensorLoad, indices: list[Doc]) -> Doc:
        if not self._is_half_byte(load):
            return self.element(load, indices)
        self.helpers["tirx_load_nibble"] = _LOAD.format(inline=self.INLINE)
        bits = call("tirx_load_nibble", self.nibble(load, indices))
        return self.reinterpret(_BYTE, load.ty, bits)

    def store(self, store: ir.TensorStore) -> None:
        if not self._is_half_byte(store):
            super().store(store)
            return
        place = store.tensor[store.indices].replace(loc=store.loc)
        nibble = self.nibble(place, [self.expr(index) for index in store.indices])
        bits = self.reinterpret(place.ty, _BYTE, self.expr(store.value))
        self.line(store.loc, call(self.nibble_store(store.tensor), [*nibble, bits]), ";")

    def nibble_store(self, tensor: ir.Tensor) -> str:
        """The function that stores an element of `tensor`."""
        self.helpers["tirx_store_nibble"] = _STORE.format(inline=self.INLINE)
        return "tirx_store_nibble"

    def array_shape(self, tensor: ir.Tensor) -> tuple[ir.Expr, ...]:
        if tensor.dtype.is_packed and tensor.shape:
            return (storage_bytes(tensor.ty, ir.INT64),)
        return tensor.shape
