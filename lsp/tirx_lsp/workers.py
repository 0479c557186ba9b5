"""A supervised worker, asked from the event loop."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tirx.ide import Document, Supervisor

_SECONDS = 10
_PATIENCE = 2.0  # how long a superseded request may go on; starting a worker again is not free


class Worker:
    def __init__(self) -> None:
        self._supervisor, self._thread = Supervisor(_SECONDS), ThreadPoolExecutor(max_workers=1)
        self._running: tuple[float, Callable[[], bool]] | None = None
        self._is_closed = False

    def warm_up(self) -> None:
        self._thread.submit(self._supervisor.start)

    async def ask(
        self,
        service: str,
        document: Document,
        *more: object,
        is_wanted: Callable[[], bool],
        seconds: float = 0,
    ) -> Any:
        """The service's answer, or None if it is no longer wanted when its turn comes."""

        def run() -> Any:
            if self._is_closed or not is_wanted():
                return None
            self._running = time.monotonic(), is_wanted
            try:
                return self._supervisor.ask(service, document, *more, seconds=seconds)
            finally:
                self._running = None

        answer = asyncio.get_running_loop().run_in_executor(self._thread, run)
        while not (await asyncio.wait([answer], timeout=0.25))[0]:
            running = self._running
            if running and not running[1]() and time.monotonic() - running[0] > _PATIENCE:
                self._supervisor.interrupt()
        return answer.result()

    def close(self) -> None:
        self._is_closed = True
        self._supervisor.interrupt()
        self._thread.shutdown()
        self._supervisor.close()
