"""Tensor maps that host code makes."""

import numpy as np
import pytest

import tirx
from support import check_every_stage, failure, function, run_clean

PARAMS = 'A: T.Tensor((n, 32), "float32"), B: T.Tensor((n, 32), "float32")'
SIZES = "32, n, 128, 32, 8, 1, 1"
COPY = f"""
source: T.let[T.handle("tensormap")] = T.stack_alloca("tensormap", 1)
T.call_packed("runtime.cuTensorMapEncodeTiled", source, "float32", 2, A.data, {SIZES}, 0, 3, 2, 0)
target = T.stack_alloca("tensormap", 1)
T.cuda.tensormap_encode_tiled(target, B, {SIZES}, descriptor_dtype="float32", rank=2, swizzle=3)
T.device_entry(launch=T.cuda.LaunchConfig(grid=T.ceildiv(n, 8), block=1))
row = T.cuda.block_idx("x") * 8
tile = T.alloc_shared((8, 32), "float32", align=1024)
landed = T.alloc_shared((1,), "uint64")
T.ptx.prefetch.tensormap(T.address_of(source))
T.ptx.mbarrier.init.shared.b64(landed, 1)
T.ptx.fence.proxy.async_()
T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed, 1024)
T.ptx["cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"](
    tile, T.address_of(source), 0, row, landed
)
T.cuda.mbarrier_wait(landed.data, 0)
T.ptx["cp.async.bulk.tensor.2d.global.shared::cta.bulk_group"](T.address_of(target), 0, row, tile)
T.ptx.cp.async_.bulk.commit_group()
T.ptx.cp.async_.bulk.wait_group(0)
"""


def arrays(rows=20):
    a = np.arange(rows * 32, dtype=np.float32).reshape(rows, 32)
    a.flags.writeable = False  # nothing is stored through its map
    return [a, np.zeros_like(a)]


def assert_copied(args):
    np.testing.assert_array_equal(args[1], args[0])


def test_a_copy_through_two_maps_is_right_at_every_stage_and_as_ptx():
    copy = function(PARAMS, COPY)
    check_every_stage(copy, arrays, assert_copied)
    assert_copied(run_clean(copy, arrays(), "ptx"))
    assert "const __grid_constant__ tirx_tensor_map source" in tirx.compile(copy).source()


def test_a_tensor_that_a_map_stores_to_has_to_be_writeable():
    a, _ = arrays()
    assert "`B` is read-only" in failure(tirx.run, function(PARAMS, COPY), a.copy(), a).message


def test_a_tensor_behind_a_map_is_not_promised_to_be_constant():
    body = COPY + "T.ptx.fence.proxy.async_()\nA[row, 0] = B[row, 1]"
    assert "__restrict__" not in tirx.compile(function(PARAMS, body), check=False).source()


def test_the_driver_encodes_each_map_for_the_tensor_of_each_call(driver, monkeypatch):
    driver.capabilities = [90, 90]
    monkeypatch.setattr(driver, "execute", lambda *launch: None)  # its maps are not the simulator's
    copy = tirx.compile(function(PARAMS, COPY))
    a, b, c = (driver.array(arrays()[0]) for _ in range(3))
    copy(a, b)
    copy(a, c)
    sizes = [[32, 20], [128], [32, 8], [1, 1]]
    assert driver.maps[:2] == [
        [7, 2, a.address, *sizes, 0, 3, 2, 0],
        [7, 2, b.address, *sizes, 0, 3, 0, 0],
    ]
    assert driver.maps[-1][2] == c.address
    assert driver.launches[-1].args[1] == bytes([len(driver.maps)] * 128)


def test_a_map_that_the_driver_would_refuse_is_found_on_its_line():
    problem = failure(function, PARAMS, COPY.replace("A.data, 32, n, 128", "A.data, 32, n, 120"))
    assert problem.line == 4 and "not a multiple of 16" in problem.message
    copy = function(PARAMS, COPY.replace("A.data, 32, n, 128", "A.data, 32, n, 6 * n"))
    (problem,) = tirx.run(copy, *arrays()).findings
    assert problem.line == 4 and "120 bytes, not a multiple of 16" in problem.message


@pytest.mark.parametrize(
    ("old", "new", "code", "words"),
    [
        (", rank=2", ", rank=3", "bad-call", "takes 11 sizes, not 7"),
        (", rank=2", "", "bad-call", "'rank'"),
        ("swizzle=3", "swizzle=128", "bad-call", "`swizzle` is 0 to 6"),
        ("(target, B,", "(B, B,", "type-mismatch", "not a tensor map"),
        ("(target, B,", "(target, 3,", "type-mismatch", "not a pointer"),
        ('dtype="float32"', 'dtype="float32x4"', "bad-call", "cannot hold"),
    ],
)
def test_a_wrong_map_is_refused(old, new, code, words):
    problem = failure(function, PARAMS, COPY.replace(old, new))
    assert (problem.code, problem.line) == (code, 6) and words in problem.message


def test_a_kernel_cannot_make_one():
    problem = failure(function, PARAMS, COPY + 'late = T.stack_alloca("tensormap", 1)')
    assert problem.code == "wrong-side"
