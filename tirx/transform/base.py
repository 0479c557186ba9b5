"""What a pass is: a pure function on IR, with a name and a one-line summary."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeVar

from tirx import ir
from tirx.diagnostics import Diagnostic, Location, Severity, error
from tirx.ir.node import inherit_location
from tirx.ir.traversal import deep_recursion, few_collections, with_children

Program = TypeVar("Program", ir.Function, ir.IRModule)

_remarks: ContextVar[list[Diagnostic] | None] = ContextVar("remarks", default=None)


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    transform: Callable[[ir.IRModule], ir.IRModule]
    runs_once: bool = False  # on one program: it is skipped if that is its own last result

    def __call__(self, program: ir.Function | ir.IRModule) -> ir.IRModule:
        module = program if isinstance(program, ir.IRModule) else ir.IRModule((program,))
        with deep_recursion(), few_collections():
            return _returned(self.transform(module), ir.IRModule, self.name)


def _returned(result: object, kind: type[Program], name: str) -> Program:
    if not isinstance(result, kind):
        message = (
            f"the pass `{name}` must return a `{kind.__name__}`, not `{type(result).__name__}`"
        )
        raise error("invalid-ir", message)
    return result


def _summary(function: Callable[..., object]) -> str:
    return (inspect.getdoc(function) or "").partition("\n")[0]


def module_pass(transform: Callable[[ir.IRModule], ir.IRModule]) -> Pass:
    """Make a pass of a function on modules. The first line of its docstring is the summary."""
    return Pass(transform.__name__, _summary(transform), transform)


def function_pass(transform: Callable[[ir.Function], ir.Function]) -> Pass:
    """Make a pass that applies `transform` to each function of a module."""

    def one(function: ir.Function) -> ir.Function:
        result = _returned(transform(function), ir.Function, transform.__name__)
        return result if result is function else inherit_location(result, function.loc)

    def each(module: ir.IRModule) -> ir.IRModule:
        return with_children(module, [one(function) for function in module.functions])

    return Pass(transform.__name__, _summary(transform), each)


def runs_once(each: Pass) -> Pass:
    """Mark a pass that is not worth repeating until another has changed the program."""
    return replace(each, runs_once=True)


def remark(loc: Location | None, message: str) -> None:
    """Tell the user why the running pass left something as it was."""
    note = Diagnostic("remark", message, loc, Severity.HINT)
    if (remarks := _remarks.get()) is not None and note not in remarks:
        remarks.append(note)


@contextmanager
def collecting_remarks() -> Iterator[list[Diagnostic]]:
    remarks: list[Diagnostic] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)


def targets_cpu(function: ir.Function) -> bool:
    return function.target is not None and function.target.kind == "cpu"
