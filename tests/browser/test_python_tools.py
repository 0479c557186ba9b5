"""Python's own tools on kernels. Pyright needs Node, as the other tests here do."""

import json
import os
import subprocess
import sys

import pytest

from support import EXAMPLES, ROOT, TUNED
from tirx.ide.stubs import stub

pytestmark = pytest.mark.browser


def pyright(*paths):
    program = ROOT / "vscode-extension/node_modules/.bin/pyright"
    path = f"{os.environ['PATH']}{os.pathsep}{ROOT / '.tools/code-server/bin'}"
    line = [program, "--outputjson", "--pythonpath", sys.executable, "--project", ROOT, *paths]
    done = subprocess.run(line, capture_output=True, env=os.environ | {"PATH": path}, check=False)
    return json.loads(done.stdout)


def test_pyright_raises_no_false_alarm_on_the_examples():
    report = pyright()
    assert report["summary"]["filesAnalyzed"] >= len(EXAMPLES + TUNED)
    assert [each["message"] for each in report["generalDiagnostics"]] == []


def test_pyright_knows_the_names_under_t(tmp_path):
    assert (ROOT / "tirx/script/tirx.pyi").read_text() == stub()
    text = "from tirx.script import tirx as T\nreveal_type(T.cuda.thread_idx)\nT.ceildiv(1)\n"
    (tmp_path / "k.py").write_text(text)
    revealed, missing = pyright(tmp_path / "k.py")["generalDiagnostics"]
    assert "axis" in revealed["message"] and missing["rule"] == "reportCallIssue"


def test_ruffs_usual_rules_raise_no_false_alarm_on_the_examples():
    line = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "E4,E7,E9,F"]
    assert subprocess.run([*line, ROOT / "examples"], check=False).returncode == 0
