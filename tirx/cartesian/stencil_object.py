"""A stencil that is called as GT4Py's are."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np

from tirx import ir
from tirx.cartesian.backends import from_name
from tirx.cartesian.boundaries import NONE, boundaries, extra_levels
from tirx.cartesian.definitions import AccessKind, DomainInfo, FieldInfo, ParameterInfo
from tirx.cartesian.parser import Definition, Gt4pyParser
from tirx.cartesian.placement import Origins, array_for, domain_of, origin_of, place
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.driver.arguments import bad_argument
from tirx.driver.arrays import address, byte_range, is_on_gpu
from tirx.driver.executable import call
from tirx.driver.gpu import gpu_of
from tirx.driver.lowering import Portable
from tirx.ir.traversal import deep_recursion
from tirx.stencil.building import finish
from tirx.stencil.calling import Stencil
from tirx.stencil.loops import Binding
from tirx.stencil.model import Storage

__all__ = ["StencilObject"]


class StencilObject(Stencil):
    """Call it with arrays and scalars, and optionally `origin=`, `domain=` and `exec_info=`."""

    # The arguments are checked whatever `validate_args` says: native code relies on that.
    _KEYWORDS = ("origin", "domain", "exec_info", "validate_args")

    def __init__(self, definition: Definition, backend: str, options: dict[str, Any]) -> None:
        kind, source = from_name(backend).kind, definition.source
        with deep_recursion():
            (parser := Gt4pyParser(definition)).stencil(source.definition.node)
            found = boundaries(parser.program)
            finish(parser.program, parser.problems)
        super().__init__(parser.program, inspect.signature(source.function), kind)
        self._boundaries = dict.fromkeys(self._used, NONE) | found
        self.backend, self.options, self.definition_func = backend, options, source.function
        self.constants = dict(definition.externals)
        self._definition = definition
        self._written = {stmt.target for stmt in self._program.statements}
        self._merged: dict[object, StencilObject] = {}  # by which arguments are one array

    @entry_point
    def __call__(self, *args: Any, **keywords: Any) -> None:  # type: ignore[override]
        """Run where the arrays are, or else where the backend is for. A finding is raised."""
        start = time.perf_counter()
        on_gpu = gpu_of((*args, *keywords.values())) is not None
        values, options = self._bound(args, keywords)
        # Strides cannot be negative, so a view such as `a[:, :, ::-1]` is worked on in a copy.
        views = {name: value for name, value in values.items() if _is_reversed(value)}
        copies = {id(view): view.copy() for view in views.values()}
        values |= {name: copies[id(view)] for name, view in views.items()}
        module, given = self._prepared("cuda" if on_gpu else self._kind or "cpu", values, options)
        ready = time.perf_counter()
        call(module, *given)
        for storage in self._written:
            if storage.is_argument and storage.name in views:
                views[storage.name][...] = copies[id(views[storage.name])]
        if (report := options.get("exec_info")) is not None:
            _record_times(report, self._title, start, ready, time.perf_counter())

    def module(self, kind: str | None = None) -> ir.IRModule:
        """Its domain is as tall as a call's would be, if the intervals leave out the top."""
        binding = Binding(extra_levels=extra_levels(self._program, self._boundaries))
        return self._module(kind or self._kind or "cpu", binding)

    @property
    def _title(self) -> str:
        return f"{self.options['name']}__{self.backend}"

    def prepare(
        self, kind: str, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[ir.IRModule, Sequence[Any]]:
        return self._prepared(kind, *self._bound(args, keywords))

    def _prepared(
        self, kind: str, values: dict[str, Any], options: Mapping[str, Any]
    ) -> tuple[ir.IRModule, Sequence[Any]]:
        if not isinstance(report := options.get("exec_info"), dict | None):
            raise error("bad-argument", "`exec_info` is a dict, for the call to fill in")
        origin, fields = options.get("origin"), self._boundaries
        origins = {each: origin_of(each, values[each.name], origin) for each in fields}
        arrays = {each: array_for(each, values[each.name]) for each in fields}
        domain = domain_of(options.get("domain"), arrays, origins, fields)
        if report is not None:
            report["domain"] = tuple(domain.values())
            report["origin"] = {f.name: (*origins[f].values(), *[0] * len(f.data)) for f in fields}
        values |= {each.name: array for each, array in arrays.items()}
        places = {each.name: origin for each, origin in origins.items()}
        return self._for_twins(arrays, origins)._placed(kind, values, places, domain)

    def _placed(
        self,
        kind: str,
        values: dict[str, Any],
        origins: dict[str, dict[str, int]],
        domain: dict[str, int],
    ) -> tuple[ir.IRModule, Sequence[Any]]:
        arrays = {each: values[each.name] for each in self._used}
        own = {each: origins[each.name] for each in self._used}
        binding, given = self._cut(values, place(self._program, arrays, own, domain))
        names = (name for name in values if name not in binding.omitted)
        cuts = dict(zip(names, given, strict=True))
        for a, b in combinations(self._used, 2):
            if {a, b} & self._written and _overlap(first := cuts[a.name], second := cuts[b.name]):
                if not is_on_gpu(first) and np.shares_memory(first, second):
                    hint = "two arguments are separate, or one array with one origin"
                    raise bad_argument(b.tensor, f"overlaps a part of `{a.name}`", hint)
                binding = replace(binding, is_interleaved=True)
        return self._module(kind, binding), given

    def _for_twins(self, arrays: Mapping[Storage, Any], origins: Origins) -> "StencilObject":
        """Where one array is given twice, the stencil as if it had one name for it."""
        same: dict[object, list[Storage]] = {}
        for each, array in arrays.items():
            identity = (
                address(array),
                array.shape,
                array.strides,
                array.dtype,
                *origins[each].items(),
            )
            same.setdefault(identity, []).append(each)
        groups = (each for each in same.values() if self._written.intersection(each))
        if not (twins := {each.name: first.name for first, *rest in groups for each in rest}):
            return self
        if (key := tuple(twins.items())) not in self._merged:
            try:
                definition = replace(self._definition, twins=twins)
                self._merged[key] = StencilObject(definition, self.backend, self.options)
            except TirxError as problem:
                pairs = ", ".join(f"`{first}` is `{second}`" for second, first in key)
                cause = problem.diagnostics[0]
                message = f"in this call {pairs}, so {cause.message}"
                raise error("bad-argument", message, related=[(cause.loc, "here")]) from None
        return self._merged[key]

    def run(self, _domain_: Any, _origin_: Any, exec_info: Any = None, **arguments: Any) -> None:
        self(domain=_domain_, origin=_origin_, exec_info=exec_info, **arguments)

    def freeze(self, *, origin: Any, domain: Any) -> Callable[..., None]:
        """The stencil with these for every call."""
        return partial(self, origin=origin, domain=domain)

    def clean_call_args_cache(self) -> None:
        """Nothing of a call's arguments is kept."""

    def __deepcopy__(self, memo: object) -> "StencilObject":
        return self

    @cached_property
    def field_info(self) -> dict[str, FieldInfo]:
        kinds: dict[ir.Var, AccessKind] = {}
        for stmt in self._program.statements:  # what is written first is not an input
            for load in stmt.reads:
                kinds.setdefault(load.tensor, AccessKind.READ)
            kinds[stmt.target.tensor] = (
                kinds.get(stmt.target.tensor, AccessKind.NONE) | AccessKind.WRITE
            )
        return {
            each.name: FieldInfo(
                kinds.get(each.tensor, AccessKind.NONE),
                self._boundaries.get(each, NONE),
                tuple(each.axes),
                each.data,
                np.dtype(each.tensor.dtype.name),
            )
            for each in self._program.fields.values()
            if each.is_argument
        }

    @cached_property
    def parameter_info(self) -> dict[str, ParameterInfo]:
        return {
            each.name: ParameterInfo(
                AccessKind.NONE if each.name in self._unused else AccessKind.READ,
                np.dtype(each.dtype.name),
            )
            for each in self._program.params
            if each not in self._program.fields
        }

    @property
    def domain_info(self) -> DomainInfo:
        return DomainInfo(self._program.fewest_levels)


class LazyStencil(Portable):
    """It is built when it is first used."""

    def __init__(self, name: str, build: Callable[[], StencilObject]) -> None:
        self.name, self.loc, self._build = name, None, build

    @cached_property
    def implementation(self) -> StencilObject:
        return self._build()

    def check_syntax(self) -> None:
        self.loc, self.unchecked = self.implementation.loc, self.implementation.unchecked

    def __getattr__(self, name: str) -> Any:
        if name not in ("backend", "field_info", "run"):
            raise AttributeError(f"a lazy stencil has no attribute '{name}'")
        return getattr(self.implementation, name)

    def __call__(self, *args: Any, **keywords: Any) -> None:
        self.implementation(*args, **keywords)

    def module(self, kind: str | None = None) -> ir.IRModule:
        return self.implementation.module(kind)

    def prepare(
        self, kind: str, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[ir.IRModule, Sequence[Any]]:
        return self.implementation.prepare(kind, args, keywords)


def _is_reversed(value: object) -> bool:
    return isinstance(value, np.ndarray) and any(step < 0 for step in value.strides)


def _overlap(a: Any, b: Any) -> bool:
    """Whether the addresses between their ends do."""
    first, second = byte_range(a), byte_range(b)
    return max(first.start, second.start) < min(first.stop, second.stop)


def _record_times(
    report: dict[str, Any], title: str, start: float, ready: float, end: float
) -> None:
    for phase, first in (("call", start), ("call_run", start), ("run", ready)):
        report |= {f"{phase}_start_time": first, f"{phase}_end_time": end}
    if report.setdefault("__aggregate_data", False):
        own = report.setdefault(title, {})
        own |= {"call_start_time": start, "call_end_time": end, "ncalls": own.get("ncalls", 0) + 1}
        for name, seconds in (("call_time", end - start), ("run_time", end - ready)):
            own |= {name: seconds, f"total_{name}": own.get(f"total_{name}", 0.0) + seconds}
