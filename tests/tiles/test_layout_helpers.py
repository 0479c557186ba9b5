"""Layouts, descriptors, barriers and schedulers, beside the reference's."""

import random
from importlib import import_module
from itertools import product

import numpy as np
import pytest

import tirx
from support import assert_same_values, failure, run_clean
from tile_support import kernel_text, ours, results, theirs, thoroughly


def both(module):
    return [import_module(f"{package}.{module}") for package in ("tirx", "tvm_tirx")]


def places(layout, count):
    """Of some elements, and of the last."""
    flats = [*random.Random(0).sample(range(count), min(count, 24)), count - 1]
    along = (layout.apply(flat).items() for flat in flats)
    return [{axis: at for axis, p in each if (at := int(simplified(p)))} for each in along]


def simplified(value):
    if isinstance(value, tirx.ir.Expr):
        return value
    return import_module("tvm_tirx.sym").Analyzer().simplify(value)


def assert_alike(make, count):
    mine, other = (places(make(module), count) for module in both("backend.cuda.layout"))
    assert mine == other


@pytest.mark.parametrize(("dtype", "mode"), [*product(["float16", "float32", "uint8"], range(4))])
def test_a_shared_layout_is_the_references(dtype, mode):
    assert_alike(lambda m: m.mma_shared_layout(dtype, mode, (3, 16, 256)), 3 * 16 * 256)


@pytest.mark.parametrize("mode", [1, 3])
def test_an_atom_is_tiled_as_the_reference_tiles_it(mode):
    def tiled(module):
        shape = module.mma_atom_shape("float16", mode, [0, 0, 0])
        return module.mma_atom_layout("float16", mode).tile_to([2, 16, 128], shape).canonicalize()

    assert_alike(tiled, 2 * 16 * 128)


def test_a_layout_from_digits_tiles_threads_too():
    def made(layouts, axes):
        inner = layouts.TileLayout.from_iters(
            [layouts.Iter(4, 1, "laneid"), layouts.Iter(6, 2, "m")]
        )
        outer = layouts.TileLayout(layouts.S[(3, 8) : (1, 1 @ axes.laneid)])
        tiled = inner.tile(outer, [3, 8], [8, 3])
        sizes = tiled.size(), tiled.size("laneid"), tiled.span(), tiled.span("laneid")
        turned = inner.permute_dims([1, 0])
        return places(tiled, 576), places(turned, 24), [int(simplified(each)) for each in sizes]

    layouts = import_module("tirx.layout"), import_module("tvm_tirx.tirx.layout")
    mine, other = map(made, layouts, both("backend.cuda.axis"))
    assert mine == other


@pytest.mark.parametrize(
    ("path", "rows"), [*zip("ABCDEFG", (128, 64, 64, 128, 64, 64, 32), strict=True)]
)
def test_a_datapath_is_the_references(path, rows):
    assert_alike(lambda m: m.tmem_datapath_layout(path, rows, 64, int(path == "F")), rows * 64)


@pytest.mark.parametrize(
    ("operand", "shape", "options"),
    [
        ("D", (64, 32), {"M": 64, "cta_group": 1}),
        ("D", (64, 32), {"M": 128, "cta_group": 2, "group": (2, 2, 8)}),
        ("D", (2, 64, 32), {"M": 64, "cta_group": 1, "ws": True}),
        ("A", (64, 32), {"M": 128, "cta_group": 2}),
        ("A", (128, 32), {"M": 256, "cta_group": 2}),
    ],
)
def test_an_operand_in_tensor_memory_is_laid_out_as_the_references(operand, shape, options):
    def made(module):
        dtype = "float32" if "group" in options else "float16"
        return module.tmem_mma_operand_layout(operand, shape, dtype, **options)

    assert_alike(made, int(np.prod(shape)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('mma_shared_layout("float16", 3, (128, 32))', "a multiple of 64 columns, not 32"),
        ('mma_shared_layout("float16", 128, (128, 64))', "0 to 3"),
        ('mma_shared_layout("float16", 3, (64,))', "rows and columns"),
        ('tmem_datapath_layout("B", 128, 64)', "has 64 rows"),
        ('tmem_mma_operand_layout("C", (128, 8), "float32", M=128, cta_group=1)', '"A" or "D"'),
        ('wgmma_register_layout("D", (32, 64))', "a multiple of 64 rows"),
    ],
)
def test_a_layout_that_cannot_be_is_refused(call, words):
    assert words in failure(eval, call, vars(import_module("tirx.backend.cuda.layout"))).message


