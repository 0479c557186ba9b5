"""The matrix instructions of Blackwell's warps: narrow floats, scales, and tiles of bytes."""

import numpy as np
import pytest

from support import kernel, run_clean
from test_ptx_semantics import T4, G, accumulator, execute
from tirx.sim.ptx.conversions import small_float


def fragments(matrix, element, per_register):
    """The registers of [row, k], with `per_register` elements in each."""
    codes = matrix.astype(small_float(element)).view(np.uint8).astype(np.uint32)
    if element == "e2m1" and per_register == 4:
        codes <<= 2
    i = np.arange(per_register)
    return [
        (codes[G + top, left + per_register * T4 + i] << 32 // per_register * i)
        .sum(axis=1)
        .astype(np.uint32)
        for left in range(0, matrix.shape[1], 4 * per_register)
        for top in range(0, len(matrix), 8)
    ]


def operands(depth):
    rng = np.random.default_rng(0)
    return [rng.integers(-4, 5, size) / 2 for size in ((16, depth), (8, depth), (16, 8))]


@pytest.mark.parametrize("types", ["e2m1.e3m2", "e2m3.e2m1", "e4m3.e5m2"])
def test_narrow_floats_take_a_byte_each(types):
    (a, b, c), (of_a, of_b) = operands(32), types.split(".")
    sources = [*fragments(a, of_a, 4), *fragments(b, of_b, 4), *accumulator(c, "f32")]
    got = execute(f"mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.{types}.f32", *sources)
    np.testing.assert_array_equal(got, accumulator(a @ b.T + c, "f32"))


@pytest.mark.parametrize(
    ("kind", "depth", "blocks", "scale", "byte"),
    [
        ("mxf8f6f4.block_scale", 32, 1, "ue8m0", 3),
        ("mxf4.block_scale", 64, 2, "ue8m0", 2),
        ("mxf4nvf4.block_scale.scale_vec::4X", 64, 4, "ue4m3", 0),
    ],
)
def test_each_block_has_the_scale_that_its_lane_gives(kind, depth, blocks, scale, byte):
    a, b, c = operands(depth)
    powers = np.random.default_rng(1).integers(-2, 3, (32, 4))
    codes = powers + 127 if scale == "ue8m0" else powers + 7 << 3
    words = codes.astype(np.uint8).view(np.uint32)[:, 0]
    rows, columns = np.arange(16), np.arange(8)
    of_a, of_b = (
        np.repeat(2.0 ** powers[lanes, byte : byte + blocks], depth // blocks, axis=1)
        for lanes in (rows % 8 * 4 + 2 + rows // 8, columns * 4 + 3)
    )
    got = execute(
        f"mma.sync.aligned.m16n8k{depth}.row.col.kind::{kind}.f32.e2m1.e2m1.f32.{scale}",
        *fragments(a, "e2m1", depth // 8),
        *fragments(b, "e2m1", depth // 8),
        *accumulator(c, "f32"),
        *(words, np.uint16(byte), np.uint16(1), words, np.uint16(byte), np.uint16(3)),
    )
    np.testing.assert_array_equal(got, accumulator((a * of_a) @ (b * of_b).T + c, "f32"))


def through_shared(statement, tile, registers):
    """Run `statement` on a 16x16 tile of bytes `S` and two registers `r`, and give both back."""
    body = f"""
    t = T.cuda.thread_idx("x")
    S = T.alloc_shared((16, 16), "uint8", align=16)
    for i in range(t, 256, 32):
        S[i // 16, i % 16] = A[i]
    T.cuda.warp_sync()
    {statement}
    T.cuda.warp_sync()
    for i in range(t, 256, 32):
        A[i] = S[i // 16, i % 16]
    """
    program = kernel('A: T.Tensor((256,), "uint8"), r: T.Tensor((32, 2), "uint32")', body)
    tile, registers = run_clean(program, [tile.ravel().copy(), registers.view(np.uint32).copy()])
    return tile.reshape(16, 16), registers.view(np.uint8)


@pytest.mark.parametrize("shape", ["m16n16.x1.trans", "m8n16.x2"])
@pytest.mark.parametrize(
    ("packing", "bits"), [("b8x16.b4x16_p64", 4), ("b8x16.b6x16_p32", 6), ("b8", 8)]
)
def test_bytes_are_loaded_and_narrower_elements_widened(shape, packing, bits):
    if (shape, packing) == ("m8n16.x2", "b8"):
        shape, packing = "m8n8.x2", "b16"
    codes = np.random.default_rng(0).integers(0, 2**bits, (16, 16))
    rows = (sum(int(code) << bits * at for at, code in enumerate(row)) for row in codes)
    tile = np.array([[*row.to_bytes(2 * bits, "little").ljust(16, b"\xff")] for row in rows], "u1")
    opcode = f"ldmatrix.sync.aligned.{shape}.shared.{packing}"
    statement = f'T.ptx["{opcode}"](r[t, 0], r[t, 1], S.ptr_to([t % 16, 0]))'
    _, got = through_shared(statement, tile, np.zeros((32, 8), np.uint8))
    i, seen = np.arange(8), codes.T if "trans" in shape else codes
    np.testing.assert_array_equal(got, seen[G + i // 4 * 8, 4 * T4 + i % 4])


def test_an_accumulator_of_bytes_is_stored_transposed():
    matrix, i = np.arange(256, dtype=np.uint8).reshape(16, 16), np.arange(8)
    registers = matrix[G + i // 2 % 2 * 8, i // 4 * 8 + 2 * T4 + i % 2]
    opcode = "stmatrix.sync.aligned.m16n8.x2.trans.shared.b8"
    statement = f'T.ptx["{opcode}"](S.ptr_to([t % 16, 0]), r[t, 0], r[t, 1])'
    got, _ = through_shared(statement, 0 * matrix, np.ascontiguousarray(registers))
    np.testing.assert_array_equal(got, matrix.T)
