"""What a GPU does with each probe. Run as a script, this records it."""

import json
import lzma
import multiprocessing
import sys
from ctypes import c_int
from dataclasses import dataclass
from pathlib import Path

from probes import PROBES
from probes.tensor_maps import maps

from tirx import TirxError
from tirx.backend.cuda.devices import allocated, require_gpu
from tirx.backend.cuda.driver import DriverError, query
from tirx.driver.gpu import encode_tiling

FORMAT = 1


@dataclass(frozen=True)
class Outcome:
    digest: str  # of the probe
    out: str = ""  # its bytes, in hexadecimal
    fault: str = ""  # or the driver's name for what stopped it


def read(path):
    """Each probe's outcome, and whether the driver took each tensor map."""
    recorded = json.loads(lzma.decompress(path.read_bytes()))
    assert recorded["format"] == FORMAT
    return {name: Outcome(**each) for name, each in recorded["probes"].items()}, recorded["maps"]


def _run_until_a_fault(names):
    """A fault leaves CUDA of no use to the process."""
    outcomes = {}
    for name in names:
        probe = PROBES[name]()
        digest = probe.digest
        try:
            probe.run("cuda")
        except TirxError as problem:
            fault = problem.diagnostics[0].message.split(": ", 1)[-1].partition(":")[0]
            return outcomes | {name: {"digest": digest, "fault": fault}}
        outcomes[name] = {"digest": digest, "out": probe.out.tobytes().hex()}
    return outcomes


def _ask_the_driver():
    taken = {}
    with require_gpu() as gpu, allocated(512, stream=0) as memory:
        for name, (tiling, offset) in maps().items():
            try:
                encode_tiling(tiling, memory + offset)
                taken[name] = True
            except DriverError:
                taken[name] = False
    return {"gpu": gpu.name, "driver": query("cuDriverGetVersion", c_int), "maps": taken}


def record(path, processes=6):
    outcomes = {}
    with multiprocessing.get_context("fork").Pool(processes, maxtasksperchild=1) as pool:
        recorded = {"format": FORMAT} | pool.apply(_ask_the_driver)
        while left := [name for name in PROBES if name not in outcomes]:
            shares = [left[at::processes] for at in range(processes)]
            for some in pool.map_async(_run_until_a_fault, shares, 1).get(timeout=300):
                outcomes |= some
    recorded["probes"] = {name: outcomes[name] for name in PROBES}
    path.write_bytes(lzma.compress(json.dumps(recorded).encode()))
    faults = sum("fault" in each for each in outcomes.values())
    print(f"{recorded['gpu']}: {len(outcomes)} probes, of which {faults} fault, are in {path}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: recording.py FILE")
    record(Path(sys.argv[1]))
