"""TVM's helpers that fill bit fields, which `inline_cuda` does not read. The ISA gives the bits."""

from collections.abc import Callable

from tirx import ir
from tirx.backend.cuda import ops as cuda
from tirx.engines.tvm.model import pointers
from tirx.ir import UINT32, UINT64, Expr
from tirx.ir.operators import select
from tirx.script.ir_builder.builder import emit

Field = tuple[Expr | int, int, int]  # a value, its lowest bit and its width


def _packed(dtype: ir.DType, *fields: Field) -> Expr:
    word: Expr = ir.const(0, dtype)
    for value, low, width in fields:
        word = word | (ir.convert(value, dtype) & (1 << width) - 1) << low
    return word


def _store(pointer: Expr, word: Expr) -> None:
    place = pointers.pointee(pointers.moved(pointer, element=word.dtype))
    bits = ir.convert(word, place.dtype)
    emit(ir.TensorStore(place.tensor, place.indices, bits))


def _looked_up(index: Expr, table: tuple[int, ...]) -> Expr:
    value = ir.as_expr(0)
    for at, entry in enumerate(table):
        value = select(index == at, ir.as_expr(entry), value)
    return value


def _matrix(start: Expr, leading: Expr, stride: Expr) -> list[Field]:
    address = ir.Call(cuda.TO_SHARED, (start,), UINT32)
    return [(address >> 4, 0, 14), (leading, 16, 14), (stride, 32, 14)]


def _wgmma_matrix(into: Expr, start: Expr, leading: Expr, stride: Expr, swizzle: Expr) -> None:
    mode = _looked_up(swizzle, (0, 3, 2, 1))
    _store(into, _packed(UINT64, *_matrix(start, leading, stride), (mode, 62, 2)))


def _tcgen05_matrix(into: Expr, start: Expr, leading: Expr, stride: Expr, swizzle: Expr) -> None:
    mode, version = _looked_up(swizzle, (0, 6, 4, 2, 1)), (1, 46, 2)
    _store(into, _packed(UINT64, *_matrix(start, leading, stride), version, (mode, 61, 3)))


def _product(m: Expr, n: Expr, a: Expr, b: Expr, flags: list[Expr], sparse: Expr) -> list[Field]:
    """What both kinds of instruction descriptor have. `flags` transpose, then negate, a and b."""
    bits = [(flag, low, 1) for flag, low in zip(flags, (15, 16, 13, 14), strict=True)]
    return [(sparse, 2, 1), (a, 7, 3), (b, 10, 3), *bits, (n >> 3, 17, 6), (m >> 4, 24, 5)]


def _instruction(into: Expr, m: Expr, n: Expr, d: Expr, a: Expr, b: Expr, *rest: Expr) -> None:
    *flags, saturates, sparse = rest
    _store(
        into, _packed(UINT32, *_product(m, n, a, b, flags, sparse), (saturates, 3, 1), (d, 4, 2))
    )


def _scaled_instruction(into: Expr, m: Expr, n: Expr, *rest: Expr) -> None:
    depth = rest[0] if len(rest) > 8 else ir.as_expr(0)  # 0.26 does not pass it
    a, b, scale, *flags, sparse = rest[-8:]
    own = (scale, 23, 1), (depth == 96, 31, 1)
    _store(into, _packed(UINT32, *_product(m, n, a, b, flags, sparse), *own))


def _advanced(descriptor: Expr, by: Expr) -> Expr:
    """The lower half does not carry into the upper."""
    whole = ir.convert(descriptor, UINT64)
    return _packed(UINT64, (whole + ir.convert(by, UINT64), 0, 32), (whole >> 32, 32, 32))


def _tensor_memory_address(start: Expr, lanes: Expr, columns: Expr) -> Expr:
    base, down, along = (ir.convert(each, UINT32) for each in (start, lanes, columns))
    return _packed(UINT32, (base + along, 0, 16), ((base >> 16) + down, 16, 16))


# By their names in CUDA, less the prefixes.
HELPERS: dict[str, Callable[..., Expr | None]] = {
    "wgmma_encode_matrix_descriptor": _wgmma_matrix,
    "tcgen05_encode_matrix_descriptor": _tcgen05_matrix,
    "tcgen05_encode_instr_descriptor": _instruction,
    "tcgen05_encode_instr_descriptor_block_scaled": _scaled_instruction,
    "smem_desc_add_16B_offset": _advanced,
    "get_tmem_addr": _tensor_memory_address,
}


def helper(name: str) -> Callable[..., Expr | None] | None:
    return HELPERS.get(name.removeprefix("tvm_builtin_").removeprefix("ptx_"))
