"""A run that is getting somewhere goes on, with a bar; one that is not is stopped."""

import io
import sys
from types import SimpleNamespace

import pytest

from tirx.driver import progress_bar
from tirx.sim.core import progress
from twins import BOTH, run


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """So that a long run is a few hundred rounds."""
    monkeypatch.setattr(progress, "_BETWEEN_LOOKS", 200)
    monkeypatch.setattr(progress, "_QUIET_STEPS", 800)


RUNAWAYS = {
    "past its end": "while i != A[7]:\n    i += A[2]",
    "round an inner loop": "while A[1] < 5:\n    for j in range(A[9]):\n        A[99 + t] += j",
    "at random": "while i != 1:\n    i = i * 1664525 + A[2]\n    A[99 + t] = i",
}
LONG = {
    "counting up": "while i < A[600]:\n    i += 1\n    S[t] = i",
    "with rounds that grow": "for a in range(A[4]):\n    for j in range(A[99] * a + 1):\n"
    "        i = i * 3 + j\n        S[t] = i",
    "taking tickets": "while T.cuda.atomic_add(A.data, 1) < 64 * 300:\n    i += 1",
}


@pytest.mark.parametrize("device", BOTH)
@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_loop_that_gets_nowhere_is_stopped(name, device):
    (found,) = run(f"i: T.int32 = 0\n{RUNAWAYS[name]}\nA[512 + t] = i", device)[0].findings
    assert found.code == "step-limit" and "no nearer its end" in found.message


@pytest.mark.parametrize("device", BOTH)
@pytest.mark.parametrize("name", LONG)
def test_a_long_loop_runs_to_its_end(name, device):
    assert not run(f"i: T.int32 = 0\n{LONG[name]}\nA[900 + t] = i", device)[0].findings


def test_max_steps_replaces_the_judgement():
    body = "i: T.int32 = 1\nwhile i != 0:\n    i = (i * 5 + 3) % 1024"  # it comes round to 0
    assert run(body)[0].findings[0].code == "step-limit"
    assert not run(body, max_steps=10**6)[0].findings


def test_a_terminal_gets_a_bar_and_a_file_does_not(monkeypatch):
    monkeypatch.setattr(progress_bar, "_DELAY", 0)
    monkeypatch.setattr(progress_bar, "_INTERVAL", 0)
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (True, False):
        monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
        stream.isatty = lambda answer=is_terminal: answer
        run("S[t % 256] = 1", grid=128, block=1024)
        assert ("Simulating" in stream.getvalue() and "50%" in stream.getvalue()) == is_terminal


def test_a_notebook_gets_a_bar_that_goes_away(monkeypatch):
    import IPython.display

    shown = []
    monkeypatch.setattr(progress_bar, "_DELAY", 0)
    monkeypatch.setattr(IPython, "get_ipython", lambda: SimpleNamespace(kernel=None))
    handle = SimpleNamespace(update=lambda html: shown.append(html.data))
    monkeypatch.setattr(IPython.display, "display", lambda *_, **__: handle)
    run("S[t % 256] = 1", grid=128, block=1024)
    assert shown[0].startswith('<progress value="0.250">') and shown[-1] == ""
