"""Runs `tirx sim` as a user does."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

SUITES = Path(__file__).with_name("virtual_gpu") / "suites"

# A kernel of ours, with a race unless `waits`, and one that reads past its tensor if `reach` is 2.
ROTATE = """\
import numpy as np
import tirx
from tirx.script import tirx as T

def rotation(waits=True, reach=1):
    @T.function
    def rotate(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64))
        t = T.cuda.thread_idx("x")
        ring = T.alloc_shared((64,), "int32")
        ring[t] = X[t * reach]
        if T.constexpr(waits):
            T.cuda.cta_sync()
        Y[t] = ring[(t + 1) % 64]
    return tirx.compile(rotate, check=False)

x, y = np.arange(64, dtype="int32"), np.zeros(64, "int32")
"""


def sim(folder, *args, **options):
    """The status, and all that was printed."""
    line = [sys.executable, "-m", "tirx", "sim", *map(str, args)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(line, cwd=folder, encoding="utf-8", timeout=180, **streams, **options)
    return done.returncode, done.stdout


def sim_script(folder, *parts, flags=(), **options):
    (folder / "script.py").write_text("".join(map(textwrap.dedent, parts)), "utf-8")
    return sim(folder, *flags, "script.py", **options)


def assert_suite_passes(folder, name, *flags):
    """A file in `suites` is a user's tests, which need a GPU."""
    (folder / "pytest.ini").touch()
    (folder / "test_suite.py").write_text(text := (SUITES / name).read_text("utf-8"), "utf-8")
    status, said = sim(folder, *flags, "-m", "pytest", "-q", "--tb=short", "test_suite.py")
    assert status == 0 and "skipped" not in said, said
    assert sum(map(int, re.findall(r"(\d+) (?:passed|xfailed)", said))) >= text.count(
        "\ndef test_"
    ), said
