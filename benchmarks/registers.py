"""The registers of our CUDA beside the reference's, as nvcc counts them for sm_90.

`register_kernels/held_out` was written after `studied`; docs/performance.md says what each showed.
It fails unless 90% of all those kernels need no more than the reference's code does.
"""

import re
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

KERNELS = Path(__file__).with_name("register_kernels")
TARGET = {"kind": "cuda", "arch": "sm_90"}
NEEDED = 0.9


def sources(package, path):
    """The CUDA that one compiler generates for each kernel of a file, by name."""
    compile = import_module(package).tirx.compile
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder, path.name)).write_text(path.read_text().replace("tvm_tirx", package))
        built = runpy.run_path(str(copy))
        names = re.findall(r"^@T\.function\ndef (\w+)", path.read_text(), re.MULTILINE)
        return {
            name: compile(built[name], target=TARGET).mod.imports[0].inspect_source()
            for name in names
        }


def registers(source):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        command = ["nvcc", "-cubin", "-arch=sm_90", "-Xptxas=-v", "kernel.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return max(map(int, re.findall(r"Used (\d+) registers", done.stderr + done.stdout)))


def compare(folder):
    """Prints a line for each kernel, and says for each whether ours needs no more."""
    outcomes = []
    for path in sorted(folder.glob("*.py")):
        ours, theirs = sources("tirx", path), sources("tvm_tirx", path)
        with ThreadPoolExecutor(2) as pool:
            for name in ours:
                used, limit = pool.map(registers, (ours[name], theirs[name]))
                print(f"{name:28}{used:4}, against {limit:3}{'  more' if used > limit else ''}")
                outcomes.append(used <= limit)
    return outcomes


def report(what, outcomes):
    share = sum(outcomes) / len(outcomes)
    print(f"{what}: {sum(outcomes)} of {len(outcomes)} need no more registers ({share:.0%})")
    return share


def main():
    outcomes = []
    for name in ("studied", "held_out"):
        report(name, found := compare(KERNELS / name))
        outcomes += found
    if report("all", outcomes) < NEEDED:
        sys.exit(f"that is under {NEEDED:.0%}")


if __name__ == "__main__":
    main()
