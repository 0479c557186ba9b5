"""Files for Apache TVM: an edit and an exploration, beside what TVM itself takes.

Paths on the command line replace the usual two. Each has a program called `kernel`.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import ROOT, median, seconds
from lsp_client import editor

os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"  # so that a GPU changes nothing
import tvm

import tirx
from tirx.backend.cuda import nvrtc
from tirx.view import highlight

USUAL = [
    ROOT / "examples/apache_tvm/transpose.py",
    ROOT / "tests/apache_tvm/kernels/blackwell_persistent_gemm.py",
]
OTHERS = 8  # further kernels in the edited file


def parse_time(path):
    code = compile(path.read_text(), str(path), "exec")
    return median(lambda: exec(code, {"__name__": "__main__"}), 11)


def edited(text, number):
    """With a mistake at the very end of its last kernel, so that all of that is parsed."""
    start = text.rindex("@T.prim_func")
    indent = " " * (start - text.rindex("\n", 0, start) - 1)
    end = (
        re.compile(rf"\n+ {{0,{len(indent)}}}[^\s)]")
        .search(text, text.index("):\n", start))
        .start()
    )
    return f"{text[:end]}\n{indent}    oops{number}{text[end:]}"


def edit_time(client, text):
    kernel = text[text.rindex("\n", 0, text.rindex("@T.prim_func")) :].partition("\ndef example")[0]
    copies = "".join(kernel.replace("def kernel", f"def other{n}") for n in range(OTHERS))
    others = copies if kernel.startswith("\n@") else ""

    def edit(number):
        found = client.edit(edited(text, number) + others, until=bool)
        assert [each["code"] for each in found] == ["undefined-name"], found

    edit(0)
    time.sleep(15)  # for both workers to be warm, and idle
    times = []
    for number in range(1, 12):
        times.append(seconds(edit, number))
        time.sleep(0.1)  # as between two keys
    return statistics.median(times)


def uncached(action):
    def run():
        nvrtc._compile.cache_clear()
        nvrtc._disassemble.cache_clear()
        highlight._python_tokens.cache_clear()
        action()

    run()
    return median(run)


def explore_times(path):
    program = tirx.load(path).kernel
    compiled = tirx.compile(program)

    def theirs():
        with tvm.target.Target({"kind": "cuda", "arch": compiled.target.arch}) as target:
            tvm.compile(program, target=target, tir_pipeline="tirx")

    return (
        median(theirs),
        uncached(lambda: compiled._compile(may_alias=False)),
        uncached(lambda: tirx.explore(program).html()),
    )


print(f"Apache TVM {tvm.__version__}")
for path in [Path(each).resolve() for each in sys.argv[1:]] or USUAL:
    with tempfile.TemporaryDirectory() as name, editor(Path(name), "--trust") as client:
        ours = edit_time(client, path.read_text())
    parsing, (compiling, assembling, exploring) = parse_time(path), explore_times(path)
    print(
        f"{path.name}: an edit {ours * 1e3:.0f} ms, TVM's parse {parsing * 1e3:.0f} ms: "
        f"{(ours - parsing) * 1e3:+.0f} ms\n"
        f"  exploring {exploring:.2f} s, tvm.compile {compiling:.2f} s and "
        f"NVRTC {assembling:.2f} s: {exploring / (compiling + assembling):.1f}x"
    )
