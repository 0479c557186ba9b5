"""What many tests share."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import tirx
from tirx import ir
from tirx.script import from_source

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
FRONT_ENDS = sorted((ROOT / "examples/front_ends").glob("*.py"))
TRANSPOSE = ROOT / "examples/apache_tvm/transpose.py"
TUNED = sorted((ROOT / "examples/tuned").glob("*.py"))
EXHAUSTIVE = bool(os.environ.get("TIRX_EXHAUSTIVE"))


def seeds(count, first=0):
    """For a property test that is slow: an exhaustive run takes twice as many."""
    return range(first, first + count * (2 if EXHAUSTIVE else 1))


def function(params, body):
    """A function from its parameter list and its body, whose first line is line 3."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return from_source(f"@T.function\ndef f[n]({params}):\n{lines}\n")


def kernel(params, body, grid=1, block=32):
    """The same with a launch before the body, whose first line is then line 4."""
    entry = f"T.device_entry(launch=T.cuda.LaunchConfig(grid={grid}, block={block}))\n"
    return function(params, entry + textwrap.dedent(body).strip("\n"))


def failure(action, *args, **options):
    """The one diagnostic that `action` raises."""
    with pytest.raises(tirx.TirxError) as caught:
        action(*args, **options)
    (diagnostic,) = caught.value.diagnostics
    return diagnostic


def assert_marked(text):
    """`text` has a comment `# ^^^ code: words` under the range that its error must have."""
    text = textwrap.dedent(text)
    ((line, mark),) = [
        (number, found)
        for number, each in enumerate(text.split("\n"))
        if (found := re.match(r"\s*#\s*(\^+) ([a-z-]+): (.*)", each))
    ]
    got = failure(from_source, text)
    place = (got.loc.line, got.loc.column - 1, got.loc.end_column - 1)
    assert (got.code, place) == (mark[2], (line, *mark.span(1))), str(got)
    assert mark[3] in f"{got.message} {got.help}", str(got)


def assert_refused(text, says):
    """`text` has «marks» around the range of its one error, and `says` is `code: some words`."""
    *before, last = text[: text.index("«")].split("\n")
    got, (code, _, words) = failure(from_source, re.sub("[«»]", "", text)), says.partition(": ")
    place = len(before) + 1, len(last) + 1, len(last) + text.index("»") - text.index("«")
    assert (got.code, got.loc.line, got.loc.column, got.loc.end_column) == (code, *place), str(got)
    assert words in f"{got.message} {got.help}", str(got)


def assert_same_values(got, want):
    """Equal to the bit, except that any NaN matches any other."""
    for position, (a, b) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_array_equal(a, b, err_msg=f"argument {position}")
        if np.asarray(a).dtype.kind == "f":
            signs = (np.signbit(x) & ~np.isnan(x) for x in (a, b))
            np.testing.assert_array_equal(*signs, err_msg=f"the signs of argument {position}")


def run_clean(program, args, device="sim", allowed=""):
    findings = [f for f in tirx.run(program, *args, device=device).findings if f.code != allowed]
    assert not findings, str(findings[0])
    return args


def check_every_stage(program, make_args, check, allowed=""):
    """Each stage is well formed and located, prints and parses back, and passes `check`."""
    stages = tirx.trace(program).stages
    for stage in {stage.module: stage for stage in reversed(stages)}.values():
        try:
            ir.verify(stage.module)
            lost = [node for node in ir.walk(stage.module) if node.loc is None]
            assert not lost, f"no location on {lost[0]}"
            ir.assert_structural_equal(from_source(stage.text), stage.module)
            check(run_clean(stage.module, make_args(), allowed=allowed))
        except Exception as problem:
            problem.add_note(f"after {stage.name}:\n{stage.text}")
            raise
    return stages


def command(*args, cwd=ROOT, **options):
    line = [sys.executable, "-m", "tirx", *map(str, args)]
    done = subprocess.run(
        line, cwd=cwd, capture_output=True, encoding="utf-8", timeout=120, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
