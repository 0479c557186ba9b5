"""TVM's own runtime on the simulated GPU, and our executables through that runtime."""

import re
import subprocess
import sys
import textwrap

import pytest

from sim_command import assert_suite_passes, sim_script
from support import ROOT
from tvm_support import IMPORTS, checked, kernel, line_of

pytestmark = pytest.mark.tvm

RUN = """
import numpy as np, tvm
a, b = (tvm.runtime.empty(*each, tvm.cuda()) for each in [((64,), "float32"), ((8, 8), "int32")])
tvm.compile(tvm.IRModule({"main": kernel}), target="cuda", tir_pipeline="tirx")(a, b)
print("went on")
"""

ON_A_REAL_DRIVER = """
import numpy as np, pytest, tirx, tvm_ffi
from stand_in_driver import StandInDriver
from support import failure

driver = StandInDriver(pytest.MonkeyPatch())
driver.serve_tvm()
compiled = tirx.compile(tirx.load(sys.argv[1]).kernel)
a, b = driver.array(np.zeros(64, "float32"), gpu=1), driver.array(np.zeros((8, 8), "int32"), gpu=1)
driver.contexts.append(0)
for count in (1, 2):
    with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", 1), 7):
        compiled(tvm_ffi.from_dlpack(a), tvm_ffi.from_dlpack(b))
    assert (driver.launches[-1].gpu, driver.launches[-1].stream, driver.contexts) == (1, 7, [0])
    assert a.values[0] == count - 1 and not driver.waits
    driver.finish(7)
inside = type(a)(a.address + 16, b.values, 1)
assert "overlaps" in failure(compiled, *map(tvm_ffi.from_dlpack, (a, inside))).message
result = compiled.run(on_host := np.ones(64, "float32"), np.zeros((8, 8), "int32"))
assert (result.device, result.seconds, on_host[0], a.values[0]) == ("cuda", 0.002, 2, 2)
assert driver.images[0] == compiled._binary().ptx
"""


def test_a_call_goes_through_tvm_s_runtime_to_the_caller_s_gpu_and_stream(tmp_path):
    (path := tmp_path / "k.py").write_text(IMPORTS + kernel("A[t] = A[t] + 1.0"))
    line = [sys.executable, "-c", f"import sys{ON_A_REAL_DRIVER}", path]
    subprocess.run(line, cwd=ROOT / "tests", check=True)


def test_a_suite_that_needs_a_gpu(tmp_path):
    assert_suite_passes(tmp_path, "apache_tvm.py", "--arch", "sm_90a")


@pytest.mark.newer_tvm
def test_a_tensor_map_and_a_cluster(tmp_path):
    assert_suite_passes(tmp_path, "tensor_maps.py")


def test_the_checker_finds_no_error_in_a_function_that_builds_and_then_needs_a_gpu(tmp_path):
    body = textwrap.indent(kernel("A[t + 1] = 1.0") + RUN, "    ")
    (tmp_path / "k.py").write_text(f"{IMPORTS}def main():\n{body}\nmain()")
    assert [each["code"] for each in checked(tmp_path, "k.py")] == ["out-of-bounds", "not-analysed"]


def test_a_finding_in_a_tile_call_is_on_the_call_and_names_the_tensor(tmp_path):
    body = """
        S = T.alloc_buffer((64,), "float32", scope="shared")
        S[63 - t] = 1.0
        Tx.cta.copy(A[:], S[:])
    """
    status, said = sim_script(tmp_path, text := IMPORTS + kernel(body), RUN)
    assert status == 1 and "went on" in said
    assert re.search(rf"data-race.*`S\[\d+\]`.*\n.*script.py:{line_of(text, 'Tx.cta')}:", said)


@pytest.mark.newer_tvm
def test_a_deadlock_stops_the_script_with_no_traceback(tmp_path):
    body = """
        A[t + 1] = 1.0
        full = T.alloc_buffer((1,), "uint64", scope="shared", align=8)
        if t == 0:
            T.ptx["mbarrier.init.shared.b64"](full.ptr_to([0]), T.uint32(1))
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
    """
    status, said = sim_script(tmp_path, text := IMPORTS + kernel(body), RUN)
    assert status == 1 and "went on" not in said and "Traceback" not in said
    assert re.search(rf"out-of-bounds.*`A\[64\]`.*\n.*script.py:{line_of(text, 'A[t')}:", said)
    assert re.search(r"stopped `\w+` at its `deadlock` finding\n.*\n.*tvm.compile", said)


@pytest.mark.newer_tvm
def test_with_no_architecture_given_hopper_s_own_instructions_run_too(tmp_path):
    """TVM lowers the copy in a way of its own for each architecture."""
    body = """
        S = T.alloc_buffer((64,), "float32", scope="shared", align=128)
        full = T.alloc_buffer((1,), "uint64", scope="shared", align=8)
        if t == 0:
            T.ptx["mbarrier.init.shared.b64"](full.ptr_to([0]), T.uint32(1))
            T.ptx["fence.proxy.async.shared::cta"]()
            T.ptx["mbarrier.arrive.expect_tx.shared.b64"](full.ptr_to([0]), T.uint32(256))
            Tx.copy_async(S[:], A[:], dispatch="tma_auto", mbar=full.ptr_to([0]))
        T.cuda.cta_sync()
        T.cuda.mbarrier_wait(full.ptr_to([0]), 0)
        T.ptx["wgmma.fence.sync.aligned"]()
    """
    status, said = sim_script(tmp_path, text := IMPORTS + kernel(body, threads=128), RUN)
    assert status == 0, said
    status, said = sim_script(tmp_path, text, RUN, flags=["--arch", "sm_100a"])
    assert status == 1 and "Traceback" not in said
    assert re.search(rf"wgmma.*\n.*script.py:{line_of(text, 'wgmma')}:", said)
