"""Clusters, pipelines and tensor cores are checked whole, and each fault is on its line."""

import re

import pytest

from mutants import check

HEAD = """\
from tirx.script import tirx as T

@T.function
def kernel(A: T.Tensor((4096, 128), "float32"), B: T.Tensor((4096, 128), "float32")):
    T.device_entry(launch=T.cuda.LaunchConfig({}))
    t, block = T.cuda.thread_idx("x"), T.cuda.block_idx("x")
"""
PEERS = (
    HEAD.format("grid=64, block=128, cluster=2")
    + """\
    S = T.alloc_shared((128,), "float32")
    S[t] = A[block, t]
    T.cuda.cluster_sync()  # started
    there: T.uint32
    here = T.cuda.cvta_generic_to_shared(S.ptr_to([t]))
    T.ptx.mapa.shared__cluster.u32(there, here, T.uint32(1 - T.cuda.cluster_cta_id("x")))
    T.ptx.ld.shared__cluster.f32(B[block, t], there)
    T.cuda.cluster_sync()  # done
"""
)
LOAD = "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes"
RING = (
    HEAD.format("grid=1, block=160")
    + f"""\
    ring = T.alloc_shared((3, 128), "float32", align=128)
    full, empty = T.alloc_shared((3,), "uint64"), T.alloc_shared((3,), "uint64")
    if t < 3:
        T.ptx.mbarrier.init.shared.b64(full.ptr_to([t]), 1)
        T.ptx.mbarrier.init.shared.b64(empty.ptr_to([t]), 128)
        T.ptx["fence.proxy.async"]()
    T.cuda.cta_sync()
    if t == 128:
        for k in range(40):
            T.cuda.mbarrier_wait(empty.ptr_to([k % 3]), k // 3 % 2 ^ 1)
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(full.ptr_to([k % 3]), 512)
            T.ptx["{LOAD}"](ring.ptr_to([k % 3, 0]), A.ptr_to([k, 0]), 512, full.ptr_to([k % 3]))
    if t < 128:
        total: T.float32 = 0.0
        for j in range(40):
            T.cuda.mbarrier_wait(full.ptr_to([j % 3]), j // 3 % 2)
            total += ring[j % 3, t]
            T.ptx.mbarrier.arrive.shared.b64(empty.ptr_to([j % 3]))
        B[0, t] = total
"""
)
PRODUCT = (
    HEAD.format("grid=1, block=128")
    + """\
    S, d = T.alloc_shared((1024,), "float16", align=1024), T.alloc_local((4,), "float32")
    for i in range(8):
        S[i * 128 + t] = T.float16(A[i, t])
    T.ptx["fence.proxy.async"]()
    T.cuda.cta_sync()
    tile = T.uint64(T.cuda.cvta_generic_to_shared(S.data)) >> 4 | T.uint64(16 << 32 | 8 << 16)
    T.ptx.wgmma.fence.sync.aligned()
    for k in range(40):
        T.ptx.wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16(
            d[0], d[1], d[2], d[3], tile, tile, k > 0, 1, 1, 0, 0
        )
        T.ptx.wgmma.commit_group.sync.aligned()
    T.ptx.wgmma.wait_group.sync.aligned(0)
    B[0, t] = d[3]
"""
)
COLUMNS = (
    HEAD.format("grid=1, block=32")
    + """\
    slot = T.alloc_shared((1,), "uint32")
    T.ptx["tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"](slot.ptr_to([0]), 32)
    T.cuda.cta_sync()
    T.ptx["tcgen05.st.sync.aligned.32x32b.x1.b32"](slot[0] + 31, T.uint32(A[0, t]))
    T.ptx["tcgen05.wait::st.sync.aligned"]()
    x: T.uint32
    T.ptx["tcgen05.ld.sync.aligned.32x32b.x1.b32"](x, 31 + slot[0])
    T.ptx["tcgen05.wait::ld.sync.aligned"]()
    B[0, t] = T.float32(x)
    T.ptx["tcgen05.dealloc.cta_group::1.sync.aligned.b32"](slot[0], 32)
"""
)
CANCEL = "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128"
QUERY = "clusterlaunchcontrol.query_cancel"
STEALING = (
    HEAD.format("grid=6, block=128")
    + f"""\
    answer, came = T.alloc_shared((4,), "uint32", align=16), T.alloc_shared((1,), "uint64")
    if t == 0:
        T.ptx.mbarrier.init.shared.b64(came.ptr_to([0]), 1)
        T.ptx["fence.proxy.async"]()
    row: T.uint32 = T.uint32(block)
    more: T.uint32 = 1
    phase: T.int32 = 0
    while more != 0:
        T.cuda.cta_sync()
        if t == 0:
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(came.ptr_to([0]), 16)
            T.ptx["{CANCEL}"](answer.ptr_to([0]), came.ptr_to([0]))
        B[4090 + row, t] = A[row, t]
        T.cuda.mbarrier_wait(came.ptr_to([0]), phase)
        phase = 1 - phase
        word: T.uint128
        T.ptx.ld.shared.b128(word, answer.ptr_to([0]))
        T.ptx["{QUERY}.is_canceled.pred.b128"](more, word)
        T.ptx["{QUERY}.get_first_ctaid::x.b32.b128"](row, word)
"""
)


