"""How each phase grows from 1,000 statements to 10,000, and programs of awkward shapes."""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import kernel_text, python, seconds
from large_programs import SHAPES

PATIENCE = 60
ON_THE_REFERENCE = """
import runpy, sys, tvm_tirx
kernel = runpy.run_path(sys.argv[1])["kernel"]
tvm_tirx.tirx.compile(kernel, target={"kind": "cuda", "arch": "sm_90"})
"""


def megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(path):
    """In a process of its own, so that the peak of memory is this program's."""
    import tirx
    from tirx.checks import check_module

    tirx.compile(tirx.script.from_source(kernel_text(20)))
    before, made = megabytes(), {}
    phases = {
        "parse": lambda: made.update(kernel=tirx.load(path).kernel),
        "passes": lambda: made.update(trace=tirx.trace(made["kernel"], "cuda")),
        "print": lambda: made["kernel"].script(),
        "check": lambda: check_module(made["trace"].program, made["trace"].target, hints=True),
    }
    times = {name: seconds(action) for name, action in phases.items()}
    print(json.dumps(times | {"MB": megabytes() - before}))


def ours(path, text):
    path.write_text(text)
    done = python(__file__, path)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def theirs(path, text):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))

    def run():
        line = [sys.executable, "-c", ON_THE_REFERENCE, path]
        subprocess.run(line, capture_output=True, timeout=PATIENCE, preexec_fn=cap, check=True)

    path.write_text(text.replace("from tirx", "from tvm_tirx"))
    try:
        return f"takes {seconds(run):.1f} s with its import"
    except subprocess.TimeoutExpired:
        return f"is not done in {PATIENCE} s"
    except subprocess.CalledProcessError as failed:
        last = failed.stderr.decode().strip().rpartition("\n")[2][:60]
        return f"fails ({last or f'status {failed.returncode}'})"


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "large.py")
        runs = [[ours(path, kernel_text(size)) for size in (1000, 10_000)] for _ in range(5)]
        for name in runs[0][0]:
            small, large = (statistics.median(run[at][name] for run in runs) for at in (0, 1))
            print(f"{name}: {small:.2f}, then {large:.2f}: {large / small:.1f}x")
        for shape in SHAPES:
            figures = ours(path, text := shape()[0])
            said = ", ".join(f"{name} {figure:.2f}" for name, figure in figures.items())
            print(f"{shape.__name__}: {said}; the reference {theirs(path, text)}", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
