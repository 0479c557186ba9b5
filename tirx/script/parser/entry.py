"""The decorators: `@T.function` and `@T.ir_module`."""

import ast
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any, overload

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.python_errors import diagnose
from tirx.ir.traversal import deep_recursion
from tirx.script.ir_builder import IRBuilder, parser_protocol
from tirx.script.ir_builder.control import FunctionRef
from tirx.script.parser.source import Definition, compile_statements, find_definition
from tirx.script.parser.syntax import HOOKS
from tirx.script.parser.transpile import ENTRY, transpile


def _environment(function: FunctionType) -> dict[str, Any]:
    """The names that a definition can see.

    A closure has only what the body mentions; annotations can also mention other variables of the
    functions around it, which are still running.
    """
    around = []
    code = function.__code__
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_globals is function.__globals__ and frame.f_code.co_name != "<module>":
            if code.co_qualname.startswith(f"{frame.f_code.co_qualname}.<locals>."):
                around.append(frame.f_locals)
        frame = frame.f_back
    names = dict(function.__globals__)
    for variables in reversed(around):
        names.update(variables)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            names[name] = cell.cell_contents
    return names


def build(definition: Definition, names: dict[str, Any], hooks: object) -> ir.Function:
    """Run a definition's builder program with `names` in scope and `hooks` as its language."""
    try:
        with deep_recursion():
            if definition.program is None:
                definition.program = compile_statements([transpile(definition)], definition.path)
        exec(definition.program, names := {**names, HOOKS: hooks})
        with IRBuilder() as builder:
            names[ENTRY]()
        return builder.get()
    except Exception as problem:
        where = whole_line(definition.path, definition.node.lineno)
        raise TirxError(*diagnose(problem, where)) from None


class _Member:
    """A function of a module. It is built with the module, when its siblings are known."""

    def __init__(self, definition: Definition, names: dict[str, Any]) -> None:
        self.definition, self.names = definition, names


@overload
def function(python_function: Callable[..., Any], /) -> ir.Function: ...
@overload
def function(*, private: bool = False) -> Callable[[Callable[..., Any]], ir.Function]: ...
@entry_point
def function(python_function: Any = None, /, *, private: bool = False) -> Any:
    """Build a TIRx function from the source of a Python one."""
    if private:
        raise error("not-supported", "private functions are not supported")
    if python_function is None:
        return function
    if not isinstance(python_function, FunctionType) or python_function.__name__ == "<lambda>":
        raise error("bad-call", "`T.function` decorates a `def`")
    definition = find_definition(python_function.__code__, python_function.__globals__)
    names = _environment(python_function)
    decorators = definition.owner.decorator_list if definition.owner else []
    if any(ast.unparse(decorator).endswith("ir_module") for decorator in decorators):
        return _Member(definition, names)
    return build(definition, names, parser_protocol)


@entry_point
def ir_module(cls: type) -> ir.IRModule:
    """Build a module from a class whose members are `@T.function`s."""
    members = {k: v for k, v in vars(cls).items() if isinstance(v, _Member | ir.Function)}
    itself = {cls.__name__: SimpleNamespace(**{name: FunctionRef(name) for name in members})}
    functions = [
        build(member.definition, member.names | itself, parser_protocol)
        if isinstance(member, _Member)
        else member.replace(name=name)
        for name, member in members.items()
    ]
    module = ir.IRModule(tuple(functions))
    ir.verify(module)
    return module
