"""Whether we run inside IPython, asked without the cost of importing it."""

import sys
from typing import Any


def ipython_shell() -> Any:
    """None outside IPython."""
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def in_notebook() -> bool:
    return hasattr(ipython_shell(), "kernel")
