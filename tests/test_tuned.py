"""The tuned examples are right in the simulator, and have what makes them fast."""

import re

import pytest

import tirx
from support import TUNED, command
from tirx.backend.cuda.devices import require_gpu
from tirx.engines.loading import programs

WIDE = {"gemm": "cp.async.cg", "transpose": "ld.global.nc.f32"}
WIDE |= dict.fromkeys(("hopper_gemm", "blackwell_gemm"), "cp.async.bulk.tensor")
CHIPS = {"hopper_gemm": "sm_90a", "blackwell_gemm": "sm_100a"}


@pytest.mark.parametrize("device", ["sim", "ptx", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("path", TUNED, ids=lambda path: path.stem)
def test_it_matches_numpy(path, device):
    if device == "cuda" and path.stem in CHIPS and not require_gpu().runs(CHIPS[path.stem]):
        pytest.skip(f"it needs a GPU that runs {CHIPS[path.stem]}")
    done = command("run", path, "--device", device)
    assert done.returncode == 0 and "matches" in done.stdout, done.stdout


@pytest.mark.parametrize("path", TUNED, ids=lambda path: path.stem)
def test_it_keeps_to_registers_and_wide_loads(path):
    executable = tirx.compile(*programs(tirx.load(path)).values())
    ptx = executable.source("ptx")
    assert WIDE.get(path.stem, "ld.global.nc.v4") in ptx
    assert not re.search(r"(ld|st)\.local", ptx) and not executable.resources[0].spilled_bytes


def test_none_gets_a_hint_about_speed():
    assert command("check", "--format", "json", *TUNED).stdout.strip() == "[]"
