"""`wgmma` and `tcgen05.mma` as tile operations."""

import re

import numpy as np
import pytest

from support import failure
from tile_support import (
    dump,
    fill,
    kernel_text,
    ours,
    results,
    small_numbers,
    thoroughly,
    with_tensor_memory,
)

POOL = "pool = SMEMPool()"


def staged(name, shape, dtype, mode, major="k", top="0"):
    """The matrix `name`, copied to shared memory as its lower-case twin."""
    rows, depth = shape
    stored = shape if major == "k" else shape[::-1]
    layout = f'mma_shared_layout("{dtype}", {min(mode, 3)}, {stored})'
    if mode == 4:
        lines = f"({stored[0]}, {stored[1] // 32}, 32) : (32, {32 * stored[0]}, 1)"
        layout = f"ComposeLayout(3, 2, 2, TileLayout(S[{lines}]))"
    return f"""
        {name}_kept = pool.alloc({stored}, "{dtype}", layout={layout}, align=1024)
        {name.lower()} = {name}_kept.permute({"0, 1" if major == "k" else "1, 0"})
        for i in range(tid, {rows * depth}, 128):
            {name.lower()}[i // {depth}, i % {depth}] = {name}[{top} + i // {depth}, i % {depth}]
        T.ptx.fence.proxy.async_.shared__cta()
    """


def matrices(m, n, k, dtype, out):
    return f'A: T.Tensor({m, k}, "{dtype}"), B: T.Tensor({n, k}, "{dtype}"), Out: T.Tensor({out})'


def operands(m, n, k, dtype):
    a, b = small_numbers(1, (m, k), dtype), small_numbers(2, (n, k), dtype)
    return a, b, a.astype(np.float64) @ b.astype(np.float64).T


# wgmma

