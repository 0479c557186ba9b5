"""Start-up, parsing, and source to CUDA, each beside the reference in a process of its own."""

import json
import re
import runpy
import statistics
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from common import ROOT, kernel_text, median, python, seconds

CASES = ROOT.parent / "shared/cases/kernels"
TARGET = {"kind": "cuda", "arch": "sm_90"}
ROUNDS = 5


def kernels():
    """The acceptance cases for a GPU that both compilers read."""
    texts = (path.read_text() for path in sorted(CASES.glob("*.py")))
    found = [text for text in texts if "tvm_tirx" in text and 'TARGET = "cuda"' in text]
    if not found:
        sys.exit(f"there are no kernels in {CASES}")
    return found


def measure(package, folder):
    """Each round reads new files, so that nothing is parsed twice. The first only warms up."""
    compile = import_module(package).tirx.compile
    files = (Path(folder, f"{package}_{number}.py") for number in range(10**6))

    def written(text):
        text = re.sub(r"tvm_tirx(\.tirx(?=\.))?", "tirx", text) if package == "tirx" else text
        (path := next(files)).write_text(text)
        return str(path)

    def to_cuda(paths, **options):
        for path in paths:
            built = compile(runpy.run_path(path)["kernel"], target=TARGET, **options)
            assert "__global__" in built.mod.imports[0].inspect_source()

    def timed(action, make, **options):
        times = [seconds(action, make(), **options) for _ in range(ROUNDS + 1)]
        return statistics.median(times[1:])

    def cases():
        return [written(text) for text in kernels()]

    figures = {"parse": timed(runpy.run_path, lambda: written(kernel_text(1000, "tvm_tirx")))}
    figures["checked"] = timed(to_cuda, cases)
    figures["cuda"] = (
        timed(to_cuda, cases, check=False) if package == "tirx" else figures["checked"]
    )
    print(json.dumps(figures))


def report(what, ours, theirs):
    print(f"{what}: {ours * 1e3:.0f} ms, against {theirs * 1e3:.0f} ms: {theirs / ours:.1f}x")


def succeeding(*args):
    done = python(*args)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def main():
    def started(*args):
        return median(lambda: succeeding(*args), 9)

    theirs = started("-c", "from tvm_tirx.script import tirx")
    report("import", started("-c", "from tirx.script import tirx"), theirs)
    report("cold check", started("-m", "tirx", "check", ROOT / "examples/softmax.py"), theirs)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = (json.loads(succeeding(__file__, p, folder)) for p in ("tirx", "tvm_tirx"))
    report("parsing 1,000 statements", ours["parse"], theirs["parse"])
    report(f"source to CUDA, {len(kernels())} kernels", ours["cuda"], theirs["cuda"])
    report("the same, with our checker", ours["checked"], theirs["checked"])


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
