"""`@T.inline` and `@T.macro`: functions whose statements are expanded where they are called."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from types import CodeType, FunctionType, MethodType
from typing import Any

from tirx.diagnostics import error
from tirx.ir.traversal import deep_recursion
from tirx.script.ir_builder import parser_protocol
from tirx.script.ir_builder.builder import current_builder, current_frame, is_building
from tirx.script.ir_builder.scopes import InlineScope
from tirx.script.parser.entry import closure_of
from tirx.script.parser.guarded import RECOVERY, GuardedTranspiler
from tirx.script.parser.source import compile_statements, find_definition
from tirx.script.parser.syntax import HOOKS
from tirx.script.parser.transpile import ENTRY, Transpiler

_DEEPEST = 200


class Inline:
    def __init__(self, function: FunctionType, returns: str) -> None:
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise error("bad-call", "`T.inline` and `T.macro` decorate a `def`")
        update_wrapper(self, function)
        self._function, self._signature = function, inspect.signature(function)
        self._home = current_frame().scope if is_building() else None
        self._definition = find_definition(function.__code__, function.__globals__)
        self._returns = returns

    def _program(self, kind: type[Transpiler]) -> CodeType:
        definition = self._definition
        if (how := (kind, self._returns)) not in definition.programs:
            with deep_recursion():
                tree = kind(definition, self._returns).inline()
            definition.programs[how] = compile_statements([tree], definition.path)
        return definition.programs[how]

    def __get__(self, instance: object, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        try:
            given = self._signature.bind(*args, **keywords)
        except TypeError as problem:
            raise error(
                "bad-call", f"in this call of `{self._function.__name__}`: {problem}"
            ) from None
        given.apply_defaults()
        builder, frame = current_builder(), current_frame()
        names = self._names() | {RECOVERY: builder.recovery}
        exec(self._program(GuardedTranspiler if builder.recovery else Transpiler), names)
        if builder.expansions >= _DEEPEST:
            hint = "a run-time `if` builds both sides; end a recursion with `if T.constexpr(...)`"
            raise error("too-large", f"inline calls nest {_DEEPEST} deep here", help=hint)
        builder.spend(builder.expansions + 1)  # a deep call makes long locations
        outside = frame.scope, frame.is_expanding
        frame.scope, frame.is_expanding = InlineScope(self._home), True
        builder.expansions += 1
        try:
            with deep_recursion():
                return names[ENTRY](*given.arguments.values())
        except parser_protocol.InlineReturn as returned:
            return returned.args[0]
        finally:
            builder.expansions -= 1
            frame.scope, frame.is_expanding = outside

    def _names(self) -> dict[str, Any]:
        """What the function can see now. As in Python, that may have changed since its `def`."""
        hooks = current_builder().hooks or parser_protocol
        return {**self._function.__globals__, HOOKS: hooks, **closure_of(self._function)}


def _decorator(returns: str, doc: str) -> Callable[..., Any]:
    def decorate(function: Any = None, /, *, hygienic: bool = True) -> Any:
        if not hygienic:
            raise error("not-supported", "macros that see their caller's names are not supported")
        return decorate if function is None else Inline(function, returns)

    decorate.__doc__ = doc
    return decorate


inline = _decorator("inline_return_", "Expand a function at each call; `return` gives its value.")
macro = _decorator("return_", "As `T.inline`, but `return` leaves the function that called it.")
