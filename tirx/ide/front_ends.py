"""What to say of the names of a stencil or a schedule."""

from collections.abc import Iterable

from tirx.diagnostics import Location
from tirx.ide.hover import fenced
from tirx.stencil import Stencil
from tirx.stencil.model import Storage
from tirx.te.tensors import Axis, Tensor


def of_field(programs: Iterable[object], name: str, place: Location) -> list[str]:
    """`place` is the stencil or the function that the name belongs to."""
    found = [
        (program, storage)
        for program in programs
        if isinstance(program, Stencil)
        for storage in program._program.fields.values()
        if storage.name == name and storage.tensor.loc and place.contains(storage.tensor.loc)
    ]
    if not found:
        return []
    program, storage = found[0]
    element = f"({storage.tensor.dtype}, {storage.data})" if storage.data else storage.tensor.dtype
    if not storage.axes:
        return [fenced(f"{name}: GlobalTable[{element}]")]
    parts = [fenced(f"{name}: Field[{storage.axes}, {element}]"), _extent(storage)]
    if not storage.is_argument:
        tensors = program._temporaries()
        shape = " \N{MULTIPLICATION SIGN} ".join(map(_factor, tensors.get(storage, ())))
        parts.append(
            f"It takes {shape} elements."
            if shape
            else "It takes no memory: each point works out the values that it needs."
        )
    return parts + [f"As first called, of {len(found)} times."] * (len(found) > 1)


def _factor(extent: object) -> str:
    return f"({extent})" if " " in str(extent) else str(extent)


def _extent(storage: Storage) -> str:
    what, verb = ("An argument", "used") if storage.is_argument else ("A temporary", "computed")
    reaches = [
        f"{axis} from {-low:+} to {high:+}".replace("+0", "0")
        for axis in storage.axes
        for low, high in [storage.halo(axis)]
        if low or high
    ]
    return f"{what}, {verb} on the domain" + (
        f", grown along {' and '.join(reaches)}." if reaches else " only."
    )


def of_schedule_name(name: str, value: object) -> list[str]:
    if isinstance(value, Tensor):
        op, shape = value.op, ", ".join(map(str, value.shape))
        over = f", reduced over {', '.join(f'`{axis}`' for axis in op.reduce_axis)}" * bool(
            op.reducer
        )
        return [
            fenced(f"{name}: {value.dtype}[{shape}]"),
            f"A computed tensor{over}." if op.body else "An input.",
        ]
    if isinstance(value, Axis):
        kind = {"spatial": "A spatial axis", "reduce": "A reduction axis"}.get(
            value.kind, "A thread axis"
        )
        length = f", of length `{value.dom.extent}`" if value.dom else ""
        return [fenced(f"{name}: {value.name}"), f"{kind}{length}."]
    return []
