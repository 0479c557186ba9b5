"""TIRx Studio in Jupyter: `%load_ext tirx_jupyter` for the magics, and `controls` for widgets."""

from typing import Any

from tirx_jupyter.widgets import controls

__all__ = ["controls", "load_ipython_extension"]


def load_ipython_extension(shell: Any) -> None:
    from tirx_jupyter.magic import run_cell, tirx_sim

    def tirx(line: str, cell: str) -> object:
        return run_cell(shell, line, cell)

    tirx.__doc__ = run_cell.__doc__
    shell.register_magic_function(tirx, "cell")
    shell.register_magic_function(tirx_sim, "line")
