"""What the explorer says of a program of TVM's."""

import numpy as np
import pytest

import tirx
from tvm_support import kernel, loaded

pytestmark = pytest.mark.tvm


def test_a_helper_and_a_slow_path_lead_to_all_their_calls(tmp_path):
    body = (
        "x = T.cuda.warp_sum(A[t])\ny = T.cuda.warp_sum(x)\nA[t] = T.float32(T.sqrt(T.float64(y)))"
    )
    found = tirx.explore(loaded(tmp_path, kernel(body)).kernel)._found
    cuda, _, sass = found.code

    def lit(listing, words):
        (row,) = (at for at, line in enumerate(found.source.lines) if words in text(line))
        pairs = zip(listing.lines, listing.origins, strict=True)
        return "\n".join(text(line) for line, rows in pairs if row in rows)

    def text(line):
        return "".join(part for _, part in line)

    assert "__shfl_xor_sync" in lit(cuda, "x = ") and "__shfl_xor_sync" in lit(cuda, "y = ")
    assert "__shfl_xor_sync" not in lit(cuda, "T.sqrt") and "RET." in lit(sass, "T.sqrt")


def test_a_vectorized_loop_is_profiled_as_it_is_compiled(tmp_path):
    params = 'A: T.Buffer((256,), "float32"), B: T.Buffer((256,), "float32")'
    body = "for v in T.vectorized(4):\n    B[t * 4 + v] = A[t * 4 + v]"
    program = loaded(tmp_path, kernel(body, params)).kernel
    for device in ("sim", "ptx"):
        profile = tirx.run(program, *np.ones((2, 256), "f"), device=device, profile=True).profile
        assert [(p.global_requests, p.sectors) for p in profile if p.sectors] == [(4, 64)]


def test_a_race_names_its_winner_and_float16_has_its_tolerance(tmp_path):
    params = 'A: T.Buffer((64,), "float16"), B: T.Buffer((1,), "int32")'
    program = loaded(tmp_path, kernel("A[t] = A[t] * A[t] + A[t]\nB[0] = t", params)).kernel
    shown = tirx.explore(program, expect=lambda a, b: (a.astype(float) ** 2 + a, -b))
    halves, raced = shown._found.run.tensors
    assert halves.matches
    assert raced.wrong[0]["origin"].who == f"thread {raced.wrong[0]['got']} of block 0"


MERGED = """
@T.prim_func(s_tir=True)
def kernel(A: T.Buffer((64,), "float32")):
    for t in T.thread_binding(64, "threadIdx.x"):
        x = T.alloc_buffer((64,), "float32", scope="shared.dyn")
        y = T.alloc_buffer((64,), "float32", scope="shared.dyn")
        x[t] = A[t]
        y[t] = A[t] * A[t]
        A[t] = x[63 - t] + y[63 - t]
"""


def test_resources_have_the_dynamic_shared_memory_that_is_launched(tmp_path):
    (usage,) = tirx.compile(loaded(tmp_path, MERGED).kernel, check=False).resources
    assert usage.shared_bytes == usage.dynamic_bytes == 2 * 64 * 4
