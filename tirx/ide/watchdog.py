"""Ends a worker whose statement will not end.

The limit is on processor time, so a busy machine gives the same answer as an idle one.
"""

import faulthandler
import os
import signal
import threading
import time

_IDLE = 0.01  # of the time: one that uses less is asleep or blocked, however busy the machine is
_LAST_RESORT = 20  # times the limit, by the clock


class Watchdog:
    def __init__(self, nowhere: int) -> None:
        self._nowhere = nowhere
        self._seconds, self._changed = 0.0, threading.Event()
        threading.Thread(target=self._watch_for_sleep, daemon=True).start()

    def allow(self, seconds: float) -> None:
        """From now on; 0 is for ever. The timers work even in a loop that keeps the interpreter."""
        self._seconds = seconds
        self._changed.set()
        if has_timer := hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_PROF, seconds)  # whose signal ends the process
        faulthandler.cancel_dump_traceback_later()
        if seconds:
            limit = seconds * _LAST_RESORT if has_timer else seconds
            faulthandler.dump_traceback_later(limit, exit=True, file=self._nowhere)

    def _watch_for_sleep(self) -> None:
        while True:
            self._changed.clear()
            seconds, used = self._seconds, time.process_time()
            if not self._changed.wait(seconds or None):
                if time.process_time() - used < seconds * _IDLE:
                    os._exit(1)
