"""One instruction in a program, as its semantics see it, whichever loader it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.ptx import Form
from tirx.backend.cuda.ptx.form import Operand
from tirx.backend.cuda.ptx.registers import FLOATS, type_bits
from tirx.backend.cuda.ptx.rules import Modifiers
from tirx.backend.cuda.ptx.targets import isa_version
from tirx.diagnostics import Location, TirxError, error
from tirx.sim.core.addresses import from_shared
from tirx.sim.core.machine import Group
from tirx.sim.core.program import Program, Store, Value
from tirx.sim.core.values import NumpyType, Values


@cache
def held_as(ptx_type: str) -> NumpyType:
    """The NumPy type of a value. One that NumPy cannot compute with is held as its bits."""
    if ptx_type in FLOATS:
        return numpy_type(ir.as_dtype(FLOATS[ptx_type]))
    if ptx_type == "pred":
        return np.dtype(bool)
    size, is_signed = type_bits(ptx_type) // 8, ptx_type[0] == "s" and ptx_type[1:].isdigit()
    return np.dtype("V16" if size == 16 else f"{'i' if is_signed else 'u'}{size}")


def moved(values: Values, dtype: NumpyType) -> Values:
    """The same bits in another type of register: cut short, or extended as their sign says."""
    source = values.dtype
    if source == dtype:
        return values
    if "b" in (source.kind, dtype.kind):
        return values.astype(dtype)
    if source.itemsize != dtype.itemsize:
        integers = values if source.kind in "iu" else values.view(f"u{source.itemsize}")
        values = integers.astype(f"u{dtype.itemsize}")
    return values.view(dtype)


def unpacked(values: Values, dtype: NumpyType) -> Values:
    """The elements of each register, lowest first, along a new last axis."""
    return np.ascontiguousarray(values)[..., None].view(dtype)


def packed(elements: Values) -> Values:
    size = elements.shape[-1] * elements.itemsize
    return np.ascontiguousarray(elements).view(held_as(f"b{8 * size}"))[..., 0]


# Of a group, and whether it reads: [register, thread of the machine], or None to go one by one.
RegisterList = Callable[[Group, bool], Values | None]


@dataclass
class Site:
    """`sources` and `results` have a function for each argument, under its operand's name."""

    form: Form
    loc: Location | None
    sources: dict[str, list[Value]] = field(default_factory=dict)
    results: dict[str, list[Store]] = field(default_factory=dict)
    lists: dict[str, RegisterList] = field(default_factory=dict)  # a quicker way to some operands
    may_read_unwritten: bool = False  # a load that is the first step of a store to half a byte

    def __post_init__(self) -> None:
        self.modifiers = self.form.modifiers
        self.operands: dict[str, Operand] = {each.slot.name: each for each in self.form.operands}

    def source(self, name: str) -> Value:
        """An operand in its PTX type. Lanes are the first axis, and an address is generic."""
        operand, parts = self.operands[name], self.sources[name]
        if operand.slot.kind == "addr":
            if operand.space == "shared":
                return lambda group: from_shared(parts[0](group))
            return lambda group: parts[0](group).astype(np.int64)
        dtype = held_as(operand.type)
        if operand.lanes is None:
            return lambda group: moved(parts[0](group), dtype)
        together = self.lists.get(name)

        def read(group: Group) -> Values:
            if together and (registers := together(group, True)) is not None:
                return moved(group.pick(registers), dtype)
            return np.array([group.spread(moved(part(group), dtype)) for part in parts])

        return read

    def optional(self, name: str) -> Value | None:
        return self.source(name) if name in self.sources else None

    def write(self, group: Group, name: str, values: Values) -> None:
        """Give a result, if the form has it. Numbers of another kind are converted."""
        if name in self.results:
            operand = self.operands[name]
            dtype = held_as(operand.type)
            is_number = values.dtype.kind in "biu" and dtype.kind in "biu"
            values = values.astype(dtype, copy=False) if is_number else moved(values, dtype)
            if operand.lanes is None:
                self.results[name][0](group, values)
            else:
                self.write_lanes(group, name, values)

    def write_lanes(self, group: Group, name: str, values: Values) -> None:
        together = self.lists.get(name) if values.ndim == 2 else None
        if together and (registers := together(group, False)) is not None:
            group.put(registers, moved(values, registers.dtype))
            return
        for store, lane in zip(self.results[name], values, strict=True):
            store(group, lane)

    def unsupported(self) -> TirxError:
        message = f"the simulator cannot run `{self.form.opcode}`"
        return error("not-supported", message, self.loc, help="it compiles, and runs on a GPU")


