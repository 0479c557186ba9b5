"""`@stencil`, and how a call's arrays, `origin` and `domain` become the arguments of a module."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.diagnostic import entry_point
from tirx.diagnostics.sifting import distinct
from tirx.driver.arguments import as_array, bad_argument
from tirx.driver.executable import Result, run
from tirx.driver.lowering import Portable
from tirx.ir.traversal import deep_recursion
from tirx.script.ir_builder.builder import recorded
from tirx.stencil.extents import analyse
from tirx.stencil.language import Source
from tirx.stencil.loops import Writer
from tirx.stencil.model import Program, Storage
from tirx.stencil.parser import parse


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
        on_gpu = any(type(arg).__module__ == "cupy" for arg in (*args, *keywords.values()))
        module, given = self.prepare("cuda" if on_gpu else self._kind or "cpu", args, keywords)
        if (result := run(module, *given)).findings:
            raise TirxError(*result.findings)
        return result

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
        origins = {each: _origin(each, keywords.get("origin")) for each in self._used}
        domain = self._domain(keywords.get("domain"), origins, values)
        for storage, origin in origins.items():
            cuts = (
                slice(
                    origin[axis] - storage.halo(axis)[0],
                    origin[axis] + domain[axis] + storage.halo(axis)[1],
                )
                for axis in storage.axes
            )
            values[storage.name] = values[storage.name][tuple(cuts)]
        arrays = {f.name: values[f.name] for f in self._program.fields.values() if f.is_argument}
        scattered = {
            name: array.strides[-1] != array.itemsize and array.shape[-1] > 1
            for name, array in arrays.items()
            if not array.flags.c_contiguous
        }
        sizes = {a: n for a, n in domain.items() if not any(a in each.axes for each in self._used)}
        module = self._module(kind, scattered, sizes if "domain" in keywords else {})
        return module, list(values.values())

    def _domain(
        self, given: Any, origins: Mapping[Storage, Mapping[str, int]], values: Mapping[str, Any]
    ) -> dict[str, int]:
        asked = {} if given is None else _along("IJK", given, "`domain`")
        domain = {}
        for axis in "IJK":
            least = self._program.fewest_levels if axis == "K" else 1
            rooms = {
                each: values[each.name].shape[each.axes.index(axis)]
                - origin[axis]
                - each.halo(axis)[1]
                for each, origin in origins.items()
                if axis in each.axes
            }
            if asked.get(axis, least) < least:
                raise error(
                    "bad-argument",
                    f"along {axis} the domain needs {least} or more points, not {asked[axis]}",
                )
            domain[axis] = asked.get(axis) or max(min(rooms.values(), default=least), least)
            for each, room in rooms.items():
                if room < domain[axis]:
                    have = values[each.name].shape[each.axes.index(axis)]
                    parts = f"an origin of {origins[each][axis]}, a domain of {domain[axis]}"
                    parts += f" and a halo of {each.halo(axis)[1]}"
                    problem = (
                        f"has {have} points along {axis}, but needs {have - room + domain[axis]}"
                    )
                    raise bad_argument(each.tensor, problem, f"that is {parts}")
        return domain


def _checked(storage: Storage, value: Any) -> Any:
    shape = (*storage.axes, *storage.data)
    array = as_array(storage.tensor, value)
    if array.ndim != len(shape) or array.shape[len(storage.axes) :] != storage.data:
        wanted = ", ".join(map(str, shape))
        raise bad_argument(storage.tensor, f"must have shape ({wanted}), not {array.shape}")
    return array


def _along(axes: str, given: Any, what: str) -> dict[str, int]:
    is_numbers = isinstance(given, tuple | list) and all(isinstance(n, Integral) for n in given)
    if not is_numbers or len(given) not in (3, len(axes)):
        raise error("bad-argument", f"{what} is an integer for each of I, J and K, not {given!r}")
    return dict(zip("IJK" if len(given) == 3 else axes, map(int, given), strict=True))


def _origin(storage: Storage, given: Any) -> dict[str, int]:
    if isinstance(given, Mapping):
        given = given.get(storage.name, given.get("_all_"))
    lows = {axis: storage.halo(axis)[0] for axis in storage.axes}
    origin = lows if given is None else _along(storage.axes, given, "`origin`")
    for axis in (each for each in storage.axes if origin[each] < lows[each]):
        problem = (
            f"is read {lows[axis]} below the domain along {axis}, but its origin is {origin[axis]}"
        )
        raise bad_argument(storage.tensor, problem)
    return origin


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
        found = analyse(program)
    # A statement that could not be read may be the one that writes what seems unwritten.
    problems += [each for each in found if not problems or each.code != "uninitialized-read"]
    if problems:
        raise TirxError(*distinct(problems))
    return recorded(Stencil(program, inspect.signature(definition), _kind_of(backend)))
