"""TVM's CUDA helpers and its odd parameters. The oracle for the model is the compiled PTX."""

import random

import ml_dtypes
import numpy as np
import pytest

import tirx
from support import failure, seeds
from tvm_support import kernel, line_of, loaded

pytestmark = pytest.mark.tvm


def on_both(program, make_args):
    """The last argument after a run as IR, which has to be what the PTX makes of it."""
    results = []
    for device in ("sim", "ptx"):
        result = tirx.run(program, *(args := make_args()), device=device)
        assert (result.device, result.findings) == (device, [])
        results.append(args[-1])
    np.testing.assert_array_equal(*results)
    return results[0]


@pytest.mark.newer_tvm
@pytest.mark.parametrize("seed", seeds(2))
def test_descriptors_have_the_bits_that_tvm_gives_them(seed, tmp_path):
    rng = random.Random(seed)

    def flags(*names):
        return ", ".join(f"{name}={rng.random() < 0.5}" for name in names)

    shape = f"M=128, N={rng.choice([16, 96, 256])}, K=32"
    types = 'd_dtype="float32", a_dtype="float8_e5m2", b_dtype="float8_e4m3fn"'
    both = f"{shape}, {types}, {flags('trans_a', 'trans_b', 'neg_a', 'neg_b')}"
    scales = 'sfa_dtype="float8_e8m0fnu", sfb_dtype="float8_e8m0fnu"'
    body = f"""
        tile = T.alloc_buffer((4096,), "uint8", scope="shared", align=1024)
        wide = T.alloc_local((2,), "uint64")
        word = T.alloc_local((2,), "uint32")
        start = T.meta_var(tile.ptr_to([t * 16]))
        T.cuda.wgmma.encode_matrix_descriptor(wide.ptr_to([0]), start, t * 300, t, t % 4)
        T.cuda.tcgen05.encode_matrix_descriptor(wide.ptr_to([1]), start, t, t * 300, t % 5)
        T.cuda.tcgen05.encode_instr_descriptor(word.ptr_to([0]), {both})
        T.cuda.tcgen05.encode_instr_descriptor_block_scaled(
            word.ptr_to([1]), {both}, {scales}, sfa_tmem_addr=0, sfb_tmem_addr=0
        )
        base: T.let = T.cast(T.cuda.cvta_generic_to_shared(tile.ptr_to([0])) >> 4, "uint64")
        for i in T.unroll(2):
            D[t, i] = wide[i] - base
            D[t, i + 2] = T.cast(word[i], "uint64")
        D[t, 4] = T.cast(T.cuda.get_tmem_addr(T.uint32(0x2FFF0), t - 9, t), "uint64")
    """
    program = loaded(tmp_path, kernel(body, 'D: T.Buffer((64, 5), "uint64")')).kernel
    assert on_both(program, lambda: [np.zeros((64, 5), np.uint64)])[1:].all()


HALVINGS = (
    r"\n__device__ int halvings(int x) { int n = 0; asm volatile("
    r"\"{ .reg .pred p; .reg .b32 v; mov.b32 v, %1; setp.eq.s32 p, v, 0; @p bra DONE; "
    r"AGAIN: shr.s32 v, v, 1; add.s32 %0, %0, 1; setp.ne.s32 p, v, 0; @p bra AGAIN; DONE: }\""
    r" : \"+r\"(n) : \"r\"(x)); return n; }\n"
)


def test_inline_ptx_may_loop_and_skip(tmp_path):
    call = f'T.cuda.func_call("halvings", t, source_code="{HALVINGS}", return_type="int32")'
    program = loaded(tmp_path, kernel(f"B[t] = {call}", 'B: T.Buffer((64,), "int32")')).kernel
    lengths = on_both(program, lambda: [np.zeros(64, np.int32)])
    assert lengths.tolist() == [t.bit_length() for t in range(64)]


