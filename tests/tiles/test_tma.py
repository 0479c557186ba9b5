"""TMA as a tile operation."""

import numpy as np
import pytest

import tirx
from support import failure
from tile_support import kernel_text, ours, results, thoroughly

DONE = "mbarrier::complete_tx::bytes"


def load(rank=2, how="", space="cta"):
    return f'T.ptx["cp.async.bulk.tensor.{rank}d.shared::{space}.global.{DONE}{how}"]'


def loading(params, tile, call, size, launch="grid=1, block=128", out="Out"):
    """`call` fills `tile`, which is then copied out element by element."""
    meet = "T.cuda.cluster_sync()" if "cluster" in launch else "T.cuda.cta_sync()"
    body = f"""
        tile, bar = T.alloc_shared({tile}, align=1024), T.alloc_shared((1,), "uint64")
        landed = bar.ptr_to([0])
        if tid == 0:
            T.ptx.mbarrier.init.shared.b64(landed, 1)
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed, {size})
            T.ptx.fence.mbarrier_init.release.cluster()
        T.ptx.fence.proxy.async_.shared__cta()
        {meet}
        if tid == 0:
            {call}
        T.cuda.mbarrier_wait(landed, 0)
        flat, out = tile.view(-1), {out}.view(-1)
        for i in range(tid, flat.shape[0], 128):
            out[i] = flat[i]
        {meet}
    """
    return kernel_text(params, body, launch=launch)


def numbered(shape, dtype="int32"):
    return (np.arange(np.prod(shape)) % 2039).reshape(shape).astype(dtype)


@thoroughly
@pytest.mark.parametrize(("dtype", "mode"), [("float16", 1), ("float32", 2), ("uint8", 3)])
def test_a_swizzled_tile_is_loaded_in_boxes(tmp_path, dtype, mode, is_thorough):
    size = np.dtype(dtype).itemsize
    width = (16 << mode) // size
    shape = 16, 2 * width
    call = f"""apply({load()}, tile.rearrange("r (s c) -> s r c", s=2), A, box=(16, {width}),
        coords=(top, {width}), coord_steps=((0, {width}),), swizzle={mode}, mbar=landed)"""
    text = loading(
        f'A: T.Tensor((40, 512), "{dtype}"), Out: T.Tensor({shape}, "{dtype}"), top: T.int32',
        f'{shape}, "{dtype}", layout=mma_shared_layout("{dtype}", {mode}, {shape})',
        call,
        32 * width * size,
    )
    a = numbered((40, 512), dtype)
    _, got, _ = results(tmp_path, text, [a, np.zeros(shape, dtype), 30], is_thorough)
    np.testing.assert_array_equal(got, np.pad(a, ((0, 6), (0, 0)))[30:, width : 3 * width])


@pytest.mark.parametrize("mode", range(4))
@pytest.mark.parametrize("rows", [8, 512])
def test_with_no_box_the_layout_decides_the_boxes(tmp_path, mode, rows):
    shape = rows, 128
    layout = f'mma_shared_layout("float16", {mode}, {shape})'
    text = loading(
        f'A: T.Tensor((3, 600, 256), "float16"), Out: T.Tensor({shape}, "float16")',
        f'{shape}, "float16", scope="shared.dyn", layout={layout}',
        f"apply({load(3)}, tile, A, coords=(2, 5, 8), mbar=landed)",
        256 * rows,
    )
    a = numbered((3, 600, 256), "float16")
    _, got = results(tmp_path, text, [a, np.zeros(shape, "float16")], False)
    np.testing.assert_array_equal(got, a[2, 5 : 5 + rows, 8:136])


A = numbered((24, 64))
CASES = {
    "part": (
        "A[8:20, 16:]",
        "box=(8, 32), coords=(6, 4)",
        np.pad(A[14:20, 20:52], ((0, 2), (0, 0))),
    ),
    "view": ("A.view(48, 32)", "box=(8, 32), coords=(3, 0)", A.reshape(48, 32)[3:11]),
    "steps": ("A", "box=(16, 32), coords=(1, 8), element_strides=(2, 1)", A[1:17:2, 8:40]),
    "before": (
        "A",
        "box=(8, 32), coords=(-3, 0), l2_promotion=2",
        np.pad(A[:5, :32], ((3, 0), (0, 0))),
    ),
    "gather": ("A", "box=(1, 32), coords=(0, 4), gather4=(9, 2, 20, 2)", A[[9, 2, 20, 2], 4:36]),
}


