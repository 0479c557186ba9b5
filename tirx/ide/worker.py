"""The process that runs users' files. It reads pickled requests and writes pickled replies.

A request is `(path, text, seconds)`. The replies are the line that is about to run, as an int, each
`Diagnostic`, and then None.
"""

import faulthandler
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path

from tirx.ide.check import check_file

_MOST_MEMORY = 8 << 30


def _limit_memory() -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system can
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))


def main() -> None:
    # The user's code gets standard streams that lead nowhere, so it cannot disturb ours.
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    _limit_memory()

    def send(reply: object) -> None:
        pickle.dump(reply, replies)
        replies.flush()

    with suppress(EOFError, BrokenPipeError):  # the supervisor has gone
        while True:
            path, text, seconds = pickle.load(requests)
            # This timer runs in C, so it also ends a loop that never lets go of the interpreter,
            # and it does so even if the supervisor has been killed.
            faulthandler.dump_traceback_later(seconds, exit=True, file=nowhere)
            with suppress(OSError):
                os.chdir(Path(path).parent)
            search_path = list(sys.path)
            for found in check_file(path, text, send):
                send(found)
            sys.path[:] = search_path
            faulthandler.cancel_dump_traceback_later()
            send(None)
    os._exit(0)  # without waiting for threads that the user's code started


if __name__ == "__main__":
    main()
