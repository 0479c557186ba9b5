"""TMA and cluster launch control as `T.ptx`, interpreted and compiled."""

import numpy as np
import pytest

import tirx
from tirx.script import from_source

pytestmark = pytest.mark.parametrize("device", ["sim", "ptx"])

# Each block doubles tiles of `A`, which it reaches only through a map that it has built.
DOUBLE = """
@T.function
def double(A: T.Tensor((30, 20), "int32"), Maps: T.Tensor((4, 128), "uint8")):
    T.device_entry(launch=T.cuda.LaunchConfig(grid=4, block=1))
    S, M = T.alloc_shared((8, 32), "int32", align=1024), T.alloc_shared((1,), "uint64")
    Answer = T.alloc_shared((4,), "uint32", align=16)
    m = Maps.ptr_to([T.cuda.block_idx("x"), 0])
    T.ptx["tensormap.replace.tile.global_address.b1024.b64"](m, T.reinterpret(A.data, ty="uint64"))
    T.ptx["tensormap.replace.tile.rank.b1024.b32"](m, 1)
    T.ptx["tensormap.replace.tile.elemtype.b1024.b32"](m, 3)
    T.ptx["tensormap.replace.tile.swizzle_mode.b1024.b32"](m, 3)
    T.ptx["tensormap.replace.tile.global_stride.b1024.b64"](m, 0, 80)
    T.ptx["tensormap.replace.tile.global_dim.b1024.b32"](m, 0, 20)
    T.ptx["tensormap.replace.tile.global_dim.b1024.b32"](m, 1, 30)
    T.ptx["tensormap.replace.tile.box_dim.b1024.b32"](m, 0, 32)
    T.ptx["tensormap.replace.tile.box_dim.b1024.b32"](m, 1, 8)
    T.ptx["fence.proxy.tensormap::generic.release.gpu"]()
    T.ptx["fence.proxy.tensormap::generic.acquire.gpu"](m)
    T.ptx.mbarrier.init.shared.b64(M.data, 1)
    tile: T.int32 = T.cuda.block_idx("x")
    phase: T.int32 = 0
    has_work: T.uint32 = 1
    answer = T.alloc_local((1,), "uint128")
    while has_work != 0:
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(M.data, 1024 + 16)
        T.ptx["cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"](
            S.data, m, 0, 8 * tile, M.data
        )
        T.ptx["clusterlaunchcontrol.try_cancel.async.mbarrier::complete_tx::bytes.b128"](
            Answer.data, M.data
        )
        T.cuda.mbarrier_wait(M.data, phase)
        phase = 1 - phase
        T.ptx["cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group"](
            m, 0, 8 * tile, S.data
        )
        T.ptx.cp.async_.bulk.commit_group()
        T.ptx.cp.async_.bulk.wait_group.read(0)
        T.ptx.ld.shared.b128(answer[0], Answer.data)
        T.ptx["clusterlaunchcontrol.query_cancel.is_canceled.pred.b128"](has_work, answer[0])
        T.ptx["clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128"](tile, answer[0])
"""


def run(text, device):
    array, maps = np.arange(600, dtype=np.int32), np.zeros((4, 128), np.uint8)
    findings = tirx.run(from_source(text), array.reshape(30, 20), maps, device=device).findings
    return findings, array, maps


def test_two_blocks_do_the_tiles_of_four(device):
    findings, array, maps = run(DOUBLE, device)
    assert not findings and (array == 2 * np.arange(600)).all()
    assert maps.any(axis=1).tolist() == [True, True, False, False]


def test_a_tile_that_is_refilled_before_it_is_stored_is_found(device):
    (found,), _, _ = run(DOUBLE.replace("read(0)", "read(1)"), device)
    assert found.code == "data-race" and "writes `S[0" in found.message
    assert "cp.async.bulk.tensor" in DOUBLE.split("\n")[found.line - 1]