@thoroughly
@pytest.mark.parametrize("name", CASES)
def test_a_box_has_the_elements_that_its_options_say(tmp_path, name, is_thorough):
    source, options, want = CASES[name]
    instruction = load(how=".tile::gather4" * (name == "gather"))
    text = loading(
        f'A: T.Tensor((24, 64), "int32"), Out: T.Tensor({want.shape}, "int32")',
        f'{want.shape}, "int32", layout="default"',
        f"apply({instruction}, tile, {source}, {options}, mbar=landed)",
        want.nbytes,
    )
    if name == "gather":  # which needs Blackwell
        text = text.replace(
            "    tid, warp", "    T.ptx.tcgen05.fence__after_thread_sync()\n    tid, warp"
        )
    has_reference = name != "view"  # it cannot make a map of a view that the kernel declares
    _, got = results(tmp_path, text, [A, np.zeros_like(want)], is_thorough, has_reference)
    np.testing.assert_array_equal(got, want)


@thoroughly
def test_one_load_is_multicast_to_a_cluster(tmp_path, is_thorough):
    call = f"""apply({load(how=".multicast::cluster", space="cluster")}, tile, A, box=(8, 32),
        coords=(4, 8), mbar=landed, cta_mask=3, pred=T.cuda.block_idx("x") == 1)"""
    text = loading(
        'A: T.Tensor((24, 64), "int32"), Out: T.Tensor((2, 8, 32), "int32")',
        '(8, 32), "int32", layout="default"',
        call,
        1024,
        launch="grid=2, block=128, cluster=2",
        out='Out.sub[T.cuda.block_idx("x")]',
    )
    _, got = results(tmp_path, text, [A, np.zeros((2, 8, 32), "int32")], is_thorough)
    np.testing.assert_array_equal(got, [A[4:12, 8:40]] * 2)


@thoroughly
@pytest.mark.parametrize("adds", [False, True])
def test_a_store_is_cut_at_the_edge_of_a_tensor_of_any_size(tmp_path, adds, is_thorough):
    name = "cp.reduce.async.bulk.tensor.2d" if adds else "cp.async.bulk.tensor.2d"
    body = f"""
        tile = T.alloc_shared((4, 32), "float32", align=128, layout="default")
        tile[tid // 32, tid % 32] = T.float32(tid)
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.cta_sync()
        if tid == 0:
            store = T.ptx["{name}.global.shared::cta{".add" * adds}.bulk_group"]
            apply(store, Out, tile, box=(4, 32), coords=(4 * T.cuda.block_idx("x"), 0))
            T.ptx.cp.async_.bulk.commit_group()
            T.ptx.cp.async_.bulk.wait_group(0)
    """
    text = kernel_text(
        'Out: T.Tensor((m, n), "float32")', body, launch="grid=(m + 3) // 4, block=128"
    )
    text = text.replace("@T.function", 'm, n = T.dynamic("m"), T.dynamic("n")\n@T.function')
    (got,) = results(tmp_path, text, [np.ones((6, 20), "float32")], is_thorough)
    np.testing.assert_array_equal(got, np.tile(numbered((4, 32)), (2, 1))[:6, :20] + adds)


@thoroughly
def test_a_map_of_ones_own_can_be_the_operand(tmp_path, is_thorough):
    text = loading(
        'A: T.Tensor((24, 64), "int32"), Out: T.Tensor((8, 32), "int32")',
        '(8, 32), "int32", layout="default"',
        f"apply({load()}, tile, T.address_of(own), box=(8, 32), coords=(2, 4), mbar=landed)",
        1024,
    )
    made = """own = T.stack_alloca("tensormap", 1)
    sizes = 64, 12, 512, 32, 8, 1, 1
    T.cuda.tensormap_encode_tiled(own, A.data, *sizes, descriptor_dtype="int32", rank=2)
    T.device_entry"""
    text = text.replace("T.device_entry", made)
    _, got = results(tmp_path, text, [A, np.zeros((8, 32), "int32")], is_thorough)
    np.testing.assert_array_equal(got, A[4:20:2, 4:36])


@thoroughly
def test_rows_are_copied_to_another_block(tmp_path, is_thorough):
    body = f"""
        rank, bar = T.cuda.cluster_cta_id("x"), T.alloc_shared((1,), "uint64")
        sent = T.alloc_shared((2, 128), "int32", layout="default", align=16)
        got = T.alloc_shared((2, 64), "int32", layout="default", align=16)
        sent[0, tid] = rank * 1000 + tid
        sent[1, tid] = rank * 1000 - tid
        if tid == 0:
            T.ptx.mbarrier.init.shared.b64(bar.ptr_to([0]), 1)
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(bar.ptr_to([0]), 512)
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.cluster_sync()
        if tid == 0:
            apply(T.ptx["cp.async.bulk.shared::cluster.shared::cta.{DONE}"], got, sent[:, 4:68],
                chunk_bytes=256, mbar=bar.ptr_to([0]), remote_cta_id=1 - rank)
        T.cuda.mbarrier_wait(bar.ptr_to([0]), 0)
        Out[rank, tid] = got[tid // 64, tid % 64]
        T.cuda.cluster_sync()
    """
    text = kernel_text(
        'Out: T.Tensor((2, 128), "int32")', body, launch="grid=2, block=128, cluster=2"
    )
    args = [np.zeros((2, 128), "int32")]
    (got,) = results(tmp_path, text, args, is_thorough, has_reference=False)  # which crashes on it
    row = np.r_[4:68, -4:-68:-1]
    np.testing.assert_array_equal(got, [1000 + row, row])


