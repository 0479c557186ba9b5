"""`SMEMPool`: carves a kernel's one allocation of dynamic shared memory into tensors."""

from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.diagnostics import error
from tirx.ir.layout import storage_size
from tirx.ir.node import inherit_location, set_field
from tirx.ir.operators import as_indices
from tirx.script.ir_builder import layouts, storage
from tirx.script.ir_builder.builder import folded

__all__ = ["SMEMPool"]

_SWIZZLE_BYTES = (16, 32, 64, 128)  # the row that each mode permutes


class SMEMPool:
    def __init__(self) -> None:
        self.offset = self.max_offset = 0  # in bytes
        self._arena = storage.alloc_shared((0,), "uint8", scope="shared.dyn")
        set_field(self._arena, "name", "pool")

    def alloc(
        self,
        shape: Any,
        dtype: Any = "float32",
        scope: str = "shared.dyn",
        align: int = 0,
        layout: Any = "default",
    ) -> ir.Tensor:
        """The next part of the pool that is aligned to `align` bytes."""
        ty = storage.Tensor([folded(n) for n in as_indices(shape)], dtype, scope, align, layout)
        if (count := evaluate(folded(storage_size(ty, ir.INT64)), {})) is None:
            hint = 'for a run-time size, write `T.alloc_shared(shape, dtype, scope="shared.dyn")`'
            raise error("type-mismatch", "a pool's tensors have constant sizes", help=hint)
        start = self.offset + -self.offset % max(ty.align, ty.element.bytes)
        self.move_base_to(start + -(-count * ty.element.bits * ty.element.lanes // 8))
        ty = ty.replace(align=max(ty.align, 16 * (start % 16 == 0)))
        return storage.decl_tensor(self._arena.ptr_to([start]), ty_args=[ty])

    def alloc_tcgen05_mma_AB(
        self, shape: Any, dtype: Any = "float16", swizzle_mode: Any = "auto", align: int = 1024
    ) -> ir.Tensor:
        """A swizzled matrix operand. Mode 1, 2 or 3 permutes rows of 32, 64 or 128 bytes."""
        *outer, rows, columns = (int(folded(n)) for n in as_indices(shape))
        size = ir.as_dtype(dtype).bytes
        fitting = [mode for mode, row in enumerate(_SWIZZLE_BYTES) if columns * size % row == 0]
        mode = {"auto": max(fitting, default=0), "none": 0}.get(swizzle_mode, swizzle_mode)
        if not (mode := getattr(mode, "value", mode)):
            return self.alloc(shape, dtype, align=align)
        if mode not in fitting or rows % 8:
            raise error(
                "bad-call",
                f"swizzle mode {mode} does not fit {rows} rows of {columns * size} bytes",
            )
        width, stages = _SWIZZLE_BYTES[mode] // size, int(ir.layout.product(as_indices(outer)))
        extents = (stages, rows, columns // width, width)
        strides = (rows * columns, width, rows * width, 1)
        blocks = layouts.TileLayout(layouts.S[extents:strides])
        swizzled = layouts.ComposeLayout((16 // size).bit_length() - 1, mode, 3, blocks)
        return self.alloc(shape, dtype, align=align, layout=swizzled)

    def move_base_to(self, offset: Any) -> None:
        """Allocate from this byte on. Going back lets later tensors reuse earlier ones' storage."""
        self.offset = int(folded(ir.as_expr(offset)))
        self.max_offset = max(self.max_offset, self.offset)
        self.commit()

    def commit(self, size: Any = None) -> None:
        """Have the launch reserve `size` bytes, or else all that has been allocated."""
        total = self.max_offset if size is None else int(folded(ir.as_expr(size)))
        if total < self.max_offset:
            raise error(
                "bad-call", f"the pool has handed out {self.max_offset:,} bytes, not {total:,}"
            )
        # The allocation is already in the body, where it must be, and only now is its size known.
        ty = self._arena.ty.replace(shape=as_indices(total))
        set_field(self._arena, "ty", inherit_location(ty, self._arena.loc))
