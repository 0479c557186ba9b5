"""What the debugger adds to a run, and how soon a step answers an editor.

Files that have `kernel` and `example` may be named, in place of those below.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import tirx
from common import ROOT, median, seconds
from dap_client import adapter

GROWN = {
    "benchmarks/pipelines/hopper_gemm.py": ("M=256, N=128, K=256", "M=1024, N=1024, K=1024"),
    "tests/apache_tvm/kernels/blackwell_persistent_gemm.py": ("256, 96, 128", "512, 384, 512"),
    "examples/tuned/rmsnorm.py": ("(5, 4096)", "(512, 4096)"),
}
NEVER = "threadIdx.x + blockIdx.x < 0"


def overheads(case, program):
    """A plain run's seconds, two ratios to that, and the busiest line."""
    args, _ = case.example(np.random.default_rng(0))
    compiled = tirx.compile(program)
    profile = compiled.run(*args, device="sim", profile=True).profile
    line = max((e for e in profile if e.path == case.__file__), key=lambda e: e.executions).line
    plain = median(lambda: compiled.run(*args, device="sim"), 3)

    def debugged(prepare):
        runs = [prepare(tirx.debug(program, *args)) for _ in range(3)]
        return statistics.median(seconds(each.resume) for each in runs) / plain

    return plain, debugged(lambda run: run), debugged(lambda run: run.break_at(line, NEVER)), line


def steps(path, line):
    """Seconds from each request to having what an editor then shows."""
    with adapter() as client:
        client.start(path, {"line": line}, kernel="kernel")
        client.request("setBreakpoints", source={"path": str(path)}, breakpoints=[])

        def answer(command):
            client.move(command)
            client.request("threads")
            client.values()

        moves = {
            "a first step back, which replays": ["stepBack"],
            "a step": ["next"] * 40,
            "a step back": ["stepBack"] * 20,
        }
        return {name: [seconds(answer, each) for each in moves[name]] for name in moves}


def report(path):
    case = tirx.load(path)
    plain, bare, conditional, line = overheads(case, case.kernel)
    print(f"{path.name}: a plain run takes {plain:.2f} s")
    print(
        f"  no breakpoint {bare:.2f} times that; a false condition on line {line} {conditional:.2f}"
    )
    for name, times in steps(path, line).items():
        print(
            f"  {name}: {1e3 * statistics.median(times):.0f} ms, and at most {1e3 * max(times):.0f}"
        )


with tempfile.TemporaryDirectory() as folder:
    paths = [Path(each).resolve() for each in sys.argv[1:]]
    for name, change in {} if paths else GROWN.items():
        paths.append(Path(folder, Path(name).name))
        paths[-1].write_text((ROOT / name).read_text().replace(*change))
    for each in paths:
        report(each)
