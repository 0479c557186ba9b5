"""Block-scaled `tcgen05.mma`, from TMA to the sums, beside NumPy and the reference."""

import numpy as np
import pytest

from support import failure
from tile_support import dump, kernel_text, ours, results, thoroughly, with_tensor_memory

LOAD = 'T.ptx["cp.async.bulk.tensor.2d.shared::cta.global.tile.mbarrier::complete_tx::bytes"]'
COMMIT = 'T.ptx["tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"]'
# The kind, the types of A and of its scale factors, K for one instruction, and factors for that.
CASES = {
    "mxfp8": ("mxf8f6f4", "float8_e4m3fn", "float8_e8m0fnu", 32, 1),
    "mxfp4": ("mxf4", "float4_e2m1fn", "float8_e8m0fnu", 64, 2),
    "nvfp4": ("mxf4nvf4", "float4_e2m1fn", "float8_e4m3fn", 64, 4),
}


def scaled(kind, dtype, scale, depth, count):
    """128 by 128, by four instructions' worth of K. A line of each operand is 128 bytes."""
    factors = 4 * count
    words = f"S[({count}, 32, 4) : (4 @ TCol, 1 @ TLane, 1 @ TCol)] + R[4 : 32 @ TLane]"
    cells = f"S[(4, 32, {count}, 4) : (4 @ TCol, 1 @ TLane, 16 @ TCol, 1 @ TCol)]"
    parts = []
    for name, first in (("A", 128), ("B", 160)):
        own = name.lower()
        parts.append(f"""
            swizzled = mma_shared_layout("uint8", 3, (128, 128))
            bytes_{own} = T.alloc_shared((128, 128), "uint8", layout=swizzled, align=1024)
            {own} = bytes_{own}.view("{dtype}").rearrange("(i r) (j c) -> i j r c", i=1, j=4)
            staged_{own} = T.alloc_shared(({count}, 32, 16), "{scale}", layout="default", align=16)
            for j in range({factors}):
                staged_{own}[j // 4, tid % 32, warp * 4 + j % 4] = Scale{name}[tid, j]
            ty = T.Tensor(({count}, 32, 4), "uint32", scope="tmem", layout=TileLayout({words}))
            words_{own} = T.cuda.decl_tmem(base + T.uint32({first}), ty_args=[ty])
            in_cells = TileLayout({cells} + R[4 : 32 @ TLane])
            ty = T.Tensor((128, {factors}), "{scale}", scope="tmem", layout=in_cells)
            factors_{own} = T.cuda.decl_tmem(base + T.uint32({first}), ty_args=[ty])
            scale_{own} = factors_{own}.rearrange("(i r) (j c) -> i j r c", i=1, j=4)
        """)
    product = f"""
        landed = T.alloc_shared((1,), "uint64")
        layout = tmem_mma_operand_layout("D", (128, 128), "float32", M=128, cta_group=1)
        ty = T.Tensor((128, 128), "float32", scope="tmem", layout=layout)
        sums = T.cuda.decl_tmem(base, ty_args=[ty])
        d = sums.view(1, 1, 128, 128)
        if tid == 0:
            T.ptx.mbarrier.init.shared.b64(landed.ptr_to([0]), 1)
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.cta_sync()
        if tid == 0:
            at = landed.ptr_to([0])
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(at, T.uint32(2 * 128 * 128))
            apply({LOAD},
                bytes_a, A, box=(128, 128), coords=(0, 0), swizzle=3, mbar=at)
            apply({LOAD},
                bytes_b, B, box=(128, 128), coords=(0, 0), swizzle=3, mbar=at)
            T.cuda.mbarrier_wait(at, 0)
            apply(T.ptx["tcgen05.cp.cta_group::1.32x128b.warpx4"], words_a, staged_a.view("uint32"))
            apply(T.ptx["tcgen05.cp.cta_group::1.32x128b.warpx4"], words_b, staged_b.view("uint32"))
            apply(T.ptx["tcgen05.mma.cta_group::1.kind::{kind}.block_scale.scale_vec::{count}X"],
                d, a, b, scale_a, scale_b, instruction_shape=(128, 128, {depth}))
            {COMMIT}(done.ptr_to([0]))
        T.cuda.mbarrier_wait(done.ptr_to([0]), 0)
    """
    params = [f'{name}: T.Tensor((128, 128), "uint8")' for name in "AB"]
    params += [f'Scale{name}: T.Tensor((128, {factors}), "{scale}")' for name in "AB"]
    params.append('Out: T.Tensor((128, 128), "uint32")')
    return kernel_text(", ".join(params), *with_tensor_memory(*parts, product, dump(128)))


def as_bytes(values):
    bits = values.view(np.uint8)
    return bits[:, ::2] | bits[:, 1::2] << 4 if "float4" in values.dtype.name else bits


def assert_scaled(tmp_path, text, case, *how):
    _, dtype, scale, depth, count = CASES[case]
    rng = np.random.default_rng(0)
    a, b = rng.choice([-3, -1.5, 0, 0.5, 1, 2], (2, 128, 4 * depth))
    of_a, of_b = rng.choice([0.5, 1, 2, 4], (2, 128, 4 * count))
    args = [a.astype(dtype), b.astype(dtype), of_a.astype(scale), of_b.astype(scale)]
    if 'A: T.Tensor((128, 128), "uint8")' in text:
        args[:2] = (as_bytes(each) for each in args[:2])
    got = results(tmp_path, text, [*args, np.zeros((128, 128), "uint32")], *how)[4]
    left, right = (x * by.repeat(depth // count, axis=1) for x, by in ((a, of_a), (b, of_b)))
    np.testing.assert_array_equal(got.view("float32"), left @ right.T)


@thoroughly
@pytest.mark.parametrize("case", CASES)
def test_each_block_of_k_has_its_own_scale(tmp_path, case, is_thorough):
    assert_scaled(tmp_path, scaled(*CASES[case]), case, is_thorough)


@pytest.mark.parametrize("case", CASES)
def test_operands_can_be_plain_matrices_of_their_own_type(tmp_path, case):
    _, dtype, _, depth, count = CASES[case]
    text = scaled(*CASES[case]).replace(", box=(128, 128)", "")
    for old, new in (
        ('"uint8", 3, (128, 128)', f'"{dtype}", 3, (128, {4 * depth})'),
        ('(128, 128), "uint8"', f'(128, {4 * depth}), "{dtype}"'),
        (
            "d, a, b, scale_a, scale_b, ",
            "sums, bytes_a, bytes_b, factors_a, factors_b, ",
        ),
        ("layout=in_cells", f"layout=T.cuda.layout.tmem_scale_layout((128, {4 * count}))"),
    ):
        assert old in text
        text = text.replace(old, new)
    assert_scaled(tmp_path, text, case, False)


def test_scale_factors_in_another_layout_are_refused_with_the_right_one(tmp_path):
    text = scaled(*CASES["nvfp4"]).replace("layout=in_cells", "layout=None")
    problem = failure(ours, tmp_path, text.replace("scale_a, scale_b, ", "factors_a, factors_b, "))
    assert problem.code == "tile-operand" and "tmem_scale_layout((128, 16))" in problem.help
