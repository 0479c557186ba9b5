"""`@stencil`, and how a call's arrays, `origin` and `domain` become the arguments of a module."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tirx import ir
from tirx.diagnostics import error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.sifting import distinct
from tirx.driver.arguments import as_array, bad_argument
from tirx.driver.executable import call
from tirx.driver.gpu import gpu_of
from tirx.driver.lowering import Portable
from tirx.driver.result import Result
from tirx.ir.traversal import deep_recursion
from tirx.script.ir_builder.builder import recorded
from tirx.stencil.building import finish
from tirx.stencil.domain import Placement, Window, place
from tirx.stencil.language import Source
from tirx.stencil.loops import Binding, Writer
from tirx.stencil.model import Program, Storage
from tirx.stencil.parser import parse
from tirx.stencil.reach import accesses


class Stencil(Portable):
    """Call it with arrays and scalars, and optionally `origin=` and `domain=`."""

    _KEYWORDS: tuple[str, ...] = ("origin", "domain")

    def __init__(self, program: Program, signature: inspect.Signature, kind: str | None) -> None:
        self.name, self.loc = program.name, program.loc
        self.unchecked = tuple(distinct(program.warnings))
        self._program, self._signature, self._kind = program, signature, kind
        self._modules: dict[tuple[str, Binding], ir.IRModule] = {}
        found = list(accesses(program))
        touched = {each.storage for each in found}
        self._used = [f for f in program.fields.values() if f.is_argument and f in touched]
        self._varying = {each.storage for each in found if each.offset("K") is None}
        roots = (root for stmt in program.statements for root in (*stmt.operands, stmt.mask))
        needed = {var for root in roots if root is not None for var in ir.free_vars(root)}
        needed |= {each.tensor for each in self._used}
        self._unused = frozenset(param.name for param in program.params if param not in needed)

    def __repr__(self) -> str:
        return f"<stencil {self.name}>"

    def module(self, kind: str | None = None) -> ir.IRModule:
        return self._module(kind or self._kind or "cpu", Binding())

    def _module(self, kind: str, binding: Binding) -> ir.IRModule:
        if (kind, binding) not in self._modules:
            with deep_recursion():
                made = Writer(self._program, kind, binding).function()
            self._modules[kind, binding] = ir.IRModule((made,))
        return self._modules[kind, binding]

    def _temporaries(self) -> dict[Storage, tuple[ir.Expr, ...]]:
        """The shape of each one that takes memory."""
        (writer := Writer(self._program, "cpu")).function()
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
        values, options = self._bound(args, keywords)
        for storage in (each for each in self._program.fields.values() if each.is_argument):
            if storage in self._used or values[storage.name] is not None:
                values[storage.name] = as_field(storage, values[storage.name])
        arrays = {each: values[each.name] for each in self._used}
        placement = place(self._program, arrays, options.get("origin"), options.get("domain"))
        binding, given = self._cut(values, placement)
        return self._module(kind, binding), given

    def _bound(
        self, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The value of each parameter, and the other keywords."""
        named = {k: v for k, v in keywords.items() if k in self._signature.parameters}
        options = {k: v for k, v in keywords.items() if k not in named}
        for name in options.keys() - set(self._KEYWORDS):
            raise error("bad-argument", f"`{self.name}` has no parameter `{name}`")
        try:
            bound = self._signature.bind(*args, **named)
        except TypeError as problem:
            raise error("bad-argument", f"in this call of `{self.name}`: {problem}") from None
        bound.apply_defaults()
        return dict(bound.arguments), options

    def _cut(self, values: Mapping[str, Any], placement: Placement) -> tuple[Binding, list[Any]]:
        """The arguments of a module, with what that has to know of them."""
        arrays, margins = {}, {}
        for storage in self._used:
            array, cuts = values[storage.name], []
            for axis, length in zip(storage.axes, array.shape, strict=False):
                window, size = placement.windows[storage, axis], placement.domain[axis]
                if axis == "K" and storage in self._varying:  # any of its levels may be wanted
                    window = Window(window.origin, window.origin, length - window.origin - size)
                cuts.append(slice(window.origin - window.low, window.origin + size + window.high))
                if (window.low, window.high) != storage.halo(axis):
                    margins[storage.name, axis] = window.low, window.high
            arrays[storage.name] = array[tuple(cuts)]
        scattered = {
            name: array.strides[-1] != array.itemsize and array.shape[-1] > 1
            for name, array in arrays.items()
            if not array.flags.c_contiguous
        }
        axes = {axis for each in self._used for axis in each.axes}
        binding = Binding(
            scattered=tuple(scattered.items()),
            margins=tuple(margins.items()),
            sizes=tuple(each for each in placement.domain.items() if each[0] not in axes),
            omitted=self._unused,
            is_checked=True,
        )
        given = {**values, **arrays}
        return binding, [value for name, value in given.items() if name not in self._unused]


def as_field(storage: Storage, value: Any) -> Any:
    shape = (*storage.axes, *storage.data)
    array = as_array(storage.tensor, value)
    if array.ndim != len(shape) or array.shape[len(storage.axes) :] != storage.data:
        wanted = ", ".join(map(str, shape))
        raise bad_argument(storage.tensor, f"must have shape ({wanted}), not {array.shape}")
    if any(n > 1 and step < 0 for n, step in zip(array.shape, array.strides, strict=True)):
        raise bad_argument(storage.tensor, "is a reversed view", "pass a copy")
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
        finish(program, problems)
    return recorded(Stencil(program, inspect.signature(definition), _kind_of(backend)))
