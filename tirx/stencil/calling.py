"""`@stencil`, and how a call's arrays, `origin` and `domain` become the arguments of a module."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tirx import ir
from tirx.diagnostics import Diagnostic, TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.sifting import distinct
from tirx.driver.arguments import as_array, bad_argument
from tirx.driver.executable import call
from tirx.driver.gpu import gpu_of
from tirx.driver.lowering import Portable
from tirx.driver.result import Result
from tirx.ir.traversal import deep_recursion
from tirx.script.ir_builder.builder import recorded
from tirx.stencil.coverage import Coverage
from tirx.stencil.domain import place
from tirx.stencil.extents import analyse, grow
from tirx.stencil.language import Source
from tirx.stencil.loops import Writer
from tirx.stencil.model import Program, Storage
from tirx.stencil.parser import parse
from tirx.stencil.tracking import Tracking


class Stencil(Portable):
    """Call it with arrays and scalars, and optionally `origin=` and `domain=`."""

    def __init__(self, program: Program, signature: inspect.Signature, kind: str | None) -> None:
        self.name, self.loc = program.name, program.loc
        self._program, self._signature, self._kind = program, signature, kind
        self._modules: dict[object, ir.IRModule] = {}
        touched = {load.tensor for s in program.statements for load in (*s.places, *s.reads)}
        self._used = [f for f in program.fields.values() if f.is_argument and f.tensor in touched]

    def __repr__(self) -> str:
        return f"<stencil {self.name}>"

    def module(self, kind: str | None = None) -> ir.IRModule:
        return self._module(kind or self._kind or "cpu", {}, {})

    def _module(self, kind: str, scattered: dict[str, bool], sizes: dict[str, int]) -> ir.IRModule:
        if (key := (kind, *scattered.items(), *sizes.items())) not in self._modules:
            with deep_recursion():
                made = Writer(self._program, kind, scattered, sizes).function()
            self._modules[key] = ir.IRModule((made,))
        return self._modules[key]

    def _temporaries(self) -> dict[Storage, tuple[ir.Expr, ...]]:
        """The shape of each one that takes memory."""
        (writer := Writer(self._program, "cpu", {}, {})).function()
        return {each: t.shape for each, t in writer.tensors.items() if not each.is_argument}

    @entry_point
    def __call__(self, *args: Any, **keywords: Any) -> Result:
        """Run where the arrays are, or else where `backend` said. A finding is raised."""
        on_gpu = gpu_of((*args, *keywords.values())) is not None
        module, given = self.prepare("cuda" if on_gpu else self._kind or "cpu", args, keywords)
        return call(module, *given)

    def prepare(
        self, kind: str, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[ir.IRModule, Sequence[Any]]:
        """Each array is cut down to the domain and its own halo."""
        named = {k: v for k, v in keywords.items() if k in self._signature.parameters}
        for name in keywords.keys() - named.keys() - {"origin", "domain"}:
            raise error("bad-argument", f"`{self.name}` has no parameter `{name}`")
        try:
            bound = self._signature.bind(*args, **named)
        except TypeError as problem:
            raise error("bad-argument", f"in this call of `{self.name}`: {problem}") from None
        bound.apply_defaults()
        values = bound.arguments
        for storage in (each for each in self._program.fields.values() if each.is_argument):
            values[storage.name] = _checked(storage, values[storage.name])
        used = {each: values[each.name] for each in self._used}
        domain, cuts = place(self._program, used, keywords.get("origin"), keywords.get("domain"))
        for storage, cut in cuts.items():
            values[storage.name] = values[storage.name][cut]
        arrays = {f.name: values[f.name] for f in self._program.fields.values() if f.is_argument}
        scattered = {
            name: array.strides[-1] != array.itemsize and array.shape[-1] > 1
            for name, array in arrays.items()
            if not array.flags.c_contiguous
        }
        sizes = {a: n for a, n in domain.items() if not any(a in each.axes for each in self._used)}
        module = self._module(kind, scattered, sizes if "domain" in keywords else {})
        return module, list(values.values())


def _checked(storage: Storage, value: Any) -> Any:
    shape = (*storage.axes, *storage.data)
    array = as_array(storage.tensor, value)
    if array.ndim != len(shape) or array.shape[len(storage.axes) :] != storage.data:
        wanted = ", ".join(map(str, shape))
        raise bad_argument(storage.tensor, f"must have shape ({wanted}), not {array.shape}")
    return array


def _kind_of(backend: str | None) -> str | None:
    if backend is None or not str(backend).startswith(("gt:", "dace:", "numpy", "debug")):
        return None if backend is None else ir.Target.of(backend).kind
    return "cuda" if backend.endswith("gpu") else "cpu"


@entry_point
def stencil(
    definition: Callable[..., Any] | str | None = None,
    /,
    *,
    backend: str | None = None,
    externals: Mapping[str, Any] | None = None,
    dtypes: Mapping[Any, Any] | None = None,
) -> Any:
    """Build a stencil from the source of a Python function. `backend` is "cpu" or "cuda"."""
    if definition is None or isinstance(definition, str):
        return partial(stencil, backend=definition or backend, externals=externals, dtypes=dtypes)
    source = Source.of(definition)
    with deep_recursion():
        program, problems = parse(source, externals or {}, dtypes or {})
        # A statement that could not be read may be the one that writes what seems unwritten.
        is_whole = not problems
        problems += analyse(program)
        coverage, lines = Coverage(program), {each.line for each in problems}
        problems += [each for each in coverage.problems if is_whole and each.line not in lines]
        if problems:
            raise TirxError(*distinct(problems))
        unchecked: tuple[Diagnostic, ...] = ()
        if coverage.doubts:
            (tracking := Tracking(program, coverage.doubts)).instrument()
            grow(program)
            unchecked = tuple(distinct(tracking.hints()))
    made = Stencil(program, inspect.signature(definition), _kind_of(backend))
    made.unchecked = unchecked
    return recorded(made)
