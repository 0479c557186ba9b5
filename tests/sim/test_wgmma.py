"""`wgmma`: its values against NumPy, and what is found when a wait is missing."""

import runpy

import ml_dtypes
import numpy as np
import pytest

import tirx
from support import ROOT, kernel, run_clean

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
}
MODES = {16: 0, 128: 1, 64: 2, 32: 3}  # by the bytes in a line
THREAD = np.arange(128)[:, None]
ROW, QUAD = THREAD // 32 * 16 + THREAD % 32 // 4, THREAD % 4


def as_bytes(matrix, element):
    if element == "b1":
        return np.packbits(matrix.astype(np.uint8), axis=1, bitorder="little")
    return np.ascontiguousarray(matrix.astype(TYPES[element])).view(np.uint8)


def laid_out(matrix, element, width, is_transposed):
    """Its image, in atoms of eight lines of `width` bytes; and its descriptor, from byte 0."""
    lines = as_bytes(matrix.T if is_transposed else matrix, element)
    lines = np.pad(lines, ((0, 0), (0, -lines.shape[1] % width)))
    pieces = lines.reshape(len(lines), -1, width).swapaxes(0, 1).reshape(-1, 16)
    at = np.arange(len(pieces))
    image = pieces[at ^ at // 8 % (width // 16)].ravel()
    leading, stride = len(lines) * width, 8 * width
    if is_transposed and width == 16:
        leading, stride = stride, leading
    descriptor = MODES[width] << 62 | stride >> 4 << 32 | leading >> 4 << 16
    return np.pad(image, (0, -len(image) % 1024)), descriptor


def accumulator(matrix, dtype):
    i = np.arange(matrix.shape[1] // 2)
    elements = matrix[ROW + i // 2 % 2 * 8, i // 4 * 8 + 2 * QUAD + i % 2].astype(TYPES[dtype])
    elements = np.ascontiguousarray(elements)
    return elements.view(np.uint32) if dtype == "f16" else elements


def multiplied(opcode, a, b, c, rest, width=128, flips=(0, 0), in_registers=False, extra=0):
    """`rest` is the operands after `b`, where `X[t, 4]` is a thread's element of `extra`."""
    words = [each for each in opcode.split(".") if each in (*TYPES, "b1")]
    (of_a, a_bits), (of_b, b_bits) = (
        laid_out(matrix, element, width, flip)
        for matrix, element, flip in zip((a, b), words[1:], flips, strict=True)
    )
    i = np.arange(4)
    registers = as_bytes(a, words[1]).view(np.uint32)[ROW + i % 2 * 8, QUAD + i // 2 * 4]
    registers = np.hstack([registers, np.broadcast_to(extra, (128, 1)).astype(np.uint32)])
    image, d = np.concatenate([of_a, of_b]).view(np.uint32), accumulator(c, words[0])
    a_operand = "*[X[t, i] for i in range(4)]" if in_registers else f"base + T.uint64({a_bits})"
    body = f"""
    t = T.cuda.thread_idx("x")
    S = T.alloc_shared(({len(image)},), "uint32", align=1024)
    for i in range(t, {len(image)}, 128):
        S[i] = Image[i]
    T.ptx["fence.proxy.async"]()
    T.cuda.cta_sync()
    base = T.uint64(T.cuda.cvta_generic_to_shared(S.ptr_to([0]))) >> 4
    b = base + T.uint64({b_bits + len(of_a) // 16})
    d = T.alloc_local(({d.shape[1]},), "{d.dtype}")
    for i in T.unroll({d.shape[1]}):
        d[i] = D[t, i]
    T.ptx.wgmma.fence.sync.aligned()
    T.ptx["wgmma.mma_async.{opcode}"](*[d[i] for i in range({d.shape[1]})], {a_operand}, b, {rest})
    T.ptx.wgmma.commit_group.sync.aligned()
    T.ptx.wgmma.wait_group.sync.aligned(0)
    for i in T.unroll({d.shape[1]}):
        D[t, i] = d[i]
    """
    params = 'Image: T.Tensor((n,), "uint32"), X: T.Tensor((128, 5), "uint32"), '
    program = kernel(params + f'D: T.Tensor({d.shape}, "{d.dtype}")', body, block=128)
    run_clean(program, [image, registers, d])
    return d


def operands(columns, depth, low=-4, high=5):
    rng = np.random.default_rng(depth)
    return [rng.integers(low, high, n) for n in ((64, depth), (columns, depth), (64, columns))]


@pytest.mark.parametrize("width", MODES)
@pytest.mark.parametrize("flips", [(0, 1), (1, 0)])
def test_every_swizzle_in_both_majors(width, flips):
    a, b, c = operands(24, 16)
    rest = f"True, 1, 1, {flips[0]}, {flips[1]}"
    got = multiplied("sync.aligned.m64n24k16.f32.f16.f16", a, b, c, rest, width, flips)
    np.testing.assert_array_equal(got, accumulator(a @ b.T + c, "f32"))


@pytest.mark.parametrize(
    ("types", "depth", "span", "rest", "sign", "kept", "in_registers"),
    [
        ("f16.f16.f16", 16, (-4, 5), "True, -1, 1, 0", -1, 1, True),
        ("f32.bf16.bf16", 16, (-4, 5), "False, -1, -1, 0, 0", 1, 0, False),
        ("f32.tf32.tf32", 8, (-4, 5), "True, 1, -1", -1, 1, True),
        ("f32.e4m3.e5m2", 32, (-4, 5), "True, 1, 1", 1, 1, True),
        ("f16.e5m2.e4m3", 32, (-4, 5), "False, 1, 1", 1, 0, False),
        ("s32.s8.s8", 32, (-128, 128), "True", 1, 1, True),
        ("s32.u8.u8", 32, (0, 256), "True", 1, 1, False),
        ("s32.b1.b1.and.popc", 256, (0, 2), "True", 1, 1, False),
    ],
)
def test_every_type(types, depth, span, rest, sign, kept, in_registers):
    a, b, c = operands(16, depth, *span)
    opcode = f"sync.aligned.m64n16k{depth}.{types}"
    got = multiplied(opcode, a, b, c, rest, in_registers=in_registers)
    np.testing.assert_array_equal(got, accumulator(sign * a @ b.T + kept * c, types[:3]))


@pytest.mark.parametrize("saturates", [False, True])
def test_an_integer_sum_wraps_or_saturates(saturates):
    a, b, c = operands(8, 32, -128, 128)
    c = np.where(c > 0, 2**31 - 1, -(2**31))
    opcode = f"sync.aligned.m64n8k32{'.satfinite' if saturates else ''}.s32.s8.s8"
    want = np.clip(a @ b.T + c, -(2**31), 2**31 - 1) if saturates else a @ b.T + c
    np.testing.assert_array_equal(multiplied(opcode, a, b, c, "True"), accumulator(want, "s32"))


@pytest.mark.parametrize("in_registers", [False, True])
def test_a_sparse_product_places_each_pair_by_its_metadata(in_registers):
    a, b, c = operands(8, 32)
    places = np.sort(np.random.default_rng(0).random((64, 8, 4)).argsort()[..., :2]).reshape(64, 16)
    kept, whole = a[:, :16], np.zeros_like(a)
    np.put_along_axis(whole, places + np.arange(16) // 2 * 4, kept, axis=1)
    halves = (places.reshape(64, 2, 8) << 2 * np.arange(8)).sum(axis=2)
    metadata = np.where(QUAD >= 2, halves[ROW, QUAD % 2] | halves[ROW + 8, QUAD % 2] << 16, 0)
    opcode, rest = "sp.sync.aligned.m64n8k32.f32.f16.f16", "X[t, 4], 1, True, 1, 1, 0"
    rest += "" if in_registers else ", 0"
    got = multiplied(opcode, kept, b, c, rest, in_registers=in_registers, extra=metadata)
    np.testing.assert_array_equal(got, accumulator(whole @ b.T + c, "f32"))


@pytest.mark.parametrize("block", [32, 160])
def test_warps_that_are_in_no_warpgroup_may_wait_but_not_multiply(block):
    wait = "T.ptx.wgmma.commit_group.sync.aligned()\nT.ptx.wgmma.wait_group.sync.aligned(0)"
    run_clean(kernel("", wait, block=block), [])
    body = """
    d, tile = T.alloc_local((4,), "int32"), T.uint64(0)
    if T.cuda.thread_idx("x") >= T.cuda.block_dim("x") - 32:
        T.ptx.wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8(
            d[0], d[1], d[2], d[3], tile, tile, False
        )
    """
    (finding,) = tirx.run(kernel("", body, block=block), device="sim").findings
    assert finding.code == "divergent-barrier" and "whole warpgroup" in finding.message


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_pipelined_gemm(device):
    gemm = runpy.run_path(ROOT / "benchmarks/pipelines/hopper_gemm.py")
    args, want = gemm["example"](np.random.default_rng(0))
    run_clean(gemm["kernel"], args, device)
    np.testing.assert_allclose(args[2], want[2], rtol=gemm["RTOL"], atol=gemm["ATOL"])
