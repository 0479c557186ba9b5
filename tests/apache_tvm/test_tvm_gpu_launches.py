"""What a TVM program with a cluster and a tensor map asks of the driver. This needs no GPU."""

import numpy as np
import pytest

import tirx
from tvm_support import loaded
from watched_driver import WatchedDriver

pytestmark = [pytest.mark.tvm, pytest.mark.newer_tvm]

PROGRAM = """
@T.prim_func
def kernel(A: T.Buffer((4, 8), "float32"), pitch: T.int32):
    source: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
    T.call_packed(
        "runtime.cuTensorMapEncodeTiled", source, "float32", 2, A.data,
        6, 4, pitch, 8, 4, 1, 2, 0, 1, 0, 1,
    )
    T.device_entry()
    T.cta_id([4])
    rank = T.cta_id_in_cluster([2])
    t = T.thread_id([32])
    T.ptx["prefetch.tensormap"](T.address_of(source))
    A[rank, t % 8] = 1.0
"""


def test_the_map_is_passed_whole_and_the_cluster_is_launched(emulated_gpu, monkeypatch, tmp_path):
    driver = WatchedDriver(monkeypatch, [8, 128])
    emulated_gpu.compute_capability = "90"
    compiled = tirx.compile(loaded(tmp_path, PROGRAM).kernel, "cuda -arch=sm_90")
    assert not compiled.run(np.zeros((4, 8), np.float32), 32, device="cuda").findings
    ((_, _, address, *rest),) = driver.maps
    assert rest == [[6, 4], [32], [8, 4], [1, 2], 0, 1, 0, 1]
    assert driver.args == [np.uint64(address).tobytes(), b"\1" * 128]
    assert driver.clusters == [(2, 1, 1)]
