"""Reads that the compiler adds give no finding, and the source's own still do."""

import numpy as np
import pytest

import tirx
from support import kernel

VECTOR = 'A: T.Tensor((64,), "float32")'
LOAD = """.version 8.7
.target sm_90
.address_size 64
.entry k(.param .u64 out) {{
    .reg .b32 %r<4>; .reg .b64 %rd<1>; .shared .align 16 .b8 tile[16];
    ld.param.u64 %rd0, [out];
    st.shared.u32 [tile], 0x04030201; st.shared.u16 [tile+6], 0x0807; st.shared.u8 [tile+9], 10;
    {}
    ld.shared.v4.u32 {{%r0, %r1, %r2, %r3}}, [tile];
    {}
    st.global.u32 [%rd0], %r0;
}}"""


@pytest.mark.parametrize("value", ["S[5]", "S[5] * 3", "T.if_then_else(t > 1, S[5], 2.0)"])
@pytest.mark.parametrize(("readers", "codes"), [("t == 5", []), ("t < 40", ["data-race"])])
def test_a_load_that_only_some_threads_select(value, readers, codes):
    body = f"""
        t = T.cuda.thread_idx("x")
        S = T.alloc_shared((64,), "float32")
        S[t] = A[t]
        T.cuda.warp_sync()
        x: T.float32 = 1.0
        if {readers}:
            x = {value}
        A[t] = x
    """
    compiled = tirx.compile(kernel(VECTOR, body, block=64), check=False)
    assert "selp" in compiled.source("ptx") and "bra" not in compiled.source("ptx")
    as_ptx, as_ir = (np.arange(64, dtype="float32") for _ in "ab")
    assert {each.code for each in compiled.run(as_ptx, device="ptx").findings} == set(codes)
    compiled.run(as_ir, device="sim")
    np.testing.assert_array_equal(as_ptx, as_ir)


@pytest.mark.parametrize(
    ("mask", "use", "wanted"),
    [
        (0x2CF, "xor.b32 %r0, %r0, %r1; xor.b32 %r0, %r0, %r2;", 0x0C040801),
        (0x2DF, "xor.b32 %r0, %r0, %r1;", None),
        (None, "", 0x04030201),
        (None, "mov.b32 %r0, %r3;", None),
    ],
)
def test_only_the_used_part_of_a_wide_load_has_to_be_written(mask, use, wanted):
    pragma, out = f'.pragma "used_bytes_mask {mask}";' if mask else "", np.zeros(1, "uint32")
    findings = tirx.run_ptx(LOAD.format(pragma, use), out, grid=1, block=1).findings
    assert [each.code for each in findings] == ([] if wanted else ["uninitialized-read"])
    assert wanted is None or out[0] == wanted