PRODUCT = "M=128, N=80, trans_a=False"
DESCRIPTORS = [
    f'(desc, d_dtype="float32", a_dtype="bfloat16", b_dtype="bfloat16", {PRODUCT}, K=16, '
    "trans_b=True)",
    f'(desc, d_dtype="float32", a_dtype="tf32", b_dtype="tf32", {PRODUCT}, K=8, '
    "trans_b=False, neg_b=True)",
    '(desc, d_dtype="int32", a_dtype="int8", b_dtype="uint8", M=256, N=64, K=64, trans_a=True, '
    "trans_b=False, sat_d=True, is_sparse=True, n_cta_groups=2)",
    f'(desc, d_dtype="float16", a_dtype="float4_e2m1fn", b_dtype="float6_e3m2fn", {PRODUCT}, '
    "K=32, trans_b=False)",
    *(
        f'_block_scaled(desc, d_dtype="float32", a_dtype="{a}", b_dtype="float4_e2m1fn", '
        f'sfa_dtype="{scale}", sfb_dtype="{scale}", {PRODUCT}, K={k}, trans_b=False, neg_a=True)'
        for a, scale, k in [
            ("float8_e5m2", "float8_e8m0fnu", 32),
            ("float4_e2m1fn", "float8_e8m0fnu", 64),
            ("float4_e2m1fn", "float8_e4m3fn", 64),
        ]
    ),
]


def test_descriptors_have_the_references_bits(tmp_path):
    lines = [
        'tile = T.alloc_shared((512,), "float16", align=1024)',
        "word: T.uint32",
        "wide: T.uint64",
    ]
    lines += ["start = T.uint64(T.cuda.cvta_generic_to_shared(tile.data) >> 4)"]
    values = []
    for call in DESCRIPTORS:
        values.append((f"T.cuda.tcgen05.encode_instr_descriptor{call}", "word"))
    values.append(("T.cuda.runtime_instr_desc(desc, tid)", "word"))
    values.append(("word = T.cuda.get_tmem_addr(word, tid, -3)", "word"))
    for family, swizzle in product(["wgmma", "tcgen05"], ["0", "3", "tid"]):
        call = f"(T.address_of(wide), tile.ptr_to([64]), 5 + tid, 64, {swizzle})"
        values.append((f"T.cuda.{family}.encode_matrix_descriptor{call}", "wide - start"))
    for at, (statement, value) in enumerate(values):
        lines += [statement.replace("(desc", "(T.address_of(word)"), f"Out[tid, {at}] = {value}"]
    params = f'Out: T.Tensor((4, {len(values)}), "uint64")'
    text = kernel_text(params, "\n".join(lines), launch="grid=1, block=4")
    text = text.replace(", warp = ", " = ").replace(", T.cuda.warp_id()", "")
    mine, other = (
        run_clean(build(tmp_path, text), [np.zeros((4, len(values)), np.uint64)], "sim")
        for build in (ours, theirs)
    )
    assert_same_values(mine, other)
    assert len(set(mine[0][3].tolist())) == len(values) - 2  # "3" and "tid" agree in thread 3


def scheduled(make, coordinates, blocks):
    body = f"""
        tiles = {make}
        turn: T.int32 = 0
        tiles.init(T.cuda.block_idx("x"))
        while tiles.valid():
            if tid == 0:
                Out[turn * {blocks} + T.cuda.block_idx("x")] = {coordinates}
            turn += 1
            tiles.next_tile()
    """
    text = kernel_text(
        'Out: T.Tensor((256,), "int32"), rows: T.int32', body, launch=f"grid={blocks}, block=32"
    )
    return text.replace("import TMABar", f"import {make.partition('(')[0]}")


def order(tmp_path, text, build=ours, rows=0):
    got, _ = run_clean(build(tmp_path, text), [np.full(256, -1, np.int32), rows])
    return got[got >= 0].tolist()


TILE = "tiles.m_idx * 100 + tiles.n_idx"
HEAD = "tiles.batch_idx * 10000 + tiles.head_idx * 100 + tiles.m_block_idx"


@pytest.mark.parametrize(
    ("make", "coordinates", "blocks"),
    [
        ('FlashAttentionLinearScheduler("t", 3, 5, 7, 4)', HEAD, 4),
        ('FlashAttentionLPTScheduler("t", 3, 5, 7, 4, 11)', HEAD, 11),
        ('FlashAttentionLPTScheduler("t", 2, 3, 4, 2)', HEAD, 24),
    ],
)
def test_a_scheduler_goes_in_the_references_order(tmp_path, make, coordinates, blocks):
    text = scheduled(make, coordinates, blocks)
    mine = order(tmp_path, text)
    assert mine == order(tmp_path, text, theirs) and len(set(mine)) == len(mine) >= 24


@pytest.mark.parametrize(("sizes", "alike"), [("7, 8, 5, 3", 50), ("10, 9, 5, 2, 2, 3", 78)])
def test_a_serpentine_path_starts_as_the_references_does(tmp_path, sizes, alike):
    """The reference goes wrong in the last strip, under the squares."""
    text = scheduled(f'ClusterPersistentScheduler2D("t", {sizes}, serpentine=True)', TILE, 5)
    assert order(tmp_path, text)[:alike] == order(tmp_path, text, theirs)[:alike]


@pytest.mark.parametrize(("rows", "columns"), [(7, 8), (2, 9), (9, 2), (1, 1)])
def test_a_serpentine_path_takes_every_tile_once(tmp_path, rows, columns):
    make = f'ClusterPersistentScheduler2D("t", {rows}, {columns}, 5, 3, serpentine=True)'
    want = [100 * m + n for m, n in product(range(rows), range(columns))]
    assert sorted(order(tmp_path, scheduled(make, TILE, 5))) == want


