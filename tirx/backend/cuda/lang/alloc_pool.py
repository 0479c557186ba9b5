"""Pools that carve dynamic shared memory, and tensor memory, into tensors."""

from typing import Any

from tirx import ir
from tirx.arith import evaluate
from tirx.backend.cuda import layout as layouts
from tirx.backend.cuda import script as cuda
from tirx.backend.cuda.layout import CELL_BITS, COLUMNS
from tirx.backend.cuda.ptx.script import Path
from tirx.diagnostics import error
from tirx.ir.layout import COLUMN, layout_of
from tirx.ir.node import inherit_location, set_field
from tirx.ir.operators import as_indices
from tirx.ir.sizes import storage_bytes
from tirx.script import tirx as T
from tirx.script.ir_builder import storage
from tirx.script.ir_builder.builder import folded, named

__all__ = ["SMEMPool", "TMEMPool"]

_WIDEST_ACCESS = 16  # bytes


def _constant(value: Any, hint: str = "") -> int:
    if (known := evaluate(folded(ir.as_expr(value)), {})) is None:
        raise error("type-mismatch", "a pool's tensors have constant sizes", help=hint)
    return known


class SMEMPool:
    """Hands out a kernel's dynamic shared memory, or else the shared memory at `ptr`."""

    def __init__(self, ptr: Any = None) -> None:
        self.offset = self.max_offset = 0  # in bytes
        self._arena = None
        if ptr is None:
            self._arena = storage.alloc_shared((0,), "uint8", scope="shared.dyn")
            set_field(self._arena, "name", "pool")
        self.ptr = storage.as_pointer(self._arena if ptr is None else ptr)

    def alloc(
        self,
        shape: Any,
        dtype: Any = "float32",
        scope: str = "shared.dyn",
        align: int = 0,
        layout: Any = "default",
    ) -> ir.Tensor:
        """The next part of the pool that is aligned to `align` bytes."""
        if self._arena is None and isinstance(self.ptr.ty, ir.PointerType):
            scope = self.ptr.ty.scope
        ty = storage.Tensor([folded(n) for n in as_indices(shape)], dtype, scope, align, layout)
        hint = 'for a run-time size, write `T.alloc_shared(shape, dtype, scope="shared.dyn")`'
        size, bits = _constant(storage_bytes(ty, ir.INT64), hint), ty.element.bits
        start = self.offset + -self.offset % max(ty.align, ty.element.bytes, 1)
        self.move_base_to(start + size)
        # The tensor says so if it happens to start where a wide access, or its swizzle, needs.
        useful = [_WIDEST_ACCESS]
        if swizzle := layout_of(ty).swizzle:
            useful.append(max((swizzle.period << swizzle.distance) * bits // 8, 1))
        ty = ty.replace(align=max([ty.align, *(each for each in useful if start % each == 0)]))
        if self._arena is None:
            return storage.decl_tensor(storage.ptr_byte_offset(self.ptr, start), ty_args=[ty])
        return storage.decl_tensor(self._arena.ptr_to([start]), ty_args=[ty])

    def alloc_tcgen05_mma_AB(
        self, shape: Any, dtype: Any = "float16", swizzle_mode: Any = "auto", align: int = 1024
    ) -> ir.Tensor:
        """A matrix for TMA, `wgmma` or `tcgen05`. Modes 1 to 3 swizzle 32, 64 and 128 bytes."""
        widest = layouts.widest_swizzle(dtype, _constant(as_indices(shape)[-1]))
        if not (mode := {"auto": widest, "none": 0}.get(swizzle_mode, swizzle_mode)):
            return self.alloc(shape, dtype, align=align)
        layout = layouts.mma_shared_layout(dtype, mode, shape)
        return self.alloc(shape, dtype, align=align, layout=layout)

    alloc_mma = alloc_tcgen05_mma_AB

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
        if self._arena is not None:
            # The allocation is already in the body, and only now is its size known.
            ty = self._arena.ty.replace(shape=as_indices(total))
            set_field(self._arena, "ty", inherit_location(ty, self._arena.loc))


class TMEMPool:
    """Allocates columns of tensor memory, and hands them out. Every thread of the block makes it.

    Warp `alloc_warp` allocates, and the block then meets at a barrier, as does its cluster if
    `cta_group` is 2. `pool` is an `SMEMPool`, which holds the address.
    """

    def __init__(
        self, pool: SMEMPool, total_cols: Any = COLUMNS, *, cta_group: Any = 1, alloc_warp: Any = 0
    ) -> None:
        self.offset, self.total_cols = 0, _constant(total_cols)  # in columns
        self._warp, self._blocks = alloc_warp, _constant(cta_group)
        slot = pool.alloc((1,), "uint32")
        set_field(slot, "name", "tmem_slot")
        with T.if_(cuda.warp_id() == alloc_warp), T.then_():
            self._instruction("alloc", "shared::cta.b32")(slot.data, self.total_cols)
            self._instruction("relinquish_alloc_permit")()
        self._meet()
        self.addr = named("tmem_address", slot[0])

    def _instruction(self, name: str, *last: str) -> Path:
        group = f"cta_group::{self._blocks}"
        return Path()[".".join(("tcgen05", name, group, "sync.aligned", *last))]

    def _meet(self) -> None:
        Path()["tcgen05.fence::before_thread_sync"]()
        T.cuda.cluster_sync() if self._blocks == 2 else cuda.cta_sync()
        Path()["tcgen05.fence::after_thread_sync"]()

    def alloc(self, shape: Any, dtype: Any = "float32", *, layout: Any = None) -> ir.Tensor:
        """A tensor in the next columns. With no layout, each of its rows is a lane."""
        ty = storage.Tensor([folded(n) for n in as_indices(shape)], dtype, "tmem", layout=layout)
        placed = layout_of(ty)
        steps = [(each.extent - 1) * each.stride for each in placed.iters if each.axis == COLUMN]
        shifts = zip(placed.shifts, placed.shift_axes, strict=True)
        last = sum(map(_constant, [*steps, *(by for by, axis in shifts if axis == COLUMN)]))
        start = self.offset + -self.offset % 4  # where `tcgen05.cp` can write
        self.move_base_to(start + last * ty.element.bits // CELL_BITS + 1)
        return storage.decl_tmem(self.addr + start if start else self.addr, ty_args=[ty])

    def move_base_to(self, col: Any) -> None:
        """Allocate from this column on. Going back lets later tensors reuse earlier ones'."""
        if not 0 <= (column := _constant(col)) <= self.total_cols:
            message = f"this takes the pool to column {column}, and it has {self.total_cols}"
            raise error("out-of-bounds", message, help="`total_cols` is a power of two up to 512")
        self.offset = column

    def dealloc(self) -> None:
        """Every thread calls this when it is done. They meet, and then the columns are freed."""
        self._meet()
        with T.if_(cuda.warp_id() == self._warp), T.then_():
            self._instruction("dealloc", "b32")(self.addr, self.total_cols)
