"""Loads a `T.ptx` call."""

from tirx import ir
from tirx.arith.arrays import numpy_type
from tirx.backend.cuda.ops import SPECIAL_REGISTER
from tirx.backend.cuda.ptx.form import PtxOp
from tirx.diagnostics import Location, error
from tirx.sim.core.addresses import to_shared
from tirx.sim.core.machine import Group
from tirx.sim.core.program import NOTHING, Label, Store, Value
from tirx.sim.ir.expressions import ExprLoader, semantics
from tirx.sim.ir.footprints import Footprint, footprints
from tirx.sim.ir.register_lists import register_list
from tirx.sim.ptx.library import special_register
from tirx.sim.ptx.site import Site, load, moved


@semantics(PtxOp)
def _call(loader: ExprLoader, call: ir.Call) -> Value:
    assert isinstance(call.op, PtxOp)
    site, skipped = Site(call.op.form, call.loc), Label()
    for footprint in footprints(call):
        _check_indices(loader, footprint, call.loc)
    if call.op.is_guarded:
        loader.jump_unless(loader.value(call.args[-1]), skipped, call.loc)
    given: dict[str, list[ir.Expr]] = {}
    for (_, operand), arg in zip(site.form.arguments, call.args, strict=False):
        given.setdefault(operand.slot.name, []).append(arg)
    for name, args in given.items():
        together, cost = register_list(loader, args), loader.cost
        for arg in args:
            _give(loader, site, name, arg)
        if together:
            site.lists[name], loader.cost = together, cost + len(args)
    load(loader, site)
    loader.place(skipped)
    return NOTHING


def _give(loader: ExprLoader, site: Site, name: str, arg: ir.Expr) -> None:
    operand = site.operands[name]
    if operand.is_result:
        assert isinstance(arg, ir.AddressOf)
        site.results.setdefault(name, []).append(_store(loader, arg))
        if "r" in operand.slot.rw:
            held = ir.TensorLoad(arg.tensor, arg.indices, loc=site.loc)
            site.sources.setdefault(name, []).append(loader.value(held))
        return
    is_moved = site.form.entry.mnemonic == "shfl.sync" and name == "a"
    value = loader.passed(arg) if is_moved else loader.value(arg)
    if isinstance(arg.ty, ir.PointerType) and operand.space == "shared":
        value = _shortened(value)
    if arg.effects & ir.Effect.VISIBLE:  # a semantics may ask for an operand twice
        value = loader.assign(loader.register(), value, site.loc)
    site.sources.setdefault(name, []).append(value)


def _check_indices(loader: ExprLoader, footprint: Footprint, loc: Location | None) -> None:
    """An index past the end of an inner axis gives an address that memory would accept."""
    place = loader.pointers.get(footprint.pointer, footprint.pointer)
    conditions = footprint.conditions
    if not isinstance(place, ir.AddressOf) or len(place.indices) < 2:
        return
    if any(each.effects & ir.Effect.VISIBLE for each in (place, *conditions)):
        return
    skipped = Label()
    for condition in conditions:
        loader.jump_unless(loader.value(condition), skipped, loc)
    element = loader.element(place.replace(loc=loc), footprint.verb)

    def check(group: Group) -> None:
        element(group)

    loader.emit(check, loc)
    loader.place(skipped)


def _shortened(pointer: Value) -> Value:
    return lambda group: to_shared(pointer(group))


def _store(loader: ExprLoader, place: ir.AddressOf) -> Store:
    store, dtype = loader.store(place), numpy_type(place.dtype)
    return lambda group, values: store(group, moved(values, dtype))


@semantics(SPECIAL_REGISTER)
def _special_register(loader: ExprLoader, call: ir.Call) -> Value:
    name = f"%{getattr(call.args[1], 'value', '')}"
    if (read := special_register(name)) is None:
        raise error("not-supported", f"the simulator has no register `{name}`", call.loc)
    return lambda group: read(group).astype(numpy_type(call.dtype))
