"""The arithmetic that classic TVM keeps in `tvm.tir`, for use in tensor expressions."""

from typing import Any

from tirx import ir, te
from tirx.diagnostics import Diagnostic, caller_location
from tirx.script import tir as language
from tirx.script.registry import MissingName

Var, PrimFunc = te.var, ir.Function


def __getattr__(name: str) -> Any:
    for home in (te, language):
        if not name.startswith("_") and hasattr(home, name):
            return getattr(home, name)
    message = f"`tir.{name}` is not supported"
    raise MissingName(Diagnostic("not-supported", message, caller_location()))
