"""Ends the processes that a user's file starts when their worker ends, however it ends.

A worker that crashes cannot clean up, and nor can a supervisor that is killed. So the process that
the supervisor starts forks the worker, and stays behind as its guardian, running no user's code.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_POLL = 0.2  # seconds

if sys.platform == "win32":
    _EXTENDED_LIMIT_INFORMATION, _KILL_ON_JOB_CLOSE = 9, 0x2000

    class _Limits(ctypes.Structure):
        _fields_ = [
            ("times", ctypes.c_int64 * 2),
            ("flags", ctypes.c_uint32),
            ("others", ctypes.c_byte * 124),
        ]

    def guard() -> None:
        """Windows itself is the guardian: it ends a job when the one handle to it, ours, closes."""
        kernel, limits = ctypes.WinDLL("kernel32"), _Limits(flags=_KILL_ON_JOB_CLOSE)
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        kernel.SetInformationJobObject(
            job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
        )
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))

else:
    _PR_SET_CHILD_SUBREAPER = 36

    def guard() -> None:
        """Returns only in the worker. The guardian ends it on SIGTERM."""
        supervisor, guardian = os.getppid(), os.getpid()
        assert os.getpgrp() == guardian, "the process group that we end must be our own"
        _adopt_orphans()
        if (worker := os.fork()) == 0:
            _adopt_orphans()
            _end_with(guardian)
            return
        signal.signal(signal.SIGTERM, lambda *_: _end_all())
        _end_with(supervisor)
        with suppress(ChildProcessError):
            while os.wait()[0] != worker:
                pass
        _end_all()

    def _adopt_orphans() -> None:
        """A daemon leaves our process group. On Linux it then becomes our child, and not init's."""
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))

    def _end_with(parent: int) -> None:
        def watch() -> None:
            while os.getppid() == parent:
                time.sleep(_POLL)
            _end_all()

        threading.Thread(target=watch, daemon=True).start()

    def _children() -> set[int]:
        """Only Linux lists them."""
        found: set[int] = set()
        for thread in Path("/proc/self/task").glob("*"):
            with suppress(OSError):
                found.update(map(int, (thread / "children").read_text().split()))
        return found

    def _end_all() -> None:
        """Each child that ends leaves us its own. The group goes last, as we are in it."""
        tried: set[int] = set()
        while children := _children() - tried:
            for child in children:
                with suppress(OSError):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)
            tried |= children
        os.killpg(0, signal.SIGKILL)
