"""The processes that a user's file starts end with its worker, however that ends."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tirx.ide import Document, Supervisor

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

STARTS_PROCESSES = """
import multiprocessing, os, signal, subprocess, time
from tirx.script import tirx as T

def size():
    child = subprocess.Popen(["sleep", "300"])
    forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,))
    forked.start()
    leaves_a_daemon = "sleep 300 >/dev/null & echo $!"
    daemon = subprocess.check_output(leaves_a_daemon, shell=True, start_new_session=True)
    with open("draft", "w") as pids:
        print(os.getpid(), child.pid, forked.pid, int(daemon), file=pids)
    os.rename("draft", "pids")
    {then}
    return 4

N = size()

@T.function
def f(A: T.Tensor((N,), "float32")):
    A[0] = 1
"""


def is_running(pid):
    with suppress(OSError):
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    return False


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.fixture
def survivors(tmp_path):
    """Those of the file's processes, and its worker, that still run."""

    def find():
        return [pid for pid in map(int, (tmp_path / "pids").read_text().split()) if is_running(pid)]

    yield find
    for pid in find():
        os.kill(pid, signal.SIGKILL)


def test_they_end_when_the_supervisor_closes(tmp_path, survivors):
    with closing(Supervisor(30)) as supervisor:
        document = Document(str(tmp_path / "k.py"), STARTS_PROCESSES.format(then=""))
        assert supervisor.ask("build", document).problems == []
        assert len(survivors()) == 4
    assert survivors() == []


@pytest.mark.parametrize(
    "then",
    [
        "os.kill(os.getpid(), signal.SIGKILL)",
        "signal.setitimer(signal.ITIMER_PROF, 0.01); sum(iter(int, 1))",
        "os.kill(os.getppid(), signal.SIGKILL); time.sleep(300)",
    ],
    ids=["a crash", "the watchdog's timer", "the guardian killed"],
)
def test_they_end_with_a_worker_and_do_not_hold_up_the_answer(tmp_path, survivors, then):
    with closing(Supervisor(30)) as supervisor:
        document = Document(str(tmp_path / "k.py"), STARTS_PROCESSES.format(then=then))
        assert [each.code for each in supervisor.check(document)] == ["not-finished"]
        assert eventually(lambda: survivors() == [])


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGINT], ids=["killed", "Ctrl-C"])
def test_they_end_with_the_command(tmp_path, survivors, sent):
    (tmp_path / "k.py").write_text(STARTS_PROCESSES.format(then="sum(iter(int, 1))"))
    command = [sys.executable, "-m", "tirx", "check", tmp_path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, process_group=0) as check:
        assert eventually((tmp_path / "pids").exists)
        os.killpg(check.pid, sent)
        assert eventually(lambda: survivors() == [])
        assert check.stderr.read() == b""


def test_a_forked_copy_of_the_worker_does_not_answer(tmp_path, survivors):
    text = STARTS_PROCESSES.format(then="if os.fork() == 0: return 0")
    with closing(Supervisor(30)) as supervisor:
        assert supervisor.ask("build", Document(str(tmp_path / "k.py"), text)).problems == []
        wrong = "from tirx.script import tirx as T\n@T.function\ndef f():\n    nothing\n"
        (found,) = supervisor.check(Document(str(tmp_path / "other.py"), wrong))
        assert found.code == "undefined-name"