@pytest.mark.newer_tvm
def test_bare_pointers_and_four_bit_tensors(tmp_path):
    params = """low: T.handle("int32"), high: T.handle("int32"), unused: T.handle("int32"),
        Q: T.Buffer((4, 16), "float4_e2m1fn"), B: T.Buffer((64,), "int32")"""
    body = """
        Low = T.decl_buffer((64,), "int32", data=low)
        High = T.decl_buffer((64,), "int32", data=high)
        pair = T.local_scalar("uint32")
        T.ptx.ld.global_.u8(pair, Q.ptr_to([t // 16, t % 16]))
        B[t] = Low[t] * High[t] + T.cast(pair >> T.cast(t % 2 * 4, "uint32") & 15, "int32")
    """
    program = loaded(tmp_path, text := kernel(body, params)).kernel
    a, codes = np.arange(80, dtype=np.int32), np.arange(64, dtype=np.uint8).reshape(4, 16) % 13
    for q in codes.view(ml_dtypes.float4_e2m1fn), codes[:, ::2] | codes[:, 1::2] << 4:
        got = on_both(program, lambda q=q: [a, a[16:], None, q, np.zeros(64, np.int32)])
        np.testing.assert_array_equal(got, a[:64] * a[16:] + codes.ravel())
    (found,) = tirx.run(program, a, a[17:], None, q, got, device="sim").findings
    assert (found.code, found.line) == ("out-of-bounds", line_of(text, "B[t] =") + 2)
    assert "`high` is a pointer" in failure(tirx.run, program, a, 3, None, q, got).message


@pytest.mark.newer_tvm
def test_a_tensor_map_is_a_parameter(tmp_path):
    copy = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    body = f"""
        tile = T.alloc_buffer((8, 8), "int32", scope="shared", align=128)
        landed = T.alloc_shared((1,), "uint64")
        if t == 0:
            T.ptx.mbarrier.init.shared.b64(landed.ptr_to([0]), T.uint32(1))
            T.ptx.fence.proxy.async_.shared__cta()
            T.ptx.mbarrier.arrive.expect_tx.shared.b64(landed.ptr_to([0]), T.uint32(256))
            T.ptx["{copy}"](tile.ptr_to([0, 0]), T.address_of(source), 4, 3, landed.ptr_to([0]))
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(landed.ptr_to([0]), 0)
        B[t // 8, t % 8] = tile[t // 8, t % 8]
    """
    params = 'source: T.TensorMap(), B: T.Buffer((8, 8), "int32")'
    program = loaded(tmp_path, kernel(body, params)).kernel
    (a := np.arange(160, dtype=np.int32).reshape(10, 16)).flags.writeable = False
    source = tirx.TensorMap(a, (16, 10), (64,), (8, 8))
    got = on_both(program, lambda: [source, np.ones((8, 8), np.int32)])
    np.testing.assert_array_equal(got, np.pad(a[3:, 4:12], ((0, 1), (0, 0))))
    tirx.compile(program)  # the checker cannot tell the box, and must not guess


@pytest.mark.parametrize("cluster", [[4, 1], [2, 2]], ids=str)
def test_a_block_knows_its_place_in_a_cluster(tmp_path, cluster):
    text = f"""
@T.prim_func
def kernel(B: T.Buffer((8, 4, 4), "int32")):
    T.device_entry()
    column, row = T.cluster_id([8 // {cluster[0]}, 4 // {cluster[1]}])
    x, y = T.cta_id_in_cluster({cluster})
    i, j = T.cta_id([8, 4])
    T.thread_id([1])
    B[i, j, 0] = x
    B[i, j, 1] = y
    B[i, j, 2] = column
    B[i, j, 3] = row
    T.cuda.cluster_sync()
"""
    places = on_both(loaded(tmp_path, text).kernel, lambda: [np.zeros((8, 4, 4), np.int32)])
    blocks = np.moveaxis(np.indices((8, 4)), 0, -1)
    np.testing.assert_array_equal(places, np.dstack([blocks % cluster, blocks // cluster]))
