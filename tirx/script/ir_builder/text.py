"""Strings with run-time values in them, for `print` and for the message of an `assert`."""

from __future__ import annotations

import builtins
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from string import Formatter
from typing import Any

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.location import is_user_frame
from tirx.ir import Effect, Expr, ops, templates
from tirx.ir.expr import observer
from tirx.script.ir_builder.builder import current_builder, folded, is_building, named, perform
from tirx.script.ir_builder.containers import CONTAINER, contents
from tirx.script.ir_builder.mutables import as_value

_PERCENT = re.compile(
    r"%(?:\((?P<key>[^)]*)\))?(?P<flags>[-+ #0]*)(?P<size>[\d.*]*)[hlL]?(?P<kind>.?)"
)
_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


@dataclass(frozen=True, eq=False, repr=False)
class Text:
    """It can be added to other text, and is complete only when the kernel runs."""

    template: str
    values: tuple[Expr, ...]

    def __add__(self, other: object) -> Any:
        return concatenated(self, other) if isinstance(other, str | Text) else NotImplemented

    def __radd__(self, other: object) -> Any:
        return concatenated(other, self) if isinstance(other, str) else NotImplemented

    def __eq__(self, other: object) -> bool:
        raise _not_known(self.values[0])

    def __hash__(self) -> int:
        raise _not_known(self.values[0])

    def __repr__(self) -> str:
        if _is_asked_by_user():
            raise _not_known(self.values[0])
        return self.template.format(*map(_Source, self.values))


@dataclass
class _Source:
    value: Expr

    def __format__(self, spec: str) -> str:
        return self.value.script()


def _not_known(value: Expr) -> TirxError:
    return error(
        "type-mismatch",
        f"Python needs text here, but `{value.script()}` has no value until the kernel runs",
        help="`print` it from the function or from a `@T.inline` one; `.script()` gives its source",
    )


def _is_asked_by_user() -> bool:
    """Whether the code that is turning something into a string is the user's."""
    frame, relays = sys._getframe(1), (Expr.__repr__.__code__, Expr.__format__.__code__)
    while frame.f_back and (frame.f_globals is globals() or frame.f_code in relays):
        frame = frame.f_back
    return is_user_frame(frame)


def _as_python_text(expr: Expr, spec: str | None) -> str | None:
    """For plain Python, which a script has called. Builder code may still look at its nodes."""
    if not (observer.get() and is_building() and _is_number(expr) and _is_asked_by_user()):
        return None
    if (constant := _constant(expr)) is not None:
        return format(constant, spec or "")
    if spec is None and current_builder().hooks is None:
        return None
    raise _not_known(expr)


Expr.AS_TEXT = _as_python_text


def _is_number(value: object) -> bool:
    return isinstance(value, Expr) and isinstance(value.ty, ir.DType) and value.ty is not ir.VOID


def _constant(value: Expr) -> int | None:
    known = folded(value)
    if not isinstance(known, ir.IntImm):
        return None
    return bool(known.value) if known.ty.is_bool else known.value


def _is_run_time(value: object) -> bool:
    items = contents(value) if isinstance(value, CONTAINER) else [value]
    return any(isinstance(item, Expr | Text) for item in items)


def _as_text(part: str | Text) -> Text:
    return part if isinstance(part, Text) else Text(templates.escaped(part), ())


def concatenated(*parts: Any) -> str | Text:
    if not any(isinstance(part, Text) for part in parts):
        return "".join(parts)
    texts = [*map(_as_text, parts)]
    values = tuple(value for each in texts for value in each.values)
    return Text("".join(each.template for each in texts), values)


def _joined(separator: Any, items: Iterable[Any]) -> str | Text:
    return concatenated(*[part for item in items for part in (separator, item)][1:])


def _number(value: Expr, spec: str) -> Text:
    dtype = value.dtype
    if not _is_number(value) or dtype.lanes > 1 or dtype.bits > 64:
        hint = "print its elements one by one; `.script()` gives its source"
        raise error("type-mismatch", f"`{value.script()}` is not one number to print", help=hint)
    templates.check_spec(spec, dtype)
    value = as_value(value)
    if value.effects & Effect.VISIBLE:  # compiled code may mention a value twice
        value = named("shown", value)
    return Text(f"{{:{spec}}}" if spec else "{}", (value,))


