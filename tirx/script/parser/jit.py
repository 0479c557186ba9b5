"""`@T.jit`: a function that is built once its build-time parameters have values."""

import ast
import inspect
import re
from collections.abc import Callable
from types import FunctionType
from typing import Any

from tirx import ir
from tirx.diagnostics import error, nearest
from tirx.diagnostics.diagnostic import entry_point
from tirx.script.ir_builder.builder import recorded
from tirx.script.parser.entry import Options, build, environment, require_def
from tirx.script.parser.source import find_definition
from tirx.script.parser.transpile import is_constexpr

_OPTIONAL = re.compile(r"^[\w.]*Optional[([]|^None \||\| None$")


class JITFunction:
    def __init__(self, function: FunctionType, options: Options) -> None:
        self.__name__, self.__doc__ = function.__name__, function.__doc__
        self._definition = find_definition(function.__code__, function.__globals__)
        self._names, self._options = environment(function), options
        args, signature = self._definition.node.args, inspect.signature(function)
        params = [*args.posonlyargs, *args.args, *args.kwonlyargs]
        self._defaults = {
            p.arg: signature.parameters[p.arg].default for p in params if is_constexpr(p)
        }
        written = {p.arg: ast.unparse(p.annotation) for p in params if p.annotation}
        self._optional = {name for name, text in written.items() if _OPTIONAL.search(text)}
        self._built: dict[object, ir.Function] = {}

    @entry_point
    def specialize(self, **values: Any) -> ir.Function:
        """Build the function for these values. An optional parameter may be fixed to None."""
        for name, value in values.items():
            if name not in self._defaults and not (name in self._optional and value is None):
                message = f"`{self.__name__}` has no `T.constexpr` parameter `{name}`"
                raise error("bad-call", message, help=nearest(name, self._defaults))
        fixed = self._defaults | values
        for name, value in fixed.items():
            if value is inspect.Parameter.empty:
                raise error("bad-call", f"`{self.__name__}.specialize` needs a value for `{name}`")
        key = _key(fixed)
        if key not in self._built:
            self._built[key] = recorded(build(self._definition, self._names, self._options, fixed))
        return self._built[key]

    def __call__(self, *args: Any, **keywords: Any) -> None:
        hint = f"write `{self.__name__}.specialize(...)` first"
        raise error("bad-call", f"`{self.__name__}` has build-time parameters", help=hint)


def _key(value: Any) -> object:
    """Equal only for values that build the same function: 1, 1.0 and True do not."""
    if isinstance(value, dict):
        return dict, tuple((_key(k), _key(v)) for k, v in value.items())
    if isinstance(value, tuple | list):
        return type(value), tuple(map(_key, value))
    if isinstance(value, float | ir.Expr):
        return type(value), repr(value) if isinstance(value, float) else _Same(value)
    try:
        hash(value)
    except TypeError:
        return object()  # it may have changed since, so it is built again
    return type(value), value


class _Same:
    """`==` on expressions builds IR, so they are compared by identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


@entry_point
def jit(function: Any = None, /, **options: Any) -> JITFunction | Callable[[Any], JITFunction]:
    """Build a function at `.specialize(NAME=value)`, for its parameters of type `T.constexpr`."""
    chosen = Options.of(options)
    if function is None:
        return lambda later: JITFunction(require_def(later), chosen)
    return JITFunction(require_def(function), chosen)
