"""Horizontal diffusion on one thread, beside GT4Py, which gets an environment of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from common import ROOT, median

DOMAIN, HALO = (128, 128, 80), 2
PEER = ["run", "--quiet", "--no-project", "--with", "gt4py==1.1.12", "--with", "setuptools"]


def measure(backend):
    """In a new process and an empty folder, so that no cache is warm."""
    text = (ROOT / "examples/front_ends/diffusion.py").read_text()
    shape = (DOMAIN[0] + 2 * HALO, DOMAIN[1] + 2 * HALO, DOMAIN[2])
    arrays = [*np.random.default_rng(0).random((2, *shape)), np.zeros(shape)]
    if backend == "cpu":
        import tirx.stencil  # noqa: F401  # importing is not building
    else:
        import gt4py.cartesian
        import gt4py.storage

        text = text.replace("tirx.stencil", "gt4py.cartesian.gtscript")
        arrays = [
            gt4py.storage.from_array(a, backend=backend, aligned_index=(HALO, HALO, 0))
            for a in arrays
        ]
    Path("diffusion.py").write_text(text.replace("@stencil", f"@stencil(backend={backend!r})"))
    sys.path.insert(0, ".")
    start = time.perf_counter()
    diffuse = __import__("diffusion").diffuse

    def call():
        diffuse(*arrays, origin=(HALO, HALO, 0), domain=DOMAIN)

    call()
    build = time.perf_counter() - start
    print(json.dumps([build, median(call, 31), float(np.abs(arrays[2]).sum())]))


def measured(backend):
    peer = [Path(sys.executable).with_name("uv"), *PEER, "python"]
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"OMP_NUM_THREADS": "1", "TIRX_CACHE_DIR": folder}
        line = [*([sys.executable] if backend == "cpu" else peer), __file__, backend]
        out = subprocess.run(line, cwd=folder, env=env, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(out.splitlines()[-1])


def main():
    build, call, total = measured("cpu")
    print(f"ours: built and first run in {build:.2f} s, then {call * 1e3:.2f} ms a call")
    for backend in ("numpy", "gt:cpu_ifirst"):
        their_build, their_call, their_total = measured(backend)
        np.testing.assert_allclose(total, their_total, rtol=1e-9)
        print(
            f"{backend}: {their_build:.2f} s ({their_build / build:.1f}x ours), "
            f"{their_call * 1e3:.2f} ms ({their_call / call:.2f}x ours)"
        )


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