def _container(value: Any) -> str | Text:
    def shown(item: Any) -> str | Text:
        if isinstance(item, Text):
            return concatenated("'", item, "'")
        return field(item, "r", "")

    if type(value) is dict:
        pairs = (concatenated(shown(key), ": ", shown(item)) for key, item in value.items())
        return concatenated("{", _joined(", ", pairs), "}")
    if type(value) not in (list, tuple):
        raise error("type-mismatch", f"a `{type(value).__name__}` of values cannot be printed")
    opening, closing = "[]" if isinstance(value, list) else ("(", ",)" if len(value) == 1 else ")")
    return concatenated(opening, _joined(", ", map(shown, value)), closing)


def field(value: Any, conversion: str | None, spec: Any, folds: bool = True) -> str | Text:
    """`{value!conversion:spec}`. With `folds`, an integer that is a constant is written out."""
    if isinstance(spec, Text):
        raise _not_known(spec.values[0])
    if folds and isinstance(value, Expr) and _is_number(value):
        value = value if (constant := _constant(value)) is None else constant
    if not _is_run_time(value):
        return format(_CONVERSIONS[conversion](value) if conversion else value, spec)
    if isinstance(value, Expr) and not (conversion and spec):
        return _number(value, spec)
    if spec or (isinstance(value, Text) and conversion in ("r", "a")):
        raise error("bad-call", "text that has run-time values in it cannot be formatted again")
    return value if isinstance(value, Text) else _container(value)


def _format(template: str, /, *args: Any, **keywords: Any) -> str | Text:
    """`template.format(...)`. It keeps constants as values, so that a printed stage reads back."""
    formatter, numbers = Formatter(), count()

    def expand(text: str, folds: bool) -> str | Text:
        parts: list[str | Text] = []
        for literal, name, spec, conversion in formatter.parse(text):
            parts.append(literal)
            if name is not None:
                name = f"{next(numbers)}{name}" if name[:1] in ("", ".", "[") else name
                value = formatter.get_field(name, args, keywords)[0]
                parts.append(field(value, conversion, expand(spec or "", True), folds))
        return concatenated(*parts)

    return expand(template, False)


def percent(template: Any, given: Any) -> Any:
    """`template % given`."""
    if not (isinstance(template, str) and _is_run_time(given)):
        return template % given
    waiting, parts, end = [*given] if isinstance(given, tuple) else [given], list[Any](), 0
    for each in _PERCENT.finditer(template):
        parts.append(template[end : each.start()])
        end = each.end()
        if each[0] == "%%":
            parts.append("%")
        elif each["key"] is not None and isinstance(given, Mapping):
            parts.append(_converted(given[each["key"]], each))
            waiting.clear()
        elif waiting:
            parts.append(_converted(waiting.pop(0), each))
        else:
            raise error("bad-call", "the format has more conversions than values")
    if waiting:
        raise error("bad-call", "the format has more values than conversions")
    return concatenated(*parts, template[end:])


def _converted(value: Any, conversion: re.Match[str]) -> str | Text:
    flags, size, kind = conversion["flags"], conversion["size"], conversion["kind"]
    if not _is_run_time(value):
        return f"%{flags}{size}{kind}" % (value,)
    if kind in _CONVERSIONS and not (isinstance(value, Expr) and value.dtype.is_int):
        return field(value, kind, size)
    if kind in ("d", "i", "u") and _is_number(value) and value.dtype.is_float:
        value = ir.convert(value, ir.INT64)
    flags = flags if kind not in _CONVERSIONS else "-" * ("-" in flags)
    align, zero = ("<", "") if "-" in flags else ("", "0" if "0" in flags else "")
    sign, alternate = next((each for each in "+ " if each in flags), ""), "#" * ("#" in flags)
    return field(
        value, None, f"{align}{sign}{alternate}{zero}{size}{'d' if kind in 'iusra' else kind}"
    )


def _print(
    *args: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False
) -> Any:
    if file not in (None, sys.stdout):
        raise error("bad-call", "a kernel prints only to the standard output")
    line = _joined(" " if sep is None else sep, (field(arg, None, "") for arg in args))
    text = _as_text(concatenated(line, "\n" if end is None else end))
    return perform(ir.Call(ops.PRINT, (ir.StringImm(text.template), *text.values), ir.VOID))


def counterpart(function: Any) -> Any:
    """What one of Python's functions on text is in a script. Any other is itself."""
    if function is builtins.print:
        return _print
    if function is builtins.format:
        return lambda value, spec="": field(value, None, spec)
    if function is str or function is repr:
        letter = function.__name__[0]
        return lambda *args, **options: (
            field(args[0], letter, "") if len(args) == 1 else function(*args, **options)
        )
    if isinstance(owner := getattr(function, "__self__", None), str):
        if method := {"format": _format, "join": _joined}.get(function.__name__):
            return partial(method, owner)
    return function