def said(text, folder):
    found = check(folder / "k.py", text)
    return [each for each in found if each.severity == "error" or each.leaves_unchecked]


@pytest.mark.parametrize(
    "text",
    [PEERS, RING, PRODUCT, COLUMNS, STEALING],
    ids=["peers", "ring", "product", "columns", "stealing"],
)
def test_a_correct_kernel_is_checked_whole(text, tmp_path):
    assert said(text, tmp_path) == []


def without(text, words):
    return re.sub(rf"(?m)^( *).*{re.escape(words)}.*$", r"\1pass", text, count=1)


# The kernel, the finding's code, and words that are on its line.
FAULTS = {
    "peer-not-waited-for": (without(PEERS, "# started"), "data-race", "ld.shared"),
    "peer-may-have-ended": (without(PEERS, "# done"), "data-race", "ld.shared"),
    "stage-not-landed": (without(RING, "wait(full"), "data-race", "total|bulk"),
    "stage-refilled": (without(RING, "wait(empty"), "data-race", "total|bulk"),
    "phase": (RING.replace(" ^ 1", ""), "deadlock", "mbarrier_wait"),
    "bytes": (RING.replace("]), 512)\n", "]), 1024)\n"), "deadlock", "mbarrier_wait"),
    "one-load-short": (RING.replace("k in range(40)", "k in range(39)"), "deadlock", r"wait\(full"),
    "proxy-fence": (without(PRODUCT, "fence.proxy"), "data-race", "mma_async"),
    "accumulator": (without(PRODUCT, "wait_group"), "data-race", r"= d\[3\]"),
    "never-zeroed": (PRODUCT.replace("k > 0", "True"), "uninitialized-read", "mma_async"),
    "leak": (without(COLUMNS, "dealloc"), "tmem-leak", r"\.alloc\."),
    "column": (COLUMNS.replace("31 + slot", "32 + slot"), "out-of-bounds", r"\.ld\."),
    "unwritten-column": (
        COLUMNS.replace("31 + slot", "30 + slot"),
        "uninitialized-read",
        r"\.ld\.",
    ),
    "half-unwritten": (
        COLUMNS.replace('x1.b32"](x, 31', 'x2.b32"](x, y, 30').replace(
            "x: T.uint32", "x: T.uint32; y: T.uint32"
        ),
        "uninitialized-read",
        r"\.ld\.",
    ),
    "stolen-row": (STEALING.replace("4090", "4091"), "out-of-bounds", "4091"),
}


@pytest.mark.parametrize(("text", "code", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_an_error_on_its_line(text, code, words, tmp_path):
    first, *_ = (each for each in said(text, tmp_path) if each.severity == "error")
    assert first.code == code and re.search(words, text.split("\n")[first.line - 1]), str(first)
    assert code != "data-race" or not first.fixes  # no barrier of the block would mend these


@pytest.mark.parametrize(
    "text",
    [
        COLUMNS.replace(
            '    T.ptx["tcgen05.dealloc', '    if A[0, 0] > 0:\n        T.ptx["tcgen05.dealloc'
        ),
        COLUMNS.replace("slot[0] + 31", "T.uint32(31)").replace(
            '    T.ptx["tcgen05.alloc', '    if A[0, 0] > 0:\n        T.ptx["tcgen05.alloc'
        ),
        RING.replace("A.ptr_to([k, 0])", "A.ptr_to([T.int32(A[k, 0]), 0])"),
    ],
    ids=["freed", "allocated", "loaded"],
)
def test_what_the_data_decides_is_no_error(text, tmp_path):
    assert {each.code for each in said(text, tmp_path)} == {"not-checked"}


VALUES = (
    HEAD.format("grid=1, block=32")
    + """\
    S = T.alloc_shared((32,), "float32")
    if t < 16:
        S[t] = A[0, t]
        upper = T.gpu_warp_shuffle_down(0xFFFF, A[1, t], 8, 32, 32)
        if t < {}:
            B[1, t] = upper
    x = S[t]
    if t < {}:
        B[0, t] = x
"""
)


@pytest.mark.parametrize(("lanes", "rows", "lines"), [(8, 16, []), (9, 16, [10]), (8, 17, [13])])
def test_an_undefined_value_is_an_error_only_if_it_is_used(lanes, rows, lines, tmp_path):
    found = said(VALUES.format(lanes, rows), tmp_path)
    assert [(each.code, each.line) for each in found] == [("uninitialized-read", n) for n in lines]