def test_rows_are_loaded_with_no_map(tmp_path):
    instruction = f'T.ptx["cp.async.bulk.shared::cta.global.{DONE}"]'
    text = loading(
        'A: T.Tensor((24, 64), "int32"), Out: T.Tensor((8, 32), "int32")',
        '(8, 32), "int32"',
        f"apply({instruction}, tile, A[3:11, 4:36], chunk_bytes=128, mbar=landed)",
        1024,
    )
    _, got = results(tmp_path, text, [A, np.zeros((8, 32), "int32")], True, has_reference=False)
    np.testing.assert_array_equal(got, A[3:11, 4:36])


def test_copies_share_a_map_which_the_pass_puts_on_the_host(tmp_path):
    half = f"apply({load()}, tile[{{0}}:{{0}} + 4], A, coords=({{0}}, 0), mbar=landed)"
    text = loading(
        'A: T.Tensor((24, 64), "int32"), Out: T.Tensor((8, 32), "int32")',
        '(8, 32), "int32"',
        f"{half.format(0)}; {half.format(4)}",
        1024,
    )
    trace = tirx.trace(ours(tmp_path, text))
    assert "tensormap" not in trace["inline_calls"].text
    host, _, _ = trace["dispatch_tiles"].text.partition("device_entry")
    assert host.count("A_map = ") == host.count("encode_tiled") == 1


@pytest.mark.parametrize(
    ("tile", "operands", "words"),
    [
        ("", "tile, A[tid : tid + 8], coords=(0, 0)", "the host makes the tensor map"),
        ("", "tile, A.permute(1, 0), coords=(0, 0)", "last axis of `A` has to be contiguous"),
        ("", "tile, A, coords=(0,)", "`coords` needs 2 numbers"),
        ("", "tile, A.view(-1), coords=(0, 0)", "`A` has 1 axes"),
        ("", "tile, A.view(256, 6), coords=(0, 0)", "24 bytes, not a multiple of 16"),
        ("", 'tile, A.view("uint8"), coords=(0, 0)', "uint8 cannot be copied as int32"),
        ("", "tile, A, coords=(0, 0), box=(4, 32)", "needs (..., 4, 32)"),
        ("", "tile.view(2, 4, 32), A, coords=(0, 0), box=(4, 32)", "`coord_steps` needs"),
        ("", "tile[:, :16], A, coords=(0, 0)", "rows of a box 64 bytes apart"),
        ("", "tile.view(16, 16)[1:5], A, coords=(0, 0)", "start at a multiple of 128 bytes"),
        ("", "tile, A, coords=(0, 0), swizzle=3", 'mma_shared_layout("int32", 3, (8, 32))'),
        ("", "tile, A", "needs `coords=`"),
        ("", "tile, A, coords=(0, 0), cord_steps=()", "coord_steps"),
        ("", "tile, A, coords=(0, 0.5)", "an integer is needed"),
        ("", "A, tile, coords=(0, 0)", "`A` has to be in shared memory"),
        (
            ", layout=ComposeLayout(0, 2, 5, TileLayout(S[(8, 32)]))",
            "tile, A, coords=(0, 0)",
            'mma_shared_layout("int32", 3, (8, 32))',
        ),
        (
            ", layout=ComposeLayout(2, 2, 3, TileLayout(S[(8, 32)]))",
            "tile, A, coords=(0, 0), box=(8, 32)",
            "a row of the box is 128 bytes",
        ),
    ],
)
def test_a_wrong_copy_is_refused_on_its_line(tmp_path, tile, operands, words):
    call = f"apply({load()}, {operands}, mbar=landed)"
    params = 'A: T.Tensor((24, 64), "int32"), Out: T.Tensor((8, 32), "int32")'
    text = loading(params, f'(8, 32), "int32"{tile}', call, 1024)
    problem = failure(ours, tmp_path, text)
    assert call in text.splitlines()[problem.line - 1]
    assert words in f"{problem.message} {problem.help}", str(problem)


def test_a_tile_that_is_not_aligned_is_told_how_to_be(tmp_path):
    params = 'A: T.Tensor((24, 64), "int32"), Out: T.Tensor((8, 32), "int32")'
    tile = '(8, 32), "int32", layout=mma_shared_layout("int32", 3, (8, 32))'
    text = loading(params, tile, f"apply({load()}, tile, A, coords=(0, 0), mbar=landed)", 1024)
    problem = failure(ours, tmp_path, text.replace("align=1024", "align=128"))
    assert (problem.code, problem.help) == ("tile-operand", "give it `align=1024`")
