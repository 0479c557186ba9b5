"""A random file for GT4Py gives what GT4Py's own NumPy backend gives, on each device."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tirx
from support import ROOT, seeds

pytestmark = pytest.mark.gt4py
ORACLE = Path(os.environ.get("TIRX_GT4PY", ROOT / ".venv/gt4py"))
SEEDS = seeds(20)


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """The folder of the files, and of GT4Py's results."""
    assert (ORACLE / "gt4py").is_dir(), f"GT4Py is not in {ORACLE}; `make test-gt4py` installs it"
    folder = tmp_path_factory.mktemp("gt4py")
    line = [
        sys.executable,
        ROOT / "tests/random_stencils.py",
        folder,
        str(SEEDS[0]),
        str(SEEDS[-1]),
    ]
    environment = os.environ | {"PYTHONPATH": str(ORACLE.resolve()), "GT_CACHE_ROOT": str(folder)}
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_file_gives_what_gt4py_does(cases, seed):
    case, want = tirx.load(cases / f"case_{seed}.py"), np.load(cases / f"case_{seed}.npz")
    for device in ["cpu", "sim", *["ptx"] * (seed % 8 == 0)]:
        got = case.arguments()
        assert not tirx.run(case.kernel, device=device, **got, **case.CALL).findings
        for name in got:
            where = f"`{name}` of {case.__file__}, on {device}"
            np.testing.assert_allclose(got[name], want[name], 1e-10, 1e-10, err_msg=where)
