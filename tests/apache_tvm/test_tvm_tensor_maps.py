"""Tensor maps that a program's own host code makes."""

import numpy as np
import pytest

import tirx
from tvm_support import IMPORTS, line_of, loaded

pytestmark = [pytest.mark.tvm, pytest.mark.newer_tvm]

# A box of 8 by 2 from every other row, with NaN outside the tensor.
PROGRAM = """
@T.prim_func
def kernel(A: T.Buffer((4, 8), "float32"), B: T.Buffer((16,), "float32"), pitch: T.int32):
    source: T.let[T.handle("tensormap")] = T.tvm_stack_alloca("tensormap", 1)
    T.call_packed("runtime.cuTensorMapEncodeTiled", source, "float32", 2, A.data, {})
    T.device_entry()
    T.cta_id([1])
    t = T.thread_id([16])
    tile = T.alloc_buffer((16,), "float32", scope="shared", align=128)
    landed = T.alloc_shared((1,), "uint64")
    if t == 0:
        T.ptx.mbarrier.init.shared.b64(landed.ptr_to([0]), T.uint32(1))
        T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed.ptr_to([0]), T.uint32(64))
        T.ptx["cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"](
            tile.ptr_to([0]), T.address_of(source), 0, 1, landed.ptr_to([0])
        )
    T.cuda.cta_sync()
    T.cuda.mbarrier_wait(landed.ptr_to([0]), 0)
    B[t] = tile[t]
""".format("6, 4, pitch, 8, 4, 1, 2, 0, 0, 0, 1")


@pytest.mark.parametrize("device", ["sim", "ptx"])
def test_the_host_makes_a_map_or_is_told_why_it_cannot(device, tmp_path):
    program = loaded(tmp_path, PROGRAM).kernel
    a, b = np.arange(32, dtype=np.float32).reshape(4, 8), np.zeros(16, np.float32)
    assert not tirx.run(program, a, b, 32, device=device).findings
    want = np.where(np.arange(8) < 6, a[1::2], np.nan)
    np.testing.assert_array_equal(b, want.ravel())
    (found,) = tirx.run(program, a, b, 24, device=device).findings
    assert (found.code, found.line) == ("bad-call", line_of(IMPORTS + PROGRAM, "call_packed"))
    assert found.message.endswith("the stride of axis 1 is 24 bytes, not a multiple of 16")
