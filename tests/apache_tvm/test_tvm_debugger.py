"""The debugger, origins and pictures, on kernels that Apache TVM builds."""

import numpy as np
import pytest

import tirx
from dap_client import adapter
from support import failure
from tvm_support import KERNELS, kernel, line_of, loaded

pytestmark = pytest.mark.tvm

PERSISTENT = KERNELS / "blackwell_persistent_gemm.py"
HELPER = """
@T.inline
def put(into, at, value):
    into[at] = value * SCALE
"""


def test_steps_through_a_helper_and_a_tile_call(tmp_path):
    body = """tile = T.alloc_shared((64,), "float32")
Tx.cta.copy(tile[:], A[:])
T.cuda.cta_sync()
x: T.float32 = tile[63 - t]
put(A, t, x)
B[t // 8, t % 8] = t"""
    program = loaded(tmp_path, kernel(body, before=f"SCALE = 3\n{HELPER}")).kernel
    run = tirx.debug(program, np.arange(64, dtype="float32"), np.zeros((8, 8), "int32"))
    first = run.break_at("Tx.cta.copy", "t == 40").resume().line
    assert [run.step_in().line - first for _ in range(3)] == [1, 2, 3]
    assert (run.step_in()["at"], run["value * SCALE"]) == (40, 69)
    assert (run.step_out().line - first, run["A[40]"]) == (4, 69)
    assert "tile[23] = 23.0" in repr(run.why("A[40]"))
    assert run.step_back()["A[40]"] == 40


def test_a_buffer_of_one_element_is_indexed_as_it_is_written(tmp_path):
    body = 'x = T.alloc_local((1,), "float32")\nx[0] = A[t]\nx[0] = x[0] + 1\nA[t] = x[0]'
    program = loaded(tmp_path, kernel(body)).kernel
    run = tirx.debug(program, np.arange(64, dtype="float32"), np.zeros((8, 8), "int32"))
    assert run.break_at("x[0] + 1", "x[0] == 40").resume()["t"] == 40
    assert run.watch("x[0]").resume()["x[0]"] == 41
    assert failure(run.__getitem__, "x[1]").code == "out-of-bounds"
    assert "not a tensor" in failure(run.__getitem__, "t[0]").message


@pytest.mark.newer_tvm
def test_a_blackwell_pipeline_is_shown_in_its_own_names():
    case = tirx.load(PERSISTENT)
    (a, b, c), expected = case.example(np.random.default_rng(0))
    run = tirx.debug(case.kernel, a, b, c)
    run.break_at("operands.empty.arrive", "worker == 1 and take.stage == 1").resume().clear()
    np.testing.assert_array_equal(run["b[take.stage]"], b[32:64, 64:])
    assert run["operands.full[1]"].phase == 1 and (run["top"], run["left"]) == (0, 32)
    run.break_at("results.empty.arrive", "worker == 1").resume()
    np.testing.assert_allclose(run["acc[:, :32]"], expected[2][:128, 32:64], 1e-3, 1e-3)
    np.testing.assert_array_equal(run["row"], run["acc[0, :32]"])

    explorer = tirx.explore(case.kernel, a, b, c, device="sim")
    (cell,) = explorer.why("C", 200, 70).inputs[0].inputs
    assert [each.inputs[0].name for each in cell.inputs[:2]] == [
        "A[200, 112:128]",
        "B[70, 112:128]",
    ]
    totals = explorer._found.run.result.totals
    assert (totals.matrix_operations, totals.tensor_memory_written) == (
        2 * c.size * 128,
        8 * c.nbytes,
    )
    (timeline,) = explorer.answer({"block": 1})["timelines"]
    roles = [each["label"] for each in timeline["rows"] if each["kind"] == "warps"]
    assert roles[:3] == ["warps 0 to 3: store", "warp 4: load", "warp 5: multiply"]


@pytest.mark.newer_tvm
def test_a_fragment_is_followed_through_ldmatrix_and_mma():
    case = tirx.load(KERNELS / "tile_mma_heads.py")
    args, expected = case.example(np.random.default_rng(0))
    pending = [tirx.explore(case.kernel, *args, device="sim").why("Mixed", 1, 10, 5)]
    masks = {"Weight": np.zeros(args[0].shape, int), "Value": np.zeros(args[1].shape, int)}
    for each in pending:
        pending += each.inputs
        if not each.who:
            exec(f"{each.name} += 1", {}, masks)
    assert masks["Weight"][1, 10].all() and masks["Value"][1, :, 5].all()
    assert [each.sum() for each in masks.values()] == [48, 48]
    run = tirx.debug(case.kernel, *args).break_at("(Mixed[", "head == 2").resume()
    np.testing.assert_allclose(run["sums"], expected[2][2], 1e-3, 1e-3)


@pytest.mark.newer_tvm
def test_an_editor_stops_at_a_wrong_phase(tmp_path):
    text = PERSISTENT.read_text().replace("PipelineState(STAGES, 1)", "PipelineState(STAGES, 0)")
    (path := tmp_path / "gemm.py").write_text(text)
    with adapter() as client:
        assert client.start(path)["description"] == "deadlock"
        assert client.lines()[0] == line_of(text, "operands.empty.wait")
        assert client.values()["put.phase"] == "0"
