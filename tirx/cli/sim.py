"""`tirx sim`: runs Python with a simulated GPU."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tirx import virtual_gpu
from tirx.diagnostics import error
from tirx.ide.settings import settings_for
from tirx.virtual_gpu import report
from tirx.virtual_gpu.chips import chip_for

_PLUGIN = "tirx.virtual_gpu.pytest_plugin"


def simulate(arch: str | None, command: Sequence[str]) -> int:
    """`command` is what would follow `python`. The status is the program's, or 1 for a finding."""
    if not command or command == ["-m"]:
        raise error("bad-usage", "give a script, or `-m` and a module")
    is_script = not command[0].startswith("-")
    if is_script and not os.path.exists(command[0]):
        raise error("no-file", f"there is no file `{command[0]}`")
    arch = arch or settings_for(os.path.abspath(command[0] if is_script else "__main__.py")).arch
    chip = chip_for(arch)
    with tempfile.TemporaryDirectory(prefix="tirx-sim-") as folder:
        (log := Path(folder, "log")).touch()
        status = _run([sys.executable, *command], _environment(arch, log))
        entries = list(report.LogReader(str(log)).new_entries())
    launches = sum(entry.kind == "launch" for entry in entries)
    findings = [entry for entry in entries if entry.kind == "finding"]
    counts = f"{launches or 'no'} launch{'es' * (launches != 1)} on a simulated {chip.card}"
    counts += f", {len(findings) or 'no'} finding{'s' * (len(findings) != 1)}"
    print(f"tirx sim: {counts}. No time in this run is a GPU's.", file=sys.stderr)
    answered = {entry.test for entry in entries if entry.kind == "answered"}
    return status or int(any(entry.test not in answered for entry in findings))


def _environment(arch: str, log: Path) -> dict[str, str]:
    def prefixed(name: str, first: str, separator: str) -> dict[str, str]:
        return {name: separator.join(filter(None, (first, os.environ.get(name))))}

    startup = Path(virtual_gpu.__file__).with_name("startup")
    return {
        **os.environ,
        **prefixed("PYTHONPATH", str(startup), os.pathsep),
        **prefixed("PYTEST_PLUGINS", _PLUGIN, ","),
        report.ARCH: arch,
        report.LOG: str(log),
    }


def _run(command: list[str], environment: dict[str, str]) -> int:
    with subprocess.Popen(command, env=environment, close_fds=False) as program:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the program too
        signal.signal(signal.SIGTERM, lambda *_: program.terminate())
        status = program.wait()
    if status < 0:
        print(f"tirx sim: the program ended with {signal.Signals(-status).name}", file=sys.stderr)
    return 128 - status if status < 0 else status
