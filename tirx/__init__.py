"""TIRx Studio: a TVMScript compiler written to be looked into."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from tirx import ir, script, transform
from tirx.backend.cuda import script as _cuda_script
from tirx.diagnostics import Diagnostic, TirxError
from tirx.ir import IRModule

__all__ = [
    "Diagnostic",
    "IRModule",
    "TirxError",
    "compile",
    "explore",
    "ir",
    "load",
    "run",
    "script",
    "trace",
    "transform",
]

_cuda_script.register()

# These need NumPy or Pygments, so they are imported on first use.
if TYPE_CHECKING:
    from tirx.driver.executable import compile, run
    from tirx.driver.load import load
    from tirx.driver.lowering import trace
    from tirx.view import explore
else:
    _LAZY = {
        "compile": "driver.executable",
        "run": "driver.executable",
        "load": "driver.load",
        "trace": "driver.lowering",
        "explore": "view",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'tirx' has no attribute '{name}'")
        return getattr(_import_module(f"tirx.{_LAZY[name]}"), name)

    def __dir__():
        return __all__
