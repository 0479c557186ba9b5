"""The process that runs users' files. It reads pickled requests and writes pickled replies.

A request is `(service, arguments, seconds)`, for a method of `Services`. The replies are the line
that is about to run, as an int, any number of times, and then the result in a tuple.
"""

import faulthandler
import os
import pickle
import sys
import traceback
from contextlib import suppress

_MOST_MEMORY = 8 << 30


def _limit_memory() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system can
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))


def main() -> None:
    # The user's code gets standard streams that lead nowhere, so it cannot disturb ours.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    log, nowhere = open(os.dup(2), "w"), os.open(os.devnull, os.O_RDWR)  # noqa: SIM115
    for stream in range(3):
        os.dup2(nowhere, stream)
    _limit_memory()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tirx.diagnostics import TirxError
    from tirx.ide.services import Services
    from tirx.ide.supervisor import InternalError
    from tirx.ir.traversal import deep_recursion

    def send(reply: object) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    services = Services(send)
    with suppress(EOFError, BrokenPipeError):  # the supervisor has gone
        while True:
            service, arguments, seconds = pickle.load(requests)
            # This timer runs in C, so it also ends a loop that never lets go of the interpreter,
            # and it does so even if the supervisor has been killed.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            search_path = list(sys.path)
            try:
                with deep_recursion():
                    result = getattr(services, service)(*arguments)
            except TirxError as problem:
                result = problem
            except Exception as problem:
                traceback.print_exc(file=log)
                log.flush()
                result = InternalError(f"{type(problem).__name__}: {problem}")
            sys.path[:] = search_path
            faulthandler.cancel_dump_traceback_later()
            send((result,))
    os._exit(0)  # without waiting for threads that the user's code started


if __name__ == "__main__":
    main()
