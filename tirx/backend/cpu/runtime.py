"""Calls generated C."""

import ctypes
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cpu.codegen import ENTRY, CProgram
from tirx.backend.cpu.compiler import load_library
from tirx.diagnostics import Diagnostic
from tirx.ir.templates import filled


class _Number(ctypes.Union):
    _fields_ = (("integer", ctypes.c_ulonglong), ("real", ctypes.c_double))


_Say = ctypes.CFUNCTYPE(None, ctypes.c_longlong, ctypes.POINTER(_Number))


class _Fault(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_longlong) for name in ("site", "value", "limit", "interrupted")),
        ("say", _Say),
    )


class _Speaker:
    """Prints for native code, so that its text goes wherever Python's does."""

    def __init__(self, sites: list[ir.Node]) -> None:
        self.sites = sites
        self.failures: dict[ir.Node, str] = {}  # the message of each assertion that failed
        self.problem: BaseException | None = None  # which cannot be raised through C

    def say(self, site: int, numbers: Any) -> None:
        def read(values: Sequence[ir.Expr]) -> list[float]:
            return [
                numbers[at].real if value.dtype.is_float else value.dtype.wrap(numbers[at].integer)
                for at, value in enumerate(values)
            ]

        try:
            match self.sites[site - 1]:
                case ir.AssertStmt() as stmt:
                    self.failures.setdefault(stmt, stmt.failure(read(stmt.values)))
                case ir.Call(args=(ir.StringImm(value=template), *values)) if not self.problem:
                    sys.stdout.write(filled(template, read(values), [v.dtype for v in values]))
        except BaseException as problem:
            self.problem = problem


class NativeFunction:
    def __init__(self, program: CProgram) -> None:
        self.program = program
        self._entry = getattr(load_library(program.printed.text + "\n"), ENTRY)
        self._entry.restype = None

    def __call__(self, values: Mapping[ir.Var, Any]) -> list[Diagnostic]:
        """Run on aligned storage for the tensors, None for a null pointer, and numbers."""
        arrays = [
            values[v] if isinstance(v, ir.Tensor) else np.asarray(values[v], numpy_type(v.dtype))
            for v in self.program.params
        ]
        addresses = (None if array is None else array.ctypes.data for array in arrays)
        pointers = (ctypes.c_void_p * len(arrays))(*addresses)
        speaker = _Speaker(self.program.sites)
        fault = _Fault(say=_Say(speaker.say))

        def run() -> None:
            self._entry(ctypes.byref(fault), pointers)

        if self.program.may_not_end:
            _interruptibly(run, fault)
        else:
            run()
        if speaker.problem:
            raise speaker.problem
        return [_finding(speaker.sites[fault.site - 1], fault, speaker)] if fault.site else []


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


def _finding(site: ir.Node, fault: _Fault, speaker: _Speaker) -> Diagnostic:
    match site:
        case ir.Call(args=(_, _, ir.StringImm(value=name))):
            message = f"index {fault.value} is outside an axis of `{name}` of size {fault.limit}"
            return Diagnostic("out-of-bounds", message, site.loc)
        case ir.TensorLoad(tensor=view):
            message = f"`{view}` reaches element {fault.value} of storage that has {fault.limit}"
            return Diagnostic("out-of-bounds", message, site.loc)
        case ir.AssertStmt():
            message = speaker.failures.get(site) or site.failure()
            return Diagnostic("assertion-failed", message, site.loc)
        case ir.AllocTensor():
            return Diagnostic("too-large", f"`{site.tensor}` cannot be allocated", site.loc)
    return Diagnostic("division-by-zero", "the divisor is zero", site.loc)
