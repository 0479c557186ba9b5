"""`gt4py.cartesian.gtscript`."""

import builtins
import os
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tirx import ir
from tirx import stencil as ours
from tirx.cartesian.backends import from_name
from tirx.cartesian.parser import Definition
from tirx.cartesian.stencil_object import LazyStencil, StencilObject
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point
from tirx.script.ir_builder.builder import recorded
from tirx.stencil.language import Source

_MATHEMATICS = """
    mod sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sqrt exp log log10 gamma cbrt
    isfinite isinf isnan floor ceil trunc erf erfc round_away_from_zero
"""
_NAMES = {
    **{name: getattr(ours, name) for name in ours.__all__ if name.lower() != "stencil"},
    **{name: getattr(ours, name) for name in (*_MATHEMATICS.split(), "__INLINED")},
    # These hide Python's own in a file that imports `*`, so they go on working outside a stencil.
    **{name: getattr(builtins, name) for name in ("abs", "min", "max", "round")},
    **{name: getattr(np, name) for name in ("int32", "int64", "float32", "float64")},
}
globals().update(_NAMES)
__all__ = ["lazy_stencil", "stencil"]
__all__ += list(_NAMES)

_PHASES = ("parse_time", "module_time", "codegen_time", "build_time", "load_time")


def _literal_type(kind: str, options: dict[str, Any]) -> ir.DType:
    name = f"literal_{kind}_precision"
    bits = options.get(name) or os.environ.get(f"GT4PY_{name.upper()}", 64)
    if str(bits) not in ("32", "64"):
        raise error("bad-call", f"`{name}` is 32 or 64, not {bits!r}")
    return ir.as_dtype(f"{kind}{bits}")


def _builder(backend: str, definition: Any, options: dict[str, Any]) -> LazyStencil:
    """The options that are not read here steer GT4Py's compilers and its cache."""
    for key in ("externals", "dtypes", "build_info"):
        if not isinstance(options.get(key), Mapping | None):
            raise error("bad-call", f"`{key}` is a dict, not a `{type(options[key]).__name__}`")
    source = Source.of(
        getattr(definition, "definition_func", getattr(definition, "function", definition))
    )
    externals, dtypes = (dict(options.get(key) or {}) for key in ("externals", "dtypes"))
    integer, real = (_literal_type(kind, options) for kind in ("int", "float"))
    given = Definition(source, externals, dtypes, integer, real)
    module, _, name = str(options.get("name") or source.function.__name__).rpartition(".")

    def build() -> StencilObject:
        start = time.perf_counter()
        names = {"name": name, "module": module or source.function.__module__}
        made = StencilObject(given, backend, options | names)
        if (report := options.get("build_info")) is not None:  # code is made at the first call
            report |= dict.fromkeys(_PHASES, 0.0) | {"parse_time": time.perf_counter() - start}
        return recorded(made)

    return LazyStencil(name, build)


def _require_backend(backend: object) -> None:
    if backend is None or callable(backend):
        hint = 'write `@gtscript.stencil(backend="numpy")`'
        raise error("bad-call", "a stencil of GT4Py's needs a backend", help=hint)
    from_name(backend)


@entry_point
def stencil(
    backend: Any = None, definition: Callable[..., Any] | None = None, **options: Any
) -> Any:
    """Build a stencil. `options` are GT4Py's, such as `externals`, `dtypes` and `name`."""
    _require_backend(backend)
    if definition is None:
        return partial(stencil, backend, **options)
    return _builder(backend, definition, options).implementation


@entry_point
def lazy_stencil(
    backend: Any = None,
    definition: Callable[..., Any] | None = None,
    *,
    eager: bool = False,
    check_syntax: bool = True,
    **options: Any,
) -> Any:
    """As `stencil`. With `check_syntax` off, it is not read until it is first used."""
    _require_backend(backend := backend or "numpy")
    if definition is None:
        return partial(lazy_stencil, backend, eager=eager, check_syntax=check_syntax, **options)
    made = _builder(backend, definition, options)
    if check_syntax:
        made.check_syntax()
    return made.implementation if eager else made
