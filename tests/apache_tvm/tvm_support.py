"""What the tests of Apache TVM share. Nothing here imports it: collecting them must not."""

import itertools
import json
import re
import textwrap
from pathlib import Path

import numpy as np

import tirx
from support import command

KERNELS = Path(__file__).with_name("kernels")
IMPORTS = "from tvm.script import tirx as T\nfrom tvm.script.tirx import tile as Tx\n"
PARAMS = 'A: T.Buffer((64,), "float32"), B: T.Buffer((8, 8), "int32")'

_serial = itertools.count()


def kernel(body, params=PARAMS, before="", name="kernel", threads=64):
    """The text of a kernel of one block, in which `t` is the thread."""
    head = f"T.device_entry()\nT.cta_id([1])\nt = T.thread_id([{threads}])\n"
    lines = textwrap.indent(head + textwrap.dedent(body).strip("\n"), "    ")
    return f"{textwrap.dedent(before)}\n@T.prim_func\ndef {name}({params}):\n{lines}\n"


def loaded(folder, text):
    (path := folder / f"k{next(_serial)}.py").write_text(IMPORTS + text, "utf-8")
    return tirx.load(path)


def line_of(text, words):
    return text[: text.index(words)].count("\n") + 1


def checked(folder, *args, **options):
    return json.loads(command("check", "--format", "json", *args, cwd=folder, **options).stdout)


def marked_ranges(text):
    """The text without its «marks», and the line and columns of each."""
    ranges = []
    for number, line in enumerate(text.split("\n"), 1):
        for count, mark in enumerate(re.finditer("«.*?»", line)):
            ranges.append((number, mark.start() + 1 - 2 * count, mark.end() - 1 - 2 * count))
    return re.sub("[«»]", "", text), ranges


def assert_example(case, device, ran_as=None):
    args, expected = case.example(np.random.default_rng(0))
    result = tirx.run(case.kernel, *args, device=device)
    assert not result.findings, str(result.findings[0])
    assert result.device == (ran_as or device)
    for at, want in expected.items():
        np.testing.assert_allclose(
            args[at], want, getattr(case, "RTOL", 0), getattr(case, "ATOL", 0)
        )
