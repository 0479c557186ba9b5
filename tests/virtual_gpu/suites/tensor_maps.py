import numpy as np
import tvm
from tvm.script import tirx as T

import tirx


@T.prim_func
def kernel(source: T.handle("tensormap"), out: T.handle("float32")):
    T.device_entry()
    T.cta_id([2])
    rank = T.cta_id_in_cluster([2])
    t = T.thread_id([32])
    rows = T.decl_buffer((2, 32), "float32", data=out)
    tile = T.alloc_buffer((32,), "float32", scope="shared", align=128)
    full = T.alloc_buffer((1,), "uint64", scope="shared", align=8)
    if t == 0:
        T.ptx["mbarrier.init.shared.b64"](full.ptr_to([0]), T.uint32(1))
        T.ptx["fence.proxy.async.shared::cta"]()
        T.ptx["mbarrier.arrive.expect_tx.shared.b64"](full.ptr_to([0]), T.uint32(128))
        T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"](
            tile.ptr_to([0]), T.address_of(source), 0, 4 * rank, full.ptr_to([0])
        )
    T.cuda.cta_sync()
    T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
    rows[rank, t] = tile[t]


def test_a_map_a_pointer_and_a_cluster_through_tvm_s_runtime():
    a, out = np.arange(128, dtype="float32").reshape(8, 16), np.zeros((3, 32), "float32")
    source = tirx.TensorMap(a, (16, 8), (64,), (8, 4))
    tirx.run(kernel, source, out[1:], device="cuda")
    np.testing.assert_array_equal(out[1:].reshape(8, 8), a[:, :8])
    assert tvm.cuda(0).exist and not out[0].any()
