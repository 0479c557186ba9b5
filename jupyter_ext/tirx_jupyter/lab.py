"""`tirx lab`: JupyterLab, on a copy of the tour."""

import importlib.util
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tirx.diagnostics import error

_PACKAGE = Path(__file__).parent
_FOLDERS = ("notebooks", "examples")


def copy_tour(folder: Path) -> None:
    """Files that are already there are the user's, and stay as they are."""
    home = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parents[1]  # in a clone
    for path in (each for name in _FOLDERS for each in (home / name).rglob("*.*")):
        is_ours = path.suffix in (".py", ".ipynb") and ".ipynb_checkpoints" not in path.parts
        if is_ours and not (copy := folder / path.relative_to(home)).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


def open_lab(folder: str, flags: Sequence[str]) -> int:
    if importlib.util.find_spec("jupyterlab") is None:
        hint = 'install it with `pip install "tirx-studio[lab]"`'
        raise error("no-jupyterlab", "JupyterLab is not installed", help=hint)
    try:
        copy_tour(root := Path(folder).resolve())
    except OSError as problem:
        raise error("no-file", f"cannot write to `{folder}`: {problem.strerror}") from None
    command = [
        *(sys.executable, "-P", "-m", "jupyterlab", f"--ServerApp.root_dir={root}"),
        "--LabApp.default_url=/lab/tree/notebooks/01-tour.ipynb",
    ]
    with subprocess.Popen([*command, *flags]) as lab:
        while True:
            try:
                return lab.wait()
            except KeyboardInterrupt:  # JupyterLab has it too, and asks before it stops
                continue