@pytest.mark.parametrize("rows", [1, 4, 7])
@pytest.mark.parametrize("is_constant", [True, False])
def test_tiles_go_down_the_columns_of_each_group(tmp_path, rows, is_constant):
    make = f'ClusterPersistentScheduler2D("t", {rows if is_constant else "rows"}, 3, 2, 2)'
    want = sorted(product(range(rows), range(3)), key=lambda at: (at[0] // 2, at[1], at[0]))
    assert order(tmp_path, scheduled(make, TILE, 2), rows=rows) == [100 * m + n for m, n in want]


STEALING = """
    rank, lane = T.cuda.cluster_cta_id("x"), T.cuda.lane_id()
    pool = SMEMPool()
    tiles = ClusterLaunchControlScheduler(pool, 5, 60, 2, cta_group=2, finish_arrivals=2 * 3)
    T.cuda.cluster_sync()
    if warp < 4:
        mine = tiles.worker("mine")
        mine.init(T.cuda.block_idx("x") // 2)
        while mine.valid():
            Out[mine.m_idx, mine.n_idx, rank, tid] += 1
            mine.consume_wg(0, warp, lane)
            mine.advance_coords()
            mine.mark_done_if_drained()
    elif warp == 4:
        tiles.run_scheduler(rank)
    elif lane == 0:
        counter = tiles.worker("counter")
        counter.reset()
        while counter.valid():
            Turns[T.cuda.block_idx("x")] += 1
            counter.consume()
            counter.mark_done_if_drained()
    T.cuda.cluster_sync()
"""


@thoroughly
def test_clusters_take_over_the_tiles_of_those_that_have_not_started(tmp_path, is_thorough):
    params = 'Out: T.Tensor((5, 60, 2, 128), "int32"), Turns: T.Tensor((600,), "int32")'
    text = kernel_text(params, STEALING, launch="grid=600, block=192, cluster=2")
    text = text.replace("import TMABar", "import ClusterLaunchControlScheduler")
    args = [np.zeros((5, 60, 2, 128), np.int32), np.zeros(600, np.int32)]
    out, turns = results(tmp_path, text, args, is_thorough, has_reference=False)
    assert (out == 1).all() and turns.sum() == 600 and turns.max() > 1


RING = """
    rank = T.cuda.cluster_cta_id("x")
    pool = SMEMPool()
    slots = pool.alloc((2, 32), "int32")
    ring = Pipeline(
        pool, 2, full="mbar", empty="mbar", init_full=32, init_empty=32, empty_phase_offset=1
    )
    done = MBarrier(pool, 1)
    done.init(3)
    pool.commit()
    T.cuda.cluster_sync()
    at = PipelineState(2, phase=0)
    total: T.int32 = 0
    for step in range(5):
        if warp == 0:
            ring.empty.wait(at.stage, at.phase)
            slots[at.stage, tid] = step * tid + rank
            ring.full.arrive(at.stage)
        else:
            ring.full.wait(at.stage, at.phase)
            total += slots[at.stage, tid - 32]
            ring.empty.arrive(at.stage)
        at.advance()
    Out[rank, tid] = total
    done.arrive(0, remote=1 - rank, pred=tid == 0, count=2)
    other = done.remote_view(1 - rank)
    if tid == 32:
        other.arrive(0)
    done.wait(0, 0)
    T.cuda.cluster_sync()
"""


def ring(body=RING):
    return kernel_text(
        'Out: T.Tensor((2, 64), "int32")', body, launch="grid=2, block=64, cluster=2"
    )


@thoroughly
def test_a_ring_hands_each_stage_from_one_warp_to_another(tmp_path, is_thorough):
    (got,) = results(tmp_path, ring(), [np.zeros((2, 64), np.int32)], is_thorough)
    np.testing.assert_array_equal(got[:, 32:], 10 * np.arange(32) + [[0], [5]])


def test_a_finding_names_the_barrier_as_the_program_does(tmp_path):
    stuck = ours(tmp_path, ring(RING.replace("init_empty=32", "init_empty=33")))
    problem = failure(tirx.compile, stuck)
    assert problem.code == "deadlock" and "`ring.empty[0]`" in str(problem)


def test_all_of_the_cuda_namespace_can_be_imported_as_in_the_reference(tmp_path):
    text = ring().replace(
        "apply = T.cuda.tile.apply", "from tvm_tirx.backend.cuda.script import tile"
    )
    assert ours(tmp_path, text).name == "kernel"


@pytest.mark.slow
def test_a_cooperative_launch_that_the_reference_builds_is_one_for_us(tmp_path):
    body = """
        block = T.cuda.block_idx("x")
        A[block, tid] = block
        T.cuda.grid_sync()
        Out[block, tid] = A[1 - block, tid]
    """
    params = 'A: T.Tensor((2, 32), "int32"), Out: T.Tensor((2, 32), "int32")'
    text = kernel_text(params, body, launch="grid=2, block=32, cooperative=True")
    _, got = results(tmp_path, text, [*np.zeros((2, 2, 32), np.int32)], True)
    assert got[:, 0].tolist() == [1, 0]