Semantics = Callable[[Program, Site], None]
Meaning = Callable[
    ..., Values | tuple[Values, ...]
]  # of the modifiers and an array for each source

SEMANTICS: dict[str, Semantics] = {}
_OPERATIONS = {"fma": 2, "mad": 2} | dict.fromkeys(
    "add sub mul div min max rcp sqrt rsqrt ex2 lg2 sin cos tanh".split(), 1
)
_KNOWS_NEWER_FORMS = ("ld", "st", "cvt_small_from_pair", "cvt_small_to_pair", "cp_async_bulk_load")


def instruction(*entries: str) -> Callable[[Semantics], Semantics]:
    """Register how to load some entries of the table, and their variants."""

    def register(load: Semantics) -> Semantics:
        SEMANTICS.update(dict.fromkeys(entries, load))
        return load

    return register


def has_semantics(form: Form) -> bool:
    name = form.entry.variant_of or form.entry.name
    own = isa_version([form.entry.targets[""]] if "" in form.entry.targets else [])
    if form.isa_version > own and name not in _KNOWS_NEWER_FORMS:
        return False  # its new modifier would be ignored
    return name in SEMANTICS and "multicast::cluster::32b" not in form.tokens


def load(program: Program, site: Site) -> None:
    if not has_semantics(site.form):
        raise site.unsupported()
    entry = site.form.entry
    SEMANTICS[entry.variant_of or entry.name](program, site)


def lanewise(*entries: str) -> Callable[[Meaning], Meaning]:
    """Register a function of each thread's own operands. It gives a result, or a tuple of them."""

    def register(meaning: Meaning) -> Meaning:
        instruction(*entries)(lambda program, site: compute(program, site, meaning))
        return meaning

    return register


def compute(program: Program, site: Site, meaning: Meaning) -> None:
    sources = [site.source(name) for name in site.operands if name in site.sources]
    names = [name for name, each in site.operands.items() if each.is_result or name == "_"]
    modifiers: Modifiers = site.modifiers
    mnemonic = site.form.entry.mnemonic
    selects, compares = mnemonic == "selp", mnemonic == "setp"

    def run(group: Group) -> None:
        values = [source(group) for source in sources]
        if selects and group.machine.tracker:
            _follow_selection(group, sources, values[2])
        if compares and group.machine.on_compare:
            group.machine.on_compare(run, group, *values[:2])
        is_uniform = not any(each.ndim for each in values)
        results = meaning(modifiers, *(each if each.ndim else each.reshape(1) for each in values))
        for name, result in zip(
            names, results if isinstance(results, tuple) else [results], strict=False
        ):
            site.write(group, name, result[..., 0][()] if is_uniform else result)

    if mnemonic in _OPERATIONS and "f" in (kind := modifiers.get("type", "")):
        program.operations += _OPERATIONS[mnemonic] * (2 if kind.endswith("x2") else 1)
    program.emit(run, site.loc, cost=6)


def _follow_selection(group: Group, sources: list[Value], choices: Values) -> None:
    """Read the operands again, so that a tracker sees only those that are chosen."""
    tracker, choices = group.machine.tracker, group.spread(choices)
    assert tracker
    tracker.discard()
    sources[2](group)
    tracker.tested(group)
    for source, chosen in zip(sources, (choices, ~choices), strict=False):
        if chosen.any():
            source(group.where(chosen))