TYPES = {"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "e4m3": "float8_e4m3fn"}
TYPES |= {"s8": "int8", "f32": "float32", "s32": "int32"}


def on_hopper(inputs, sums, mode, majors=("k", "k"), options="", a_in_registers=False):
    """128 x 64 x 128, with instructions of 64 x 32."""
    dtype, held = TYPES[inputs], TYPES[sums]
    depth, run = 32 // np.dtype(dtype).itemsize, 4 // np.dtype(dtype).itemsize
    row = "m * 64 + warp * 16 + i * 8 + tid % 32 // 4"
    part = ":" if a_in_registers else "k : k + 64"
    in_registers = f"""
        fragments = T.cuda.layout.wgmma_register_layout("A", (128, 128), "{dtype}")
        a = T.alloc_local((128, 128), "{dtype}", layout=fragments)
        own_a = a.view(2, {32 // run}, 2, {run}, layout="default")
        for m, j, i, v in T.grid(2, {32 // run}, 2, {run}):
            own_a[m, j, i, v] = A[{row}, (j * 4 + tid % 4) * {run} + v]
    """
    product = f"""
        T.cuda.cta_sync()
        spread = T.cuda.layout.wgmma_register_layout("D", (128, 64), "{held}")
        d = T.alloc_local((128, 64), "{held}", layout=spread)
        mma = T.ptx["wgmma.mma_async.sync.aligned.m64n32k{depth}.{sums}.{inputs}.{inputs}"]
        T.ptx.wgmma.fence.sync.aligned()
        for half in range(2):
            k = half * 64
            apply(mma, d, a[:, {part}], b[:, {part}], scope="warpgroup", a_major="{majors[0]}",
                b_major="{majors[1]}", accum=half > {int(a_in_registers)}{options})
        T.ptx.wgmma.commit_group.sync.aligned()
        T.ptx.wgmma.wait_group.sync.aligned(0)
        own = d.view(2, 8, 2, 2, layout="default")
        for m, j, i, v in T.grid(2, 8, 2, 2):
            Out[{row}, j * 8 + tid % 4 * 2 + v] = own[m, j, i, v]
    """
    of_a = in_registers if a_in_registers else staged("A", (128, 128), dtype, mode, majors[0])
    of_b = staged("B", (64, 128), dtype, mode, majors[1])
    return kernel_text(
        matrices(128, 64, 128, dtype, f'(128, 64), "{held}"'), POOL, of_a, of_b, product
    )


@thoroughly
@pytest.mark.parametrize(
    ("inputs", "sums", "mode", "majors", "in_registers"),
    [
        ("f16", "f32", 0, ("k", "mn"), False),
        ("f16", "f16", 1, ("mn", "k"), False),
        ("bf16", "f32", 2, ("mn", "mn"), False),
        ("f16", "f32", 3, ("mn", "k"), False),
        ("tf32", "f32", 3, ("k", "k"), False),
        ("s8", "s32", 2, ("k", "k"), False),
        ("bf16", "f32", 3, ("k", "mn"), True),
        ("e4m3", "f32", 3, ("k", "k"), True),
        ("tf32", "f32", 1, ("k", "k"), True),
    ],
)
def test_wgmma_gives_the_product(tmp_path, inputs, sums, mode, majors, in_registers, is_thorough):
    negates = sums != "s32"
    text = on_hopper(inputs, sums, mode, majors, f", neg_b={negates}", in_registers)
    a, b, want = operands(128, 64, 128, TYPES[inputs])
    args = [a, b, np.zeros((128, 64), TYPES[sums])]
    got = results(tmp_path, text, args, is_thorough, has_reference=False)[2]
    np.testing.assert_array_equal(got, -want if negates else want)


def mended(tmp_path, text, right, wrong):
    """With `wrong` for `right` it is refused, and this is it with the advice followed."""
    assert right in text
    problem = failure(ours, tmp_path, broken := text.replace(right, wrong))
    assert problem.code == "tile-operand" and "apply(" in broken.splitlines()[problem.line - 1]
    (advice,) = re.findall("`(.*)`", problem.help)
    return text.replace(right, advice)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('mma_shared_layout("float16", 2, (64, 128))', "None"),
        ('mma_shared_layout("float16", 2, (64, 128))', "TileLayout(S[(64, 128) : (136, 1)])"),
        (
            'mma_shared_layout("float16", 2, (128, 128))',
            "ComposeLayout(3, 3, 3, TileLayout(S[(128, 128)]))",
        ),
        ('T.cuda.layout.wgmma_register_layout("D", (128, 64), "float32")', "None"),
        (
            'T.cuda.layout.wgmma_register_layout("D", (128, 64), "float32")',
            "TileLayout(S[(128, 64) : (1 @ tid_in_wg, 1)])",
        ),
        ('b_major="k"', 'b_major="mn"'),
    ],
)
def test_what_wgmma_cannot_take_is_refused_with_what_it_can(tmp_path, right, wrong):
    text = mended(tmp_path, on_hopper("f16", "f32", 2), right, wrong)
    a, b, want = operands(128, 64, 128, "float16")
    got = results(tmp_path, text, [a, b, np.zeros((128, 64), "float32")], False)[2]
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (', scope="warpgroup"', "", "thread-scope", 'scope="warpgroup"'),
        ("block=128", "block=64", "thread-scope", "all 128 threads"),
        ("f32.f16.f16", "f32.bf16.bf16", "tile-operand", "holds float16"),
        ("m64n32", "m64n48", "tile-operand", "not whole tiles of 64 by 48"),
        ("b[:, k : k + 64]", "b[:, :32]", "tile-operand", "the repeats have to be"),
        ("half * 64", "half * 64 + tid // 200", "bad-call", "cannot be sliced"),
        ('a_major="k"', 'a_major="m"', "bad-call", '"k" or "mn"'),
    ],
)
def test_a_wrong_wgmma_is_refused(tmp_path, old, new, code, words):
    problem = failure(ours, tmp_path, on_hopper("f16", "f32", 2).replace(old, new))
    assert problem.code == code and words in f"{problem.message} {problem.help}", str(problem)


