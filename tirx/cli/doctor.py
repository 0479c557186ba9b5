"""`tirx doctor`: tries each optional part, and says how to get those that are missing."""

import platform
import sys
from collections.abc import Callable
from contextlib import closing
from importlib import metadata

from rich.table import Table
from rich.text import Text

import tirx
from tirx.backend.cpu.compiler import find_compiler
from tirx.backend.cuda.devices import require_gpu
from tirx.cli import terminal
from tirx.diagnostics import TirxError, error
from tirx.ide import Document, Supervisor
from tirx.script.dialects import APACHE_TVM, REFERENCE, Dialect

_PROGRAM = """
@T.function
def probe(A: T.Tensor((1,), "int32")):
    {}
    A[0] = 7
"""
_LAUNCH = "T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))"


def _runs_on(device: str) -> None:
    import numpy as np

    program = tirx.script.from_source(_PROGRAM.format("pass" if device == "cpu" else _LAUNCH))
    tirx.run(program, cell := np.zeros(1, "int32"), device=device)
    if cell[0] != 7:
        raise error("compiler-error", "a test program gave a wrong result")


def _installed(package: str, command: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise error("import-error", "not installed", help=f"`{command}`") from None


def _simulator() -> str:
    _runs_on("sim")
    return f"NumPy {metadata.version('numpy')}"


def _generates(kind: str, package: str) -> str:
    tirx.compile(tirx.script.from_source(_PROGRAM.format(_LAUNCH))).source(kind)
    return metadata.version(package)


def _c_compiler() -> str:
    _runs_on("cpu")
    return " ".join(find_compiler() or ())


def _gpu() -> str:
    gpu = require_gpu()
    _runs_on("cuda")
    return f"{gpu.name}, {gpu.arch}"


def _engine(dialect: Dialect) -> str:
    """In a worker: it may abort, and two of them cannot share a process."""
    with closing(Supervisor(seconds=20)) as supervisor:
        return str(supervisor.ask_in(dialect, "engine", Document("", "")))


_PARTS: list[tuple[str, str, Callable[[], str]]] = [
    ("Simulator", "running anything", _simulator),
    ("NVRTC", "PTX and registers", lambda: _generates("ptx", "nvidia-cuda-nvrtc")),
    ("nvdisasm", "SASS", lambda: _generates("sass", "nvidia-cuda-nvdisasm")),
    ("C compiler", "running on the CPU", _c_compiler),
    ("GPU", "running on a GPU", _gpu),
    ("JupyterLab", "tirx lab", lambda: _installed("jupyterlab", "pip install 'tirx-studio[lab]'")),
    ("Apache TVM", "files that import tvm", lambda: _engine(APACHE_TVM)),
    ("Reference", "tvm_tirx files that use what we lack", lambda: _engine(REFERENCE)),
]


def doctor() -> int:
    """Every part but the simulator is optional, so only that can make the status 1."""
    table, missing = Table(box=None, show_header=False, pad_edge=False), set()
    for name, use, probe in _PARTS:
        try:
            mark, said = Text("✓", "good"), probe()
        except TirxError as problem:
            found = problem.diagnostics[0]
            mark, said = Text("✗", "error"), f"{found.message}\n{found.help}".strip()
            missing.add(name)
        table.add_row(mark, name, Text(use, "dim"), Text(said))
    out = terminal.console()
    out.print(f"TIRx Studio {metadata.version('tirx-studio')}", style="title")
    out.print(Text(f"Python {platform.python_version()} at {sys.executable}\n"))
    out.print(table)
    return int("Simulator" in missing)
