"""Bulk copies within a cluster, counted stores, and cluster launch control."""

import numpy as np
import pytest
from copy_kernels import CLUSTER_SYNC, DRAIN, TILE, finding, launch, noise, wait

import tirx

SIGNAL = "mbarrier::complete_tx::bytes"
# The tile and the mbarrier of the next block in a cluster of 4.
NEXT = """add.u32 %r0, %rank, 1; and.b32 %r0, %r0, 3;
mapa.shared::cluster.u32 %r6, %tile, %r0; mapa.shared::cluster.u32 %r7, %bar, %r0;"""


@pytest.fixture
def tiles():
    return noise(np.random.default_rng(0), 4, TILE)


def test_each_block_multicasts_a_run_of_its_own_length(tiles):
    data = noise(np.random.default_rng(1), 4, 64)
    body = f"""mad.lo.u32 %r0, %rank, 64, %tile; mad.wide.u32 %d0, %rank, 64, %data;
    mul.lo.u32 %r1, %rank, 16;
    cp.async.bulk.shared::cluster.global.{SIGNAL}.multicast::cluster [%r0], [%d0], %r1, [%bar], 15;
    {wait(96)}"""
    want = tiles.copy()
    for rank in range(4):
        want[:, 64 * rank :][:, : 16 * rank] = data[rank, : 16 * rank]
    assert not launch(body, data=data, tiles=tiles, cluster=4)
    np.testing.assert_array_equal(tiles, want)


@pytest.mark.parametrize(
    ("opcode", "combine"),
    [
        (f"cp.async.bulk.shared::cluster.shared::cta.{SIGNAL}", lambda old, new: new),
        (f"cp.reduce.async.bulk.shared::cluster.shared::cta.{SIGNAL}.max.s32", np.maximum),
    ],
)
def test_a_block_sends_a_run_to_the_next(tiles, opcode, combine):
    want = tiles.view(np.int32).copy()
    want[:, 64:76] = combine(want[:, 64:76], np.roll(want[:, :12], 1, axis=0))
    body = f"{NEXT} {opcode} [%r6+256], [%tile], 48, [%r7]; {wait(48)}"
    assert not launch(body, tiles=tiles, cluster=4)
    np.testing.assert_array_equal(tiles.view(np.int32), want)


def test_stores_and_updates_are_counted_in_the_next_block(tiles):
    body = f"""{NEXT} st.async.shared::cluster.{SIGNAL}.v2.b32 [%r6], {{%rank, 7}}, [%r7];
    red.async.relaxed.cluster.shared::cluster.{SIGNAL}.add.u32 [%r6+8], %rank, [%r7]; {wait(12)}"""
    want, senders = tiles.view(np.uint32).copy(), np.roll(np.arange(4, dtype=np.uint32), 1)
    want[:, 0], want[:, 1], want[:, 2] = senders, 7, want[:, 2] + senders
    assert not launch(body, tiles=tiles, cluster=4)
    np.testing.assert_array_equal(tiles.view(np.uint32), want)


def test_a_mask_picks_bytes_of_every_sixteen(tiles):
    data = np.zeros((3, 16), np.uint8)
    body = "cp.async.bulk.global.shared::cta.bulk_group.cp_mask [%data], [%tile], 32, 0x8006;"
    assert not launch(body + DRAIN, data=data, tiles=tiles[0])
    want = np.zeros_like(data)
    want[:2, [1, 2, 15]] = tiles[0, :32].reshape(2, 16)[:, [1, 2, 15]]
    np.testing.assert_array_equal(data, want)


def test_the_bytes_that_a_copy_ignores_may_be_outside_the_array(tiles):
    data = noise(np.random.default_rng(1), 27)
    opcode = f"cp.async.bulk.shared::cta.global.{SIGNAL}.ignore_oob"
    body = opcode + " [%tile], [%data], 32, 2, {}, [%bar];"
    assert not launch(body.format(5) + wait(32), data=data, tiles=tiles)
    np.testing.assert_array_equal(tiles[0, 2:27], data[2:])
    assert finding(body.format(4) + wait(32), data=data).startswith("out-of-bounds")


def test_a_bulk_store_clears_shared_memory(tiles):
    want = tiles.copy()
    for block in range(4):
        want[block, 8 : 8 + 24 * block] = 0
    body = "mul.wide.u32 %d0, %block, 24; st.bulk.weak.shared::cta [%tile+8], %d0, 0;"
    assert not launch(body, tiles=tiles)
    np.testing.assert_array_equal(tiles, want)


def test_an_mbarrier_in_another_block_than_the_data_is_found():
    body = f"{NEXT} st.async.shared::cluster.{SIGNAL}.b32 [%r6], 1, [%bar]; {wait(4)}"
    found = finding(body, cluster=4)
    assert found.startswith("bad-barrier") and "rank 1, and counts it at an mbarrier of" in found


STEALING = f""".version 8.8
.target sm_100a
.address_size 64
.entry k(.param .u64 counts) {{
.shared .align 16 .b8 answer[16];
.shared .align 8 .b64 bar;
.reg .pred %p, %leads;
.reg .b32 %x, %y, %z, %w, %bar, %rank, %phase, %is_stolen;
.reg .b64 %d;
.reg .b128 %q;
mov.u32 %bar, bar; mov.u32 %rank, %cluster_ctarank; setp.eq.u32 %leads, %rank, 0;
mov.u32 %x, %ctaid.x; mov.u32 %y, %ctaid.y; mov.u32 %phase, 0; mov.u32 %is_stolen, 0;
mbarrier.init.shared.b64 [%bar], 1;
WORK: mad.lo.u32 %w, %y, 6, %x; mad.lo.u32 %w, %w, 2, %is_stolen;
ld.param.u64 %d, [counts]; mad.wide.u32 %d, %w, 4, %d; red.global.add.u32 [%d], 1;
fence.proxy.async; {CLUSTER_SYNC}
@%leads clusterlaunchcontrol.try_cancel.async.shared::cta.{SIGNAL}.multicast::cluster::all.b128
[answer], [%bar];
{wait(16, "%phase")}
xor.b32 %phase, %phase, 1; mov.u32 %is_stolen, 1; ld.shared.b128 %q, [answer];
clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p, %q;
@%p clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {{%x, %w, %z, _}}, %q;
@%p clusterlaunchcontrol.query_cancel.get_first_ctaid::y.b32.b128 %y, %q;
add.u32 %x, %x, %rank;
@%p bra WORK;
{CLUSTER_SYNC}
}}
"""


@pytest.mark.parametrize("cluster", [1, 2])
def test_running_clusters_take_over_others_and_each_tile_is_done_once(cluster):
    counts = np.zeros((5, 6, 2), np.int32)  # by the tile's own block, and by another
    assert not tirx.run_ptx(STEALING, counts, grid=(6, 5), block=1, cluster=cluster).findings
    assert (counts.sum(axis=-1) == 1).all() and counts[..., 1].sum() >= 10
