"""Damages TVMScript and PTX at random, and reports where our own code then fails.

`python tests/fuzzing.py FIRST LAST [FILE...]` tries those seeds, on the examples or on the files.
"""

import contextlib
import io
import random
import re
import sys
import traceback
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

import tirx
from support import EXAMPLES, FRONT_ENDS, ROOT
from tirx.diagnostics import python_errors
from tirx.driver.arguments import bind
from tirx.engines.loading import programs
from tirx.ide.check import build_file, check_programs
from tirx.ide.settings import Settings
from tirx.sim import PtxLauncher, simulate

SCRIPTS = [*EXAMPLES, *FRONT_ENDS, *sorted((ROOT / "tests/kernels").glob("*.py"))]
_TOKEN = re.compile(r'"[^"\n]*"|[\w%$]+|\n *|\S| +')
_ODD = """None True 0 -1 1.5 2**40 "" "x" () [] {} ... (1,2) [0] T T.int32 T.cuda T.float32(1)
    T.Ramp(0,1,4) lambda:0 1e999 1j b"" range(2) print"""


def damaged(text, rng, odd):
    tokens = _TOKEN.findall(text)
    words = [at for at, token in enumerate(tokens) if re.match(r'[\w%$"]', token)]
    for _ in range(rng.choice([1, 1, 2])):
        word, anywhere = rng.choice(words), rng.randrange(len(tokens))
        match rng.randrange(8):
            case 0:
                tokens[anywhere] = ""
            case 1:
                tokens[anywhere] = rng.choice(tokens)
            case 2 | 3 | 4:
                tokens[word] = rng.choice(odd)
            case _:
                tokens[word] = tokens[rng.choice(words)]
    return "".join(tokens)


def _place(problem):
    last = traceback.extract_tb(problem.__traceback__)[-1]
    return f"{Path(last.filename).name}:{last.lineno}: {type(problem).__name__}: {problem}"[:200]


def script_faults(seed, paths=SCRIPTS):
    """What escapes, and what reaches the user in the words of our own exceptions."""
    rng, faults = random.Random(seed), []
    path = rng.choice(paths)
    code, mark, rest = path.read_text().partition("def example(")
    start = code.index("\n\n", code.rindex("import "))
    text = code[:start] + damaged(code[start:], rng, _ODD.split()) + mark + rest
    classify = python_errors.classify

    def watched(problem):
        last = traceback.extract_tb(problem.__traceback__)[-1]
        is_ours = last.filename.startswith(str(ROOT / "tirx")) and "raise" not in (last.line or "")
        # The protocol's hooks stand in for Python's operators, and fail on its values as they do.
        is_pythons = last.filename.endswith("protocol.py") and isinstance(problem, TypeError)
        if is_ours and not is_pythons and classify(problem)[0] != "bad-call":
            faults.append(_place(problem))
        return classify(problem)

    with (
        mock.patch.object(python_errors, "classify", watched),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            file = build_file(str(path), text, Settings(), lambda line: None)
            found = check_programs(file, lambda line: None)
            faults += [f"no place: {each.message}" for each in found if not each.loc]
        except Exception as problem:
            faults.append(f"escaped: {_place(problem)}")
    return text, faults


@cache
def _compiled(path):
    file = tirx.load(path)
    executable = tirx.compile(list(programs(file).values())[-1], check=False)
    return file, executable.trace.stages[-1].module, executable._binary().ptx


def ptx_faults(seed, paths=EXAMPLES):
    rng = random.Random(seed)
    file, module, ptx = _compiled(rng.choice(paths))
    ptx = re.sub(r"(?m)^\s*(//|\.loc).*\n", "", ptx.partition("\t.file")[0])
    text = damaged(ptx, rng, "0 -1 99999999999 0f7F800000 %r999 x _ [%r1] {%r1,%r2}".split())
    args = file.example(np.random.default_rng(0))[0]
    try:
        with bind(module, args).on_host() as values, contextlib.redirect_stdout(io.StringIO()):
            simulate(module, values, launcher=PtxLauncher(text, {}), max_steps=50_000)
    except tirx.TirxError:
        pass
    except Exception as problem:
        return text, [_place(problem)]
    return text, []


if __name__ == "__main__":
    first, last, *files = sys.argv[1:]
    given = [[Path(file).absolute() for file in files]] * bool(files)
    for seed in range(int(first), int(last)):
        for fuzz in (script_faults, ptx_faults)[: 1 if files else 2]:
            for fault in dict.fromkeys(fuzz(seed, *given)[1]):
                print(fuzz.__name__, seed, fault, flush=True)