# tcgen05.mma

KINDS = {
    "float16": "f16",
    "bfloat16": "f16",
    "float32": "tf32",
    "int8": "i8",
    "float8_e5m2": "f8f6f4",
}


def commit(blocks):
    name = f"tcgen05.commit.cta_group::{blocks}.mbarrier::arrive::one.shared::cluster"
    if blocks == 1:
        return f'T.ptx["{name}.b64"](done.ptr_to([0]))'
    return f'T.ptx["{name}.multicast::cluster.b64"](done.ptr_to([0]), T.uint16(3))'


def on_blackwell(dtype, sums, m, blocks=1, ws=False, mode=3, majors=("k", "k"), of_a=""):
    """One instruction's M by 128 by 128. `Out` gets each block's cells."""
    rows, depth, rank = m // blocks, 32 // np.dtype(dtype).itemsize, 'T.cuda.block_idx("x")'
    name = f"tcgen05.mma{'.ws' * ws}.cta_group::{blocks}.kind::{KINDS[dtype]}"
    layout = (
        f'tmem_mma_operand_layout("D", {rows, 128}, "{sums}", M={m}, cta_group={blocks}, ws={ws})'
    )
    formats = ', a_format="tf32", b_format="tf32"' * (dtype == "float32")
    product = f"""
        {"T.cuda.cluster_sync()" if blocks > 1 else "T.cuda.cta_sync()"}
        ty = T.Tensor({rows, 128}, "{sums}", scope="tmem", layout={layout})
        d = T.cuda.decl_tmem(base, ty_args=[ty])
        tiled_a = a.rearrange("(i r) (j c) -> i j r c", i=1, c={depth})
        tiled_b = b.rearrange("(i r) (j c) -> i j r c", i=1, c={depth})
        if tid == 0 and {rank} == 0:
            apply(T.ptx["{name}"], d.view(1, 1, {rows}, 128), tiled_a, tiled_b,
                instruction_shape={m, 128, depth},
                a_major="{majors[0]}", b_major="{majors[1]}"{formats})
            {commit(blocks)}
        T.cuda.mbarrier_wait(done.ptr_to([0]), 0)
    """
    modes = [4 if (major, dtype) == ("mn", "float32") else mode for major in majors]
    parts = with_tensor_memory(
        POOL,
        fill(128, 0),
        of_a or staged("A", (rows, 128), dtype, modes[0], majors[0], f"{rank} * {rows}"),
        staged("B", (128 // blocks, 128), dtype, modes[1], majors[1], f"{rank} * 64"),
        "pool.commit()",
        product,
        dump(128, f"Out[{rank}, tid, j]"),
        blocks=blocks,
    )
    params = matrices(m, 128, 128, dtype, f'({blocks}, 128, 128), "uint32"')
    return kernel_text(params, *parts, launch=f"grid={blocks}, block=128, cluster={blocks}")


def sums_in(cells, sums, rows, is_half):
    """The matrix, from the cells of each block."""
    values = cells.view(sums)[..., :: 4 // np.dtype(sums).itemsize]
    if is_half:
        return values.reshape(4, 32, 128)[:, :16].reshape(64, 128)
    folds = 128 // rows
    folded = values[..., : 128 // folds].reshape(-1, folds, rows, 128 // folds)
    return folded.swapaxes(1, 2).reshape(-1, 128)


def assert_product(tmp_path, text, dtype, sums, m, blocks=1, ws=False, *how):
    a, b, want = operands(m, 128, 128, dtype)
    cells = results(tmp_path, text, [a, b, np.zeros((blocks, 128, 128), "uint32")], *how)[2]
    np.testing.assert_array_equal(sums_in(cells, sums, m // blocks, m == 64 and not ws), want)


@thoroughly
@pytest.mark.parametrize(
    "case",
    [
        ("float16", "float32", 128, 1, False, 0, ("mn", "k")),
        ("float16", "float16", 64, 1, False, 1, ("k", "mn")),
        ("bfloat16", "float32", 256, 2, False, 2, ("mn", "mn")),
        ("float16", "float32", 128, 2, False, 3, ("k", "k")),
        ("float16", "float32", 64, 1, True, 3, ("k", "k")),
        ("float32", "float32", 64, 1, False, 3, ("mn", "k")),
        ("int8", "int32", 128, 1, False, 2, ("k", "mn")),
        ("float8_e5m2", "float32", 128, 1, True, 3, ("k", "k")),
    ],
    ids=str,
)
def test_tcgen05_gives_the_product(tmp_path, case, is_thorough):
    dtype, sums, m, blocks, ws, *_ = case
    text = on_blackwell(*case)
    assert_product(tmp_path, text, dtype, sums, m, blocks, ws, is_thorough)


@thoroughly
@pytest.mark.parametrize("m", [128, 64])
def test_a_can_be_in_tensor_memory(tmp_path, m, is_thorough):
    row = "tid" if m == 128 else "warp * 16 + tid % 16"
    layout = f'tmem_mma_operand_layout("A", {m, 128}, "float16", M={m}, cta_group=1)'
    of_a = fill(64, f'A.view("uint32")[{row}, j]', first=256) + (
        f"""    ty = T.Tensor({m, 128}, "float16", scope="tmem", layout={layout})
        a = T.cuda.decl_tmem(base + T.uint32(256), ty_args=[ty])
        """
    )
    text = on_blackwell("float16", "float32", m, of_a=of_a)
    assert_product(tmp_path, text, "float16", "float32", m, 1, False, is_thorough)


def test_matrices_need_no_repeats_and_no_instruction_shape(tmp_path):
    text = on_blackwell("float32", "float32", 128, 2)
    text = re.sub(r"d.view\(1, 1, 64, 128\), tiled_a, tiled_b,\n.*\n.*", "d, a, b)", text)
    assert "instruction_shape" not in text
    assert_product(tmp_path, text, "float32", "float32", 128, 2, False, False)


@pytest.mark.parametrize(
    ("dtype", "right", "wrong"),
    [
        (
            "float16",
            'tmem_mma_operand_layout("D", (64, 128), "float32", M=64, cta_group=1, ws=False)',
            "None",
        ),
        ("float16", 'mma_shared_layout("float16", 3, (128, 128))', "None"),
        ("float32", "ComposeLayout(3, 2, 2, TileLayout(S[(128, 2, 32) : (32, 4096, 1)]))", "None"),
    ],
)
def test_what_tcgen05_cannot_take_is_refused_with_what_it_can(tmp_path, dtype, right, wrong):
    text = mended(tmp_path, on_blackwell(dtype, "float32", 64, majors=("mn", "k")), right, wrong)
    assert_product(tmp_path, text, dtype, "float32", 64, 1, False, False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(128, 128, 16)", "(128, 128, 32)", "K = 32"),
        ("(128, 128, 16)", "(96, 128, 16)", "M = 96"),
        ("(128, 128, 16)", "(256, 128, 16)", "has no M of 256"),
        ("(128, 128, 16)", "(128, 64, 16)", "needs (..., 128, 64)"),
        ("kind::f16", "kind::i8", "cannot multiply float16 by float16"),
        ("kind::f16", "kind::mxf8f6f4.block_scale", "takes 5 operands"),
        ('b_major="k"', "zero_column_mask=1", "only with `.ws`"),
        ('b_major="k"', 'scope="warp"', 'scope="thread"'),
    ],
)
def test_a_wrong_tcgen05_product_is_refused(tmp_path, old, new, words):
    text = on_blackwell("float16", "float32", 128).replace(old, new)
    problem = failure(ours, tmp_path, text)
    assert "apply(" in text.splitlines()[problem.line - 1]
    assert words in f"{problem.message} {problem.help}", str(problem)
