import ml_dtypes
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


@T.prim_func
def last_byte(A: T.Buffer((2, 8), "float4_e2m1fn"), B: T.Buffer((1,), "uint8")):
    T.device_entry()
    T.cta_id([1])
    T.thread_id([1])
    B[0] = T.decl_buffer((8,), "uint8", data=A.data)[7]


def test_floats_of_four_bits_are_given_as_bytes_or_as_themselves():
    ones, out = np.ones((2, 8), ml_dtypes.float4_e2m1fn), np.zeros(1, "uint8")
    for given, wanted in ((np.arange(8, dtype="uint8").reshape(2, 4), 7), (ones, 0x22)):
        tirx.run(last_byte, given, out, device="cuda")
        assert out[0] == wanted
