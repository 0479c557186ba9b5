"""The simulator does with each probe what a Hopper GPU does.

Run as a script, this compares it with a recording, and needs no GPU.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import recording
from probes import PROBES
from probes.tensor_maps import maps
from recording import Outcome

from tirx import TirxError
from tirx.backend.cuda.devices import default_arch


def difference(name, outcome):
    """How the simulator parts from an outcome. To refuse a probe by name is no difference."""
    probe = PROBES[name]()
    if probe.digest != outcome.digest:
        return "the probe has changed since it was recorded"
    try:
        findings = probe.run("sim").findings
    except TirxError as problem:
        findings = problem.diagnostics
    if outcome.fault:
        return None if findings else f"only the GPU stops it, with {outcome.fault}"
    if findings:
        is_refused = findings[0].code == "not-supported"
        return None if is_refused else f"the GPU runs it, but {findings[0].message}"
    ours = probe.out.ravel()
    real = np.frombuffer(bytes.fromhex(outcome.out), ours.dtype)
    if probe.tolerance:
        same = np.isclose(ours.astype(float), real.astype(float), *probe.tolerance, equal_nan=True)
    else:
        same = ours.view(f"u{ours.itemsize}") == real.view(f"u{ours.itemsize}")
        if probe.any_nan:
            same |= np.isnan(ours) & np.isnan(real)
    if same.all():
        return None
    at = np.argmin(same)
    return f"{np.count_nonzero(~same)} differ; `out[{at}]` is {real[at]} on the GPU, not {ours[at]}"


def differences(path):
    outcomes, taken_maps = recording.read(path)
    found = {name: difference(name, outcomes[name]) for name in PROBES}
    for name, (tiling, offset) in maps().items():
        problem = tiling.problem(offset)
        if taken_maps[name] != (problem is None):
            found[name] = (
                f"the driver takes it, but {problem}" if problem else "the driver refuses it"
            )
    return [f"{name}: {text}" for name, text in found.items() if text]


@pytest.mark.gpu
def test_the_simulator_repeats_what_this_gpu_does(tmp_path):
    if default_arch() != "sm_90":
        pytest.skip("the probes are for Hopper")
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, recording.__file__, tmp_path / "recorded.xz"]
    subprocess.run(command, check=True, env=env)
    found = differences(tmp_path / "recorded.xz")
    assert not found, "\n".join(found)


def test_each_kind_of_difference_is_told():
    """The outcomes here are made up: none is a GPU's."""
    name, misaligned = "tensor_copies/load/rank1", "tensor_copies/load/at 64"
    digest, out = PROBES[name]().digest, np.full(4096, 0xEE, np.uint8)
    out[:32].view(np.uint16)[:] = [*range(17, 25), *[0] * 8]  # half the box is past the tensor
    assert difference(name, Outcome(digest, out.tobytes().hex())) is None
    out[2] = 9
    told = difference(name, Outcome(digest, out.tobytes().hex()))
    assert told == "1 differ; `out[2]` is 9 on the GPU, not 18"
    assert difference(name, Outcome(digest, fault="a trap")) == "only the GPU stops it, with a trap"
    assert "has changed" in difference(name, Outcome("0"))
    digest = PROBES[misaligned]().digest
    assert difference(misaligned, Outcome(digest, fault="a trap")) is None
    assert difference(misaligned, Outcome(digest)).startswith("the GPU runs it, but")


if __name__ == "__main__":
    sys.exit("\n".join(differences(Path(sys.argv[1]))) or 0)
