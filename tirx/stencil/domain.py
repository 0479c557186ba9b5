"""Where a call computes: each field's origin, and the size of the domain."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

from tirx import ir
from tirx.diagnostics import TirxError, error
from tirx.driver.arguments import bad_argument
from tirx.stencil.model import Program, Storage


class Window(NamedTuple):
    """The part of an array's axis that a call uses: the domain, and a margin at each end."""

    origin: int
    low: int
    high: int


class Placement(NamedTuple):
    domain: dict[str, int]
    windows: dict[tuple[Storage, str], Window]  # by argument and axis


@dataclass(frozen=True)
class _Span:
    """An argument along one axis."""

    storage: Storage
    axis: str
    length: int
    origin: int

    @property
    def halo(self) -> tuple[int, int]:
        return self.storage.halo(self.axis)

    @property
    def room(self) -> int:
        """The largest domain that it allows."""
        return self.length - self.origin - self.halo[1]


def place(program: Program, arrays: Mapping[Storage, Any], origin: Any, domain: Any) -> Placement:
    origins = {each: _origin(each, origin) for each in arrays}
    sizes = {} if domain is None else along("IJK", domain, "`domain`")
    windows = {}
    for axis, least in program.fewest_points.items():
        spans = [
            _Span(each, axis, array.shape[each.axes.index(axis)], origins[each][axis])
            for each, array in arrays.items()
            if axis in each.axes
        ]
        size = sizes.setdefault(axis, max(min((each.room for each in spans), default=0), least))
        if size < least:
            message = f"along {axis} the domain needs {least} or more points, not {size}"
            raise error("bad-argument", message)
        for span in spans:
            if span.room < size:
                needs = span.length - span.room + size
                parts = f"an origin of {span.origin}, a domain of {size}"
                raise bad_argument(
                    span.storage.tensor,
                    f"has {span.length} points along {axis}, but needs {needs}",
                    f"that is {parts} and a halo of {span.halo[1]}",
                )
            windows[span.storage, axis] = Window(span.origin, *span.halo)
        if domain is None:
            _require_whole(program, axis, spans, size, has_origin=origin is not None)
    return Placement(sizes, windows)


def _require_whole(
    program: Program, axis: str, spans: list[_Span], size: int, has_origin: bool
) -> None:
    """Refuse an inferred domain that leaves out points which the caller may expect in it."""
    intervals = [each for part in program.computations for each in part.intervals]
    if not spans:
        if axis == "K" and not all(each.levels(size) for each in intervals):
            message = "no field has a K axis, so the number of levels is not known"
            raise error("bad-argument", message, help="pass `domain=(ni, nj, nk)`")
        return
    targets = {stmt.target for stmt in program.statements}
    written = [each for each in spans if each.storage in targets]
    limit = max((each for each in spans if each.room == size), key=lambda each: sum(each.halo))
    # An `if` may be there to keep an offset inside its array, which no halo takes into account.
    is_guarded = any(is_guarded for _, is_guarded in _offset_reads(program, axis))
    if has_origin and (any(each.origin for each in spans) or not is_guarded):
        margin = max(each.halo[1] for each in spans)  # arrays of one shape leave this much out
        unreached = [each for each in written if each.length - each.origin - size > margin]
    else:
        unreached = [each for each in written if each.room > size]
        # A halo takes points from what is written, or summed, unless the shapes allow for it.
        longer = [each for each in spans if each.room > size]
        if longer or (is_guarded and all(any(each.halo) for each in spans)):
            cut = [each for each in written or spans if each.room == size and any(each.halo)]
            unreached += cut
    if unreached and (axis != "K" or any(each.end.from_top for each in intervals) or limit.halo[0]):
        raise _refusal(program, unreached[0], limit, size, is_guarded)


def _offset_reads(program: Program, axis: str) -> Iterator[tuple[ir.TensorLoad, bool]]:
    """Each read at an offset along `axis`, and whether a condition decides that it is made."""
    for stmt in program.statements:
        for load, inner in stmt.guarded_reads():
            if program.fields[load.tensor].offsets(load)["IJK".index(axis)]:
                yield load, bool(stmt.conditions or inner or stmt.is_speculative)


def _refusal(program: Program, span: _Span, limit: _Span, size: int, is_guarded: bool) -> TirxError:
    name, axis, halo = limit.storage.name, span.axis, sum(limit.halo)
    message = f"the domain would cover only {size} of the {span.length} points of "
    message += f"`{span.storage.name}` along {axis}, because `{name}` "
    reads = (load for load, _ in _offset_reads(program, axis))
    if halo:
        message += f"needs a halo of {halo}"
        cause = next((load.loc for load in reads if load.tensor is limit.storage.tensor), None)
    else:
        message += f"has {limit.length}"
        cause = None
    hint = f"give `{name}` more points, " * (span is not limit)
    hint += f"{'or ' * bool(hint)}pass `origin=` and `domain=` to compute only a part"
    if halo and is_guarded and axis == "K":
        hint = f"an `if` does not narrow a halo, but an `interval` does; or else {hint}"
    related = (
        (cause, "read at an offset here") if cause else (limit.storage.tensor.loc, "declared here")
    )
    return error("bad-argument", message, help=hint, related=[related])


def along(axes: str, given: Any, what: str) -> dict[str, int]:
    is_numbers = isinstance(given, tuple | list) and all(isinstance(n, Integral) for n in given)
    if not is_numbers or len(given) not in (3, len(axes)):
        raise error("bad-argument", f"{what} is an integer for each of I, J and K, not {given!r}")
    return dict(zip("IJK" if len(given) == 3 else axes, map(int, given), strict=True))


def _origin(storage: Storage, given: Any) -> dict[str, int]:
    if isinstance(given, Mapping):
        given = given.get(storage.name, given.get("_all_"))
    lows = {axis: storage.halo(axis)[0] for axis in storage.axes}
    origin = lows if given is None else along(storage.axes, given, "`origin`")
    for axis in (each for each in storage.axes if origin[each] < lows[each]):
        problem = (
            f"is read {lows[axis]} below the domain along {axis}, but its origin is {origin[axis]}"
        )
        raise bad_argument(storage.tensor, problem)
    return origin
