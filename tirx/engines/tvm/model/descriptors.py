"""TVM's helpers that fill bit fields, which `inline_cuda` does not read. The ISA gives the bits."""

from collections.abc import Callable
from functools import partial

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.backend.cuda.descriptors import Family, Field, get_tmem_addr, matrix_descriptor, packed
from tirx.engines.tvm.model import pointers
from tirx.ir import UINT32, UINT64, Expr
from tirx.script.ir_builder.builder import emit


def _store(pointer: Expr, word: Expr) -> None:
    place = pointers.pointee(pointers.moved(pointer, element=word.dtype))
    bits = ir.convert(word, place.dtype)
    emit(ir.TensorStore(place.tensor, place.indices, bits))


def _matrix(family: Family, into: Expr, start: Expr, *fields: Expr) -> None:
    _store(into, matrix_descriptor(family, ir.Call(cuda.TO_SHARED, (start,), UINT32), *fields))


def _product(m: Expr, n: Expr, a: Expr, b: Expr, flags: list[Expr], sparse: Expr) -> list[Field]:
    """What both kinds of instruction descriptor have. `flags` transpose, then negate, a and b."""
    bits = [(flag, low, 1) for flag, low in zip(flags, (15, 16, 13, 14), strict=True)]
    return [(sparse, 2, 1), (a, 7, 3), (b, 10, 3), *bits, (n >> 3, 17, 6), (m >> 4, 24, 5)]


def _instruction(into: Expr, m: Expr, n: Expr, d: Expr, a: Expr, b: Expr, *rest: Expr) -> None:
    *flags, saturates, sparse = rest
    _store(into, packed(UINT32, *_product(m, n, a, b, flags, sparse), (saturates, 3, 1), (d, 4, 2)))


def _scaled_instruction(into: Expr, m: Expr, n: Expr, *rest: Expr) -> None:
    depth = rest[0] if len(rest) > 8 else ir.as_expr(0)  # 0.26 does not pass it
    a, b, scale, *flags, sparse = rest[-8:]
    own = (scale, 23, 1), (depth == 96, 31, 1)
    _store(into, packed(UINT32, *_product(m, n, a, b, flags, sparse), *own))


def _advanced(descriptor: Expr, by: Expr) -> Expr:
    """The lower half does not carry into the upper."""
    whole = ir.convert(descriptor, UINT64)
    return packed(UINT64, (whole + ir.convert(by, UINT64), 0, 32), (whole >> 32, 32, 32))


# By their names in CUDA, less the prefixes.
HELPERS: dict[str, Callable[..., Expr | None]] = {
    "wgmma_encode_matrix_descriptor": partial(_matrix, "wgmma"),
    "tcgen05_encode_matrix_descriptor": partial(_matrix, "tcgen05"),
    "tcgen05_encode_instr_descriptor": _instruction,
    "tcgen05_encode_instr_descriptor_block_scaled": _scaled_instruction,
    "smem_desc_add_16B_offset": _advanced,
    "get_tmem_addr": get_tmem_addr,
}


def helper(name: str) -> Callable[..., Expr | None] | None:
    return HELPERS.get(name.removeprefix("tvm_builtin_").removeprefix("ptx_"))
