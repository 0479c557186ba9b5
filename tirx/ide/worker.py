"""The process that runs users' files on one engine. It reads pickles and writes pickles.

A request is `(service, arguments, seconds)`, for a method of `Services`. The worker then sends the
line that is about to run, as an int, any number of times, and is told each time whether to go on.
In between it may send a list of the diagnostics so far. Last comes the result, in a tuple.
"""

import os
import pickle
import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress

from tirx.ide.guardian import guard

_MOST_MEMORY = 8 << 30


class _Unwanted(BaseException):
    """The text has changed. It is no `Exception`, so that the user's code does not catch it."""


def _limit_memory() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system can
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))


def _disconnect(descriptors: Iterable[int], nowhere: int) -> None:
    for each in descriptors:
        os.dup2(nowhere, each)


def main(engine: str) -> None:
    guard()
    # The user's code gets standard streams that lead nowhere, so it cannot disturb ours.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    log, nowhere = open(os.dup(2), "w"), os.open(os.devnull, os.O_RDWR)  # noqa: SIM115
    _disconnect(range(3), nowhere)
    if hasattr(os, "register_at_fork"):  # a copy of us must neither answer nor hold the pipes open
        ours = [stream.fileno() for stream in (requests, replies, log)]
        os.register_at_fork(after_in_child=lambda: _disconnect(ours, nowhere))
    _limit_memory()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")  # or TVM would import PyTorch
    from tirx.diagnostics import TirxError
    from tirx.ide.services import Services
    from tirx.ide.supervisor import (
        READY,
        STARTING,
        STARTUP_FACTOR,
        InternalError,
        Lacking,
        Outdated,
    )
    from tirx.ide.watchdog import Watchdog
    from tirx.ir.traversal import deep_recursion
    from tirx.script.dialects import Dialect

    def send(reply: object) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    def on_line(line: int) -> None:
        watchdog.allow(seconds * STARTUP_FACTOR if line == STARTING else seconds)
        send(line)
        if not pickle.load(requests) and line != STARTING:
            raise _Unwanted

    watchdog = Watchdog(nowhere)
    services = Services(Dialect(engine), on_line, send)
    is_ready = Dialect(engine).is_native
    with suppress(EOFError, BrokenPipeError):  # the supervisor has gone
        while True:
            service, arguments, seconds = pickle.load(requests)
            watchdog.allow(seconds)
            search_path = list(sys.path)
            try:
                if not is_ready:
                    on_line(STARTING)
                    services.warm_up()
                    is_ready = True
                    on_line(READY)
                with deep_recursion():
                    result = getattr(services, service)(*arguments)
            except _Unwanted:
                result = None
            except (TirxError, Lacking, Outdated) as problem:
                result = problem
            except Exception as problem:
                traceback.print_exc(file=log)
                log.flush()
                result = InternalError(f"{type(problem).__name__}: {problem}")
            sys.path[:] = search_path
            watchdog.allow(0)
            send((result,))
    os._exit(0)  # without waiting for threads that the user's code started


if __name__ == "__main__":
    main(sys.argv[1])
