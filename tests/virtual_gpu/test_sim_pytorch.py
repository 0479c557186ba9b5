"""PyTorch, under `tirx sim` and beside our launcher. Each test starts a Python that imports it."""

import re
import subprocess
import sys

import pytest

from sim_command import assert_suite_passes, sim
from support import ROOT

pytestmark = pytest.mark.torch

# Its tensors say that they are on a GPU, whose driver is the stand-in for a real one.
ON_A_REAL_DRIVER = """
import pytest, torch, tirx
from stand_in_driver import StandInDriver
from support import function
from tirx.virtual_gpu import pytorch
from tirx.driver import executable

driver = StandInDriver(pytest.MonkeyPatch())
pytorch.adapt(driver._gpu)
compiled = tirx.compile(function(
    'X: T.Tensor((n,), "bfloat16"), gain: T.float32',
    'T.device_entry(launch=T.cuda.LaunchConfig(grid=n, block=1))\\n'
    'i = T.cuda.block_idx("x")\\nX[i] = T.float32(X[i]) * gain',
))
for _ in range(2):
    x = torch.ones(3, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        compiled(x, 2)
    assert driver.launches[-1].stream == side.cuda_stream and x[0] == 1 and not driver.waits
    driver.finish(side.cuda_stream)
    assert x.tolist() == [2, 2, 2]
    executable.bind = None  # the second call does without it
"""


def test_a_suite_that_needs_a_gpu(tmp_path):
    assert_suite_passes(tmp_path, "pytorch.py")


def test_a_call_is_on_pytorch_s_current_stream_and_does_not_wait():
    subprocess.run([sys.executable, "-c", ON_A_REAL_DRIVER], cwd=ROOT / "tests", check=True)


def test_the_manual_s_project_passes_with_the_manual_s_command(tmp_path):
    page = (ROOT / "docs/simulated-gpu.md").read_text("utf-8")
    (tmp_path / "tests").mkdir()
    (path := tmp_path / "tests/test_rotate.py").write_text(
        re.search(r"(?s)```py\n(.*?)```", page)[1]
    )
    args = re.search(r"run: tirx sim (.*)", page)[1].replace("${{ matrix.arch }}", "sm_90a").split()
    status, said = sim(tmp_path, *args)
    assert status == 0 and "2 passed" in said, said
    path.write_text(path.read_text().replace("T.cuda.cta_sync()", "pass"))
    status, said = sim(tmp_path, "-m", "pytest")
    assert status == 1 and re.search(r"error\[data-race\].*", page)[0] in said
