"""`tirx sim` with our own compiler and the reference. PyTorch's and TVM's tests are apart."""

import os
import re
import struct
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from sim_command import ROTATE, assert_suite_passes, sim, sim_script
from support import command
from tirx.virtual_gpu import shared_library
from tirx.virtual_gpu.memory import DeviceMemory

RACE = r"error\[data-race\].*\n *--> (\w+\.py):14:"


def test_a_script_gets_its_arguments_its_status_and_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.MINE = 'kept'")
    (tmp_path / "a b.py").write_text("import sys; print(__name__, MINE, sys.argv[1:]); exit(3)")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    status, said = sim(tmp_path, "a b.py", "--arch", "-m", "x y", env=env)
    assert status == 3 and "__main__ kept ['--arch', '-m', 'x y']" in said
    assert "no launches" in said


@pytest.mark.parametrize("args", [[], ["missing.py"], ["--arch", "sm_70", "-m", "x"], ["-m"]])
def test_misuse(args, tmp_path):
    done = command("sim", *args, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.startswith("error[")


def test_a_race_is_shown_once_and_the_script_goes_on_to_a_status_of_1(tmp_path):
    rest = """
        racy = rotation(waits=False)
        for _ in range(3):
            racy(x, y)
        print(result := rotation().run(x, y), result.device, result.seconds, y[0])
        print(len(racy.run(x, y, device="sim").findings))
    """
    status, said = sim_script(tmp_path, ROTATE, rest)
    assert status == 1 and re.findall(RACE, said) == ["script.py"]
    assert "Ran on a simulated GPU, with no findings. cuda nan 1\n1\n" in said
    assert "4 launches on a simulated B200, 1 finding" in said


def test_a_kernel_that_cannot_go_on_stops_the_script_even_a_child_s_that_hides_it(tmp_path):
    stuck = ROTATE.replace("ring[t] = X[t * reach]", "while X[0] == 0: T.cuda.nano_sleep(1)")
    (tmp_path / "child.py").write_text(stuck + "rotation()(x, y)\nprint('went on')")
    parent = "import subprocess, sys; subprocess.run([sys.executable, 'child.py'])"
    status, said = sim_script(tmp_path, parent)
    assert status == 1 and "went on" not in said and "Traceback" not in said
    assert re.search(r"deadlock.*\n.*child.py:11:(.*\n)+.*gpu-error.*\n.*child.py:18:", said)


def test_the_architecture_comes_from_the_flag_or_the_project(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.tirx]\narch = "sm_80"')
    rest = """
        print(rotation().target.arch)
        tirx.compile(rotation().trace.program, "cuda -arch=sm_90")(x, y)
    """
    status, said = sim_script(tmp_path, ROTATE, rest)
    assert status == 1 and "sm_80\n" in said and "for sm_90, and the GPU is an sm_80" in said
    status, said = sim(tmp_path, "--arch", "sm_90a", "script.py")
    assert status == 0 and "1 launch on a simulated H100" in said


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 2])
def test_under_pytest_a_finding_fails_its_own_test_alone(workers, tmp_path):
    tests = """
import pytest, unittest

@pytest.fixture
def racy():
    rotation(waits=False)(x, y)

def test_race(): rotation(waits=False)(x, y)
def test_clean(): rotation()(x, y)
def test_race_and_wrong_value():
    rotation(waits=False)(x, y)
    assert y[0] == -5
def test_fixture(racy): pass
def test_caught():
    with pytest.raises(ZeroDivisionError):
        rotation(reach=2)(x, y), 1 / 0
class Old(unittest.TestCase):
    def test_race(self): rotation(waits=False)(x, y)
@pytest.mark.xfail(strict=True)
def test_known(): rotation(waits=False)(x, y)
"""
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "test_k.py").write_text(ROTATE + tests)
    status, said = sim(tmp_path, "-m", "pytest", "-rN", "-n", workers)
    assert status == 1 and "4 failed, 1 passed, 1 xfailed, 1 error" in said, said
    assert len(re.findall(RACE, said)) == 4 and "== -5" in said
    if not workers:
        assert sim(tmp_path, "-m", "pytest", "-k", "known or clean")[0] == 0


