"""A supervised worker, asked from the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tirx.ide import Document, Supervisor
from tirx.script.dialects import Dialect

_SECONDS = 10


class Worker:
    def __init__(self) -> None:
        self._supervisor, self._thread = Supervisor(_SECONDS), ThreadPoolExecutor(max_workers=1)
        self._running: Callable[[], bool] | None = None  # whether the request is still wanted
        self._is_closed = False

    def warm_up(self, dialect: Dialect) -> None:
        self._thread.submit(self._supervisor.start, dialect)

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
            self._running = is_wanted
            try:
                return self._supervisor.ask(
                    service, document, *more, seconds=seconds, is_wanted=is_wanted
                )
            finally:
                self._running = None

        answer = asyncio.get_running_loop().run_in_executor(self._thread, run)
        while not (await asyncio.wait([answer], timeout=0.25))[0]:
            running = self._running
            if running and not running() and self._supervisor.is_overdue:
                self._supervisor.interrupt()
        return answer.result()

    def close(self) -> None:
        self._is_closed = True
        self._supervisor.interrupt()
        self._thread.shutdown()
        self._supervisor.close()
