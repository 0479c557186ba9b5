"""`tirx dap`: the debugger, for any editor that speaks the Debug Adapter Protocol."""

import os
import sys

from tirx.dap.connection import Connection, Console


def serve() -> None:
    # The user's code gets streams of its own, so it cannot disturb the protocol's.
    connection = Connection(open(os.dup(0), "rb"), open(os.dup(1), "wb"))  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = Console(connection, "stdout")
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")  # or TVM would import PyTorch
    from tirx.dap.adapter import Adapter

    Adapter(connection).serve()
    os._exit(0)  # without waiting for a run, or for threads that the user's code started