def test_a_finding_can_be_waived_on_its_line(tmp_path):
    waived = ROTATE.replace("% 64]", "% 64]  # tirx: ignore[data-race]")
    assert sim_script(tmp_path, waived, "rotation(waits=False)(x, y)")[0] == 0


def test_nothing_is_patched_by_importing_us():
    check = """if True:
        import sys, threading
        before = list(sys.meta_path), sys.excepthook, threading.Thread._bootstrap_inner
        import tirx.cli.sim, tirx_jupyter
        from tirx.backend.cuda import driver
        from tirx.virtual_gpu.shared_library import is_loaded
        assert before == (sys.meta_path, sys.excepthook, threading.Thread._bootstrap_inner)
        assert not driver.simulated and not is_loaded(driver.LIBRARY)
    """
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.slow
def test_a_notebook_has_the_same_switch(tmp_path):
    cells = ["%load_ext tirx_jupyter\n%tirx_sim --arch sm_80", ROTATE + "racy = rotation(False)"]
    cells += ["racy(x, y); racy(x, y);", "racy(x, y);", "%tirx_sim --arch sm_90", "%tirx_sim -x"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, allow_errors=True).execute(cwd=tmp_path)
    first, _, twice, again, other, wrong = (cell.outputs for cell in notebook.cells)
    assert "A100 (simulated" in first[0].text
    for (shown,) in (twice, again):
        assert "data-race" in shown.data["text/html"]
    assert "already in place" in other[0].evalue and "is written" in wrong[0].evalue


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the reference is for Linux")
def test_the_reference_s_own_runtime(tmp_path):
    assert_suite_passes(tmp_path, "reference.py")


@pytest.mark.slow
def test_a_library_that_calls_cuda_itself_is_reported(tmp_path):
    """NVIDIA's runtime gives a status that is easy to ignore, and then nothing has run."""
    script = """
        import ctypes
        from tirx.backend.cuda.wheels import runtime_library
        ctypes.CDLL(runtime_library()).cudaDeviceSynchronize()
        import cupy
    """
    status, said = sim_script(tmp_path, script)
    assert status == 1 and re.search(r"a library that calls CUDA itself\n.*script.py:4", said)
    assert "`cupy` needs a real GPU" in said


@pytest.mark.slow
def test_a_script_s_own_nvrtc_works_though_it_looks_for_a_driver(tmp_path):
    script = """
        from cuda.bindings import nvrtc
        _, program = nvrtc.nvrtcCreateProgram(b"__global__ void f() {}", b"k.cu", 0, [], [])
        exit(int(*nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])))
    """
    assert sim_script(tmp_path, script)[0] == 0


def test_a_freed_address_leads_nowhere_and_a_copy_stays_inside_its_block():
    memory = DeviceMemory()
    first = memory.allocate(16)
    memory.on_host(first + 8, 8)
    with pytest.raises(IndexError):
        memory.on_host(first + 8, 9)
    memory.free(first)
    assert memory.allocate(16) != first
    with pytest.raises(IndexError):
        memory.on_host(first)


def test_the_jump_for_arm_loads_from_the_table():
    """No Arm machine runs this, so its two instructions are taken apart as Arm's manual says."""
    image = shared_library.image("x.so", ["f", "g"], [], "aarch64")
    at = image.rindex(struct.pack("<I", 0xD61F0200), 0, 512) - 4  # `br x16`, of the last jump
    (load,) = struct.unpack_from("<I", image, at)
    assert (load >> 24, load & 31) == (0x58, 16)  # `ldr x16, label`
    assert at + 4 * (load >> 5 & 0x7FFFF) == (1 << 16) + 8
