"""The names that a stencil's source uses: axes, orders, field types and functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from numbers import Integral
from operator import index
from types import FunctionType
from typing import Any, Self

import numpy as np

from tirx import ir
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point
from tirx.script.parser.entry import environment, require_def
from tirx.script.parser.source import Definition, find_definition


class Order(Enum):
    PARALLEL = 0
    FORWARD = 1
    BACKWARD = -1


PARALLEL, FORWARD, BACKWARD = Order


@dataclass(frozen=True)
class Shift:
    """`I + 1`, an offset."""

    axis: str
    offset: int

    def __add__(self, points: int) -> Self:
        return replace(self, offset=self.offset + index(points))

    def __sub__(self, points: int) -> Self:
        return self + -points

    __radd__ = __add__


@dataclass(frozen=True)
class Point(Shift):
    """`I[0] + 1` or `I[-1] - 1`, a place near one edge of the domain."""

    from_top: bool


@dataclass(frozen=True)
class Axes:
    names: str  # some of "IJK", in that order

    def __repr__(self) -> str:
        return self.names

    def __iter__(self) -> Iterator["Axes"]:
        return map(Axes, self.names)

    def __getitem__(self, at: int) -> Point:
        return Point(self.names, index(at), at < 0)

    def __add__(self, points: int) -> Shift:
        return Shift(self.names, 0) + points

    def __sub__(self, points: int) -> Shift:
        return self + -points


I, J, K, IJ, IK, JK, IJK = map(Axes, ("I", "J", "K", "IJ", "IK", "JK", "IJK"))  # noqa: E741


def element_type(given: object) -> ir.DType:
    """`float` and `int` are 64 bits wide."""
    try:
        name = np.dtype(given).name if isinstance(given, type | np.dtype | str) else ""
    except TypeError:
        name = ""
    if name != "bool" and not name.startswith(("int", "uint", "float")):
        hint = "one is `float`, or `np.float32`"
        raise error(
            "type-mismatch",
            f"`{getattr(given, '__name__', given)}` is not a number type",
            help=hint,
        )
    return ir.as_dtype(name)


@dataclass(frozen=True)
class Field:
    """`Field[float]`, `Field[IJ, float]`, or with data dimensions `Field[IJK, (float, (2, 2))]`."""

    axes: str
    dtype: object  # a string may be a key of `dtypes`
    data: tuple[int, ...] = ()

    def __class_getitem__(cls, key: Any) -> "Field":
        parts = list(key) if isinstance(key, tuple) else [key]
        names = "IJK"
        given = parts[0] if parts and isinstance(parts[0], tuple | list) else parts[:1]
        if given and all(isinstance(each, Axes) for each in given):
            names, parts = "".join(each.names for each in given), parts[1:]
        if len(parts) == 1 and isinstance(parts[0], tuple):
            parts = list(parts[0])
        if names not in ("I", "J", "K", "IJ", "IK", "JK", "IJK") or len(parts) not in (1, 2):
            hint = "write `Field[float]`, `Field[IJ, float]` or `Field[IJK, (float, (2, 2))]`"
            raise error("type-mismatch", "this is not the type of a field", help=hint)
        dtype, data = (*parts, ())[:2]
        if isinstance(dtype, np.dtype) and dtype.subdtype:
            dtype, data = dtype.subdtype
        data = tuple(data) if isinstance(data, tuple | list) else (data,)
        if not all(isinstance(size, Integral) and int(size) > 0 for size in data):
            raise error("type-mismatch", f"data dimensions are positive integers, not {data}")
        return Field(names, dtype, tuple(map(int, data)))


class GlobalTable:
    """`GlobalTable[(float, (4, 2))]` is the same at each point. `table.A[a, b]` reads it."""

    def __class_getitem__(cls, key: Any) -> Field:
        if not isinstance(key, tuple) or not (made := Field.__class_getitem__(key)).data:
            hint = "write `GlobalTable[(float, (4, 2))]`"
            raise error("type-mismatch", "a table has a number type and a shape", help=hint)
        return replace(made, axes="")


class _Region:
    """`region[I[0], :]` is some of the points along I and J, for `horizontal`."""

    def __getitem__(self, key: Any) -> Any:
        raise error("bad-call", "`region` has a meaning only in the source of a stencil")


region = _Region()


def only_in_a_stencil(name: str, doc: str) -> Callable[..., Any]:
    def stub(*args: Any, **keywords: Any) -> Any:
        raise error("bad-call", f"`{name}` has a meaning only in the source of a stencil")

    stub.__name__ = stub.__qualname__ = name
    stub.__doc__ = doc
    return stub


@dataclass(frozen=True, eq=False)
class Source:
    """A definition, with the names that it can see."""

    definition: Definition
    function: FunctionType
    names: dict[str, Any]

    @staticmethod
    def of(given: object) -> "Source":
        found = require_def(given)
        return Source(find_definition(found.__code__, found.__globals__), found, environment(found))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise error("bad-call", f"only a stencil can call `{self.function.__name__}`")


@entry_point
def function(definition: Callable[..., Any]) -> Source:
    """A function for stencils to call. It is written out at each call, with its own temporaries."""
    return Source.of(definition)
