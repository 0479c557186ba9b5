"""Which kernel a lens shows, which inputs it runs on, and what becomes of the run's findings."""

import json
import re

import pytest

from lsp_client import editor

TEXT = """\
import numpy as np
from tirx.script import tirx as T


def make(n, factor=2):
    @T.function
    def scale(A: T.Tensor((n,), "int32"), B: T.Tensor((n,), "int32")):
        T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=n))
        B[T.cuda.thread_idx("x")] = A[T.cuda.thread_idx("x")] * factor

    return scale


small = make(8)
large = make(
    64,
)


def example(rng):
    a = np.arange(64, dtype="int32")
    return [a, a * 0], {1: a * 2}
"""
GATHER = TEXT.replace('A[T.cuda.thread_idx("x")] * factor', "A[A[n - 1] + 1]")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with editor(tmp_path_factory.mktemp("lenses"), "--trust") as made:
        yield made


def explored(client, line, run=False):
    reply = client.request("tirx/explore", {"uri": client.uri(), "line": line, "run": run})
    return reply["data"]


def test_each_call_of_a_factory_has_its_own_lenses(client):
    client.type(TEXT)
    lenses = [each["command"] for each in client.ask("codeLens")]
    assert [each["arguments"][1] for each in lenses if each["title"] == "PTX"] == [6, 13, 14]
    for line, threads in ((6, 8), (13, 8), (14, 64), (15, 64), (21, 64)):
        code = "".join(word for each in explored(client, line)["lines"] for word in each[1::2])
        assert f"__launch_bounds__({threads})" in code


@pytest.mark.parametrize(
    ("more", "line", "wanted"),
    [
        ("", 14, "`B`"),
        ("triple = make(64, 3)", 22, "`B` differs"),
        ("kernel = large\ntriple = make(64, 3)", 23, ""),
        (
            "def example_small(rng):\n    return [*np.ones((2, 8), 'int32')], {1: [9] * 8}",
            13,
            "not 9",
        ),
        ("", 13, ""),
    ],
    ids=["it fits", "it fits two", "it is another's", "it has its own", "it does not fit"],
)
def test_a_run_uses_the_example_that_is_the_kernels(client, more, line, wanted):
    client.type(TEXT + more)
    lens = {"command": "tirx.lens", "arguments": [client.uri(), line, "run"]}
    client.request("workspace/executeCommand", lens)
    said = [m for m in client.others if m.get("method") == "window/showMessage"][-1]
    verdict = said["params"]["message"].partition("findings.")[2]
    assert wanted in verdict and bool(verdict) == bool(wanted)


def test_a_runs_findings_stay_through_edits_and_say_that_they_are_stale(client):
    def from_run(text):
        found = client.edit(text)
        return [
            (f["range"]["start"]["line"], f["severity"], f["message"][:7])
            for f in found
            if f["code"] == "out-of-bounds"
        ]

    document = client.type(GATHER)
    client.send("tirx/explore", {"uri": client.uri(), "line": 14, "run": True}, id="run")
    found = client.diagnostics(document, until=lambda found: any(f["severity"] == 1 for f in found))
    assert "stale" not in json.dumps(found)
    assert from_run(text := "# Two more\n# lines.\n" + GATHER) == [(10, 2, "(stale)")]
    assert from_run(text := text.replace("+ 1]", "- 1]")) == [(10, 2, "(stale)")]
    explored(client, 16, run=True)
    assert from_run(text + "\n") == []


def test_a_finding_goes_with_its_line(client):
    document = client.type(GATHER)
    client.send("tirx/explore", {"uri": client.uri(), "line": 14, "run": True}, id="run")
    client.diagnostics(document, until=lambda found: any(f["severity"] == 1 for f in found))
    assert client.edit(re.sub(r"B\[T.*", "pass", GATHER)) == []
