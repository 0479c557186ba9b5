"""Start-up, parsing, and source to CUDA, each beside the reference in a process of its own."""

import json
import re
import runpy
import statistics
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, Popen

from common import ROOT, kernel_text, median, python, seconds

CASES = ROOT.parent / "shared/cases/kernels"
TARGET = {"kind": "cuda", "arch": "sm_90"}
ROUNDS = 9


def kernels():
    """The acceptance cases for a GPU that both compilers read."""
    texts = (path.read_text() for path in sorted(CASES.glob("*.py")))
    found = [text for text in texts if "tvm_tirx" in text and 'TARGET = "cuda"' in text]
    if not found:
        sys.exit(f"there are no kernels in {CASES}")
    return found


def measure(package, folder):
    """A round for each line of input. Each reads new files, so that nothing is parsed twice."""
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

    for _ in sys.stdin:
        figures = {"parse": seconds(runpy.run_path, written(kernel_text(1000, "tvm_tirx")))}
        figures["checked"] = figures["cuda"] = seconds(to_cuda, [*map(written, kernels())])
        if package == "tirx":
            figures["cuda"] = seconds(to_cuda, [*map(written, kernels())], check=False)
        print(json.dumps(figures), flush=True)


def in_turns(folder):
    """The two take turns, so that a slow spell of the machine falls on both."""

    def one_round(side):
        print(file=side.stdin, flush=True)
        return json.loads(side.stdout.readline())

    def started(package):
        command = [sys.executable, __file__, package, folder]
        return Popen(command, stdin=PIPE, stdout=PIPE, text=True)

    with started("tirx") as ours, started("tvm_tirx") as theirs:
        _, *rounds = [(one_round(ours), one_round(theirs)) for _ in range(ROUNDS + 1)]
    return [
        {name: statistics.median(each[name] for each in side) for name in side[0]}
        for side in zip(*rounds, strict=True)
    ]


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
        ours, theirs = in_turns(folder)
    report("parsing 1,000 statements", ours["parse"], theirs["parse"])
    report(f"source to CUDA, {len(kernels())} kernels", ours["cuda"], theirs["cuda"])
    report("the same, with our checker", ours["checked"], theirs["checked"])


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
