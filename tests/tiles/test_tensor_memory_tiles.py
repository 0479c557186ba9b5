"""`tcgen05.ld`, `tcgen05.st` and `tcgen05.cp` as tile operations, and the pool."""

import re

import numpy as np
import pytest

import tirx
from support import failure
from tile_support import dump, fill, kernel_text, ours, results, thoroughly, with_tensor_memory

CELLS = np.arange(128)[:, None] * 1000 + np.arange(64)
NUMBERED = fill(64, "tid * 1000 + j")
OUT = 'Out: T.Tensor((128, 64), "uint32")'
MEMORY = """
    plain = TileLayout(S[(128, 64) : (1 @ TLane, 1 @ TCol)])
    cells = T.cuda.decl_tmem(base, ty_args=[T.Tensor((128, 64), "uint32", "tmem", layout=plain)])
""".replace('"tmem"', 'scope="tmem"')

# For x2: an instruction's rows and columns, its registers' layout, and what the ISA has in each.
SHAPES = {
    "32x32b": (32, 2, "(32, 2) : (1 @ laneid, 1)", lambda t, r: (t, r)),
    "16x64b": (
        16,
        4,
        "(2, 8, 2, 2) : (1 @ laneid, 4 @ laneid, 1, 2 @ laneid)",
        lambda t, r: (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r),
    ),
    "16x128b": (
        16,
        8,
        "(2, 8, 2, 4) : (1, 4 @ laneid, 2, 1 @ laneid)",
        lambda t, r: (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4),
    ),
    "16x256b": (
        16,
        16,
        "(2, 8, 2, 4, 2) : (2, 4 @ laneid, 4, 1 @ laneid, 1)",
        lambda t, r: (t // 4 + r // 2 % 2 * 8, r % 2 + t % 4 * 2 + r // 4 * 8),
    ),
}


def zeros(columns=64):
    return [np.zeros((128, columns), np.uint32)]


@thoroughly
@pytest.mark.parametrize("is_load", [True, False], ids=["ld", "st"])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_register_is_the_cell_that_the_isa_says(tmp_path, shape, is_load, is_thorough):
    rows, columns, digits, place = SHAPES[shape]
    count, top = rows * columns // 32, 32 - rows
    extents, strides = (each.strip("()") for each in digits.split(" : "))
    operands = f"""
        own = T.alloc_local(({3 * count},), "uint32", layout="default")
        spread = TileLayout(S[(4, 3, {extents}) : (1 @ wid_in_wg, {count}, {strides})])
        held = own.view(4, 3, {rows}, {columns}, layout=spread)
        part = cells.rearrange("(w r) (n c) -> w n r c", w=4, c={columns})[:, 1:4, {top}:, :]
    """
    instruction = f'T.ptx["tcgen05.{"ld" if is_load else "st"}.sync.aligned.{shape}.x2.b32"]'
    if is_load:
        steps = f"""
            apply({instruction}, held, part, scope="warpgroup")
            T.ptx.tcgen05.wait__ld.sync.aligned()
            for i in T.unroll({3 * count}):
                Out[tid, i] = own[i]
        """
    else:
        steps = f"""
            for i in T.unroll({3 * count}):
                own[i] = T.uint32(500000 + tid * 100 + i)
            apply({instruction}, part, held, scope="warpgroup")
            T.ptx.tcgen05.wait__st.sync.aligned()
        """
    parts = with_tensor_memory(MEMORY, NUMBERED, operands, steps, "" if is_load else dump(64))
    (got,) = results(tmp_path, kernel_text(OUT, *parts), zeros(), is_thorough)
    thread, slot = np.indices((128, 3 * count))
    row, column = place(thread % 32, slot % count)
    at = thread // 32 * 32 + top + row, (1 + slot // count) * columns + column
    if is_load:
        np.testing.assert_array_equal(got[:, : 3 * count], CELLS[at])
    else:
        want = CELLS.copy()
        want[at] = 500000 + thread * 100 + slot
        np.testing.assert_array_equal(got, want)


def loading(call, count=4, layout="(128, 4) : (1 @ tid_in_wg, 1)", guard="True"):
    steps = f"""
        held = T.alloc_local((128, {count}), "uint32", layout=TileLayout(S[{layout}]))
        own = held.view({count}, layout="default")
        if {guard}:
            {call}
            T.ptx.tcgen05.wait__ld.sync.aligned()
            for i in T.unroll({count}):
                Out[tid, i] = own[i]
    """
    return kernel_text(OUT, *with_tensor_memory(MEMORY, NUMBERED, steps))


def load(form="32x32b.x4"):
    return f'T.ptx["tcgen05.ld.sync.aligned.{form}.b32"]'


@thoroughly
def test_a_packed_load_takes_the_low_halves_of_two_cells(tmp_path, is_thorough):
    halves = "TileLayout(S[(4, 32, 4, 2) : (32 @ TLane, 1 @ TLane, 4 @ TCol, 2 @ TCol)])"
    declared = f'T.Tensor((4, 32, 4, 2), "uint16", scope="tmem", layout={halves})'
    call = f"low = T.cuda.decl_tmem(base + T.uint32(2), ty_args=[{declared}]); "
    call += f'apply({load("32x32b.x4.pack::16b")}, held.view(4, 32, 4), low, scope="warpgroup")'
    (got,) = results(tmp_path, loading(call), zeros(), is_thorough)
    low = CELLS % 65536
    np.testing.assert_array_equal(got[:, :4], low[:, 2:10:2] | low[:, 3:10:2] << 16)


@thoroughly
def test_the_halves_of_a_warp_load_two_parts(tmp_path, is_thorough):
    call = f"""by_warp = cells.view(4, 32, 64); apply({load("16x32bx2.x4")}, held.view(4, 2, 16, 4),
        by_warp[:, :16, :4], by_warp[:, :16, 8:12], imm_half_splitoff=8, scope="warpgroup")"""
    (got,) = results(tmp_path, loading(call), zeros(), is_thorough)
    t = np.arange(128)[:, None]
    np.testing.assert_array_equal(
        got[:, :4], CELLS[t - t % 32 // 16 * 16, t % 32 // 16 * 8 + np.arange(4)]
    )
    problem = failure(ours, tmp_path, loading(call.replace("splitoff=8", "splitoff=4")))
    assert "`imm_half_splitoff` after" in problem.message


@thoroughly
def test_one_warp_loads_its_own_lanes(tmp_path, is_thorough):
    held = "own.view(32, 4, layout=TileLayout(S[(32, 4) : (1 @ laneid, 1)]))"
    call = f'apply({load()}, {held}, cells[64:96, 4:8], scope="warp")'
    (got,) = results(tmp_path, loading(call, guard="warp == 2"), zeros(), is_thorough)
    np.testing.assert_array_equal(got[64:96, :4], CELLS[64:96, 4:8])
    problem = failure(ours, tmp_path, loading(call))
    assert problem.code == "thread-scope" and 'scope="warpgroup"' in problem.help


@pytest.mark.parametrize("shape", SHAPES)
def test_a_wrong_layout_of_registers_is_refused_with_one_that_works(tmp_path, shape):
    call = f'apply({load(f"{shape}.x2")}, held, cells[:, 16:48], scope="warpgroup")'
    wrong = "(32, 4, 32) : (1 @ laneid, 1 @ wid_in_wg, 1)"
    problem = failure(ours, tmp_path, text := loading(call, 32, wrong))
    assert problem.code == "tile-operand" and call in text.splitlines()[problem.line - 1]
    (suggested,) = re.findall("`(.*)`", problem.help)
    mended = text.replace(f"TileLayout(S[{wrong}])", suggested)
    (got,) = results(tmp_path, mended, zeros(), False)
    np.testing.assert_array_equal(np.sort(got[:, :32], None), CELLS[:, 16:48].ravel())


@pytest.mark.parametrize(
    ("operands", "words"),
    [
        ("held, cells[:, :8]", "repeats as (1, 1), but `cells` as (1, 2)"),
        ("held, cells[:, 0:8:2]", "in the lanes and columns where the instruction has it"),
        ('held, cells.view("uint16")[:, :4]', "elements of 32 bits"),
        ("held.view(4, 32, 4), cells.view(32, 4, 64).permute(1, 0, 2)[:, :, :4]", "the lanes and"),
        (
            "held.view(4, 32, 4), cells.rearrange('(a b r) c -> (b a) r c', a=2, b=2)[:, :, :4]",
            "warp 1",
        ),
        ("held, Out[:, :4]", "`Out` has to be in tmem memory"),
        ("held, 3", "has to be a tensor"),
    ],
)
def test_a_wrong_load_is_refused(tmp_path, operands, words):
    problem = failure(ours, tmp_path, loading(f'apply({load()}, {operands}, scope="warpgroup")'))
    assert problem.code == "tile-operand" and words in problem.message, str(problem)


LANES = np.arange(128)
COPIES = {
    "128x256b": (128, 8, "S[(2, 128, 8) : (8 @ TCol, 1 @ TLane, 1 @ TCol)]", LANES),
    "128x128b": (128, 4, "S[(2, 128, 4) : (4 @ TCol, 1 @ TLane, 1 @ TCol)]", LANES),
    "64x128b.warpx2::02_13": (
        64,
        4,
        "S[(2, 64, 4) : (4 @ TCol, 1 @ TLane, 1 @ TCol)] + R[2 : 64 @ TLane]",
        LANES % 64,
    ),
    "64x128b.warpx2::01_23": (
        64,
        4,
        "S[(2, 2, 32, 4) : (4 @ TCol, 64 @ TLane, 1 @ TLane, 1 @ TCol)] + R[2 : 32 @ TLane]",
        LANES // 64 * 32 + LANES % 32,
    ),
    "32x128b.warpx4": (
        32,
        4,
        "S[(2, 32, 4) : (4 @ TCol, 1 @ TLane, 1 @ TCol)] + R[4 : 32 @ TLane]",
        LANES % 32,
    ),
}


def copying(form, mode, layout):
    rows, words, _, _ = COPIES[form]
    steps = f"""
        swizzled = mma_shared_layout("uint32", {mode}, ({rows}, 32))
        staged = T.alloc_shared(({rows}, 32), "uint32", layout=swizzled, align=1024)
        if tid < {rows}:
            for j in range(32):
                staged[tid, j] = T.uint32(tid * 1000 + j)
        T.ptx.fence.proxy.async_.shared__cta()
        T.cuda.cta_sync()
        ty = T.Tensor((2, {rows}, {words}), "uint32", scope="tmem", layout=TileLayout({layout}))
        cells = T.cuda.decl_tmem(base, ty_args=[ty])
        pieces = staged.rearrange("r (n c) -> n r c", c={words})
        source = pieces[{16 // words} : {16 // words + 2}, :, :]
        if tid == 0:
            apply(T.ptx["tcgen05.cp.cta_group::1.{form}"], cells, source)
            T.ptx["tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"](
                done.ptr_to([0])
            )
        T.cuda.mbarrier_wait(done.ptr_to([0]), 0)
    """
    return kernel_text(OUT, *with_tensor_memory(steps, dump(2 * words)))


@thoroughly
@pytest.mark.parametrize(
    ("form", "mode"), [*zip(COPIES, (0, 1, 2, 3, 0), strict=True), ("128x256b", 3)]
)
def test_a_copy_puts_each_row_in_its_lanes(tmp_path, form, mode, is_thorough):
    _, words, layout, rows = COPIES[form]
    (got,) = results(tmp_path, copying(form, mode, layout), zeros(), is_thorough)
    np.testing.assert_array_equal(got[:, : 2 * words], CELLS[rows, 16 : 16 + 2 * words])


def test_a_multicast_copy_needs_a_layout_that_has_the_copies(tmp_path):
    layout = COPIES["32x128b.warpx4"][2].partition(" +")[0]
    problem = failure(ours, tmp_path, copying("32x128b.warpx4", 0, layout))
    assert "T.R[4 : 32 @ T.Axis.TLane]" in problem.help


POOLED = """
    pool = SMEMPool()
    tmem = TMEMPool(pool, 32)
    first, second = tmem.alloc((128, 6), "uint32"), tmem.alloc((128, 16), "float16")
    held = T.alloc_local((128, 8), "uint32", layout=TileLayout(S[(128, 8) : (1 @ tid_in_wg, 1)]))
    own = held.view(8, layout="default")
    for i in T.unroll(8):
        own[i] = T.uint32(tid * 1000 + i)
    store = T.ptx["tcgen05.st.sync.aligned.32x32b.x2.b32"]
    apply(store, second.view("uint32"), held, scope="warpgroup")
    apply(store, first, held[:, 2:], scope="warpgroup")
    T.ptx.tcgen05.wait__st.sync.aligned()
    base = tmem.addr
"""


def pooled(*parts):
    text = kernel_text(OUT, *parts)
    return text.replace("import TMABar", "import TMEMPool")


def test_a_pool_gives_each_tensor_columns_of_its_own(tmp_path):
    text = pooled(POOLED, dump(6), dump(8, "Out[tid, 6 + j]", 8), "tmem.dealloc()")
    (got,) = results(tmp_path, text, zeros(), True, has_reference=False)
    np.testing.assert_array_equal(got[:, :14], np.hstack([CELLS[:, 2:8], CELLS[:, :8]]))


def test_a_pool_that_is_not_freed_is_a_leak(tmp_path):
    assert failure(tirx.compile, ours(tmp_path, pooled(POOLED))).code == "tmem-leak"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("more = tmem.alloc((128, 20))", "takes the pool to column 36, and it has 32"),
        ("Out[0, 0] = first[0, 0]", "in tensor memory, so it cannot be indexed"),
        ('T.alloc_tensor(ty_args=[T.Tensor((128, 4), scope="tmem")])', "TMEMPool"),
        ("tmem.alloc((128, 4), layout=TileLayout(S[(128, 4)]))", "along `TLane` and `TCol`"),
        ("T.cuda.decl_tmem(base, ty_args=[T.Tensor((128, 4))])", 'scope="tmem"'),
        ('apply(T.ptx["ld.b32"], own.view(8, 1), first.sub[0].view(6, 1))', "needs `tcgen05`"),
    ],
)
def test_a_misuse_of_tensor_memory_is_refused(tmp_path, line, words):
    problem = failure(ours, tmp_path, text := pooled(POOLED, line))
    assert problem.line == len(text.splitlines()) and words in f"{problem.message} {problem.help}"
