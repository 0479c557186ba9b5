"""Calls generated C."""

import ctypes
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cpu.codegen import ENTRY, CProgram
from tirx.backend.cpu.compiler import load_library
from tirx.diagnostics import Diagnostic


class _Fault(ctypes.Structure):
    _fields_ = [(name, ctypes.c_longlong) for name in ("site", "value", "limit", "interrupted")]


class NativeFunction:
    def __init__(self, program: CProgram) -> None:
        self.program = program
        self._entry = getattr(load_library(program.printed.text + "\n"), ENTRY)
        self._entry.restype = None

    def __call__(self, values: Mapping[ir.Var, Any]) -> list[Diagnostic]:
        """Run on aligned storage for the tensors and numbers for the rest."""
        arrays = [np.asarray(values[var], numpy_type(var.dtype)) for var in self.program.params]
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        fault = _Fault()

        def run() -> None:
            self._entry(ctypes.byref(fault), pointers)

        if self.program.may_not_end:
            _interruptibly(run, fault)
        else:
            run()
        return [_finding(self.program.sites[fault.site - 1], fault)] if fault.site else []


def _interruptibly(run: Callable[[], None], fault: _Fault) -> None:
    """Python sees Ctrl-C only on its main thread, and only when that thread is not in C."""
    done = threading.Event()

    def work() -> None:
        try:
            run()
        finally:
            done.set()

    threading.Thread(target=work, daemon=True).start()
    try:
        done.wait()
    finally:
        fault.interrupted = 1
        done.wait()


def _finding(site: ir.Node, fault: _Fault) -> Diagnostic:
    match site:
        case ir.Call(args=(_, _, ir.StringImm(value=name))):
            message = f"index {fault.value} is outside an axis of `{name}` of size {fault.limit}"
            return Diagnostic("out-of-bounds", message, site.loc)
        case ir.TensorLoad(tensor=view):
            message = f"`{view}` reaches element {fault.value} of storage that has {fault.limit}"
            return Diagnostic("out-of-bounds", message, site.loc)
        case ir.AssertStmt():
            return Diagnostic("assertion-failed", site.failure, site.loc)
        case ir.AllocTensor():
            return Diagnostic("too-large", f"`{site.tensor}` cannot be allocated", site.loc)
    return Diagnostic("division-by-zero", "the divisor is zero", site.loc)
