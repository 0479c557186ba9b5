"""TIRx Studio: a TVMScript compiler written to be looked into."""

from tirx import _startup  # noqa: F401 (it must come first)

# isort: split
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from tirx import ir, layout, script, target, thread_scope, transform
from tirx.backend import namespaces as _namespaces
from tirx.diagnostics import Diagnostic, TirxError
from tirx.ir import IRModule

__all__ = [
    "Diagnostic",
    "IRModule",
    "TensorMap",
    "TirxError",
    "bisect",
    "build",
    "compile",
    "debug",
    "explore",
    "ir",
    "layout",
    "load",
    "lower",
    "run",
    "run_ptx",
    "script",
    "sweep",
    "target",
    "thread_scope",
    "trace",
    "transform",
]

_namespaces.register()

# The reference keeps some of these names one level down, as in `tvm_tirx.tirx.compile`.
tirx = _import_module(__name__)

# These need NumPy or Pygments, so they are imported on first use.
if TYPE_CHECKING:
    from tirx.driver.ptx import run_ptx
    from tirx.driver.tensor_maps import TensorMap
    from tirx.engines.calls import compile, run, trace
    from tirx.engines.loading import load
    from tirx.te.building import build, lower
    from tirx.view.debugger import debug
    from tirx.view.explorer import bisect, explore
    from tirx.view.sweep import sweep
else:
    _LAZY = {
        "compile": "engines.calls",
        "run": "engines.calls",
        "run_ptx": "driver.ptx",
        "TensorMap": "driver.tensor_maps",
        "load": "engines.loading",
        "trace": "engines.calls",
        "debug": "view.debugger",
        "explore": "view.explorer",
        "bisect": "view.explorer",
        "sweep": "view.sweep",
        "cpu": "runtime",
        "cuda": "runtime",
        "gpu": "runtime",
        "device": "runtime",
        "lower": "te.building",
        "build": "te.building",
    }

    def __getattr__(name):
        if name in ("runtime", "nd", "stencil", "te", "testing", "tir"):
            return _import_module(f"tirx.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'tirx' has no attribute '{name}'")
        return getattr(_import_module(f"tirx.{_LAZY[name]}"), name)

    def __dir__():
        return __all__
